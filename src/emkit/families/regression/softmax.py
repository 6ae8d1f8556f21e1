"""Multinomial logistic regression on expected counts: for gates, categorical experts and extra zeros."""

from functools import cache

import numpy as np

from emkit.arrays import Array, Params
from emkit.families.regression.linear import Quadratic
from emkit.kernels.regression import weighted_grams


def log_softmax(odds: Array) -> Array:
    """In place, over the axis before the rows."""
    odds -= np.maximum.reduce(odds, axis=-2, keepdims=True)
    odds -= np.log(np.add.reduce(chances(odds), axis=-2, keepdims=True))
    return odds


def chances(logs: Array) -> Array:
    """Never subnormal, even in a product of two, which would be slow."""
    return np.exp(np.maximum(logs, -300))


@cache
def _pairs(n: int) -> tuple[Array, Array, Array]:
    """Each two alternatives, and pairs x alternatives: which ones a pair has."""
    a, b = np.triu_indices(n, 1)
    return a, b, np.eye(n)[a] + np.eye(n)[b]


def quadratic(origin: Params, Z: Array, log_chances: Array, counts: Array) -> Quadratic:
    """`log_chances` and `counts` are blocks x alternatives x rows."""
    return quadratic_at(origin, Z, chances(log_chances), counts)


def quadratic_at(origin: Params, Z: Array, probabilities: Array, counts: Array) -> Quadratic:
    n_blocks, n, n_rows = counts.shape
    p = Z.shape[1]
    a, b, members = _pairs(n)
    expected = np.add.reduce(counts, axis=1, keepdims=True) * probabilities
    slope = ((counts - expected).reshape(-1, n_rows) @ Z).reshape(n_blocks, -1)
    # As a sum over the pairs, the curvature has no 1 - p in which to lose its digits.
    bends = expected[:, a] * probabilities[:, b]
    grams = weighted_grams(Z, bends.reshape(-1, n_rows)).reshape(n_blocks, len(a), p, p)
    curvature = np.zeros((n_blocks, n, n, p, p))
    curvature[:, a, b] = curvature[:, b, a] = -grams
    curvature.reshape(n_blocks, n * n, -1)[:, :: n + 1] = members.T @ grams.reshape(n_blocks, len(a), p * p)
    mass = np.add.reduce(bends.reshape(n_blocks, -1), axis=1)
    return Quadratic(origin, slope, curvature.swapaxes(2, 3).reshape(n_blocks, n * p, n * p), mass)
