"""The fit of a mixture with many components of many columns.

It starts from a mended k-means fit. If it has too many parameters for standard errors, it takes rough steps, and stops
once they gain little beside what chance alone gives so many parameters.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from emkit.arrays import Params
from emkit.data import Rows
from emkit.engine import Problem, Result, SearchBudget, Settings
from emkit.engine.search import search
from emkit.families.abilities import RoughEStep
from emkit.families.gaussian.degeneracy import HANDFUL
from emkit.inference.local_likelihood import MOST_PARAMETERS
from emkit.kernels.posterior import Outputs
from emkit.models.codebook.effort import FEW_STEPS, SmallGainRule, best_partition, is_large
lazy from emkit.models.mixture.model import Mixture, MixtureStats

_MOST_REPAIRS = 3  # Of a fit that has collapsed.
_FEWEST_ROWS = 4.0  # A smaller component is likely to collapse.
_REMOTE = 30.0  # Times the usual squared distance from a centre.
_LEAST_GAIN = 1e-2  # For each parameter. By chance, each gains about 0.5 in all.


def suits(model: Mixture, family: RoughEStep, problem: Problem) -> bool:
    data = problem.data
    if data.sparse:
        return True
    if not is_large(data, model.n_components) or data.labels is not None:
        return False
    log_weights = np.zeros(model.weights.size)
    return family.rough_expectation(model.provisional, log_weights, model.hard, data[:1]) is not None


def search_large(
    model: Mixture, family: RoughEStep, problem: Problem, settings: Settings, budget: SearchBudget, given: Params,
    rng: np.random.Generator,
) -> Result:  # fmt: skip
    data = problem.data
    start = given if len(given) == len(model.parameters) else _start(model, family, data, budget, rng)
    if settings.tol is None and settings.own_rule is None and problem.space.size > MOST_PARAMETERS:
        settings = replace(settings, own_rule=SmallGainRule(_LEAST_GAIN * problem.space.size))
    is_rough = isinstance(settings.own_rule, SmallGainRule) and settings.max_iter > FEW_STEPS
    is_rough = is_rough and not (problem.full_data or data.sparse) and data.penalties is None

    def run(start: Params, settings: Settings) -> Result:
        if not is_rough:
            return search(problem, settings, budget, start, rng)
        rough = problem.on(data, partial(_rough_e_step, model, family))
        rough.must_ascend = False
        result = search(rough, settings, budget, start, rng)
        problem.n_passes += rough.n_passes
        params = result.state.params
        ordered = None if given else model.permuted(params, model.stable_order(params))
        state = problem.evaluate(ordered or params)
        return replace(result, state=state, history=np.r_[result.history[:-1], state.objective])

    first = result = run(start | given, settings)
    for n_repairs in range(_MOST_REPAIRS + 1):
        if not model.spurious(result.state.params, result.state.stats, data):
            return replace(result, n_starts=first.n_starts + n_repairs)
        if given or n_repairs == _MOST_REPAIRS or not result.converged or data.sparse:
            break
        result = run(_repaired(model, result.state.params, data, rng), replace(settings, checkpoint=None))
    return first


def _start(model: Mixture, family: RoughEStep, data: Rows, budget: SearchBudget, rng: np.random.Generator) -> Params:
    """Empty, if the usual search has to find one. A few remote rows get one component between them."""
    k = model.n_components
    partition_of = partial(best_partition, share_units=model.features_share_units, fewest=_FEWEST_ROWS)
    points = family.for_codebook(data)
    if (found := partition_of(points, k, budget, rng, model.n_jobs)) is None:
        return {}
    counted = data.weight_of_each > 0
    is_far = found.distances > _REMOTE * np.median(found.distances[counted])
    remote = counted & (is_far | (found.counts < _FEWEST_ROWS)[found.labels])
    labels = found.labels
    if k > 2 and 2 <= remote.sum() <= counted.sum() / 100:
        others = partition_of(points.weighted(data.weight_of_each * ~remote), k - 1, budget, rng, model.n_jobs)
        labels = labels if others is None else np.where(remote, k - 1, others.labels)
    return model.from_partition(data, labels.astype(np.int64))


def _repaired(model: Mixture, params: Params, data: Rows, rng: np.random.Generator) -> Params:
    """A start in which the smallest components pool their rows, and those that this frees halve the largest."""
    model.fill(params, data, Outputs(best=(labels := np.empty(len(data), np.int64))))
    sizes = np.bincount(labels, data.weight_of_each > 0, model.n_components)
    order = np.argsort(sizes, kind="stable")
    n_small = np.clip(np.count_nonzero(sizes < min(HANDFUL, sizes.mean() / 5)), 2, len(order) // 2)
    labels[np.isin(labels, order[:n_small])] = order[0]
    for freed, largest in zip(order[1:n_small], order[::-1], strict=False):
        own = np.flatnonzero(labels == largest)
        features = model.features(data[own])[0]
        along = features @ (features[rng.integers(len(own))] - features.mean(axis=0))
        labels[own[np.argsort(along)[: len(own) // 2]]] = freed
    return model.from_partition(data, labels)


def _rough_e_step(model: Mixture, family: RoughEStep, params: Params, data: Rows) -> tuple[MixtureStats, float]:
    expect = family.rough_expectation(params, model.log_weights(params), model.hard, data)
    assert expect is not None
    return model.fused_e_step(expect, data)
