"""The likelihood of rows that a fit has not seen."""

from dataclasses import replace
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.encoding import Observations
from emkit.engine import Problem, SearchBudget
from emkit.errors import FitError, InputError
from emkit.inference.sampling import Sampling


def _folds(rows: Rows, n_folds: int, rng: np.random.Generator, sampling: Sampling | None) -> Array:
    """The weight of each row in each fold. A row that stands for several is shared out as they would be."""
    weights = rows.weight_of_each
    if (starts := rows.sequence_starts) is not None:  # Whole sequences stay together.
        return _folds(replace(rows[starts], sequence_starts=None), n_folds, rng, sampling)[:, np.cumsum(starts) - 1]
    if sampling is not None:  # So do a survey's clusters.
        return (
            rng.permutation(len(sampling.strata))[sampling.clusters] % n_folds == np.arange(n_folds)[:, None]
        ) * weights
    if rows.frequencies and weights.max() > 1 and (weights == np.floor(weights)).all():
        return rng.multinomial(weights.astype(np.int64), np.full(n_folds, 1 / n_folds)).T.astype(float)
    return (rng.permutation(len(rows)) % n_folds == np.arange(n_folds)[:, None]) * weights


def held_out_deviance(estimator: Any, observed: Observations, n_folds: int, seed: int) -> float:
    """Minus twice the log-likelihood of each fold under a fit to the others, which never sees the full fit."""
    rows = observed.rows
    total = 0.0
    if observed.sampling is not None and observed.sampling.dof < n_folds - 1:
        raise InputError(f"A fold has whole clusters, and this design has too few for cv={n_folds}.")
    if (starts := rows.sequence_starts) is not None and starts.sum() < n_folds:  # Too few: cut them into stretches.
        rows = replace(rows, sequence_starts=starts | (np.arange(len(rows)) % -(-len(rows) // n_folds) == 0))
    for held_out in _folds(rows, n_folds, np.random.default_rng(seed), observed.sampling):
        training = rows.weighted(rows.weight_of_each - held_out, frequencies=rows.frequencies)
        fold = estimator._with()._fit(replace(observed, rows=training), SearchBudget(share=0.25))
        fitted = fold._fitted
        if fitted.result.degenerate:
            raise FitError(fitted.result.finding.reason)
        if fitted.measures != estimator._fitted.measures:
            raise FitError("A column varies only in the rows that were held out.")
        tested = fitted.rows(observed.table, rows.weighted(held_out))
        tested = tested[np.flatnonzero(tested.weight_of_each)]
        total += fold._log_likelihood(Problem(fitted.model, tested))
    return float(-2 * total)
