"""Given the path of states, an autoregression is linear and Gaussian. So it can be drawn, and its gaps filled."""

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse.linalg import spsolve

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.families.autoregression.family import Autoregression
from emkit.kernels.chains.autoregression import add_lags


def _along(family: Autoregression, params: Params, states: Array, rows: Rows) -> tuple[Array, Array, Array]:
    """Rows x series: what the lags are measured from, and what is added to their sum. Then each state's matrices."""
    k, d, _ = params["covariances"].shape
    levels = np.matvec(family.equations.values(params).levels[0][states], family.lags.predictors_of(rows))
    ar = np.ascontiguousarray(params.get("ar", np.empty((k, 0, d, d))))
    return (levels, 0 * levels, ar) if family.lags.about_means else (0 * levels, levels, ar)


def drawn(
    family: Autoregression, params: Params, states: Array, rows: Rows, steps: Array, rng: np.random.Generator
) -> Array:
    """The rows with new values at these steps, each of which follows enough others in its sequence."""
    origins, intercepts, ar = _along(family, params, states, rows)
    series = np.ascontiguousarray(rows.numbers - origins)
    noise = rng.standard_normal((len(steps), series.shape[1]))
    series[steps] = intercepts[steps] + np.matvec(np.linalg.cholesky(params["covariances"])[states[steps]], noise)
    add_lags(steps, states, ar, series)
    return series + origins


def first_rows(family: Autoregression, params: Params, states: Array, rows: Rows, rng: np.random.Generator) -> Array:
    """For rows that have no past: the state's mean, or else the data's centre, plus the state's noise."""
    origins, _, _ = _along(family, params, states, rows)
    centres = origins if family.lags.about_means else [column.centre for column in family.columns]
    return centres + np.matvec(np.linalg.cholesky(params["covariances"])[states], rng.standard_normal(origins.shape))


def completed(
    family: Autoregression, params: Params, states: Array, rows: Rows, has_past: Array, rng: np.random.Generator | None
) -> Array:
    """With each gap filled by its mean given all the other cells or, given a generator, with all drawn together.

    That is least squares on the standardised residuals which have a gap. A row that has no past has no residual, and is
    only held to the data's own centre and spread.
    """
    origins, intercepts, ar = _along(family, params, states, rows)
    n_lags = family.lags.order + 1
    d = len(family.columns)
    gaps = np.isnan(rows.numbers)
    centres = np.array([column.centre for column in family.columns])
    values = np.where(gaps, centres, rows.numbers)
    unknowns = np.where(gaps, np.cumsum(gaps).reshape(gaps.shape) - 1, -1)

    steps = np.flatnonzero(has_past & (np.convolve(gaps.any(axis=1), np.ones(n_lags))[: len(rows)] > 0))
    windows = steps[:, None] - np.arange(n_lags)
    whitening = family.equations.whitening(family.equations.values(params))[0][0]
    operators = whitening[:, None] @ np.concatenate([np.broadcast_to(np.eye(d), (len(ar), 1, d, d)), -ar], axis=1)
    operators = operators[states[steps]]
    residuals = np.matvec(operators, (values - origins)[windows]).sum(axis=1)
    residuals -= np.matvec(operators[:, 0], intercepts[steps])

    equations = np.broadcast_to(np.arange(residuals.size).reshape(-1, 1, d, 1), operators.shape)
    cells = np.broadcast_to(unknowns[windows][:, :, None], operators.shape)
    entries = operators[cells >= 0], (equations[cells >= 0], cells[cells >= 0])
    design = sparse.csr_array(entries, (residuals.size, gaps.sum()))
    anchors = (~has_past[:, None] / family.equations.units)[gaps]
    design = sparse.vstack([design, sparse.diags_array(anchors)], "csr")
    targets = -np.r_[residuals.ravel(), np.zeros(len(anchors))]
    if rng is not None:
        targets += rng.standard_normal(len(targets))
    values[gaps] += spsolve(design.T @ design, design.T @ targets)
    return values
