"""Quasi-Newton acceleration of EM (Jamshidian and Jennrich, 1997), with variances that may end at zero.

EM slows down as a variance shrinks, and never reaches zero. But the E-step gives the score, so BFGS needs no more than
a pass for each of its steps.
"""

import math
from collections.abc import Callable

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine import Problem, State
from emkit.engine.numerical.second_order import quasi_newton
from emkit.models.state_space.constraints import Covariance, Variance
from emkit.models.state_space.maximization.information import Information
from emkit.models.state_space.system import Layout
from emkit.parameters import Coordinates

FINE = 1e-10
_RIDGE = 1e-10
_MOST_RESCALINGS = 12
_NEAR = 0.3  # The gain under which rescaling gives way to BFGS.

Move = Callable[[Variance | Covariance, Array, Array, Array], Array]


def ascended(layout: Layout, problem: Problem, state: State, tol: float = FINE) -> State | None:
    """Until a step would gain under `tol`."""
    if has_only_variances(layout):
        state = _rescaled(layout, problem, state)
    state = _moved(layout, problem, state, lambda own, *arguments: own.released(*arguments)) or state
    coordinates = Coordinates(problem.space, state.params)
    if not coordinates.size:
        return state
    landed = quasi_newton(problem, state, coordinates, _inverse_information(layout, state, coordinates), tol)
    snapped = landed and _moved(layout, problem, landed, lambda own, *arguments: own.snapped(*arguments))
    is_level = landed and snapped and snapped.objective >= landed.objective - 1e3 * problem.rounding(landed.objective)
    return snapped if is_level else landed


def has_only_variances(layout: Layout) -> bool:
    """But for intercepts and slopes, in which the likelihood is quadratic."""
    return not (layout.free.loadings.any() or layout.free.transition.any())


def _rescaled(layout: Layout, problem: Problem, state: State) -> State:
    """Multiply each variance by its smoothed disturbances' squares over their expected size, as Fellner (1986) does.

    Far from the maximum that crosses powers of ten, which BFGS and EM do slowly.
    """
    for _ in range(_MOST_RESCALINGS):
        system = state.stats.system
        sums = state.stats.sums
        noise = _ratios(system.noise, sums.score.noise, sums.D, layout.free.noise)
        states = _ratios(
            *(own.diagonal() for own in (system.disturbance, sums.score.disturbance, sums.N, layout.free.disturbance))
        )
        if max(np.abs(noise - 1).max(), np.abs(states - 1).max()) < 0.05:
            break
        scaled = system._replace(
            noise=system.noise * noise, disturbance=system.disturbance * np.sqrt(states * states[:, None])
        )
        found = problem.attempt(layout.params(scaled))
        gain = found.objective - state.objective if found else -math.inf
        state = found if found and gain > 0 else state
        if gain < _NEAR:
            break
    return state


def _ratios(variances: Array, score: Array, expected: Array, free: Array) -> Array:
    moving = free & (variances > 0) & (expected > 0)
    return np.maximum(1 + 2 * np.divide(score, expected, out=np.zeros(len(score)), where=moving), 1e-3)


def _inverse_information(layout: Layout, state: State, coordinates: Coordinates) -> Array:
    sums = state.stats.sums
    information = Information.approximate(sums).along(layout, coordinates)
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
