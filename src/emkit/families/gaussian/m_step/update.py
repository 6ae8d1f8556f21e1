"""The Gaussian's M-step."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from emkit.arrays import Array, Params
from emkit.families.gaussian.m_step.floored import maximize_above
from emkit.families.gaussian.m_step.held import held_covariances, held_means
from emkit.families.gaussian.moments import Moments, each, outer
from emkit.families.gaussian.rounding import exceed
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
    if floors[0] and structure.code == "VVV":
        return _raised_where_under(observed, floors, least)
    if floors[0] and structure.code == "EEE":
        return structure.for_each(_raised_where_under(structure.mean(counts, observed), floors, least), counts)
    observed = _nonsingular(observed, least)
    covariances = structure.maximize(counts, observed, previous)
    if not floors[0] or (above := exceed(covariances, floors)).all():
        return covariances
    runs_under = ~structure.by_run(above).all(axis=1)
    own = structure.for_each(runs_under, counts)
    of_these = replace(structure, n_runs=int(runs_under.sum()))
    covariances[own] = maximize_above(floors, of_these, counts[own], observed[own], previous[own])
    return covariances


def _raised_where_under(covariances: Array, floors: Array, least: Array) -> Array:
    if np.count_nonzero(above := exceed(covariances, floors)) < len(covariances):
        covariances[~above] = _nonsingular(raised(_nonsingular(covariances[~above], least), floors), least)
    return covariances


def _nonsingular(covariances: Array, least: Array) -> Array:
    if covariances.ndim == 2:
        return np.maximum(covariances, least)
    slopes, variances, floored = factorize(covariances, least)
    return compose(slopes, variances) if floored else covariances
