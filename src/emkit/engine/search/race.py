"""Short runs from many starts, side by side: each goes on only while it might still beat the best so far."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from emkit.arrays import Array
from emkit.engine.escapes import handicap
from emkit.engine.lockstep import EMMap, Lockstep, ShortRun
from emkit.engine.loop import Settings
from emkit.engine.problem import Problem

SAME = 0.02
"""Two runs whose objectives end this close have found the same optimum."""

HOPE = 10
"""A run usually ends when it is behind by this many times its latest gain."""

_RETRACING = 0.1  # A run that gains less, and is the same as the leader, is on its way there.
_HURRY = 0.8
_PLAIN_STEPS = 3  # Early steps are long and curved: a jump would gain nothing on them.

Slack = Callable[[Problem, float], float]
"""From a run's objective to the gain in two iterations that is not worth waiting for."""


class Optimum:
    """What speaks against it is dear to find out, and so is left until it might be among the best."""

    def __init__(self, run: ShortRun, n_reached: int) -> None:
        self.run = run
        self.n_reached = n_reached
        self.judged = self.collapsed = False
        self.handicap = 0.0

    @property
    def objective(self) -> float:
        return self.run.history[-1]

    @property
    def merit(self) -> float:
        return self.objective - self.handicap

    def judge(self) -> None:
        self.judged = True
        self.collapsed = _collapsed(self.run)
        self.handicap = handicap(self.run.problem, self.run.state)


def _collapsed(run: ShortRun) -> bool:
    return run.problem.model.spurious(run.state.params, run.state.stats, run.problem.data)


class _Entry(NamedTuple):
    hope: float
    n_reached: int
    is_move: bool


class Race:
    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        width: int,
        settled: float = 1e-3,
        longest: int = 60,
        slack: Slack | None = None,
    ) -> None:
        """Up to `width` runs go at a time. One ends when two iterations gain under `settled`, or at the `longest`."""
        self.settled = settled + 1e-7 * problem.n
        self.longest = min(longest, settings.max_iter)
        self.slack = slack
        self.problem = problem
        self.settings = settings
        self.width = width
        self.waiting: deque[tuple[Array, _Entry]] = deque()
        self.running: dict[ShortRun, _Entry] = {}
        self._optima: list[Optimum] = []
        self.leader: Optimum | None = None
        """The best optimum that has not collapsed."""
        self.n_runs = self.n_ended = self.n_astray = 0
        self.n_starts_ended = self.n_starts_on_course = 0
        self.last_error: Exception | None = None

    @property
    def room(self) -> int:
        return max(self.width - len(self.running) - len(self.waiting), 0)

    @property
    def n_moving(self) -> int:
        return sum(entry.is_move for entry in self.running.values())

    @property
    def has_optimum(self) -> bool:
        return bool(self._optima)

    def best(self, count: int) -> list[Optimum]:
        """That many optima at most, best first, with any that have collapsed after the others."""
        while doubtful := next((optimum for optimum in self._optima[:count] if not optimum.judged), None):
            doubtful.judge()
            self._rank()
        return self._optima[:count]

    def _rank(self) -> None:
        self._optima.sort(key=lambda optimum: (optimum.collapsed, -optimum.merit))

    def enter(self, starts: Iterable[Array], hope: float, n_reached: int = 1, *, is_move: bool = False) -> None:
        """Each run is given up once it is behind by `hope` times its last gain."""
        self.waiting.extend((start, _Entry(hope, n_reached, is_move)) for start in starts)

    def admit(self, lockstep: Lockstep) -> None:
        while self.waiting and len(self.running) < self.width:
            start, entry = self.waiting.popleft()
            self.running[lockstep.join(self.problem, start)] = entry
            self.n_runs += 1

    def hurry(self) -> None:
        """Lower the hopes of the runs under way. A whole pass is dear for a few stragglers."""
        if self.leader is not None:
            self.running = {run: entry._replace(hope=_HURRY * entry.hope) for run, entry in self.running.items()}

    def review(self, moved: Iterable[ShortRun]) -> Iterable[ShortRun]:
        """After these runs have completed an iteration: those that end."""
        reached: dict[ShortRun, Optimum | None] = {}
        for run in moved:
            if self._has_arrived(run):
                reached[run] = self._record(run)
            elif self._is_lost(run):
                reached[run] = None
        if any(reached.values()):
            self._rank()
            self.leader = next((first for first in self.best(1) if not first.collapsed), None)
        for run, optimum in reached.items():
            self.n_ended += 1
            self.n_astray += optimum is not self.leader
            if not self.running.pop(run).is_move:
                self.n_starts_ended += 1
                self.n_starts_on_course += optimum is self.leader
        return reached

    def _has_arrived(self, run: ShortRun) -> bool:
        history = run.history
        n_iter = len(history) - 1
        if n_iter >= self.longest or n_iter < 1:
            return n_iter >= self.longest and math.isfinite(history[-1])
        is_level = self.leader is not None and -SAME / 10 < self.leader.objective - history[-1] < SAME
        if is_level and history[-1] - history[-2] < _RETRACING:
            return True
        if n_iter < 3:
            return False
        if abs(history[-1] - history[-2]) < self.settled / 30:
            return True
        gain = history[-1] - history[-3]
        if self.slack is not None and n_iter > _PLAIN_STEPS + 1 and gain < self.slack(self.problem, history[-1]):
            return True
        return gain < (self.settled if n_iter > _PLAIN_STEPS + 4 else self.settled / 10) and math.isfinite(gain)

    def _is_lost(self, run: ShortRun) -> bool:
        history = run.history
        if not math.isfinite(history[-1]):
            return True
        if len(history) < 4 or self.leader is None:
            return False
        behind = self.leader.merit - history[-1]
        hoped = SAME + self.running[run].hope * (history[-1] - history[-3])
        if behind > -SAME or run.n_iter % 4:
            return behind > hoped
        behind += self.problem.model.gain_from_ties(run.state.params, run.state.stats)
        return behind > hoped or (behind < -SAME and _collapsed(run))

    def _record(self, run: ShortRun) -> Optimum:
        objective = run.history[-1]
        same = SAME + 1e-6 * self.problem.n
        n_reached = self.running[run].n_reached
        known = next((optimum for optimum in self._optima if abs(optimum.objective - objective) < same), None)
        if known is None:
            self._optima.append(known := Optimum(run, n_reached))
            return known
        known.n_reached += n_reached
        if objective > known.objective + same / 10 and not (known.judged and _collapsed(run) != known.collapsed):
            known.run = run
        return known


def run_races(em_map: EMMap, races: Sequence[Race], refills: Sequence[Callable[[], None]] = ()) -> None:
    """Take all their runs through the same passes. Before each, the `refills` may enter more."""
    plain_steps = _PLAIN_STEPS if races[0].settings.accelerate else math.inf
    lockstep = Lockstep(em_map, plain_steps, sum(race.width for race in races))
    while True:
        for refill in refills:
            refill()
        for race in races:
            race.admit(lockstep)
        if not lockstep.lanes:
            break
        moved = lockstep.advance()
        for race in races:
            for run in race.review(filter(race.running.__contains__, moved)) if race.running else ():
                lockstep.leave(run)
        lockstep.accelerate(moved)
    for race in races:
        race.last_error = em_map.last_error
