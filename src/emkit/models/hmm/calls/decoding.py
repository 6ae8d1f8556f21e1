"""The states of given sequences, and their likelihood."""

from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.encoding import Observations, Sequenced
from emkit.encoding.time.frames import by_row
from emkit.engine import Problem
from emkit.errors import InputError
from emkit.estimator import Estimator, a_label, a_number, by_component, row_by_row
from emkit.models.hmm import feasibility
from emkit.models.hmm.first_states import initial_on
from emkit.models.hmm.recursions.after_gaps import given_every_row
from emkit.models.hmm.recursions.base import Recursions
from emkit.models.hmm.view import ChainView

BY_NAME = "Pass the sequences' lengths by name: lengths=..."


def log_likelihood(self: Estimator, problem: Problem, new: bool = True, initial: Any = "auto") -> float:
    fitted = self._fitted
    initial = initial_on(fitted, initial if new else "fitted", problem)
    return problem.total(partial(fitted.model.log_likelihood, fitted.params, initial=initial))


def recursions_on(
    self: Estimator,
    X: Any,
    lengths: Any,
    groups: Any,
    time: Any,
    initial: Any,
    labels: Any = None,
    misplaced: tuple[Any, ...] = (),
) -> tuple[Recursions, Sequenced]:
    if misplaced:
        raise InputError(f"Only X goes by position. {BY_NAME}")
    fitted = self._fitted
    sequenced = self._sequenced(X, lengths=lengths, groups=groups, time=time)
    table = sequenced.table
    known = None if labels is None else _known_states(self, sequenced, labels)
    steps: dict[str, Any] = {"sequence_starts": sequenced.sequence_starts, "elapsed": sequenced.elapsed()}
    rows = fitted.rows(table, Rows(table.values, labels=known, **steps))
    initial = initial_on(fitted, initial, Problem(fitted.model, rows, fitted.space))
    recursions = fitted.model.recursions(fitted.params, rows, initial)
    transitions = fitted.model.transitions
    zeros = recursions.chain if transitions.homogeneous else transitions.loosest().starting_from(initial)
    feasibility.require_a_path(fitted.model, rows, table, zeros)
    return recursions, sequenced


def states_from(self: Estimator, recursions: Recursions) -> Recursions:
    return given_every_row(self._fitted.model, self._fitted.params, recursions)


def _known_states(self: Estimator, sequenced: Sequenced, labels: Any) -> Array | None:
    observed = Observations.read(sequenced, {"labels": labels}, self._fitted.settings)
    given = observed.label_names
    names = self._fitted.encoding.label_names or []
    if given is None or observed.rows.labels is None:
        return observed.rows.labels
    if unknown := [name for name in given if name not in names]:
        others = f" or among {names}" if names else ""
        raise InputError(f"labels must be the states' numbers{others}, but one is {unknown[0]!r}.")
    return np.array([*map(names.index, given), -1])[observed.rows.labels]


@row_by_row(a_label)
def predict(
    self: Estimator,
    X: Any,
    *misplaced: Any,
    lengths: Any = None,
    groups: Any = None,
    time: Any = None,
    initial: Any = "auto",
    labels: Any = None,
) -> Array:
    """Find the most probable path (Viterbi). It need not pass through each step's most probable state.

    Parameters
    ----------
    X, lengths, groups, time
        As in `fit`.
    initial : str or array
        Where the sequences start.
    labels : array, optional
        The states that are known.

    Returns
    -------
    array of int
    """
    recursions, sequenced = recursions_on(self, X, lengths, groups, time, initial, labels, misplaced)
    return sequenced.restored(states_from(self, recursions).path())


def fit_predict(
    self: Estimator,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    lengths: Any = None,
    groups: Any = None,
    time: Any = None,
) -> Array:
    """Fit the model, and find the most probable path.

    Parameters
    ----------
    X, y, sample_weight, lengths, groups, time
        As in `fit`.

    Returns
    -------
    array of int
    """
    marks = {"lengths": lengths, "groups": groups, "time": time}
    return predict(self.fit(X, y, sample_weight, **marks), X, **marks)


@row_by_row(by_component)
def predict_proba(
    self: Estimator,
    X: Any,
    *misplaced: Any,
    lengths: Any = None,
    groups: Any = None,
    time: Any = None,
    initial: Any = "auto",
    labels: Any = None,
) -> Array:
    """Compute the smoothed probabilities of the states, given the whole of each sequence.

    Parameters
    ----------
    X, lengths, groups, time
        As in `fit`.
    initial : str or array
        Where the sequences start.
    labels : array, optional
        The states that are known.

    Returns
    -------
    array, rows x states
    """
    recursions, sequenced = recursions_on(self, X, lengths, groups, time, initial, labels, misplaced)
    return sequenced.restored(states_from(self, recursions).smoothed())


@row_by_row(by_component)
def filter(
    self: Estimator,
    X: Any,
    *misplaced: Any,
    lengths: Any = None,
    groups: Any = None,
    time: Any = None,
    initial: Any = "auto",
) -> Any:
    """Compute the filtered probabilities of the states, given each row and those before it.

    Parameters
    ----------
    X, lengths, groups, time
        As in `fit`.
    initial : str or array
        Where the sequences start.

    Returns
    -------
    array or pandas.DataFrame, rows x states
        If the rows have times, a frame with those as its index.
    """
    recursions, sequenced = recursions_on(self, X, lengths, groups, time, initial, misplaced=misplaced)
    states = np.exp(states_from(self, recursions).filtered_states())
    return by_row(states, sequenced, X, ChainView(self).component_names())


@row_by_row(a_number)
def score_samples(
    self: Estimator,
    X: Any,
    *misplaced: Any,
    lengths: Any = None,
    groups: Any = None,
    time: Any = None,
    initial: Any = "auto",
) -> Array:
    """Compute the log-density of each row given those before it. They add up to the log-likelihood.

    Parameters
    ----------
    X, lengths, groups, time
        As in `fit`.
    initial : str or array
        Where the sequences start.

    Returns
    -------
    array
    """
    recursions, sequenced = recursions_on(self, X, lengths, groups, time, initial, misplaced=misplaced)
    return sequenced.restored(recursions.predictive())


def score(
    self: Estimator,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    lengths: Any = None,
    groups: Any = None,
    time: Any = None,
    initial: Any = "auto",
) -> float:
    """Compute the mean log-likelihood per row.

    Parameters
    ----------
    X, y, sample_weight, lengths, groups, time
        As in `fit`.
    initial : str or array
        Where the sequences start.

    Returns
    -------
    float
    """
    problem, _ = self._new_problem(
        X, {"y": y, "sample_weight": sample_weight, "lengths": lengths, "groups": groups, "time": time}
    )
    return log_likelihood(self, problem, initial=initial) / problem.n
