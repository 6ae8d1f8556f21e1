"""Hidden Markov models with covariates, against depmixS4, and switching autoregressions, against statsmodels."""

import os
import tempfile
from pathlib import Path

import numpy as np
from harness import PEER_PYTHON, Table, best_time, duration, in_r, isolated, ratio, require_equal

N_ROWS, N_STEPS = 100_000, 5
LEAVING = np.array([[-2.0, 1.0], [-1.5, -0.5]])

# depmixS4 takes a move's covariates from the row that it leaves, and measures the log-odds against the first state.
DEPMIX = """
d <- read.csv(a[1])
m <- depmix(y ~ 1, transition = ~ x, nstates = 2, data = d)
m <- setpars(m, c(0.5, 0.5, 0, -1, 0, 0, 0, 1, 0, 0, -0.5, 1, 2.5, 1))
run <- function(n) {
  seconds <- system.time(capture.output(f <- fit(m, verbose = FALSE, emcontrol = em.control(
    maxit = n, tol = 0, random.start = FALSE))))[["elapsed"]]
  c(seconds, logLik(f))
}
few <- run(1); more <- run(4)
cat(sprintf("%.15g", c(logLik(m), (more[1] - few[1]) / 3, more[2])))
"""


def with_covariate():
    rng = np.random.default_rng(0)
    x, lots = rng.normal(size=N_ROWS), rng.logistic(size=N_ROWS)
    leaves = lots < LEAVING[:, :1] + LEAVING[:, 1:] * x
    states = [0]
    for leaving in leaves.T[1:].tolist():
        states.append(states[-1] ^ leaving[states[-1]])
    return {"y": 2.0 * np.array(states) + rng.normal(size=N_ROWS), "x": x}


def emkit_step():
    import emkit as em

    start = {"initial": [0.5, 0.5], "means": [-0.5, 2.5], "covariances": [1, 1]}
    start["transition_coefficients"] = [[[0, 0], [-1, 0]], [[-1, 0], [0, 0]]]
    model = em.HMM(2, transition_formula="~ x", start=start, accelerate=False, tol=0, max_iter=N_STEPS)
    data = with_covariate()
    seconds, _ = best_time(lambda: model.fit(data))
    return model.history_[0], seconds / N_STEPS, model.history_[-1]


def depmix_step():
    data = with_covariate()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        np.savetxt(path, np.c_[data["y"], np.roll(data["x"], -1)], delimiter=",", header="y,x", comments="")
        return in_r("depmixS4", DEPMIX, path, rscript=os.environ.get("EMKIT_DEPMIX_R", "Rscript"))


def step_row():
    ours, theirs = isolated(emkit_step), isolated(depmix_step)
    if theirs:
        require_equal(ours[0], theirs[0], "depmixS4")
        require_equal(ours[2], theirs[2], "depmixS4 after some steps", 1e-3)
    return duration(ours[1]), duration(theirs[1]) if theirs else "-", ratio(theirs and theirs[1], ours[1])


def simulated(form, order, n, rng):
    """Two states whose levels are 2.5 standard deviations of the noise apart."""
    states = np.cumsum(rng.random(n) < 0.06) % 2
    levels = np.array([-1.0, 1.5])[states]
    ar = np.array([0.5, -0.2, 0.1, 0.1][:order]) * (
        np.array([1, 0.4])[states, None] if form == "intercept" else np.ones((n, 1))
    )
    series = rng.normal(size=n) + levels * (form == "intercept")
    for t in range(order, n):
        series[t] += ar[t] @ series[t - order : t][::-1]
    return series + levels * (form == "mean")


def series_of(data, form, order):
    if data != "Hamilton's":
        return simulated(form, order, int(data.replace(",", "")), np.random.default_rng(0))
    from statsmodels.tsa.regime_switching.tests.test_markov_autoregression import rgnp

    return np.array(rgnp)


def emkit_fit(values, form, order):
    import emkit as em

    X = np.load(values)[:, None]
    shared = ["scales"] + ["ar"] * (form == "mean")

    def fit():
        model = em.HMM(2, ar_order=order, ar_form=form, shared=shared, random_state=0).fit(X)
        model.standard_errors()
        return model.log_likelihood_

    return best_time(fit)


def statsmodels_fit(values, data, form, order):
    """It also writes the series, since only the peers' Python need have Hamilton's."""
    import time

    from statsmodels.tsa.api import MarkovAutoregression, MarkovRegression

    np.save(values, series := series_of(data, form, order))

    def fit(y):
        if form == "mean":
            result = MarkovAutoregression(y, 2, order, switching_ar=False).fit()
        else:
            lags = np.column_stack([y[order - lag : -lag] for lag in range(1, order + 1)])
            result = MarkovRegression(y[order:], 2, exog=lags).fit()
        return result.llf + 0 * np.nansum(result.bse)

    if len(series) < 1000:
        return best_time(lambda: fit(series))
    fit(series[:100])
    start = time.perf_counter()
    log_likelihood = fit(series)
    return time.perf_counter() - start, log_likelihood


def fit_row(data, form, order):
    with tempfile.TemporaryDirectory() as folder:
        values = str(Path(folder) / "series.npy")
        if (theirs := isolated(statsmodels_fit, values, data, form, order, python=PEER_PYTHON)) is None:
            return ["-"] * 4
        ours = isolated(emkit_fit, values, form, order)
    if ours[1] < theirs[1] - 1e-3:
        require_equal(ours[1], theirs[1], "statsmodels")
    return duration(ours[0]), duration(theirs[0]), ratio(theirs[0], ours[0]), f"{abs(ours[1] - theirs[1]):.3f}"


TABLES = [
    Table("covariate-step", ["emkit's step", "depmixS4's", "ratio"], [()], step_row),
    Table(
        "switching-fits",
        ["steps", "form", "order", "emkit", "statsmodels", "ratio", "emkit's log-likelihood is higher by"],
        [("10,000", "intercept", 1), ("10,000", "mean", 1), ("10,000", "mean", 4), ("Hamilton's", "mean", 4)],
        fit_row,
    ),
]
