"""Where new sequences start, as the argument `initial` of the calls on data says."""

import math
from functools import partial
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Array
from emkit.engine import Problem
from emkit.errors import InputError
from emkit.models.components.estimation import FittedComponents
from emkit.parameters import Simplex, Space, as_numbers


def initial_on(fitted: FittedComponents, given: Any, problem: Problem) -> Array:
    """As `initial_for`, but several sequences that are those of the fit start where they were found to."""
    initial = initial_for(fitted, given)
    own = initial_for(fitted, "fitted")
    result = fitted.result
    if result is None or problem.n != result.n or fitted.facts["from_one_sequence"] or not settings.is_auto(given):
        return initial
    if np.allclose(initial, own, rtol=1e-12, atol=0):
        return own
    log_likelihood = problem.total(partial(fitted.model.log_likelihood, fitted.params))
    return own if math.isclose(log_likelihood, result.log_likelihood, rel_tol=1e-9) else initial


def initial_for(fitted: FittedComponents, given: Any) -> Array:
    model = fitted.model
    k = model.n_components
    if not isinstance(given, str):
        probabilities = as_numbers(given, "initial")
        if violation := Space({"initial": Simplex(k)}).violation({"initial": probabilities}):
            raise InputError(f"{violation}.")
        return probabilities / probabilities.sum()
    choice = settings.choice("initial, as a word,", given, ("auto", "fitted", "uniform", "stationary"))
    if choice == "auto" and fitted.facts["from_one_sequence"] and not model.steady:
        return model.parameters["initial"].impose(np.ones(k))
    if choice == "auto" and (n_sequences := fitted.facts["n_sequences"]) and not model.steady:
        # By the rule of succession, a state that began no sequence may yet begin the next.
        return model.parameters["initial"].impose(np.maximum(fitted.params["initial"], 1 / (n_sequences + k)))
    if choice in ("auto", "fitted"):
        return model.transitions.initial(fitted.params)
    return np.full(k, 1 / k) if choice == "uniform" else model.transitions.long_run(fitted.params)
