"""The conjugate prior of a Gaussian component, which acts as a few made-up rows in each."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.batches import add_up
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.families.gaussian.moments import Moments, diagonals, outer
from emkit.kernels.factors import factorize
from emkit.kernels.gaussian import weighted_moments
from emkit.parameters import Positive, PositiveDefinite, Real, Space


@dataclass(frozen=True)
class ConjugatePrior:
    """covariance ~ inverse Wishart(dof, scale), and mean ~ N(mean, covariance / shrinkage).

    Under a covariance structure, each component has this density restricted to the structure.
    """

    shrinkage: float
    mean: Array
    dof: float
    scale: Array

    @classmethod
    def from_data(cls, given: Mapping[str, Any], mean: Array, covariance: Array, k: int) -> "ConjugatePrior":
        """What is not given follows Fraley and Raftery (2007): weak, and a k-th of the data's volume."""
        d = len(mean)
        space = Space({"shrinkage": Positive(), "mean": Real(d), "dof": Positive(), "scale": PositiveDefinite(d)})
        default = {"shrinkage": 0.01, "mean": mean, "dof": d + 2.0, "scale": covariance / k ** (2 / d)}
        prior = cls(**default | space.read_valid(given, "prior"))
        if prior.dof <= d - 1 or prior.shrinkage == 0:
            raise InputError(f"prior needs shrinkage above 0 and, for {d} columns, dof above {d - 1}.")
        return prior

    @classmethod
    def for_rows(cls, given: Mapping[str, Any], rows: Rows, k: int) -> "ConjugatePrior":
        def moments_about(centre: Array) -> Moments:
            def of_batch(batch: Rows, _: slice) -> Moments:
                return Moments(centre, *weighted_moments(batch.numbers, batch.weight_of_each[None], centre, True))

            return add_up(of_batch, rows, centre.size**2, None)

        rough = moments_about(rows.spaced(1).numbers.copy())
        mean = rough.centres + rough.sums / rows.n
        covariance = moments_about(mean).squares[0] / max(rows.n - 1, rows.n / 2)
        if factorize(covariance[None], np.zeros(len(covariance)))[2]:  # Too few rows to have a volume.
            covariance = np.diag(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
        return cls.from_data(given, mean[0], covariance, k)

    def as_moments(self, centres: Array, like: Array) -> Moments:
        """Its part in Q. The mean weighs as `shrinkage` rows, and the covariance as `extra_rows` more."""
        offset = self.mean - centres
        scale = self.scale if like.ndim == 3 else self.scale.diagonal()
        squares = scale + self.shrinkage * outer(offset, offset, like)
        return Moments(centres, np.full(len(centres), self.shrinkage), self.shrinkage * offset, squares)

    @property
    def extra_rows(self) -> float:
        return self.dof + len(self.mean) + 2 - self.shrinkage

    @cached_property
    def _log_constant(self) -> float:
        from scipy.special import multigammaln

        d = len(self.mean)
        wishart = self.dof / 2 * np.linalg.slogdet(self.scale / 2)[1] - multigammaln(self.dof / 2, d)
        return float(wishart + d / 2 * np.log(self.shrinkage / (2 * np.pi)))

    def log_density(self, means: Array, covariances: Array) -> float:
        squares = self.as_moments(means, covariances).squares
        if covariances.ndim == 2:
            log_volumes, distances = np.log(covariances), squares / covariances
        else:
            log_volumes, distances = (
                np.linalg.slogdet(covariances)[1],
                diagonals(np.linalg.solve(covariances, squares)),
            )
        rows = self.extra_rows + self.shrinkage
        return float(len(means) * self._log_constant - (rows * log_volumes.sum() + distances.sum()) / 2)

    def gradient(self, means: Array, covariances: Array) -> tuple[Array, Array]:
        moments = self.as_moments(means, covariances)
        return moments._replace(counts=moments.counts + self.extra_rows).q_gradient(means, covariances)
