"""`cdf`, `survival` and `quantile`, with intervals: the methods of every mixture of one column."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from emkit.arrays import Array, Params
from emkit.data import Table
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.estimator.inferences import interval_of
from emkit.models.survival.distribution import CERTAIN, Band, Distribution
from emkit.parameters import as_numbers

_RESAMPLES = 1000


class Estimate(NamedTuple):
    value: Any
    lower: Any
    upper: Any


def cdf(self: Estimator, x: Any, *, given: Any = None, level: float | None = None, method: str = "wald") -> Any:
    """Compute the probability of a value up to x, for a model of one column.

    Parameters
    ----------
    x : float or array
    given : data frame, optional
        The covariates, for a model that has any. The result then has a first axis for its rows.
    level : float, optional
        Such as 0.95, for confidence intervals. They are taken on the logit scale.
    method : str
        As in `conf_int`.

    Returns
    -------
    float or array, or with a level an Estimate
        That has the `value`, and the `lower` and `upper` ends of its interval. They are NaN if it rests only on
        parameters that are fixed or on the boundary.
    """
    return _probabilities(self, x, 1, given, level, method)


def survival(self: Estimator, x: Any, *, given: Any = None, level: float | None = None, method: str = "wald") -> Any:
    """Compute the probability of a value above x, for a model of one column.

    Parameters
    ----------
    x, given, level, method
        As in `cdf`. At infinity, the value is the share that is cured.

    Returns
    -------
    float or array, or with a level an Estimate
    """
    return _probabilities(self, x, -1, given, level, method)


def quantile(
    self: Estimator, probabilities: Any, *, given: Any = None, level: float | None = None, method: str = "wald"
) -> Any:
    """Find the least value at which `cdf` reaches each probability, for a model of one column.

    Parameters
    ----------
    probabilities : float or array
    given, level, method
        As in `cdf`. The intervals are for the quantiles themselves, and not for new values.

    Returns
    -------
    float or array, or with a level an Estimate
        Infinite where the share that is cured keeps `cdf` from reaching the probability.
    """
    wanted = as_probabilities(probabilities)
    distribution = _distribution(self, given)
    params = self._fitted.params
    log_odds = np.tile(special.logit(wanted.ravel()), (len(distribution.rows), 1))
    band = _band(self, level, method)
    value = distribution.quantiles(params, log_odds)
    ends = band and distribution.quantile_interval(params, log_odds, band)
    return _shaped([value, *(ends or ())], wanted.shape, given)


def as_probabilities(given: Any) -> Array:
    levels = as_numbers(given, "probabilities")
    if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
        raise InputError(f"probabilities must lie strictly between 0 and 1, but are {given!r}.")
    return levels


def _probabilities(estimator: Estimator, x: Any, sign: int, given: Any, level: float | None, method: str) -> Any:
    """Of the lower tail if the sign is 1, and of the upper if it is -1."""
    points = as_numbers(x, "x")
    if not points.size or np.isnan(points).any():
        raise InputError(f"x must be one or more numbers, but is {x!r:.60}.")
    distribution = _distribution(estimator, given)
    grid = np.tile(points.ravel(), (len(distribution.rows), 1))

    def log_odds(params: Params) -> Array:
        return sign * distribution.log_odds(params, grid)

    band = _band(estimator, level, method)
    found = [value := log_odds(estimator._fitted.params)]
    if band:
        lower, upper = band(log_odds)
        is_held = (upper - lower < 1e-9) & (np.abs(value) < CERTAIN)  # As a cure is, at a share of zero.
        found += [np.where(is_held, np.nan, end) for end in (lower, upper)]
    return _shaped([special.expit(own) * (own > -CERTAIN) for own in found], points.shape, given)


def _distribution(estimator: Estimator, given: Any) -> Distribution:
    fitted = estimator._fitted
    encoding = fitted.encoding
    has_inputs = bool(encoding.design and encoding.design.formulas.inputs) or (
        not encoding.predicts_proportion and any(own.trials_at is not None for own in encoding.schema.sources)
    )
    if given is None and has_inputs:
        raise InputError("This model's distribution depends on covariates. Pass a table of them as given=.")
    if given is not None and not has_inputs:
        raise InputError("given= is for covariates, and this model has none.")
    inputs = estimator._covariates(given) if has_inputs else Table(np.empty((1, 0)), [])
    return Distribution.of(fitted.model, encoding.unobserved(inputs))


def _band(estimator: Estimator, level: float | None, method: str) -> Band | None:
    if level is None:
        return None
    return lambda quantity: interval_of(estimator, quantity, level, method, _RESAMPLES, estimator.random_state)


def _shaped(found: list[Array], shape: tuple[int, ...], given: Any) -> Any:
    """The values, with the ends of their intervals if there are any."""
    values, *ends = (own.reshape(shape if given is None else (-1, *shape))[()] for own in found)
    return Estimate(values, *ends) if ends else values
