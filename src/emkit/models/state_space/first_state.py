"""First states that are no parameters: stationary ones follow from the dynamics, and diffuse ones are integrated out.

A flat prior is still flat after noise is added to it. So a diffuse state is an unknown constant plus any noise that
keeps the filter's variances positive, and the likelihood is quadratic in that constant (de Jong, 1991). Unlike the
exact initial filter, this does not rest on the first few rows, which may barely tell the states apart.
"""

import math
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.models.state_space.system import System

_UNDETERMINED = 1e-11  # An eigenvalue of the information, scaled to a diagonal of ones.
_MOST_DOUBLINGS = 40


class NotStationaryError(ArithmeticError):
    pass


class Constant(NamedTuple):
    """What the data say of the diffuse states' constant. It has leading axes, for sequences or for rows."""

    root: Array
    """Its lines are independent deviations, whose outer products add up to the covariance."""
    undetermined: Array
    """Its lines are the directions of which the data say nothing, or zeros."""
    log_volume: Array
    """The integral of the likelihood over the other directions, relative to its peak."""
    least: Array
    """The smallest eigenvalue of the scaled information."""

    @classmethod
    def given(cls, information: Array) -> Constant:
        diagonal = information.diagonal(0, -2, -1)
        units = np.sqrt(np.where(diagonal > 0, diagonal, 1))[..., None, :]
        values, vectors = np.linalg.eigh(information / units / units.mT)
        axes = vectors.mT
        known = values > _UNDETERMINED
        variances = np.where(known, 1 / values.clip(_UNDETERMINED), 0)
        log_volume = np.log(np.where(known, 2 * math.pi * variances, 1)).sum(axis=-1) / 2
        if known.all():
            log_volume -= np.log(units).sum(axis=(-2, -1))
        else:  # The units change only the volume that the known directions span.
            sides = np.linalg.qr((axes * units)[..., ::-1, :].mT, "r").diagonal(0, -2, -1)[..., ::-1]
            log_volume -= np.log(np.where(known, np.abs(sides), 1)).sum(axis=-1)
        directions = axes / units
        return cls(directions * np.sqrt(variances)[..., None], directions * ~known[..., None], log_volume, values[..., 0])

    def peak(self, score: Array) -> Array:
        """From where the likelihood has this gradient."""
        return np.vecmat(np.matvec(self.root, score), self.root)


class FirstState(NamedTuple):
    diffuse: Array
    stationary: Array
    """Both are positions among the states. The stationary ones depend on no others."""

    def completed(self, system: System, spreads: Array) -> System:
        """With the distribution of these states. `spreads` are typical changes in each series."""
        mean = system.first_mean.copy()
        covariance = system.first_covariance.copy()
        if len(self.stationary):
            block = self._block
            T = system.transition[block]
            covariance[block] = _lyapunov(_doublings(T), system.disturbance[block])
            if system.drift.any():
                mean[self.stationary] = np.linalg.solve(np.eye(len(T)) - T, system.drift[self.stationary])
        if len(self.diffuse):
            covariance[self.diffuse] = covariance[:, self.diffuse] = mean[self.diffuse] = 0
            covariance[self.diffuse, self.diffuse] = _moderate_variances(system, spreads)[self.diffuse]
        return system._replace(first_mean=mean, first_covariance=covariance)

    @property
    def _block(self) -> tuple[Array, Array]:
        return self.stationary[:, None], self.stationary

    def pass_on(self, system: System, score: System) -> None:
        """Add to the score of the dynamics what they gain through the stationary distribution."""
        if not len(self.stationary):
            return
        block = self._block
        T = system.transition[block]
        adjoint = _lyapunov([power.T for power in _doublings(T)], score.first_covariance[block])
        pull = np.linalg.solve(np.eye(len(T)) - T.T, score.first_mean[self.stationary])
        through_mean = np.outer(pull, system.first_mean[self.stationary])
        score.transition[block] += 2 * adjoint @ T @ system.first_covariance[block] + through_mean
        score.drift[self.stationary] += pull
        score.disturbance[block] += adjoint


def _doublings(T: Array) -> list[Array]:
    """T, T², T⁴ and so on, until they vanish."""
    powers = [T]
    while not (size := np.vdot(powers[-1], powers[-1])) < 1e-30:
        if len(powers) > _MOST_DOUBLINGS or not size < 1e100:
            raise NotStationaryError
        powers.append(powers[-1] @ powers[-1])
    return powers[:-1]


def _lyapunov(doublings: list[Array], Q: Array) -> Array:
    """P = T P T' + Q. As a sum of positive terms, it is accurate whatever the states' units."""
    P = Q
    for power in doublings:
        P = P + power @ P @ power.T
    return (P + P.T) / 2


def _moderate_variances(system: System, spreads: Array) -> Array:
    """For each state, about as much as it changes in a step. Larger ones would cost digits."""
    sharpness = ((system.loadings / spreads[:, None]) ** 2).max(axis=0)
    variances = system.disturbance.diagonal() + 1 / np.where(sharpness > 0, sharpness, np.inf)
    return np.where(variances > 0, variances, variances.min(where=variances > 0, initial=variances.max() or 1.0))
