"""State-space models: an EM step on a long series, and whole fits of the reference cases with their errors."""

import json
import math
from functools import cache

import numpy as np
from harness import HERE, PEER_PYTHON, NotInstalledError, Table, best_time, duration, isolated, ratio, require_equal

N_ROWS, N_STATES, N_SERIES, N_STEPS = 100_000, 4, 10, 10
STRUCTURED = HERE.parents[1] / "shared" / "structured"


def draw(share_missing):
    """Data, and the parameters that made them, which are also the start."""
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(N_SERIES, N_STATES))
    transition = 0.8 * np.eye(N_STATES) + 0.03 * rng.normal(size=(N_STATES, N_STATES))
    states = rng.normal(size=(N_ROWS, N_STATES))
    for t in range(1, N_ROWS):
        states[t] += transition @ states[t - 1]
    X = states @ loadings.T + rng.normal(size=(N_ROWS, N_SERIES))
    X[rng.random(X.shape) < share_missing] = np.nan
    return X, loadings, transition


def emkit_step(share_missing):
    import emkit as em

    X, loadings, transition = draw(share_missing)
    identity = np.eye(N_STATES)
    start = {"loadings": loadings, "transition": transition, "state_covariance": identity}
    start |= {"noise_variances": np.ones(N_SERIES), "offsets": np.zeros(N_SERIES)}
    initial = {"mean": np.zeros(N_STATES), "covariance": identity}
    model = em.StateSpace(N_STATES, initial=initial, start=start, accelerate=False, tol=0, max_iter=N_STEPS)
    seconds, _ = best_time(lambda: model.fit(X))
    return model.history_[0], seconds / N_STEPS


def statsmodels_step(share_missing):
    """Only the smoother, with just what an M-step needs, by the quickest of its three filters."""
    from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

    X, loadings, transition = draw(share_missing)
    identity = np.eye(N_STATES)
    matrices = {"design": loadings, "obs_cov": np.eye(N_SERIES), "transition": transition}
    times = []
    for method in ("filter_conventional", "filter_univariate", "filter_collapsed"):
        smoother = KalmanSmoother(N_SERIES, N_STATES, selection=identity, state_cov=identity, **matrices)
        smoother.bind(X)
        smoother.initialize_known(np.zeros(N_STATES), identity)
        smoother.set_smoother_output(0, smoother_state=True, smoother_state_cov=True, smoother_state_autocov=True)
        setattr(smoother, method, True)
        seconds, result = best_time(smoother.smooth, budget=0.1)
        times.append((seconds, result.llf_obs.sum()))
    return min(times)[::-1]


def dynamax_step(share_missing):
    """The compiled E-step and M-step alone, in float64. It takes no gaps."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.linear_gaussian_ssm import LinearGaussianSSM

    X, loadings, transition = map(jax.numpy.asarray, draw(share_missing))
    model = LinearGaussianSSM(N_STATES, N_SERIES, has_dynamics_bias=False)
    params, properties = model.initialize(
        initial_mean=jax.numpy.zeros(N_STATES),
        initial_covariance=jax.numpy.eye(N_STATES),
        dynamics_weights=transition,
        dynamics_covariance=jax.numpy.eye(N_STATES),
        emission_weights=loadings,
        emission_covariance=jax.numpy.eye(N_SERIES),
    )

    @jax.jit
    def step(params, batch):
        statistics, log_likelihoods = jax.vmap(lambda X: model.e_step(params, X, None))(batch)
        return model.m_step(params, properties, statistics, None)[0], log_likelihoods.sum()

    seconds, (_, log_likelihood) = best_time(lambda: jax.block_until_ready(step(params, X[None])))
    return float(log_likelihood), seconds


def measure_step(share_missing):
    log_likelihood, ours = isolated(emkit_step, share_missing)
    cells = [duration(ours)]
    for peer, python in [(statsmodels_step, {}), (dynamax_step, {"python": PEER_PYTHON})]:
        found = None if peer is dynamax_step and share_missing else isolated(peer, share_missing, **python)
        if found:
            require_equal(log_likelihood, found[0], peer.__name__)
        cells.append(ratio(found and found[1], ours))
    return cells


CASES = {
    "nile_gaps_local_level": ("StructuralSeries", {}),
    "nile_local_level_estimated_start": ("StructuralSeries", {"initial": "estimated"}),
    "uk_gas_trend_seasonal": ("StructuralSeries", {"trend": "linear", "period": 4}),
    "airquality_dynamic_factor_q1": ("DynamicFactors", {}),
    "plankton_trends_q2": ("DynamicFactors", {"n_components": 2, "dynamics": "random_walk"}),
    "seals_shared_drift": (
        "StateSpace",
        {"drift": True, "initial": "estimated", "fixed": {"transition": 1, "loadings": 1}},
    ),
}


def case_data(name):
    """The values, and the best log-likelihood that is known."""
    import pandas as pd

    if not STRUCTURED.is_dir():
        raise NotInstalledError("../shared/structured")
    case = next(case for case in json.loads((STRUCTURED / "cases.json").read_text()) if case["id"] == name)
    X = pd.read_csv(STRUCTURED / case["data"])[case["columns"]].to_numpy(float)
    if name == "seals_shared_drift":  # Its unknown constant is the state a step before the first row.
        X = np.vstack([np.full(X.shape[1], np.nan), X])
    return X, case["log_likelihood"]


def emkit_fit(name):
    import emkit as em

    X, best = case_data(name)
    kind, settings = CASES[name]

    def fit():
        model = getattr(em, kind)(random_state=0, **settings).fit(X)
        model.standard_errors()
        return model.log_likelihood_

    seconds, log_likelihood = best_time(fit)
    return best - log_likelihood, seconds


def written_out(X, n_states, start, n_variances, update):
    """A model that statsmodels has no class for. Its first parameters are variances, which it squares."""
    from statsmodels.tsa.statespace.mlemodel import MLEModel

    class Model(MLEModel):
        start_params = np.array(start, float)

        def transform_params(self, free):
            return np.r_[free[:n_variances] ** 2, free[n_variances:]]

        def untransform_params(self, params):
            return np.r_[params[:n_variances] ** 0.5, params[n_variances:]]

        def update(self, params, **keywords):
            update(self, super().update(params, **keywords))

    model = Model(X, n_states)
    model["transition"] = model["selection"] = model["state_cov"] = np.eye(n_states)
    model["design"] = np.ones((X.shape[1], n_states))
    return model


def statsmodels_model(name, X):
    """With what it leaves out of the log-likelihood for each diffuse state."""
    from statsmodels.tsa.api import DynamicFactor, UnobservedComponents

    def nile(model, params):
        model["obs_cov", 0, 0], model["state_cov", 0, 0] = params[:2]
        model.ssm.initialize_known(params[2:], np.zeros((1, 1)))

    def plankton(model, params):
        model["obs_cov"] = np.diag(params[:5])
        model["design"] = np.insert(params[5:], 1, 0).reshape(5, 2)
        model.ssm.initialize_known(np.zeros(2), 6 * np.eye(2))

    def seals(model, params):
        model["obs_cov"] = np.diag(params[:5])
        model["state_cov", 0, 0], model["state_intercept", 0, 0] = params[5:7]
        model["obs_intercept"] = np.r_[0, params[7:11]]
        model.ssm.initialize_known(params[11:], np.zeros((1, 1)))

    halves = np.nanvar(X, axis=0) / 2
    means = np.nanmean(X, axis=0)
    per_state = math.log(2 * math.pi) / 2
    match name:
        case "nile_gaps_local_level":
            return UnobservedComponents(X, "llevel", use_exact_diffuse=True), per_state
        case "nile_local_level_estimated_start":
            return written_out(X, 1, [halves[0], halves[0] / 10, X[0, 0]], 2, nile), 0
        case "uk_gas_trend_seasonal":
            return UnobservedComponents(X, "lltrend", seasonal=4, use_exact_diffuse=True), 5 * per_state
        case "airquality_dynamic_factor_q1":
            return DynamicFactor(X, 1, 1), 0
        case "plankton_trends_q2":
            return written_out(X, 2, [*halves, 0.3, 0.3, 0.1, 0.3, -0.1, 0.3, 0.1, 0.3, -0.1], 5, plankton), 0
    return written_out(X, 1, [*halves / 4, 0.01, 0, *means[1:] - means[0], X[1, 0]], 6, seals), 0


def statsmodels_fit(name, cov_type):
    """One start, with as many iterations as it wants."""
    X, best = case_data(name)

    def fit():
        model, left_out = statsmodels_model(name, X)
        result = model.fit(maxiter=1000, disp=False, cov_type=cov_type)
        _ = result.bse
        return result.llf + left_out

    seconds, log_likelihood = best_time(fit)
    return best - log_likelihood, seconds


@cache
def fit_times(name):
    """emkit's, and then statsmodels' with each kind of errors."""
    found = [isolated(emkit_fit, name), *(isolated(statsmodels_fit, name, kind) for kind in ("approx", "opg"))]
    if any(own[0] > 1e-3 for own in found if own):
        raise AssertionError(f"On {name}, the fits end below the best by {found}.")
    return [own[1] if own else math.nan for own in found]


def measure_fit(name):
    times = fit_times(name) if name in CASES else np.exp(np.log([fit_times(own) for own in CASES]).mean(axis=0))
    if math.isnan(times[0]):
        return ["-"] * 3
    return [duration(times[0]), *(ratio(None if math.isnan(theirs) else theirs, times[0]) for theirs in times[1:])]


TABLES = [
    Table(
        "state-space-step",
        ["cells missing", "emkit", "statsmodels", "dynamax"],
        [(0.0,), (0.1,)],
        measure_step,
        lambda share: [f"{share:.0%}"],
    ),
    Table(
        "state-space-fits",
        ["case", "emkit", "statsmodels, errors by the Hessian", "by outer products"],
        [(name,) for name in [*CASES, "geometric mean"]],
        measure_fit,
    ),
]
