"""How a fitted chain moves."""

from dataclasses import replace
from typing import Any

import numpy as np

from emkit import limits
from emkit.arrays import Array
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.models.hmm.transitions.continuous import ContinuousTransitions
from emkit.parameters import as_numbers


def initial(self: Estimator) -> Array:
    """The probabilities of the first state."""
    return self.params_["initial"]


def transition(self: Estimator) -> Array:
    """Entry (i, j) is the probability of a move from state i to state j.

    With covariates, it is at their means. In continuous time, it is over one unit. With durations, it is given that
    the stay ends.
    """
    return self._fitted.model.transitions.typical(self._fitted.params).copy()


def generator(self: Estimator) -> Array:
    """In continuous time: the rates of the moves, at the means of any covariates. Each row sums to 0."""
    if not isinstance(transitions := self._fitted.model.transitions, ContinuousTransitions):
        raise AttributeError("Only a model with continuous_time=True has a generator.")
    return transitions.generator(self._fitted.params)


def stationary_distribution(self: Estimator) -> Array:
    """The share of the time that each state takes in the long run, at the means of any covariates."""
    return self._fitted.model.transitions.long_run(self._fitted.params)


def expected_stays(self: Estimator) -> Array:
    """The mean number of steps in a row in each state or, in continuous time, the mean time."""
    return self._fitted.model.transitions.expected_stays(self._fitted.params)


def transition_matrices(self: Estimator, given: Any = None, *, elapsed: Any = None) -> Array:
    """Compute the transition matrix at some covariates, or over some times.

    Parameters
    ----------
    given : data frame, optional
        For a model with a transition_formula: the covariates.
    elapsed : float or array, optional
        In continuous time: the time that passes, for all rows or for each. By default, 1.

    Returns
    -------
    array, rows x from x to
    """
    fitted = self._fitted
    encoding = fitted.encoding
    if (given is None) != (encoding.transition_predictors is None):
        raise InputError("given= has the covariates. A model with a transition_formula needs it, and no other.")
    if elapsed is not None and encoding.interval is None:
        raise InputError("elapsed is for a model with continuous_time=True.")
    times = np.ravel(as_numbers(1 if elapsed is None else elapsed, "elapsed"))
    rows = encoding.to_come(len(times), given)
    if len(rows) == 1:
        rows = rows[np.zeros(len(times), int)]
    if len(times) not in (1, len(rows)) or not (len(times) and 0 <= times.min() <= times.max() < np.inf):
        raise InputError(f"elapsed must be a time of at least 0, or one for each of {len(rows)} rows.")
    chain = fitted.model.transitions.chain_to_come(fitted.params, replace(rows, elapsed=times + np.zeros(len(rows))))
    if chain.kinds is None:
        return np.repeat(chain.transition[None], len(rows), axis=0)
    return np.moveaxis(chain.transition, 2, 0)[chain.kinds]


def duration_probabilities(self: Estimator, longest: int) -> Array:
    """Compute the distribution of the length of a stay, at the means of any covariates.

    Parameters
    ----------
    longest : int

    Returns
    -------
    array, states x lengths
        The probabilities that a stay lasts 1, 2, ... steps. In continuous time, that it ends in that unit of time.
    """
    fitted = self._fitted
    longest = limits.count("longest", longest, fitted.model.n_components, most=limits.MOST_HORIZON)
    return fitted.model.transitions.duration_probabilities(fitted.params, longest)
