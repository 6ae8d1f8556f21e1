"""The one EM loop."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.checkpoint import Checkpoint
from emkit.engine.problem import BrokenConstraintError, Problem, State
from emkit.engine.stopping import ProjectedRule, StopReason
from emkit.engine.walk import Walk
from emkit.errors import FitError

MAX_ITER = 10_000


class Iteration(NamedTuple):
    """What a callback, or a caller who takes the steps one by one, is shown."""

    iteration: int
    params: Params
    stats: object
    log_likelihood: float
    """NaN for a variational model, whose objective is its lower bound."""

    objective: float


Steps = Generator[Iteration, None, tuple[StopReason, str]]


@dataclass(frozen=True)
class Settings:
    max_iter: int = MAX_ITER
    tol: float | None = None
    """A bound on the projected gain and change. None leaves it to the model, and 0 never stops."""
    accelerate: bool = True
    callback: Callable[[Iteration], object] | None = field(default=None, compare=False)
    own_rule: Callable[[Walk], bool] | None = None
    """A stopping rule to use in place of the projected one."""
    checkpoint: Checkpoint | None = None

    def stops_on_purpose(self, reason: StopReason) -> bool:
        """Whether the caller asked for a fit that need not converge."""
        return reason is StopReason.CALLBACK or (reason is StopReason.MAX_ITER and 0 in (self.max_iter, self.tol))

    def rule(self, problem: Problem) -> Callable[[Walk], bool]:
        if self.tol == 0:
            return lambda _: False
        if self.own_rule is not None:
            return self.own_rule
        return ProjectedRule.default(problem) if self.tol is None else ProjectedRule(self.tol, self.tol)


@dataclass(frozen=True)
class Result:
    state: State
    history: Array
    """The objective at the start and after each iteration."""
    stop_reason: StopReason
    detail: str = ""
    n_starts: int = 1
    """How many starts and moves were tried."""
    n_best: int = 1
    """How many of them reached this optimum."""

    @property
    def converged(self) -> bool:
        return self.stop_reason is StopReason.CONVERGED


def begin(problem: Problem, start: Params) -> Walk:
    walk = Walk(problem, start)
    if not math.isfinite(walk.state.objective):
        raise FitError(
            f"The objective at the start is {walk.state.objective}. Give a start under which all the data are possible."
        )
    return walk


def iterations(walk: Walk, settings: Settings) -> Steps:
    """Yield after each iteration, and return why they ended. The walk is left at its last sound state."""
    converged, checkpoint = settings.rule(walk.problem), settings.checkpoint
    if checkpoint is None:
        return (yield from _iterations(walk, settings, converged))
    checkpoint.resume(walk, converged)
    ending = yield from _iterations(walk, settings, converged)
    checkpoint.note(walk, converged, now=True)
    return ending


def _iterations(walk: Walk, settings: Settings, converged: Callable[[Walk], bool]) -> Steps:
    problem = walk.problem
    must_ascend = problem.must_ascend and settings.tol != 0
    while True:
        try:
            if converged(walk):
                return StopReason.CONVERGED, ""
            if walk.n_iter >= settings.max_iter:
                return StopReason.MAX_ITER, ""
            before = walk.state
            walk.leap() if settings.accelerate else walk.step()
        except BrokenConstraintError as broken:
            return StopReason.BROKEN_CONSTRAINT, f"After iteration {walk.n_iter}, {broken}."
        fall = before.objective - walk.state.objective
        if not math.isfinite(fall):
            walk.retreat(before)
            return StopReason.NOT_FINITE, ""
        if must_ascend and fall > 1e6 * problem.rounding(before.objective):
            walk.retreat(before)
            return StopReason.OBJECTIVE_FELL, f"It fell by {fall:.3g} after iteration {walk.n_iter}."
        if settings.checkpoint is not None:
            settings.checkpoint.note(walk, converged)
        params, stats, log_likelihood, objective = walk.state
        yield Iteration(
            walk.n_iter,
            problem.guarded(params),
            stats,
            math.nan if problem.model.variational else log_likelihood,
            objective,
        )


def exhaust(steps: Steps, callback: Callable[[Iteration], object] | None) -> tuple[StopReason, str]:
    while True:
        try:
            iteration = next(steps)
        except StopIteration as stop:
            return stop.value
        if callback is not None and callback(iteration):
            return StopReason.CALLBACK, ""


def finish(walk: Walk, settings: Settings) -> Result:
    """Iterate to the end."""
    ending = exhaust(iterations(walk, settings), settings.callback)
    return Result(walk.state, np.array(walk.history), *ending)
