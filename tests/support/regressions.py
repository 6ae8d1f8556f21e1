"""Simulated regressions, and SciPy's version of each family."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

import emkit as em
from emkit.families import Binomial, StudentT, ZeroInflated

TRIAL = Path(__file__).parents[2] / "examples" / "trial.csv"
LINES = np.array([[0.2, 0.6], [1.6, -0.4]])
SCALES, WEIGHTS, GATE = np.array([0.3, 0.5]), np.array([0.4, 0.6]), np.array([[0, 0], [0.3, 1.0]])
ZEROS = np.array([[-1.0, 0.5]] * 2)

# For each family: the parameters beside the coefficients, and the distribution given eta, the trials and those.
PLAIN = {
    "gaussian": ({"scales": SCALES}, lambda eta, n, s: stats.norm(eta, s)),
    "t": ({"scales": SCALES, "df": np.array([4.0, 7.0])}, lambda eta, n, s, df: stats.t(df, eta, s)),
    "lognormal": ({"scales": SCALES}, lambda eta, n, s: stats.lognorm(s, scale=np.exp(eta))),
    "weibull": ({"scales": SCALES}, lambda eta, n, s: stats.weibull_min(1 / s, scale=np.exp(eta))),
    "exponential": ({"scales": np.ones(2)}, lambda eta, n, s: stats.expon(scale=np.exp(eta))),
    "poisson": ({}, lambda eta, n: stats.poisson(np.exp(eta))),
    "negative_binomial": ({"sizes": np.array([3.0, 8])}, lambda eta, n, r: stats.nbinom(r, r / (r + np.exp(eta)))),
    "binomial": ({}, lambda eta, n: stats.binom(n, special.expit(eta))),
    "bernoulli": ({}, lambda eta, n: stats.bernoulli(special.expit(eta))),
}
CONTINUOUS = list(PLAIN)[:5]
ORDERED = [*PLAIN, *(f"zero_inflated_{name}" for name in ("poisson", "negative_binomial", "binomial"))]
FAMILIES = [*ORDERED, "categorical"]


def at(params, data, *settings, fit=None, **more):
    """The model with these parameters, and no step taken."""
    return em.MixtureOfExperts(*settings, start=params, max_iter=0, **more).fit(data, **fit or {})


class Truth:
    """Two experts of y on x, with trials n, and a gate and extra zeros that go by z."""

    def __init__(self, name, gated=True, n_rows=200, seed=0):
        self.name, self.inflated, self.plain = name, "inflated" in name, name.removeprefix("zero_inflated_")
        own = {
            "t": StudentT("separate"),
            "binomial": Binomial("n"),
            "zero_inflated_binomial": ZeroInflated(Binomial("n")),
        }
        family = own.get(name, name)
        self.settings = 2, "y ~ x" + " | z" * self.inflated, family, "~ z" if gated else None
        self.params = {"gating_coefficients": GATE} if gated else {"weights": WEIGHTS}
        if name == "categorical":
            self.params["coefficients"] = np.stack([0 * LINES, LINES, -2 * LINES[::-1]], axis=1)
        else:
            self.params |= {"coefficients": LINES} | PLAIN[self.plain][0]
        if self.inflated:
            self.params["zero_coefficients"] = ZEROS
        rng = np.random.default_rng(seed)
        self.data = pd.DataFrame({"x": rng.normal(size=n_rows), "z": rng.normal(size=n_rows)})
        self.data["n"] = rng.integers(5, 15, n_rows)
        if name == "categorical":
            draws = (np.log(self.chances()) + rng.gumbel(size=(2, 3, n_rows))).argmax(axis=1)
        else:
            draws = self.experts().rvs((2, n_rows), random_state=rng) * (rng.random(n_rows) >= self.zeros())
        self.data["y"] = np.where(rng.random(n_rows) < self.priors()[0], *draws)

    def model(self, **more):
        return at(self.params, self.data, *self.settings, **more)

    def _linear(self, name, column):
        return self.params[name][..., :1] + self.params[name][..., 1:] * self.data[column].to_numpy()

    def priors(self):
        if "weights" in self.params:
            return self.params["weights"][:, None] + np.zeros(len(self.data))
        return special.softmax(self._linear("gating_coefficients", "z"), axis=0)

    def zeros(self):
        return special.expit(self._linear("zero_coefficients", "z")) if self.inflated else 0.0

    def chances(self):
        return special.softmax(self._linear("coefficients", "x"), axis=1)

    def experts(self):
        names, make = PLAIN[self.plain]
        others = (self.params[name][:, None] for name in names)
        return make(self._linear("coefficients", "x"), self.data["n"].to_numpy(), *others)

    def joint(self):
        """Components x rows."""
        y = self.data["y"].to_numpy()
        if self.name == "categorical":
            return self.priors() * self.chances()[:, y, np.arange(len(y))]
        own = self.experts().pdf(y) if self.name in CONTINUOUS else self.experts().pmf(y)
        return self.priors() * (self.zeros() * (y == 0) + (1 - self.zeros()) * own)

    def cdf(self, y):
        return (self.priors() * (self.zeros() * (y >= 0) + (1 - self.zeros()) * self.experts().cdf(y))).sum(axis=0)

    def censor(self):
        """Give the rows ends, of all four kinds in turn, and make those the response."""
        y, kind = self.data["y"].to_numpy(), np.arange(len(self.data)) % 4
        self.data["lower"] = np.choose(kind, [y, -np.inf, y - 0.2 * abs(y), y - 0.3 * abs(y)])
        self.data["upper"] = np.choose(kind, [y, y + 0.2 * abs(y), np.inf, y + 0.1 * abs(y)])
        self.settings = 2, "Intervals(lower, upper) ~ x", *self.settings[2:]
        return self

    def log_densities(self):
        exact = self.joint().sum(axis=0)
        if "lower" not in self.data:
            return np.log(exact)
        lower, upper = self.data[["lower", "upper"]].to_numpy().T
        return np.log(np.where(lower == upper, exact, self.cdf(upper) - self.cdf(lower)))


def two_lines(n_rows=300, seed=0):
    """Lines that are far apart, with a gate on z and a slope on w that they share."""
    rng = np.random.default_rng(seed)
    x, z, w = rng.normal(size=(3, n_rows))
    second = rng.random(n_rows) < special.expit(z)
    y = np.where(second, 4 - x, 2 * x - 1) + 0.7 * w + rng.normal(0, 0.5, n_rows)
    return pd.DataFrame({"x": x, "z": z, "w": w, "g": rng.choice(["a", "b", "c"], n_rows), "y": y})
