"""Boundaries, units, long series, and data that have no maximum."""

import numpy as np
import pandas as pd
import pytest
from joint_gaussian import simulated
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from statsmodels.tsa.arima.model import ARIMA

import emkit as em

FREE = np.nan
CYCLE = {
    "transition": [[0.8]],
    "state_covariance": [[1]],
    "loadings": [[1], [-0.5], [2], [0.3]],
    "noise_variances": [1, 0.5, 2, 0.2],
    "offsets": [3, 0, -1, 5],
}


def walk(seed=0, n=100):
    rng = np.random.default_rng(seed)
    return np.cumsum(rng.normal(size=n)) + rng.normal(size=n)


def test_a_level_that_never_moves_is_a_sample_mean():
    y = np.random.default_rng(1).normal(5, 2, 200)
    model = em.StructuralSeries(random_state=0).fit(y)
    assert (model.params_["level_variance"], model.diagnose().verdict) == (0, "boundary")
    assert model.params_["observation_variance"] == pytest.approx(y.var(ddof=1), rel=1e-5)
    errors = model.standard_errors()
    assert np.isnan(errors["level_variance"])
    assert errors["observation_variance"] == pytest.approx(y.var(ddof=1) * np.sqrt(2 / 199), rel=1e-4)
    assert_allclose(model.states(y).covariance.ravel(), y.var(ddof=1) / 200, rtol=1e-5)
    assert "no random change in the level" in " ".join(str(model.summary()).split())


def test_a_walk_without_noise_is_its_differences():
    y = np.cumsum(lfilter([1, 0.3], 1, np.random.default_rng(0).normal(size=200)))
    model = em.StructuralSeries(random_state=0).fit(y)
    assert (model.params_["observation_variance"], model.diagnose().verdict) == (0, "boundary")
    assert model.params_["level_variance"] == pytest.approx(np.mean(np.diff(y) ** 2), rel=1e-5)
    assert_allclose(model.smooth(y).ravel(), y, atol=1e-12)


@pytest.mark.parametrize("level_variance", [0, 1e-30, 1e6])
def test_a_variance_leaves_a_zero_where_it_does_not_belong(level_variance):
    started = em.StructuralSeries(start={"level_variance": level_variance, "observation_variance": 1}).fit(walk())
    assert started.log_likelihood_ == pytest.approx(em.StructuralSeries().fit(walk()).log_likelihood_, abs=1e-7)


def test_the_bootstrap_leaves_the_boundary_too():
    model = em.StructuralSeries(random_state=0).fit(np.random.default_rng(1).normal(size=60))
    assert model.params_["level_variance"] == 0
    assert model.standard_errors("parametric_bootstrap", n_resamples=20, random_state=0)["level_variance"] > 1e-4


def test_a_covariance_becomes_singular():
    """Two series share one walk. Among such samples the correlation of two walks is exactly 1 about half the time."""
    fixed = {"transition": np.eye(2), "loadings": np.eye(2)}
    verdicts = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = np.cumsum(rng.normal(size=(150, 1)), axis=0) * [1, -2] + rng.normal(size=(150, 2))
        model = em.StateSpace(2, fixed=fixed, random_state=0).fit(X)
        Q = model.params_["state_covariance"]
        verdicts.append(model.diagnose().verdict)
        assert (verdicts[-1] == "boundary") == (Q[0, 1] / np.sqrt(Q[0, 0] * Q[1, 1]) < -1 + 1e-12)
        assert np.isfinite(model.standard_errors()["noise_variances"]).all()
    assert "boundary" in verdicts
    assert set(verdicts) <= {"boundary", "maximum"}


@pytest.mark.parametrize("accelerate", [True, False])
def test_an_autoregression_without_noise_is_that_of_statsmodels(accelerate):
    y = 10 + lfilter([1], [1, -0.5, 0.3], np.random.default_rng(0).normal(size=120))
    y[[5, 40, 41]] = np.nan
    fixed = {
        "transition": [[FREE, FREE], [1, 0]],
        "state_covariance": [[FREE, FREE], [FREE, 0]],
        "loadings": [1, 0],
        "noise_variances": 0,
    }
    model = em.StateSpace(2, fixed=fixed, accelerate=accelerate, n_init=1, random_state=0).fit(y)
    peer = ARIMA(y, order=(2, 0, 0)).fit(cov_type="approx")
    assert model.log_likelihood_ == pytest.approx(peer.llf, abs=1e-5)
    for found, expected in [(model.params_, peer.params), (model.standard_errors(), peer.bse)]:
        assert_allclose(
            [*found["offsets"], *found["transition"][0], found["state_covariance"][0, 0]], expected, rtol=2e-3
        )


@pytest.mark.parametrize("accelerate", [True, False])
def test_a_covariance_that_is_partly_fixed(accelerate):
    truth = {"transition": np.diag([0.7, 0.2]), "loadings": np.eye(2), "noise_variances": [0.3, 0.3]}
    X = simulated(truth | {"state_covariance": [[1, 0.6], [0.6, 2]]}, 300, np.random.default_rng(0))
    fixed = truth | {"state_covariance": [[1, FREE], [FREE, FREE]], "offsets": 0}
    model = em.StateSpace(2, fixed=fixed, accelerate=accelerate, n_init=1).fit(X)
    assert model.diagnose().verdict == "maximum"
    assert_allclose(model.params_["state_covariance"], [[1, 0.6], [0.6, 2]], atol=0.3)
    assert (np.diff(model.history_) > -1e-9).all()


def test_a_step_is_generalised_least_squares_where_equations_differ():
    """With the states all but seen, one step gives the estimate for seemingly unrelated regressions."""
    Q = np.array([[1, 0.8], [0.8, 1]])
    truth = {"loadings": np.eye(2), "noise_variances": [1e-12] * 2, "state_covariance": Q, "offsets": 0}
    X = simulated(truth | {"transition": np.diag([0.7, 0.2])}, 50, np.random.default_rng(0))
    fixed = truth | {"transition": np.diag([FREE, FREE])}
    model = em.StateSpace(2, fixed=fixed, initial="diffuse", accelerate=False, max_iter=1, tol=0).fit(X)
    W = np.linalg.inv(Q)
    expected = np.linalg.solve(W * (X[:-1].T @ X[:-1]), np.diag(W @ X[1:].T @ X[:-1]))
    assert_allclose(model.params_["transition"].diagonal(), expected, rtol=1e-6)


def test_the_search_finds_an_optimum_on_another_face():
    """A smooth wave is a moving slope, though from most starts it seems to be a moving level."""
    y = np.sin(np.arange(30) / 1.6) + np.random.default_rng(0).normal(0, 0.03, 30)
    model = em.StructuralSeries("linear", random_state=0).fit(y)
    for name in model.params_:
        assert model.log_likelihood_ > em.StructuralSeries("linear", fixed={name: 0}).fit(y).log_likelihood_ - 1e-6
    assert model.params_["slope_variance"] > 0.03


@pytest.mark.parametrize(("scale", "shift"), [(1e-40, 0), (1e40, 0), (1, 1e9)])
def test_units_of_one_series(scale, shift):
    y = walk() + np.tile([1, 0, -1, 0], 25)
    model, moved = (em.StructuralSeries("linear", period=4, random_state=0).fit(own) for own in (y, y * scale + shift))
    assert moved.log_likelihood_ == pytest.approx(model.log_likelihood_ - 95 * np.log(scale), abs=1e-5)
    assert moved.diagnose().verdict == model.diagnose().verdict
    for name, error in model.standard_errors().items():
        assert_allclose(moved.standard_errors()[name] / scale**2, error, rtol=1e-3)
    assert_allclose((moved.forecast(y * scale + shift, 5).upper - shift) / scale, model.forecast(y, 5).upper, rtol=1e-4)


def test_series_in_units_far_apart():
    X = simulated(CYCLE, 150, np.random.default_rng(0))
    scales = np.array([1e-20, 1, 1e25, 1e-3])
    model, moved = (em.DynamicFactors(random_state=0).fit(own) for own in (X, (X + 1e6) * scales))
    assert moved.log_likelihood_ == pytest.approx(model.log_likelihood_ - 150 * np.log(scales).sum(), abs=1e-5)
    assert_allclose(
        moved.standard_errors()["loadings"] / scales[:, None], model.standard_errors()["loadings"], rtol=1e-3
    )


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_covariances_stay_positive_over_a_million_steps(scale):
    """The gaps allow no steady state, the transition has unit roots, and the noise is a millionth of a step."""
    rng = np.random.default_rng(0)
    y = scale * np.cumsum(rng.normal(size=1_000_000))
    y[rng.random(len(y)) < 0.3] = np.nan
    fixed = {"observation_variance": 1e-12, "level_variance": 1, "slope_variance": 1e-8}
    model = em.StructuralSeries("linear", fixed={name: own * scale**2 for name, own in fixed.items()}).fit(y[:100])
    covariances = model.states(y, filtered=scale > 1).covariance[20:] / scale**2
    assert_array_equal(covariances[:, 0, 1], covariances[:, 1, 0])
    assert (covariances[:, 0, 0] * covariances[:, 1, 1] > covariances[:, 0, 1] ** 2).all()
    assert_allclose(covariances[~np.isnan(y[20:]), 0, 0], 1e-12, rtol=1e-6)


def test_a_steady_state_changes_nothing():
    """A series that is seen but tells nothing has gaps that prevent one."""
    rng = np.random.default_rng(0)
    X = simulated(CYCLE, 2000, rng)
    X[700:900, 1] = np.nan
    padded = np.c_[X, np.where(np.arange(2000) % 2, np.nan, rng.normal(size=2000))]
    wider = CYCLE | {
        name: np.append(CYCLE[name], last) for name, last in [("loadings", 0), ("noise_variances", 1), ("offsets", 0)]
    }
    step = {"accelerate": False, "max_iter": 1, "tol": 0, "fixed": {"loadings": FREE}}
    steady, stepwise = em.StateSpace(start=CYCLE, **step).fit(X), em.StateSpace(start=wider, **step).fit(padded)
    for name, value in steady.params_.items():
        assert_allclose(stepwise.params_[name][:4], value, rtol=1e-10)


def test_a_vast_given_variance_is_nearly_diffuse():
    fixed = {"observation_variance": 1, "level_variance": 1}
    vast = em.StructuralSeries(initial={"mean": 0, "covariance": 1e20}, fixed=fixed).fit(walk())
    diffuse = em.StructuralSeries(fixed=fixed).fit(walk())
    assert vast.log_likelihood_ + np.log(2 * np.pi * 1e20) / 2 == pytest.approx(diffuse.log_likelihood_, abs=1e-8)


def test_what_has_no_maximum_says_so():
    X = pd.DataFrame(simulated(CYCLE, 60, np.random.default_rng(0)), columns=list("abcd"))
    with pytest.warns(em.FitWarning, match="degenerate: The model fits a without error"):
        em.DynamicFactors(n_init=1).fit(X.assign(e=2 * X.a))
    with pytest.warns(em.FitWarning, match="degenerate"):
        em.StructuralSeries("linear", n_init=1).fit(np.arange(30.0))
    assert em.StateSpace(fixed={"transition": 0.8}, n_init=1).fit(X).diagnose().verdict == "not_identified"


def test_cautions():
    assert em.StructuralSeries().fit(walk()).diagnose().cautions == ()
    [season] = em.StructuralSeries().fit(walk() + np.tile([4, 0, -4, 0], 25)).diagnose().cautions
    assert "are correlated" in season
    [outlier] = em.StructuralSeries().fit(walk() + 15 * (np.arange(100) == 60)).diagnose().cautions
    assert outlier.startswith("At step 60,")
    [unseen] = em.StructuralSeries(period=4).fit(np.where(np.arange(100) % 4, walk(), np.nan)).diagnose().cautions
    assert "one season is never observed" in unseen
    trending = np.arange(100)[:, None] * [1, 2] + np.random.default_rng(0).normal(size=(100, 2))
    assert "cannot tell from 1" in em.DynamicFactors(n_init=1).fit(trending).diagnose().cautions[0]
