"""Probabilities that sum to one."""

from typing import Self

import numpy as np

from emkit.arrays import Array
from emkit.parameters.constraint import Chart, scattered
from emkit.parameters.elementwise import Probability

_SLACK = 1e-6  # Users type 1/3 as 0.3333333.


class Simplex(Probability):
    """Probabilities that sum to 1 along the last axis: mixing weights, or the rows of a transition matrix.

    Parameters
    ----------
    shape : int or tuple of int, optional
        The parameter's shape. By default it is that of the starting value.
    """

    requirement = "be at least 0 and sum to 1"

    @property
    def size(self) -> int:
        return int(np.maximum(self.free.sum(-1) - 1, 0).sum())

    def holding(self, fixed: Array) -> Self:
        left = 1 - np.nansum(fixed, axis=-1)
        if (fixed < 0).any() or (left < -_SLACK).any() or ((left > _SLACK) & ~np.isnan(fixed).any(-1)).any():
            raise ValueError(f"must {self.requirement}")
        return super().holding(fixed)

    def impose(self, value: Array) -> Array:
        return self.maximize(value, np.ones(self.shape))

    def maximize(self, counts: Array, previous: Array) -> Array:
        """Maximise sum(counts * log p), keeping the fixed entries.

        Parameters
        ----------
        counts : ndarray
            The expected count of each alternative.
        previous : ndarray
            The probabilities to keep where nothing was counted.

        Returns
        -------
        ndarray
            The probabilities p.
        """
        if self.fixed is not None:
            counts = counts * self.free
            previous = (previous + 1e-300) * self.free
        totals = np.add.reduce(counts, axis=-1, keepdims=True)
        if np.count_nonzero(totals) < totals.size:
            counts = np.where(totals > 0, counts, previous)
            totals = np.maximum(counts.sum(-1, keepdims=True), 1e-300)
        if self.fixed is None:
            return counts / totals
        left = np.maximum(1 - np.nansum(self.fixed, axis=-1, keepdims=True), 0)
        return np.where(self.free, left * counts / totals, self.fixed)

    def inside(self, value: Array) -> bool:
        return bool(np.minimum.reduce(value, axis=None) >= 0)

    def contains(self, value: Array) -> bool:
        return super().contains(value) and bool(np.abs(np.sum(value, axis=-1) - 1).max() <= _SLACK)

    def on_edge(self, value: Array) -> Array:
        """Find the entries on the boundary.

        One that the others determine, such as the weight of a lone component, has no boundary to meet.

        Parameters
        ----------
        value : ndarray
            A value of the parameter.

        Returns
        -------
        ndarray of bool
            True for each of them.
        """
        return super().on_edge(value) & (self.free.sum(-1, keepdims=True) > 1)

    def scale(self, value: Array) -> Array:
        return np.sqrt(value + 1e-6)

    def chart(self, value: Array) -> Chart:
        """Take log-odds against the last entry that can move.

        Parameters
        ----------
        value : ndarray
            A value of the parameter.

        Returns
        -------
        Chart
            Coordinates that are zero at `value`, with their chain rule.
        """
        moving = self.free & ~self.on_edge(value)
        entries = np.flatnonzero(moving & (np.cumsum(moving, axis=-1) < moving.sum(-1, keepdims=True)))
        mass = np.sum(value * moving, axis=-1, keepdims=True)

        def proportions(z: Array) -> Array:
            tilt = np.zeros(self.shape)
            tilt.flat[entries] = z
            odds = value * moving * np.exp(tilt - tilt.max(-1, keepdims=True))
            return odds / np.maximum(odds.sum(-1, keepdims=True), 1e-300)

        def pullback(z: Array, gradient: Array) -> Array:
            probabilities = proportions(z)
            gradient = np.where(moving, gradient, 0)
            centred = gradient - np.sum(probabilities * gradient, -1, keepdims=True)
            return (mass * probabilities * centred).ravel()[entries]

        def at(z: Array) -> Array:
            return np.where(moving, mass * proportions(z), value)

        def pushforward(steps: Array) -> Array:
            tilts = scattered(steps, entries, self.shape)
            probabilities = proportions(np.zeros(len(entries)))
            return mass * probabilities * (tilts - np.vecdot(tilts, probabilities)[..., None])

        def second_order(gradient: Array) -> Array:
            slopes = pullback(zero := np.zeros(len(entries)), gradient)
            lines = entries // self.shape[-1]
            cross = np.outer(slopes, proportions(zero).ravel()[entries]) * (lines == lines[:, None])
            return np.diag(slopes) - cross - cross.T

        logarithmic = np.ones(len(entries), bool)
        return Chart(entries, at, pullback, logarithmic, pushforward=pushforward, second_order=second_order)
