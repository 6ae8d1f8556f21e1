"""Tiny models of every kind against the joint Gaussian written out."""

import numpy as np
import pandas as pd
import pytest
from joint_gaussian import Joint
from numpy.testing import assert_allclose
from scipy.stats import norm

import emkit as em

Z95 = norm.ppf(0.975)
FIRSTS = ["stationary", "given", "estimated", "diffuse", "mixed"]


def random_case(seed, first):
    """Sizes on both sides of a vector's length, with gaps, a blank row, a regressor and some zero variances."""
    rng = np.random.default_rng(seed)
    m, p = [(1, 1), (2, 3), (5, 3), (9, 4)][seed % 4]
    n = 40
    T = rng.normal(size=(m, m))
    root = rng.normal(size=(m, max(m - seed % 2, 1)))
    params = {
        "transition": 0.9 * T / np.abs(np.linalg.eigvals(T)).max(),
        "drift": rng.normal(size=m),
        "state_covariance": root @ root.T,
        "loadings": rng.normal(size=(p, m)),
        "noise_variances": rng.uniform(0.2, 2, p) * (np.arange(p) != 1),
        "offsets": rng.normal(size=p),
        "coefficients": rng.normal(size=(p, 1)),
    }
    X = 2 * rng.normal(size=(n, p))
    X[rng.random(X.shape) < 0.2] = X[7] = np.nan
    frame = pd.DataFrame(X, columns=list("abcd")[:p]).assign(w=rng.normal(3, 1, n))
    mean = rng.normal(size=m)
    if first == "stationary":
        return params, first, Joint.stationary(params), frame
    if first == "given":
        return params, {"mean": mean, "covariance": T @ T.T}, Joint(params, mean, T @ T.T), frame
    if first == "estimated":
        params["noise_variances"] += 0.1
        return params | {"initial_mean": mean}, first, Joint(params, mean, 0 * T), frame
    if first == "diffuse" or m == 1:
        params["transition"] = np.linalg.qr(T)[0]
        return params, "diffuse", Joint(params, 0 * mean, np.eye(m), range(m)), frame
    params["transition"][1:, 0] = params["transition"][0, 1:] = 0
    params["transition"] *= 0.5
    joint = Joint.stationary(params)
    joint.first_covariance[0, 1:] = joint.first_covariance[1:, 0] = 0
    joint.diffuse = (0,)
    params["transition"][0, 0] = 1
    return params, ["diffuse"] + ["stationary"] * (m - 1), joint, frame


def cells(frame):
    return frame.drop(columns="w").to_numpy(), frame[["w"]].to_numpy()


def held_at(params, initial, frame):
    return em.StateSpace(len(params["drift"]), fixed=params, initial=initial, formula="~ w").fit(frame)


@pytest.mark.parametrize("first", FIRSTS)
@pytest.mark.parametrize("seed", range(4))
def test_likelihood_states_and_gaps(seed, first):
    params, initial, joint, frame = random_case(seed, first)
    model = held_at(params, initial, frame)
    X, w = cells(frame)
    assert model.n_parameters_ == 0
    assert_allclose([model.log_likelihood_, model.score_samples(frame).sum()], joint.given(X, w)[0], rtol=1e-8)
    means, covariances = joint.states(X, w)
    states = model.states(frame)
    assert_allclose(states.mean, means, atol=1e-7)
    assert_allclose(states.covariance, covariances, atol=1e-7)
    assert_allclose(states.upper, means + Z95 * np.sqrt(covariances.diagonal(0, 1, 2).clip(0)), atol=1e-5)
    assert_allclose(cells(model.impute(frame))[0], joint.values(X, w)[0], atol=1e-7)


@pytest.mark.parametrize("first", FIRSTS)
@pytest.mark.parametrize("seed", range(4))
def test_filter_residuals_and_forecasts(seed, first):
    params, initial, joint, frame = random_case(seed, first)
    model = held_at(params, initial, frame)
    X, w = cells(frame)
    filtered = model.states(frame, filtered=True)
    for t in (12, 30):
        means, covariances = joint.states(X[: t + 1], w[: t + 1])
        assert_allclose(filtered.mean[t], means[-1], atol=1e-7)
        assert_allclose(filtered.covariance[t], covariances[-1], atol=1e-7)
    means, variances = (own[30:] for own in joint.values(np.r_[X[:30], np.nan * X[30:]], w))
    assert_allclose(model.residuals(frame)[30], (X[30] - means[0]) / np.sqrt(variances[0]), atol=1e-7)
    forecast = model.forecast(frame[:30], given=frame[30:])
    assert_allclose(forecast.mean, means, atol=1e-7)
    assert_allclose(forecast.lower, means - Z95 * np.sqrt(variances), atol=1e-6)

    online = model.online_filter("fitted")
    parts = [online.update(frame.iloc[t]) for t in range(5)]
    assert_allclose(np.vstack([*parts, online.update(frame[5:])]), filtered.mean, atol=1e-7)
    assert online.log_likelihood == pytest.approx(model.log_likelihood_)


@pytest.mark.parametrize("first", FIRSTS)
@pytest.mark.parametrize("seed", range(3))
def test_the_score_is_the_slope_of_the_likelihood(seed, first):
    """In every entry, with those of the zero variances."""
    params, initial, _, frame = random_case(seed, first)
    free = {name: np.nan * value for name, value in params.items()}
    free["loadings"][0] = params["loadings"][0]
    free["transition"][params["transition"] == 0] = 0
    settings = {"initial": initial, "formula": "~ w", "start": params, "max_iter": 0}
    frame = pd.concat([frame, frame, frame], ignore_index=True)
    problem = em.StateSpace(len(params["drift"]), fixed=free, **settings).fit(frame)._result.attached().problem
    params = problem.space.read(params, "params")
    gradient = problem.model.gradient(params, problem.evaluate(params).stats)
    rng = np.random.default_rng(seed)
    for name, value in params.items():
        step = 1e-6 * rng.normal(size=value.shape) * problem.space.constraints[name].free
        step = step + step.T if name == "state_covariance" else step
        ahead, behind = (problem.evaluate(params | {name: value + own}).objective for own in (step, -step))
        assert np.sum(gradient[name] * step) == pytest.approx((ahead - behind) / 2, rel=1e-4, abs=1e-9), name


def test_a_plain_step_is_that_of_shumway_and_stoffer():
    params, initial, _, frame = random_case(2, "given")
    params = {name: value for name, value in params.items() if name != "coefficients"}
    params["noise_variances"] += 0.5
    X = cells(frame)[0]
    (n, p), m = X.shape, len(params["drift"])
    _, mean, covariance = Joint(params, initial["mean"], initial["covariance"]).given(X)
    mean = np.r_[mean, 1]
    moments = np.pad(covariance, (0, 1)) + np.outer(mean, mean)

    def regression(targets, regressors):
        S = sum(moments[np.ix_(np.r_[a, b, -1], np.r_[a, b, -1])] for a, b in zip(targets, regressors, strict=True))
        k = len(targets[0])
        slopes = np.linalg.solve(S[k:, k:], S[k:, :k]).T
        return slopes[:, :-1], slopes[:, -1], (S[:k, :k] - slopes @ S[k:, :k]) / len(targets)

    states = np.arange(n * m).reshape(n, m)
    values = n * m + np.arange(n * p).reshape(n, p)
    expected = dict(zip(["transition", "drift", "state_covariance"], regression(states[1:], states[:-1]), strict=True))
    by_series = [regression(values[seen, j, None], states[seen]) for j, seen in enumerate(~np.isnan(X.T))]
    expected |= dict(zip(["loadings", "offsets", "noise_variances"], zip(*by_series, strict=True), strict=True))
    model = em.StateSpace(m, initial=initial, drift=True, start=params, accelerate=False, max_iter=1, tol=0).fit(X)
    for name, value in model.params_.items():
        assert_allclose(value, np.squeeze(expected[name]), atol=1e-8, err_msg=name)


def test_a_structural_series_with_a_regressor():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": 50 + rng.normal(size=30).cumsum(), "w": rng.normal(7, 1, 30)})
    frame.loc[[0, 4, 5], "y"] = np.nan
    fixed = {"observation_variance": 0.5, "level_variance": 0.3, "slope_variance": 0, "seasonal_variance": 0.2}
    model = em.StructuralSeries("linear", period=3, formula="y ~ w", fixed=fixed | {"coefficients": [2]}).fit(frame)
    params = {
        "transition": [[1, 1, 0, 0], [0, 1, 0, 0], [0, 0, -1, -1], [0, 0, 1, 0]],
        "loadings": [[1, 0, 1, 0]],
        "state_covariance": np.diag([0.3, 0, 0.2, 0]),
        "noise_variances": [0.5],
        "coefficients": [2],
    }
    joint = Joint(params, np.zeros(4), np.zeros((4, 4)), range(4))
    assert model.log_likelihood_ == pytest.approx(joint.given(*cells(frame))[0], rel=1e-9)
    means, covariances = joint.states(*cells(frame))
    assert model.state_names_ == ["level", "slope", "seasonal"]
    assert_allclose(model.smooth(frame), means[:, :3], atol=1e-7)
    assert_allclose(model.states(frame).covariance, covariances[:, :3, :3], atol=1e-7)
    assert np.isnan(model.filter(frame)[:3]).all()


def test_waves_of_a_long_period():
    """The first rows can hardly tell these states apart, which defeats the exact initial filter."""
    y = np.random.default_rng(0).normal(size=(150, 1))
    fixed = {"observation_variance": 1, "level_variance": 0.01, "seasonal_variance": 0.001}
    model = em.StructuralSeries(period=100.5, harmonics=2, fixed=fixed).fit(y)
    T = np.eye(5)
    for j, angle in [(1, 2 * np.pi / 100.5), (3, 4 * np.pi / 100.5)]:
        T[j : j + 2, j : j + 2] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    params = {"transition": T, "loadings": [[1, 1, 0, 1, 0]], "noise_variances": [1]}
    joint = Joint(params | {"state_covariance": np.diag([0.01] + [0.001] * 4)}, np.zeros(5), 0 * T, range(5))
    assert_allclose([model.log_likelihood_, model.score_samples(y).sum()], joint.given(y)[0], rtol=1e-8)
    means = joint.states(y)[0]
    assert_allclose(model.smooth(y), np.c_[means[:, 0], means[:, 1] + means[:, 3]], atol=1e-7)
    assert_allclose(model.filter(y)[-1], model.smooth(y)[-1], atol=1e-7)


def test_factors_with_two_lags():
    X = np.random.default_rng(0).normal(size=(12, 3))
    fixed = {"loadings": [[1], [0.5], [-2]], "noise_variances": [1, 2, 3], "offsets": [0, 1, 0]}
    model = em.DynamicFactors(1, ar_order=2, fixed=fixed | {"transition": [[0.9, -0.4]]}).fit(X)
    params = {"transition": [[0.9, -0.4], [1, 0]], "state_covariance": np.diag([1, 0])}
    joint = Joint.stationary(fixed | params | {"loadings": np.c_[fixed["loadings"], np.zeros(3)]})
    assert model.log_likelihood_ == pytest.approx(joint.given(X)[0], rel=1e-10)
    assert_allclose(model.smooth(X), joint.states(X)[0][:, :1], atol=1e-9)


def test_sequences_add_up_even_where_one_is_too_short_for_its_states():
    rng = np.random.default_rng(0)
    parts = [rng.normal(size=(n, 1)) for n in (9, 1, 14)]
    fixed = {"observation_variance": 0.5, "level_variance": 0.3, "slope_variance": 0.1}
    model = em.StructuralSeries("linear", fixed=fixed).fit(parts)
    params = {"transition": [[1, 1], [0, 1]], "loadings": [[1, 0]], "noise_variances": [0.5]}
    joint = Joint(params | {"state_covariance": np.diag([0.3, 0.1])}, np.zeros(2), np.zeros((2, 2)), range(2))
    # One value tells the level, with a likelihood of 1, and nothing of the slope.
    expected = joint.given(parts[0])[0] + joint.given(parts[2])[0]
    assert_allclose([model.log_likelihood_, model.score_samples(parts).sum()], expected, rtol=1e-10)
    states = model.states(parts)
    assert_allclose(
        states.mean, np.vstack([joint.states(parts[0])[0], [parts[1].item(), np.nan], joint.states(parts[2])[0]])
    )
    assert_allclose(states.covariance[9].diagonal(), [0.5, np.inf])
    assert model.forecast(parts[1]).upper == np.inf


def test_drawn_paths_have_the_joint_distribution():
    params, initial, joint, frame = random_case(1, "mixed")
    frame = frame[:10]
    paths = held_at(params, initial, frame).sample_paths(frame, 600, random_state=0).reshape(600, -1)
    _, mean, covariance = joint.given(*cells(frame))
    spreads = np.sqrt(covariance.diagonal()[:20])
    assert np.abs((paths.mean(axis=0) - mean[:20]) / spreads).max() < 0.15
    assert np.abs((np.cov(paths.T) - covariance[:20, :20]) / np.outer(spreads, spreads)).max() < 0.2


def test_samples_have_the_joint_distribution():
    params, initial, joint, frame = random_case(1, "stationary")
    given = pd.concat([frame[:3]] * 4000)
    rows, states = held_at(params, initial, frame).sample(lengths=[3] * 4000, given=given, random_state=0)
    drawn = np.c_[states.reshape(4000, -1), rows.to_numpy().reshape(4000, -1)]
    mean, covariance, _ = joint.written_out(3, cells(frame[:3])[1])
    spreads = np.sqrt(covariance.diagonal())
    assert np.abs((drawn.mean(axis=0) - mean) / spreads).max() < 0.06
    assert np.abs((np.cov(drawn.T) - covariance) / np.outer(spreads, spreads)).max() < 0.08
