"""Runs that share their passes. Each keeps or refuses its own steps, and all jump at the same time."""

import math
from contextlib import suppress

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine import anderson
from emkit.engine.lockstep.maps import EMMap
from emkit.engine.problem import Problem, State
from emkit.engine.run import MOST_HALVINGS, EMRun

_MEMORY = 4  # Steps. Short runs gain nothing from more.
_OLDEST_FIRST = (np.arange(_MEMORY)[:, None] + np.arange(_MEMORY)) % _MEMORY


class ShortRun:
    """A run that asks for a pass at its `next` point, and is then told what was found there."""

    def __init__(self, problem: Problem, start: Array) -> None:
        self.problem = problem
        self.point = start
        self.history: list[float] = []
        self.next = start
        self.reach = anderson.FIRST_REACH
        self._is_landing = False  # Whether `next` is the end of a jump, and not yet of the plain step after it.
        self._jump: tuple[float, float] | None = None  # What was wanted and allowed, until the jump is judged.
        self._ahead = start
        self._state: State | None = None
        self._n_halvings = 0

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1

    @property
    def is_jumping(self) -> bool:
        return self._jump is not None

    @property
    def params(self) -> Params:
        return self.problem.space.unflatten(self.point)

    @property
    def state(self) -> State:
        if self._state is None:
            self._state = self.problem.evaluate(self.params)
        return self._state

    def continued(self) -> EMRun:
        """The same run, to go on alone."""
        run = EMRun(self.problem, self.state)
        run.history[:0] = self.history[:-1]
        return run

    def jump_to(self, landing: Array, wanted: float, allowed: float) -> None:
        self.next = landing
        self._is_landing = True
        self._jump = wanted, allowed

    def hear(self, objective: float, end: Array, state: State | None) -> bool:
        """Take in the objective at `next`, and the M-step from there. Return whether that completes an iteration."""
        if self._is_landing and math.isfinite(objective):
            self._is_landing = False
            self.next = end
            return False
        if self._jump is not None:
            kept = math.isfinite(objective) and objective >= self.history[-1] - self.problem.rounding(objective)
            self.reach = anderson.next_reach(self.reach, *self._jump, kept)
            self._is_landing = False
            self._jump = None
            if not kept:
                self.next = self._ahead
                return False
        elif self.history and not objective >= self.history[-1] and self._shorten(objective):
            return False
        self.point = self.next
        self.next = self._ahead = end
        self.history.append(objective)
        self._state = state
        self._n_halvings = 0
        return True

    def _shorten(self, objective: float) -> bool:
        problem = self.problem
        if objective >= self.history[-1] - 100 * problem.rounding(self.history[-1]):
            return False
        self._n_halvings += 1
        shorter = problem.model.shorten(*map(problem.space.unflatten, (self.point, self.next)))
        if shorter is None or self._n_halvings > MOST_HALVINGS:
            return False
        self.next = problem.space.flatten(shorter)
        return True


class Lockstep:
    """Runs join and leave between passes. One that has had `plain_steps` jumps after every second pass."""

    def __init__(self, em_map: EMMap, plain_steps: float, n_lanes: int) -> None:
        self.em_map = em_map
        self.plain_steps = max(plain_steps, _MEMORY - 1)
        self.lanes: dict[ShortRun, int] = {}
        """The runs that are under way, each with its line in the memory of steps."""
        self._free = list(range(n_lanes))
        self._n_passes = 0
        self._ends, self._changes = np.empty((2, n_lanes, _MEMORY, em_map.space.n_entries))

    def join(self, problem: Problem, start: Array) -> ShortRun:
        run = ShortRun(problem, start)
        self.lanes[run] = self._free.pop()
        return run

    def leave(self, run: ShortRun) -> None:
        self._free.append(self.lanes.pop(run))

    def advance(self) -> list[ShortRun]:
        """One pass for every run. Return those that have completed an iteration."""
        runs = list(self.lanes)
        points = np.array([run.next for run in runs])
        objectives, ends, states = self.em_map(points, [run.problem for run in runs], [run.is_jumping for run in runs])
        place = np.array(list(self.lanes.values())), self._n_passes % _MEMORY
        self._ends[place] = ends
        self._changes[place] = ends - points
        self._n_passes += 1
        found = zip(runs, objectives, ends, states, strict=True)
        return [run for run, objective, end, state in found if run.hear(objective, end, state)]

    def accelerate(self, moved: list[ShortRun]) -> None:
        """Choose the next point of the runs that have just completed an iteration, if it is the time to jump."""
        if self._n_passes % 2:
            return
        runs = [run for run in moved if len(run.history) > self.plain_steps and run in self.lanes]
        if not runs:
            return
        lanes = np.array([self.lanes[run] for run in runs])
        in_order = lanes[:, None], _OLDEST_FIRST[self._n_passes % _MEMORY]
        ends = self._ends[in_order]
        changes = self._changes[in_order]
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            metric = self.em_map.metric([run.point for run in runs], changes)
            reaches = np.array([run.reach for run in runs])
            jumps = anderson.jump(ends, metric(changes), metric, reaches, runs[0].problem.model.overshoots)
            landings = self.em_map.landing(ends[:, -1], jumps.change)
            lengths = zip(runs, landings, jumps.wanted.tolist(), jumps.allowed.tolist(), strict=True)
            for run, landing, wanted, allowed in lengths:
                if 0 < wanted < math.inf:
                    run.jump_to(landing, wanted, allowed)
