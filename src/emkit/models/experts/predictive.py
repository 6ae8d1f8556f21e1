"""The distribution of a response given its covariates, under a mixture of regressions."""

from collections.abc import Callable
from typing import cast

import numpy as np
from scipy import special
lazy from scipy.optimize.elementwise import find_root

from emkit.arrays import Array, Params
from emkit.data import Rows, add_up
from emkit.families.regression import Regression
from emkit.families.regression.continuous import LocationScale
from emkit.families.regression.cure import CureRegression
from emkit.models.mixture.model import Mixture


def _by_batches(model: Mixture, rows: Rows, function: Callable[[Rows], Array]) -> Array:
    return np.concatenate(add_up(lambda batch, _: [function(batch)], rows, model.work_per_row, model.n_jobs))


def gate_probabilities(model: Mixture, params: Params, rows: Rows) -> Array:
    return _by_batches(model, rows, lambda batch: model.prior_probabilities(params, batch).T)


def cure_probabilities(model: Mixture, params: Params, rows: Rows) -> Array:
    """They are the same in all components."""
    family = cast(CureRegression, model.family)
    return _by_batches(model, rows, lambda batch: special.expit(family.log_odds(params, batch)[0]))


def expert_means(model: Mixture, params: Params, rows: Rows) -> Array:
    """Rows x components (x levels)."""
    family = cast(Regression, model.family)
    return _by_batches(model, rows, lambda batch: np.moveaxis(family.expected(params, batch), -1, 0))


def mean(model: Mixture, params: Params, rows: Rows) -> Array:
    """Rows (x levels)."""
    family = cast(Regression, model.family)

    def of_batch(batch: Rows) -> Array:
        gates = model.prior_probabilities(params, batch)
        means = family.expected(params, batch)
        if not np.isfinite(means).all():  # Far outside its own region, an expert's mean may overflow.
            means = np.where(gates > 0, means, 0)
        return np.einsum("ci,c...i->i...", gates, means)

    return _by_batches(model, rows, of_batch)


def quantiles(model: Mixture, params: Params, rows: Rows, levels: Array) -> Array:
    """Rows x levels."""
    solve: Callable[..., Array] = _continuous_quantile if model.family.continuous else _least_count
    if isinstance(model.family, CureRegression):
        solve = _quantile_with_cure

    def of_batch(batch: Rows) -> Array:
        gates = model.prior_probabilities(params, batch)
        return np.column_stack([solve(model.family, params, batch, gates, level) for level in levels])

    return _by_batches(model, rows, of_batch)


def _quantile_with_cure(family: CureRegression, params: Params, rows: Rows, gates: Array, level: float) -> Array:
    among_uncured = level / np.maximum(special.expit(-family.log_odds(params, rows)[0]), 1e-300)
    is_reached = among_uncured < 1
    found = _continuous_quantile(family.parts[0], params, rows, gates, np.where(is_reached, among_uncured, 0.5))
    return np.where(is_reached, found, np.inf)


def _continuous_quantile(
    family: LocationScale, params: Params, rows: Rows, gates: Array, level: Array | float
) -> Array:
    """It lies among the components' own quantiles."""
    eta, others = family.arguments(params, rows)
    with np.errstate(over="ignore"):
        own = np.minimum(family.quantile(np.asarray(level), eta, **others), 1e300)
    levels = np.broadcast_to(level, len(rows))
    relevant = gates > 1e-18
    low = np.where(relevant, own, np.inf).min(axis=0)
    high = np.where(relevant, own, -np.inf).max(axis=0)

    def excess(y: Array, at: Array) -> Array:
        at = at.astype(int)
        with np.errstate(all="ignore"):
            return np.einsum("ci,ci->i", gates[:, at], family.cdf(y, eta[:, at], rows, **others)) - levels[at]

    tolerances = {"fatol": 1e-13 * np.min(np.minimum(level, 1 - level))}
    found = find_root(excess, (low, high), args=(np.arange(len(rows)),), tolerances=tolerances)
    # Where one component is all, an end is the root but for rounding, and so there is no bracket.
    nearer_end = np.where(np.abs(found.f_bracket[0]) < np.abs(found.f_bracket[1]), low, high)
    return np.where(found.success, found.x, nearer_end)


def _least_count(family: Regression, params: Params, rows: Rows, gates: Array, level: float) -> Array:
    """The least count at which the distribution reaches the level: by doubling, and then by halving."""
    short = np.full(len(rows), -1.0)
    enough = np.full(len(rows), np.inf)
    open_rows = np.arange(len(rows))
    while len(at := open_rows):
        y = np.where(np.isinf(enough[at]), 2 * short[at] + 2, np.floor((short[at] + enough[at]) / 2))
        reached = np.sum(gates[:, at] * family.distribution(params, rows[at], y), axis=0) >= level * (1 - 1e-13)
        enough[at[reached]] = y[reached]
        short[at[~reached]] = y[~reached]
        open_rows = at[(enough[at] - short[at] > 1) & (short[at] < 2**52)]
    return enough
