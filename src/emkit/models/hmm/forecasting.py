"""What is to come: the states, and the mean and quantiles of each column."""

from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.families import Family
from emkit.families.gaussian import Gaussian
from emkit.families.gaussian.moments import diagonals
from emkit.models.gaussian.distribution import quantile

_DRAWS = 200_000


class Forecast(NamedTuple):
    """Each has a row for every step ahead. After rows that have times, each is a frame with the times to come."""

    states: Any
    mean: Any
    """For a categorical column, the position of the most probable level."""
    lower: Any
    upper: Any


def forecast(family: Family, params: Params, next_states: Array, horizon: int, level: float) -> Forecast:
    states = np.empty((horizon, len(next_states)))
    for step in range(horizon):
        states[step] = states[step - 1] @ params["transition"] if step else next_states
    blank = Rows(np.full((horizon, len(family.columns)), np.nan), gaps=True)
    levels = np.array([1 - level, 1 + level]) / 2
    ends = (_gaussian_quantiles if isinstance(family, Gaussian) else _drawn_quantiles)(family, params, states, levels)
    ends[:, :, [bool(column.levels) for column in family.columns]] = np.nan
    return Forecast(states, family.impute(params, blank, states.T, None), ends[:, 0], ends[:, 1])


def _gaussian_quantiles(family: Family, params: Params, states: Array, levels: Array) -> Array:
    columns = zip(params["means"].T, diagonals(params["covariances"]).T, strict=True)
    mixtures = [{"weights": states[:, None], "means": means, "covariances": variances} for means, variances in columns]
    return np.stack([quantile(mixture, np.broadcast_to(levels, (len(states), 2))) for mixture in mixtures], axis=-1)


def _drawn_quantiles(family: Family, params: Params, states: Array, levels: Array) -> Array:
    """From the same seeded draws of each state for every step."""
    k = states.shape[1]
    each = max(_DRAWS // max(states.shape[1] // 4, 1), 1000)
    draws = family.sample(params, np.full(k, each), np.random.default_rng(0))
    ends = []
    for column in draws.T:
        by_state = np.sort(column.reshape(k, each))
        grid = np.unique(by_state[:, :: max(each // 20_000, 1)])
        cdfs = np.array([np.searchsorted(own, grid, side="right") for own in by_state]) / each
        ends.append([grid[np.minimum(np.searchsorted(weights @ cdfs, levels), len(grid) - 1)] for weights in states])
    return np.stack(ends, axis=-1)
