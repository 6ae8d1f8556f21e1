"""Short runs from many starts: each goes on only while it might still beat the best so far."""

import math
from dataclasses import dataclass

from numpy.linalg import LinAlgError

from emkit.arrays import Params
from emkit.engine.escapes import handicap
from emkit.engine.loop import Settings
from emkit.engine.problem import BrokenConstraintError, Problem
from emkit.engine.run import EMRun

SAME = 0.02
"""Two runs whose objectives end this close have found the same optimum."""

_PLAIN_STEPS = 6  # Early steps are long and curved: a jump would gain nothing on them.


@dataclass
class Optimum:
    run: EMRun
    collapsed: bool
    n_reached: int = 1
    handicap: float = 0.0

    @property
    def objective(self) -> float:
        return self.run.state.objective

    @property
    def merit(self) -> float:
        return self.objective - self.handicap


class Race:
    def __init__(self, problem: Problem, settings: Settings, settled: float = 1e-3, longest: int = 60) -> None:
        """A run ends when two iterations gain under `settled`, or after `longest` of them."""
        self.settled = settled + 1e-7 * problem.n
        self.longest = min(longest, settings.max_iter)
        self.problem = problem
        self.settings = settings
        self.optima: list[Optimum] = []
        """Best first, with all that have collapsed after the others."""
        self.n_runs = self.n_astray = 0
        self.last_error: Exception | None = None

    @property
    def leader(self) -> Optimum | None:
        """The best optimum that has not collapsed."""
        return self.optima[0] if self.optima and not self.optima[0].collapsed else None

    def run(self, start: Params, hope: float, n_reached: int = 1) -> bool:
        """Give up once the run is behind by `hope` times its last gain. Return whether it took the lead."""
        self.n_runs += 1
        before = self.leader
        target = before.merit if before else -math.inf
        try:
            run = EMRun(self.problem, start)
            arrived = self._advance(run, target, hope)
        except (BrokenConstraintError, ArithmeticError, LinAlgError) as error:
            self.last_error = error
            arrived = False
        optimum = self._record(run, n_reached) if arrived else None
        self.n_astray += optimum is not self.leader
        return optimum is self.leader is not before

    def _collapsed(self, run: EMRun) -> bool:
        return self.problem.model.spurious(run.state.params, run.state.stats, self.problem.data)

    def _advance(self, run: EMRun, target: float, hope: float) -> bool:
        history = run.history
        settled = self.settled
        while math.isfinite(history[-1]) and run.n_iter < self.longest:
            run.accelerated_step() if self.settings.accelerate and run.n_iter >= _PLAIN_STEPS else run.step()
            if run.n_iter < 3:
                continue
            gain = history[-1] - history[-3]
            behind = target - history[-1]
            if gain < settled * (1 if run.n_iter > _PLAIN_STEPS + 2 else 0.1):
                break
            if behind > SAME + hope * gain:
                return False
            if behind < 0 and target > -math.inf and run.n_iter % 4 == 0:
                behind += self.problem.model.gain_from_ties(run.state.params, run.state.stats)
                if behind > SAME + hope * gain or self._collapsed(run):
                    return False
        return math.isfinite(history[-1])

    def _record(self, run: EMRun, n_reached: int) -> Optimum:
        objective = run.state.objective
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
