"""The Gaussian's M-step."""

from collections.abc import Mapping

import numpy as np

from emkit.arrays import Array, Params
from emkit.families.gaussian.floored import maximize_above
from emkit.families.gaussian.held import held_covariances, held_means
from emkit.families.gaussian.moments import Moments, each, outer
from emkit.families.gaussian.rounding import all_exceed
from emkit.families.gaussian.structures import Structure
from emkit.kernels.gaussian.ldl import compose, factorize
from emkit.parameters import Constraint
from emkit.parameters.floors import raised

_EMPTY = 1e-250  # A count that cannot be divided by.


def updated(
    moments: Moments,
    previous: Array,
    structure: Structure,
    constraints: Mapping[str, Constraint],
    least: Array,
) -> Params:
    """`least` has observed variances that keep the arithmetic finite. The floor is the constraint's."""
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
    covariances = _best_covariances(structure, counts, observed, previous, constraints["covariances"].floor, least)
    if constraints["covariances"].fixed is not None:
        covariances = held_covariances(constraints["covariances"], covariances, previous)
    return {"means": means, "covariances": covariances}


def _best_covariances(
    structure: Structure, counts: Array, observed: Array, previous: Array, floor: Array | float, least: Array
) -> Array:
    floors = floor + np.zeros(len(least))
    if floors[0] and structure.code in ("VVV", "EEE"):
        covariances = structure.maximize(counts, observed, previous)
        if all_exceed(covariances, floors):
            return covariances
        distinct = covariances if structure.volume == "V" else covariances[:1]
        covariances[:] = _nonsingular(raised(_nonsingular(distinct, least), floors), least)
        return covariances
    observed = _nonsingular(observed, least)
    covariances = structure.maximize(counts, observed, previous)
    if not floors[0] or all_exceed(covariances, floors):
        return covariances
    return maximize_above(floors, structure, counts, observed, previous)


def _nonsingular(covariances: Array, least: Array) -> Array:
    if covariances.ndim == 2:
        return np.maximum(covariances, least)
    slopes, variances, floored = factorize(covariances, least)
    return compose(slopes, variances) if floored else covariances
