"""Standardised one-step errors. Under the model, those of a series are independent and standard normal."""

import math
from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
lazy from scipy.special import chdtrc

from emkit.arrays import Array
from emkit.data import Rows
from emkit.models.components.sequences import numbers, starts_of
from emkit.models.state_space.recursions.filtering import filtered
from emkit.models.state_space.recursions.readout import Readout
from emkit.models.state_space.recursions.simulation import intercepts
from emkit.models.state_space.system import System

_MOST_CELLS = 200_000
_MOST_SEQUENCES = 200
_MOST_LAGS = 24
_FALSE_ALARMS = 0.002  # For each check, over all the series.
_NOTABLE = 0.1  # A correlation.


def standardised(system: System, diffuse: Array, rows: Rows) -> Array:
    """Rows x series. It is NaN for a gap, and where diffuse states leave the prediction open."""
    Z = system.loadings
    before = filtered(system, diffuse, rows, Readout(Z @ system.transition))
    means = np.roll(before.means, 1, axis=0) + Z @ system.drift
    variances = np.roll(before.variances, 1, axis=0) + np.vecdot(Z @ system.disturbance, Z)
    starts = starts_of(rows)
    means[starts] = np.where(Z[:, diffuse].any(axis=1), np.nan, Z @ system.first_mean)
    variances[starts] = np.vecdot(Z @ system.first_covariance, Z)
    with np.errstate(invalid="ignore", divide="ignore"):
        return (rows.values - intercepts(system, rows) - means) / np.sqrt(variances + system.noise)


def autocorrelations(errors: Array, sequences: Array) -> tuple[Array, Array]:
    """Lags x series, within sequences, and the number of pairs behind each."""
    known = np.isfinite(errors)
    errors = np.where(known, errors, 0)
    n_lags = int(np.clip(np.bincount(sequences).max() // 4, 1, _MOST_LAGS))
    products, n_pairs = np.zeros((2, n_lags, errors.shape[1]))
    for lag in range(1, n_lags + 1):
        within = (sequences[lag:] == sequences[:-lag])[:, None]
        products[lag - 1] = np.sum(errors[lag:] * errors[:-lag] * within, axis=0)
        n_pairs[lag - 1] = np.sum(known[lag:] & known[:-lag] & within, axis=0)
    mean_squares = np.sum(errors**2, axis=0) / known.sum(axis=0).clip(1)
    return products / (n_pairs * mean_squares).clip(1e-300), n_pairs


def cautions(system: System, diffuse: Array, rows: Rows, names: list[str]) -> Iterator[str]:
    """From the first rows, if there are many."""
    rows = rows[: min(_MOST_CELLS // len(names) + 100, int(np.searchsorted(numbers(rows), _MOST_SEQUENCES)))]
    errors = standardised(system, diffuse, rows)
    correlations, n_pairs = autocorrelations(errors, numbers(rows))
    p_values = chdtrc(np.count_nonzero(n_pairs, axis=0).clip(1), np.sum(n_pairs * correlations**2, axis=0))
    is_correlated = (p_values < _FALSE_ALARMS / len(names)) & (np.abs(correlations).max(axis=0) > _NOTABLE)
    if is_correlated.any():
        j = int(np.where(is_correlated, p_values, 1).argmin())
        lag = int(np.abs(correlations[:, j] * np.sqrt(n_pairs[:, j])).argmax())
        others = f", as are those of {count} other series" if (count := is_correlated.sum() - 1) else ""
        yield (
            f"The one-step errors of {names[j]} are correlated, by {correlations[lag, j]:.2f} at lag {lag + 1}"
            f"{others}. The model misses some of the dynamics, so its intervals may be wrong."
        )
    sizes = np.nan_to_num(np.abs(errors), posinf=0)
    if sizes.max() > -NormalDist().inv_cdf(_FALSE_ALARMS / 2 / math.prod(sizes.shape)):
        step, j = divmod(int(sizes.argmax()), len(names))
        yield (
            f"At step {step:,}, {names[j]} is {sizes.max():.1f} standard deviations from its prediction. An outlier or "
            "a break inflates the variances: make it a gap, or give it a regressor."
        )
