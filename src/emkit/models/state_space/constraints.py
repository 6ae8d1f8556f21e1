"""Variances and covariance matrices that may be zero or singular.

Their coordinates are square roots. The boundary is then an ordinary point, at which a maximum can be reached in a few
steps. On a logarithmic scale it would be infinitely far away.
"""

import math
from functools import cached_property
from typing import Self

import numpy as np

from emkit.arrays import Array
from emkit.parameters import Chart, Constraint, Positive, PositiveDefinite, Real
from emkit.parameters.constraint import scattered

_SINGULAR = 1e-10  # The share of a variance that the variables before it must leave unexplained.


def semidefinite_root(matrix: Array) -> Array:
    """Cholesky's factor, with a column of zeros for each variable that follows from those before it."""
    left = matrix.copy()
    root = np.zeros_like(matrix)
    for k in range(len(matrix)):
        if left[k, k] > _SINGULAR * matrix[k, k] > 0:
            root[k:, k] = left[k:, k] / math.sqrt(left[k, k])
            left -= root[:, k, None] * root[:, k]
    return root


def reachable(pattern: Array) -> Array:
    """Entry (i, j) says whether a chain of true entries, which may be empty, leads from i to j."""
    reach = pattern | np.eye(len(pattern), dtype=bool)
    for _ in range((len(pattern) - 1).bit_length()):
        reach = reach @ reach
    return reach


def _around_variance(value: Array, margin: Array) -> tuple[Array, Array]:
    """Symmetric in the cube root. In the logarithm, the upper end would soar as the estimate nears zero."""
    with np.errstate(all="ignore"):
        share = margin / (3 * value)
        return value * np.maximum(1 - share, 0) ** 3, value * (1 + share) ** 3


class Linear(Real):
    """As `Real`, with coordinates that are quicker to follow. A pass over a short series takes little longer."""

    def chart(self, value: Array) -> Chart:
        entries = np.flatnonzero(self.free)
        origin = value.ravel()[entries]
        units = self.scale(value).ravel()[entries]

        def at(z: Array) -> Array:
            result = value.copy()
            result.put(entries, origin + z * units)
            return result

        return Chart(
            entries,
            at,
            lambda _, gradient: gradient.take(entries) * units,
            np.zeros(len(entries), bool),
            lambda z: (origin + z * units - origin) / units,
            pushforward=lambda steps: scattered(steps * units, entries, value.shape),
        )


class Variance(Positive):
    requirement = "be at least 0"

    def under_floor(self, value: Array) -> bool:
        return False

    def chart(self, value: Array) -> Chart:
        entries = np.flatnonzero(self.free & (value > 0))
        origin = value.ravel()[entries]

        def at(z: Array) -> Array:
            result = value.copy()
            result.put(entries, origin * (1 + z) ** 2)
            return result

        return Chart(
            entries,
            at,
            lambda z, gradient: 2 * origin * (1 + z) * gradient.take(entries),
            np.zeros(len(entries), bool),
            pushforward=lambda steps: scattered(2 * origin * steps, entries, value.shape),
            second_order=lambda gradient: np.diag(2 * origin * gradient.take(entries)),
        )

    def interval(self, value: Array, margin: Array) -> tuple[Array, Array]:
        return _around_variance(value, margin)

    def released(self, value: Array, score: Array, information: Array) -> Array:
        """Take a scoring step for each entry that it would more than double, such as one that is wrongly zero."""
        return value + np.where(self.free & (value * information < score), score / information, 0)

    def snapped(self, value: Array, score: Array, information: Array) -> Array:
        """With zero for each entry that a scoring step would take below it."""
        return np.where(self.free & (value * information < -score), 0, value)


class Covariance(PositiveDefinite):
    """One matrix, of which any entries may be fixed. Blocks that are wholly free may become singular."""

    requirement = "be symmetric, with no negative variance in any direction"

    def holding(self, fixed: Array) -> Self:
        mirrored = np.where(np.isnan(fixed), fixed.T, fixed)
        if not np.allclose(mirrored, mirrored.T, rtol=1e-8, atol=0, equal_nan=True):
            raise ValueError("must be symmetric")
        is_constant = mirrored.diagonal() == 0
        mirrored[np.isnan(mirrored) & (is_constant | is_constant[:, None])] = 0
        held = Constraint.holding(self, (mirrored + mirrored.T) / 2)
        vars(held).pop("factored", None)
        if not held.inside(held.impose(np.eye(len(fixed)))):
            raise ValueError(f"must {self.requirement}")
        return held

    @cached_property
    def factored(self) -> Array:
        """The entries of the blocks that are wholly free, and are uncorrelated with the rest."""
        block = reachable(self.free if self.fixed is None else self.fixed != 0)
        return block & ~(block @ (block & ~self.free).any(axis=1))[:, None]

    def inside(self, value: Array) -> bool:
        variances = value.diagonal()
        if np.count_nonzero(value) == np.count_nonzero(variances):
            return bool(variances.min() >= 0)
        return super().inside(value + np.diag(np.where(variances == 0, 1e-300, 10 * _SINGULAR * variances)))

    def under_floor(self, value: Array) -> bool:
        return False

    def _root(self, value: Array) -> Array:
        return semidefinite_root(value * self.factored)

    def on_edge(self, value: Array) -> Array:
        """The variance of each variable that follows from those before it."""
        return np.diag(self.factored.diagonal() & (self._root(value).diagonal() == 0))

    def interval(self, value: Array, margin: Array) -> tuple[Array, Array]:
        lower, upper = _around_variance(value, margin)
        return np.where(self.signed, value - margin, lower), np.where(self.signed, value + margin, upper)

    def inward(self, value: Array) -> Array:
        return np.eye(len(value))

    def scale(self, value: Array) -> Array:
        deviations = np.sqrt(np.where(value.diagonal() > 0, value.diagonal(), 1))
        return np.outer(deviations, deviations)

    def chart(self, value: Array) -> Chart:
        """The entries of the whole blocks' root, and then the other free entries themselves."""
        root = self._root(value)
        deviations = np.sqrt(value.diagonal())
        of_root = np.flatnonzero(np.tril(self.factored) & (root.diagonal() > 0) & (deviations > 0)[:, None])
        lines, columns = np.divmod(of_root, len(value))
        units = deviations[lines]
        n = len(of_root)
        rest = value * ~self.factored
        others = self._linear_chart(rest, np.flatnonzero(np.tril(self.free & ~self.factored)))

        def root_at(z: Array) -> Array:
            moved = root.copy()
            moved[lines, columns] += z[:n] * units
            return moved

        def at(z: Array) -> Array:
            moved = root_at(z)
            return moved @ moved.T + (others.value(z[n:]) if len(z) > n else rest)

        def pullback(z: Array, gradient: Array) -> Array:
            in_root = ((gradient + gradient.T) @ root_at(z))[lines, columns] * units
            return np.append(in_root, others.pullback(z[n:], gradient)) if len(z) > n else in_root

        def pushforward(steps: Array) -> Array:
            half = scattered(steps[:, :n] * units, of_root, value.shape) @ root.T
            return half + half.mT + others.pushforward(steps[:, n:])

        def second_order(gradient: Array) -> Array:
            """Two entries of the root meet only if they are in one column."""
            result = np.zeros((len(entries), len(entries)))
            meeting = (columns == columns[:, None]) * np.outer(units, units)
            result[:n, :n] = meeting * (gradient + gradient.T)[lines[:, None], lines]
            return result

        entries = np.append(of_root, others.entries)
        logarithmic = np.zeros(len(entries), bool)
        return Chart(entries, at, pullback, logarithmic, pushforward=pushforward, second_order=second_order)

    def released(self, value: Array, score: Array, information: Array) -> Array:
        """As for a `Variance`, with the variance of each variable given those before it."""
        slopes = score.diagonal()
        is_low = self.factored.diagonal() & (self._root(value).diagonal() ** 2 * information.diagonal() < slopes)
        return value + np.diag(np.where(is_low, slopes / information.diagonal(), 0))

    def snapped(self, value: Array, score: Array, information: Array) -> Array:
        """As for a `Variance`, with each column of the root."""
        root = self._root(value)
        precisions = np.sqrt(information.diagonal())
        kept = root * (precisions @ root**2 * precisions >= -score.diagonal())
        return value if (kept == root).all() else np.where(self.factored, kept @ kept.T, value)
