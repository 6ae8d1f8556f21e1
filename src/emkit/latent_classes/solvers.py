"""Two ways to fit the structural model: with the classes as weights, or with the classes hidden."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.engine import Problem, Result, Settings, StopReason, begin, finish
from emkit.errors import FitError
from emkit.inference.analysis import Analysis, stopping_finding
from emkit.inference.local_likelihood import LocalLikelihood
from emkit.latent_classes.structure import Structure
from emkit.models.mixture.model import Mixture
from emkit.parameters import Coordinates, Probability

_PLAIN_STEPS = 15  # An early jump can pass the maximum, and land on a spike at one value of a coarse outcome.
_MOST_NEWTON_STEPS = 80
_LONGEST_LOG_STEP = 2.0
_RUNAWAY = 1e4  # A positive parameter's ratio to its start.


class Solution(NamedTuple):
    model: Mixture
    coordinates: Coordinates
    """Around the estimate."""
    root: Array
    """Of the inverse of the estimating equations' derivative."""
    unknown: Params
    """By parameter, the entries for which the equations have no solution. They were held at their start."""
    held: Params
    """Those that have run off to infinity, or lie on a floor."""

    def log_joint(self, rows: Rows, z: Array | None = None) -> Array:
        params = self.coordinates.origin if z is None else self.coordinates.params(z)
        return np.maximum(self.model.log_joint(params, rows).T, -1e300)

    def scores(self, rows: Rows) -> Array:
        """Classes x directions x rows: the slope of each log-density along each column of `root`."""
        length = 1e-4 * np.sqrt(rows.n)
        scores = np.empty((self.model.n_components, self.root.shape[1], len(rows)))
        for j, step in enumerate(length * self.root.T):
            scores[:, j] = (self.log_joint(rows, step) - self.log_joint(rows, -step)) / (2 * length)
        return scores


def by_likelihood(model: Mixture, rows: Rows, start: Params) -> Solution:
    """EM. The rows' `penalties` say what is known of their classes."""
    problem = Problem(model, rows)
    near = finish(begin(problem, start), Settings(_PLAIN_STEPS, accelerate=False))
    result = finish(begin(problem, near.state.params), Settings())
    if collapse := model.collapse(result.state.params, result.state.stats, rows):
        raise FitError(f"The outcome's distribution has collapsed. {collapse} Use method='bch', or another family.")
    analysis = Analysis(problem, result, stopping_finding(result))
    if analysis.diagnosis.verdict not in ("maximum", "boundary"):
        raise FitError(f"The last step found no maximum. {analysis.diagnosis.reason}")
    likelihood = analysis.likelihood
    return Solution(model, likelihood.coordinates, analysis.covariance_root("auto"), {}, likelihood.held)


def by_weighting(structure: Structure, factors: Array, posterior: Array) -> Solution:
    """Newton's method, since some `factors` (classes x rows) are negative, which no M-step allows for.

    A negative total can drive a probability to zero, where it stays. A variance or a rate that it drives there has no
    estimate, and the others are found with it held.
    """
    model = structure.model()
    start = structure.start(model, posterior)
    parts = [(sign, structure.weighted(sign * factors)) for sign in (1, -1) if (sign * factors > 0).any()]
    signed = [(sign, rows.labelled(classes)) for sign, (rows, classes) in parts]
    params = start
    unknown: Params = {}
    for _ in range(_MOST_NEWTON_STEPS):
        coordinates = Coordinates(model.space, params)
        height, slope, curvature = _expansion(model, signed, coordinates)
        units = 1 / np.sqrt(np.abs(curvature.diagonal()) + 1e-300)
        bends, axes = np.linalg.eigh(curvature * np.outer(units, units))
        root = units[:, None] * axes / np.sqrt(np.maximum(np.abs(bends), 1e-12))
        step = root @ (root.T @ slope)
        if slope @ step < 1e-10 and np.abs(step).max(initial=0) < 1e-3 and (bends > 1e-10).all():
            return Solution(model, coordinates, root, unknown, {})
        step /= max(1, np.abs(step[coordinates.logarithmic]).max(initial=0) / _LONGEST_LOG_STEP)
        params = _raised(model, signed, coordinates, step, height)
        if runaways := _runaways(model, params, start):
            unknown |= {name: own | unknown.get(name, False) for name, own in runaways.items()}
            model = structure.model({name: np.where(own, start[name], np.nan) for name, own in unknown.items()})
            params = start
    raise FitError(
        "The weighted equations have no solution, as when some class has no weight at one level of a covariate. "
        "Use method='ml', or merge rare levels."
    )


def _expansion(model: Mixture, signed: Sequence[tuple[int, Rows]], at: Coordinates) -> tuple[float, Array, Array]:
    """The weighted log-likelihood, its gradient and minus its Hessian."""
    height = 0.0
    slope = np.zeros(at.size)
    curvature = np.zeros((at.size, at.size))
    for sign, rows in signed:
        problem = Problem(model, rows)
        state = problem.evaluate(at.origin)
        analysis = Analysis(problem, Result(state, np.empty(0), StopReason.CONVERGED), None)
        analysis.likelihood = LocalLikelihood(problem, state, at)
        height += sign * state.objective
        slope += sign * at.pullback(np.zeros(at.size), model.gradient(state.params, state.stats))
        curvature += sign * analysis.observed()
    return height, slope, curvature


def _raised(model: Mixture, signed: Sequence[tuple[int, Rows]], at: Coordinates, step: Array, height: float) -> Params:
    """After the step, halved until the objective does not fall."""
    for halvings in range(30):
        params = at.params(step / 2**halvings)
        with np.errstate(all="ignore"):
            reached = sum(sign * model.log_likelihood(params, rows) for sign, rows in signed)
        if reached >= height - 1e-11 * abs(height):
            return params
    return at.origin


def _runaways(model: Mixture, params: Params, start: Params) -> Params:
    found = {}
    for name, constraint in model.parameters.items():
        if not (isinstance(constraint, Probability) or constraint.signed.any()):
            far = np.abs(np.log(params[name] / start[name])) > np.log(_RUNAWAY)
            found[name] = constraint.free & (far | (params[name] >= constraint.ceiling))
    return {name: own for name, own in found.items() if own.any()}
