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
        if _is_near(covariances, floors):
            ratios, vectors = np.linalg.eigh(covariances / roots / roots.mT)
            return cls(np.maximum(ratios, 1e-16), roots * vectors, vectors / roots)
        solved = _solved(covariances, floors)
        shares, vectors = np.linalg.eigh(roots * solved)
        ratios = _from_shares(shares)
        vectors = vectors[..., ::-1]
        return cls(ratios, roots * vectors, solved @ vectors * (1 + ratios[..., None, :]))

    def shortfall(self, multiple: Array | float = 1.0) -> Array:
        """What brings each covariance up to a multiple of F, in the directions where it is less."""
        root = self.axes * np.sqrt(np.maximum(multiple - self.ratios, 0))[..., None, :]
        return root @ root.mT


def _is_near(covariances: Array, floors: Array) -> bool:
    return bool((covariances.diagonal(0, -2, -1) < 1e5 * floors).all())


def _solved(covariances: Array, floors: Array) -> Array:
    """inverse(covariance + F) @ root(F). It keeps small ratios accurate, even beside one of 1e16."""
    roots = np.sqrt(floors)[..., None]
    total = covariances + floors[..., None] * np.eye(floors.shape[-1])
    units = np.sqrt(total.diagonal(0, -2, -1))[..., None]
    return np.linalg.inv(total / (units * units.mT)) * ((roots / units).mT / units)


def _from_shares(shares: Array) -> Array:
    """From the floor's rising shares of covariance + F to the rising ratios."""
    return 1 / np.minimum(np.maximum(shares[..., ::-1], 1e-16), 1 - 1e-16) - 1


def ratios_to_floor(covariances: Array, floors: Array) -> Array:
    """Components x d, for matrices or for their diagonals."""
    if covariances.ndim == 2:
        return covariances / floors
    roots = np.sqrt(floors)[..., None]
    if _is_near(covariances, floors):
        return np.maximum(np.linalg.eigvalsh(covariances / roots / roots.mT), 1e-16)
    return _from_shares(np.linalg.eigvalsh(roots * _solved(covariances, floors)))


def raised(covariances: Array, floors: Array) -> Array:
    """The most likely covariances above the floor, given these observed ones: matrices, or their diagonals."""
    if covariances.ndim == 3:
        return covariances + FloorAxes.of(covariances, floors).shortfall()
    return np.maximum(covariances, floors)
