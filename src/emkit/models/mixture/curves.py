"""`cdf`, `survival` and `quantile`, with intervals: the methods of every mixture of one column."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from emkit.arrays import Array, Params
from emkit.data import Table
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.estimator.inferences import interval_of
from emkit.models.mixture.distribution import CERTAIN, Band, Distribution
from emkit.parameters import as_numbers

_RESAMPLES = 1000


class Estimate(NamedTuple):
    value: Any
    lower: Any
    upper: Any


def cdf(self: Estimator, x: Any, *, given: Any = None, level: float | None = 0.95, method: str = "wald") -> Estimate:
    """Compute the probability of a value up to x, for a model of one column.

    Parameters
    ----------
    x : float or array
    given : data frame, optional
        The covariates, for a model that has any. The result then has a first axis for its rows.
    level : float or None
        Of the intervals, which are taken on the logit scale. None leaves them out.
    method : str
        As in `conf_int`.

    Returns
    -------
    Estimate
        The `value`, and the `lower` and `upper` ends of its interval, which are NaN if the data are not held.
    """
    return Estimate(*map(special.expit, _log_odds(self, x, given, level, method)))


def survival(
    self: Estimator, x: Any, *, given: Any = None, level: float | None = 0.95, method: str = "wald"
) -> Estimate:
    """Compute the probability of a value above x, for a model of one column.

    Parameters
    ----------
    x, given, level, method
        As in `cdf`. At infinity, the value is the share that is cured.

    Returns
    -------
    Estimate
    """
    value, lower, upper = (special.expit(-own) for own in _log_odds(self, x, given, level, method))
    return Estimate(value, upper, lower)


def quantile(
    self: Estimator, probabilities: Any, *, given: Any = None, level: float | None = 0.95, method: str = "wald"
) -> Estimate:
    """Find the least value at which `cdf` reaches each probability, for a model of one column.

    Parameters
    ----------
    probabilities : float or array
    given, level, method
        As in `cdf`. The intervals are for the quantiles themselves, and not for new values.

    Returns
    -------
    Estimate
        Infinite where the share that is cured keeps `cdf` from reaching the probability.
    """
    wanted = as_probabilities(probabilities)
    distribution = _distribution(self, given)
    params = self._fitted.params
    log_odds = np.tile(special.logit(wanted.ravel()), (len(distribution.rows), 1))
    band = _band(self, level, method)
    value = distribution.quantiles(params, log_odds)
    ends = band and distribution.quantile_interval(params, log_odds, band)
    return _shaped(value, ends, wanted.shape, given)


def as_probabilities(given: Any) -> Array:
    levels = as_numbers(given, "probabilities")
    if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
        raise InputError(f"probabilities must lie strictly between 0 and 1, but are {given!r}.")
    return levels


def _log_odds(estimator: Estimator, x: Any, given: Any, level: float | None, method: str) -> Estimate:
    points = as_numbers(x, "x")
    if not points.size or np.isnan(points).any():
        raise InputError(f"x must be one or more numbers, but is {x!r:.60}.")
    distribution = _distribution(estimator, given)
    at_points = partial(distribution.log_odds, x=np.tile(points.ravel(), (len(distribution.rows), 1)))
    band = _band(estimator, level, method)
    value = at_points(estimator._fitted.params)
    found = _shaped(value, band and band(at_points), points.shape, given)
    return Estimate(*(np.where(np.abs(own) >= CERTAIN, np.copysign(np.inf, own), own) for own in found))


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
    result = estimator._fitted.result
    if level is None or result is None or not result.has_data:
        return None

    def band(quantity: Callable[[Params], Array]) -> tuple[Array, Array]:
        return interval_of(estimator, quantity, level, method, _RESAMPLES, estimator.random_state)

    return band


def _shaped(value: Array, ends: tuple[Array, Array] | None, shape: tuple[int, ...], given: Any) -> Estimate:
    found = value, *(ends or np.full((2, *value.shape), np.nan))
    return Estimate(*(own.reshape(shape if given is None else (-1, *shape))[()] for own in found))
