"""The distribution of a visit's response, given its linear predictor."""

from abc import ABC, abstractmethod

import numpy as np
lazy from scipy.special import digamma, expit, gammaln

from emkit.arrays import Array
from emkit.families.counts import log_factorial
from emkit.models.mixed.likelihoods.variances import Residual

LARGEST_PREDICTOR = 300.0
_STIRLING_FROM = 100.0  # A size, beyond which the difference of two log-gammas has lost more digits than the series.


class Response(ABC):
    name: str
    residual: Residual | None = None

    @abstractmethod
    def linked(self, y: Array, trials: Array) -> Array:
        """The responses on the scale of the linear predictor, and finite."""

    @abstractmethod
    def moments(self, means: Array, variances: Array, residual: Array) -> tuple[Array, Array]:
        """The mean and the variance of a response, or of one trial, whose linear predictor is normal."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, predictors: Array, trials: Array, residual: Array) -> Array: ...


class Gaussian(Response):
    name = "gaussian"
    residual = Residual("residual_variances", floor=1e-14, steepest_fall=0.02)

    def linked(self, y: Array, trials: Array) -> Array:
        return y

    def moments(self, means: Array, variances: Array, residual: Array) -> tuple[Array, Array]:
        return means, variances + residual

    def draw(self, rng: np.random.Generator, predictors: Array, trials: Array, residual: Array) -> Array:
        return rng.normal(predictors, np.sqrt(residual))


class Counts(Response):
    """The log-probability is y e - m c(e) plus a constant, where c(e) is log(1 + exp(e)) if `logistic`, or exp(e)."""

    logistic: bool

    def constants(self, y: Array, trials: Array) -> Array:
        """The part that depends on no parameter."""
        return -log_factorial(y)

    def linked(self, y: Array, trials: Array) -> Array:
        return np.log(y + 0.5)

    def moments(self, means: Array, variances: Array, residual: Array) -> tuple[Array, Array]:
        mean = np.exp(means + variances / 2)
        return mean, mean + mean**2 * ((1 + residual) * np.exp(variances) - 1)

    def averaged(self, predictors: Array, shares: Array, residual: Array) -> tuple[Array, Array]:
        """The same moments, where the linear predictor takes the values along the last axis with these `shares`."""
        rates = np.exp(np.minimum(predictors, LARGEST_PREDICTOR))
        mean = np.vecdot(shares, rates)
        spread = np.vecdot(shares, np.square(rates - mean[..., None]))
        return mean, mean + spread + residual * (spread + mean**2)


class Poisson(Counts):
    name = "poisson"
    logistic = False

    def draw(self, rng: np.random.Generator, predictors: Array, trials: Array, residual: Array) -> Array:
        return rng.poisson(np.exp(np.minimum(predictors, 40))).astype(float)


class NegativeBinomial(Poisson):
    """With a dispersion d, it is logistic in e + log d, and has m = y + 1 / d. The variance is mean + d mean²."""

    name = "negative_binomial"
    logistic = True
    residual = Residual("dispersions", floor=1e-8, steepest_fall=0.0)

    def draw(self, rng: np.random.Generator, predictors: Array, trials: Array, residual: Array) -> Array:
        frailties = rng.gamma(1 / residual, residual).clip(1e-300)
        return super().draw(rng, predictors + np.log(frailties), trials, residual)


class Binomial(Counts):
    name = "binomial"
    logistic = True

    def constants(self, y: Array, trials: Array) -> Array:
        return log_factorial(trials) - log_factorial(y) - log_factorial(trials - y)

    def linked(self, y: Array, trials: Array) -> Array:
        return np.log((y + 0.25) / (trials - y + 0.25))

    def moments(self, means: Array, variances: Array, residual: Array) -> tuple[Array, Array]:
        """By the trapezoid rule, which for a wide normal does far better than Gauss-Hermite."""
        deviations = np.sqrt(variances)
        nodes = np.linspace(-7, 7, 29 + 2 * int(7 * min(np.nanmax(deviations, initial=0), 30)))
        weights = np.exp(-(nodes**2) / 2)
        mean = sum(weight * expit(means + deviations * node) for node, weight in zip(nodes, weights, strict=True))
        mean /= weights.sum()
        return mean, mean * (1 - mean)

    def averaged(self, predictors: Array, shares: Array, residual: Array) -> tuple[Array, Array]:
        mean = np.vecdot(shares, expit(predictors)).clip(0, 1)
        return mean, mean * (1 - mean)

    def draw(self, rng: np.random.Generator, predictors: Array, trials: Array, residual: Array) -> Array:
        drawn = rng.binomial(np.nan_to_num(trials).astype(np.int64), expit(predictors))
        return np.where(np.isnan(trials), np.nan, drawn)


RESPONSES: dict[str, Response] = {own.name: own for own in (Gaussian(), Binomial(), Poisson(), NegativeBinomial())}
RESPONSES["bernoulli"] = RESPONSES["binomial"]


def log_rising(counts: Array, dispersions: Array) -> tuple[Array, Array]:
    """The log of (1)(1 + d)...(1 + (y - 1) d), and its derivative in d."""
    sizes = 1 / dispersions
    ends = sizes + counts
    exact = gammaln(ends) - gammaln(sizes) - counts * np.log(sizes)
    exact_slope = digamma(ends) - digamma(sizes) - counts / sizes
    growth = np.log1p(counts / sizes)
    series = (ends - 0.5) * growth - counts + (1 / ends - 1 / sizes) / 12 - (ends**-3 - sizes**-3) / 360
    series_slope = (
        growth - (1 - 0.5 / ends) * counts / sizes - (ends**-2 - sizes**-2) / 12 + (ends**-4 - sizes**-4) / 120
    )
    is_large = sizes > _STIRLING_FROM
    return np.where(is_large, series, exact), -(sizes**2) * np.where(is_large, series_slope, exact_slope)
