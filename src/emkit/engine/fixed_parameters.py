"""Fixed values in a model whose M-step knows nothing of them.

Putting them back after each M-step is right only if Q treats them apart from the rest. Otherwise the
iterations end beside the constrained maximum, so we finish by climbing the likelihood itself.
"""

from dataclasses import replace

import numpy as np

from emkit.engine.differences import slope, slope_steps
from emkit.engine.loop import Result
from emkit.engine.numerical.bfgs import bfgs
from emkit.engine.numerical.generalized import in_coordinates
from emkit.engine.problem import Problem
from emkit.engine.stopping import StopReason
from emkit.parameters import Coordinates


def polished(problem: Problem, result: Result) -> Result:
    if not problem.held_by_engine or problem.numerical:
        return result
    if result.stop_reason not in (StopReason.CONVERGED, StopReason.OBJECTIVE_FELL):
        return result
    coordinates = Coordinates(problem.space, result.state.params)
    height = in_coordinates(lambda params: problem.evaluate(params).objective, coordinates)
    steps, bend = slope_steps(height, coordinates)
    z, reached = bfgs(height, lambda z: slope(height, z, steps), 0 * steps, np.diag(steps**2 / bend), tol=1e-16)
    if z.any():
        result = replace(result, state=problem.evaluate(coordinates.params(z)), history=np.r_[result.history, reached])
    return replace(result, stop_reason=StopReason.CONVERGED, detail="")
