"""When starts and moves join the race, and when there have been enough."""

import math
from collections.abc import Callable, Sequence

from emkit.arrays import Array
from emkit.engine.lockstep import ShortRun
from emkit.engine.search.explorers import Explorer
from emkit.engine.search.race import HOPE, Race

_CONVINCING = 16  # Runs that reach the leader.
_SHAPED = 5  # Iterations, after which a run's components are placed well enough to be moved.
_ON_COURSE = 0.7  # The share of the runs that last longer which then reach the leader.
_WIDE = 16  # From this many runs in a pass, one more run costs less than one more pass.

Proposals = Callable[[int, Sequence[ShortRun]], list[Array]]


class Schedule:
    """Starts, and then moves until many in a row bring nothing. The more runs go astray, the more are needed."""

    def __init__(self, race: Race, explorer: Explorer, share: float, with_moves: bool) -> None:
        self.race = race
        self.explorer = explorer
        self.share = share
        self.with_moves = with_moves
        self.passes = explorer.passes * share
        self.thrift = min(explorer.passes / 1000, 1)  # Where passes are dear, less will convince us.
        self.convincing = share * self.thrift * _CONVINCING
        self.n_starts = 0
        self.n_idle = 0
        """The moves that have begun since the lead last changed hands."""

    def run(self, proposals: Proposals) -> None:
        race = self.race
        lockstep = race.lockstep
        leader = None
        while True:
            if leader is not None and race.leader is not leader:
                self.n_idle = 0
            leader = race.leader
            n_starts = min(self._starts_wanted(), lockstep.room)
            n_moves = min(self._moves_wanted(), lockstep.room - n_starts)
            # To begin a few runs costs as much as to begin many, so they wait until they are many beside the others.
            if n_starts + n_moves > len(race.running) / 2:
                self.n_starts += n_starts
                self.n_idle += n_moves
                points = proposals(n_starts, self._parents(n_moves))
                race.enter(points[:n_starts], HOPE)
                race.enter(points[n_starts:], HOPE, is_move=True)
            elif not n_starts + n_moves and len(race.running) < lockstep.width / 6:
                race.hurry()
            if not race.running:
                return
            race.advance()

    def _starts_wanted(self) -> int:
        race = self.race
        usual = 3 + min(self.passes / 300, 3)
        # Each start that goes astray is replaced, and so will be the same share of those that replace them.
        enough = self.share * min(usual * (race.n_starts_ended + 2) / (race.n_starts_on_course + 2), 24)
        is_convinced = race.leader is not None and race.leader.n_reached >= self.convincing
        if race.problem.n_passes > self.passes / 2 or (is_convinced and self.n_starts):
            enough = 0
        return max(math.ceil(max(enough, 2)) - self.n_starts, 0) if self.share else 0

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
            is_early = race.lockstep.width >= _WIDE and any(run.n_iter >= _SHAPED for run in race.running)
            wanted = max(fewest, self.convincing - self.n_starts) if is_early else 0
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
            return [max(race.running, key=lambda run: run.history[-1] if run.history else -math.inf)] * count
        ranks = self.explorer.rng.geometric(0.6, count).tolist()
        best = race.best(max(ranks))
        parents = (best[min(rank, len(best)) - 1] for rank in ranks)
        return [((race.leader or parent) if parent.collapsed else parent).run for parent in parents]
