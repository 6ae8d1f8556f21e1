"""The settings of an HMM's emissions that a mixture does not have: lags, and errors in a recorded state."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array, Params
from emkit.encoding import FamilyEncoding, covariates, sizes
from emkit.errors import InputError
from emkit.families import Family, Gaussian
from emkit.families.autoregression import Autoregression, Lags
from emkit.families.gaussian import Structure
from emkit.families.regression.linear import MOST_COUPLED
from emkit.models.hmm import layout


def lags_of(encoding: FamilyEncoding, known: Mapping[str, Any]) -> Lags | None:
    """Before they have met the data."""
    if not layout.is_autoregressive(known):
        return None
    order = int(known["ar_order"])
    hold_back = order if known["hold_back"] is None else settings.whole("hold_back", known["hold_back"], order)
    predictors = encoding.design.predictors.get("experts") if encoding.design else None
    if type(encoding.family) is not Gaussian or any(column.censored for column in encoding.columns):
        raise InputError(
            "ar_order is for Gaussian series without intervals, and with n_mix=1. For another family, add a shifted "
            "copy of the column, and name it in formula."
        )
    if predictors is not None and (predictors.offset_at is not None or covariates.ridge(known)):
        raise InputError("With ar_order, formula takes no offset and no ridge.")
    lags = Lags(order, hold_back, len(encoding.columns), predictors, about_means=known["ar_form"] == "mean")
    k = layout.n_states(known["n_components"])
    n_coupled = lags.size * lags.n_series * (k if known["shared"] or lags.about_means else 1)
    limits.require_cells("The number of coefficients that are solved for at once", n_coupled, MOST_COUPLED)
    if lags.about_means:
        limits.require_cells(
            "In the mean form, states ** (ar_order + 1)", k ** min(order + 1, 20), limits.MOST_HISTORIES
        )
    return lags


def autoregression(encoding: FamilyEncoding, lags: Lags, k: int, known: Mapping[str, Any]) -> Family:
    assert isinstance(encoding.family, Gaussian)
    sizes.require_family(encoding.family, k, encoding.columns)
    code = Structure.named(encoding.family.covariance_type or "full").code
    if code not in ("VVV", "EEE", "VVI", "EEI"):
        raise InputError(
            f"With ar_order, covariance_type is 'full', 'tied' or 'diag', not {known['covariance_type']!r}."
        )
    given = [known["shared"]] if isinstance(known["shared"], str) else known["shared"] or []
    levels = "coefficients" if lags.predictors else "means" if lags.about_means else "intercepts"
    terms = list(dict.fromkeys(lags.predictors.labels + lags.predictors.names)) if lags.predictors else []
    choices = [levels, "ar", "scales", "covariances", *terms]
    if not isinstance(given, list | tuple | set) or not all(name in choices for name in given):
        raise InputError(f"shared must be a list of some of {choices}, but is {known['shared']!r}.")
    shared = [*given, *(["covariances"] if "scales" in given or code.startswith("E") else [])]
    return Autoregression(lags, shared, diagonal=code.endswith("I")).bound(k, encoding.columns)


def recordings(encoding: FamilyEncoding, known: Mapping[str, Any], absorbing: Array) -> Array | None:
    """If the one column records the state: whether each state may be recorded as each."""
    if known["misclassification"] is None:
        return None
    errors = layout.pairs(known, "misclassification", encoding.label_names)
    if known["exact_absorption"] and (errors[absorbing].any() or errors[:, absorbing].any()):
        raise InputError("With exact_absorption, a state that is never left cannot be in misclassification.")
    return errors | np.eye(len(errors), dtype=bool)


def unused(family: Family, states: Array) -> Params:
    """Values to hold for the parameters of these states, which emit nothing."""
    start = family.initial()
    own = (name for name, constraint in family.parameters.items() if 0 not in constraint.axes)
    return {name: np.where(states, start[name].T, np.nan).T for name in own if len(start[name]) == len(states)}
