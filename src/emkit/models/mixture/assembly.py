"""From the settings of a mixture, or a mixture of experts, to its model and its start."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Params
from emkit.data import Rows
from emkit.encoding import FamilyEncoding, Observations, covariates
from emkit.errors import InputError
from emkit.families import Family, NegativeBinomial, Poisson
from emkit.models.components import estimation
from emkit.models.components.estimation import FittedComponents
from emkit.models.components.noise import Box
from emkit.models.mixture.grouped import GroupedMixture
from emkit.models.mixture.model import Mixture
from emkit.models.mixture.truncated import TruncatedMixture
from emkit.models.mixture.weights import Gate
from emkit.models.survival.delayed_entry import DelayedEntryMixture
from emkit.parameters import as_numbers


def with_noise(encoding: FamilyEncoding, rows: Rows, noise: Any) -> tuple[FamilyEncoding, Rows]:
    if not settings.switch("noise", noise):
        return encoding, rows
    box = Box.around(rows)
    return replace(encoding, noise=(box.lower, box.upper)), rows


def why_no_noise(encoding: FamilyEncoding, family: Family) -> str | None:
    if any(kind.directional for j in range(len(family.columns)) for kind in family.family_of(j).kinds):
        return "noise=True is not for directions. A component with its concentration fixed at 0 does the same."
    discrete = [own for j in range(len(family.columns)) if not (own := family.family_of(j)).continuous]
    if encoding.schema.limits or not all(
        own.categorical or isinstance(own, Poisson | NegativeBinomial) for own in discrete
    ):
        return "noise=True is for continuous, categorical, Poisson and negative binomial columns without truncation."
    return (
        "noise and truncation cannot be used with a gate or with groups."
        if encoding.design or encoding.grouped
        else None
    )


def build(encoding: FamilyEncoding, family: Family, fixed: Params, known: Mapping[str, Any]) -> Mixture:
    """The family is bound, and `fixed` is in its shapes."""
    k = family.n_components
    limits = encoding.schema.limits
    if encoding.noise and (refusal := why_no_noise(encoding, family)):
        raise InputError(refusal)
    if limits and (encoding.design or encoding.grouped):
        raise InputError("noise and truncation cannot be used with a gate or with groups.")
    options: dict[str, Any] = {
        "fixed": join_noise(fixed, k, encoding.noise is not None, "fixed"),
        "hard": settings.choice("assignment", known["assignment"], ("soft", "hard")) == "hard",
        "n_jobs": settings.jobs(known["n_jobs"]),
    }
    if limits is not None:
        return TruncatedMixture(family, limits, **options)
    if encoding.design is not None and "gate" in encoding.design.predictors and k > 1:
        branching = settings.branching(known["n_components"])
        options["weights"] = Gate(branching, encoding.design.predictors["gate"], covariates.ridge(known))
    if encoding.design is not None and encoding.design.formulas.response_uses.has_entry:
        if encoding.grouped or options["hard"]:
            raise InputError("Times of entry cannot be used with groups, or with hard assignment.")
        return DelayedEntryMixture(family, **options)
    noise = None
    if encoding.noise:
        discrete = np.array([not family.family_of(j).continuous for j in range(len(family.columns))])
        noise = Box(encoding.noise[0] - discrete / 2, encoding.noise[1] + discrete / 2, discrete)
    return (GroupedMixture if encoding.grouped else Mixture)(family, noise=noise, **options)


def start(fitted: FittedComponents, rows: Rows, observed: Observations) -> Params:
    """For any family."""
    model = fitted.model
    given = estimation.start_params(fitted.settings["start"], model.family)
    return estimation.completed_start(
        fitted, join_noise(given, model.n_components, model.noisy, "start"), rows, observed
    )


def with_shares(fitted: FittedComponents, saved: Mapping[str, Any] | None = None) -> FittedComponents:
    """Under a gate, each component's share of the rows is kept: from the fit, or else from a `saved` one."""
    shares = None
    if fitted.model.gate is not None and saved is not None:
        shares = np.array(saved["shares"], float).reshape(fitted.model.n_components)
    elif fitted.model.gate is not None and fitted.result is not None:
        counts = fitted.result.attached().state.stats.counts
        shares = counts / counts.sum()
    return replace(fitted, facts={"shares": shares})


def join_noise(given: Mapping[str, Any], k: int, noisy: bool, setting: str) -> dict[str, Any]:
    """Users give the weight of the noise apart from those of the components."""
    joined = dict(given)
    if noisy and ("weights" in joined or "noise_weight" in joined):
        noise = as_numbers(joined.pop("noise_weight", np.nan), f"{setting}['noise_weight']")
        weights = as_numbers(joined.get("weights", [np.nan] * k), f"{setting}['weights']").ravel()
        if setting != "fixed" and np.isnan(noise).all():
            noise = np.maximum(1 - weights.sum(), 0.01 * (weights.sum() > 1 - 1e-9))
        if setting != "fixed" and len(weights) == k:
            weights = np.nan_to_num(weights, nan=1.0)
            weights *= (1 - noise) / weights.sum()
        joined["weights"] = np.r_[weights, noise] if len(weights) == k else weights
    return joined
