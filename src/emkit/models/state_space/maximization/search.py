"""The search: a few starts, each climbed to its optimum, and more of them the more they disagree.

The engine's race ends a run by its latest gains, which tell nothing where EM crawls.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from emkit.arrays import Params
from emkit.engine import EMRun, Problem, Result, SearchBudget, Settings, State, finish
from emkit.engine.numerical.second_order import PLAIN_STEPS
from emkit.engine.search.race import SAME
from emkit.errors import FitError
from emkit.models.state_space.maximization import ascent
from emkit.models.state_space.system import Layout

_CONVINCING = 3  # Runs that reach the best optimum. Each that ends elsewhere asks for one more.
_MOST_STARTS = 24
_MOST_COLLAPSED = 5  # Before any run has not.
_LONGEST_PLAIN = 60
_ROUGH = 3e-3  # The gain of a step, by which a run has usually come to an optimum that is known.
_MOST_WORK = 2e10  # Multiplications, after which no further start is begun.


class _End(NamedTuple):
    state: State
    history: list[float]
    is_sound: bool


@dataclass
class Search:
    problem: Problem
    settings: Settings
    layout: Layout | None
    """For the ascent. Without it, the runs take EM steps alone."""

    def best_of(self, starts: Iterator[Params], budget: SearchBudget, n_needed: int, work_per_pass: float) -> Result:
        ends: list[_End] = []
        heights: list[float] = []
        n_starts = n_best = 0
        for start in islice(starts, budget.n_init or _MOST_STARTS):
            n_starts += 1
            if end := self._climbed(start, heights):
                ends.append(end)
            heights = [end.state.objective for end in ends if end.is_sound]
            n_best = sum(height > max(heights) - SAME for height in heights)
            n_wanted = max(min(_CONVINCING, n_needed) + n_starts - n_best, n_needed - n_starts + n_best)
            is_convinced = n_best > 0 and n_best >= budget.share * n_wanted
            is_hopeless = not heights and len(ends) >= max(n_needed, _MOST_COLLAPSED)
            is_spent = is_hopeless or (bool(ends) and self.problem.n_passes * work_per_pass > _MOST_WORK)
            if budget.n_init is None and (is_convinced or is_spent):
                break
        if not ends:
            raise FitError(
                f"None of {n_starts} starts gave a finite likelihood. The fixed values may leave a stationary first "
                "state without a stationary transition, or a series without any noise."
            )
        best = max(ends, key=lambda end: (end.is_sound, end.state.objective))
        run = EMRun(self.problem, best.state)
        run.history[:] = best.history
        return replace(finish(run, self.settings), n_starts=n_starts, n_best=max(n_best, 1))

    def _climbed(self, start: Params, heights: list[float]) -> _End | None:
        """`heights` are those of the optima so far."""
        problem = self.problem
        max_iter = self.settings.max_iter
        n_plain = min(max_iter, _LONGEST_PLAIN)
        if self.layout:  # For variances alone, the ascent begins with better steps.
            n_plain = min(max_iter, 1 if ascent.has_only_variances(self.layout) else PLAIN_STEPS)
        run = EMRun(problem, start)
        while math.isfinite(run.state.objective) and run.n_iter < n_plain:
            run.step()
        if not math.isfinite((state := run.state).objective):
            return None
        if self.layout and run.n_iter < max_iter:
            state = ascent.ascended(self.layout, problem, state, _ROUGH if heights else ascent.FINE) or state
            if heights and not any(abs(height - state.objective) < SAME for height in heights):
                state = ascent.ascended(self.layout, problem, state, _ROUGH / 100) or state
            run.history.append(state.objective)
        return _End(state, run.history, not problem.model.spurious(state.params, state.stats, problem.data))
