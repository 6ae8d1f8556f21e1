"""How the search spends its effort: raced starts, moves from the best fits, and one run to the end."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.abilities import RandomStarts
from emkit.engine.escapes import handicap
from emkit.engine.fixed_parameters import polished
from emkit.engine.lockstep import ShortRun
from emkit.engine.loop import Result, Settings, begin, finish
from emkit.engine.partitioned import PartitionedModel
from emkit.engine.problem import Problem
from emkit.engine.run import EMRun
from emkit.engine.search.explorers import Explorer, PartitionExplorer
from emkit.engine.search.race import HOPE, Optimum, Race
from emkit.engine.search.schedule import Schedule
from emkit.errors import FitError, InputError
from emkit.protocols import supports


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
        race = Race(stages[0], settings)
        explorer: Explorer = PartitionExplorer(race.em_map, rng, budget.hints, budget.method, len(stages) > 1)
    elif supports(model, RandomStarts):
        race = Race(problem, settings)
        explorer = Explorer(race.em_map, rng)
    else:
        missing = [name for name in problem.space.constraints if name not in given]
        raise InputError(
            f"start has no value for {missing}, and {type(model).__name__} has no initial method to supply one."
        )

    def completed(start: Params) -> Array:
        return problem.space.flatten(_start_from(start | given, race.problem, settings))

    def proposals(n_starts: int, parents: Sequence[ShortRun] = ()) -> list[Array]:
        points = explorer.proposals(n_starts, parents)
        if given or not race.em_map.keeps_constraints:
            points[:n_starts] = (completed(problem.space.unflatten(point)) for point in points[:n_starts])
        return points

    hope = HOPE if budget.n_init is None else 1e3
    race.enter([completed(budget.earlier)] if budget.earlier else [], hope)
    n_fixed = len(budget.hints) + (budget.n_init or 0)
    for done in range(0, n_fixed, race.lockstep.width):
        race.enter(proposals(min(n_fixed - done, race.lockstep.width)), hope)
    if budget.n_init is None:
        Schedule(race, explorer, budget.share, with_moves=not given and settings.max_iter > 10).run(proposals)
    race.complete()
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
    for optimum in race.best(3):
        if race.best(1)[0].merit - optimum.merit < 10:
            final.enter([larger.space.flatten(_carried_over(optimum))], 3 * HOPE, n_reached=optimum.n_reached)
    final.complete()
    final.n_runs = race.n_runs
    return final


def _carried_over(optimum: Optimum) -> Params:
    model: Any = optimum.run.problem.model
    return model.carried_over(optimum.run.params)


def _finish_best(race: Race, problem: Problem, settings: Settings) -> Result:
    """Run the leader to the end. Should it collapse or run off on the way, the next may take its place."""
    if not race.best(1):
        error = race.em_map.last_error
        cause = f" The last failure: {error}." if error else ""
        raise FitError(f"None of {race.n_runs} starts gave a finite objective.{cause}") from error
    best = None
    best_merit = -math.inf
    for rank in range(8):
        optimum = next(iter(race.best(rank + 1)[rank:]), None)
        if optimum is None or (optimum.collapsed and rank):
            break
        if best is not None and best_merit > -math.inf and (race.problem is not problem or optimum.merit < best_merit):
            break
        run = optimum.run.continued() if race.problem is problem else begin(problem, _carried_over(optimum))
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
