"""Pseudo-residuals: where each value lies in its forecast from the rows before it, on the normal scale."""

import numpy as np
from scipy.special import ndtr, ndtri

from emkit.arrays import Array, Params
from emkit.data import Rows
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
        levels = np.empty(rows.values.shape)
        lower = np.nextafter(np.nan_to_num(rows.numbers, neginf=-1e300), -np.inf)
        upper = np.nan_to_num(rows.numbers if rows.upper is None else rows.upper, posinf=1e300)
        for j in range(levels.shape[1]):
            below, up_to = (
                np.vecdot(predicted.T, cdf(model.family, params, rows, j, y[:, j]).T) for y in (lower, upper)
            )
            levels[:, j] = below + (up_to - below) * rng.random(len(rows))
    levels[model.transitions.absorbed(rows)] = np.nan  # It is given, and not forecast.
    return np.where(np.isnan(rows.numbers), np.nan, ndtri(np.clip(levels, _FURTHEST, 1 - _FURTHEST)))


def _of_autoregression(family: Autoregression, params: Params, rows: Rows, predicted: Array) -> Array:
    scales = np.sqrt(diagonals(params["covariances"])).repeat(len(predicted) // family.n_components, axis=0)
    levels = np.einsum("hi,hji->ij", predicted, ndtr(family.residuals(params, rows) / scales[..., None]))
    return np.where(family.lags.standard(rows)[:, :1] > 0, levels, np.nan)
