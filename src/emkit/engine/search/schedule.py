"""When starts and moves join the race, and when there have been enough."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.abilities import MovingBoundary
from emkit.engine.lockstep import ShortRun
from emkit.engine.loop import Settings
from emkit.engine.problem import Problem
from emkit.engine.search.explorers import Explorer
from emkit.engine.search.race import HOPE, SAME, Optimum, Race, Slack
from emkit.protocols import supports

_CONVINCING = 16  # Runs that reach the leader.
_SHAPED = 4  # Iterations, after which a run's components are placed well enough to be moved.
_ON_COURSE = 0.6  # The share of the runs that last longer which then reach the leader.
_WIDE = 16  # From this many runs in a pass, one more run costs less than one more pass.


@dataclass(frozen=True)
class SearchBudget:
    n_init: int | None = None
    """That many starts and no moves, or None to adapt to the problem."""
    method: str | None = None
    """The one kind of start to use, from STARTS."""
    share: float = 1.0
    """Of the usual number of starts and moves."""
    hints: Sequence[Callable[[Any], Array]] = ()
    """Functions from the data to partitions that are tried first."""
    earlier: Params | None = None
    """An earlier fit of the same model, which is tried before them."""
    width: int = 48
    """The most runs at a time. With more, the search ends sooner, but begins some that it would not have needed."""
    slack: Slack | None = None
    """For a fit that is wanted only roughly. It then ends with its race, short of convergence."""


class Schedule:
    """Starts, and then moves until many in a row bring nothing. The more runs go astray, the more are needed.

    Whatever is `given` of the start is kept in every start, and then there are no moves.
    """

    def __init__(self, race: Race, explorer: Explorer, budget: SearchBudget, given: Params) -> None:
        self.race = race
        self.explorer = explorer
        self.given = given
        self.share = budget.share if budget.n_init is None else 0.0
        self.hope = HOPE if budget.n_init is None else 1e3
        self.n_asked = len(budget.hints) + (budget.n_init or 0)
        self.with_moves = self.share and not given and race.settings.max_iter > 10
        self.passes = explorer.passes * self.share
        self.thrift = min(explorer.passes / 1000, 1)  # Where passes are dear, less will convince us.
        self.convincing = self.share * self.thrift * _CONVINCING
        self.n_starts = 0
        self.n_idle = 0
        """The moves that were under way when the lead last changed hands, or have begun since."""
        self._leader: Optimum | None = None
        self._is_over = False
        race.enter([self._completed(budget.earlier)] if budget.earlier else [], self.hope)

    def refill(self) -> None:
        race = self.race
        if self._is_over:
            return
        if self._leader is not None and race.leader is not self._leader:
            self.n_idle = race.n_moving
        self._leader = race.leader
        n_starts = min(max(self.n_asked + self._starts_wanted() - self.n_starts, 0), race.room)
        n_moves = min(self._moves_wanted(), race.room - n_starts)
        # To begin a few runs costs as much as to begin many, so they wait until they are many beside the others.
        if n_starts + n_moves > len(race.running) / 2:
            self._begin(n_starts, n_moves)
        elif self.share and not n_starts + n_moves and race.width >= max(6 * len(race.running), _WIDE):
            race.hurry()
        self._is_over = not (race.running or race.waiting)

    def _begin(self, n_starts: int, n_moves: int) -> None:
        self.n_starts += n_starts
        self.n_idle += n_moves
        points = self.explorer.proposals(n_starts, self._parents(n_moves))
        starts = points[:n_starts]
        if self.given or not self.explorer.keeps_constraints:
            starts = [self._completed(self.race.problem.space.unflatten(point)) for point in starts]
        self.race.enter(starts, self.hope)
        self.race.enter(points[n_starts:], HOPE, is_move=True)

    def _completed(self, start: Params) -> Array:
        problem = self.race.problem
        return problem.space.flatten(start_from(start | self.given, problem, self.race.settings))

    def _starts_wanted(self) -> int:
        """In all, beyond those that were asked for."""
        race = self.race
        usual = 3 + min(self.passes / 300, 3)
        # Each start that goes astray asks for more, of which as many in proportion will go astray in turn.
        astray = (race.n_starts_ended - race.n_starts_on_course) / (race.n_starts_ended + 2)
        enough = self.share * min(usual / max(1 - self.share * astray, 0.1), 24)
        is_convinced = race.leader is not None and race.leader.n_reached >= self.convincing
        if race.problem.n_passes > self.passes / 2 or (is_convinced and self.n_starts > self.n_asked):
            enough = 0
        return math.ceil(max(enough, 2)) if self.share else 0

    def _moves_wanted(self) -> int:
        race = self.race
        if not self.with_moves or race.problem.n_passes >= self.passes:
            return 0
        unconvinced = self.share * min(8 + 2 * race.n_astray, 140)
        fewest = self.share * self.thrift * 8
        if race.leader is not None:
            wanted = max(min(unconvinced, self.n_idle + self._to_convince(race.leader.n_reached)), fewest)
        elif race.has_optimum:
            wanted = max(unconvinced, 40)
        else:
            is_early = race.width >= _WIDE and any(run.n_iter >= _SHAPED for run in race.running)
            to_spare = 1 + race.width / 96  # Where runs are cheap, so that no further ones need be waited for.
            wanted = max(fewest, to_spare * self.convincing - self.n_starts) if is_early else 0
        return max(math.ceil(wanted) - self.n_idle, 0)

    def _to_convince(self, n_reached: int) -> float:
        """The further runs that it will take, at the rate so far. Those that go astray mostly end early."""
        race = self.race
        n_old = sum(run.n_iter > _SHAPED for run in race.running)
        expected = n_reached + _ON_COURSE * n_old
        return (self.convincing - expected) * (race.n_ended + n_old) / (expected + 1) - (len(race.running) - n_old)

    def _parents(self, count: int) -> list[ShortRun]:
        """Mostly the best optima, or the foremost run while there is none."""
        race = self.race
        if not count:
            return []
        if not race.has_optimum:
            begun = [run for run in race.running if run.history]
            level = max(run.history[-1] for run in begun) - SAME  # So that rounding does not choose among equals.
            return [next(run for run in begun if run.history[-1] >= level)] * count
        ranks = self.explorer.rng.geometric(0.6, count).tolist()
        best = race.best(max(ranks))
        parents = (best[min(rank, len(best)) - 1] for rank in ranks)
        return [((race.leader or parent) if parent.collapsed else parent).run for parent in parents]


def start_from(values: Params, problem: Problem, settings: Settings) -> Params:
    """From under a floor, a step may go down. So the run starts after that step, unless it is to take none."""
    start = problem.space.impose(values)
    model = problem.model
    if not (settings.max_iter and model.trusted):
        return start
    on_moving_floor = model.on_floor(start).values() if supports(model, MovingBoundary) else ()
    if problem.space.under_floor(start) or any(map(np.any, on_moving_floor)):
        return problem.update(problem.evaluate(start))
    return start
