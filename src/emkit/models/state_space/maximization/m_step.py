"""The M-step of Shumway and Stoffer (1982), with any entries held.

It is written as a change from the present values: the score, divided by the complete information. In that form it
loses no digits to small variances, and it is still a step uphill where Q has no maximum in closed form: for a
stationary first state, a covariance that is partly fixed, or coefficients that no noise separates from the data.
"""

import numpy as np

from emkit.arrays import Array
from emkit.models.state_space.constraints import Covariance
from emkit.models.state_space.maximization.information import Information
from emkit.models.state_space.system import System

_RIDGE = 1e-13  # So that regressors which are collinear stay where they are.


def updated(system: System, free: System, information: Information) -> System:
    """Entries that are not `free` are left undefined."""
    sums = information.sums
    score = sums.score
    counts = sums.counts.clip(1e-300)

    observation = np.zeros_like(system.observation)
    if free.observation.any():
        blocks = information.noise[:, None, None] * sums.moments[:-1]
        observation = _solved(blocks, score.observation, free.observation)
    H = system.noise
    noise = H + H * (2 * H * score.noise - np.vecdot(observation, score.observation)) / counts[:-2]

    dynamics = np.zeros_like(system.dynamics)
    Q = system.disturbance
    squares = 2 * Q @ score.disturbance @ Q
    if free.dynamics.any():
        dynamics = _regressed(information.disturbance, sums.moments[-1], score.dynamics, free.dynamics)
        cross = dynamics @ (Q @ score.dynamics).T
        squares += dynamics @ sums.moments[-1] @ dynamics.T - cross - cross.T
    disturbance = _covariance(Q, squares / counts[-2], free.disturbance, information.disturbance)

    first_mean = system.first_mean
    if free.first_mean.any():  # EM cannot move a first state that has no variance, but Newton's step is exact.
        first_mean = first_mean + _solved(sums.first_N, score.first_mean, free.first_mean)
    first_covariance = P = system.first_covariance
    if free.first_covariance.any():
        change = 2 * P @ score.first_covariance @ P / counts[-1]
        first_covariance = _covariance(P, change, free.first_covariance, information.first)
    return System(
        system.observation + observation,
        noise.clip(0),
        system.dynamics + dynamics,
        disturbance,
        first_mean,
        first_covariance,
    )


def are_coupled(correlated: Array, free: Array) -> bool:
    """Whether regressions must be solved together: their errors are correlated, and their free terms differ."""
    return bool((correlated & (free[:, None] != free).any(axis=-1)).any())


def _regressed(precision: Array, moments: Array, score: Array, free: Array) -> Array:
    """The step in the coefficients of several regressions on the same terms, by generalised least squares."""
    if not are_coupled(precision != 0, free):
        return _solved(np.broadcast_to(moments, (len(free), *moments.shape)), np.linalg.solve(precision, score), free)
    rows, columns = free.nonzero()
    step = np.zeros_like(score)
    step[rows, columns] = _solved(precision[rows[:, None], rows] * moments[columns[:, None], columns], score[free])
    return step


def _solved(information: Array, score: Array, free: Array | None = None) -> Array:
    """The step in the free entries, for one block or for a stack of them."""
    diagonal = information.diagonal(0, -2, -1)
    moving = diagonal > 0 if free is None else free & (diagonal > 0)
    units = moving / np.sqrt(np.where(moving, diagonal, 1))
    scaled = information * units[..., None] * units[..., None, :]
    np.einsum("...ii->...i", scaled)[:] = 1 + _RIDGE
    return units * np.linalg.solve(scaled, (units * score)[..., None])[..., 0]


def _covariance(present: Array, change: Array, free: Array, precision: Array) -> Array:
    """`change` leads to the mean square of the residuals, which is the answer unless a block is partly fixed."""
    if not free.any():
        return present
    varies = present.diagonal() > 0
    rows, columns = (free & varies & varies[:, None]).nonzero()
    step = np.zeros_like(present)
    if (precision[free.any(axis=1)] * ~free[free.any(axis=1)]).any():
        block = precision[rows[:, None], rows] * precision[columns[:, None], columns]
        step[rows, columns] = _solved(block, (precision @ change @ precision)[rows, columns])
    else:
        step[rows, columns] = change[rows, columns]
    step = (step + step.T) / 2
    for _ in range(60):
        if Covariance().inside(present + step):
            return present + step
        step /= 2
    return present
