"""Seeded simulations: the forecast intervals of switching autoregressions, and planted durations."""

import warnings

import numpy as np
from harness import Table
from switching import simulated

N_SERIES, N_FITTED, N_ORIGINS, HORIZON = 100, 400, 15, 12
N_CHOICES, N_STEPS = 100, 600
MEANS = np.array([8.0, 15.0])


def forecast_row(form, order):
    import emkit as em

    covered = []
    for seed in range(N_SERIES):
        series = simulated(form, order, N_FITTED + 30 * N_ORIGINS, np.random.default_rng(seed))[:, None]
        shared = ["scales"] + ["ar"] * (form == "mean")
        with warnings.catch_warnings(action="ignore", category=em.FitWarning):
            model = em.HMM(2, ar_order=order, ar_form=form, shared=shared, random_state=0).fit(series[:N_FITTED])
        for origin in range(N_FITTED, len(series), 30):
            forecast = model.forecast(series[:origin], HORIZON, level=0.9)
            later = series[origin : origin + HORIZON]
            covered.append((forecast.lower <= later) & (later <= forecast.upper))
    return [f"{share:.1%}" for share in np.mean(covered, axis=0)[[0, -1], 0]]


def with_stays(size, rng):
    """The states' means are 2.5 standard deviations apart."""
    stays = 1 + rng.negative_binomial(size, size / (size + MEANS - 1), (N_STEPS, 2))
    states = np.tile([0, 1], N_STEPS).repeat(stays.ravel())[:N_STEPS]
    return (2.5 * states + rng.normal(size=N_STEPS))[:, None]


def duration_row(size):
    import emkit as em

    right, estimates, covered = [], [], []
    for seed in range(N_CHOICES):
        X = with_stays(size, np.random.default_rng(seed))
        with warnings.catch_warnings(action="ignore", category=em.FitWarning):
            model = em.select(
                em.HMM(2, random_state=0), X, durations=["geometric", "negative_binomial"]
            ).best_estimator_
            right.append((model.durations == "geometric") == (size == 1))
            if model.durations == "geometric":
                model = em.HMM(2, durations="negative_binomial", n_init=2, random_state=0).fit(X)
        estimates.append([model.params_["duration_means"], model.params_["duration_sizes"]])
        lower, upper = model.conf_int()["duration_means"]
        covered.append((lower <= MEANS) & (upper >= MEANS))
    medians = (", ".join(f"{value:.1f}" for value in own) for own in np.median(estimates, axis=0))
    return f"{sum(right)} of {N_CHOICES}", *medians, f"{np.mean(covered):.0%}"


TABLES = [
    Table(
        "switching-forecasts",
        ["form", "order", "at 1 step", "at 12 steps"],
        [("intercept", 1), ("mean", 2)],
        forecast_row,
    ),
    Table(
        "durations",
        ["true durations, with means 8 and 15", "right choice", "means", "sizes", "intervals cover"],
        [(1,), (5,)],
        duration_row,
        lambda size: ["geometric" if size == 1 else f"negative binomial of size {size}"],
    ),
]
