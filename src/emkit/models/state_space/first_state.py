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
_WELL_KNOWN = 1e-6  # The least eigenvalue whose direction can be told from those that are undetermined.
_CLEAR = 1e-4  # The share of the information on a state that those before it leave.
_MOST_DOUBLINGS = 40
_LOG_ROOT_2_PI = math.log(2 * math.pi) / 2


class NotStationaryError(ArithmeticError):
    pass


def clear_factor(information: Array) -> Array | None:
    """Cholesky's, if no direction comes near to being undetermined."""
    try:
        lower = np.linalg.cholesky(information)
    except np.linalg.LinAlgError:
        return None
    return lower if (lower.diagonal(0, -2, -1) ** 2 > _CLEAR * information.diagonal(0, -2, -1)).all() else None


class Constant(NamedTuple):
    """What the data say of the diffuse states' constant. It has leading axes, for sequences or for rows."""

    root: Array
    """Its lines are independent deviations, whose outer products add up to the covariance."""
    undetermined: Array
    """Its lines are the directions of which the data say nothing, or zeros."""
    log_volume: Array
    """The integral of the likelihood over the other directions, relative to its peak."""

    @classmethod
    def given(cls, information: Array) -> Constant:
        if (lower := clear_factor(information)) is not None:
            log_volume = (_LOG_ROOT_2_PI - np.log(lower.diagonal(0, -2, -1))).sum(axis=-1)
            return cls(np.linalg.inv(lower), np.zeros(lower.shape), log_volume)
        diagonal = information.diagonal(0, -2, -1)
        units = np.sqrt(np.where(diagonal > 0, diagonal, 1))[..., None, :]
        values, vectors = np.linalg.eigh(information / units / units.mT)
        known = values > _UNDETERMINED
        deviations = known / np.sqrt(values.clip(_UNDETERMINED))
        # The units change only the volume that the known directions span.
        sides = np.linalg.qr((vectors * units.mT)[..., ::-1], "r").diagonal(0, -2, -1)[..., ::-1]
        log_volume = np.sum(_LOG_ROOT_2_PI + np.log(np.where(known, deviations / np.abs(sides), 1)), -1, where=known)
        directions = vectors.mT / units
        # For a slow wave after a few rows, the known directions fade into the others. Rounding then hides what depends
        # on which, so all are left open, though the likelihood still counts the known ones.
        is_blurred = ~known.all(axis=-1) & (known & (values < _WELL_KNOWN)).any(axis=-1)
        is_open = ~known | is_blurred[..., None]
        return cls(directions * deviations[..., None], directions * is_open[..., None], log_volume)

    def peak(self, score: Array) -> Array:
        """From where the likelihood has this gradient."""
        return np.vecmat(np.matvec(self.root, score), self.root)


class FirstState(NamedTuple):
    diffuse: Array
    stationary: Array
    """Both are positions among the states. The stationary ones depend on no others."""

    def with_stationary(self, system: System) -> System:
        """Fill in their distribution, in place."""
        if len(self.stationary):
            block = self._block
            T = system.transition[block]
            system.first_covariance[block] = _lyapunov(T, system.disturbance[block])
            if system.drift.any():
                system.first_mean[self.stationary] = np.linalg.solve(np.eye(len(T)) - T, system.drift[self.stationary])
        return system

    def with_diffuse(self, system: System, spreads: Array) -> System:
        """Fill in their noise, in place: about what moves a series by its typical change. More would cost digits."""
        if not len(self.diffuse):
            return system
        seen = system.loadings / spreads[:, None]
        sharpness = np.zeros(system.n_states)
        for _ in range(system.n_states):
            sharpness = np.where(sharpness > 0, sharpness, np.square(seen).max(axis=0))
            if sharpness.all():
                break
            seen = seen @ system.transition
        variances = 1 / np.where(sharpness > 0, sharpness, sharpness.max() or 1.0)
        covariance = system.first_covariance
        covariance[self.diffuse] = covariance[:, self.diffuse] = system.first_mean[self.diffuse] = 0
        covariance[self.diffuse, self.diffuse] = variances[self.diffuse]
        return system

    @property
    def _block(self) -> tuple[Array, Array]:
        return self.stationary[:, None], self.stationary

    def pass_on(self, system: System, score: System) -> None:
        """Add to the score of the dynamics what they gain through the stationary distribution."""
        if not len(self.stationary):
            return
        block = self._block
        T = system.transition[block]
        adjoint = _lyapunov(T.T, score.first_covariance[block])
        pull = np.linalg.solve(np.eye(len(T)) - T.T, score.first_mean[self.stationary])
        through_mean = pull[:, None] * system.first_mean[self.stationary]
        score.transition[block] += 2 * adjoint @ T @ system.first_covariance[block] + through_mean
        score.drift[self.stationary] += pull
        score.disturbance[block] += adjoint


def _lyapunov(T: Array, Q: Array) -> Array:
    """P = T P T' + Q, by doubling. As a sum of terms like Q, it is accurate whatever the states' units."""
    P = Q
    for _ in range(_MOST_DOUBLINGS):
        P = P + T.dot(P).dot(T.T)
        T = T.dot(T)
        if (size := np.vdot(T, T)) < 1e-24:
            return (P + P.T) / 2
        if not size < 1e100:
            break
    raise NotStationaryError
