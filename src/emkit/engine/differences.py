"""Numerical derivatives in local coordinates, with steps fitted to the function rather than to its units."""

import math
from collections.abc import Callable

import numpy as np

from emkit.arrays import Array
from emkit.parameters import Coordinates

Function = Callable[[Array], float]

_LONGEST = 1e100  # A real coordinate is relative to its value, which may be zero but for rounding.


def steps_for_bend(bend_over: Function, logarithmic: Array, wanted: float) -> Array:
    """For each coordinate, a step from zero over which a function bends by about `wanted`."""

    def fit(axis: Array, longest: float) -> float:
        step = 1e-4
        for _ in range(40):
            if not math.isfinite(bend := abs(bend_over(step * axis))):
                step = longest = step / 30
                continue
            previous = step
            step = min(step * min(math.sqrt(wanted / (bend or 1e-300)), 1e3), longest)
            if 0.1 < step / previous < 10:
                break
        return step

    pairs = zip(np.eye(len(logarithmic)), logarithmic, strict=True)
    return np.array([fit(axis, longest_log_step(wanted) if log else _LONGEST) for axis, log in pairs])


def longest_log_step(bend: float) -> float:
    """A coordinate of log type bends within a distance of about 1, however flat the function is."""
    return max(0.02, math.sqrt(bend) / 2)


def fitted_steps(function: Function, coordinates: Coordinates, wanted: float) -> Array:
    """Steps for a function's own bend, which like their halves can be taken exactly at any offset."""
    at_zero = function(np.zeros(coordinates.size))
    steps = steps_for_bend(lambda step: function(step) + function(-step) - 2 * at_zero, coordinates.logarithmic, wanted)
    while (lost := coordinates.rounded(steps / 2) == 0).any():
        steps[lost] *= 2
    return 2 * coordinates.rounded(steps / 2)


def slope_steps(function: Function, coordinates: Coordinates) -> tuple[Array, float]:
    """Steps for central differences, with the bend over them at which truncation and rounding balance."""
    bend = float((1e-15 * (abs(function(np.zeros(coordinates.size))) + 1)) ** (2 / 3))
    return fitted_steps(function, coordinates, bend), bend


def slope(function: Function, z: Array, steps: Array) -> Array:
    """The gradient, by central differences."""
    return np.array([function(z + step) - function(z - step) for step in np.diag(steps)]) / (2 * steps)


def curvature(function: Function, steps: Array) -> tuple[Array, Array]:
    """The gradient and Hessian at zero, with the error of order step squared removed (Richardson)."""
    at_zero = function(np.zeros(len(steps)))

    def central(lengths: Array) -> tuple[Array, Array]:
        axes = np.diag(lengths)
        ahead, behind = (np.array([function(sign * axis) - at_zero for axis in axes]) for sign in (1, -1))
        bends = np.diag(ahead + behind)
        for a, b in zip(*np.tril_indices(len(steps), -1), strict=True):
            both = function(axes[a] + axes[b]) + function(-axes[a] - axes[b]) - 2 * at_zero
            bends[a, b] = bends[b, a] = (both - bends[a, a] - bends[b, b]) / 2
        return (ahead - behind) / (2 * lengths), bends / np.outer(lengths, lengths)

    fine_slope, fine = central(steps / 2)
    coarse_slope, coarse = central(steps)
    return (4 * fine_slope - coarse_slope) / 3, (4 * fine - coarse) / 3
