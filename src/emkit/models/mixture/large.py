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
from emkit.inference.local_likelihood import MOST_PARAMETERS
from emkit.models.codebook.effort import SmallGainRule, best_partition, is_large
lazy from emkit.models.mixture.model import Mixture, MixtureStats

_FEWEST_ROWS = 4.0  # A smaller component is likely to collapse.
_LEAST_GAIN = 1e-2  # For each parameter. By chance, each gains about 0.5 in all.


def suits(model: Mixture, family: RoughEStep, problem: Problem) -> bool:
    data = problem.data
    if not is_large(data, model.n_components) or data.labels is not None:
        return False
    log_weights = np.zeros(model.weights.size)
    return family.rough_expectation(model.provisional, log_weights, model.hard, data[:1]) is not None


def search_large(
    model: Mixture, family: RoughEStep, problem: Problem, settings: Settings, budget: SearchBudget, given: Params,
    rng: np.random.Generator,
) -> Result:  # fmt: skip
    start = given if len(given) == len(model.parameters) else _start(model, problem.data, budget, rng) | given
    is_loose = settings.tol is None and settings.own_rule is None and problem.space.size > MOST_PARAMETERS
    if is_loose:
        settings = replace(settings, own_rule=SmallGainRule(_LEAST_GAIN * problem.space.size))
    if not is_loose or problem.full_data or problem.data.penalties is not None or settings.max_iter == 0:
        return search(problem, settings, budget, start, rng)
    rough = problem.on(problem.data, partial(_rough_e_step, model, family))
    rough.must_ascend = False
    result = search(rough, settings, budget, start, rng)
    problem.n_passes += rough.n_passes
    params = result.state.params
    ordered = None if given else model.permuted(params, model.stable_order(params))
    state = problem.evaluate(ordered or params)
    return replace(result, state=state, history=np.r_[result.history[:-1], state.objective])


def _start(model: Mixture, data: Rows, budget: SearchBudget, rng: np.random.Generator) -> Params:
    """Empty, if the usual search has to find one."""
    found = best_partition(
        data, model.n_components, model.features_share_units, _FEWEST_ROWS, budget, rng, model.n_jobs
    )
    return {} if found is None else model.from_partition(data, found[1])


def _rough_e_step(model: Mixture, family: RoughEStep, params: Params, data: Rows) -> tuple[MixtureStats, float]:
    expect = family.rough_expectation(params, model.log_weights(params), model.hard, data)
    assert expect is not None
    return model.fused_e_step(expect, data)
