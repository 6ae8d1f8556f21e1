"""Loadings are known only up to a rotation. Here are their coordinates, and the rotations in which they are shown."""

from itertools import combinations
from typing import Self

import numpy as np
lazy from scipy.linalg import qr
lazy from scipy.optimize import linear_sum_assignment

from emkit.arrays import Array
from emkit.families.factors import oblique
from emkit.kernels.rotation import rotate
from emkit.parameters import Chart, Constraint, Real
from emkit.parameters.constraint import scattered

ROTATIONS = {"varimax": 1.0, "quartimax": 0.0}


class Unfixable(Real):
    def holding(self, fixed: Array) -> Self:
        raise ValueError("cannot be held in a factor model, which can fix only its weights and noise_variances")


class Implied(Unfixable):
    """It follows from the loadings by a rotation. So it has errors and is saved, but has no coordinates of its own."""

    @property
    def size(self) -> int:
        return 0

    interval = Constraint.interval

    def chart(self, value: Array) -> Chart:
        none = np.empty(0, int)

        def pushforward(steps: Array) -> Array:
            return scattered(steps, none, self.shape)

        return Chart(none, lambda _: value, lambda *_: np.empty(0), np.empty(0, bool), pushforward=pushforward)


class Correlations(Implied):
    """Of the factors."""

    @property
    def free(self) -> Array:
        return np.broadcast_to(~np.eye(self.shape[-1], dtype=bool), self.shape)

    @property
    def distinct(self) -> Array:
        return np.triu(self.free)

    def interval(self, value: Array, margin: Array) -> tuple[Array, Array]:
        """On Fisher's scale."""
        with np.errstate(all="ignore"):
            reach = margin / (1 - value**2)
            return np.tanh(np.arctanh(value) - reach), np.tanh(np.arctanh(value) + reach)


class Loadings(Unfixable):
    """Components x columns x factors. `units` are the columns' spreads. A pattern may be `shown` in their place."""

    def __init__(self, shape: tuple[int, int, int], units: Array, shown: bool = True) -> None:
        super().__init__(shape)
        self.units = units[:, None]
        self.shown = shown

    @property
    def distinct(self) -> Array:
        return np.full(self.shape, self.shown)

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


def _matching(loadings: Array, reference: Array) -> Array:
    """The matrix that puts the factors in the order, and gives them the signs, of those of `reference`."""
    products = reference.T @ loadings
    order = linear_sum_assignment(np.abs(products), maximize=True)[1]
    return np.eye(len(order))[:, order] * np.where(products[np.arange(len(order)), order] < 0, -1, 1)


def matched(loadings: Array, reference: Array, units: Array) -> Array:
    return loadings @ _matching(loadings / units, reference / units)


def correlated(varimax: Array, noise: Array, rotation: str, reference: oblique.Reference | None) -> tuple[Array, Array]:
    """The pattern and the factors' correlations, in the order and with the signs of `rotated` or of a `reference`."""
    deviations = np.sqrt(np.sum(varimax**2, axis=1, keepdims=True) + noise[:, None])
    standardised = varimax / deviations
    turn = reference.rotation(standardised) if reference else oblique.best_rotation(standardised, rotation)
    pattern = np.linalg.solve(turn, standardised.T).T
    if reference is None:
        order = np.argsort(-np.sum(turn.T @ turn * (pattern.T @ pattern), axis=0), kind="stable")
        arranging = (np.eye(len(turn)) * np.where(pattern.sum(axis=0) < 0, -1, 1))[:, order]
    else:
        arranging = _matching(pattern, reference.pattern)
    turn = turn @ arranging
    return pattern @ arranging * deviations, np.where(np.eye(len(turn)), 1.0, turn.T @ turn)
