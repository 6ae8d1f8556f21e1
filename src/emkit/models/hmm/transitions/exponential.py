"""The matrix exponential of many generators at once, and its derivative. The matrices are along the last axis.

By uniformisation, a generator plus a multiple of the identity has no negative entry. So its series has nothing to
cancel, and even the smallest probabilities keep their digits. Long times are halved first, and the result is squared.
"""

from collections.abc import Iterator

import numpy as np

from emkit.arrays import Array

_MOST_JUMPS = 0.5  # Expected, in the time that the series covers.
_N_TERMS = 12  # Beyond the moves that it may take to reach a state.
_CELLS = 1 << 14  # They stay in the cache.


def _product(a: Array, b: Array) -> Array:
    return np.einsum("ijn,jln->iln", a, b)


def _places(generators: Array) -> Iterator[slice]:
    k, _, n = generators.shape
    size = max(_CELLS // k**2, 32)
    return (slice(first, first + size) for first in range(0, n, size))


def _uniformised(generators: Array) -> tuple[Array, Array, Array]:
    """The matrices for the series, what it is to be multiplied by, and how often the time was halved."""
    fastest = -generators.diagonal().min(axis=1)
    halvings = np.maximum(np.frexp(fastest / _MOST_JUMPS)[1], 0)
    shifted = generators + fastest * np.eye(len(generators))[..., None]
    return np.ldexp(shifted, -halvings, order="C"), np.exp(-np.ldexp(fastest, -halvings)), halvings


def _rounds(halvings: Array) -> Iterator[Array]:
    return (np.flatnonzero(halvings > done) for done in range(halvings.max()))


def _squared(probabilities: Array) -> Array:
    """Rounding would otherwise double with each round."""
    square = _product(probabilities, probabilities)
    return square / square.sum(axis=1, keepdims=True)


def exponential(generators: Array) -> Array:
    result = np.empty(generators.shape)
    identity = np.eye(len(generators))[..., None]
    for place in _places(generators):
        shifted, decay, halvings = _uniformised(generators[..., place])
        value = identity + 0 * shifted
        for power in range(_N_TERMS + len(identity), 0, -1):
            value = identity + _product(shifted, value) / power
        value *= decay
        for at in _rounds(halvings):
            value[..., at] = _squared(value.take(at, axis=2))
        result[..., place] = value
    return result


def pulled_back(generators: Array, gradients: Array) -> tuple[Array, Array]:
    """The exponential, and from `gradients` in its entries to those in the generators' (Van Loan, 1978)."""
    values = np.empty(generators.shape)
    slopes = np.empty(generators.shape)
    identity = np.eye(len(generators))[..., None]
    for place in _places(generators):
        shifted, decay, halvings = _uniformised(generators[..., place])
        direction = np.ldexp(gradients[..., place].swapaxes(0, 1), -halvings, order="C")
        value = identity + 0 * shifted
        slope = 0 * shifted
        for power in range(_N_TERMS + len(identity), 0, -1):
            slope = (_product(shifted, slope) + _product(direction, value)) / power
            value = identity + _product(shifted, value) / power
        value *= decay
        slope *= decay
        for at in _rounds(halvings):
            half = value.take(at, axis=2)
            change = slope.take(at, axis=2)
            slope[..., at] = _product(half, change) + _product(change, half)
            value[..., at] = _squared(half)
        values[..., place] = value
        slopes[..., place] = slope.swapaxes(0, 1)
    return values, slopes
