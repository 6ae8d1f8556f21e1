"""The search of a model with one class, whose variances can have several maxima if the groups are few."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice

import numpy as np

from emkit.arrays import Params
from emkit.engine import Problem, Result, SearchBudget, Settings
from emkit.engine.loop import begin, finish
from emkit.engine.run import EMRun
from emkit.engine.stopping import GainLeftRule
from emkit.models.mixed import findings
from emkit.models.mixed.likelihoods.family import RandomEffects
from emkit.models.mixed.likelihoods.subjects import visits_of

_FEW_GROUPS = 12
_MANY_GROUPS = 200
_MOST_WORK = 2e6  # Of a pass that is repeated unasked.
_FURTHER_STARTS = 3
_SAME = 1e-3  # In log-likelihood.
_LONGEST_TRIAL = 50


def from_several_starts(
    family: RandomEffects,
    problem: Problem,
    settings: Settings,
    budget: SearchBudget,
    usual: Params,
    rng: np.random.Generator,
) -> Result:
    """Run from the `usual` start. Then try others roughly, and go on from any that is higher."""
    best = finish(begin(problem, usual), settings)
    if not best.converged or not family.variances.n_effects or not family.ties.blocks:
        return best
    if budget.n_init is None:
        rng = np.random.default_rng(0)  # A plain regression should not depend on a seed.
    n_further = budget.n_init - 1 if budget.n_init else _FURTHER_STARTS * _is_doubtful(family, problem, best)
    settings = replace(settings, callback=None, checkpoint=None)
    roughly = replace(settings, own_rule=GainLeftRule(_SAME / 10), max_iter=min(settings.max_iter, _LONGEST_TRIAL))
    n_best = 1
    for variances in islice(_variances(family, rng), n_further):
        if (start := problem.attempt(problem.space.impose(usual | variances))) is None:
            continue
        run = EMRun(problem, start)
        lead = finish(run, roughly).state.objective - best.state.objective
        n_best += abs(lead) <= _SAME
        if not lead > _SAME:
            continue
        other = finish(run, settings)
        if other.converged and problem.model.collapse(other.state.params, other.state.stats, problem.data) is None:
            best = other
            n_best = 1
    return replace(best, n_starts=1 + n_further, n_best=n_best)


def _is_doubtful(family: RandomEffects, problem: Problem, result: Result) -> bool:
    if problem.full_data or family.work_per_row * len(problem.data) > _MOST_WORK:
        return False
    n_groups = min(groups.max() + 1 for groups in family.group_numbers(visits_of(problem.data)))
    is_singular = n_groups <= _MANY_GROUPS and any(findings.singularities(family, result.state.params))
    return bool(is_singular or n_groups <= _FEW_GROUPS)


def _variances(family: RandomEffects, rng: np.random.Generator) -> Iterator[Params]:
    """The groups take nearly all the variance, then none of it, and then shares at random."""
    variances = family.variances
    size = variances.blocks.basis.shape[1]
    for turn in count():
        root = np.eye(size)
        if turn >= 2:
            root = rng.normal(size=(size, size)) * 10 ** rng.uniform(-1.5, 0.5, size)
        components = variances.blocks.vectors(root @ root.T) * (0 if turn == 1 else 3)
        components[variances.n_random :] = 1 if turn == 1 else 0.01
        yield variances.params(components[None])
