"""From the settings of a mixed model to its model and its start, and the designs that it refuses."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.data.formulas.dialect import in_python
from emkit.data.formulas.random_terms import MixedFormulas
from emkit.encoding import Observations
from emkit.errors import CannotFitError, InputError
from emkit.fitting import Fitted
from emkit.models.components import estimation
from emkit.models.mixed.encoding import MixedEncoding, labels_of_subjects, response_for
from emkit.models.mixed.likelihoods.crossed import CrossedMixed
from emkit.models.mixed.likelihoods.family import RandomEffects
from emkit.models.mixed.likelihoods.generalised import MOST_NODES, MOST_NODES_EACH
from emkit.models.mixed.likelihoods.responses import Counts
from emkit.models.mixed.likelihoods.subjects import Visits, visits_of
from emkit.models.mixed.likelihoods.variances import Factor
from emkit.models.mixed.model import GrowthMixture, RestrictedLikelihood
from emkit.models.mixture.weights import Gate
from emkit.parameters import as_numbers

FittedMixed = Fitted[GrowthMixture, MixedEncoding]

MOST_EFFECTS = 20
_USUAL_NODES = (1, 24, 11, 7, 5, 3, 3)  # By the number of effects. With more, it is Laplace's one.


def require_possible(parsed: MixedFormulas, known: Mapping[str, Any]) -> None:
    """Settings that do not go together, whatever the data."""
    k = estimation.size(known["n_components"])
    has_counts = isinstance(response_for(known["family"]), Counts)
    if settings.switch("reml", known["reml"]) and (k > 1 or has_counts):
        raise InputError("reml=True is for a Gaussian response in one component. Use maximum likelihood.")
    if len(parsed.groupings) == 1:
        return
    names = [":".join(columns) for columns in parsed.groupings]
    if k > 1:
        raise CannotFitError(f"A component holds whole subjects, so it needs one grouping factor, and not {names}.")
    if has_counts:
        raise InputError(f"A binomial or count response may have one grouping factor, but the formula has {names}.")
    if any(term.role is None for term in parsed.terms):
        raise InputError("A term such as (0 | subject) only names the subjects, and so must be the only grouping.")


def build(encoding: MixedEncoding, known: Mapping[str, Any]) -> GrowthMixture:
    require_possible(encoding.parsed, known)
    k = known["n_components"]
    n_effects = sum(len(factor.effects) for factor in encoding.mixed_design.factors)
    if n_effects > MOST_EFFECTS:
        raise InputError(f"The random terms have {n_effects:,} effects in all, and the limit is {MOST_EFFECTS}.")
    _require_distinct_effects(encoding)
    predictors = encoding.design.predictors
    terms = [*dict.fromkeys(predictors["experts"].labels + predictors["experts"].names)]
    shared = _among(terms, known["shared"], "shared")
    free = _among(encoding.likelihood().variances.names, known["free"], "free")
    family = encoding.likelihood(shared, free, _n_nodes(known["n_nodes"], n_effects)).bound(k, [encoding.column])
    if k > 1 and family.parameters["coefficients"].distinct[1:].sum() == 0 and not free:
        raise InputError("With every term shared and no variance free, the components could not differ.")
    return (RestrictedLikelihood if known["reml"] else GrowthMixture)(
        family,
        fixed=for_each_component(known["fixed"], family, "fixed"),
        weights=Gate((k,), predictors["gate"]) if "gate" in predictors and k > 1 else None,
        n_jobs=settings.jobs(known["n_jobs"]),
    )


def _among(choices: Sequence[str], given: Any, setting: str) -> list[str]:
    asked = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(asked, list | tuple | set) or not all(isinstance(name, str) for name in asked):
        raise InputError(f"{setting} must be a list of some of {list(choices)}, but is {given!r}.")
    spelt = {name.replace(" ", ""): name for name in choices}
    found = [spelt.get(own.replace(" ", "")) or spelt.get(in_python(own).replace(" ", "")) or own for own in asked]
    if unknown := [name for name in found if name not in choices]:
        raise InputError(f"{setting} names {unknown[0]!r}, but what can be {setting} is {list(choices)}.")
    return found


def _n_nodes(given: Any, n_effects: int) -> int:
    if settings.is_auto(given):
        return _USUAL_NODES[n_effects] if n_effects < len(_USUAL_NODES) else 1
    n_nodes = settings.whole("n_nodes, unless 'auto',", given, 1, MOST_NODES_EACH)
    if (total := n_nodes**n_effects) > MOST_NODES:
        raise InputError(f"n_nodes={n_nodes} for {n_effects} effects is {total:,} in all; the limit is {MOST_NODES:,}.")
    return n_nodes


def for_each_component(given: Any, family: RandomEffects, setting: str) -> Params:
    """A variance may be given once for all the components."""
    params = estimation.family_params(given, family, setting)
    for name in params.keys() & family.variances.names:
        value = as_numbers(params[name], f"{setting}[{name!r}]")
        shape = family.parameters[name].shape
        if value.size == np.prod(shape[1:]) and value.ndim < len(shape):
            params[name] = np.broadcast_to(value.reshape(shape[1:]), shape)
    return params


def start(fitted: FittedMixed, data: Rows, observed: Observations) -> Params:
    """One component has a whole start, from which its search begins."""
    model = fitted.model
    setting = fitted.settings["start"]
    given = for_each_component(estimation.start_params(setting, model.family), model.family, "start")
    given = fitted.space.read_valid(given, "start")
    if model.n_components == 1:
        return model.provisional | given
    if not isinstance(setting, Mapping | None):
        labels = observed.start_labels(setting, model.n_components)
        return model.from_partition(data, labels_of_subjects(labels, visits_of(data), observed.table))
    return model.completed(given, data) if "coefficients" in given else given


def _require_distinct_effects(encoding: MixedEncoding) -> None:
    for factor in encoding.mixed_design.factors:
        if repeated := [name for name in factor.effects if factor.effects.count(name) > 1]:
            raise InputError(
                f"The groups of {factor.name} have the random effect {repeated[0]!r} twice. A term has an intercept "
                f"unless it begins with 0, as in (1 | {factor.name}) + (0 + t | {factor.name})."
            )
        as_fixed = {factor.name, f"C({factor.name})"} & set(encoding.design.predictors["experts"].labels)
        if as_fixed and factor.name in encoding.design.levels and "Intercept" in factor.effects:
            raise InputError(f"Each group of {factor.name} has a fixed level, and so cannot have a random one too.")
    for term in encoding.parsed.terms:
        for name, others in encoding.design.predictors[term.role].collinearity() if term.role else ():
            cause = f"follows from {others}" if others else "is constant"
            raise InputError(f"The random effect {name!r} {cause}, and so has no variance of its own. Leave it out.")


def check(fitted: FittedMixed, data: Rows) -> None:
    """Refuse a design in which the variances cannot be told apart."""
    family = fitted.model.family
    visits = visits_of(data)
    if isinstance(family, CrossedMixed):
        family.pattern(data)  # It refuses too many crossed groups.
    if fitted.settings["max_iter"] == 0:
        return
    residual = family.variances.residual
    is_binary = family.name == "binomial" and visits.known(visits.trials).max() == 1
    has_noise = is_binary or (residual is not None and family.parameters[residual.name].size > 0)
    kept = visits.observed if data.weights is None else visits.observed & visits.repeated(data.weights > 0)
    at = slice(None) if kept.all() else kept
    numbers = [own[at] for own in family.group_numbers(visits)]
    factors = family.design.factors
    predictors = np.split(visits.Z[:, at], np.cumsum([len(factor.effects) for factor in factors])[:-1])
    for factor, groups, Z in zip(factors, numbers, predictors, strict=True):
        sizes = np.bincount(groups)
        _require_groups(factor, sizes, has_noise, family.n_components)
        _require_varying(factor, groups, sizes, Z)
    for (first, of_first), (second, of_second) in combinations(zip(factors, numbers, strict=True), 2):
        if set(first.effects) & set(second.effects) and _nested(of_first, of_second) and _nested(of_second, of_first):
            raise InputError(f"{first.name} and {second.name} mark the same groups. Leave one of them out.")
    _require_both_outcomes(fitted, visits, kept)


def _require_groups(factor: Factor, sizes: Array, has_noise: bool, k: int) -> None:
    if (n_groups := np.count_nonzero(sizes)) < 2:
        raise InputError(
            f"{factor.name} has a single group, and a variance between groups needs more. Check that column."
        )
    if n_groups < k:
        raise CannotFitError(f"{k} components need as many subjects, but {factor.name} has {n_groups}.")
    if has_noise and factor.effects and sizes.max() == 1:
        raise InputError(
            f"Every group of {factor.name} has one row, so its random effect cannot be told from the noise. "
            "The data need a row for each visit, with the subject repeated."
        )
    if has_noise and sizes.max() <= len(factor.effects):
        raise InputError(
            f"No group of {factor.name} has more than {sizes.max()} rows, which its {len(factor.effects)} random "
            "effects would fit exactly. Use fewer of them."
        )


def _require_varying(factor: Factor, groups: Array, sizes: Array, Z: Array) -> None:
    for name, predictor in zip(factor.effects, factor.to_standard.T @ Z, strict=True):
        if name != "Intercept":
            means = np.bincount(groups, predictor) / np.maximum(sizes, 1)
            if np.abs(predictor - means[groups]).max() <= 1e-11 * np.abs(predictor).max():
                raise InputError(
                    f"{name!r} is constant within each group of {factor.name}, so no group has a slope on it. "
                    "Keep it among the fixed effects, and take it out of the random term."
                )


def _nested(inner: Array, outer: Array) -> bool:
    owners = np.zeros(inner.max() + 1, int)
    owners[inner] = outer
    return bool((owners[inner] == outer).all())


def _require_both_outcomes(fitted: FittedMixed, visits: Visits, kept: Array) -> None:
    response = fitted.encoding.response
    y = visits.y[kept]
    has_no_failure = response.name == "binomial" and (y == visits.trials[kept]).all()
    name = fitted.encoding.column.name
    if isinstance(response, Counts) and (has_no_failure or not y.any()):
        raise InputError(f"The response {name!r} has one outcome in every row: nothing varies.")
    if response.name == "binomial" and fitted.model.family.ties.blocks:
        successes, trials = (visits.sums(np.where(kept, own, 0)) for own in (visits.y, visits.trials))
        if ((successes == 0) | (successes == trials)).all():
            raise InputError(
                f"The response {name!r} never changes within a subject, so the variance between subjects is infinite. "
                "Fit a plain regression to one row of each."
            )
