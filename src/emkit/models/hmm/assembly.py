"""From an HMM's settings to its model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Array, Params
from emkit.encoding import covariates
from emkit.errors import InputError
from emkit.models.components.estimation import family_params
from emkit.models.hmm import emissions, layout
from emkit.models.hmm.encoding import ChainEncoding
from emkit.models.hmm.model import HiddenMarkov
from emkit.models.hmm.semi_markov import HiddenSemiMarkov
from emkit.models.hmm.transitions.base import Transitions
from emkit.models.hmm.transitions.constant import ConstantTransitions, StationaryTransitions
from emkit.models.hmm.transitions.continuous import Clock, ConstantRates, ProportionalRates
from emkit.models.hmm.transitions.covariates import LogitTransitions
from emkit.models.hmm.transitions.durations import NegativeBinomialStays
from emkit.parameters import Simplex, Space


def build(encoding: ChainEncoding, known: Mapping[str, Any]) -> HiddenMarkov:
    k = layout.n_states(known["n_components"])
    family = encoding.bound(k, known)
    given = layout.without_diagonal(family_params(known["fixed"], family, "fixed"), "fixed")
    allowed = layout.allowed_moves(known, encoding.label_names)
    word = _word_for_initial(known, allowed)
    transitions = _transitions(encoding, known, allowed, steady=word == "stationary")
    absorbing = ~allowed.any(axis=1)
    recordings = emissions.recordings(encoding, known, absorbing)

    fixed = _ruled_out(known["start"], k, transitions.stationary) if transitions.homogeneous else {}
    if transitions.homogeneous and known["moves"] is not None:
        laid_out = np.where(allowed | np.eye(k, dtype=bool), np.nan, 0)
        fixed["transition"] = np.fmin(laid_out, fixed.get("transition", np.nan))
    if word in (None, "uniform"):
        fixed["initial"] = np.full(k, 1 / k) if word else known["initial"]
    elif known["exact_absorption"] and not absorbing.all():
        fixed["initial"] = np.where(absorbing, 0, np.nan)
    if recordings is not None:
        fixed["probabilities"] = np.where(recordings, np.nan, 0)[:, None]
    elif known["exact_absorption"]:
        fixed |= emissions.unused(family, absorbing)
    for name, values in given.items():
        both = np.size(values) == np.size(own := fixed.get(name, "")) > 1
        fixed[name] = np.fmin(own, np.array(values, float).reshape(np.shape(own))) if both else values

    kind = HiddenSemiMarkov if isinstance(transitions, NegativeBinomialStays) else HiddenMarkov
    model = kind(family, transitions, fixed=fixed, recordings=recordings, n_jobs=settings.jobs(known["n_jobs"]))
    if transitions.stationary and (transient := np.flatnonzero(transitions.loosest().initial < 1e-50)).size:
        raise InputError(
            f"The chain leaves state {transient[0]} for good, so with initial='stationary' it is never in it."
        )
    return model


def _word_for_initial(known: Mapping[str, Any], allowed: Array) -> str | None:
    """None for probabilities. An autoregression starts as in Hamilton's model, if its chain lets it."""
    if not isinstance(known["initial"], str):
        return None
    word = settings.choice("initial, as a word,", known["initial"], ("auto", "estimated", "stationary", "uniform"))
    is_markov = not (known["continuous_time"] or known["transition_formula"] is not None or layout.has_durations(known))
    if word == "stationary" and not is_markov:
        raise InputError(
            "initial='stationary' is for one transition matrix, without transition_formula, continuous_time or "
            "durations. Use 'estimated', 'uniform' or probabilities."
        )
    if word != "auto":
        return word
    is_ergodic = is_markov and allowed.sum() == allowed.size - len(allowed) and "initial" not in (known["fixed"] or {})
    return "stationary" if is_ergodic and layout.is_autoregressive(known) else "estimated"


def _transitions(encoding: ChainEncoding, known: Mapping[str, Any], allowed: Array, steady: bool) -> Transitions:
    k = len(allowed)
    pseudocount = settings.is_given(known["prior"]) / k
    predictors = encoding.transition_predictors if k > 1 else None
    if encoding.interval is not None:
        clock = Clock(encoding.interval, bool(known["exact_absorption"]))
        if predictors is None:
            return ConstantRates(allowed, pseudocount, clock)
        return ProportionalRates(allowed, pseudocount, clock, predictors, covariates.ridge(known))
    if predictors is not None:
        return LogitTransitions(allowed, pseudocount, predictors, covariates.ridge(known))
    if k > 1 and layout.has_durations(known):
        return NegativeBinomialStays(allowed, pseudocount)
    return (StationaryTransitions if steady else ConstantTransitions)(k, pseudocount)


def _ruled_out(start: Any, k: int, steady: bool) -> Params:
    """Zeros among the starting transitions lay out the model, and so then do those among the first states."""
    space = Space({"initial": Simplex(k), "transition": Simplex((k, k))})
    names = ["transition"] if steady else ["initial", "transition"]
    given = space.read_valid(
        {name: start[name] for name in names if isinstance(start, Mapping) and name in start}, "start"
    )
    laid_out = "transition" in given and not given["transition"].all()
    return {name: np.where(values == 0, 0, np.nan) for name, values in given.items()} if laid_out else {}
