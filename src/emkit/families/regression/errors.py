"""Standard distributions for the errors of a location and a scale."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from emkit.arrays import Array
from emkit.families import student, tails
from emkit.families.univariate.gamma import log_peak


class Errors(ABC):
    """Each formula also gets any further parameters."""

    @abstractmethod
    def log_pdf(self, z: Array, *shape: Array) -> Array: ...

    @abstractmethod
    def pull(self, z: Array, *shape: Array) -> tuple[Array, Array | float]:
        """Minus the first and the second derivative of the log-density."""

    @abstractmethod
    def log_cdf(self, z: Array, *shape: Array) -> Array: ...

    def log_sf(self, z: Array, *shape: Array) -> Array:
        return self.log_cdf(-z, *shape)

    @abstractmethod
    def quantile(self, levels: Array, *shape: Array) -> Array: ...

    @abstractmethod
    def log_mean_exp(self, scales: Array) -> Array:
        """The log of the mean of exp(scale * error)."""

    def log_between(self, lower: Array, upper: Array, *shape: Array) -> Array:
        cdf, sf, pdf = (lambda z, f=f: f(z, *shape) for f in (self.log_cdf, self.log_sf, self.log_pdf))
        return tails.log_between(lower, upper, cdf, sf, pdf)


class Normal(Errors):
    def log_pdf(self, z: Array, *shape: Array) -> Array:
        return tails.log_normal_pdf(z)

    def pull(self, z: Array, *shape: Array) -> tuple[Array, float]:
        return z, 1.0

    def log_cdf(self, z: Array, *shape: Array) -> Array:
        return special.log_ndtr(z)

    def quantile(self, levels: Array, *shape: Array) -> Array:
        return special.ndtri(levels)

    def log_mean_exp(self, scales: Array) -> Array:
        return scales**2 / 2


class Student(Errors):
    def log_pdf(self, z: Array, *shape: Array) -> Array:
        return student.log_kernel(z * z, 1, *shape) - np.log(2 * np.pi) / 2

    def pull(self, z: Array, *shape: Array) -> tuple[Array, Array]:
        spread = shape[0] + z * z
        weight = (shape[0] + 1) / spread
        return weight * z, weight * (2 * shape[0] / spread - 1)

    def log_cdf(self, z: Array, *shape: Array) -> Array:
        return tails.log_t_cdf(z, *shape)

    def quantile(self, levels: Array, *shape: Array) -> Array:
        return special.stdtrit(*shape, levels)

    def log_mean_exp(self, scales: Array) -> Array:
        return np.full_like(scales, np.inf)


class LogExponential(Errors):
    """The smallest extreme value, which makes the exponential of the response a Weibull."""

    @staticmethod
    def _hazard(z: Array) -> Array:
        return np.where(z < np.inf, np.exp(np.minimum(z, 100)), np.inf)

    def log_pdf(self, z: Array, *shape: Array) -> Array:
        return np.minimum(z, 100) - self._hazard(z)

    def pull(self, z: Array, *shape: Array) -> tuple[Array, Array]:
        return (hazard := self._hazard(z)) - 1, hazard

    def log_cdf(self, z: Array, *shape: Array) -> Array:
        return np.where(z < -40, z, tails.log_one_minus_exp(-self._hazard(z)))

    def log_sf(self, z: Array, *shape: Array) -> Array:
        return -self._hazard(z)

    def quantile(self, levels: Array, *shape: Array) -> Array:
        return np.log(-np.log1p(-levels))

    def log_mean_exp(self, scales: Array) -> Array:
        return special.gammaln(1 + scales)


class LogGamma(Errors):
    """The log of a gamma with a mean of 1, over that gamma's coefficient of variation, which is the parameter."""

    @staticmethod
    def _logs(z: Array, variation: Array) -> Array:
        return np.where(z < np.inf, np.minimum(z * variation, 100), np.inf)

    def log_pdf(self, z: Array, *shape: Array) -> Array:
        (variation,) = shape
        logs = self._logs(z, variation)
        return log_peak(variation**-2) + (logs - np.expm1(logs)) / variation**2 + np.log(variation)

    def pull(self, z: Array, *shape: Array) -> tuple[Array, Array]:
        excess = np.expm1(self._logs(z, *shape))
        return excess / shape[0], excess + 1

    def log_cdf(self, z: Array, *shape: Array) -> Array:
        return tails.log_gamma_cdf(shape[0] ** -2, np.exp(self._logs(z, *shape)) / shape[0] ** 2)

    def log_sf(self, z: Array, *shape: Array) -> Array:
        return tails.log_gamma_sf(shape[0] ** -2, np.exp(self._logs(z, *shape)) / shape[0] ** 2)

    def quantile(self, levels: Array, *shape: Array) -> Array:
        (variation,) = shape
        return np.log(np.maximum(special.gammaincinv(variation**-2, levels) * variation**2, 1e-300)) / variation

    def log_mean_exp(self, scales: Array) -> Array:
        return np.zeros_like(scales)
