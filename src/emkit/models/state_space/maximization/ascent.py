"""Quasi-Newton acceleration of EM (Jamshidian and Jennrich, 1997), with variances that may end at zero.

EM slows down as a variance shrinks, and never reaches zero. But the E-step gives the score, so BFGS needs no more than
a pass for each of its steps.
"""

import math
from collections.abc import Callable

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine import EMRun, Problem, State
from emkit.engine.numerical.second_order import PLAIN_STEPS, quasi_newton
from emkit.models.state_space.constraints import Covariance, Variance
from emkit.models.state_space.maximization.information import Information
from emkit.models.state_space.system import Layout
from emkit.parameters import Coordinates

_RIDGE = 1e-10
_NOTHING = 1e-8

Move = Callable[[Variance | Covariance, Array, Array, Array], Array]


def ascended(layout: Layout, problem: Problem, state: State, tol: float = 1e-11) -> State | None:
    """Until a step would gain under `tol`."""
    state = _moved(layout, problem, state, lambda own, *arguments: own.released(*arguments)) or state
    coordinates = Coordinates(problem.space, state.params)
    if not coordinates.size:
        return state
    landed = quasi_newton(problem, state, coordinates, _inverse_information(layout, state, coordinates), tol)
    snapped = landed and _moved(layout, problem, landed, lambda own, *arguments: own.snapped(*arguments))
    is_level = landed and snapped and snapped.objective >= landed.objective - 1e3 * problem.rounding(landed.objective)
    return snapped if is_level else landed


def stopping_rule(run: EMRun) -> bool:
    """A further ascent, from a fresh guess at the information, has gained nothing."""
    gain = run.history[-1] - run.history[-2] if run.n_iter > PLAIN_STEPS else math.inf
    return gain < _NOTHING + 1e3 * run.problem.rounding(run.state.objective)


def _inverse_information(layout: Layout, state: State, coordinates: Coordinates) -> Array:
    sums = state.stats.sums
    changes = layout.placed(coordinates.jacobian().T)
    information = changes.flattened() @ Information.approximate(sums).times(changes).flattened().T
    diagonal = np.einsum("ii->i", information)
    for span, block in coordinates.second_order(layout.gradient(sums.score)):
        diagonal[span] += np.abs(block.diagonal())  # All the curvature that is left in the root of a tiny variance.
    units = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
    scaled = information * units * units[:, None]
    np.fill_diagonal(scaled, 1 + _RIDGE)
    return np.linalg.inv(scaled) * units * units[:, None]


def _moved(layout: Layout, problem: Problem, state: State, move: Move) -> State | None:
    """After a move of the variances to or from zero, if there is one."""
    sums = state.stats.sums
    score = layout.gradient(sums.score)
    information = layout.gradient(Information.approximate(sums).of_variances())
    with np.errstate(all="ignore"):
        variances: Params = {
            name: move(own, state.params[name], score[name], information[name])[()]
            for name, own in problem.space.constraints.items()
            if isinstance(own, Variance | Covariance)
        }
    if all((value == state.params[name]).all() for name, value in variances.items()):
        return None
    return problem.attempt(state.params | variances, check=False)
