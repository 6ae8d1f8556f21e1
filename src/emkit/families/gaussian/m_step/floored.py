"""The M-step of each covariance structure, when the best covariance would be under the floor."""

import numpy as np

from emkit.arrays import Array
from emkit.families.gaussian.moments import diagonals, each
from emkit.families.gaussian.rounding import exceed, raised_where_under
from emkit.families.gaussian.structures import Structure
from emkit.kernels.gaussian.structures import turn_common_axes
from emkit.parameters.floors import raised, ratios_to_floor

_SETTLED = 1e-12
_MOST_ROUNDS = 8  # The next M-step goes on from where these end.


def maximize_above(floors: Array, structure: Structure, counts: Array, observed: Array, previous: Array) -> Array:
    """As `Structure.maximize`, among the covariances that are above the floor in every direction."""
    if structure.axes in ("I", structure.shape):
        return _along_any_axes(floors, structure, counts, observed, previous)
    found = _along_principal_axes(floors, structure, counts, observed, previous)
    if np.ptp(floors) <= 1e-9 * floors.max():
        return found
    # A floor that is no sphere also bears on the axes, which are then not quite the best.
    kept = _stretched(floors, structure, structure.maximize(counts, previous, previous))
    is_better = structure.pooled(counts, _deviances(observed, found) - _deviances(observed, kept)) <= 0
    return np.where(each(is_better, found), found, kept)


def _along_any_axes(floors: Array, structure: Structure, counts: Array, observed: Array, previous: Array) -> Array:
    """For diagonals, and for matrices whose axes are shared or not just as their shapes are."""
    if structure.shape == "I":
        return np.maximum(structure.maximize(counts, observed, previous), floors.max())
    if structure.shape == "V":
        if structure.volume == "E":
            observed = observed / each(_for_equal_volumes(floors, structure, counts, observed), observed)
        return raised_where_under(observed, floors)
    floors = structure.by_run(floors).max(axis=1) if floors.ndim == 2 else floors
    if structure.volume == "E":
        return structure.for_each(raised(structure.mean(counts, observed), floors), counts)
    return _proportional(floors, structure, counts, observed, previous)


def _proportional(floors: Array, structure: Structure, counts: Array, observed: Array, previous: Array) -> Array:
    """One shape above the floor, times volumes of at least 1. Each is solved for in turn."""
    volumes = diagonals(previous).sum(axis=1)
    for _ in range(_MOST_ROUNDS):
        before = volumes / _least_in_run(structure, volumes)
        shape = raised(structure.mean(counts, observed / each(before, observed)), floors)
        volumes = np.maximum(_mean_ratios(structure.by_run(observed), shape), 1)
        if np.abs(volumes / before - 1).max() < _SETTLED:
            break
    return each(volumes, observed) * structure.for_each(shape, counts)


def _mean_ratios(observed: Array, shapes: Array) -> Array:
    """For each component of each run: the mean of the diagonal of inverse(shape) @ observed."""
    precisions = np.linalg.inv(shapes) if shapes.ndim == 3 else 1 / shapes
    traces = np.matvec(observed.reshape(*observed.shape[:2], -1), precisions.reshape(len(shapes), -1))
    return traces.ravel() / shapes.shape[1]


def _least_in_run(structure: Structure, values: Array) -> Array:
    return structure.for_each(structure.by_run(values).min(axis=1), values)


def _for_equal_volumes(floors: Array, structure: Structure, counts: Array, observed: Array) -> Array:
    """What to divide each covariance by, so that all have one determinant once they are raised to the floor.

    The divisors are Lagrange multipliers, and their mean is 1 at the best determinant. Its log is convex in the
    log-determinant, so Newton's method closes in from one side.
    """
    d = observed.shape[1]
    log_ratios = np.log(np.sort(ratios_to_floor(observed, floors), axis=1))
    # Column i is for the case that the i narrowest directions are at the floor.
    log_volumes = _log_determinants(observed)[:, None] - (log_ratios.cumsum(axis=1) - log_ratios)
    n_free = d - np.arange(d)
    target = d * np.log(structure.pooled(counts, np.exp(log_volumes[:, 0] / d)))
    for _ in range(100):
        cases = (log_volumes - target[:, None]) / n_free
        log_divisors = cases.max(axis=1)
        largest = -_least_in_run(structure, -log_divisors)
        divisors = np.exp(log_divisors - largest)
        mean = structure.pooled(counts, divisors)
        log_mean = largest + np.log(mean)
        if not (np.abs(log_mean) >= _SETTLED).any():
            break
        target += log_mean * mean / structure.pooled(counts, divisors / n_free[cases.argmax(axis=1)])
    return np.exp(log_divisors)


def _along_principal_axes(
    floors: Array, structure: Structure, counts: Array, observed: Array, previous: Array
) -> Array:
    """For EEV, VEV, EVE and VVE: the axes first, and then the variances along them."""
    blurred = observed + np.diag(floors)  # A spherical floor moves no axis, and another draws them its own way.

    def variances_along(axes: Array, least: Array) -> Array:
        seen = np.maximum(diagonals(axes.mT @ observed @ axes), 1e-12 * least)
        return _along_any_axes(least, structure, counts, seen, diagonals(previous))

    if structure.axes == "V":
        axes = np.linalg.eigh(blurred)[1]
    else:
        common = structure.starting_axes(counts, blurred, previous)
        for _ in range(2):
            axes = structure.for_each(common, counts)
            given = counts, axes.mT @ blurred @ axes, variances_along(axes, floors @ axes**2)
            turn_common_axes(*map(structure.by_run, given), common)
        axes = structure.for_each(common, counts)
    least = floors @ axes**2
    for _ in range(3):  # Between the axes, a covariance may still be under the floor.
        root = axes * np.sqrt(variances_along(axes, least))[:, None, :]
        covariances = root @ root.mT
        ratios = _shortest(covariances, floors)
        if ratios.min() == 1:
            return covariances
        least = least / ratios[:, None]
    return _stretched(floors, structure, covariances)


def _shortest(covariances: Array, floors: Array) -> Array:
    """Each matrix's least ratio to the floor, or 1 if it is not under it."""
    ratios = np.ones(len(covariances))
    if (under := ~exceed(covariances, (1 - 1e-9) * floors)).any():
        ratios[under] = np.minimum(ratios_to_floor(covariances[under], floors)[:, 0], 1)
    return ratios


def _stretched(floors: Array, structure: Structure, covariances: Array) -> Array:
    """Made just large enough to be above the floor, which keeps any structure."""
    ratios = _shortest(covariances, floors)
    return covariances / each(ratios if structure.volume == "V" else _least_in_run(structure, ratios), covariances)


def _log_determinants(covariances: Array) -> Array:
    return np.linalg.slogdet(covariances)[1] if covariances.ndim == 3 else np.log(covariances).sum(axis=1)


def _deviances(observed: Array, covariances: Array) -> Array:
    """Each component's -2 Q for one row, up to a constant."""
    return _log_determinants(covariances) + diagonals(np.linalg.solve(covariances, observed)).sum(axis=1)
