"""Ways to the observed information, in local coordinates. They share little, and so check each other."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.abilities import ClusteredUnits, RowLikelihoods, ScoreCovariance
from emkit.engine.differences import curvature
from emkit.engine.e_steps import EStep, SampledEStep
from emkit.engine.monte_carlo import MOST_DRAWS
from emkit.engine.numerical import curvature as closed
from emkit.engine.partitioned import PartitionedModel
from emkit.errors import InferenceError
from emkit.inference.local_likelihood import LocalLikelihood
from emkit.protocols import supports

_BLOCK_CELLS = 4_000_000
_REPLICATES = 8
_NOISE_WANTED = 0.01
_NOISE_ALLOWED = 0.1


def _needs_q(likelihood: LocalLikelihood, route: str) -> None:
    if not likelihood.has_q:
        raise InferenceError(f"{route} needs the model's q or gradient.")


def _differentiate(likelihood: LocalLikelihood, function: Callable[[Array], Array]) -> Array:
    """The derivative of an array-valued function of z, with the coordinates along a new first axis."""
    changes = np.array([function(probe) - function(-probe) for probe in likelihood.probes]) / 2
    return likelihood.derivative(changes.reshape(likelihood.size, -1)).reshape(changes.shape)


def _symmetric(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2


def hessian(likelihood: LocalLikelihood) -> Array:
    """Second differences of the log-likelihood. It needs only the E-step, and about 2p² passes."""
    if likelihood.problem.sampled:
        raise InferenceError("Under a Monte Carlo E-step, information needs the model's q or gradient.")
    information = -curvature(likelihood.height, likelihood.value_steps)[1]
    if not np.isfinite(information).all():
        raise InferenceError(
            "The log-likelihood is not finite just beside the fit. Is a constraint missing from `parameters`?"
        )
    return information


def oakes(likelihood: LocalLikelihood) -> Array:
    """First differences of the score, in 2p passes."""
    _needs_q(likelihood, "Oakes' route")

    def estimate(e_step: EStep) -> Array:
        return -_symmetric(_differentiate(likelihood, partial(likelihood.score, e_step=e_step)))

    e_step = likelihood.problem.e_step
    return _averaged(likelihood, estimate, e_step) if isinstance(e_step, SampledEStep) else estimate(e_step)


def _averaged(likelihood: LocalLikelihood, estimate: Callable[[EStep], Array], as_fitted: SampledEStep) -> Array:
    """The mean of independent Monte Carlo estimates, with enough draws to know each curvature to about 1%.

    Common random numbers do not quieten the differences of a discrete sampler, so the noise is measured.
    """
    n_draws = as_fitted.n_draws
    rng = np.random.default_rng(as_fitted.seed)
    while True:
        seeds = [int(rng.integers(2**63)) for _ in range(_REPLICATES)]
        replicates = np.array([estimate(replace(as_fitted, n_draws=n_draws, seed=seed)) for seed in seeds])
        scaled = likelihood.basis.T @ replicates @ likelihood.basis
        curvatures, axes = np.linalg.eigh(scaled.mean(axis=0))
        spread = np.diagonal(axes.T @ scaled @ axes, axis1=1, axis2=2).std(axis=0, ddof=1)
        noise = np.max(spread / np.maximum(np.abs(curvatures), 0.05)) / math.sqrt(_REPLICATES)
        if noise <= (_NOISE_ALLOWED if n_draws == MOST_DRAWS else _NOISE_WANTED):
            return replicates.mean(axis=0)
        if n_draws == MOST_DRAWS:
            raise InferenceError(f"Even at {MOST_DRAWS:,} draws, the Monte Carlo error hides the information.")
        n_draws = math.ceil(min(MOST_DRAWS, 2 * n_draws * (noise / _NOISE_WANTED) ** 2))


def louis(likelihood: LocalLikelihood) -> Array:
    """Complete information, less the covariance of its score given the data: in one pass, if it has a closed form."""
    _needs_q(likelihood, "Louis' formula")
    problem = likelihood.problem
    model = likelihood.problem.model
    if forms := likelihood.closed_forms:
        information = closed.information(problem, likelihood.state, likelihood.coordinates, forms)
        return information if np.isfinite(information).all() else oakes(likelihood)
    if isinstance(model, PartitionedModel) and model.independent_rows(problem.data):
        n_rows = max(64, _BLOCK_CELLS // (likelihood.size * model.n_components))
        return likelihood.complete - _over_blocks(likelihood, _score_covariance, n_rows)
    if not supports(model, ScoreCovariance):
        lacking = "needs the model's score_covariance"
        if model.trusted:
            lacking = "does not apply where more is hidden than each row's component"
        raise InferenceError(f"Louis' formula {lacking}. The default route gives the same information.")
    jacobian = likelihood.coordinates.jacobian()
    covariance = np.atleast_2d(model.score_covariance(likelihood.state.params, problem.data))
    if covariance.shape != (len(jacobian),) * 2:
        raise InferenceError(
            f"score_covariance must have a row and a column for each of {len(jacobian)} entries, "
            f"but has shape {covariance.shape}."
        )
    return likelihood.complete - jacobian.T @ covariance @ jacobian


class Stencil:
    """The points of central differences around the fit. It holds no data, and so can be sent to where they are."""

    def __init__(self, likelihood: LocalLikelihood) -> None:
        self.model: Any = likelihood.problem.model
        self.centre = likelihood.state.params
        self.size = likelihood.size
        self.pairs = [tuple(map(likelihood.coordinates.params, (probe, -probe))) for probe in likelihood.probes]
        self.to_derivative = likelihood.derivative(np.eye(likelihood.size))

    def differentiate(self, function: Callable[[Params], Array]) -> Array:
        changes = np.array([function(ahead) - function(behind) for ahead, behind in self.pairs]) / 2
        return np.tensordot(self.to_derivative, changes, 1)

    def unit_scores(self, data: Any) -> Array:
        return self.differentiate(lambda params: np.ravel(self.model.row_log_likelihoods(params, data)))

    def summed(self, function: Callable[..., Array], n_rows: int, data: Any) -> Array:
        return np.sum([function(self, *block) for block in self.model.blocks(data, n_rows)], axis=0)


def _over_blocks(likelihood: LocalLikelihood, function: Callable[..., Array], n_rows: int) -> Array:
    return likelihood.problem.total(partial(Stencil(likelihood).summed, function, n_rows))


def _score_covariance(stencil: Stencil, block: Any, weights: Array | float) -> Array:
    def log_joint(params: Params) -> Array:
        return np.maximum(stencil.model.log_joint(params, block), -1e300).T

    joint = log_joint(stencil.centre)
    scores = stencil.differentiate(log_joint)
    posterior = np.exp(joint - np.logaddexp.reduce(joint, axis=0))
    scores -= np.einsum("jci,ci->ji", scores, posterior)[:, None, :]
    weighted = (scores * np.sqrt(posterior * weights)).reshape(stencil.size, -1)
    return weighted @ weighted.T


def supplemented(likelihood: LocalLikelihood) -> Array:
    """Supplemented EM: complete information times (I - the Jacobian of the EM map)."""
    _needs_q(likelihood, "Supplemented EM")
    return _symmetric(likelihood.complete @ (np.eye(likelihood.size) - em_map_jacobian(likelihood)))


def em_map_jacobian(likelihood: LocalLikelihood) -> Array:
    problem = likelihood.problem
    space = likelihood.problem.space
    if not likelihood.size:
        return np.empty((0, 0))
    if reason := _inexact_m_step(likelihood):
        raise InferenceError(
            "The Jacobian of the EM map gives the missing information only for an exact M-step, "
            f"and {reason}. "
            "The default route does not use it, and with a q or gradient gives the missing information too."
        )
    in_entries = _differentiate(likelihood, lambda z: space.flatten(problem.update(likelihood.state_at(z))))
    jacobian = likelihood.coordinates.jacobian()
    rows = np.abs(jacobian).max(axis=1, keepdims=True) + 1e-300
    return np.linalg.lstsq(jacobian / rows * (rows > 1e-290), in_entries.T / rows * (rows > 1e-290), rcond=1e-15)[0]


def _inexact_m_step(likelihood: LocalLikelihood) -> str | None:
    problem = likelihood.problem
    model = likelihood.problem.model
    if problem.numerical or problem.sampled:
        return "this model's steps are numerical"
    if problem.held_by_engine:
        return "this model's knows nothing of the fixed values"
    if model.exact_m_step is not None:
        return None if model.exact_m_step else "this model's only raises Q"
    # From a point off the fit, an exact M-step leaves nothing for a second one on the same statistics.
    direction = likelihood.basis @ np.random.default_rng(0).uniform(0.2, 0.5, likelihood.size)
    state = likelihood.state_at(z := likelihood.short(direction, 0.3))
    once = problem.update(state)
    twice = problem.update(likelihood.state_at(z)._replace(params=once))
    metric = problem.metric(once)
    flatten = problem.space.flatten
    first, second = (np.linalg.norm(metric(flatten(a) - flatten(b))) for a, b in [(once, state.params), (twice, once)])
    return None if second <= 1e-7 * first else "this model's moves on when it is repeated on the same statistics"


def row_score_products(likelihood: LocalLikelihood, power: int) -> Array:
    """The filling of the sandwich: the rows' scores' outer products, summed with their weights to a power."""
    problem = likelihood.problem
    model = problem.model
    if supports(model, ClusteredUnits):
        model.require_units(problem.total(model.n_units), problem.space.size + 1)
    if not supports(model, RowLikelihoods):
        raise InferenceError("Sandwich errors need the model's row_log_likelihoods.")
    if not likelihood.size:
        return np.empty((0, 0))
    if forms := likelihood.closed_forms:
        return problem.total(partial(forms.score_products, power))
    return _over_blocks(likelihood, partial(_score_products, power), max(64, _BLOCK_CELLS // likelihood.size))


def _score_products(power: int, stencil: Stencil, block: Any, weights: Array | float) -> Array:
    scores = stencil.unit_scores(block)
    return scores * weights**power @ scores.T


def unit_scores(likelihood: LocalLikelihood, data: Any) -> Iterator[tuple[Array, Array | float]]:
    """Each block's scores, as coordinates x independent units, and those units' weights."""
    of_block = (likelihood.closed_forms or Stencil(likelihood)).unit_scores
    for block, weights in likelihood.problem.model.blocks(data, rows_in_a_block(likelihood)):
        yield of_block(block), weights


def rows_in_a_block(likelihood: LocalLikelihood) -> int:
    return max(256, _BLOCK_CELLS // 16 // max(likelihood.size, 1))


METHODS = {"oakes": oakes, "louis": louis, "sem": supplemented, "hessian": hessian}
