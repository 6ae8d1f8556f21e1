"""The one EM loop."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.checkpoint import Checkpoint
from emkit.engine.numerical.second_order import OwnAscent
from emkit.engine.problem import BrokenConstraintError, Problem, State
from emkit.engine.run import EMRun
from emkit.engine.stopping import ProjectedRule, StopReason, ascent_gained_nothing
from emkit.errors import FitError
from emkit.protocols import supports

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
    own_rule: Callable[[EMRun], bool] | None = None
    """A stopping rule to use in place of the projected one."""
    checkpoint: Checkpoint | None = None

    def stops_on_purpose(self, reason: StopReason) -> bool:
        """Whether the caller asked for a fit that need not converge."""
        return reason is StopReason.CALLBACK or (reason is StopReason.MAX_ITER and 0 in (self.max_iter, self.tol))

    def rule(self, problem: Problem) -> Callable[[EMRun], bool]:
        if self.tol == 0:
            return lambda _: False
        if self.own_rule is not None:
            return self.own_rule
        if self.accelerate and supports(problem.model, OwnAscent):
            return ascent_gained_nothing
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

    @property
    def explanation(self) -> str:
        return f"{self.stop_reason.explanation} {self.detail}".rstrip()


def begin(problem: Problem, start: Params) -> EMRun:
    run = EMRun(problem, start)
    if not math.isfinite(run.state.objective):
        raise FitError(
            f"The objective at the start is {run.state.objective}. Give a start under which all the data are possible."
        )
    return run


def iterations(run: EMRun, settings: Settings) -> Steps:
    """Yield after each iteration, and return why they ended. The walk is left at its last sound state."""
    converged = settings.rule(run.problem)
    checkpoint = settings.checkpoint
    if checkpoint is None:
        return (yield from _iterations(run, settings, converged))
    checkpoint.resume(run, converged)
    ending = yield from _iterations(run, settings, converged)
    checkpoint.note(run, converged, now=True)
    return ending


def _iterations(run: EMRun, settings: Settings, converged: Callable[[EMRun], bool]) -> Steps:
    problem = run.problem
    must_ascend = problem.must_ascend and settings.tol != 0
    while True:
        try:
            if converged(run):
                return StopReason.CONVERGED, ""
            if run.n_iter >= settings.max_iter:
                return StopReason.MAX_ITER, ""
            before = run.state
            run.accelerated_step() if settings.accelerate else run.step()
        except BrokenConstraintError as broken:
            return StopReason.BROKEN_CONSTRAINT, f"After iteration {run.n_iter}, {broken}."
        fall = before.objective - run.state.objective
        if not math.isfinite(fall):
            run.retreat(before)
            return StopReason.NOT_FINITE, ""
        if must_ascend and fall > 1e6 * problem.rounding(before.objective):
            run.retreat(before)
            return StopReason.OBJECTIVE_FELL, f"It fell by {fall:.3g} after iteration {run.n_iter}."
        if settings.checkpoint is not None:
            settings.checkpoint.note(run, converged)
        params, stats, log_likelihood, objective = run.state
        log_likelihood = math.nan if problem.model.variational else log_likelihood
        yield Iteration(run.n_iter, problem.guarded(params), stats, log_likelihood, objective)


def exhaust(steps: Steps, callback: Callable[[Iteration], object] | None) -> tuple[StopReason, str]:
    while True:
        try:
            iteration = next(steps)
        except StopIteration as stop:
            return stop.value
        if callback is not None and callback(iteration):
            return StopReason.CALLBACK, ""


def finish(run: EMRun, settings: Settings) -> Result:
    """Iterate to the end."""
    ending = exhaust(iterations(run, settings), settings.callback)
    return Result(run.state, np.array(run.history), *ending)
