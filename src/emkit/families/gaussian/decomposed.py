"""The constraint of the eight covariance structures that are curved, such as equal shape with varying volume."""

from functools import partial
from typing import Self

import numpy as np

from emkit.arrays import Array
from emkit.families.gaussian.moments import diagonals, matrices
from emkit.parameters import Chart, Positive, PositiveDefinite, Shared
from emkit.parameters.constraint import scattered


def shared_axes(covariances: Array) -> Array:
    """The eigenvectors of a sum, in which unequal terms keep mirror images from adding up to a sphere."""
    *runs, k, d, _ = covariances.shape
    combined = (1 + np.arange(k) / (k * np.pi)) @ covariances.reshape(*runs, k, -1)
    return np.ascontiguousarray(np.linalg.eigh(combined.reshape(*runs, d, d))[1])


class Decomposed(Shared):
    """Covariances whose volume, shape and axes are each equal (E), varying (V) or the identity (I)."""

    def __init__(self, code: str, k: int, d: int, floor: Array | float = 0.0) -> None:
        self.code = code
        self.d = d
        plain = Positive((k, d), floor=floor) if code[2] == "I" else PositiveDefinite((k, d, d), floor=floor)
        super().__init__(plain, plain.shape)
        self.requirement = plain.requirement
        # How many volumes, shapes and sets of axes there are, and how many numbers each takes.
        self.copies = [{"I": 0, "E": 1, "V": k}[letter] for letter in code]
        self.sizes = np.multiply(self.copies, [1, d - 1, d * (d - 1) // 2])

    @property
    def size(self) -> int:
        return int(self.sizes.sum()) if self.fixed is None else 0

    def holding(self, fixed: Array) -> Self:
        if np.isnan(fixed).any():
            raise ValueError(f"must hold all entries or none under the structure {self.code}")
        if not self.contains(fixed):
            raise ValueError(f"must {self.requirement}")
        return super().holding(fixed)

    def on_edge(self, value: Array) -> Array:
        """The entries all hang together, so once any is at the floor, all are taken as known."""
        return np.full(self.shape, super().on_edge(value).any())

    def inward(self, value: Array) -> Array:
        return np.zeros(self.shape)

    def chart(self, value: Array) -> Chart:
        """Log-volumes, log-shapes against the last axis, and Cayley's coordinates for a turn of the axes."""
        if self.on_edge(value).any():
            unmoved = partial(scattered, entries=np.arange(0), shape=self.shape)
            return Chart(np.arange(0), lambda z: value, lambda z, gradient: z, np.zeros(0, bool), pushforward=unmoved)
        d = self.d
        identity = np.eye(self.d)
        below = np.tril_indices(self.d, -1)
        if self.code[2] == "V":
            axes = np.linalg.eigh(value)[1]
        else:
            axes = shared_axes(value) if self.code[2] == "E" else identity
        variances = diagonals(axes.mT @ matrices(value) @ axes)

        def parts(z: Array) -> tuple[Array, Array, Array]:
            volumes, shapes, angles = np.split(z, np.cumsum(self.sizes)[:2])
            shapes = shapes.reshape(self.copies[1], d - 1)
            stretch = np.exp(volumes[:, None] + np.c_[shapes, -shapes.sum(1)])
            skew = np.zeros((max(self.copies[2], 1), d, d))
            if len(angles):
                skew[:, *below] = angles.reshape(len(skew), -1)
            resolvent = np.linalg.inv(identity - skew + skew.mT)
            return variances * stretch, axes @ (2 * resolvent - identity), resolvent

        def at(z: Array) -> Array:
            stretched, turned, _ = parts(z)
            root = turned * np.sqrt(stretched)[:, None, :]
            return root @ root.mT if value.ndim == 3 else stretched

        def pullback(z: Array, gradient: Array) -> Array:
            stretched, turned, resolvent = parts(z)
            in_axes = (matrices(gradient) + matrices(gradient).mT) @ turned * stretched[:, None, :]
            in_logs = np.sum(turned * in_axes, axis=1) / 2
            in_skew = 2 * resolvent.mT @ axes.mT @ in_axes @ resolvent.mT
            blocks = in_logs.sum(1), in_logs[:, :-1] - in_logs[:, -1:], (in_skew - in_skew.mT)[:, *below]
            pairs = zip(blocks, self.copies, strict=True)
            return np.concatenate([block.sum(0) if n == 1 else block for block, n in pairs if n], axis=None)

        def in_own_axes(steps: Array) -> tuple[Array, Array]:
            """For each step, to first order: the change in the log-variances, and the turn of any axes."""
            volumes, shapes, angles = np.split(steps, np.cumsum(self.sizes)[:2], axis=1)
            shapes = shapes.reshape(len(steps), self.copies[1], d - 1)
            skew = np.zeros((len(steps), self.copies[2], d, d))
            skew[..., *below] = 2 * angles.reshape(*skew.shape[:2], len(below[0]))
            return volumes[..., None] + np.concatenate([shapes, -shapes.sum(2, keepdims=True)], axis=2), skew - skew.mT

        gaps = variances[:, None, :] - variances[:, :, None]

        def pushforward(steps: Array) -> Array:
            logs, turns = in_own_axes(steps)
            if value.ndim == 2:
                return logs * variances
            return axes @ ((logs * variances)[..., None] * identity + turns * gaps) @ axes.mT

        def second_order(gradient: Array) -> Array:
            logs, turns = in_own_axes(np.eye(self.size))
            stretches = logs * variances
            slopes = axes.mT @ (matrices(gradient) + matrices(gradient).mT) @ axes / 2
            result = np.tensordot(diagonals(slopes) * logs, stretches, ((1, 2), (1, 2)))
            if value.ndim == 3:
                changes = 2 * stretches[..., None] * identity + turns * gaps
                result += np.tensordot(slopes @ turns - turns @ slopes, changes, ((1, 2, 3), (1, 2, 3)))
            return (result + result.T) / 2

        logarithmic = np.zeros(self.size, bool)
        entries = np.full(self.size, -1)
        return Chart(entries, at, pullback, logarithmic, pushforward=pushforward, second_order=second_order)
