"""Numerical derivatives in local coordinates, with steps fitted to the function rather than to its units."""

import math
from collections.abc import Callable

import numpy as np

from emkit.arrays import Array

Function = Callable[[Array], float]

_LONGEST_LOG_STEP = 0.02  # Coordinates of log type bend within a distance of about 1, however flat the function.


def fitted_steps(function: Function, logarithmic: Array, drop: float) -> Array:
    """For each coordinate, a step from zero over which the function bends by about `drop`."""
    at_zero = function(np.zeros(len(logarithmic)))

    def fit(axis: Array, longest: float) -> float:
        step = 1e-3
        for _ in range(12):
            bend = abs(function(step * axis) + function(-step * axis) - 2 * at_zero)
            if not math.isfinite(bend):
                step = longest = step / 30
                continue
            better = min(step * min(math.sqrt(drop / (bend or 1e-300)), 1e3), longest)
            if 0.3 < better / step < 3:
                step = better
                break
            step = better
        return step

    pairs = zip(np.eye(len(logarithmic)), logarithmic, strict=True)
    return np.array([fit(axis, _LONGEST_LOG_STEP if log else 1e9) for axis, log in pairs])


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

    (fine_slope, fine), (coarse_slope, coarse) = central(steps / 2), central(steps)
    return (4 * fine_slope - coarse_slope) / 3, (4 * fine - coarse) / 3
