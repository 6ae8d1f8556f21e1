"""What is to come: the states, and the mean and quantiles of each column."""

from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.families import Family, VonMises
from emkit.families.directions.circular import wrapped
from emkit.families.gaussian import Gaussian
from emkit.families.gaussian.moments import diagonals
from emkit.families.regression import Regression
from emkit.families.regression.inflated import InflatedRegression
from emkit.models.gaussian.distribution import quantile
from emkit.models.hmm.forecasts.distributions import cdf

_DRAWS = 200_000


class Forecast(NamedTuple):
    """Each has a row for every step ahead. After rows that have times, each is a frame with the times to come."""

    states: Any
    mean: Any
    """For a categorical column, the position of the most probable level."""
    lower: Any
    upper: Any


def means_and_quantiles(
    family: Family, params: Params, rows: Rows, states: Array, levels: Array
) -> tuple[Array, Array]:
    """For blank rows with these probabilities of the states: rows x columns, and rows x levels x columns."""
    means = family.impute(params, rows, states.T, None)
    has_levels = np.array([bool(column.levels) for column in family.columns])
    if has_levels.all():
        ends = np.empty((len(rows), len(levels), len(has_levels)))
    elif isinstance(family, Gaussian):
        ends = _gaussian_quantiles(family, params, states, levels)
    elif isinstance(family, Regression | InflatedRegression):
        ends = np.stack([_solved_quantile(family, params, rows, states, level) for level in levels], axis=1)[..., None]
    else:
        ends = _drawn_quantiles(family, params, states, levels, means)
    ends[:, :, has_levels] = np.nan
    return means, ends


def _solved_quantile(family: Family, params: Params, rows: Rows, states: Array, level: float) -> Array:
    """The least value of one column at which its distribution reaches the level: by doubling, and then by halving."""

    def is_reached(y: Array) -> Array:
        return np.vecdot(states, cdf(family, params, rows, 0, y).T) >= level

    column = family.columns[0]
    reach = np.full(len(rows), column.spread or 1.0)
    while (short := (is_reached(column.centre - reach) | ~is_reached(column.centre + reach)) & (reach < 1e300)).any():
        reach[short] *= 4
    low = column.centre - reach
    high = column.centre + reach
    for _ in range(70):
        middle = (low + high) / 2
        reached = is_reached(middle)
        low = np.where(reached, low, middle)
        high = np.where(reached, middle, high)
    return high if family.continuous else np.round(high)


def _gaussian_quantiles(family: Family, params: Params, states: Array, levels: Array) -> Array:
    columns = zip(params["means"].T, diagonals(params["covariances"]).T, strict=True)
    mixtures = [{"weights": states[:, None], "means": means, "covariances": variances} for means, variances in columns]
    return np.stack([quantile(mixture, np.broadcast_to(levels, (len(states), 2))) for mixture in mixtures], axis=-1)


def _drawn_quantiles(family: Family, params: Params, states: Array, levels: Array, means: Array) -> Array:
    """From the same seeded draws of each state for every step. Angles are measured from the step's mean."""
    k = states.shape[1]
    each = max(_DRAWS // max(states.shape[1] // 4, 1), 1000)
    draws = family.sample(params, np.full(k, each), np.random.default_rng(0))
    ends = []
    for j, column in enumerate(draws.T):
        by_state = np.sort(column.reshape(k, each))
        grid = np.unique(by_state[:, :: max(each // 20_000, 1)])
        cdfs = np.array([np.searchsorted(own, grid, side="right") for own in by_state]) / each
        cuts = means[:, j] - np.pi if isinstance(family.family_of(j), VonMises) else [None] * len(states)
        ends.append([_on_grid(grid, weights @ cdfs, levels, cut) for weights, cut in zip(states, cuts, strict=True)])
    return np.stack(ends, axis=-1)


def _on_grid(grid: Array, distribution: Array, levels: Array, cut: float | None) -> Array:
    """For angles, the circle is opened at `cut`, and the quantiles run on from there."""
    if cut is None:
        return grid[np.minimum(np.searchsorted(distribution, levels), len(grid) - 1)]
    levels = (levels + np.interp(wrapped(np.asarray(cut)), grid, distribution)) % 1
    return wrapped(_on_grid(grid, distribution, levels, None), cut + np.pi)
