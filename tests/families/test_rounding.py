"""Ties, saturation and coarse steps: no variance goes below step² / 12, and the fit is the best such one."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng
from numpy.testing import assert_allclose
from oracles import quick
from scipy import optimize, special, stats
from sklearn import mixture
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics import adjusted_rand_score

import emkit as em
from emkit.families.gaussian import STRUCTURES

FLOOR = 1 / 12
DAYS = np.ceil(default_rng(0).gamma(3, 4, 600))
SATURATED = np.minimum(DAYS, 18)[:, None]
HEAPED = np.r_[np.ones(200), DAYS][:, None]


def test_a_saturated_column_has_the_best_fit_above_the_floor():
    def deviance(p):
        parts = stats.norm.logpdf(SATURATED, p[1:3], np.sqrt(p[3:])) + np.log([1 - p[0], p[0]])
        return -special.logsumexp(parts, axis=1).sum()

    bounds = [(0.01, 0.99), (0, 20), (0, 20), (FLOOR, 99), (FLOOR, 99)]
    best = optimize.minimize(deviance, [0.2, 10, 18, 15, 1], bounds=bounds)
    model = em.GaussianMixture(2, random_state=0).fit(SATURATED)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-3)
    assert model.covariances_[1, 0, 0] == pytest.approx(FLOOR)
    assert model.diagnose().verdict == "boundary"
    assert np.isnan(model.standard_errors()["covariances"].ravel()).tolist() == [False, True]


@pytest.mark.parametrize("family", ["gaussian", "t", "gamma", "weibull", "lognormal", "beta"])
@pytest.mark.parametrize(("data", "tied"), [(SATURATED, 1), (HEAPED, 0)], ids=["saturated", "heaped"])
@pytest.mark.parametrize("estimator", [em.Mixture, em.HMM])
def test_every_continuous_family_stops_at_the_floor(estimator, family, data, tied):
    step = 0.01
    model = estimator(2, family, random_state=0).fit(default_rng(0).permutation(data) * step)
    rows, components = model.sample(20_000, random_state=0)
    assert rows[components == tied].std() / step == pytest.approx(FLOOR**0.5, rel=0.2)
    assert model.diagnose().verdict == "boundary"
    assert (np.diff(model.history_) > -1e-8).all()


@pytest.mark.parametrize("family", ["gaussian", "t"])
def test_a_regression_stops_at_the_floor(family):
    x = default_rng(1).normal(size=600)
    frame = pd.DataFrame({"x": x, "y": np.minimum(np.round(10 + 4 * x + DAYS / 2), 18)})
    model = em.MixtureOfExperts(2, "y ~ x", family, random_state=0).fit(frame)
    assert model.params_["scales"].min() == pytest.approx(FLOOR**0.5)


@pytest.mark.parametrize("structure", STRUCTURES)
@quick
@given(seed=st.integers(0, 99))
def test_steps_ascend_and_stay_above_the_floor(structure, seed):
    rng = default_rng(seed)
    labels = np.arange(150) % 3
    steps = np.array([1, 0.5, 2])
    X = np.round(rng.normal(size=(150, 3)) * rng.choice([0.05, 0.3, 1.5], (3, 3))[labels] + 3 * labels[:, None]) * steps
    model = em.GaussianMixture(3, covariance_type=structure, start=labels, accelerate=False, tol=0, max_iter=4).fit(X)
    in_steps = model.params_["covariances"] / np.outer(steps, steps)
    assert np.linalg.eigvalsh(in_steps).min() > FLOOR * (1 - 1e-6)
    assert (np.diff(model.history_) > -1e-7).all()


def test_one_component_is_plain_maximum_likelihood():
    flags = (np.arange(200) % 20 == 0)[:, None] * 1.0
    assert em.GaussianMixture(1).fit(flags).covariances_.item() == pytest.approx(flags.var())


def test_raw_digits_are_clustered_as_well_as_by_scikit_learn():
    X, y = load_digits(return_X_y=True)
    with pytest.warns(em.DataWarning, match="constant"):
        ours = em.GaussianMixture(10, covariance_type="diag", random_state=0).fit(X)
    theirs = [mixture.GaussianMixture(10, covariance_type="diag", random_state=seed).fit(X) for seed in range(3)]
    assert adjusted_rand_score(y, ours.predict(X)) > np.mean([adjusted_rand_score(y, m.predict(X)) for m in theirs])
    assert ours.covariances_[ours.covariances_ > 0].min() == pytest.approx(FLOOR)


@pytest.mark.parametrize("criterion", ["auto", "bic", "cv"])
def test_returns_of_a_price_in_cents_have_two_states(criterion):
    rng = default_rng(3)
    calm = np.cumsum(rng.random(1500) < 0.02) % 2 == 0
    price = 4 * np.exp(np.cumsum(rng.normal(size=1500) * np.where(calm, 0.005, 0.02)))
    returns = np.diff(np.log(price.round(2)))[:, None]
    model = em.select(em.HMM(random_state=0), returns, n_components=[2, 4], criterion=criterion).best_estimator_
    assert_allclose(np.sort(model.params_["covariances"].ravel()) ** 0.5, [0.005, 0.02], rtol=0.1)


@pytest.mark.parametrize("ridge", [0, 1e-6])
def test_a_number_for_reg_covar_takes_the_place_of_the_floor(ridge):
    X = np.round(default_rng(0).normal(size=(400, 1)) * 0.25 + 5 * (np.arange(400) % 2)[:, None])
    with pytest.warns(em.FitWarning, match="degenerate"):
        model = em.GaussianMixture(2, reg_covar=ridge, start=X[:, 0] > 2).fit(X)
    assert_allclose(model.covariances_.ravel(), [X[::2].var() + ridge, X[1::2].var() + ridge])


@pytest.mark.parametrize("structure", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("ridge", [1e-3, 0.05])
def test_the_verdict_under_reg_covar_is_about_the_penalised_fit(structure, ridge):
    X, y = load_iris(return_X_y=True)
    model = em.GaussianMixture(3, covariance_type=structure, reg_covar=ridge, start=y).fit(X)
    assert model.diagnose().verdict == "maximum"
    assert "reg_covar" in model.diagnose().reason
    early = em.GaussianMixture(3, covariance_type=structure, reg_covar=ridge, start=np.arange(150) % 3, tol=9).fit(X)
    assert early.diagnose().verdict == "not_converged"


@pytest.mark.parametrize("offset", [1e3, 1e5, 1e7])
def test_a_gamma_at_a_large_offset_is_the_normal_that_it_tends_to(offset):
    x = (default_rng(7).normal(size=800) + 4 * (np.arange(800) % 2))[:, None]
    normal = em.GaussianMixture(2, random_state=0).fit(x)
    model = em.Mixture(2, "gamma", random_state=0).fit(x + offset)
    assert model.log_likelihood_ == pytest.approx(normal.log_likelihood_, abs=0.02)
    assert model.diagnose().verdict == "maximum"
    assert_allclose(model.standard_errors()["weights"], normal.standard_errors()["weights"], rtol=0.01)
