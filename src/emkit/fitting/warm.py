"""Going on from an earlier fit, to data that may have changed.

EM alone would never find a use again for a component that the earlier data had no need of. So a short search runs
beside it, and what that finds takes over only if it is better by as much as a component costs.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from emkit.arrays import Params
from emkit.encoding import Encoding
from emkit.engine import Model, PartitionedModel, Problem, Result, Settings
from emkit.engine.escapes import handicap
from emkit.engine.stopping import LastGainRule
from emkit.errors import FitError
from emkit.fitting.abilities import as_ready_made
from emkit.fitting.driver import FitOptions
from emkit.fitting.fitted import Fitted
from emkit.parameters import Simplex

_LEAST_PROBABILITY = 1e-4
_SHORT_SEARCH = 0.35
_MOST_ANCESTORS = 8


def remembered(last: Fitted[Model, Encoding]) -> tuple[Params, ...]:
    """The fits before the next one. The older they are, the fewer are kept, but the first always is."""
    before = last.ancestors if len(last.ancestors) < _MOST_ANCESTORS else last.ancestors[::2]
    return *before, last.params


def continued(settings: Settings, last: Fitted[Model, Encoding], weight_unit: float) -> Settings:
    """A rule that goes by the gain before the last is told that of the `last` fit, which may have had one iteration."""
    rule = settings.own_rule
    if not (isinstance(rule, LastGainRule) and last.result):
        return settings
    return replace(settings, own_rule=LastGainRule(rule.tol, (last.result.history[-2:] / weight_unit).tolist()))


def warm_start(problem: Problem, options: FitOptions, last: Fitted[Model, Encoding], start: Params) -> Params:
    """The start for a fit that continues the `last` one, which `start` has in the shapes of this problem."""
    if set(start) != set(problem.space.constraints):
        return start
    model = problem.model
    start = problem.space.impose(start)
    reached = last.result.history[-1] if last.result else math.nan
    unit = options.observed.weight_unit if options.observed else 1.0
    if math.isclose(unit * _objective(problem, start), reached, rel_tol=1e-9):  # The data are the same.
        return start
    start = _loosened(problem, start)
    has_order = isinstance(model, PartitionedModel) and model.n_components > 1 and model.defines("align")
    if has_order and options.budget.n_init is None:
        with suppress(FitError):
            return _best_start(problem, options, start, last.ancestors)
    return start


def _objective(problem: Problem, params: Params) -> float:
    state = problem.attempt(params)
    return state.objective if state else -math.inf


def _loosened(problem: Problem, params: Params) -> Params:
    """With no probability so small that EM could not raise it."""
    return params | {
        name: constraint.impose(np.maximum(params[name], _LEAST_PROBABILITY))
        for name, constraint in problem.space.constraints.items()
        if isinstance(constraint, Simplex) and params[name].min() < 1e-3 * _LEAST_PROBABILITY
    }


def _best_start(problem: Problem, options: FitOptions, start: Params, ancestors: Sequence[Params]) -> Params:
    model = problem.model
    assert isinstance(model, PartitionedModel)
    cost = problem.space.size / model.n_components * math.log(max(problem.n, 2)) / 2  # Of a component, in BIC.
    needed = _objective(problem, start) + cost
    for ancestor in reversed(ancestors):  # One that knew a group which has come back says which component it was.
        if all(name in ancestor and ancestor[name].shape == value.shape for name, value in start.items()):
            candidate = _loosened(problem, problem.space.impose(ancestor))
            if (objective := _objective(problem, candidate)) > needed:
                start = candidate
                needed = objective + cost
    search = as_ready_made(model).search
    unwatched = replace(options.settings, callback=None, checkpoint=None)
    kept = search(problem, unwatched, options.budget, start, options.rng)
    if not kept.converged:
        return start
    fresh = search(problem, unwatched, replace(options.budget, share=_SHORT_SEARCH), {}, options.rng)
    wins = _merit(problem, fresh) > _merit(problem, kept) + cost
    best = (fresh if wins else kept).state.params
    aligned = model.align(best, start)
    # A new group can drag the nearest component away, and leave its rows to another.
    has_moved = not np.allclose(problem.space.flatten(aligned), problem.space.flatten(best), atol=0)
    return aligned if wins or has_moved else start


def _merit(problem: Problem, result: Result) -> float:
    state = result.state
    is_sound = not problem.model.spurious(state.params, state.stats, problem.data)
    return state.objective - handicap(problem, state) if is_sound else -math.inf
