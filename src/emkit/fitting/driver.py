"""The one way from a problem and a start to a result. Every estimator takes it, and so does `emkit.fit`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from emkit.arrays import Params
from emkit.encoding import Observations
from emkit.engine import Problem
from emkit.engine.abilities import SampleSize
from emkit.engine.fixed_parameters import polished
from emkit.engine.loop import Result, Settings, exhaust
from emkit.engine.monte_carlo import SampledRun
from emkit.engine.search import SearchBudget, leave_saddles
from emkit.errors import InferenceError
from emkit.fitting.abilities import Classifying, ReadyMade, as_ready_made
from emkit.fitting.result import FitResult, Inference
from emkit.inference.analysis import Analysis
from emkit.inference.verdict import Diagnosis
from emkit.protocols import supports

_MOST_EXAMINED = 20  # Parameters. Without Q, their curvature takes about 2p² passes.


@dataclass(frozen=True)
class FitOptions:
    settings: Settings
    budget: SearchBudget
    rng: np.random.Generator
    observed: Observations | None = None
    """The data as they came, unless they are of a user's own kind."""
    fault: Diagnosis | None = None
    """What is known to be wrong before any fit, such as collinear predictors."""
    notes: Sequence[str] = ()


def run_em(problem: Problem, options: FitOptions, start: Params) -> FitResult:
    """Search, run the best start to the end, and make the cheap checks. `start` has any or all of the parameters."""
    return run_each([problem], options, start)[0]


def run_each(problems: Sequence[Problem], options: FitOptions, start: Params) -> list[FitResult]:
    """The same for problems that differ only in their data, such as resamples."""
    if problems[0].sampled:
        results = [_sampled(problem, options, start) for problem in problems]
    else:
        model = as_ready_made(problems[0].model)
        found = model.search_each(problems, options.settings, options.budget, start, options.rng)
        results = [_finished(*pair, options.settings, start) for pair in zip(problems, found, strict=True)]
    return [_checked(*pair, options, reorder=not start) for pair in zip(problems, results, strict=True)]


def _checked(problem: Problem, result: Result, options: FitOptions, reorder: bool) -> FitResult:
    model = problem.model
    observed = options.observed
    unit = observed.weight_unit if observed else 1.0
    result = as_ready_made(model).arranged(problem, result, reorder)
    n_passes = problem.n_passes
    own = as_ready_made(model).finding(problem, result, observed.table.place if observed else str)
    finding = min(filter(None, (options.fault, own)), key=lambda found: found.rank, default=None)
    log_likelihood = math.nan if model.variational else result.state.log_likelihood
    if isinstance(model, Classifying) and not model.smooth:
        log_likelihood = problem.total(partial(model.log_likelihood, result.state.params))
    sampling = observed.sampling if observed else None
    n_informative = as_ready_made(model).n_informative(problem)
    return FitResult(
        params=result.state.params,
        log_likelihood=unit * log_likelihood,
        history=unit * result.history,
        stop_reason=result.stop_reason,
        n=unit * problem.n if supports(model, SampleSize) else None,
        n_informative=None if n_informative == problem.n else unit * n_informative,
        n_passes=n_passes,
        n_starts=result.n_starts,
        n_best=result.n_best,
        finding=finding,
        weight_type=observed.weight_type if observed else "frequency",
        design_dof=sampling.dof if sampling else None,
        notes=list(options.notes),
        gaps=observed.gaps if observed else {},
        variational=model.variational,
        inference=Inference(Analysis(problem, result, finding, sampling)),
    )


def _sampled(problem: Problem, options: FitOptions, start: Params) -> Result:
    run = SampledRun(problem, problem.space.impose(start), options.rng)
    ending = exhaust(run.iterations(options.settings), options.settings.callback)
    return Result(run.state, np.array(run.history), *ending)


def _finished(problem: Problem, result: Result, settings: Settings, start: Params) -> Result:
    model = problem.model
    result = polished(problem, result)
    if (
        isinstance(model, ReadyMade)
        or len(start) == len(problem.space.constraints)
        or problem.space.size > _MOST_EXAMINED
    ):
        return result
    # A user's model knows no signs of a saddle, and the search's short runs can miss a slow way up.
    return leave_saddles(problem, result, settings, partial(_examined_ascents, problem))


def _examined_ascents(problem: Problem, result: Result) -> Iterator[Params]:
    ascent = None
    with suppress(InferenceError):
        ascent = Analysis(problem, result, None).examination.ascent
    if ascent is not None:
        yield ascent.params
