"""Going on from an earlier fit, to data that may have changed.

EM alone would never find a use again for a component that the earlier data had no need of. So a short search runs
beside it, and what that finds takes over only if it is better by as much as a component costs.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from emkit.arrays import Params
from emkit.engine import PartitionedModel, Problem, Result
from emkit.engine.escapes import handicap
from emkit.errors import FitError
from emkit.fitting.abilities import as_ready_made
from emkit.fitting.driver import FitOptions
from emkit.parameters import Simplex

_LEAST_PROBABILITY = 1e-4
_SHORT_SEARCH = 0.35


def warm_start(problem: Problem, options: FitOptions, earlier: Params, reached: float) -> Params:
    """The start for a fit that continues from `earlier`, whose objective on its own data was `reached`."""
    if set(earlier) != set(problem.space.constraints):
        return earlier
    model = problem.model
    state = problem.attempt(start := problem.space.impose(earlier))
    if state is not None and math.isclose(state.objective, reached, rel_tol=1e-9):  # The data are the same.
        return start
    for name, constraint in problem.space.constraints.items():
        if isinstance(constraint, Simplex) and start[name].min() < 1e-3 * _LEAST_PROBABILITY:
            start[name] = constraint.impose(np.maximum(start[name], _LEAST_PROBABILITY))
    has_order = isinstance(model, PartitionedModel) and model.n_components > 1 and model.defines("align")
    if has_order and options.budget.n_init is None:
        with suppress(FitError):
            return _better_of_search(problem, options, start)
    return start


def _better_of_search(problem: Problem, options: FitOptions, start: Params) -> Params:
    model = problem.model
    assert isinstance(model, PartitionedModel)
    search = as_ready_made(model).search
    unwatched = replace(options.settings, callback=None, checkpoint=None)
    continued = search(problem, unwatched, options.budget, start, options.rng)
    if not continued.converged:
        return start
    fresh = search(problem, unwatched, replace(options.budget, share=_SHORT_SEARCH), {}, options.rng)
    cost = problem.space.size / model.n_components * math.log(max(problem.n, 2)) / 2  # As BIC counts it.
    wins = _merit(problem, fresh) > _merit(problem, continued) + cost
    best = (fresh if wins else continued).state.params
    aligned = model.align(best, start)
    # A new group can drag the nearest component away, and leave its rows to another.
    has_moved = not np.allclose(problem.space.flatten(aligned), problem.space.flatten(best), atol=0)
    return aligned if wins or has_moved else start


def _merit(problem: Problem, result: Result) -> float:
    state = result.state
    is_sound = not problem.model.spurious(state.params, state.stats, problem.data)
    return state.objective - handicap(problem, state) if is_sound else -math.inf
