"""Runs that share their passes. Each keeps or refuses its own steps, and all jump at the same time."""

import math

import numpy as np

from emkit.arrays import Array
from emkit.engine import anderson
from emkit.engine.lockstep.maps import InTurn
from emkit.engine.problem import Problem, State
from emkit.engine.run import MOST_HALVINGS, EMRun


class ShortRun:
    """A run that asks for a pass at its `next` point, and is then told what was found there."""

    def __init__(self, problem: Problem, start: Array) -> None:
        self.problem = problem
        self.point = start
        self.history: list[float] = []
        self.next = start
        self.reach = anderson.FIRST_REACH
        self.jumping = False
        """Whether `next` is the end of a jump."""
        self._jump: tuple[float, float] | None = None  # What was wanted and allowed, until the jump is judged.
        self._ahead = start
        self._state: State | None = None
        self._n_halvings = 0

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1

    @property
    def state(self) -> State:
        if self._state is None:
            self._state = self.problem.evaluate(self.problem.space.unflatten(self.point))
        return self._state

    def continued(self) -> EMRun:
        """The same run, to go on alone."""
        run = EMRun(self.problem, self.state)
        run.history[:0] = self.history[:-1]
        return run

    def jump_to(self, landing: Array, wanted: float, allowed: float) -> None:
        self.next = landing
        self.jumping = True
        self._jump = wanted, allowed

    def hear(self, objective: float, end: Array, state: State | None) -> bool:
        """Take in the objective at `next`, and the M-step from there. Return whether that completes an iteration."""
        if self.jumping and math.isfinite(objective):
            self.jumping = False
            self.next = end
            return False
        if self._jump is not None:
            kept = math.isfinite(objective) and objective >= self.history[-1] - self.problem.rounding(objective)
            self.reach = anderson.next_reach(self.reach, *self._jump, kept)
            self.jumping = False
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

    def __init__(self, em_map: InTurn, plain_steps: float) -> None:
        self.em_map = em_map
        self.plain_steps = plain_steps
        self.width = em_map.width
        self.lanes: dict[ShortRun, int] = {}
        """The runs that are under way, each with its line in the memory of steps."""
        self._free = list(range(self.width))
        n_entries = em_map.space.n_entries
        depth = anderson.MEMORY - 1 if n_entries < 50_000 else 4
        self._n_passes = 0
        self._latest = np.zeros((2, 2, self.width, n_entries))  # The starts and the ends of the last two steps.
        self._ends = np.zeros((self.width, depth, n_entries))
        self._changes: Array | None = None
        self._ages = np.zeros((self.width, depth))  # How far the run has travelled since each step.

    @property
    def room(self) -> int:
        return len(self._free)

    def join(self, start: Array) -> ShortRun:
        run = ShortRun(self.em_map.problem, start)
        self.lanes[run] = lane = self._free.pop()
        self._ages[lane] = np.inf
        return run

    def leave(self, run: ShortRun) -> None:
        self._free.append(self.lanes.pop(run))

    def advance(self) -> list[ShortRun]:
        """One pass for every run. Return those that have completed an iteration."""
        runs = list(self.lanes)
        points = np.array([run.next for run in runs])
        objectives, ends, states = self.em_map(points, [run.jumping for run in runs])
        lanes = np.array(list(self.lanes.values()))
        self._latest[0, self._n_passes % 2, lanes] = points
        self._latest[1, self._n_passes % 2, lanes] = ends
        self._n_passes += 1
        return [run for run, *found in zip(runs, objectives, ends, states, strict=True) if run.hear(*found)]

    def accelerate(self, moved: list[ShortRun]) -> None:
        """Choose the next point of the runs that have just completed an iteration, if it is the time to jump."""
        if self._n_passes % 2:
            return
        runs = [run for run in moved if run.n_iter >= self.plain_steps - 2 and run in self.lanes]
        if not runs:
            return
        lanes = np.array([self.lanes[run] for run in runs])
        starts, ends = self._latest[:, :, lanes]
        with np.errstate(all="ignore"):
            try:
                metric = self.em_map.metric(starts[1])
                changes = np.stack([metric(change) for change in ends - starts], axis=1)
                recent = self._remembered(lanes, ends.swapaxes(0, 1), changes)
                jumps, wanted, allowed = anderson.jump(*recent, metric, np.array([run.reach for run in runs]))
            except np.linalg.LinAlgError:
                return
            landings = self.em_map.landing(ends[1], jumps)
        for run, landing, *lengths in zip(runs, landings, wanted.tolist(), allowed.tolist(), strict=True):
            if run.n_iter >= self.plain_steps and 0 < lengths[0] < math.inf:
                run.jump_to(landing, *lengths)

    def _remembered(self, lanes: Array, ends: Array, changes: Array) -> tuple[Array, Array]:
        """Add two steps to the memory of these lanes. In what is returned, the newest stands in for any stale one."""
        if self._changes is None:
            self._changes = np.zeros((*self._ages.shape, changes.shape[-1]))
        travelled = np.sqrt(np.vecdot(changes, changes)).sum(axis=1, keepdims=True)
        ages = np.concatenate([self._ages[lanes, 2:] + travelled, travelled, 0 * travelled], axis=1)
        self._ages[lanes] = ages
        self._ends[lanes] = ends = np.concatenate([self._ends[lanes, 2:], ends], axis=1)
        self._changes[lanes] = changes = np.concatenate([self._changes[lanes, 2:], changes], axis=1)
        fresh = (ages < anderson.STALE_AFTER)[:, :, None]
        return np.where(fresh, ends, ends[:, -1:]), np.where(fresh, changes, changes[:, -1:])
