"""Where the M-step has no closed form: one Newton step, from the weighted slope and curvature of the log-density.

Each parameter moves on its unconstrained scale. The step may overshoot. The engine sees that at the
next pass, and has it halved.
"""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.batches import add
from emkit.families.abilities import Derivatives
from emkit.parameters import Constraint, Positive, Probability, Shared
from emkit.parameters.elementwise import Elementwise

_LONGEST_STEP = 1.5


class Scales:
    """The unconstrained scale of each of some parameters that have one shape. One step on it is `units` long, or 1."""

    def __init__(self, constraints: Mapping[str, Constraint], units: Params) -> None:
        self.constraints = constraints
        self.units = units
        self._own = {name: c.inner if isinstance(c, Shared) else c for name, c in constraints.items()}

    def moved(self, params: Params, steps: Mapping[str, Array | float]) -> Params:
        moved = dict(params)
        for name, step in steps.items():
            own = self._own[name]
            value = params[name]
            change = np.asarray(step * self.units.get(name, 1.0))
            moved[name] = own.moved(value, change) if isinstance(own, Positive | Probability) else value + change
        return moved

    def between(self, origin: Params, params: Params) -> Array:
        """The steps that lead from `origin` to `params`, along a last axis."""

        def step(name: str, a: Array, b: Array) -> Array:
            if isinstance(self._own[name], Probability):
                return np.log(b * (1 - a) / (a * (1 - b)))
            return np.log(b / a) if isinstance(self._own[name], Positive) else b - a

        with np.errstate(all="ignore"):
            steps = [step(name, origin[name], params[name]) / self.units.get(name, 1.0) for name in self._own]
        return np.nan_to_num(np.stack(steps, axis=-1))

    def per_step(self, name: str, value: Array) -> Array:
        own = self._own[name]
        return self.units.get(name, 1.0) * (own.slope(value, value) if isinstance(own, Positive | Probability) else 1)

    def bending(self, name: str, value: Array) -> Array:
        """The second derivative of a parameter in its steps, over the first."""
        own = self._own[name]
        return self.units.get(name, 1.0) * (own.bending(value) if isinstance(own, Elementwise) else 0) + 0 * value

    def by_name(self, steps: Array) -> Params:
        return {name: steps[..., a] for a, name in enumerate(self.constraints)}

    def halved(self, previous: Params, params: Params) -> Params:
        return params | self.moved(previous, self.by_name(self.between(previous, params) / 2))


class Local(NamedTuple):
    """Q around `origin`, to second order, for each entry on its own."""

    origin: Params
    scales: Scales
    height: Array
    slope: Array
    """The parameters are along its last axis."""
    curvature: Array

    def __add__(self, other: Local) -> Local:  # type: ignore[override]
        return Local(*self[:2], *add(self[2:], other[2:]))

    def blended(self, old: Local, a: float, b: float) -> Local:
        pairs = zip((old.height, old.slope_at(self.origin), old.curvature), self[2:], strict=True)
        return Local(self.origin, self.scales, *(a * theirs + b * mine for theirs, mine in pairs))

    def pooled(self, n_sharing: int) -> Local:
        """With the totals of each `n_sharing` components in a row, which then take the same step."""
        if n_sharing == 1:
            return self
        totals = (own.reshape(-1, n_sharing, *own.shape[1:]).sum(axis=1) for own in self[2:])
        return Local(self.origin, self.scales, *(total.repeat(n_sharing, axis=0) for total in totals))

    def slope_at(self, params: Params) -> Array:
        return self.slope + (self.curvature @ self.scales.between(self.origin, params)[..., None])[..., 0]

    @classmethod
    def summed(cls, derivatives: Derivatives, weights: Array, origin: Params, scales: Scales, height: Array) -> Local:
        """From the derivatives at each cell, with the rows along the last axis."""
        slopes, bends = derivatives
        curvature = np.empty((*height.shape, len(slopes), len(slopes)))
        for a, line in enumerate(bends):
            for b, bend in enumerate(line):
                curvature[..., a, b] = curvature[..., b, a] = -np.vecdot(bend, weights)
        units = np.stack([scales.units.get(name, 1.0) + 0 * height for name in scales.constraints], axis=-1)
        slope = np.stack([np.vecdot(own, weights) for own in slopes], axis=-1)
        return cls(origin, scales, height, slope * units, curvature * units[..., None] * units[..., None, :])

    @classmethod
    def measured(cls, q: Callable[[Params], Array], origin: Params, scales: Scales, nudge: float = 1e-4) -> Local:
        """By central differences of q, which gives a weighted sum for each entry."""
        names = list(scales.constraints)
        height = q(origin)

        def both_ways(*moving: str) -> tuple[Array, Array]:
            ahead, behind = (q(scales.moved(origin, dict.fromkeys(moving, step))) for step in (nudge, -nudge))
            return (ahead - behind) / (2 * nudge), (ahead + behind - 2 * height) / nudge**2

        slopes, bends = zip(*map(both_ways, names), strict=True)
        curvature = np.stack(bends, axis=-1)[..., None] * np.eye(len(names))
        for a, b in combinations(range(len(names)), 2):
            curvature[..., a, b] = curvature[..., b, a] = (both_ways(names[a], names[b])[1] - bends[a] - bends[b]) / 2
        return cls(origin, scales, height, np.stack(slopes, axis=-1), curvature)

    def gradient(self, params: Params) -> Params:
        slopes = self.scales.by_name(self.slope_at(params))
        rates = {name: self.scales.per_step(name, params[name]) for name in slopes}
        return {name: slopes[name] / np.where(rate > 0, rate, np.inf) for name, rate in rates.items()}

    def stepped(self, ceilings: Params | None = None) -> Params:
        """Any `ceilings` take the place of the constraints' own."""
        lowest = {
            name: constraint.floor for name, constraint in self.scales.constraints.items() if np.any(constraint.floor)
        }
        highest = {name: constraint.ceiling for name, constraint in self.scales.constraints.items()} | (ceilings or {})
        slope = np.nan_to_num(self.slope, posinf=0, neginf=0)
        curvature = np.nan_to_num(self.curvature, posinf=0, neginf=0)
        moving = np.ones(slope.shape, bool)
        own = np.ones(slope.shape[-1], bool)
        for a, (name, constraint) in enumerate(self.scales.constraints.items()):
            if constraint.axes:  # It takes a step of its own, on the total.
                own[a] = False
                slope[..., a] = slope[..., a].sum(constraint.axes, keepdims=True)
                curvature[..., a, a] = curvature[..., a, a].sum(constraint.axes, keepdims=True)
            value = self.origin[name]
            stuck = np.where(slope[..., a] < 0, value <= lowest.get(name, -np.inf), value >= highest[name])
            moving[..., a] = constraint.free & ~stuck
        coupled = (np.outer(own, own) | np.eye(len(own), dtype=bool)) & moving[..., None] & moving[..., None, :]
        units = np.sqrt(np.abs(curvature.diagonal(axis1=-2, axis2=-1))) + 1e-100
        bends, axes = np.linalg.eigh(np.where(coupled, curvature / units[..., None] / units[..., None, :], 0))
        # Where Q curves upwards, Newton's step would lead down: take it the other way.
        along = (axes.mT @ (moving * slope / units)[..., None]) / np.maximum(np.abs(bends), 1e-8)[..., None]
        steps = moving * (axes @ along)[..., 0] / units
        longest = np.where(own, np.abs(steps * own).max(axis=-1, keepdims=True), np.abs(steps))
        steps /= np.maximum(longest / _LONGEST_STEP, 1)
        moved = self.scales.moved(self.origin, self.scales.by_name(steps))
        # One that is stuck may be beyond its limit, after a jump or because the limit has moved.
        moved = {
            name: np.where(moving[..., a], moved[name], self.origin[name])
            for a, name in enumerate(self.scales.constraints)
        }
        return {
            name: np.where(constraint.free, np.clip(moved[name], lowest.get(name, -np.inf), highest[name]), moved[name])
            for name, constraint in self.scales.constraints.items()
        }
