"""The search: a few starts, each climbed to its optimum, and more of them the more disagree.

The engine's race ends runs by their latest gains, which tells nothing where EM crawls.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from emkit.arrays import Params
from emkit.engine import EMRun, Problem, Result, SearchBudget, Settings, begin, finish
from emkit.engine.numerical.second_order import PLAIN_STEPS
from emkit.engine.search.race import SAME
from emkit.errors import FitError

_CONVINCING = 3  # Runs that reach the best optimum. Each that ends elsewhere asks for one more.
_MOST_STARTS = 24
_LONGEST_PLAIN = 60
_MOST_WORK = 2e10  # Multiplications, after which no further start is begun.


def best_of(
    problem: Problem, settings: Settings, budget: SearchBudget, starts: Iterator[Params], work_per_pass: float
) -> Result:
    longest = PLAIN_STEPS + 1 if settings.accelerate else _LONGEST_PLAIN
    short = replace(settings, max_iter=min(settings.max_iter, longest), callback=None, checkpoint=None)
    runs: list[tuple[float, EMRun]] = []
    n_starts = 0
    for start in islice(starts, budget.n_init or _MOST_STARTS):
        n_starts += 1
        with suppress(FitError):
            state = finish(run := begin(problem, start), short).state
            is_spurious = problem.model.spurious(state.params, state.stats, problem.data)
            runs.append((-math.inf if is_spurious else state.objective, run))
        n_best = _n_best([merit for merit, _ in runs])
        is_convinced = n_best and n_best >= budget.share * (_CONVINCING + n_starts - n_best)
        if budget.n_init is None and (is_convinced or (n_best and problem.n_passes * work_per_pass > _MOST_WORK)):
            break
    if not runs:
        raise FitError(
            f"None of {n_starts} starts gave a finite likelihood. The fixed values may leave a stationary first state "
            "without a stationary transition, or a series without any noise."
        )
    _, run = max(runs, key=lambda entry: entry[0])
    return replace(finish(run, settings), n_starts=n_starts, n_best=max(n_best, 1))


def _n_best(merits: list[float]) -> int:
    return sum(merit > max(merits) - SAME for merit in merits)
