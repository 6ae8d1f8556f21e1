"""The search: a few starts, each climbed to its optimum, and more of them the more they disagree.

The engine's race ends a run by its latest gains, which tell nothing where EM crawls.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from emkit.arrays import Params
from emkit.engine import EMRun, Problem, Result, SearchBudget, Settings, State, finish
from emkit.engine.numerical.second_order import PLAIN_STEPS
from emkit.engine.search.race import SAME
from emkit.errors import FitError

Ascend = Callable[[State, float], State | None]
"""From a state, until a step would gain under a tolerance."""

_CONVINCING = 3  # Runs that reach the best optimum. Each that ends elsewhere asks for one more.
_MOST_STARTS = 24
_LONGEST_PLAIN = 60
_ROUGH = 1e-4  # Enough to tell optima apart.
_MOST_WORK = 2e10  # Multiplications, after which no further start is begun.


class _End(NamedTuple):
    state: State
    history: list[float]
    is_sound: bool


def best_of(
    problem: Problem,
    settings: Settings,
    budget: SearchBudget,
    starts: Iterator[Params],
    ascend: Ascend | None,
    work_per_pass: float,
) -> Result:
    ends: list[_End] = []
    n_starts = n_best = 0
    for start in islice(starts, budget.n_init or _MOST_STARTS):
        n_starts += 1
        if end := _climbed(problem, start, settings.max_iter, ascend, _ROUGH if ends else 1e-11):
            ends.append(end)
        heights = [end.state.objective for end in ends if end.is_sound]
        n_best = sum(height > max(heights) - SAME for height in heights)
        is_convinced = n_best >= budget.share * (_CONVINCING + n_starts - n_best)
        if budget.n_init is None and (
            (n_best and is_convinced) or (ends and problem.n_passes * work_per_pass > _MOST_WORK)
        ):
            break
    if not ends:
        raise FitError(
            f"None of {n_starts} starts gave a finite likelihood. The fixed values may leave a stationary first state "
            "without a stationary transition, or a series without any noise."
        )
    best = max(ends, key=lambda end: (end.is_sound, end.state.objective))
    run = EMRun(problem, best.state)
    run.history[:] = best.history
    return replace(finish(run, settings), n_starts=n_starts, n_best=max(n_best, 1))


def _climbed(problem: Problem, start: Params, max_iter: int, ascend: Ascend | None, tol: float) -> _End | None:
    run = EMRun(problem, start)
    while math.isfinite(run.state.objective) and run.n_iter < min(max_iter, PLAIN_STEPS if ascend else _LONGEST_PLAIN):
        run.step()
    if not math.isfinite((state := run.state).objective):
        return None
    if ascend and run.n_iter < max_iter and (landed := ascend(state, tol)) and landed.objective > state.objective:
        state = landed
        run.history.append(state.objective)
    return _End(state, run.history, not problem.model.spurious(state.params, state.stats, problem.data))
