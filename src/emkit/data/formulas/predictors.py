"""A design matrix in standard form, on which steps and errors are the same whatever the predictors' units."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.rows import Rows

_COLLINEAR = 1e-7  # The share of a column's spread that those before it must leave unexplained.
_COLLINEAR_IF_EXACT = 1e-12  # The same, for a column that was not rounded to be stored, such as the cube of a year.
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
        cls,
        matrix: Array,
        names: list[str],
        labels: list[str],
        intercept: bool,
        weights: Array | None,
        inputs: Collection[str] = (),
    ) -> Predictors:
        """From predictors x rows. Those that are not among the table's `inputs` were computed from them."""
        means = matrix.mean(axis=1) if weights is None else matrix @ weights / weights.sum()
        spreads = np.sqrt([np.average(np.square(x - mean), weights=weights) for x, mean in zip(matrix, means)])  # noqa: B905
        spreads[spreads <= 8 * np.spacing(np.abs(means))] = 0
        centres = means * intercept * (np.arange(len(means)) > 0)
        rows = Rows(matrix.T, weights)
        for size in (max(2048, 4 * len(names)), len(rows)):  # A sample may lack a rare level.
            X = rows.spaced(size).values
            exact = [name not in inputs or (x == np.round(x)).all() for name, x in zip(names, X.T, strict=True)]
            tolerances = np.where(exact, _COLLINEAR_IF_EXACT, _COLLINEAR)
            root, aliases = _root(X, centres, intercept & (spreads == 0), tolerances)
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


def _root(X: Array, centres: Array, constant: Array, tolerances: Array) -> tuple[Array, list[list[int]]]:
    """By Gram and Schmidt, on a triangle that has the columns' lengths and angles. A dependent one is passed over."""
    p = len(centres)
    triangle: Any = np.zeros((0, p))
    for first in range(0, len(X), size := max(_BLOCK, 4 * p)):
        triangle = np.linalg.qr(np.r_[triangle, (X[first : first + size] - centres) / np.sqrt(len(X))], "r")
    lengths = np.linalg.norm(triangle, axis=0)
    arithmetic = 1e-14 * lengths + 2e-15 * np.abs(centres)  # The error in each column, as a length.
    root = np.zeros((p, p))
    inverse = np.zeros((p, p))  # Of the root, among the columns that are kept.
    aliases = []
    for j in range(p):
        left = np.linalg.norm(triangle[:, j])
        slopes = inverse[:j, :j] @ root[:j, j]
        noise = tolerances[j] * lengths[j] + arithmetic[j] + np.abs(slopes) @ arithmetic[:j]
        if left > noise and not (j and constant[j]):
            axis = triangle[:, j] / left
            root[j, j:] = axis @ triangle[:, j:]
            triangle[:, j:] -= np.outer(axis, root[j, j:])
            inverse[: j + 1, j] = np.r_[-slopes, 1] / left
        else:
            root[j, j] = max(lengths[j], abs(centres[j]) * constant[j]) or 1.0
            parts = np.abs(slopes) * lengths[:j]
            aliases.append([j, *(i for i, part in enumerate(parts) if part > 1e-5 * lengths[j] > 0)])
    if constant[0]:
        root[0, 0] = 1.0  # Exactly, as the centres are put back through it.
    return root, aliases
