"""Rows in which several cells are missing, but a linear function of them, such as their total, is known.

In another basis, with each known total in the place of one missing cell, they are ordinary rows with gaps.
"""

from collections.abc import Iterator

import numpy as np
lazy from scipy.linalg import qr

from emkit.arrays import Array
from emkit.families.gaussian.moments import diagonals, matrices
from emkit.kernels.gaussian.incomplete import Incomplete


def independent_columns(matrix: Array) -> Array:
    """The positions of as many as its rank, whatever the units of its rows and columns."""
    for axis in (0, 1):
        matrix = matrix / (np.abs(matrix).max(axis=axis, keepdims=True) + 1e-300)
    triangle, order = qr(matrix, mode="r", pivoting=True)
    return order[: np.count_nonzero(np.abs(triangle.diagonal()) > 1e-7)]


def patterns(values: Array, totals: Array, loadings: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Rows that have the same gaps among the totals' terms, and the same totals known, with those gaps and totals."""
    gaps = np.isnan(values) & loadings.any(axis=0)
    known = ~np.isnan(totals) & (gaps @ (loadings != 0).T)
    at = np.flatnonzero(known.any(axis=1))
    _, firsts, kinds = np.unique(np.c_[gaps[at], known[at]], axis=0, return_index=True, return_inverse=True)
    for kind, first in enumerate(at[firsts]):
        yield at[kinds.ravel() == kind], np.flatnonzero(gaps[first]), np.flatnonzero(known[first])


class WithTotals:
    """As `Incomplete`, for the rows whose `totals` these are. Each total is `loadings @ row`, or NaN."""

    def __init__(self, means: Array, roots: Array, totals: Array, loadings: Array) -> None:
        self.means = means
        self.roots = matrices(roots)
        self.correlated = roots.ndim == 3
        self.totals = totals
        self.loadings = loadings

    def _in_bases(self, X: Array) -> Iterator[tuple[Array, Incomplete, Array, Array]]:
        """Some positions, the components and those rows in their basis, and the map back from it."""
        identity = np.eye(X.shape[1])
        rest = np.ones(len(X), bool)
        for at, gaps, known in patterns(X, self.totals, self.loadings):
            replaced = gaps[independent_columns(self.loadings[np.ix_(known, gaps)])]
            basis = identity.copy()
            basis[replaced] = self.loadings[known]
            values = X[at]
            values[:, replaced] = self.totals[np.ix_(at, known)]
            roots = basis @ self.roots
            yield (
                at,
                Incomplete(self.means @ basis.T, np.linalg.cholesky(roots @ roots.mT)),
                values,
                np.linalg.inv(basis),
            )
            rest[at] = False
        if rest.any():
            yield np.flatnonzero(rest), Incomplete(self.means, self.roots), X[rest], identity

    def densities(self, X: Array, with_distances: bool = False) -> tuple[Array, Array]:
        densities, distances = np.empty((2, len(self.means), len(X)))
        for at, components, values, _ in self._in_bases(X):
            densities[:, at], distances[:, at] = components.densities(values, with_distances=True)
        return densities, distances

    def moments(self, X: Array, resp: Array, gap_resp: Array) -> tuple[Array, Array]:
        sums = np.zeros(self.means.shape)
        squares = np.zeros(self.roots.shape)
        for at, components, values, back in self._in_bases(X):
            own_sums, own_squares = components.moments(values, resp[:, at], gap_resp[:, at])
            sums += own_sums @ back.T
            squares += back @ own_squares @ back.T
        return sums, (squares + squares.mT) / 2 if self.correlated else diagonals(squares)

    def deviations(self, X: Array) -> Array:
        """Under the first component: each cell's expected deviation from the mean."""
        deviations = np.empty(X.shape)
        for at, components, values, back in self._in_bases(X):
            deviations[at] = components.conditionals(values)[0] @ back.T
        return deviations
