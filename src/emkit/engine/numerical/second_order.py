"""Where EM crawls, as on overlapping clusters: BFGS on the objective itself, begun from the observed information.

The information costs about p / 4 passes and is found once. After that a step takes one pass, since the score is the
gradient of Q. It pays where the parameters are few, and sooner where the passes are dear. A model on which EM always
crawls may bring an ascent of its own.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np

from emkit.arrays import Array
from emkit.engine.numerical.bfgs import bfgs
from emkit.engine.numerical.curvature import closed_forms, information
from emkit.engine.numerical.generalized import LocalQ
from emkit.engine.partitioned import PartitionedModel
from emkit.engine.problem import Problem, State
from emkit.parameters import Coordinates
from emkit.protocols import supports

_LEAST_WORK = 5e6  # Multiplications in a pass, beside which the change of coordinates is cheap.
_MOST_PARAMETERS = 150
_FIRST_LOOK = 12  # Iterations. Each further look comes after twice as many.
_FLATTEST = 1e-3  # The least curvature that is trusted, as a share of that of the complete data.

PLAIN_STEPS = 2
"""Before a model's own ascent. They are the safer way to leave a poor start."""


class OwnAscent(Protocol):
    def ascended(self, problem: Problem, state: State) -> State | None:
        """A state near the maximum above this one, or None if the model cannot find one."""


def crawls(problem: Problem, history: Sequence[float]) -> bool:
    """Whether it is the time to look, and the latest iterations have gained nearly as much as those before."""
    if supports(problem.model, OwnAscent):
        return len(history) > PLAIN_STEPS
    n_looks, since = divmod(len(history) - 1, _FIRST_LOOK)
    if since or n_looks.bit_count() != 1:
        return False
    model = problem.model
    if problem.full_data or not (isinstance(model, PartitionedModel) and problem.must_ascend):
        return False
    is_slow = history[-1] - history[-5] > max(0.03 * (history[-5] - history[-9]), 1e-4)
    is_worth_it = n_looks >= 4 or model.work_per_pass(problem.data) >= _LEAST_WORK
    return is_slow and is_worth_it and problem.space.size <= _MOST_PARAMETERS


def ascended(problem: Problem, state: State) -> State | None:
    """A state near the maximum above this one, or None if the model has no closed forms here."""
    if supports(problem.model, OwnAscent):
        return problem.model.ascended(problem, state)
    coordinates = Coordinates(problem.space, state.params)
    if (forms := closed_forms(problem, state, coordinates)) is None:
        return None
    units = np.sqrt(forms.yardstick * problem.n + 1e-300)
    scaled = information(problem, state, coordinates, forms) / units / units[:, None]
    if not np.isfinite(scaled).all():
        return None
    curvatures, axes = np.linalg.eigh(scaled)
    root = axes / np.sqrt(np.abs(curvatures) + _FLATTEST) / units[:, None]
    return quasi_newton(problem, state, coordinates, root @ root.T, tol=1e-11)


def quasi_newton(problem: Problem, state: State, coordinates: Coordinates, inverse: Array, tol: float) -> State | None:
    """BFGS from the coordinates' origin, which is at `state`, given a guess at the inverse of the information."""
    q = LocalQ(problem.model, coordinates, state.stats)
    last_pass = problem.n_passes + 100 + 5 * coordinates.size  # On a ridge, the line searches could go on and on.

    @lru_cache(2)
    def state_at(z: bytes) -> State | None:
        if not (step := np.frombuffer(z)).any():
            return state
        params = coordinates.params(step)
        is_allowed = problem.space.inside(params) and not problem.space.under_floor(params)
        return problem.attempt(params, check=False) if is_allowed else None

    def height(z: Array) -> float:
        there = state_at(z.tobytes()) if problem.n_passes < last_pass else None
        return there.objective if there else -math.inf

    def slope(z: Array) -> Array:
        return q.slope(z, there.stats, there.params) if (there := state_at(z.tobytes())) else 0 * z

    with np.errstate(all="ignore"):
        z, _ = bfgs(height, slope, np.zeros(coordinates.size), inverse, tol)
        return state_at(z.tobytes())
