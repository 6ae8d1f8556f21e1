"""From an HMM's settings to its model, and to the chain that new sequences follow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array, Params
from emkit.data import Rows, Table
from emkit.data.formulas import Formulas
from emkit.encoding import FamilyEncoding, covariates, planning
from emkit.engine import Problem
from emkit.errors import InputError
from emkit.models.components.estimation import FittedComponents, family_params
from emkit.models.hmm.chain import Chain, stationary
from emkit.models.hmm.model import HiddenMarkov
from emkit.models.hmm.recursions import Recursions
from emkit.parameters import Simplex, Space, as_numbers


def n_states(n_components: Any) -> int:
    return settings.whole("n_components", n_components, 1, limits.MOST_STATES)


def formulas_of(known: Mapping[str, Any], names: Sequence[str]) -> Formulas | None:
    if known["formula"] is None:
        if known["shared"] is not None or covariates.ridge(known):
            raise InputError("shared and ridge are for the coefficients of a formula, and this model has none.")
        return None
    trials = planning.trial_columns(known["family"], names)
    formulas = Formulas.parse(known["formula"], None, [name for name in names if name not in trials])
    if formulas.response is None or not settings.is_auto(known["covariance_type"]):
        raise InputError("formula needs a response, as in 'y ~ x', and no covariance_type. See shared=['scales'].")
    return covariates.with_zeros(replace(formulas, of_steps=True), known["family"])


def build(encoding: FamilyEncoding, known: Mapping[str, Any]) -> HiddenMarkov:
    k = n_states(known["n_components"])
    family = encoding.bound(k, known)
    initial = known["initial"]
    word = None
    if isinstance(initial, str):
        word = settings.choice("initial, as a word,", initial, ("estimated", "stationary", "uniform"))
    steady = word == "stationary"
    fixed = _ruled_out(known["start"], k, steady)
    if word in (None, "uniform"):
        fixed["initial"] = np.full(k, 1 / k) if word else initial
    for name, values in family_params(known["fixed"], family, "fixed").items():
        both = np.shape(values) == np.shape(fixed.get(name, "")) != ()
        fixed[name] = np.fmin(fixed[name], np.array(values, float)) if both else values
    pseudocount = settings.is_given(known["prior"]) / k
    model = HiddenMarkov(
        family, fixed=fixed, steady=steady, pseudocount=pseudocount, n_jobs=settings.jobs(known["n_jobs"])
    )
    if steady and (transient := np.flatnonzero(model.loosest_chain.initial < 1e-50)).size:
        raise InputError(
            f"The chain leaves state {transient[0]} for good, so with initial='stationary' it is never in it."
        )
    return model


def _ruled_out(start: Any, k: int, steady: bool) -> Params:
    """Zeros among the starting transitions lay out the model, and so then do those among the first states."""
    space = Space({"initial": Simplex(k), "transition": Simplex((k, k))})
    names = ["transition"] if steady else ["initial", "transition"]
    given = space.read_valid(
        {name: start[name] for name in names if isinstance(start, Mapping) and name in start}, "start"
    )
    laid_out = "transition" in given and not given["transition"].all()
    return {name: np.where(values == 0, 0, np.nan) for name, values in given.items()} if laid_out else {}


def chain_for(fitted: FittedComponents, initial: Any) -> Chain:
    """For new sequences, which start where `initial` says."""
    return Chain(_initial(fitted, initial), np.ascontiguousarray(fitted.params["transition"]))


def chain_on(fitted: FittedComponents, initial: Any, problem: Problem) -> Chain:
    """As `chain_for`, but several sequences that are those of the fit start where they were found to."""
    chain = chain_for(fitted, initial)
    own = chain_for(fitted, "fitted")
    result = fitted.result
    if result is None or problem.n != result.n or fitted.facts["from_one_sequence"] or not settings.is_auto(initial):
        return chain
    if np.allclose(chain.initial, own.initial, rtol=1e-12, atol=0):
        return own
    log_likelihood = problem.total(partial(fitted.model.log_likelihood, fitted.params, chain=own))
    return own if math.isclose(log_likelihood, result.log_likelihood, rel_tol=1e-9) else chain


def _initial(fitted: FittedComponents, given: Any) -> Array:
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
        return model.chain(fitted.params).initial
    return np.full(k, 1 / k) if choice == "uniform" else stationary(fitted.params["transition"])


def require_a_path(chain: Chain, data: Rows, table: Table) -> None:
    """Raise unless the chain's zeros leave some path through the known states."""
    if data.labels is None or (chain.initial.all() and chain.transition.all()):
        return
    blind = Recursions(lambda rows: np.zeros((len(chain.initial), len(rows))), chain, data, 1, 1)
    if (blocked := ~(blind.filtered()[1] > -1e299)).any():
        row = int(blocked.argmax())
        raise InputError(
            "The labels need a move or a first state whose probability is 0: "
            f"no path reaches state {data.labels[row]} at {table.place(row)}."
        )
