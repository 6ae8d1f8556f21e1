"""Forecasts of a switching autoregression.

They are a mixture with a branch for each path. To merge the branches in each phase leaves the means exact. For
quantiles all are kept until there are too many, and then an even sample.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from emkit.arrays import Array
from emkit.models.hmm.recursions.branches import Branches, Branching

NEGLIGIBLE = 1e-18
_MOST_BRANCHES = 4096
_FEWEST_BRANCHES = 256
_MOST_CELLS = 1 << 20


def _thinned(branches: Branches) -> Branches:
    """By systematic resampling, in the order of their phases and means."""
    most = int(np.clip(_MOST_CELLS // branches.covariances[0].size, _FEWEST_BRANCHES, _MOST_BRANCHES))
    if len(branches.weights) <= most:
        return branches
    order = np.lexsort([branches.means[:, 0], branches.phases])
    counts = np.diff(np.floor(np.cumsum(branches.weights[order]) * most + 0.5), prepend=0)
    return branches.taken(order[counts > 0], counts[counts > 0] / counts.sum())


def means_and_quantiles(branching: Branching, first: Branches, levels: Array) -> tuple[Array, Array]:
    """Rows x series, and rows x levels x series."""
    d = branching.n_series
    means = np.empty((branching.n_steps, d))
    quantiles = np.empty((branching.n_steps, len(levels), d))
    merged = branches = first
    for t in range(branching.n_steps):
        merged = branching.stepped(merged.merged(), t, NEGLIGIBLE)
        branches = branching.stepped(_thinned(branches), t, NEGLIGIBLE)
        means[t] = merged.weights @ merged.means[:, :d] / merged.weights.sum()
        quantiles[t] = _quantiles(branches, d, levels)
    return means, quantiles


def _quantiles(branches: Branches, d: int, levels: Array) -> Array:
    """Levels x series, by Newton's method within a bracket."""
    means = branches.means[:, :d].T
    scales = np.sqrt(branches.covariances.diagonal(axis1=1, axis2=2)[:, :d].T)
    weights = branches.weights / branches.weights.sum()
    own = means + scales * ndtri(levels)[:, None, None]
    low = own.min(axis=2)
    high = own.max(axis=2)
    point = own @ weights
    for _ in range(100):
        z = (point[..., None] - means) / scales
        excess = ndtr(z) @ weights - levels[:, None]
        if not np.abs(excess).max() > 1e-11:
            break
        low = np.where(excess < 0, point, low)
        high = np.where(excess > 0, point, high)
        step = point - excess / (np.exp(-z * z / 2) / scales @ weights / np.sqrt(2 * np.pi) + 1e-300)
        point = np.where((low <= step) & (step <= high), step, (low + high) / 2)
    return point
