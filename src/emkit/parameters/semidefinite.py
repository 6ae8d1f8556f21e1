"""Covariances of random effects. Their maximum may well be singular, with a variance of 0 or a correlation of 1."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from emkit.arrays import Array
from emkit.parameters.constraint import Chart, Constraint
from emkit.parameters.matrices import PositiveDefinite

_ROUNDING = 1e-12  # Of a step, in standard form.
_EPSILON = np.finfo(float).eps


def _along(axes: Array, sizes: Array) -> Array:
    """The most that errors of these sizes in a matrix's entries can change its variance along each axis."""
    return np.sum(np.abs(axes) * (sizes @ np.abs(axes)), axis=-2)


class SemiDefinite(PositiveDefinite):
    """A stack of positive semidefinite matrices, which are zero outside some `blocks` on their diagonal.

    `to_standard` has the same blocks, and takes the effects to those of uncorrelated predictors of unit size.
    """

    requirement = "be symmetric and positive semidefinite, with zeros between independent effects"

    def __init__(self, shape: tuple[int, ...], blocks: Sequence[slice], to_standard: Array) -> None:
        super().__init__(shape)
        self.blocks = blocks
        self.to_standard = to_standard
        self.pattern = np.zeros(shape[-2:], bool)
        for block in blocks:
            self.pattern[block, block] = True

    @property
    def free(self) -> Array:
        return super().free & self.pattern

    @property
    def distinct(self) -> Array:
        return super().distinct & self.pattern

    def holding(self, fixed: Array) -> Self:
        mirrored = np.where(np.isnan(fixed), fixed.mT, fixed)
        for block in self.blocks:
            is_free = np.isnan(mirrored[..., block, block])
            if (is_free.any((-2, -1)) & ~is_free.all((-2, -1))).any():
                raise ValueError("must hold all or none of a set of correlated effects. For no correlation, write ||")
        if not self.contains(np.nan_to_num(mirrored)):
            raise ValueError(f"must {self.requirement}")
        return Constraint.holding(self, mirrored)

    def impose(self, value: Array) -> Array:
        return Constraint.impose(self, value) * self.pattern

    def inside(self, value: Array) -> bool:
        """A jump along the boundary always lands a little outside. The model takes the nearest matrix instead."""
        return True

    def contains(self, value: Array) -> bool:
        if not super().contains(value) or np.any(value * ~self.pattern):
            return False
        largest = (self._sizes(value).diagonal(0, -2, -1)[..., None, :] * self.pattern).max(axis=-1)
        return bool((self._spectrum(value)[0] >= -1e-6 * largest).all())

    def scale(self, value: Array) -> Array:
        least = 1e-6 / np.sum(self.to_standard**2, axis=0)
        return super().scale(np.abs(value) + np.diag(least))

    def _sizes(self, value: Array) -> Array:
        """Of the terms that add up to the standard form. If a predictor has an offset, they dwarf their sum."""
        return np.abs(self.to_standard) @ np.abs(value) @ np.abs(self.to_standard).T

    def coarseness(self, value: Array, blur: float) -> float:
        """The largest share of a standard variance, with `blur` added to each, that an offset leaves to rounding."""
        inverse = np.linalg.inv(self.to_standard)
        variances, axes, _ = self._spectrum(value)
        variances = variances.clip(0) + blur
        sizes = self._sizes(np.abs(value) + blur * np.abs(inverse @ inverse.T))
        if sizes.max() < 1e3 * variances.max():
            return 0.0
        return float(_EPSILON * np.max(_along(axes, sizes) / variances))

    def _spectrum(self, value: Array) -> tuple[Array, Array, Array]:
        """In standard form: each block's eigenvalues from the largest down, their axes, and their rounding."""
        standard = self.to_standard @ value @ self.to_standard.T
        sizes = self._sizes(value)
        variances, rounding = np.zeros((2, *value.shape[:-1]))
        axes = np.zeros(value.shape)
        for block in self.blocks:
            variances[..., block], axes[..., block, block] = np.linalg.eigh(-standard[..., block, block])
            of_entries = 2 * _EPSILON * _along(axes[..., block, block], sizes[..., block, block])
            # If an eigenvalue stands clear of its rounding, so do those that are larger.
            of_entries = np.minimum.accumulate(of_entries[..., ::-1], axis=-1)[..., ::-1]
            rounding[..., block] = of_entries + _ROUNDING * np.abs(variances[..., block]).max(axis=-1, keepdims=True)
        return -variances, axes, rounding

    def on_edge(self, value: Array) -> Array:
        """In a singular block: the covariances, and any variance that is zero."""
        variances, _, rounding = self._spectrum(value)
        is_singular = (variances <= rounding) @ self.pattern
        is_uncertain = np.eye(len(self.pattern), dtype=bool) & (value > 0)
        return is_singular[..., None] & self.pattern & ~is_uncertain

    def inward(self, value: Array) -> Array:
        """No entry need be tried alone: a scoring step leaves the boundary wherever that gains."""
        return np.zeros(self.shape)

    def chart(self, value: Array) -> Chart:
        """The matrices of the same rank."""
        variances, axes, rounding = self._spectrum(value)
        is_positive = variances > rounding
        largest = (variances[..., None, :] * self.pattern).max(axis=-1).clip(1e-300)
        root = np.linalg.solve(
            self.to_standard, axes * np.sqrt(np.where(is_positive, variances, largest))[..., None, :]
        )
        chart = self._cholesky_chart(value, root, is_positive[..., None, :], 0 * value)
        unnamed = np.broadcast_to((~is_positive @ self.pattern)[..., None], self.shape).ravel()[chart.entries]
        return replace(chart, entries=np.where(unnamed, -1, chart.entries))
