"""The conjugate prior of a Gaussian component, which acts as a few made-up rows in each."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.special import multigammaln

from emkit.arrays import Array
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.families.gaussian.moments import Moments, diagonals, outer
from emkit.kernels.gaussian.ldl import factorize
from emkit.kernels.gaussian.passes import weighted_moments
from emkit.parameters import Positive, PositiveDefinite, Real, Space


def mean_and_covariance(rows: Rows) -> tuple[Array, Array]:
    """On which default priors are scaled."""
    points = rows.points
    if rows.gaps:  # Only a scale is wanted, so a gap can stand at its column's mean.
        gaps = np.isnan(points)
        weights = rows.weight_of_each
        points = np.where(gaps, weights @ np.where(gaps, 0, points) / (weights @ ~gaps), points)
    mean = np.average(points, axis=0, weights=rows.weights)[None]
    squares = weighted_moments(points, rows.weight_of_each[None], mean, correlated=True)[2][0]
    covariance = squares / max(rows.n - 1, rows.n / 2)
    # There is no volume with too few rows, or with a constant column, which reg_covar keeps.
    varies = (np.ptp(points, axis=0) > 0) & (covariance.diagonal() > 0)
    if not varies.all() or factorize(covariance[None], np.zeros(len(covariance)))[2]:
        covariance = np.diag(np.where(varies, covariance.diagonal(), 1.0))
    return mean[0], covariance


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
    def from_data(cls, given: Mapping[str, Any], mean: Array, covariance: Array, k: int) -> ConjugatePrior:
        """What is not given follows Fraley and Raftery (2007): weak, and a k-th of the data's volume."""
        d = len(mean)
        space = Space({"shrinkage": Positive(), "mean": Real(d), "dof": Positive(), "scale": PositiveDefinite(d)})
        default = {"shrinkage": 0.01, "mean": mean, "dof": d + 2.0, "scale": covariance / k ** (2 / d)}
        prior = cls(**default | space.read_valid(given, "prior"))
        if prior.dof <= d - 1 or prior.shrinkage == 0:
            raise InputError(f"prior needs shrinkage above 0 and, for {d} columns, dof above {d - 1}.")
        return prior

    @classmethod
    def for_rows(cls, given: Mapping[str, Any], rows: Rows, k: int) -> ConjugatePrior:
        return cls.from_data(given, *mean_and_covariance(rows), k)

    def as_moments(self, centres: Array, like: Array) -> Moments:
        """Its part in Q: the mean weighs as `shrinkage` rows, and the covariance as dof + d + 2."""
        offset = self.mean - centres
        scale = self.scale if like.ndim == 3 else self.scale.diagonal()
        squares = scale + self.shrinkage * outer(offset, offset, like)
        weights = np.full(len(centres), self.shrinkage)
        counts = np.full(len(centres), self.dof + len(self.mean) + 2)
        return Moments(centres, weights, self.shrinkage * offset, squares, counts)

    @cached_property
    def _log_constant(self) -> float:
        d = len(self.mean)
        wishart = self.dof / 2 * np.linalg.slogdet(self.scale / 2)[1] - multigammaln(self.dof / 2, d)
        return float(wishart + d / 2 * np.log(self.shrinkage / (2 * np.pi)))

    def log_density(self, means: Array, covariances: Array) -> float:
        *_, squares, counts = self.as_moments(means, covariances)
        if covariances.ndim == 2:
            log_volumes = np.log(covariances)
            distances = squares / covariances
        else:
            log_volumes = np.linalg.slogdet(covariances)[1]
            distances = diagonals(np.linalg.solve(covariances, squares))
        return float(len(means) * self._log_constant - (counts[0] * log_volumes.sum() + distances.sum()) / 2)
