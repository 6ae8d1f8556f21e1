"""Covariance matrices."""

from dataclasses import replace
from typing import Self

import numpy as np

from emkit.arrays import Array
from emkit.parameters.constraint import Chart, Constraint, scattered
from emkit.parameters.floors import AT_FLOOR, FloorAxes


class PositiveDefinite(Constraint):
    """A symmetric positive definite matrix, or a stack of them. A shape of d stands for (d, d).

    Parameters
    ----------
    shape : int or tuple of int, optional
        The parameter's shape. By default it is that of the starting value.
    """

    requirement = "be symmetric and positive definite"

    def __init__(self, shape: int | tuple[int, ...] | None = None, *, floor: Array | float = 0.0) -> None:
        """In no direction is the variance less than under the diagonal matrix `floor`."""
        super().__init__(shape)
        self.floor = floor
        if len(self.shape) == 1:
            self._shape = self.shape * 2

    @property
    def size(self) -> int:
        return int(np.tril(self.free).sum())

    @property
    def distinct(self) -> Array:
        return np.triu(np.ones(self.shape, bool))

    @property
    def signed(self) -> Array:
        return np.broadcast_to(~np.eye(self.shape[-1], dtype=bool), self.shape)

    def holding(self, fixed: Array) -> Self:
        mirrored = np.where(np.isnan(fixed), fixed.mT, fixed)
        if not np.allclose(mirrored, mirrored.mT, rtol=1e-8, atol=0, equal_nan=True):
            raise ValueError("must be symmetric")
        whole_matrices = mirrored[~np.isnan(mirrored).any((-2, -1))]
        if (mirrored.diagonal(0, -2, -1) <= 0).any() or not self.inside(whole_matrices):
            raise ValueError(f"must {self.requirement}")
        held = super().holding((mirrored + mirrored.mT) / 2)
        if not held._whole_matrices:  # To raise a matrix to the floor would move its fixed entries.
            held.floor = 0.0
        return held

    @property
    def _whole_matrices(self) -> bool:
        """Whether each matrix is all free or all fixed."""
        return bool((self.free.all((-2, -1)) | ~self.free.any((-2, -1))).all())

    def _floor_axes(self, value: Array) -> FloorAxes:
        """A fixed matrix has no floor."""
        found = FloorAxes.of(value, np.broadcast_to(self.floor, self.shape[-1]))
        return found._replace(ratios=np.where(self.free.any(axis=-1), found.ratios, np.inf))

    def under_floor(self, value: Array) -> bool:
        return bool(np.any(self.floor) and self._floor_axes(value).ratios.min() * AT_FLOOR < 1)

    def on_edge(self, value: Array) -> Array:
        """The variances of the columns that lie nearest to the directions in which a matrix is at the floor."""
        if not np.any(self.floor):
            return super().on_edge(value)
        ratios, axes, _ = self._floor_axes(value)
        nearness = np.vecdot(axes**2, ratios[..., None, :] <= AT_FLOOR) / self.floor
        nearest = nearness > np.minimum(0.999 * nearness.max(axis=-1, keepdims=True), 0.5)
        return nearest[..., None] & np.eye(self.shape[-1], dtype=bool)

    def impose(self, value: Array) -> Array:
        imposed = super().impose(value)
        if self.fixed is None:
            return imposed
        # Weaken the free correlations and widen the free variances until the fixed entries fit.
        loosening = np.where(self.free, np.where(np.eye(self.shape[-1]), 2.0, 0.5), 1.0)
        for _ in range(60):
            if self.inside(imposed):
                break
            imposed = imposed * loosening
        return imposed

    def inside(self, value: Array) -> bool:
        try:
            np.linalg.cholesky(value)
        except np.linalg.LinAlgError:
            return False
        return True

    def contains(self, value: Array) -> bool:
        return super().contains(value) and bool((np.abs(value - value.mT) <= 1e-6 * self.scale(value)).all())

    def scale(self, value: Array) -> Array:
        deviations = np.sqrt(np.diagonal(value, axis1=-2, axis2=-1))
        return deviations[..., :, None] * deviations[..., None, :]

    def interval(self, value: Array, margin: Array) -> tuple[Array, Array]:
        variances = np.eye(self.shape[-1], dtype=bool)
        with np.errstate(all="ignore"):
            factor = np.exp(margin / value)
            lower = np.where(variances, value / factor, value - margin)
            return lower, np.where(variances, value * factor, value + margin)

    def chart(self, value: Array) -> Chart:
        if not self._whole_matrices:
            return self._linear_chart(value, np.flatnonzero(np.tril(self.free)))
        if self.on_edge(value).any():
            return self._chart_on_floor(value)
        return self._cholesky_chart(value, np.linalg.cholesky(value), np.ones(self.shape, bool), 0 * value)

    def _chart_on_floor(self, value: Array) -> Chart:
        """The matrices that are at the floor in as many directions. Those directions may turn."""
        ratios, axes, duals = self._floor_axes(value)
        on_floor = (ratios <= AT_FLOOR)[..., None, :]
        touching = on_floor.any(axis=-1, keepdims=True)
        base = touching * np.diag(self.floor) + (axes * np.where(on_floor, ratios[..., None, :] - 1, 0)) @ axes.mT
        # With the floor's axes added, the excess over the floor has a root, which is turned to put those axes last.
        root = np.linalg.cholesky(value - base + (axes * on_floor) @ axes.mT)
        root = root @ np.linalg.qr(root.mT @ (duals * on_floor))[0][..., ::-1]
        chart = self._cholesky_chart(value, root, ~on_floor[..., ::-1], base)
        unnamed = np.broadcast_to(touching, self.shape).ravel()[chart.entries]
        return replace(chart, entries=np.where(unnamed, -1, chart.entries))

    def _cholesky_chart(self, value: Array, root: Array, columns: Array, base: Array) -> Chart:
        """base + (root T)(root T)', where T is triangular with exp(z / 2) on its diagonal, and has these `columns`."""
        entries = np.flatnonzero(np.tril(self.free & columns))
        diagonal = np.broadcast_to(np.eye(self.shape[-1], dtype=bool) & columns, self.shape)

        def triangle(z: Array) -> Array:
            filled = np.zeros(self.shape)
            filled.flat[entries] = z
            return np.where(diagonal, np.exp(filled * diagonal / 2), filled)

        def at(z: Array) -> Array:
            factor = root @ triangle(z)
            return np.where(self.free, base + factor @ factor.mT, value)

        def pullback(z: Array, gradient: Array) -> Array:
            moved = triangle(z)
            in_triangle = root.mT @ (gradient + gradient.mT) @ root @ moved
            return np.where(diagonal, in_triangle * moved / 2, in_triangle).ravel()[entries]

        logarithmic = diagonal.ravel()[entries]
        rates = np.where(logarithmic, 0.5, 1.0)

        def pushforward(steps: Array) -> Array:
            half = congruent(root, scattered(steps * rates, entries, self.shape))
            return half + half.mT

        def second_order(gradient: Array) -> Array:
            """Two entries of T meet in T T' only if they are in one column."""
            d = self.shape[-1]
            lines, column = np.divmod(entries, d)
            whitened = (root.mT @ (gradient + gradient.mT) @ root).reshape(-1, d)
            columns_of_stack = lines // d * d + column
            a, b = np.nonzero(columns_of_stack == columns_of_stack[:, None])
            result = np.zeros((len(entries), len(entries)))
            result[a, b] = whitened[lines[a], lines[b] % d] * rates[a] * rates[b] * (1 + (a == b) * logarithmic[a])
            return result

        return Chart(entries, at, pullback, logarithmic, pushforward=pushforward, second_order=second_order)

    def _linear_chart(self, value: Array, entries: Array) -> Chart:
        """The free entries themselves, since a factor would move the fixed ones. Long steps can leave the set."""
        units = self.scale(value).ravel()[entries]

        def at(z: Array) -> Array:
            change = np.zeros(self.shape)
            change.flat[entries] = z * units
            return value + change + np.tril(change, -1).mT

        def pullback(z: Array, gradient: Array) -> Array:
            return (gradient + np.triu(gradient, 1).mT).ravel()[entries] * units

        def pushforward(steps: Array) -> Array:
            change = scattered(steps * units, entries, self.shape)
            return change + np.tril(change, -1).mT

        return Chart(entries, at, pullback, np.zeros(len(entries), bool), pushforward=pushforward)


def congruent(maps: Array, changes: Array) -> Array:
    """maps @ change @ maps' for each of a stack of changes. Most of those are zero, and take no arithmetic."""
    moving = changes.any(axis=(-2, -1))
    own = np.broadcast_to(maps, changes.shape)[moving]
    result = np.zeros(changes.shape)
    result[moving] = own @ changes[moving] @ own.mT
    return result
