"""Bayes' rule on new rows, and draws for them, in the caller's order."""

from dataclasses import replace
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Array
from emkit.data import Rows, read_weights
from emkit.data.out_of_core import is_elsewhere
from emkit.encoding import Sequenced
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.kernels.posterior import Outputs


def _filled(estimator: Estimator, sequenced: Sequenced, outputs: Outputs) -> None:
    fitted = estimator._fitted
    table = sequenced.table
    starts = sequenced.sequence_starts
    rows = fitted.rows(table, None if starts is None else Rows(table.values, sequence_starts=starts))
    if not fitted.model.fill(fitted.params, rows, outputs, settings.jobs(estimator.n_jobs)):
        impossible = ~np.isfinite(fitted.model.log_joint(fitted.params, rows).max(axis=1))
        if impossible.any():
            raise InputError(f"Every component gives {table.place(int(impossible.argmax()))} a density of zero.")


def components(estimator: Estimator, sequenced: Sequenced) -> Array:
    _filled(estimator, sequenced, Outputs(best=(best := np.empty(len(sequenced.table.values), np.int64))))
    return sequenced.restored(best)


def posterior(estimator: Estimator, sequenced: Sequenced) -> Array:
    probabilities = np.empty((len(sequenced.table.values), estimator._fitted.model.weights.size))
    _filled(estimator, sequenced, Outputs(probabilities=probabilities))
    return sequenced.restored(probabilities)


def log_densities(estimator: Estimator, sequenced: Sequenced) -> Array:
    _filled(estimator, sequenced, Outputs(log_density=(found := np.empty(len(sequenced.table.values)))))
    return sequenced.restored(found)


def mean_log_density(estimator: Estimator, X: Any, sample_weight: Any, groups: Any) -> float:
    if is_elsewhere(X):
        problem, _ = estimator._new_problem(X, {"sample_weight": sample_weight, "groups": groups})
        return estimator._log_likelihood(problem) / problem.n
    sequenced = estimator._sequenced(X, groups=groups)
    weights = read_weights(sequenced.weights(sample_weight), sequenced.table)
    found = log_densities(estimator, sequenced)
    return float(np.average(found if sequenced.order is None else found[sequenced.order], weights=weights))


def drawn_for(estimator: Estimator, sequenced: Sequenced, random_state: Any) -> Rows:
    """For these covariates and groups."""
    fitted = estimator._fitted
    like = replace(fitted.encoding.unobserved(sequenced.table), sequence_starts=sequenced.sequence_starts)
    drawn = fitted.model.sample(fitted.params, len(like), estimator._generator(random_state), like)
    return drawn if sequenced.order is None else drawn[sequenced.order.argsort()]
