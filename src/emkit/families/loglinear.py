"""Categories under log-linear restrictions: ordered ones, and those with direct effects on each other."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from emkit import limits
from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.families.categories import Categorical, Proportions, indicators, released_table
from emkit.families.defaults import Profile
from emkit.families.expansions.independent import JointCategories
from emkit.families.family import chosen
from emkit.families.univariate.exponential_family import safe_log
from emkit.parameters import Constraint
from emkit.parameters.loglinear import LogLinear

MOST_JOINT_CELLS = 5000
MOST_ORDERED_CELLS = 2000


def _contrasts(column: Column, ordered: bool) -> Array:
    """Levels x terms: an ordered column's scores, or else an indicator of each level but the first."""
    levels = column.levels
    if not ordered:
        return np.eye(len(levels))[:, 1:]
    is_numbered = all(isinstance(level, int | float) for level in levels)
    scores = np.array(levels if is_numbered else range(len(levels)), float)
    return (scores - scores[0])[:, None]


def _design(k: int, common: Array, own: Array) -> Array:
    """From cells x terms: those whose coefficients are `common` to the components, and those that are their `own`."""
    return np.concatenate([np.broadcast_to(common, (k, *common.shape)), np.kron(np.eye(k)[:, None], own)], axis=2)


class Restricted(Proportions):
    """The `LogLinear` constraint ties the components together."""

    def stacked(self, n_runs: int) -> None:
        """Runs side by side would share their coefficients."""

    def released(self, params: Params, stats: Array) -> Params | None:
        # A cell that is seen far more often than it is expected is not stuck unless the model lets it grow.
        table = released_table(self.simplex, self.table(params), self.table(self.maximize(params, stats)))
        return None if table is None else self.untable(table)


class Ordinal(Restricted, Categorical):
    """Ordered categories, under the adjacent-category logit model.

    The log-odds of each level against the one below are the same in all components, but for one shift for each
    component and column. Levels that are numbers are spaced as those are, and others evenly. `probabilities` is as for
    `Categorical`.

    Parameters
    ----------
    pseudocount : float
        What a Dirichlet prior adds to every count. 0 is maximum likelihood.
    levels : sequence, optional
        The categories of every column, in order. Text needs them, unless its type or its file declares an order.
    """

    name = "ordinal"

    def constraints(self) -> dict[str, Constraint]:
        k = self.n_components
        limits.require_cells("Components x ordered levels", k * self._exists.shape[1], MOST_ORDERED_CELLS)
        designs = [_design(k, _contrasts(column, False), _contrasts(column, True)) for column in self.columns]
        return {"probabilities": LogLinear(designs)}


class Joint(Restricted):
    """Columns that are associated within a component, to the same degree in each.

    `pairs` has the positions of those with a direct effect, and `ordered` says which columns are ordinal.
    `probabilities` is components x 1 x the cells of their table, with the last column changing fastest.
    """

    name = "joint"
    categorical = True

    def __init__(self, pairs: Sequence[Sequence[int]], ordered: Sequence[bool], pseudocount: float = 0.0) -> None:
        super().__init__(pseudocount)
        self.pairs = pairs
        self.ordered = ordered

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(column.levels) for column in self.columns)

    @cached_property
    def cells(self) -> Array:
        """Columns x cells: the level of each."""
        return np.indices(self.sizes).reshape(len(self.sizes), -1)

    def _terms(self, j: int, ordered: bool) -> Array:
        return _contrasts(self.columns[j], ordered)[self.cells[j]]

    def _products(self, a: int, b: int) -> Array:
        first, second = (self._terms(j, self.ordered[j]) for j in (a, b))
        return (first[:, :, None] * second[:, None]).reshape(len(first), -1)

    def constraints(self) -> dict[str, Constraint]:
        k = self.n_components
        if len(self.ordered) != len(self.columns):
            raise InputError("The direct effects are for other columns.")
        limits.require_cells(
            "Components x cells of the columns with direct effects", k * math.prod(self.sizes), MOST_JOINT_CELLS
        )
        thresholds = [self._terms(j, False) for j, ordered in enumerate(self.ordered) if ordered]
        common = np.hstack([*(self._products(*pair) for pair in self.pairs), *thresholds])
        own = np.hstack([self._terms(j, ordered) for j, ordered in enumerate(self.ordered)])
        return {"probabilities": LogLinear([_design(k, common, own)])}

    def _with_margins(self, params: Params) -> Array:
        """Each column gets a last level for a gap, which holds the sum over the others."""
        table = params["probabilities"].reshape(-1, *self.sizes)
        for axis in range(1, table.ndim):
            table = np.concatenate([table, table.sum(axis=axis, keepdims=True)], axis=axis)
        return table.reshape(len(table), -1)

    def patterns(self, rows: Rows) -> Array:
        """Each row's place in that table."""

        def places(rows: Rows) -> Array:
            codes = np.where(np.isnan(rows.numbers), self.sizes, rows.numbers).astype(int)
            return np.ravel_multi_index(tuple(codes.T), np.add(self.sizes, 1))

        return rows.derived(("patterns", self.sizes), places)

    def given(self, params: Params, rows: Rows) -> Array:
        """Components x cells x rows: the probability of each cell, given what a row has."""
        codes = rows.numbers.T[:, None]
        chances = params["probabilities"].mT * ((codes == self.cells[..., None]) | np.isnan(codes)).all(axis=0)
        return chances / np.maximum(chances.sum(axis=1, keepdims=True), 1e-300)

    def log_density(self, params: Params, rows: Rows) -> Array:
        return safe_log(self.prepared(params, self._with_margins)).take(self.patterns(rows), axis=1)

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Array:
        """A row with gaps is shared out among the cells that it may be in."""
        margins = self.prepared(params, self._with_margins)
        counts = np.array([np.bincount(self.patterns(rows), own, margins.shape[1]) for own in responsibilities])
        ratios = (counts / np.maximum(margins, 1e-200)).reshape(-1, *np.add(self.sizes, 1))
        for axis, size in enumerate(self.sizes, 1):
            ratios = np.add(*np.split(ratios, [size], axis))
        return np.maximum(params["probabilities"], 1e-200) * ratios.reshape(len(ratios), 1, -1)

    def hides_more(self, rows: Rows) -> bool:
        return rows.gaps

    def expansion(self, params: Params) -> JointCategories:
        return JointCategories(self, params)

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        tables = params["probabilities"][:, 0]
        drawn = [rng.choice(len(own), n, p=own / own.sum()) for own, n in zip(tables, counts, strict=True)]
        return self.cells.T[np.concatenate(drawn)].astype(float)

    def impute(self, params: Params, rows: Rows, responsibilities: Array, rng: np.random.Generator | None) -> Array:
        chances = np.einsum("ci,cxi->xi", responsibilities, self.given(params, rows))
        return self.cells.T[chosen(chances, rng, axis=0)].astype(float)

    def features(self, rows: Rows) -> Array:
        return indicators(self.columns, rows)

    def margin(self, params: Params, *columns: int) -> Array:
        """Components x the levels of each of these columns."""
        table = params["probabilities"].reshape(-1, *self.sizes)
        return np.einsum(table, range(table.ndim), [0, *(j + 1 for j in columns)])

    def location(self, params: Params) -> Array:
        return np.round(params["probabilities"][:, 0] @ self.cells.T, 6)

    def entry_label(self, name: str, index: tuple[int, ...], components: Sequence[str]) -> str | None:
        levels = zip(self.columns, self.cells[:, index[2]], strict=True)
        return ", ".join([components[index[0]], *(f"{column.name}={column.levels[level]}" for column, level in levels)])

    def profile(self, params: Params) -> Profile:
        for j, column in enumerate(self.columns):
            yield from ((column.name, *line) for line in zip(column.levels, self.margin(params, j).T, strict=True))

    def effects(self, params: Params) -> Iterator[tuple[tuple[Any, ...], Array]]:
        """Each direct effect's columns and levels, and the weights of the log-probabilities that add up to it.

        They use no cell on the boundary, and are NaN if it rests on one.
        """
        constraint = cast(LogLinear, self.simplex)
        (design,) = constraint.designs
        inside = ~constraint.on_edge(params["probabilities"]).ravel()
        design = np.c_[np.vstack(list(design)), np.eye(len(design)).repeat(design.shape[1], 0)] * inside[:, None]
        inverse = np.linalg.pinv(design, rtol=1e-10)
        inverse[np.abs(np.vecdot(inverse, design.T) - 1) > 1e-6] = np.nan
        names = [
            (self.columns[a].name, first, self.columns[b].name, second)
            for a, b in self.pairs
            for first in self._term_names(a)
            for second in self._term_names(b)
        ]
        return zip(names, inverse, strict=False)

    def _term_names(self, j: int) -> Sequence[Any]:
        return ["per step"] if self.ordered[j] else self.columns[j].levels[1:]
