"""Fits to resampled or simulated data."""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from emkit import progress
from emkit.arrays import Params
from emkit.engine.abilities import Resampling, Simulation
from emkit.engine.lockstep import EMMap, Lockstep, ShortRun, em_maps
from emkit.engine.loop import Settings, begin, finish
from emkit.engine.numerical.second_order import OwnAscent
from emkit.engine.problem import Problem, State
from emkit.errors import FitError, FitWarning, InferenceError
from emkit.inference.sampling import Sampling
from emkit.protocols import supports

_SETTLED = 1e-6  # The gain of two iterations. Even at a rate of 0.99, a hundredth of a standard error is then left.
_LONGEST_TOGETHER = 100


def refits(
    problem: Problem,
    params: Params,
    parametric: bool,
    n_resamples: int,
    rng: np.random.Generator,
    sampling: Sampling | None = None,
) -> list[Params]:
    """Each starts from `params`, and has its components matched to those of `params`."""
    model = problem.model
    if parametric:
        draw = partial(model.simulate, params) if supports(model, Simulation) else None
    elif sampling is not None:
        draw = partial(sampling.resample)
    else:
        draw = partial(model.resample) if supports(model, Resampling) else None
    if draw is None or problem.sampled:
        needed = "simulate" if parametric else "resample"
        raise InferenceError(f"This bootstrap needs an exact e_step and the model's {needed} method.")
    held = problem.held_data("The bootstrap")
    fits = []
    with progress.task("Resampling", n_resamples) as task:
        for passes in em_maps((problem.on(draw(held, rng)) for _ in range(n_resamples)), runs_each=1):
            for resample, state in _limits(passes, params):
                if model.collapse(state.params, state.stats, resample.data) is None:
                    fits.append(model.align(state.params, params))
            task.n_done += len(passes.problems)
    failed = f"{n_resamples - len(fits)} of {n_resamples} resamples collapsed or did not converge"
    if len(fits) < min(n_resamples, max(2, n_resamples / 2)):
        raise InferenceError(f"{failed}, which is too many for a bootstrap.")
    if len(fits) < 0.98 * n_resamples:
        warnings.warn(f"{failed}. They are left out, which makes the intervals too narrow.", FitWarning, stacklevel=4)
    return fits


def _limits(passes: EMMap, start: Params) -> Iterator[tuple[Problem, State]]:
    """Where each problem's run converges, if it does. They go together at first, and any that are slow end alone."""
    first = passes.problems[0]
    settings = Settings(tol=1e-5, accelerate=first.model.smooth)
    runs: dict[Problem, ShortRun] = {}
    if len(passes.problems) > 1 and first.must_ascend and not supports(first.model, OwnAscent):
        lockstep = Lockstep(passes, 0 if settings.accelerate else math.inf, len(passes.problems))
        runs = {problem: lockstep.join(problem, first.space.flatten(start)) for problem in passes.problems}
        while len(lockstep.lanes) > 1:
            moved = lockstep.advance()
            for run in moved:
                if _has_settled(run) or run.n_iter >= _LONGEST_TOGETHER or not math.isfinite(run.history[-1]):
                    lockstep.leave(run)
            lockstep.accelerate(moved)
    for problem in passes.problems:
        own = runs.get(problem)
        if own and _has_settled(own):
            yield problem, own.state
            continue
        with suppress(FitError):
            is_on_its_way = own and math.isfinite(own.history[-1])
            result = finish(begin(problem, own.params if own and is_on_its_way else start), settings)
            if result.converged:
                yield problem, result.state


def _has_settled(run: ShortRun) -> bool:
    return run.n_iter >= 2 and abs(run.history[-1] - run.history[-3]) < _SETTLED
