"""A design matrix in standard form, on which steps and errors are the same whatever the predictors' units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.rows import Rows

_COLLINEAR = 1e-7  # The share of a column's spread that those before it must leave unexplained.
_BLOCK = 4096


@dataclass(frozen=True)
class Predictors:
    """The matrix X is kept as Z = (X - centres) / root, whose columns are uncorrelated, with a mean square of 1."""

    names: list[str]
    labels: list[str]
    """The term that each belongs to."""
    intercept: bool
    """If there is one, it comes first."""
    centres: Array
    root: Array
    """Upper triangular."""
    spreads: Array
    """Standard deviations."""
    aliases: list[list[int]]
    """For a predictor that follows from earlier ones: itself, and then those."""
    first: int = 0
    """Where Z starts among the rows' covariates."""
    offset_at: int | None = None
    typical_offset: float = 0.0

    @classmethod
    def measured(
        cls, matrix: Array, names: list[str], labels: list[str], intercept: bool, weights: Array | None
    ) -> "Predictors":
        """From predictors x rows."""
        means = matrix.mean(axis=1) if weights is None else matrix @ weights / weights.sum()
        spreads = np.sqrt([np.average(np.square(x - mean), weights=weights) for x, mean in zip(matrix, means)])  # noqa: B905
        spreads[spreads <= 8 * np.spacing(np.abs(means))] = 0
        centres = means * intercept * (np.arange(len(means)) > 0)
        rows = Rows(matrix.T, weights)
        for size in (max(2048, 4 * len(names)), len(rows)):  # A sample may lack a rare level.
            root, aliases = _root(rows.spaced(size).values, centres, intercept & (spreads == 0))
            if not aliases:
                break
        return cls(names, labels, intercept, centres, root, spreads, aliases)

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def to_standard(self) -> Array:
        """T, such that X = Z T. It takes coefficients of X to those of Z."""
        return self.root + np.outer(np.arange(len(self)) == 0, self.centres)

    @cached_property
    def _whitening(self) -> Array:
        return np.linalg.inv(self.root).T

    def standardise(self, matrix: Array, out: Array) -> None:
        """Both are predictors x rows."""
        for first in range(0, matrix.shape[1], _BLOCK):
            block = slice(first, first + _BLOCK)
            out[:, block] = self._whitening @ (matrix[:, block] - self.centres[:, None])

    def of(self, rows: Rows) -> Array:
        """Z, as rows x predictors."""
        assert rows.covariates is not None
        return rows.covariates[:, self.first : self.first + len(self)]

    def offsets(self, rows: Rows) -> Array | float:
        assert rows.covariates is not None
        return 0.0 if self.offset_at is None else rows.covariates[:, self.offset_at]

    def linear(self, coefficients: Array, rows: Rows) -> Array:
        """The linear predictor, with the rows along the last axis in place of the predictors."""
        result = (coefficients.reshape(-1, len(self)) @ self.to_standard.T) @ self.of(rows).T
        if self.offset_at is not None:
            result += self.offsets(rows)
        return result.reshape(*coefficients.shape[:-1], -1)

    def varying(self, rows: Rows) -> Array:
        return self.of(rows)[:, int(self.intercept) :]

    def collinearity(self) -> list[tuple[str, list[str]]]:
        """Each predictor that adds nothing, with those that it follows from: none, if it is constant."""
        others = [[self.names[i] for i in own[1:] if i or not self.intercept] for own in self.aliases]
        return [(self.names[own[0]], names) for own, names in zip(self.aliases, others, strict=True)]


def _root(X: Array, centres: Array, constant: Array) -> tuple[Array, list[list[int]]]:
    """By Gram and Schmidt, on a triangle that has the columns' lengths and angles. A dependent one is passed over."""
    p = len(centres)
    triangle: Any = np.zeros((0, p))
    for first in range(0, len(X), size := max(_BLOCK, 4 * p)):
        triangle = np.linalg.qr(np.r_[triangle, (X[first : first + size] - centres) / np.sqrt(len(X))], "r")
    lengths = np.linalg.norm(triangle, axis=0)
    root = np.zeros((p, p))
    kept = []
    aliases = []
    for j in range(p):
        left = np.linalg.norm(triangle[:, j])
        if left > _COLLINEAR * lengths[j] + 1e-15 * abs(centres[j]) and not (j and constant[j]):
            axis = triangle[:, j] / left
            root[j, j:] = axis @ triangle[:, j:]
            triangle[:, j:] -= np.outer(axis, root[j, j:])
            kept.append(j)
        else:
            root[j, j] = max(lengths[j], abs(centres[j]) * constant[j]) or 1.0
            parts = np.abs(np.linalg.solve(root[np.ix_(kept, kept)], root[kept, j])) * lengths[kept]
            aliases.append([j, *(i for i, part in zip(kept, parts, strict=True) if part > 1e-5 * lengths[j] > 0)])
    if constant[0]:
        root[0, 0] = 1.0  # Exactly, as the centres are put back through it.
    return root, aliases
