"""Parameters drawn from their uncertainty, which makes an imputation proper."""

from contextlib import suppress
from typing import Any

import numpy as np

from emkit.arrays import Params
from emkit.errors import FitWarning, InferenceError, InputError
from emkit.fitting.fitted import Fitted
from emkit.fitting.result import FitResult, warn
from emkit.inference.bootstrap import refits

_ATTEMPTS = 3


def drawn_parameters(fitted: Fitted[Any, Any], rng: np.random.Generator) -> Params:
    """From the normal approximation, or else by a bootstrap fit. Those that were given are taken as known."""
    result = fitted.result
    if result is None or len(result.history) == 1 or not fitted.space.size:
        return fitted.params
    with suppress(InferenceError):
        if params := _from_normal(result, rng):
            return params
    for parametric in [False] * _ATTEMPTS + [True] * _ATTEMPTS:  # A few sequences cannot be resampled.
        try:
            analysis = result.attached()
            return refits(analysis.problem, fitted.params, parametric, 1, rng, analysis.sampling)[0]
        except (InferenceError, InputError) as refusal:
            reason = str(refusal)
    warn(f"These draws leave out the uncertainty of the parameters. {reason}", FitWarning)
    return fitted.params


def _from_normal(result: FitResult, rng: np.random.Generator) -> Params | None:
    """On the unconstrained scales. None if that would be slow, or a poor likeness, as it is near a boundary."""
    if result.infer_if_cheap() is not None or result.diagnose().verdict != "maximum":
        return None
    root = result.covariance_root("auto")
    coordinates = result.attached().likelihood.coordinates
    if (np.linalg.norm(root[coordinates.logarithmic], axis=1) > 1).any():
        return None
    return coordinates.params(root @ rng.standard_normal(root.shape[1]))
