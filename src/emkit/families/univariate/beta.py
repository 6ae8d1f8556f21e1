"""Proportions."""

import numpy as np
from scipy.special import betaln, digamma, zeta

from emkit.arrays import Array, Params
from emkit.families.gaussian import rounding
from emkit.families.tails import log_beta_cdf
from emkit.families.univariate.exponential_family import ExponentialFamily
from emkit.families.univariate.positive import SHARPEST
from emkit.parameters import Constraint, Positive
from emkit.parameters.floors import AT_FLOOR


class Beta(ExponentialFamily):
    """The beta distribution, with mean `alphas` / (`alphas` + `betas`)."""

    name = "beta"
    censorable = True
    support = "numbers strictly between 0 and 1"
    limits = (0.0, 1.0)

    def allows(self, values: Array) -> Array:
        return (values > 0) & (values < 1)

    def constraints(self) -> dict[str, Constraint]:
        return {"alphas": Positive(self.shape), "betas": Positive(self.shape)}

    def initial(self) -> Params:
        centres = np.clip(self.typical[0], 0.01, 0.99)
        return {"alphas": 0.5 + 3 * centres, "betas": 3.5 - 3 * centres}

    def terms(self, x: Array, trials: Array | None) -> tuple[list[Array], Array | float]:
        return [np.log(x), np.log1p(-x)], 0.0

    def natural(self, alphas: Array, betas: Array) -> tuple[list[Array], Array]:
        return [alphas - 1, betas - 1], betaln(alphas, betas)

    def log_cdf(self, x: Array, alphas: Array, betas: Array) -> Array:
        """Evaluate the log of the distribution function.

        Parameters
        ----------
        x : ndarray
            Values of the variable.
        alphas : ndarray
            The first shape.
        betas : ndarray
            The second shape.

        Returns
        -------
        ndarray
            The log-probability of a value up to x.
        """
        return log_beta_cdf(alphas, betas, x)

    def log_sf(self, x: Array, alphas: Array, betas: Array) -> Array:
        return log_beta_cdf(betas, alphas, 1 - x)

    def estimate(self, averages: Array, params: Params) -> Params:
        # Newton's method, from the approximation by the two geometric means. Q is concave.
        geometric = np.exp(averages)
        constraints = list(self.parameters.values())
        slack = np.maximum(1 - geometric.sum(axis=0), 0.1 / SHARPEST)
        both = np.array([c.impose(guess) for c, guess in zip(constraints, 0.5 + geometric / (2 * slack), strict=True)])
        free = np.array([c.free for c in constraints]) & (slack > 1e-7)
        for _ in range(100):
            slope = free * (averages - digamma(both) + digamma(both.sum(axis=0)))
            common = zeta(2, both.sum(axis=0))
            own = free / zeta(2, both)  # The Hessian is diagonal but for a term in common (Sherman and Morrison).
            step = own * (slope + (own * slope).sum(axis=0) / (1 / common - own.sum(axis=0)))
            both = np.maximum(both + step, both / 4)
            if not (np.abs(step) > 1e-7 * both).any():
                break
        most = self._most_concentration(both[0] / both.sum(axis=0))
        if (too_sharp := (both.sum(axis=0) > most) & constraints[0].free & constraints[1].free).any():
            both = np.where(too_sharp, _with_sum(most, both, averages[0] - averages[1]), both)
        return {"alphas": both[0], "betas": both[1]}

    def _most_concentration(self, means: Array) -> Array:
        """The variance is mean (1 - mean) / (alpha + beta + 1)."""
        if self.n_components == 1 or self.takes_newton_steps:
            return self.filled(SHARPEST)
        nearest = rounding.nearest_on_grid(self.columns, means)
        return np.clip(nearest * (1 - nearest) / rounding.rounding_variances(self.columns) - 1, 2, SHARPEST)

    def on_floor(self, params: Params) -> Params:
        total = params["alphas"] + params["betas"]
        marked = AT_FLOOR * total >= self._most_concentration(params["alphas"] / total)
        return {name: marked & constraint.free for name, constraint in self.parameters.items()}

    def slopes(self, sums: Array, exposures: Array, alphas: Array, betas: Array) -> Params:
        total = digamma(alphas + betas)
        return {
            "alphas": sums[0] - exposures * (digamma(alphas) - total),
            "betas": sums[1] - exposures * (digamma(betas) - total),
        }

    def moments(self, alphas: Array, betas: Array) -> tuple[Array, Array]:
        means = alphas / (alphas + betas)
        return means, means * (1 - means) / (alphas + betas + 1)

    def draw(self, rng: np.random.Generator, alphas: Array, betas: Array) -> Array:
        return np.clip(rng.beta(alphas, betas), 1e-300, 1 - 1e-16)


def _with_sum(total: Array, both: Array, mean_log_odds: Array) -> Array:
    """The best alpha and beta that have this sum, by Newton's method from the ratio of `both`."""
    both = both * total / both.sum(axis=0)
    for _ in range(8):
        step = (mean_log_odds - digamma(both[0]) + digamma(both[1])) / zeta(2, both).sum(axis=0)
        step = np.clip(step, -both[0] / 2, both[1] / 2)
        both = both + np.array([step, -step])
    return both
