"""Covariances beside a floor F, which is diagonal. One is above it if their difference is positive semidefinite."""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array

AT_FLOOR = 1.001
"""A variance within this factor of its floor is on it."""


class FloorAxes(NamedTuple):
    """The generalised eigenproblem of a stack of covariances and F, with the least ratio first.

    A covariance is `axes @ diag(ratios) @ axes'`, and F is `axes @ axes'`.
    """

    ratios: Array
    axes: Array
    duals: Array
    """Columns w, along which the variance `w' covariance w` is the ratio."""

    @classmethod
    def of(cls, covariances: Array, floors: Array) -> FloorAxes:
        roots = np.sqrt(floors)[..., None]
        if (covariances.diagonal(0, -2, -1) < 1e5 * floors).all():
            ratios, vectors = np.linalg.eigh(covariances / roots / roots.mT)
            return cls(np.maximum(ratios, 1e-16), roots * vectors, vectors / roots)
        # The inverse keeps the small ratios accurate, even where another column is 1e16 times its floor.
        identity = np.eye(floors.shape[-1])
        total = covariances + floors[..., None] * identity
        units = np.sqrt(total.diagonal(0, -2, -1))[..., None]
        solved = np.linalg.inv(total / units / units.mT) @ (roots / units * identity) / units
        shares, vectors = np.linalg.eigh(roots * solved)
        shares = np.clip(shares[..., ::-1], 1e-16, 1 - 1e-16)
        vectors = vectors[..., ::-1]
        return cls(1 / shares - 1, roots * vectors, solved @ vectors / shares[..., None, :])

    def shortfall(self, multiple: Array | float = 1.0) -> Array:
        """What brings each covariance up to a multiple of F, in the directions where it is less."""
        root = self.axes * np.sqrt(np.maximum(multiple - self.ratios, 0))[..., None, :]
        return root @ root.mT


def ratios_to_floor(covariances: Array, floors: Array) -> Array:
    """Components x d, for matrices or for their diagonals."""
    return FloorAxes.of(covariances, floors).ratios if covariances.ndim == 3 else covariances / floors


def raised(covariances: Array, floors: Array) -> Array:
    """The most likely covariances above the floor, given these observed ones: matrices, or their diagonals."""
    if covariances.ndim == 3:
        return covariances + FloorAxes.of(covariances, floors).shortfall()
    return np.maximum(covariances, floors)
