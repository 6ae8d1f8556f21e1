"""A latent class model against the full table of its categorical columns."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse
lazy from scipy.special import chdtrc, xlogy

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.data.repeats import factorize, row_codes
from emkit.engine import Model, Problem, Settings, begin, finish
from emkit.errors import InferenceError
from emkit.parameters import Simplex
lazy from emkit.models.mixture.model import Mixture

MOST_COMPLETIONS = 5_000_000
_ROWS_PER_CELL = 5
_MOST_RARE = 0.2  # The share of the cells that may expect less than one row.
_GAP_LEFT = 1e-3  # Of the saturated log-likelihood.


class GSquared(NamedTuple):
    statistic: float
    dof: float
    p_value: float
    """From the bootstrap, or else from the chi-squared law. It is NaN where that law does not hold."""


def table_freedom(model: Mixture) -> float | None:
    """The free probabilities of a table of all the columns, if they are all categorical."""
    sizes = [len(column.levels) for column in model.family.columns]
    plain = model.gate is None and model.independent and "coefficients" not in model.parameters
    return float(np.exp(min(np.log(sizes).sum(), 700)).round() - 1) if all(sizes) and plain else None


def g_squared(model: Mixture, params: Params, data: Rows, n_resamples: int, rng: np.random.Generator) -> GSquared:
    if (freedom := table_freedom(model)) is None:
        raise InferenceError("G² needs categorical columns alone, with no gate or groups. Use residual_associations().")
    data = data.labelled(None)
    statistic = _statistic(model, params, data)
    dof = freedom - model.space.size
    if not n_resamples:
        holds = dof > 0 and data.frequencies and not _is_sparse(model, params, data, freedom + 1)
        return GSquared(statistic, dof, float(chdtrc(dof, statistic)) if holds else math.nan)
    n_as_large = 0
    for _ in range(n_resamples):
        drawn = model.tallied(model.simulate(params, data, rng).labelled(None))
        refit = finish(begin(Problem(model, drawn), params), Settings(tol=1e-4))
        n_as_large += _statistic(model, refit.state.params, drawn) >= statistic - 1e-8
    return GSquared(statistic, dof, (1 + n_as_large) / (1 + n_resamples))


def _sizes(model: Mixture) -> list[int]:
    return [len(column.levels) for column in model.family.columns]


def _is_sparse(model: Mixture, params: Params, data: Rows, n_cells: float) -> bool:
    """Only complete rows are sure to tell of every cell."""
    n = data.weight_of_each @ ~np.isnan(data.numbers).any(axis=1)
    if n < _ROWS_PER_CELL * n_cells or n_cells * len(_sizes(model)) > MOST_COMPLETIONS:
        return True
    cells = np.indices(sizes := _sizes(model), float).reshape(len(sizes), -1).T
    return bool(np.mean(n * np.exp(model.row_log_likelihoods(params, Rows(cells))) < 1) > _MOST_RARE)


def _statistic(model: Mixture, params: Params, data: Rows) -> float:
    data = data[np.flatnonzero(data.informative & (data.weight_of_each > 0))]
    _, first, codes = np.unique(row_codes(data)[1], return_index=True, return_inverse=True)
    patterns = data[first].weighted(counts := np.bincount(codes, data.weight_of_each))
    if np.isnan(patterns.numbers).any():
        best = _Saturated.maximum(_completions(patterns.numbers, _sizes(model)), counts)
    else:
        best = float(xlogy(counts, counts / data.n).sum())
    return max(2 * (best - model.log_likelihood(params, patterns)), 0.0)


def _completions(patterns: Array, sizes: list[int]) -> sparse.csr_array:
    """Patterns x cells: whether a pattern with gaps may be that cell. Cells that none may be are left out."""
    if (total := np.where(np.isnan(patterns), sizes, 1.0).prod(axis=1).sum()) > MOST_COMPLETIONS:
        raise InferenceError(
            f"The gaps could be filled in {total:.3g} ways, and the limit for G² is {MOST_COMPLETIONS:,}. "
            "Use residual_associations()."
        )
    owners = np.arange(len(patterns))
    cells = np.zeros(len(patterns), np.int64)
    for column, size in zip(patterns.T, sizes, strict=True):
        times = np.where(np.isnan(column), size, 1)[owners]
        ranks = np.arange(times.sum()) - (times.cumsum() - times).repeat(times)
        owners = owners.repeat(times)
        cells = factorize(cells.repeat(times) * size + np.nan_to_num(column).astype(int)[owners] + ranks)[1]
    return sparse.csr_array((np.ones(len(cells)), (owners, cells)))


class _Saturated(Model):
    """A free probability for each cell, with the gaps missing at random (Fuchs, 1982)."""

    trusted = True

    def __init__(self, completions: sparse.csr_array) -> None:
        self.completions = completions
        self.parameters = {"cells": Simplex(completions.shape[1])}

    def e_step(self, params: Params, counts: Array) -> tuple[Array, float]:
        """The statistics are the log-likelihood's gradient, per row."""
        chances = self.completions @ params["cells"]
        return counts / chances @ self.completions / counts.sum(), float(counts @ np.log(chances))

    def m_step(self, params: Params, stats: Array) -> Params:
        return {"cells": params["cells"] * stats}

    @classmethod
    def maximum(cls, completions: sparse.csr_array, counts: Array) -> float:
        """The cells need not be identified. But the log-likelihood is concave, so its gradient bounds what is left."""
        start = {"cells": np.full(completions.shape[1], 1 / completions.shape[1])}
        rules = Settings(own_rule=lambda run: counts.sum() * math.log(run.state.stats.max()) < _GAP_LEFT)
        return finish(begin(Problem(cls(completions), counts), start), rules).state.log_likelihood
