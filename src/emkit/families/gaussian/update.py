"""The Gaussian's M-step."""

from collections.abc import Mapping

import numpy as np

from emkit.arrays import Array, Params
from emkit.families.gaussian.held import held_covariances, held_means
from emkit.families.gaussian.moments import Moments, each, outer
from emkit.families.gaussian.structures import Structure
from emkit.kernels.gaussian.ldl import compose, factorize
from emkit.parameters import Constraint

_EMPTY = 1e-250  # A count that cannot be divided by.


def updated(
    moments: Moments,
    previous: Array,
    structure: Structure,
    constraints: Mapping[str, Constraint],
    floors: Array,
    ridge: float,
) -> Params:
    weights = np.maximum(moments.weights, _EMPTY)
    shift = moments.sums / weights[:, None]
    means = moments.centres + shift
    observed = moments.squares / each(weights, previous) - outer(shift, shift, previous)
    if (fixed := constraints["means"].fixed) is not None:
        averages = means
        means = held_means(means, previous, fixed)
        observed += outer(means - averages, means - averages, previous)
    counts = weights
    if moments.counts is not moments.weights:
        counts = np.maximum(moments.counts, _EMPTY)
        observed *= each(weights / counts, previous)
    if np.minimum.reduce(counts) == _EMPTY:
        observed = np.where(each(counts, previous) == _EMPTY, previous, observed)
    if ridge:
        observed += ridge * (np.eye(len(floors)) if observed.ndim == 3 else 1)
    covariances = structure.maximize(counts, _floored(observed, floors), previous)
    if constraints["covariances"].fixed is not None:
        covariances = held_covariances(constraints["covariances"], covariances, previous)
    return {"means": means, "covariances": covariances}


def _floored(covariances: Array, floors: Array) -> Array:
    if covariances.ndim == 2:
        return np.maximum(covariances, floors)
    slopes, variances, floored = factorize(covariances, floors)
    return compose(slopes, variances) if floored else covariances
