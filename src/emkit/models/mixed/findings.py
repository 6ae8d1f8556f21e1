"""What may be wrong with a mixed model's fit, in words."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from emkit.arrays import Params
from emkit.engine import Problem, State
from emkit.errors import InputError
from emkit.fitting import Place
from emkit.inference.verdict import Diagnosis, listing
from emkit.models.components.strays import smallest_component
from emkit.models.mixed.likelihoods.family import RandomEffects
from emkit.models.mixed.likelihoods.generalised import DECISIVE, MOST_NODES, MOST_NODES_EACH, GeneralisedMixed
from emkit.models.mixed.likelihoods.subjects import visits_of
lazy from emkit.models.mixed.model import GrowthMixture

_ENOUGH_GROUPS = 5
_FAR = 20.0  # In log-density: over six standard deviations.
_QUADRATURE_ERROR = 0.005
_MOST_ROUNDING = 0.03  # Of a variance, in standard errors.


def singularities(family: RandomEffects, params: Params) -> Iterator[str]:
    """Each variance that is estimated as zero, and each set of effects with a perfect correlation."""
    for name in family.variances.names:
        constraint = family.parameters[name]
        on_edge = constraint.on_edge(params[name]) & constraint.free & constraint.distinct
        for c in np.flatnonzero(on_edge.reshape(len(on_edge), -1).any(axis=1)):
            where = f" in component {c}" if name in family.free and family.n_components > 1 else ""
            if (factor := family.variances.factors.get(name)) is None:
                yield f"the counts{where} have no dispersion beyond the Poisson's"
                continue
            for block in factor.blocks:
                effects = np.array(factor.effects[block])
                own = on_edge[c, block, block]
                between = f"between the groups of {factor.name}{where}"
                if own.diagonal().any():
                    yield f"the variance of {' and '.join(effects[own.diagonal()])} is zero {between}"
                elif own.any() and len(effects) == 2:
                    yield f"{' and '.join(effects)} are perfectly correlated {between}"
                elif own.any():
                    yield f"some combination of {len(effects)} effects does not vary {between}"


def require_digits(family: RandomEffects, params: Params, n_groups: Mapping[str, float]) -> None:
    """The covariance is that of the effects at zero. Far from the data, its digits cannot hold what they tell."""
    for name, coarseness in family.coarseness(params).items():
        factor = family.variances.factors[name]
        if coarseness * math.sqrt(n_groups[factor.name] / 2) <= _MOST_ROUNDING:
            continue
        directions = factor.to_standard / np.linalg.norm(factor.to_standard, axis=0)
        likeness = np.abs(np.triu(directions.T @ directions, 1))
        is_intercept = np.array(factor.effects) == "Intercept"
        to_intercept = (likeness + likeness.T) @ is_intercept
        column = factor.effects[(to_intercept if to_intercept.max() > 0.99 else likeness.max(axis=0)).argmax()]
        raise InputError(
            f"{column!r} is so far from zero, beside its spread, that the covariance of the effects of {factor.name} "
            "is lost to rounding. Subtract its offset, such as its first value or its mean."
        )


def runaway_variance(family: RandomEffects, params: Params) -> Diagnosis | None:
    variances = family.variances.covariances(family.components(params)).diagonal(0, 1, 2)
    if family.name != "binomial" or variances.max(initial=0) < DECISIVE**2:
        return None
    reason = (
        f"The log-odds have an sd of over {DECISIVE} between subjects, so a subject's responses hardly ever differ."
    )
    return Diagnosis("boundary", reason, "The estimates mean only a direction. Fit one row for each subject instead.")


def stray_subjects(model: GrowthMixture, problem: Problem, state: State, place: Place) -> Diagnosis | None:
    """A few subjects that have a class to themselves, and are far from every other."""
    if (smallest := smallest_component(state.stats.counts)) is None or problem.data.labels is not None:
        return None
    joint = model.log_joint(state.params, problem.data)
    own = np.flatnonzero((joint.argmax(axis=1) == smallest) & (problem.data.weight_of_each > 0))
    leads = joint[own, smallest] - np.delete(joint[own], smallest, axis=1).max(axis=1)
    if not len(own) or (len(own) > 1 and leads.min() < _FAR):
        return None
    rows = listing([place(row) for row in visits_of(problem.data).firsts[own].tolist()])
    subjects = "the subject of" if len(own) == 1 else "the subjects of"
    reason = f"Component {smallest} holds {subjects} {rows} and nothing else."
    return Diagnosis("boundary", reason, "Check their responses. If they are outliers, remove them.")


def few_groups(family: RandomEffects, problem: Problem) -> Iterator[str]:
    visits = visits_of(problem.data)
    for factor, groups in zip(family.design.factors, family.group_numbers(visits), strict=True):
        count = len(np.unique(groups[visits.observed]))
        if factor.effects and count < _ENOUGH_GROUPS and problem.data.weights is None:
            yield (
                f"With only {count} groups of {factor.name}, the variance between them is poorly known, and its "
                "interval cannot be trusted. Fixed effects for them may serve better."
            )


class Coarseness(NamedTuple):
    n_nodes: int
    """Of a finer rule."""
    error: float
    """What that changes in the log-likelihood."""


def coarse_quadrature(model: GrowthMixture, problem: Problem, state: State) -> Coarseness | None:
    family = model.family
    if not isinstance(family, GeneralisedMixed) or not family.variances.n_effects:
        return None
    n_nodes = min(family.n_nodes + max(family.n_nodes * 2 // 3, 4), MOST_NODES_EACH)
    if n_nodes == family.n_nodes or n_nodes**family.variances.n_effects > MOST_NODES:
        return None
    finer = model.with_family_settings(n_nodes=n_nodes)
    error = abs(problem.total(partial(finer.log_likelihood, state.params)) - state.log_likelihood)
    return Coarseness(n_nodes, error) if error > _QUADRATURE_ERROR + 1e-6 * problem.n else None
