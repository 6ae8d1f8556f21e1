"""How often the 90% forecast intervals of a fitted structural series cover, in seeded simulations.

Each series is fitted by default, and forecast from its end. It fails if a coverage is outside 87-93%, but for the
shortest series, which show what it costs to take the parameters as known.
"""

import warnings

import numpy as np
from harness import Table

import emkit as em

N_SERIES, HORIZON, ACCEPTED = 1000, 12, (0.87, 0.93)
SPREADS = {"noise": 1.0, "level": 0.5, "slope": 0.05, "season": 0.2}


def drawn(rng, n, trend, period):
    slope = np.cumsum(rng.normal(0, SPREADS["slope"], n)) if trend == "linear" else 0
    y = np.cumsum(slope + rng.normal(0, SPREADS["level"], n)) + rng.normal(0, SPREADS["noise"], n)
    if period:
        effects = list(rng.normal(0, 2, period - 1))
        for shock in rng.normal(0, SPREADS["season"], n):
            effects.append(shock - sum(effects[1 - period :]))
        y += effects[-n:]
    return y


def coverage(trend, period, n, share_missing):
    covered = []
    for seed in range(N_SERIES):
        rng = np.random.default_rng(seed)
        y = drawn(rng, n + HORIZON, trend, period)
        seen = np.where(rng.random(n) < share_missing, np.nan, y[:n])
        with warnings.catch_warnings(action="error"):
            model = em.StructuralSeries(trend, period=period, random_state=seed).fit(seen)
        forecast = model.forecast(seen, HORIZON, level=0.9)
        covered.append((forecast.lower[:, 0] < y[n:]) & (y[n:] < forecast.upper[:, 0]))
    shares = np.mean(covered, axis=0)[[0, -1]]
    if n >= 100 and not (ACCEPTED[0] <= shares.min() and shares.max() <= ACCEPTED[1]):
        raise AssertionError(f"The intervals cover {shares}.")
    return [f"{share:.1%}" for share in shares]


TABLES = [
    Table(
        "state-space-coverage",
        ["trend", "period", "steps", "missing", "1 step ahead", "12 steps ahead"],
        [("level", None, 120, 0.0), ("linear", 12, 240, 0.1), ("linear", 4, 48, 0.0)],
        coverage,
        lambda trend, period, n, share: [trend, period or "none", n, f"{share:.0%}"],
    )
]
