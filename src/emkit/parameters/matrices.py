"""Covariance matrices."""

from typing import Self

import numpy as np

from emkit.arrays import Array
from emkit.parameters.constraint import Chart, Constraint


class PositiveDefinite(Constraint):
    """A symmetric positive definite matrix, or a stack of them. A shape of d stands for (d, d).

    Parameters
    ----------
    shape : int or tuple of int, optional
        The parameter's shape. By default it is that of the starting value.
    """

    requirement = "be symmetric and positive definite"

    def __init__(self, shape: int | tuple[int, ...] | None = None) -> None:
        super().__init__(shape)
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
        return super().holding((mirrored + mirrored.mT) / 2)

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
        free = self.free
        entries = np.flatnonzero(np.tril(free))
        whole_matrices = (free.all((-2, -1)) | ~free.any((-2, -1))).all()
        return self._cholesky_chart(value, entries) if whole_matrices else self._linear_chart(value, entries)

    def _cholesky_chart(self, value: Array, entries: Array) -> Chart:
        """(L T)(L T)', where L L' is the value and T is triangular, with exp(z / 2) on its diagonal."""
        root = np.linalg.cholesky(value)
        diagonal = np.broadcast_to(np.eye(self.shape[-1], dtype=bool), self.shape)

        def triangle(z: Array) -> Array:
            filled = np.zeros(self.shape)
            filled.flat[entries] = z
            return np.where(diagonal, np.exp(filled * diagonal / 2), filled)

        def at(z: Array) -> Array:
            factor = root @ triangle(z)
            return np.where(self.free, factor @ factor.mT, value)

        def pullback(z: Array, gradient: Array) -> Array:
            moved = triangle(z)
            in_triangle = root.mT @ (gradient + gradient.mT) @ root @ moved
            return np.where(diagonal, in_triangle * moved / 2, in_triangle).ravel()[entries]

        return Chart(entries, at, pullback, diagonal.ravel()[entries])

    def _linear_chart(self, value: Array, entries: Array) -> Chart:
        """The free entries themselves, since a factor would move the fixed ones. Long steps can leave the set."""
        units = self.scale(value).ravel()[entries]

        def at(z: Array) -> Array:
            change = np.zeros(self.shape)
            change.flat[entries] = z * units
            return value + change + np.tril(change, -1).mT

        def pullback(z: Array, gradient: Array) -> Array:
            return (gradient + np.triu(gradient, 1).mT).ravel()[entries] * units

        return Chart(entries, at, pullback, np.zeros(len(entries), bool))
