"""The gamma, in a form that keeps its digits when the shape is huge.

With r = x / mean, log f(x) = log_peak(shape) + shape (log r - r + 1) - log x.
"""

from collections.abc import Hashable
from functools import cached_property

import numpy as np
from scipy.special import digamma, gammaln, zeta

from emkit.arrays import Array, Params
from emkit.families import tails
from emkit.families.expansions.base import Expansion
from emkit.families.gaussian import rounding
from emkit.families.univariate.exponential_family import ExponentialFamily
from emkit.families.univariate.positive import SHARPEST, Amounts
from emkit.parameters import Constraint, Positive

_LARGE = 1e4  # From this shape on, two terms of Stirling's series are exact.
_RESOLVED = 1e4  # Up to this shape, information in closed form has five digits.
_NARROW = 1e-2  # The spread over the centre, of a column that is measured from its centre.


class Gamma(Amounts, ExponentialFamily):
    """The gamma distribution, with mean `shapes` x `scales`."""

    name = "gamma"

    def constraints(self) -> dict[str, Constraint]:
        return {"shapes": Positive(self.shape), "scales": Positive(self.shape)}

    @cached_property
    def _relative_spreads(self) -> Array:
        return self.typical[1][0] / self.magnitudes[0]

    @cached_property
    def _reference(self) -> tuple[Array, Array]:
        """Each column's values enter as x / unit - origin. The origin is 1 for a narrow column, and else 0."""
        narrow = self._relative_spreads < _NARROW
        return np.where(narrow, self.magnitudes[0], 1.0), narrow.astype(float)

    @property
    def terms_key(self) -> Hashable:
        return self.name, np.array(self._reference).tobytes()

    def initial(self) -> Params:
        shapes = self.filled(np.maximum(self._relative_spreads**-2, 0.5))
        return {"shapes": shapes, "scales": self.magnitudes / shapes}

    def ceilings(self, params: Params) -> Params:
        """The variance is mean² / shape. In the arithmetic, only so much of a column's spread can be resolved."""
        most = self.filled(SHARPEST / np.clip(self._relative_spreads / _NARROW, 1e-8, 1) ** 2)
        if self.n_components > 1:
            most = np.minimum(most, rounding.steps_to_zero(self.columns, params["shapes"] * params["scales"]) ** 2)
        return {"shapes": most}

    def expansion(self, params: Params) -> Expansion | None:
        """The logs of the shape and the scale have a correlation of about -1 + 1 / (4 shape), which the sums lose."""
        return super().expansion(params) if params["shapes"].max() < _RESOLVED else None

    def log_pdf(self, x: Array, shapes: Array, scales: Array) -> Array:
        ratios = x / (shapes * scales)
        return log_peak(shapes) + shapes * (np.log(ratios) - (ratios - 1)) - np.log(x)

    def terms(self, x: Array, trials: Array | None) -> tuple[list[Array], Array | float]:
        units, origins = (own[:, None] for own in self._reference)
        logs = np.log(x / units)
        offsets = x / units - origins
        return [offsets, logs - origins * offsets], -logs - np.log(units)

    def natural(self, shapes: Array, scales: Array) -> tuple[list[Array], Array]:
        units, origins = self._reference
        rates = units / (shapes * scales)
        log_partition = -log_peak(shapes) - shapes * (np.log(rates) + (1 - rates * origins))
        return [shapes * (origins - rates), shapes], log_partition

    def log_cdf(self, x: Array, shapes: Array, scales: Array) -> Array:
        """Evaluate the log of the distribution function.

        Parameters
        ----------
        x : ndarray
            Values of the variable.
        shapes : ndarray
            The shape.
        scales : ndarray
            The scale.

        Returns
        -------
        ndarray
            The log-probability of a value up to x.
        """
        return tails.log_gamma_cdf(shapes, x / scales)

    def log_sf(self, x: Array, shapes: Array, scales: Array) -> Array:
        return tails.log_gamma_sf(shapes, x / scales)

    def estimate(self, averages: Array, params: Params) -> Params:
        # The shape solves log a - digamma(a) = log mean - mean log. Newton's method is quick in 1 / a (Minka).
        units, origins = self._reference
        offset, rest = averages
        means = units * (origins + offset)
        gap = np.maximum(np.where(origins, np.log1p(offset) - offset, np.log(offset)) - rest, 1e-100)
        shapes = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        for _ in range(3):
            step = (np.log(shapes) - digamma(shapes) - gap) / (shapes * (1 - shapes * zeta(2, shapes)))
            shapes = np.where(shapes < _LARGE, 1 / (1 / shapes + step), shapes)
        shapes = np.minimum(shapes, self.ceilings({"shapes": shapes, "scales": means / shapes})["shapes"])
        if (held := self.parameters["scales"]).fixed is not None:
            shapes = np.where(held.free, shapes, _inverse_digamma(np.log(means / held.fixed) - gap))
        shapes = self.parameters["shapes"].impose(shapes)
        return {"shapes": shapes, "scales": means / shapes}

    def slopes(self, sums: Array, exposures: Array, shapes: Array, scales: Array) -> Params:
        units, origins = self._reference
        rates = units / (shapes * scales)
        gap = np.where(shapes < _LARGE, np.log(shapes) - digamma(shapes), (1 + 1 / (6 * shapes)) / (2 * shapes))
        return {
            "shapes": sums[1] + origins * sums[0] + exposures * (np.log(rates) + gap),
            "scales": (rates * sums[0] + exposures * (rates * origins - 1)) * shapes / scales,
        }

    def moments(self, shapes: Array, scales: Array) -> tuple[Array, Array]:
        return shapes * scales, shapes * scales**2

    def draw(self, rng: np.random.Generator, shapes: Array, scales: Array) -> Array:
        return np.maximum(rng.gamma(shapes, scales), 1e-300)


def log_peak(shapes: Array) -> Array:
    """The log-density of log x at its mode."""
    by_stirling = np.log(shapes / (2 * np.pi)) / 2 - 1 / (12 * shapes)
    return np.where(shapes < _LARGE, shapes * (np.log(shapes) - 1) - gammaln(shapes), by_stirling)


def _inverse_digamma(y: Array) -> Array:
    x = np.where(y > -2.22, np.exp(y) + 0.5, -1 / (y + np.euler_gamma))
    for _ in range(6):
        x = x - (digamma(x) - y) / zeta(2, x)
    return x
