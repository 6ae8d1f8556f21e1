"""How the search spends its effort: raced starts, moves from the best fits, and one run to the end."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Params
from emkit.engine.abilities import RandomStarts
from emkit.engine.escapes import handicap
from emkit.engine.fixed_parameters import polished
from emkit.engine.lockstep import EMMap, em_map, em_maps
from emkit.engine.loop import Result, Settings, begin, finish
from emkit.engine.partitioned import PartitionedModel
from emkit.engine.problem import Problem
from emkit.engine.run import EMRun
from emkit.engine.search.explorers import Explorer, PartitionExplorer
from emkit.engine.search.race import HOPE, Optimum, Race, run_races
from emkit.engine.search.schedule import Schedule, SearchBudget, start_from
from emkit.engine.stopping import StopReason
from emkit.errors import FitError, InputError
from emkit.protocols import supports

_LONGEST_BEHIND = 300  # Iterations, after which a run that is no higher than the saddle is only crawling beside it.


def search(
    problem: Problem, settings: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
) -> Result:
    """The best fit that can be found. Whatever is `given` of the start is kept in every start."""
    return search_each([problem], settings, budget, given, rng)[0]


def search_each(
    problems: Sequence[Problem], settings: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
) -> list[Result]:
    """The same for problems that differ only in their data. Small ones share their passes."""
    model = problems[0].model
    if not (missing := [name for name in problems[0].space.constraints if name not in given]):
        return [finish(begin(problem, start_from(given, problem, settings)), settings) for problem in problems]
    if not (isinstance(model, PartitionedModel) or supports(model, RandomStarts)):
        raise InputError(
            f"start has no value for {missing}, and {type(model).__name__} has no initial method to supply one."
        )
    stages = {own[0]: own for own in (_stages(problem, rng) for problem in problems)}

    def explorer(problem: Problem, passes: EMMap) -> Explorer:
        if not isinstance(model, PartitionedModel):
            return Explorer(problem, rng)
        return PartitionExplorer(problem, passes, rng, budget.hints, budget.method, len(stages[problem]) > 1)

    results = []
    for passes in em_maps(stages, runs_each=(budget.width + 1) // 2):
        width = min(passes.width, budget.width)
        slack = budget.slack if len(stages[passes.problems[0]]) == 1 else None  # It knows nothing of samples.
        races = [Race(problem, settings, width, slack=slack) for problem in passes.problems]
        schedules = (Schedule(race, explorer(race.problem, passes), budget, given) for race in races)
        run_races(passes, races, [schedule.refill for schedule in schedules])
        results += [_through_stages(race, stages[race.problem]) for race in races]
    return results


def _stages(problem: Problem, rng: np.random.Generator) -> list[Problem]:
    """On ever larger samples of the data, and last the problem itself."""
    if not isinstance(problem.model, PartitionedModel):
        return [problem]
    samples = [*problem.model.samples_for_search(problem.data, rng), *([problem.data] if problem.full_data else [])]
    return [*map(problem.on, samples), problem]


def _through_stages(race: Race, stages: Sequence[Problem]) -> Result:
    problem = stages[-1]
    for stage in stages[1:-1]:
        race = _promoted(race, stage)
    for stage in stages[:-1]:  # A pass over a sample counts for its share of the rows.
        problem.n_passes += math.ceil(stage.n_passes * len(stage.data) / problem.n_rows)
    return _finish_best(race, problem, race.settings)


def _promoted(race: Race, larger: Problem) -> Race:
    """The best few go on to a larger sample, where what fitted only the noise of the smaller falls behind."""
    passes = em_map(larger)
    final = Race(larger, race.settings, passes.width, settled=1e-4, longest=300)
    for optimum in race.best(3):
        if race.best(1)[0].merit - optimum.merit < 10:
            final.enter([larger.space.flatten(_carried_over(optimum))], 3 * HOPE, n_reached=optimum.n_reached)
    run_races(passes, [final])
    final.n_runs = race.n_runs
    return final


def _carried_over(optimum: Optimum) -> Params:
    model: Any = optimum.run.problem.model
    return model.carried_over(optimum.run.params)


def _finish_best(race: Race, problem: Problem, settings: Settings) -> Result:
    """Run the leader to the end. Should it collapse or run off on the way, the next may take its place."""
    if not race.best(1):
        error = race.last_error
        cause = f" The last failure: {error}." if error else ""
        raise FitError(f"None of {race.n_runs} starts gave a finite objective.{cause}") from error
    if race.slack is not None and race.leader is not None:
        run = race.leader.run
        return Result(run.state, np.array(run.history), StopReason.CALLBACK, "", race.n_runs, race.leader.n_reached)
    best = None
    best_merit = -math.inf
    for rank in range(8):
        optimum = next(iter(race.best(rank + 1)[rank:]), None)
        if optimum is None or (optimum.collapsed and rank):
            break
        if best is not None and best_merit > -math.inf and (race.problem is not problem or optimum.merit < best_merit):
            break
        final = optimum.run.continued() if race.problem is problem else begin(problem, _carried_over(optimum))
        result = leave_saddles(problem, finish(final, settings), settings, partial(_nudged, problem))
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
    higher = result.state.objective + 1e-6
    for start in ways_up(result) if result.converged else ():
        run = EMRun(problem, start)
        other = finish(run, replace(settings, max_iter=min(settings.max_iter, _LONGEST_BEHIND)))
        if other.stop_reason is StopReason.MAX_ITER and run.state.objective > higher:
            other = finish(run, settings)
        other = polished(problem, other)
        sound = problem.model.collapse(other.state.params, other.state.stats, problem.data) is None
        if sound and other.state.objective > higher:
            return leave_saddles(problem, replace(other, n_starts=result.n_starts + 1), settings, ways_up)
    return result


def _nudged(problem: Problem, result: Result) -> Iterator[Params]:
    return (start for _, start in problem.model.nudges(result.state.params, result.state.stats, problem.data))
