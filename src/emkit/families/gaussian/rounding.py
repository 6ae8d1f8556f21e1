"""What the rounding of the data supports: a floor under the variances, and a limit to what ties can earn.

Rounding to a step adds an error whose variance is step² / 12 (Sheppard, 1898), so no variance is less. A component
on that floor still claims more than all of a step's mass, and so the likelihood overstates how well it fits.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from emkit.arrays import Array
from emkit.data.columns import Column
from emkit.kernels.gaussian.ldl import positive_definite
from emkit.parameters.floors import FloorAxes, raised, ratios_to_floor

STEP = 12.0
"""The square of a step. This and the next are multiples of the floor."""

SPIKE = STEP / (2 * np.pi)
"""Under this, the density at the peak claims more than all of a step's mass."""

_identity = lru_cache(8)(np.eye)


def rounding_variances(columns: Sequence[Column]) -> Array:
    # An interval has a probability, which no spike can inflate, so there the bar is lower.
    steps = np.array([column.step / (1 + column.censored) for column in columns])
    return np.maximum(steps**2 / STEP, 1e-300)


def floor(columns: Sequence[Column], n_components: int) -> Array:
    """One component has all the rows and cannot collapse, so it has no floor: it is plain maximum likelihood."""
    return rounding_variances(columns) if n_components > 1 else np.zeros(len(columns))


def steps_to_zero(columns: Sequence[Column], locations: Array) -> Array:
    """For components x columns: how many floor-sized standard deviations it is from zero to each location.

    A location counts as the nearest value on its column's grid. So a floor that is made from it stays still while a
    component settles on tied values, and each step ascends.
    """
    return nearest_on_grid(columns, locations) / np.sqrt(rounding_variances(columns))


def nearest_on_grid(columns: Sequence[Column], locations: Array) -> Array:
    """For positive locations, components x columns: the nearest positive value that a rounded one could be."""
    centres, steps = np.array([(column.centre, column.step or 1e-300) for column in columns]).T
    nearest = locations - (np.remainder(locations - centres + steps / 2, steps) - steps / 2)
    return np.where(nearest > 1e-6 * steps, nearest, steps)


def coarse_steps(columns: Sequence[Column]) -> Array | None:
    """The columns' steps, if none of them spreads over more than a pixel's 256."""
    steps, spreads = np.array([(column.step, column.spread) for column in columns]).T
    return steps if (spreads < 256 * steps).all() else None


def exceed(covariances: Array, references: Array) -> Array:
    """Whether each is wider than its reference in every direction. This is the usual case, and quick to see.

    Diagonal references may be given as variances, and one line of those may stand for all.
    """
    if covariances.ndim == 2:
        return np.logical_and.reduce(covariances > references, axis=1)
    return positive_definite(covariances - (references if references.ndim == 3 else _diagonal(references)))


def raised_where_under(covariances: Array, floors: Array) -> Array:
    """As `raised`, which for matrices is dear."""
    if covariances.ndim == 2:
        return raised(covariances, floors)
    result = covariances.copy()
    if (under := ~exceed(covariances, floors)).any():
        result[under] = raised(covariances[under], floors)
    return result


def _diagonal(variances: Array) -> Array:
    return variances[..., None] * _identity(variances.shape[-1])


def all_exceed(covariances: Array, references: Array) -> bool:
    return bool(np.count_nonzero(exceed(covariances, references)) == len(covariances))


def of_others(covariances: Array, counts: Array) -> Array:
    """For each component, the average of the others. With no others, zero."""
    k = len(counts)
    weights = (1 - _identity(k)) * (counts + 1e-300)
    weights /= np.maximum(np.add.reduce(weights, axis=1, keepdims=True), 1e-300)
    return (weights @ covariances.reshape(k, -1)).reshape(covariances.shape)


def beside_floor(covariances: Array, references: Array, floors: Array) -> tuple[Array, Array]:
    """The components' variances along their floor axes, and the references' along the same, over the floor."""
    if covariances.ndim == 2:
        return covariances / floors, references / floors
    ratios, _, duals = FloorAxes.of(covariances, floors)
    return ratios, np.vecdot(duals.mT, duals.mT @ references)


def gain_from_ties(covariances: Array, counts: Array, floors: Array) -> float:
    """The log-likelihood that the spikes would lose if their rows were spread evenly over their steps.

    One that is under the floor is first raised to it. Fits without a spike compare by their likelihood alone.
    """
    spiked = ~exceed(covariances, SPIKE * floors)
    if not np.count_nonzero(spiked):
        return 0.0
    ratios = ratios_to_floor(covariances[spiked], floors[spiked] if floors.ndim == 2 else floors)
    losses = np.where(ratios < 1, ratios - np.log(ratios), 1 / ratios) / 2
    return float(counts[spiked] @ losses.sum(axis=1, where=ratios < SPIKE))
