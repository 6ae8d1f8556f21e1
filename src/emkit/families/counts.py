"""Poisson, negative binomial and binomial counts."""

import numpy as np
from scipy.special import gammaln, xlog1py

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.families.abilities import Derivatives
from emkit.families.defaults import Profile
from emkit.families.expansions import shapes
from emkit.families.tails import log_beta
from emkit.families.univariate.exponential_family import ExponentialFamily, safe_log
from emkit.families.univariate.family import Univariate
from emkit.parameters import Constraint, Metric, Positive, Probability

LARGEST_SIZE = 1e5
_LOG_FACTORIALS = gammaln(np.arange(1, 1025))


def log_factorial(x: Array) -> Array:
    small = x.size > 2000 and 0 <= x.min() <= x.max() < len(_LOG_FACTORIALS)
    return _LOG_FACTORIALS.take(x.astype(np.intp)) if small else gammaln(x + 1)


def log_orderings(x: Array, sizes: Array) -> Array:
    """The log of the negative binomial's coefficient."""
    return np.where(x > 0, -np.log(x) - log_beta(sizes, np.maximum(x, 1)), 0)


def are_counts(values: Array) -> Array:
    return (values >= 0) & (values == np.floor(values))


class Counts(Univariate):
    continuous = False
    support = "whole numbers from 0 up"

    def allows(self, values: Array) -> Array:
        return are_counts(values)

    def features(self, rows: Rows) -> Array:
        # On this scale, the spread is about the same for any mean.
        return np.sqrt(np.maximum(super().features(rows), 0))


class Poisson(Counts, ExponentialFamily):
    """The Poisson distribution, with `rates` as its means."""

    name = "poisson"

    def constraints(self) -> dict[str, Constraint]:
        return {"rates": Positive(self.shape)}

    def initial(self) -> Params:
        return {"rates": self.typical[0] + 0.5}

    def interior(self, params: Params) -> Params:
        return {"rates": self.parameters["rates"].impose(np.maximum(params["rates"], 0.05))}

    def terms(self, x: Array, trials: Array | None) -> tuple[list[Array], Array | float]:
        return [x], -log_factorial(x)

    def natural(self, rates: Array) -> tuple[list[Array], Array]:
        return [safe_log(rates)], rates

    def estimate(self, averages: Array, params: Params) -> Params:
        return {"rates": np.where(averages[0] < 1e-12, 0, averages[0])}

    def slopes(self, sums: Array, exposures: Array, rates: Array) -> Params:
        return {"rates": sums[0] / np.maximum(rates, 1e-300) - exposures}

    def step_metric(self, params: Params, importance: Array) -> Metric:
        return {"rates": (importance[:, None] / np.sqrt(params["rates"] + 1e-6)).__mul__}

    def moments(self, rates: Array) -> tuple[Array, Array]:
        return rates, rates

    def draw(self, rng: np.random.Generator, rates: Array) -> Array:
        return rng.poisson(rates)


class NegativeBinomial(Counts):
    """Counts with variance `means` + `means`² / `sizes`. A size at its ceiling is the Poisson."""

    name = "negative_binomial"

    def constraints(self) -> dict[str, Constraint]:
        return {"means": Positive(self.shape), "sizes": Positive(self.shape, ceiling=LARGEST_SIZE)}

    def initial(self) -> Params:
        return {"means": self.typical[0] + 0.5, "sizes": self.filled(3.0)}

    def interior(self, params: Params) -> Params:
        start = {"means": np.maximum(params["means"], 0.05), "sizes": np.minimum(params["sizes"], 30)}
        return {name: self.parameters[name].impose(value) for name, value in start.items()}

    def log_pdf(self, x: Array, means: Array, sizes: Array) -> Array:
        return log_orderings(x, sizes) - xlog1py(x, sizes / means) - sizes * np.log1p(means / sizes)

    def derivatives(self, x: Array, means: Array, sizes: Array) -> Derivatives:
        """Differentiate `log_pdf` in the logs of the parameters.

        Parameters
        ----------
        x : ndarray
            Values of the variable.
        means : ndarray
            The mean.
        sizes : ndarray
            The size.

        Returns
        -------
        slopes
            list of ndarray: One for each parameter.
        bends
            list of list of ndarray: The lower triangle of minus the Hessian.
        """
        return shapes.negative_binomial(x, means, sizes, shapes.gamma_ratio_in_size(x, sizes))

    def moments(self, means: Array, sizes: Array) -> tuple[Array, Array]:
        return means, means + means**2 / sizes

    def draw(self, rng: np.random.Generator, means: Array, sizes: Array) -> Array:
        return rng.poisson(rng.gamma(sizes, means / sizes))


class Binomial(Counts, ExponentialFamily):
    """Successes out of a known number of trials, each with `probabilities`.

    Parameters
    ----------
    trials : int or str, optional
        The number of trials, or the name of the column that holds each row's number.
    trials_at : int, optional
        For data without column names, that column's position.
    """

    name = "binomial"
    support = "whole numbers from 0 up to the number of trials"

    def __init__(self, trials: int | str | None = None, *, trials_at: int | None = None) -> None:
        self.trials = trials
        self.trials_at = trials_at

    def constraints(self) -> dict[str, Constraint]:
        return {"probabilities": Probability(self.shape)}

    def initial(self) -> Params:
        return {"probabilities": self.filled(0.5)}

    def interior(self, params: Params) -> Params:
        return {"probabilities": self.parameters["probabilities"].impose(np.clip(params["probabilities"], 0.01, 0.99))}

    def _trials(self, rows: Rows | None) -> Array:
        return np.array([c.trials for c in self.columns]) if rows is None or rows.trials is None else rows.trials

    def outside_support(self, rows: Rows) -> Array:
        trials = self._trials(rows)
        possible = (rows.values <= trials) & are_counts(trials)
        return super().outside_support(rows) | (~np.isnan(rows.numbers) & ~possible)

    def features(self, rows: Rows) -> Array:
        return np.nan_to_num((rows.numbers + 0.5) / (self._trials(rows) + 1), nan=0.5)

    def terms(self, x: Array, trials: Array | None) -> tuple[list[Array], Array | float]:
        trials = self._trials(None)[:, None] if trials is None else trials
        return [x, trials - x], log_factorial(trials) - log_factorial(x) - log_factorial(trials - x)

    def natural(self, probabilities: Array) -> tuple[list[Array], Array]:
        return [safe_log(probabilities), safe_log(1 - probabilities)], np.zeros_like(probabilities)

    def estimate(self, averages: Array, params: Params) -> Params:
        total = averages[0] + averages[1]
        return {"probabilities": np.where(total > 0, averages[0] / total, params["probabilities"])}

    def slopes(self, sums: Array, exposures: Array, probabilities: Array) -> Params:
        successes = sums[0] / np.maximum(probabilities, 1e-300)
        return {"probabilities": successes - sums[1] / np.maximum(1 - probabilities, 1e-300)}

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        trials = self._trials(like)
        drawn = rng.binomial(np.nan_to_num(trials).astype(np.int64), params["probabilities"].repeat(counts, axis=0))
        return np.where(np.isnan(trials), np.nan, drawn)

    def expected(self, params: Params, rows: Rows, component: int) -> Array:
        return np.broadcast_to(self._trials(rows) * params["probabilities"][component], rows.values.shape)

    def profile(self, params: Params) -> Profile:
        return self.by_column({"probability": params["probabilities"]})
