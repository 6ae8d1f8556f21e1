"""Pseudo-residuals: where each value lies in its forecast from the rows before it, on the normal scale."""

import numpy as np
from scipy.special import ndtr, ndtri

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.families import Family, VonMises
from emkit.families.autoregression import Autoregression
from emkit.families.gaussian.moments import diagonals
from emkit.models.hmm.forecasts.distributions import cdf
from emkit.models.hmm.model import HiddenMarkov
from emkit.models.hmm.recursions.base import Recursions

_FURTHEST = 1e-15  # Into a tail, which is about 8 on the normal scale.


def pseudo_residuals(model: HiddenMarkov, params: Params, recursions: Recursions, rng: np.random.Generator) -> Array:
    """Rows x columns."""
    rows = recursions.data
    predicted = recursions.predicted().T
    if model.autoregression is not None:
        levels = _of_autoregression(model.autoregression, params, rows, predicted)
    else:
        by_column = [_of_column(model.family, params, rows, predicted, j, rng) for j in range(rows.values.shape[1])]
        levels = np.column_stack(by_column)
    levels[model.transitions.absorbed(rows)] = np.nan  # It is given, and not forecast.
    return np.where(np.isnan(rows.numbers), np.nan, ndtri(np.clip(levels, _FURTHEST, 1 - _FURTHEST)))


def _of_column(family: Family, params: Params, rows: Rows, predicted: Array, j: int, rng: np.random.Generator) -> Array:
    def forecast(y: Array) -> Array:
        return np.vecdot(predicted.T, cdf(family, params, rows, j, y).T)

    lower = np.nan_to_num(rows.numbers[:, j], neginf=-1e300)
    upper = lower if rows.upper is None else np.nan_to_num(rows.upper[:, j], posinf=1e300)
    if isinstance(family.family_of(j), VonMises):  # The circle is opened opposite the forecast's mean direction.
        means = family.impute(params, rows.with_cells(np.full(rows.values.shape, np.nan), gaps=True), predicted, None)
        return (forecast(upper) - forecast(means[:, j] + np.pi)) % 1
    below = forecast(np.nextafter(lower, -np.inf))
    return below + (forecast(upper) - below) * rng.random(len(rows))


def _of_autoregression(family: Autoregression, params: Params, rows: Rows, predicted: Array) -> Array:
    scales = np.sqrt(diagonals(params["covariances"])).repeat(len(predicted) // family.n_components, axis=0)
    levels = np.einsum("hi,hji->ij", predicted, ndtr(family.residuals(params, rows) / scales[..., None]))
    return np.where(family.lags.standard(rows)[:, :1] > 0, levels, np.nan)
