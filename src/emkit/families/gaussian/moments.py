"""The Gaussian's sufficient statistics.

Throughout, a covariance is a matrix (k x d x d) or, for independent columns, its diagonal (k x d).
"""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array


def outer(a: Array, b: Array, like: Array) -> Array:
    """The outer product of each pair of rows, in the form of the covariances `like`."""
    return a[:, :, None] * b[:, None, :] if like.ndim == 3 else a * b


def each(values: Array, like: Array) -> Array:
    """One value per component, shaped to broadcast against `like`."""
    return values[:, None, None] if like.ndim == 3 else values[:, None]


def diagonals(covariances: Array) -> Array:
    return covariances.diagonal(axis1=1, axis2=2) if covariances.ndim == 3 else covariances


def matrices(covariances: Array) -> Array:
    return covariances if covariances.ndim == 3 else covariances[:, :, None] * np.eye(covariances.shape[1])


class Moments(NamedTuple):
    """Weighted moments about `centres`. Raw moments would lose every digit at an offset of 1e8."""

    centres: Array
    weights: Array
    """The total weight of the rows in the sums."""
    sums: Array
    squares: Array
    counts: Array
    """The rows that the covariance rests on. It differs from `weights` for a t, and under a prior."""

    def __add__(self, other: Moments) -> Moments:  # type: ignore[override]
        return Moments(self.centres, *(mine + theirs for mine, theirs in zip(self[1:], other[1:], strict=True)))

    def blended(self, old: Moments, a: float, b: float) -> Moments:
        pairs = zip(old.about(self.centres)[1:], self[1:], strict=True)
        return Moments(self.centres, *(a * theirs + b * mine for theirs, mine in pairs))

    def about(self, centres: Array) -> Moments:
        shift = centres - self.centres
        sums = self.sums - self.weights[:, None] * shift
        cross = outer(shift, (self.sums + sums) / 2, self.squares)
        squares = self.squares - (cross + cross.mT if cross.ndim == 3 else 2 * cross)
        return Moments(centres, self.weights, sums, squares, self.counts)

    def blurred(self, variance: float) -> Moments:
        """As if noise of this variance were added to every cell."""
        noise = variance * (np.eye(self.sums.shape[1]) if self.squares.ndim == 3 else 1)
        return self._replace(squares=self.squares + each(self.counts, self.squares) * noise)

    def q_gradient(self, means: Array, covariances: Array) -> tuple[Array, Array]:
        """The gradient of the weighted log-likelihood in the means and the covariances."""
        _, _, sums, squares, counts = self.about(means)
        excess = squares - each(counts, covariances) * covariances
        if covariances.ndim == 2:
            return sums / covariances, excess / covariances / covariances / 2
        precisions = np.linalg.inv(covariances)
        return (precisions @ sums[:, :, None])[:, :, 0], precisions @ excess @ precisions / 2
