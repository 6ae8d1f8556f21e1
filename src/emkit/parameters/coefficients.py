"""Regression coefficients.

Users see those of their own predictors, whose units and offsets can make the likelihood as ill-conditioned as they
like. So steps and coordinates are taken in the coefficients of uncorrelated predictors.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from emkit.arrays import Array
from emkit.parameters.constraint import Chart, Constraint, scattered
from emkit.parameters.elementwise import Real


class Escape(NamedTuple):
    """A way to infinity that may cost nothing."""

    name: str
    change: Array
    """What the parameter has come along it."""

    entries: Array
    """Those that it moves."""

    plateau: bool
    """Whether there is no curvature left along it."""


class Directions:
    """The ways in which some blocks of entries may change, as orthonormal columns in standard coordinates.

    Entries with the same number in `ties` (blocks x entries) move together, and those with -1 stay. If any tie
    joins two blocks, all become one. Columns that are not `live` are zero.
    """

    def __init__(self, ties: Array, to_standard: Array) -> None:
        numbers, counts = np.unique(ties[ties >= 0], return_counts=True)
        self.joined = bool((counts > 1).any())
        self.all_free = len(numbers) == ties.size
        if self.joined:
            to_standard = np.kron(np.eye(len(ties)), to_standard)
            ties = ties.reshape(1, -1)
        n_blocks, size = ties.shape
        self.standard, self.raw = np.zeros((2, n_blocks, size, size))
        self.live = np.zeros((n_blocks, size), bool)
        self.entries = np.zeros((n_blocks, size), int)
        solved: dict[bytes, tuple[Array, Array, Array]] = {}
        for block, own in enumerate(ties):
            if (pattern := (own >= 0).tobytes()) not in solved:
                solved[pattern] = self._of_block(own, to_standard)
            firsts, standard, raw = solved[pattern]
            live = np.s_[block, ..., : len(firsts)]
            self.standard[live] = standard
            self.raw[live] = raw
            self.live[live] = True
            self.entries[live] = block * size + firsts

    def _of_block(self, ties: Array, to_standard: Array) -> tuple[Array, Array, Array]:
        if self.all_free:
            return np.arange(len(ties)), np.eye(len(ties)), np.linalg.inv(to_standard)
        numbers, firsts, counts = np.unique(ties, return_index=True, return_counts=True)
        # Shared slopes come last: the intercepts must first take up their predictors' centres.
        firsts = firsts[order := np.argsort(counts > 1, kind="stable")][numbers[order] >= 0]
        members = (ties[:, None] == ties[firsts]).astype(float)
        standard, triangle = np.linalg.qr(to_standard @ members)
        return firsts, standard, members @ np.linalg.inv(triangle)

    def reduced(self, slope: Array, curvature: Array) -> tuple[Array, Array]:
        """A slope and a curvature in standard coordinates, along the directions."""
        if self.all_free:
            return slope, curvature
        if self.joined:
            blocks = self.standard.reshape(len(slope), slope.shape[1], -1)
            return slope.reshape(1, -1) @ self.standard[0], self.standard.mT @ np.concatenate(curvature @ blocks)
        return (slope[:, None] @ self.standard)[:, 0], self.standard.mT @ curvature @ self.standard


class Coefficients(Real):
    """The last axis has the predictors, and `to_standard` maps along it. The first has the components.

    With `referenced`, the axis before the last has alternatives, as in a softmax, and the first of them is zero.
    """

    requirement = "be finite, and equal where the model shares them"

    def __init__(
        self, shape: tuple[int, ...], to_standard: Array, shared: Array | None = None, *, referenced: bool = False
    ) -> None:
        super().__init__(shape)
        self.referenced = referenced
        self.shared = np.zeros(shape[-1], bool) if shared is None else shared
        self.to_standard = np.kron(np.eye(shape[-2]), to_standard) if referenced else to_standard
        """For one block: the coefficients of one component, or of one softmax."""
        self._units = 1 / np.abs(to_standard).max(axis=0)
        if referenced:
            self.fixed = np.full(shape, np.nan)
            self.fixed[..., 0, :] = 0

    @property
    def ties(self) -> Array:
        """Blocks x entries, as for Directions."""
        numbers = np.arange(np.prod(self.shape)).reshape(self.shape)
        numbers = np.where(self.free, np.where(self.shared, numbers[:1], numbers), -1)
        return numbers.reshape(-1, len(self.to_standard))

    @cached_property
    def directions(self) -> Directions:
        return Directions(self.ties, self.to_standard)

    @property
    def size(self) -> int:
        return int((self.free & self.distinct).sum())

    @property
    def distinct(self) -> Array:
        distinct = np.ones(self.shape, bool)
        distinct[1:, ..., self.shared] = False
        if self.referenced:
            distinct[..., 0, :] = False
        return distinct

    def holding(self, fixed: Array) -> Self:
        once = np.where(self.shared, np.fmax.reduce(fixed, axis=0, keepdims=True), fixed)
        if (np.abs(fixed - once) > 1e-8 * np.abs(once)).any():
            raise ValueError("must be equal where the model shares them")
        if self.referenced and np.nan_to_num(fixed[..., 0, :]).any():
            raise ValueError("must be zero for the first alternative, against which the others are measured")
        held = super().holding(once)
        vars(held).pop("directions", None)
        return held

    def impose(self, value: Array) -> Array:
        value = value - value[..., :1, :] if self.referenced else value
        return super().impose(np.where(self.shared, value[:1], value))

    def contains(self, value: Array) -> bool:
        differences = np.abs(value - value[:1])[..., self.shared]
        return super().contains(value) and bool((differences <= 1e-6 * self.scale(value)[..., self.shared]).all())

    def scale(self, value: Array) -> Array:
        return np.maximum(np.abs(value), self._units)

    interval = Constraint.interval

    def chart(self, value: Array) -> Chart:
        raw = self.directions.raw
        live = self.directions.live

        def at(z: Array) -> Array:
            padded = np.zeros(live.shape)
            padded[live] = z
            return value + (raw @ padded[..., None]).reshape(self.shape)

        def pullback(_: Array, gradient: Array) -> Array:
            return (gradient.reshape(len(raw), 1, -1) @ raw)[:, 0][live]

        def pushforward(steps: Array) -> Array:
            padded = scattered(steps, np.flatnonzero(live), live.shape)
            return (padded.swapaxes(0, 1) @ raw.mT).swapaxes(0, 1).reshape(len(steps), *self.shape)

        return Chart(self.directions.entries[live], at, pullback, np.zeros(live.sum(), bool), pushforward=pushforward)
