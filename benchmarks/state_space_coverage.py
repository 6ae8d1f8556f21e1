"""How often the 90% forecast intervals of a fitted structural series cover, in seeded simulations.

Each series is fitted by default, and forecast from its end. Its coverage is the chance of the interval under the true
parameters, given the series, which varies far less than whether one drawn future falls in it. It fails if a coverage
is outside 87-93%, but for the shortest series, which show what it costs to take the parameters as known.
"""

import warnings

import numpy as np
from harness import Table
from scipy.stats import norm

import emkit as em

N_SERIES, HORIZON, ACCEPTED = 250, 12, (0.87, 0.93)
SPREADS = {"observation": 1.0, "level": 0.5, "slope": 0.05, "seasonal": 0.2}


def drawn(rng, n, trend, period):
    slope = np.cumsum(rng.normal(0, SPREADS["slope"], n)) if trend == "linear" else 0
    y = np.cumsum(slope + rng.normal(0, SPREADS["level"], n)) + rng.normal(0, SPREADS["observation"], n)
    if period:
        effects = list(rng.normal(0, 2, period - 1))
        for shock in rng.normal(0, SPREADS["seasonal"], n):
            effects.append(shock - sum(effects[1 - period :]))
        y += effects[-n:]
    return y


def coverage(trend, period, n, share_missing):
    covered = []
    for seed in range(N_SERIES):
        rng = np.random.default_rng(seed)
        y = drawn(rng, n, trend, period)
        y[rng.random(n) < share_missing] = np.nan
        with warnings.catch_warnings(action="error"):
            model = em.StructuralSeries(trend, period=period, random_state=seed).fit(y)
        variances = {name: SPREADS[name.removesuffix("_variance")] ** 2 for name in model.params_}
        truth = em.StructuralSeries(trend, period=period, fixed=variances).fit(y).forecast(y, HORIZON, level=0.9)
        spreads = (truth.upper - truth.mean) / norm.ppf(0.95)
        forecast = model.forecast(y, HORIZON, level=0.9)
        covered.append(norm.cdf(forecast.upper, truth.mean, spreads) - norm.cdf(forecast.lower, truth.mean, spreads))
    covered = np.array(covered)[:, [0, -1], 0]
    shares = covered.mean(axis=0)
    if n >= 100 and not (ACCEPTED[0] <= shares.min() and shares.max() <= ACCEPTED[1]):
        raise AssertionError(f"The intervals cover {shares}.")
    return [f"{own.mean():.1%} ± {own.std() / N_SERIES**0.5:.1%}" for own in covered.T]


TABLES = [
    Table(
        "state-space-coverage",
        ["trend", "period", "steps", "missing", "1 step ahead", "12 steps ahead"],
        [("level", None, 120, 0.0), ("linear", 12, 240, 0.1), ("linear", 4, 48, 0.0)],
        coverage,
        lambda trend, period, n, share: [trend, period or "none", n, f"{share:.0%}"],
    )
]
