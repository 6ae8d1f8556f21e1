"""Short runs from many starts, side by side: each goes on only while it might still beat the best so far."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from emkit.arrays import Params
from emkit.engine.escapes import handicap
from emkit.engine.lockstep import Lockstep, ShortRun, em_map
from emkit.engine.loop import Settings
from emkit.engine.problem import Problem

SAME = 0.02
"""Two runs whose objectives end this close have found the same optimum."""

_PLAIN_STEPS = 5  # Early steps are long and curved: a jump would gain nothing on them.


@dataclass(eq=False)
class Optimum:
    run: ShortRun
    collapsed: bool
    n_reached: int = 1
    handicap: float = 0.0

    @property
    def objective(self) -> float:
        return self.run.history[-1]

    @property
    def merit(self) -> float:
        return self.objective - self.handicap


class _Entry(NamedTuple):
    hope: float
    n_reached: int


class Race:
    def __init__(self, problem: Problem, settings: Settings, settled: float = 1e-3, longest: int = 60) -> None:
        """A run ends when two iterations gain under `settled`, or after `longest` of them."""
        self.settled = settled + 1e-7 * problem.n
        self.longest = min(longest, settings.max_iter)
        self.problem = problem
        self.settings = settings
        self.em_map = em_map(problem)
        self.lockstep = Lockstep(self.em_map, _PLAIN_STEPS if settings.accelerate else math.inf)
        self.running: dict[ShortRun, _Entry] = {}
        self.optima: list[Optimum] = []
        """Best first, with all that have collapsed after the others."""
        self.n_runs = self.n_astray = 0

    @property
    def leader(self) -> Optimum | None:
        """The best optimum that has not collapsed."""
        return self.optima[0] if self.optima and not self.optima[0].collapsed else None

    def enter(self, starts: Iterable[Params], hope: float, n_reached: int = 1) -> None:
        """Each run is given up once it is behind by `hope` times its last gain."""
        for start in starts:
            while not self.lockstep.room:
                self.advance()
            self.n_runs += 1
            self.running[self.lockstep.join(self.problem.space.flatten(start))] = _Entry(hope, n_reached)

    def complete(self) -> None:
        while self.running:
            self.advance()

    def advance(self) -> None:
        """One pass for all the runs."""
        moved = self.lockstep.advance()
        target = self.leader.merit if self.leader else -math.inf
        ended = [run for run in moved if self._has_arrived(run)]
        for run in sorted(ended, key=lambda run: -run.history[-1]):
            self._leave(run, self._record(run, self.running[run].n_reached))
        for run in moved:
            if run in self.running and self._is_lost(run, target):
                self._leave(run, None)
        self.lockstep.accelerate(moved)

    def _leave(self, run: ShortRun, optimum: Optimum | None) -> None:
        self.n_astray += optimum is not self.leader
        self.lockstep.leave(run)
        del self.running[run]

    def _has_arrived(self, run: ShortRun) -> bool:
        history = run.history
        n_iter = len(history) - 1
        settled = self.settled if n_iter > _PLAIN_STEPS + 2 else self.settled / 10
        ended = n_iter >= self.longest or (n_iter >= 3 and history[-1] - history[-3] < settled)
        return ended and math.isfinite(history[-1])

    def _is_lost(self, run: ShortRun, target: float) -> bool:
        history = run.history
        if not math.isfinite(history[-1]):
            return True
        if len(history) < 4:
            return False
        behind = target - history[-1]
        if behind > SAME + self.running[run].hope * (history[-1] - history[-3]):
            return True
        return behind < -SAME and target > -math.inf and run.n_iter % 4 == 0 and self._collapsed(run)

    def _collapsed(self, run: ShortRun) -> bool:
        return self.problem.model.spurious(run.state.params, run.state.stats, self.problem.data)

    def _record(self, run: ShortRun, n_reached: int) -> Optimum:
        objective = run.history[-1]
        same = SAME + 1e-6 * self.problem.n
        known = next((optimum for optimum in self.optima if abs(optimum.objective - objective) < same), None)
        if known is None:
            known = Optimum(run, self._collapsed(run), n_reached, handicap(self.problem, run.state))
            self.optima.append(known)
        else:
            known.n_reached += n_reached
            if objective > known.objective + same / 10 and self._collapsed(run) == known.collapsed:
                known.run = run
        self.optima.sort(key=lambda optimum: (optimum.collapsed, -optimum.merit))
        return known
