"""How the search spends its effort: raced starts, moves from the best fits, and one run to the end."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, cycle, islice
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.abilities import RandomStarts
from emkit.engine.escapes import handicap
from emkit.engine.fixed_parameters import polished
from emkit.engine.loop import Result, Settings, begin, finish
from emkit.engine.partitioned import PartitionedModel
from emkit.engine.problem import Problem
from emkit.engine.run import EMRun
from emkit.engine.search.moves import Moves
from emkit.engine.search.partitions import InSteps, Views
from emkit.engine.search.race import Optimum, Race
from emkit.errors import FitError, InputError
from emkit.parameters import Coordinates
from emkit.protocols import supports

_WORK = 3e9  # Multiplications for the whole search, unless that buys fewer than the least number of passes.
_HOPE = 10  # A raced run ends when it is behind by this many times its latest gain.
_CONVINCING = 16  # Runs that reach the leader.
_LEAST_PASSES = 250
_MOST_PASSES = 5000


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


def search(
    problem: Problem, settings: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
) -> Result:
    """The best fit that can be found. Whatever is `given` of the start is kept in every start."""
    model = problem.model
    if set(given) == set(problem.space.constraints):
        return finish(begin(problem, _start_from(given, problem, settings)), settings)
    stages = [problem]
    if isinstance(model, PartitionedModel):
        samples = [*model.samples_for_search(problem.data, rng), *([problem.data] if problem.full_data else [])]
        stages[:0] = map(problem.on, samples)
        explorer: _Explorer = _PartitionExplorer(stages[0], budget, rng, on_sample=len(stages) > 1)
    elif supports(model, RandomStarts):
        explorer = _Explorer(problem, budget, rng)
    else:
        missing = [name for name in problem.space.constraints if name not in given]
        raise InputError(
            f"start has no value for {missing}, and {type(model).__name__} has no initial method to supply one."
        )

    earlier = [budget.earlier] if budget.earlier else []
    n_known = len(earlier) + len(budget.hints)
    race = Race(explorer.problem, settings)
    starts = (_start_from(start | given, race.problem, settings) for start in chain(earlier, explorer.starts()))
    if budget.n_init is None:
        for start in islice(starts, n_known):
            race.run(start, _HOPE)
        _race_starts(race, starts, explorer.passes * budget.share, budget.share)
        if not given and settings.max_iter > 10:
            _race_moves(race, explorer, explorer.passes * budget.share, budget.share)
    else:
        for start in islice(starts, n_known + budget.n_init):
            race.run(start, hope=1e3)
    for stage in stages[1:-1]:
        race = _promoted(race, stage)
    for stage in stages[:-1]:  # A pass over a sample counts for its share of the rows.
        problem.n_passes += math.ceil(stage.n_passes * len(stage.data) / problem.n_rows)
    return _finish_best(race, problem, settings)


def _start_from(values: Params, problem: Problem, settings: Settings) -> Params:
    """From under a floor, a step may go down. So the run starts after that step, unless it is to take none."""
    start = problem.space.impose(values)
    if settings.max_iter and problem.model.trusted and problem.space.under_floor(start):
        return problem.update(problem.evaluate(start))
    return start


def _promoted(race: Race, larger: Problem) -> Race:
    """The best few go on to a larger sample, where what fitted only the noise of the smaller falls behind."""
    final = Race(larger, race.settings, settled=1e-4, longest=300)
    for optimum in race.optima[:3]:
        if race.optima[0].merit - optimum.merit < 10:
            final.run(_carried_over(optimum), 3 * _HOPE, n_reached=optimum.n_reached)
    final.n_runs = race.n_runs
    return final


def _carried_over(optimum: Optimum) -> Params:
    model: Any = optimum.run.problem.model
    return model.carried_over(optimum.run.state.params)


class _Explorer:
    """Where starts and moves come from. For any model: its own random starts, and random shifts."""

    def __init__(self, problem: Problem, budget: SearchBudget, rng: np.random.Generator) -> None:
        self.problem = problem
        self.budget = budget
        self.rng = rng
        self.passes: float = _MOST_PASSES

    def starts(self) -> Iterator[Params]:
        assert supports(self.problem.model, RandomStarts)
        while True:
            start = self.problem.model.initial(self.problem.data, self.rng)
            yield self.problem.space.read_valid(start, "the result of initial")

    def moves(self, params: Params) -> Callable[[], Params]:
        coordinates = Coordinates(self.problem.space, params)
        return lambda: coordinates.params(self.rng.normal(0, 0.3, coordinates.size))


class _PartitionExplorer(_Explorer):
    def __init__(self, problem: Problem, budget: SearchBudget, rng: np.random.Generator, on_sample: bool) -> None:
        super().__init__(problem, budget, rng)
        assert isinstance(problem.model, PartitionedModel)
        self.model = problem.model
        self.data = problem.data
        features, weights = self.model.features(self.data)
        spaces = [*self.model.other_features(self.data), features]
        self.views = [Views(own, weights, self.model.features_share_units) for own in spaces]
        if (
            self.model.feature_steps is not None
            and (in_steps := InSteps(features / self.model.feature_steps, weights)).differs
        ):
            self.views.insert(0, in_steps)
        most = _MOST_PASSES / 3 if on_sample else _MOST_PASSES
        self.passes = min(max(_WORK / self.model.work_per_pass(self.data), _LEAST_PASSES), most)

    def starts(self) -> Iterator[Params]:
        hinted = (hint(self.data) for hint in self.budget.hints)
        series = [views.partitions(self.model.n_components, self.rng, self.budget.method) for views in self.views]
        for labels in chain(hinted, map(next, cycle(series))):
            self.problem.n_passes += 1
            yield self.model.from_partition(self.data, labels)

    def moves(self, params: Params) -> Callable[[], Params]:
        moves = Moves(
            self.model.log_joint(params, self.data),
            self.model.n_components,
            self.views,
            not self.model.needs_every_component,
        )

        turns = cycle((False, True))

        def move() -> Params:
            self.problem.n_passes += 1
            own = self.model.shaken(params, self.data, self.rng) if next(turns) else None
            return own or self.model.from_partition(self.data, moves.propose(self.rng))

        return move


def _race_starts(race: Race, starts: Iterator[Params], passes: float, share: float) -> None:
    for n_tried, start in enumerate(starts if share else (), 1):
        race.run(start, _HOPE)
        if n_tried >= 2 and (
            n_tried >= share * min(3 + min(passes / 300, 3) + race.n_astray, 24) or race.problem.n_passes > passes / 2
        ):
            break


def _race_moves(race: Race, explorer: _Explorer, passes: float, share: float) -> None:
    """Go on until many moves in a row bring nothing: the more runs have gone astray, the more are needed."""
    movers: dict[int, tuple[Optimum, Callable[[], Params]]] = {}
    n_idle = 0
    thrift = min(explorer.passes / 1000, 1)  # Where passes are dear, less will convince us.
    while race.optima and race.problem.n_passes < passes:
        convinced = race.leader is not None and race.leader.n_reached >= share * thrift * _CONVINCING
        if n_idle >= share * (8 * thrift if convinced else min(8 + 2 * race.n_astray, 140)) and (
            race.leader or n_idle >= 40
        ):
            break
        rank = min(int(explorer.rng.geometric(0.6)), len(race.optima)) - 1
        parent = race.optima[rank if not race.optima[rank].collapsed or not race.leader else 0]
        if id(parent) not in movers:
            movers[id(parent)] = parent, explorer.moves(parent.run.state.params)
        n_idle = 0 if race.run(movers[id(parent)][1](), _HOPE) else n_idle + 1


def _finish_best(race: Race, problem: Problem, settings: Settings) -> Result:
    """Run the leader to the end. Should it collapse or run off on the way, the next may take its place."""
    if not race.optima:
        cause = f" The last failure: {race.last_error}." if race.last_error else ""
        raise FitError(f"None of {race.n_runs} starts gave a finite objective.{cause}") from race.last_error
    candidates = [optimum for optimum in race.optima if not optimum.collapsed][:8] or race.optima[:1]
    best = None
    best_merit = -math.inf
    for optimum in candidates:
        if best is not None and best_merit > -math.inf and (race.problem is not problem or optimum.merit < best_merit):
            break
        run = optimum.run if race.problem is problem else begin(problem, _carried_over(optimum))
        result = leave_saddles(problem, finish(run, settings), settings, partial(_nudged, problem))
        state = result.state
        sound = not problem.model.spurious(state.params, state.stats, problem.data)
        held_against = handicap(problem, state) if sound else math.inf
        if best is None or state.objective - held_against > best_merit:
            best = replace(result, n_starts=race.n_runs, n_best=optimum.n_reached)
            best_merit = state.objective - held_against
        if not held_against:
            break
    assert best is not None
    return best


def leave_saddles(
    problem: Problem, result: Result, settings: Settings, ways_up: Callable[[Result], Iterable[Params]]
) -> Result:
    """Go on from any of the starts near a converged fit that leads higher, and so on until none does."""
    for start in ways_up(result) if result.converged else ():
        other = polished(problem, finish(EMRun(problem, start), settings))
        sound = problem.model.collapse(other.state.params, other.state.stats, problem.data) is None
        if sound and other.state.objective > result.state.objective + 1e-6:
            return leave_saddles(problem, replace(other, n_starts=result.n_starts + 1), settings, ways_up)
    return result


def _nudged(problem: Problem, result: Result) -> Iterator[Params]:
    return (start for _, start in problem.model.nudges(result.state.params, result.state.stats, problem.data))
