"""Fits to resampled or simulated data."""

import warnings
from functools import partial

import numpy as np

from emkit.arrays import Params
from emkit.engine.abilities import Resampling, Simulation
from emkit.engine.loop import Settings, begin, finish
from emkit.engine.problem import Problem
from emkit.errors import FitError, FitWarning, InferenceError
from emkit.inference.sampling import Sampling
from emkit.protocols import supports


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
    settings = Settings(tol=1e-5, accelerate=model.smooth)
    fits = []
    for _ in range(n_resamples):
        data = draw(held, rng)
        try:
            result = finish(begin(problem.on(data), params), settings)
        except FitError:
            continue
        if result.converged and model.collapse(result.state.params, result.state.stats, data) is None:
            fits.append(model.align(result.state.params, params))
    failed = f"{n_resamples - len(fits)} of {n_resamples} resamples collapsed or did not converge"
    if len(fits) < min(n_resamples, max(2, n_resamples / 2)):
        raise InferenceError(f"{failed}, which is too many for a bootstrap.")
    if len(fits) < 0.98 * n_resamples:
        warnings.warn(f"{failed}. They are left out, which makes the intervals too narrow.", FitWarning, stacklevel=4)
    return fits
