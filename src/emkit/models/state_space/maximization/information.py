"""Block-diagonal information: that of two regressions on the states, and of their variances."""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.models.state_space.constraints import semidefinite_root
from emkit.models.state_space.recursions.smoothing import Sums
from emkit.models.state_space.system import Layout, System
from emkit.parameters import Coordinates

_CAUTION = 2.0  # The smoother's precisions leave out the correlation between steps, and may be too low.


class Information(NamedTuple):
    noise: Array
    disturbance: Array
    first: Array
    """These three are the precisions of a cell of each series, of a disturbance, and of a first state."""
    sums: Sums

    @classmethod
    def approximate(cls, sums: Sums) -> Information:
        """Near to the observed information, and finite even where a variance is zero."""
        counts = sums.counts.clip(1e-300)
        return cls(sums.D / counts[:-2], sums.N / counts[-2], sums.first_N / counts[-1], sums)

    @classmethod
    def complete(cls, system: System, sums: Sums) -> Information:
        """If the states were seen. For a variance of zero that is infinite, and the approximate one stands in."""
        near = cls.approximate(sums)
        noise = 1 / np.where(system.noise > 0, system.noise, _stand_in(near.noise))
        disturbance = _precision(system.disturbance, near.disturbance)
        return cls(noise, disturbance, _precision(system.first_covariance, near.first), sums)

    def times(self, change: System) -> System:
        """The fall in the score that it predicts for a change, or for each of several."""
        counts = self.sums.counts
        moments = self.sums.moments
        return System(
            observation=self.noise[:, None] * np.matvec(moments[:-1], change.observation),
            noise=counts[:-2] / 2 * self.noise * change.noise * self.noise,
            dynamics=self.disturbance @ change.dynamics @ moments[-1],
            disturbance=counts[-2] / 2 * self.disturbance @ change.disturbance @ self.disturbance,
            first_mean=change.first_mean @ self.sums.first_N,
            first_covariance=counts[-1] / 2 * self.first @ change.first_covariance @ self.first,
        )

    def along(self, layout: Layout, coordinates: Coordinates) -> Array:
        """The matrix, as if the coordinates were linear."""
        changes = layout.placed(coordinates.jacobian().T)
        return changes.flattened() @ self.times(changes).flattened().T

    def of_variances(self) -> System:
        """That of each variance alone, in its place."""
        counts = self.sums.counts
        return System(*map(np.zeros_like, self.sums.score))._replace(
            noise=counts[:-2] / 2 * self.noise**2,
            disturbance=counts[-2] / 2 * np.diag(self.disturbance.diagonal() ** 2),
            first_covariance=counts[-1] / 2 * np.diag(self.first.diagonal() ** 2),
        )


def _stand_in(precisions: Array) -> Array:
    return 1 / np.where(precisions > 0, _CAUTION * precisions, 1)


def _precision(covariance: Array, near: Array) -> Array:
    variances = covariance.diagonal()
    if np.count_nonzero(covariance) == np.count_nonzero(variances):
        return np.diag(1 / np.where(variances > 0, variances, _stand_in(near.diagonal())))
    root = semidefinite_root(covariance)
    root += np.diag((root.diagonal() == 0) * np.sqrt(_stand_in(near.diagonal())))
    units = np.linalg.norm(root, axis=1)
    whitening = np.linalg.inv(root / units[:, None]) / units
    return whitening.T @ whitening
