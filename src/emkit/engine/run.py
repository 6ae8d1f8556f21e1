"""EM steps, plain or accelerated, and an estimate of how far they still have to go.

A plain step follows each of Anderson's jumps, so every state that is kept came out of an M-step and
obeys every constraint, declared or not. It is kept only if the objective has not fallen.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine import anderson
from emkit.engine.numerical import second_order
from emkit.engine.problem import BrokenConstraintError, Problem, State

MOST_HALVINGS = 40


class _Step(NamedTuple):
    """The EM step from one point."""

    params: Params
    """Where it ends."""
    end: Array
    """The same, flattened."""
    change: Array
    """As measured by the ruler."""
    length: float


class EMRun:
    def __init__(self, problem: Problem, start: Params | State) -> None:
        self.problem = problem
        self.state = start if isinstance(start, State) else problem.evaluate(start)
        self.previous: State | None = None
        """Where the latest plain step started."""
        self.history = [self.state.objective]
        self.plain_gain = math.inf
        """What the latest plain step gained."""
        self._ahead: _Step | None = None
        self._recent: deque[_Step] = deque(maxlen=anderson.MEMORY if problem.space.n_entries < 50_000 else 3)
        self._stretches: deque[float] = deque(maxlen=2 * anderson.MEMORY)
        self._metric: Callable[[Array], Array] | None = None
        self._metric_at = self.state.params
        self._travelled = self._resolution = 0.0
        self._longest_jump = anderson.FIRST_REACH

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1

    @property
    def step_length(self) -> float:
        """The length of the next plain step, less what is mere rounding of the parameters."""
        return max(self._look_ahead().length - self._resolution, 0.0)

    @property
    def stretch(self) -> float:
        """1 / (1 - rate): how many times its next step the walk has left to go, at the slowest rate seen of late."""
        self._look_ahead()
        return max(self._stretches, default=1e6)

    def step(self) -> None:
        """One textbook EM step."""
        ahead = self._ahead
        if ahead is None:
            self._metric = None  # What was measured before is no longer next to us.
        state = self.problem.evaluate(ahead.params if ahead else self.problem.update(self.state))
        self._arrive(state if state.objective >= self.state.objective else self._shortened(state), self.state)

    def _shortened(self, state: State) -> State:
        problem = self.problem
        lowest = self.state.objective - 100 * self.problem.rounding(self.state.objective)
        for _ in range(MOST_HALVINGS):
            if state.objective >= lowest or (params := problem.model.shorten(self.state.params, state.params)) is None:
                break
            state = problem.evaluate(params)
        return state

    def accelerated_step(self) -> None:
        """A jump and a step if that is no worse than standing still, or else a step."""
        if second_order.crawls(self.problem, self.history) and self._try_second_order():
            return
        ahead = self._look_ahead()
        if len(self._recent) < 2 or ahead.length == 0 or not self._try_jump(ahead):
            self.step()

    def retreat(self, state: State) -> None:
        """Undo the latest iteration, which started from `state`."""
        self.state = state
        self._ahead = None
        self._metric = None
        self.history.pop()

    def snapshot(self) -> dict[str, Array]:
        """All that the next steps depend on, but for the statistics."""
        flatten = self.problem.space.flatten
        previous = self.previous or self.state
        facts = self.plain_gain, self._travelled, self._longest_jump, self.problem.n_passes
        return {
            "points": np.array([flatten(params) for params in (self.state.params, previous.params, self._metric_at)]),
            "facts": np.array(facts),
            "has": np.array([own is not None for own in (self.previous, self._metric, self._ahead)]),
            "history": np.array(self.history),
            "stretches": np.array(self._stretches),
            "ends": np.array([step.end for step in self._recent]),
            "changes": np.array([step.change for step in self._recent]),
        }

    def restore(self, saved: Mapping[str, Array]) -> None:
        unflatten = self.problem.space.unflatten
        has_previous, has_metric, has_ahead = saved["has"]
        now, before, metric_at = map(unflatten, saved["points"])
        self.state = self.problem.evaluate(now)
        self.history = saved["history"].tolist()
        self._metric = None
        self.previous = State(before, None, math.nan, math.nan) if has_previous else None
        if has_metric:
            self._set_metric(metric_at)
        self.plain_gain, self._travelled, self._longest_jump, n_passes = saved["facts"].tolist()
        self.problem.n_passes = int(n_passes)
        self._stretches = deque(saved["stretches"].tolist(), self._stretches.maxlen)
        steps = zip(saved["ends"], saved["changes"], strict=True)
        self._recent = deque((_Step(unflatten(e), e, c, math.sqrt(c @ c)) for e, c in steps), self._recent.maxlen)
        self._ahead = self._recent[-1] if has_ahead else None

    def _arrive(self, state: State, previous: State) -> None:
        self.state = state
        self._ahead = None
        self.plain_gain = state.objective - previous.objective
        self.previous = previous
        self.history.append(state.objective)

    def _measure(self, state: State) -> _Step:
        assert self._metric is not None
        params = self.problem.update(state)
        end = self.problem.space.flatten(params)
        change = self._metric(end - self.problem.space.flatten(state.params))
        return _Step(params, end, change, math.sqrt(change @ change))

    def _set_metric(self, params: Params) -> None:
        self._metric = self.problem.metric(params)
        self._metric_at = params
        self._travelled = 0.0
        rounding = self._metric(np.spacing(self.problem.space.flatten(params)))
        self._resolution = 2 * math.sqrt(rounding @ rounding)

    def _look_ahead(self) -> _Step:
        if self._ahead is None:
            if self._metric is None or self._travelled > anderson.STALE_AFTER:
                self._set_metric(self.state.params)
                self._recent.clear()
            self._ahead = self._measure(self.state)
            if self._recent:  # The latest of these is the plain step that led here.
                slowing = self._recent[-1].change - self._ahead.change
                self._stretches.append(self._recent[-1].length / max(math.sqrt(slowing @ slowing), 1e-300))
            self._recent.append(self._ahead)
            self._travelled += self._ahead.length
        return self._ahead

    def _try_second_order(self) -> bool:
        problem = self.problem
        with suppress(ArithmeticError, np.linalg.LinAlgError):
            landed = second_order.ascended(problem, self.state)
            state = landed and problem.attempt(problem.update(landed), check=False)
            if landed and state and state.objective > self.state.objective:
                self._metric = None
                self._arrive(state, landed)
                return True
        return False

    def _try_jump(self, ahead: _Step) -> bool:
        assert self._metric is not None
        problem = self.problem
        _, ends, changes, _ = zip(*self._recent, strict=True)
        recent = np.array(ends), np.array(changes)
        jump, *lengths = anderson.jump(*recent, self._metric, self._longest_jump, problem.model.overshoots)
        wanted, allowed = map(float, lengths)
        if not 0 < wanted < math.inf:
            return False
        landed = problem.attempt(problem.space.unflatten(ahead.end + jump))
        try:
            onward = landed and self._measure(landed)
        except BrokenConstraintError, ArithmeticError, np.linalg.LinAlgError:
            onward = None
        state = onward and problem.attempt(onward.params, check=False)
        kept = state and state.objective >= self.state.objective - problem.rounding(state.objective)
        self._longest_jump = anderson.next_reach(self._longest_jump, wanted, allowed, bool(kept))
        if not (landed and onward and state and kept):
            return False
        self._stretches.append(1 + wanted)
        self._recent.append(onward)
        self._travelled += allowed * ahead.length + onward.length
        self._arrive(state, landed)
        return True
