"""The settings that lay a chain out: which of them go together, and which moves and errors they allow."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array
from emkit.data.formulas import Formulas
from emkit.encoding import covariates, planning
from emkit.errors import CannotFitError, InputError
from emkit.parameters import as_numbers

ROLE = "transition_formula"
"""That of the transitions' predictors, among those of all the formulas."""

_CLASHES = {
    ("continuous_time", "ar_order"): "A lag is a whole step, and in continuous time there are none.",
    ("continuous_time", "durations"): "A duration counts steps, and in continuous time there are none.",
    ("durations", "transition_formula"): "Each says in its own way when a stay ends.",
}


def n_states(n_components: Any) -> int:
    return settings.whole("n_components", n_components, 1, limits.MOST_STATES)


def is_autoregressive(known: Mapping[str, Any]) -> bool:
    return settings.whole("ar_order", known["ar_order"], 0, limits.MOST_LAGS) > 0 or known["hold_back"] is not None


def has_durations(known: Mapping[str, Any]) -> bool:
    return settings.choice("durations", known["durations"], ("geometric", "negative_binomial")) != "geometric"


def require_compatible(known: Mapping[str, Any]) -> None:
    n_states(known["n_components"])
    settings.choice("ar_form", known["ar_form"], ("intercept", "mean"))
    asked = {
        "continuous_time": settings.switch("continuous_time", known["continuous_time"]),
        "ar_order": is_autoregressive(known),
        "durations": has_durations(known),
        "transition_formula": known["transition_formula"] is not None,
    }
    for (first, second), reason in _CLASHES.items():
        if asked[first] and asked[second]:
            raise InputError(f"{first} and {second} do not go together. {reason}")
    if settings.switch("exact_absorption", known["exact_absorption"]) and not asked["continuous_time"]:
        raise InputError("exact_absorption is for a model with continuous_time=True.")
    if known["formula"] is None and known["shared"] is not None and not asked["ar_order"]:
        raise InputError("shared and ridge are for the coefficients of a formula, and this model has none.")
    if known["formula"] is None and covariates.ridge(known) and not asked["transition_formula"]:
        raise InputError("shared and ridge are for the coefficients of a formula, and this model has none.")


def formulas_of(known: Mapping[str, Any], names: Sequence[str]) -> Formulas | None:
    if known["formula"] is None and known["transition_formula"] is None:
        return None
    trials = planning.trial_columns(known["family"], names)
    modelled = planning.needed_names(known["family"]) or ()
    available = [name for name in names if name not in (*trials, *modelled)]
    formulas = Formulas.parse(known["formula"], None, available, transitions=known["transition_formula"])
    if known["formula"] is None:
        return replace(formulas, of_steps=True)
    if formulas.response is None or not settings.is_auto(known["covariance_type"]):
        raise InputError("formula needs a response, as in 'y ~ x', and no covariance_type. See shared=['scales'].")
    return covariates.with_zeros(replace(formulas, of_steps=True), known["family"])


def _position(state: Any, names: Sequence[Any], k: int, setting: str, by_number: bool) -> int:
    if (spelt := str(state)) in (spellings := list(map(str, names))):
        return spellings.index(spelt)
    if state in names:
        return names.index(state)
    if by_number and spelt.isdecimal():
        if int(spelt) >= k:
            raise CannotFitError(f"{setting} names state {spelt}, but the {k} states are numbered from 0.")
        return int(spelt)
    raise InputError(f"{setting} names the state {state!r}, but the states are {list(names) or list(range(k))}.")


def pairs(known: Mapping[str, Any], setting: str, names: Sequence[Any] | None) -> Array:
    """A matrix that marks the pairs of different states which a setting lists."""
    k = n_states(known["n_components"])
    given = known[setting]
    listed = given.tolist() if isinstance(given, np.ndarray) else given
    if not (
        isinstance(listed, list | tuple) and all(isinstance(own, list | tuple) and len(own) == 2 for own in listed)
    ):
        raise InputError(
            f"{setting} must be a list of pairs of states, such as [(0, 1), (1, 2)], but is {given!r:.60}."
        )
    marked = np.zeros((k, k), bool)
    for pair in listed:
        first, second = (_position(own, names or [], k, setting, known["misclassification"] is None) for own in pair)
        if first == second:
            raise InputError(f"{setting} lists pairs of different states, but has {tuple(pair)}.")
        marked[first, second] = True
    return marked


def allowed_moves(known: Mapping[str, Any], names: Sequence[Any] | None) -> Array:
    """Those between different states that `moves` lists, and that neither start nor are fixed at zero."""
    k = n_states(known["n_components"])
    allowed = ~np.eye(k, dtype=bool) if known["moves"] is None else pairs(known, "moves", names)
    name = "transition_rates" if known["continuous_time"] else "transition"
    for setting in ("start", "fixed"):
        if isinstance(known[setting], Mapping) and name in known[setting]:
            values = as_numbers(known[setting][name], f"{setting}[{name!r}]")
            allowed &= values != 0 if values.shape == (k, k) else True  # Another shape is refused later.
    return allowed


def without_diagonal(params: Mapping[str, Any], setting: str) -> dict[str, Any]:
    """The rates may be given as a generator, whose diagonal follows from the rest."""
    if "transition_rates" not in params:
        return dict(params)
    rates = as_numbers(params["transition_rates"], f"{setting}['transition_rates']")
    if rates.ndim == 2:
        np.fill_diagonal(rates, 0)
    return {**params, "transition_rates": rates}
