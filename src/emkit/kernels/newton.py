"""Newton steps for many small blocks at once, which may be singular or curve the wrong way."""

import math

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import kernel, part, reads, writes


def newton_steps(slopes: Array, curvatures: Array, most_gains: Array) -> Array:
    """For each block, the step to the top of a quadratic, shortened until it promises at most `most_gains`.

    A coordinate along which the quadratic is flat, or gains nothing by a long step, stays where it is.
    One along which it curves upwards is cut loose from those before it, and moves uphill.
    """
    steps = np.empty(slopes.shape)
    size = slopes.shape[1]
    _newton_steps(slopes, curvatures, most_gains, steps, np.empty((size + 3, size)))
    return steps


@part
def _factor(curvature: Array, factors: Array, inverse_pivots: Array, products: Array) -> None:
    """As L D L'."""
    for a in range(len(curvature)):
        pivot = own = curvature[a, a]
        for b in range(a):
            left = curvature[a, b]
            for j in range(np.uintp(b)):
                left -= products[j] * factors[b, j]
            products[b] = left
            factors[a, b] = left * inverse_pivots[b]
            pivot -= left * factors[a, b]
        if pivot < -1e-7 * abs(own):
            for b in range(a):
                factors[a, b] = 0.0
            pivot = abs(own)
        inverse_pivots[a] = 1 / pivot if pivot > 1e-13 * abs(own) + 1e-290 else 0.0


@kernel(reads(2, strided=True), reads(3, strided=True), reads(1), writes(2), writes(2), reorder_sums=True)
def _newton_steps(slopes: Array, curvatures: Array, most_gains: Array, steps: Array, scratch: Array) -> None:
    size = slopes.shape[1]
    inverse_pivots = scratch[size]
    products = scratch[size + 1]
    pulls = scratch[size + 2]
    for block in range(len(slopes)):
        _factor(curvatures[block], scratch, inverse_pivots, products)
        step = steps[block]
        gain = 0.0
        for a in range(size):
            pull = slopes[block, a]
            for b in range(np.uintp(a)):
                pull -= scratch[a, b] * pulls[b]
            pulls[a] = pull
            step[a] = pull * inverse_pivots[a]
            if not pull * step[a] >= (1e-10 if abs(step[a]) > 1e-2 else 0.0):
                step[a] = 0.0
            gain += pull * step[a] / 2
        for a in range(size - 1, 0, -1):
            for b in range(np.uintp(a)):
                step[b] -= scratch[a, b] * step[a]
        shrinking = math.sqrt(most_gains[block] / gain) if gain > most_gains[block] else 1.0
        for a in range(size):
            step[a] = step[a] * shrinking if gain < np.inf else 0.0
