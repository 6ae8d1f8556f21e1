"""Vectors of length one."""

from typing import Self

import numpy as np

from emkit.arrays import Array
from emkit.parameters.constraint import Chart, Constraint

_SLACK = 1e-6  # Enough for float32.


def unit(vectors: Array) -> Array:
    return vectors / np.sqrt(np.vecdot(vectors, vectors))[..., None]


class Directions(Constraint):
    """Components x columns, with rows of length 1. A row is fixed whole or not at all."""

    requirement = "have rows of length 1"

    @property
    def size(self) -> int:
        return int(self.free.all(axis=1).sum()) * (self.shape[1] - 1)

    def holding(self, fixed: Array) -> Self:
        held = ~np.isnan(fixed).all(axis=1)
        if not self.contains(fixed[held]):
            raise ValueError(f"must {self.requirement}, or of NaN alone")
        return super().holding(fixed)

    def impose(self, value: Array) -> Array:
        return super().impose(unit(value))

    def contains(self, value: Array) -> bool:
        return bool((np.abs(np.linalg.norm(value, axis=1) - 1) <= _SLACK).all())

    def scale(self, value: Array) -> Array:
        return np.ones(self.shape)

    def interval(self, value: Array, margin: Array) -> tuple[Array, Array]:
        return np.maximum(value - margin, -1), np.minimum(value + margin, 1)

    def chart(self, value: Array) -> Chart:
        """Step in the tangent plane, and scale back. Its axes are the last d - 1, under Householder's reflection."""
        moving = self.free.all(axis=1)
        centres = unit(value[moving])
        m, d = centres.shape
        normals = centres.copy()
        normals[:, 0] += np.copysign(1, centres[:, 0])
        normals = unit(normals)

        def reflected(vectors: Array) -> Array:
            return vectors - 2 * normals * np.vecdot(vectors, normals)[..., None]

        def tangents(z: Array) -> Array:
            steps = z.reshape(*z.shape[:-1], m, d - 1)
            return reflected(np.concatenate([np.zeros((*steps.shape[:-1], 1)), steps], axis=-1))

        def at(z: Array) -> Array:
            moved = value.copy()
            moved[moving] = unit(centres + tangents(z))
            return moved

        def pullback(z: Array, gradient: Array) -> Array:
            points = centres + tangents(z)
            squares = np.vecdot(points, points)[:, None]
            along = gradient[moving] - points * np.vecdot(gradient[moving], points)[:, None] / squares
            return reflected(along / np.sqrt(squares))[:, 1:].ravel()

        def pushforward(steps: Array) -> Array:
            changes = np.zeros((len(steps), *self.shape))
            changes[:, moving] = tangents(steps)
            return changes

        def second_order(gradient: Array) -> Array:
            return np.diag(-np.vecdot(gradient[moving], centres).repeat(d - 1))

        entries = np.full(self.size, -1)
        logarithmic = np.zeros(self.size, bool)
        return Chart(entries, at, pullback, logarithmic, pushforward=pushforward, second_order=second_order)
