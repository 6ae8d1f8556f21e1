"""The residuals of an autoregression, as linear maps of a row's standard window.

    intercept form    y[t] = c[s(t)] + the sum over i of A[s(t), i] y[t - i] + noise
    mean form         y[t] - m[s(t)] = the sum over i of A[s(t), i] (y[t - i] - m[s(t - i)]) + noise

Under a formula, the *level* c or m is linear in the predictors. In the mean form there is a map for each *history* of
states. Arrays begin with runs x present states x the histories that end in each.
"""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.families.autoregression.lags import Lags


class Values(NamedTuple):
    """The parameters, as runs x states x series x anything."""

    levels: Array
    ar: Array
    """The matrices of all the lags, side by side."""
    covariances: Array


class Equations:
    """Without `memory`, the only histories are those in which one state has lasted through all the lags."""

    def __init__(self, lags: Lags, k: int, units: Array, memory: int = 0) -> None:
        assert lags.root is not None
        self.lags = lags
        self.k = k
        self.units = units
        self.level_name = "coefficients" if lags.predictors else "means" if lags.about_means else "intercepts"
        self.series = lags.of_series @ lags.root.T
        self.predictors = lags.of_predictors @ lags.root.T
        digits = np.indices((k,) * (memory + 1)).reshape(memory + 1, k, -1)
        self.histories = np.moveaxis(np.broadcast_to(digits, (len(self.predictors), *digits.shape[1:])), 0, -1)
        """Present states x histories x lags from 0: the states whose levels count."""

    def values(self, params: Params) -> Values:
        d = len(self.units)
        covariances = params["covariances"].reshape(-1, self.k, d, d)
        runs = covariances.shape[:2]
        ar = params["ar"].swapaxes(1, 2).reshape(*runs, d, -1) if self.lags.order else np.empty((*runs, d, 0))
        return Values(params[self.level_name].reshape(*runs, d, -1), ar, covariances)

    def params(self, values: Values) -> Params:
        """The reverse."""
        n_runs, k, d, _ = values.covariances.shape
        ar = np.ascontiguousarray(values.ar.reshape(n_runs * k, d, self.lags.order, d).swapaxes(1, 2))
        own = {self.level_name: values.levels.reshape(n_runs * k, -1)} | ({"ar": ar} if self.lags.order else {})
        return own | {"covariances": values.covariances.reshape(-1, d, d)}

    def deviations(self, values: Values) -> tuple[Array, Array]:
        """The maps to the row less its level, and to what the lags' matrices multiply."""
        levels = values.levels[:, self.histories] @ self.predictors
        past = self.series[1:] - levels[..., 1:, :, :] if self.lags.about_means else self.series[1:]
        return self.series[0] - levels[..., 0, :, :], past.reshape(*past.shape[:-3], -1, self.lags.size)

    def residuals(self, values: Values) -> Array:
        present, past = self.deviations(values)
        return present - values.ar[:, :, None] @ past

    def whitening(self, values: Values) -> tuple[Array, Array]:
        """Runs x states: the matrices that make residuals standard, and the logarithms of their determinants."""
        variances, axes = np.linalg.eigh(values.covariances / self.units / self.units[:, None])
        variances = np.abs(variances) + 1e-300  # A jump of the search may overshoot.
        log_determinants = -np.log(variances).sum(axis=-1) / 2 - np.log(self.units).sum()
        return (axes / np.sqrt(variances)[..., None, :]).mT / self.units, log_determinants
