"""EM steps, plain or accelerated, and an estimate of how far they still have to go.

Acceleration is Anderson's: the last few steps give a linear model of the EM map, and we jump to its
fixed point. A plain step follows each jump, so every state that is kept came out of an M-step and
obeys every constraint, declared or not. It is kept only if the objective has not fallen.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.problem import BrokenConstraintError, Problem, State

_MEMORY = 9
_MOST_HALVINGS = 40
_STALE_AFTER = 0.4  # The distance over which the ruler and the linear model are trusted.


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
    def __init__(self, problem: Problem, start: Params) -> None:
        self.problem = problem
        self.state = problem.evaluate(start)
        self.previous: State | None = None
        """Where the latest plain step started."""
        self.history = [self.state.objective]
        self.plain_gain = math.inf
        """What the latest plain step gained."""
        self._ahead: _Step | None = None
        self._recent: deque[_Step] = deque(maxlen=_MEMORY if problem.space.n_entries < 50_000 else 3)
        self._stretches: deque[float] = deque(maxlen=2 * _MEMORY)
        self._metric: Callable[[Array], Array] | None = None
        self._metric_at = start
        self._travelled = self._resolution = 0.0
        self._longest_jump = 16.0  # In plain steps.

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
        for _ in range(_MOST_HALVINGS):
            if state.objective >= lowest or (params := problem.model.shorten(self.state.params, state.params)) is None:
                break
            state = problem.evaluate(params)
        return state

    def accelerated_step(self) -> None:
        """A jump and a step if that is no worse than standing still, or else a step."""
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
            if self._metric is None or self._travelled > _STALE_AFTER:
                self._set_metric(self.state.params)
                self._recent.clear()
            self._ahead = self._measure(self.state)
            if self._recent:  # The latest of these is the plain step that led here.
                slowing = self._recent[-1].change - self._ahead.change
                self._stretches.append(self._recent[-1].length / max(math.sqrt(slowing @ slowing), 1e-300))
            self._recent.append(self._ahead)
            self._travelled += self._ahead.length
        return self._ahead

    def _to_fixed_point(self, ahead: _Step) -> Array:
        """From the end of the next step to where the recent steps, combined, would cancel."""
        _, ends, changes, _ = zip(*self._recent, strict=True)
        differences = np.array(changes[:-1]) - ahead.change
        gram = differences @ differences.T
        gram.flat[:: len(gram) + 1] = gram.diagonal() * (1 + 1e-10) + 1e-300
        return np.linalg.solve(gram, differences @ ahead.change) @ (ahead.end - np.array(ends[:-1]))

    def _try_jump(self, ahead: _Step) -> bool:
        assert self._metric is not None
        problem = self.problem
        jump = self._to_fixed_point(ahead)
        measured = self._metric(jump)
        wanted = math.sqrt(measured @ measured) / ahead.length
        if not 0 < wanted < math.inf:
            return False
        allowed = min(wanted, self._longest_jump)
        # A fixed point that is clearly behind us is a saddle that EM is leaving: go as far the other way.
        behind = measured @ ahead.change < -0.3 * wanted * ahead.length**2
        jump *= (-allowed if behind else allowed) / wanted
        landed = problem.attempt(problem.space.unflatten(ahead.end + jump))
        try:
            onward = landed and self._measure(landed)
        except BrokenConstraintError, ArithmeticError, np.linalg.LinAlgError:
            onward = None
        state = onward and problem.attempt(onward.params, check=False)
        kept = state and state.objective >= self.state.objective - problem.rounding(state.objective)
        if not (landed and onward and state and kept):
            self._longest_jump = max(4.0, allowed / 4)
            return False
        if allowed < wanted:
            self._longest_jump *= 4
        self._stretches.append(1 + wanted)
        self._recent.append(onward)
        self._travelled += allowed * ahead.length + onward.length
        self._arrive(state, landed)
        return True
