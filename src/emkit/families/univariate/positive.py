"""Exponential and Weibull: waiting times and other positive amounts."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.special import gammaln, xlogy

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.interval_cells import IntervalCells
from emkit.data.rows import Rows
from emkit.families import tails
from emkit.families.abilities import Derivatives
from emkit.families.gaussian import rounding
from emkit.families.univariate.exponential_family import ExponentialFamily
from emkit.families.univariate.family import Univariate
from emkit.parameters import Constraint, Positive

SHARPEST = 1e9
"""The largest shape. A component that reaches it has long since collapsed."""


class Amounts(Univariate):
    censorable = True
    support = "numbers above 0"
    limits = (0.0, np.inf)
    equivariance = ("scale", "column_scales")

    def allows(self, values: Array) -> Array:
        return values > 0

    @property
    def magnitudes(self) -> Array:
        centres, spreads = self.typical
        return np.where(centres > 0, centres, spreads)

    def features(self, rows: Rows) -> Array:
        return np.log(np.maximum(super().features(rows), 0) + 0.05 * self.magnitudes[0])


class Exponential(Amounts, ExponentialFamily):
    """The exponential distribution, by its `means`: one over the rate."""

    name = "exponential"
    support = "numbers from 0 up"

    def bound(self, n_components: int, columns: Sequence[Column]) -> Self:
        return Univariate.bound(self, n_components, columns)  # Intervals need no Newton steps here.

    def allows(self, values: Array) -> Array:
        return values >= 0

    def constraints(self) -> dict[str, Constraint]:
        return {"means": Positive(self.shape)}

    def initial(self) -> Params:
        return {"means": self.magnitudes}

    def terms(self, x: Array, trials: Array | None) -> tuple[list[Array], Array | float]:
        return [x], 0.0

    def natural(self, means: Array) -> tuple[list[Array], Array]:
        return [-1 / means], np.log(means)

    def log_cdf(self, x: Array, means: Array) -> Array:
        """Evaluate the log of the distribution function.

        Parameters
        ----------
        x : ndarray
            Values of the variable.
        means : ndarray
            The mean.

        Returns
        -------
        ndarray
            The log-probability of a value up to x.
        """
        return tails.log_one_minus_exp(-x / means)

    def log_sf(self, x: Array, means: Array) -> Array:
        return -x / means

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Any:
        # An interval counts as its expected value. The past is forgotten: that is its start, plus up to a mean.
        if rows.upper is None:
            return super().statistics(params, rows, responsibilities)
        sums, exposures = super().statistics(params, rows.exact(), responsibilities)
        cells = IntervalCells.of(rows)
        means = params["means"][:, cells.column_of_kind]
        start = np.maximum(cells.lower, 0)
        length = np.minimum((cells.upper - start) / means, 700)
        counts = cells.counts(responsibilities)
        expected = start + means * np.where(length > 1e-6, 1 - length / np.expm1(length), length / 2)
        d = len(self.columns)
        return sums + cells.by_column(counts * expected, d), exposures + cells.by_column(counts, d)

    def hides_more(self, rows: Rows) -> bool:
        return rows.upper is not None

    def estimate(self, averages: Array, params: Params) -> Params:
        return {"means": np.maximum(averages[0], 1e-30 * self.magnitudes)}

    def slopes(self, sums: Array, exposures: Array, means: Array) -> Params:
        return {"means": (sums[0] / means - exposures) / means}

    def moments(self, means: Array) -> tuple[Array, Array]:
        return means, means**2

    def draw(self, rng: np.random.Generator, means: Array) -> Array:
        return rng.exponential(means)


class Weibull(Amounts):
    """The Weibull distribution, with survival function exp(-(x / `scales`) ** `shapes`)."""

    name = "weibull"

    def constraints(self) -> dict[str, Constraint]:
        return {"shapes": Positive(self.shape, ceiling=SHARPEST), "scales": Positive(self.shape)}

    def initial(self) -> Params:
        return {"shapes": np.clip(self.magnitudes / self.typical[1] / 2, 0.7, 100), "scales": self.magnitudes}

    def units(self, params: Params) -> Params:
        return {"scales": 1 / np.maximum(params["shapes"], 1)}

    def ceilings(self, params: Params) -> Params:
        """A sharp Weibull has a standard deviation of 1.28 scale / shape."""
        by_rounding = np.pi / np.sqrt(6) * rounding.steps_to_zero(self.columns, params["scales"])
        return {"shapes": np.minimum(by_rounding, SHARPEST)} if self.n_components > 1 else {}

    def log_pdf(self, x: Array, shapes: Array, scales: Array) -> Array:
        log_x = np.log(x)
        log_hazard = shapes * (log_x - np.log(scales))
        return np.log(shapes) - log_x + log_hazard - np.exp(log_hazard)

    def derivatives(self, x: Array, shapes: Array, scales: Array) -> Derivatives:
        """Differentiate `log_pdf` in the logs of the parameters.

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
        slopes
            list of ndarray: One for each parameter.
        bends
            list of list of ndarray: The lower triangle of minus the Hessian.
        """
        log_hazard = shapes * (np.log(x) - np.log(scales))
        hazard = np.exp(log_hazard)
        excess = hazard - 1
        pull = excess + log_hazard * hazard
        return [1 - log_hazard * excess, shapes * excess], [[log_hazard * pull], [-shapes * pull, shapes**2 * hazard]]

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
        log_hazard = xlogy(shapes, x / scales)
        return np.where(log_hazard < -40, log_hazard, tails.log_one_minus_exp(-np.exp(log_hazard)))

    def log_sf(self, x: Array, shapes: Array, scales: Array) -> Array:
        return -((x / scales) ** shapes)

    def moments(self, shapes: Array, scales: Array) -> tuple[Array, Array]:
        first, second = (gammaln(1 + power / np.maximum(shapes, 0.02)) for power in (1, 2))
        relative = np.where(shapes < 1e4, np.expm1(second - 2 * first), np.pi**2 / 6 / shapes**2)
        return scales * np.exp(first), (scales * np.exp(first)) ** 2 * relative

    def draw(self, rng: np.random.Generator, shapes: Array, scales: Array) -> Array:
        return np.maximum(scales * rng.weibull(shapes), 1e-300)
