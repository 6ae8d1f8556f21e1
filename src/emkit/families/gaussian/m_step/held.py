"""The M-step when some entries are fixed. Overwriting them afterwards would leave the others at the wrong value."""

import numpy as np

from emkit.arrays import Array
from emkit.parameters import Constraint, Shared


def held_means(observed: Array, covariances: Array, fixed: Array) -> Array:
    """The free entries follow the fixed ones by their regression on them."""
    held = ~np.isnan(fixed)
    means = np.where(held, fixed, observed)
    if covariances.ndim == 3:
        for c in np.flatnonzero(held.any(1) & ~held.all(1)):
            h = held[c]
            covariance = covariances[c]
            means[c, ~h] += covariance[~h][:, h] @ np.linalg.solve(covariance[h][:, h], (fixed - observed)[c, h])
    return means


def held_covariances(constraint: Constraint, unconstrained: Array, previous: Array) -> Array:
    """The best covariances with the fixed entries, given the best under the structure alone."""
    assert constraint.fixed is not None
    free = constraint.free
    covariances = np.where(free, unconstrained, constraint.fixed)
    if covariances.ndim == 3:
        partly_held = free.any((1, 2)) & ~free.all((1, 2))
        previous = constraint.impose(previous)
        for c in np.flatnonzero(partly_held):
            shared = c > 0 and isinstance(constraint, Shared) and constraint.axes
            covariances[c] = covariances[0] if shared else _by_scoring(unconstrained[c], previous[c], free[c])
    return covariances


def _by_scoring(observed: Array, covariance: Array, free: Array) -> Array:
    """Fisher scoring on the free entries (Anderson, 1973), with each step halved until it gains."""

    def loss(candidate: Array) -> float:
        variances, axes = np.linalg.eigh(candidate / units)
        spreads = np.sum(axes * (observed / units @ axes), axis=0)
        return float(np.sum(np.log(variances) + spreads / variances)) if variances[0] > 0 else np.inf

    units = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    a, b = np.nonzero(np.tril(free))
    for _ in range(100):
        precision = np.linalg.inv(covariance / units)
        information = precision[a][:, a] * precision[b][:, b] + precision[a][:, b] * precision[b][:, a]
        half = np.zeros_like(covariance)
        half[a, b] = np.linalg.solve(information, (precision @ ((observed - covariance) / units) @ precision)[a, b])
        step = (half + half.T) * units
        limit = loss(covariance) + 1e-14
        while loss(covariance + step) > limit:
            step /= 2
        covariance = covariance + step
        if np.abs(step / units).max() < 1e-12:
            break
    return covariance
