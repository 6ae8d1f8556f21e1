"""Families whose columns are independent within a component, and tables of probabilities."""

from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.families.expansions.base import Expansion, LinearScores, diagonal
lazy from emkit.families.categories import Proportions
lazy from emkit.families.loglinear import Joint
lazy from emkit.families.univariate.exponential_family import ExponentialFamily
lazy from emkit.families.univariate.family import Univariate

_NUDGE = 1e-5


class Cells(Expansion):
    """The coordinates are each parameter's steps on its unconstrained scale, to first order, column by column."""

    def __init__(self, family: Univariate, params: Params) -> None:
        self.family = family
        self.params = family.own(params)
        self.scales = family.scales(params)
        self.size = len(self.params) * len(family.columns)
        self.rates = {name: self.scales.per_step(name, value) for name, value in self.params.items()}

    def tangents(self, changes: Params) -> Array:
        return np.concatenate([changes[name] / np.where(rate > 0, rate, 1) for name, rate in self.rates.items()], 2)

    def scores(self, rows: Rows) -> Array:
        return np.concatenate(self.family.cell_slopes(self.params, rows), axis=1)

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        local = self.family.local(self.params, rows, responsibilities)
        return local.slope, local.curvature

    def curvature(self, sums: Any) -> Array:
        slope, hessian = sums
        bending = np.stack([self.scales.bending(name, value) for name, value in self.params.items()], axis=-1)
        return self._by_columns(diagonal(slope * bending) - hessian)

    @staticmethod
    def _by_columns(blocks: Array) -> Array:
        """From components x columns x parameters x parameters."""
        return np.block([list(line) for line in diagonal(blocks.transpose(2, 3, 0, 1))])


class LinearCells(Cells):
    """An exponential family. Its `slopes` are linear in the terms and the exposures, and so give the scores."""

    family: ExponentialFamily

    def __init__(self, family: ExponentialFamily, params: Params) -> None:
        super().__init__(family, params)
        self.n_terms = len(family.natural(**self.params)[0])
        units = np.eye(self.n_terms + 1)[..., None, None] * np.ones(family.shape)
        self.loadings = np.stack([self._slopes(unit[:-1], unit[-1], self.params) for unit in units], axis=-1)
        """Components x columns x parameters x terms, and last the exposure."""

    def _slopes(self, sums: Array, exposures: Array, params: Params) -> Array:
        slopes = self.family.slopes(sums, exposures, **params)
        return np.stack([slopes[name] * rate for name, rate in self.rates.items()], axis=-1)

    def _terms(self, rows: Rows) -> Array:
        return rows.derived(self.family.name, self.family.terms_of).values

    def scores(self, rows: Rows) -> Array:
        terms = self._terms(rows).reshape(-1, len(self.family.columns), len(rows))
        scores = np.einsum("cjat,tji->caji", self.loadings[..., : len(terms)], terms)
        if not rows.gaps:
            scores += self.loadings[..., -1].mT[..., None]
        return scores.reshape(len(scores), self.size, len(rows))

    def linear(self) -> LinearScores:
        constants = self.loadings[..., -1].mT.reshape(-1, self.size, 1)
        loadings = np.concatenate([constants, self._by_columns(self.loadings[..., :-1])], axis=2)
        return LinearScores(loadings, lambda rows: [self._terms(rows)])

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        return self.family.statistics(self.params, rows, responsibilities)

    def curvature(self, sums: Any) -> Array:
        """Only the gradient of Q is written down, so that is differenced. It takes no pass over the data."""
        changes = []
        for name in self.params:
            ahead, behind = (self.scales.moved(self.params, {name: step}) for step in (_NUDGE, -_NUDGE))
            changes.append(self._slopes(sums[0], sums[1], behind) - self._slopes(sums[0], sums[1], ahead))
        return self._by_columns(np.stack(changes, axis=-1) / (2 * _NUDGE))


class Categories(Expansion):
    """A coordinate is a relative change in one probability of the family's table, and its score is that one's count."""

    def __init__(self, family: Proportions, params: Params) -> None:
        self.family = family
        self.table = family.table(params)
        self.size = self.table[0].size
        self.params = params

    def tangents(self, changes: Params) -> Array:
        at_zero = self.family.table({"probabilities": np.zeros(changes["probabilities"].shape[1:])})
        relative = (self.family.table(changes) - at_zero) / np.maximum(self.table, 1e-300)
        return relative.reshape(len(relative), len(self.table), self.size)

    def _indicators(self, rows: Rows, first_level: int = 0) -> Array:
        levels = np.arange(first_level, self.table.shape[2])
        return (np.ascontiguousarray(rows.numbers.T)[:, None] == levels[:, None]).reshape(-1, len(rows)).astype(float)

    def scores(self, rows: Rows) -> Array:
        return np.broadcast_to(self._indicators(rows), (len(self.table), self.size, len(rows)))

    def linear(self) -> LinearScores:
        """A column's first level is indicated by 1 less the others."""
        k, d, n_levels = self.table.shape
        within = np.r_[-np.ones((1, n_levels - 1)), np.eye(n_levels - 1)]
        loadings = np.c_[np.arange(self.size) % n_levels == 0, np.kron(np.eye(d), within)]
        return LinearScores(loadings[None].repeat(k, 0), lambda rows: [self._indicators(rows, first_level=1)])

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        return self.family.statistics(self.params, rows, responsibilities).reshape(len(self.table), self.size)

    def curvature(self, sums: Any) -> Array:
        return diagonal(sums)


class CountedCategories(Categories):
    """A multinomial. A row with gaps is a draw from the categories that it has, whose probability is divided out."""

    def linear(self) -> LinearScores:
        loadings = np.eye(self.size, self.size + 1, 1)[None].repeat(len(self.table), 0)
        return LinearScores(loadings, lambda rows: [rows.numbers.T])

    def _given_seen(self, rows: Rows) -> tuple[Array, Array]:
        """The counts, and each category's probability among those that a row has."""
        chances = self.table[..., None] * ~np.isnan(rows.numbers.T)
        return np.nan_to_num(rows.numbers.T), chances / np.maximum(chances.sum(axis=1, keepdims=True), 1e-300)

    def scores(self, rows: Rows) -> Array:
        if not rows.gaps:
            return np.broadcast_to(rows.numbers.T, (len(self.table), self.size, len(rows)))
        counts, chances = self._given_seen(rows)
        return counts - counts.sum(axis=0) * chances

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        if not rows.gaps:
            return super().sums(rows, responsibilities), 0.0
        counts, chances = self._given_seen(rows)
        return responsibilities @ counts.T, (chances * (responsibilities * counts.sum(axis=0))[:, None]) @ chances.mT

    def curvature(self, sums: Any) -> Array:
        return diagonal(sums[0]) - sums[1]


class JointCategories(Categories):
    """The cells of several columns. A row with gaps has the summed probability of those that it may be in."""

    family: Joint

    def linear(self) -> None:  # type: ignore[override]
        """The gaps of one column would spoil the indicators of all."""

    def scores(self, rows: Rows) -> Array:
        return self.family.given(self.params, rows)

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        _, first, patterns = np.unique(self.family.patterns(rows), return_index=True, return_inverse=True)
        counts = np.array([np.bincount(patterns, own) for own in responsibilities])
        scores = self.scores(rows[first])
        return (scores * counts[:, None]) @ scores.mT

    def curvature(self, sums: Any) -> Array:
        return sums
