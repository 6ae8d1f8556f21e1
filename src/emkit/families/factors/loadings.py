"""Loadings are known only up to a rotation. Here are their coordinates, and the rotations in which they are shown."""

from itertools import combinations
from typing import Self

import numpy as np
lazy from scipy.linalg import qr
lazy from scipy.optimize import linear_sum_assignment

from emkit.arrays import Array
from emkit.kernels.rotation import rotate
from emkit.parameters import Chart, Constraint, Real
from emkit.parameters.constraint import scattered

ROTATIONS = {"varimax": 1.0, "quartimax": 0.0}


class Unfixable(Real):
    def holding(self, fixed: Array) -> Self:
        raise ValueError("cannot be held in a factor model, which can fix only its weights and noise_variances")


class Loadings(Unfixable):
    """Components x columns x factors. `units` are the columns' spreads."""

    def __init__(self, shape: tuple[int, int, int], units: Array) -> None:
        super().__init__(shape)
        self.units = units[:, None]

    @property
    def size(self) -> int:
        k, d, q = self.shape
        return k * (d * q - q * (q - 1) // 2)

    def scale(self, value: Array) -> Array:
        return np.broadcast_to(self.units, value.shape)

    interval = Constraint.interval

    def chart(self, value: Array) -> Chart:
        """All entries but a few, which are chosen so that holding them stops every rotation."""
        k, d, q = self.shape
        moving = np.ones(self.shape, bool)
        for c in range(k if q > 1 else 0):
            turns = np.zeros((q * (q - 1) // 2, d, q))
            for turn, (a, b) in zip(turns, combinations(range(q), 2), strict=True):
                turn[:, [a, b]] = value[c][:, [b, a]] * [1, -1] / self.units
            moving[c].flat[qr(turns.reshape(len(turns), -1), mode="r", pivoting=True)[1][: len(turns)]] = False
        units = self.scale(value)[moving]

        def at(z: Array) -> Array:
            moved = value.copy()
            moved[moving] += z * units
            return moved

        def pushforward(steps: Array) -> Array:
            return scattered(steps * units, entries, self.shape)

        entries = np.flatnonzero(moving)
        logarithmic = np.zeros(len(units), bool)
        return Chart(entries, at, lambda _, slope: slope[moving] * units, logarithmic, pushforward=pushforward)


def rotated(loadings: Array, noise: Array, rotation: str | None) -> Array:
    """For one component. The factors come in order of size, each with a positive sum, whatever the columns' units."""
    loadings = loadings @ np.linalg.svd(loadings / np.sqrt(noise)[:, None], full_matrices=False)[2].T
    deviations = np.sqrt(np.sum(loadings**2, axis=1, keepdims=True) + noise[:, None])
    if rotation is not None:
        lengths = np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-300  # Kaiser's normalisation.
        rotate(turned := np.ascontiguousarray((loadings / lengths).T), ROTATIONS[rotation])
        loadings = turned.T * lengths
        loadings = loadings[:, np.argsort(-np.sum((loadings / deviations) ** 2, axis=0), kind="stable")]
    return loadings * np.where(np.sum(loadings / deviations, axis=0) < 0, -1, 1)


def matched(loadings: Array, reference: Array, units: Array) -> Array:
    """With its factors in the order, and with the signs, of those of `reference`."""
    products = (reference / units).T @ (loadings / units)
    order = linear_sum_assignment(np.abs(products), maximize=True)[1]
    return loadings[:, order] * np.where(products[np.arange(len(order)), order] < 0, -1, 1)
