"""Saddles, boundaries and other points that are not plain maxima."""

import local_level
import numpy as np
import pytest
import random_effects
from linkage import COUNTS, Linkage
from local_level import LocalLevel
from numpy.testing import assert_allclose
from scipy import stats
from two_coins import HEADS, TwoCoins

import emkit as em

FOUR_POINTS = np.array([-2.0, -1, 1, 2])


class TwoNormals(em.Model):
    parameters = {"weights": em.Simplex(2), "means": em.Real(2), "covariances": em.Positive(2)}

    def e_step(self, params, values):
        joint = params["weights"] * stats.norm.pdf(values[:, None], params["means"], params["covariances"] ** 0.5)
        return (joint / joint.sum(axis=1, keepdims=True), values[:, None]), np.log(joint.sum(axis=1)).sum()

    def m_step(self, params, stats):
        posterior, column = stats
        shares = posterior / posterior.sum(axis=0)
        means = np.sum(shares * column, axis=0)
        variances = np.sum(shares * (column - means) ** 2, axis=0)
        return {"weights": posterior.mean(axis=0), "means": means, "covariances": variances}


class TwoNormalsWithQ(TwoNormals):
    def q(self, params, expected):
        densities = stats.norm.logpdf(expected[1], params["means"], params["covariances"] ** 0.5)
        return np.sum(expected[0] * (np.log(params["weights"]) + densities))


def coinciding(values):
    return {"weights": [0.5, 0.5], "means": [values.mean()] * 2, "covariances": [values.var()] * 2}


def assert_saddle(fit):
    assert fit.diagnose().verdict == "saddle", fit.diagnose()
    assert "std err" not in str(fit.summary())
    with pytest.raises(em.InferenceError, match="saddle"):
        fit.standard_errors()


def test_two_equal_coins_are_a_saddle():
    fit = em.fit(TwoCoins(), HEADS, {"bias": [0.5, 0.5]})
    assert_allclose(fit.params["bias"], 0.66, atol=1e-8)
    assert_allclose(np.linalg.eigvalsh(-fit.information().observed), [-111.408, 59.378], rtol=1e-5)
    assert_saddle(fit)


@pytest.fixture(params=["waiting times", "four points"])
def stuck(request, faithful):
    """Values, and their log-likelihood at coinciding components and at the maximum."""
    if request.param == "four points":
        return FOUR_POINTS, -7.50833560, -5.67574184
    return faithful["waiting"].to_numpy(float), -1095.28880050, -1034.00174983


@pytest.mark.parametrize("model", [TwoNormals(), TwoNormalsWithQ()], ids=["two steps", "with q"])
def test_coinciding_components_in_a_model_of_ones_own(stuck, model):
    values, at_saddle, _ = stuck
    fit = em.fit(model, values, coinciding(values))
    assert_allclose(fit.log_likelihood, at_saddle, rtol=0, atol=1e-8)
    assert_saddle(fit)


def test_coinciding_components_are_reported_by_the_fit_itself(stuck):
    values, at_saddle, _ = stuck
    with pytest.warns(em.FitWarning, match="saddle.*coincide"):
        model = em.GaussianMixture(2, start=coinciding(values)).fit(values[:, None])
    assert_allclose(model.log_likelihood_, at_saddle, rtol=0, atol=1e-8)
    assert_saddle(model)


def test_the_curvature_does_not_show_the_saddle_of_four_points():
    observed = em.fit(TwoNormals(), FOUR_POINTS, coinciding(FOUR_POINTS)).information().observed
    assert np.linalg.eigvalsh(-observed).max() < 1e-5


def test_the_search_leaves_coinciding_components(stuck):
    values, _, at_maximum = stuck
    model = em.GaussianMixture(2, random_state=0).fit(values[:, None])
    assert_allclose(model.log_likelihood_, at_maximum, rtol=0, atol=1e-8)
    assert model.diagnose().verdict == "maximum"


def test_the_search_leaves_a_saddle_in_a_model_of_ones_own(stuck):
    class Symmetric(TwoNormals):
        def initial(self, values, rng):
            return coinciding(values)

    values, _, at_maximum = stuck
    assert_allclose(em.fit(Symmetric(), values, random_state=0).log_likelihood, at_maximum, rtol=0, atol=1e-8)


def test_an_unfinished_fit_says_so():
    with pytest.warns(em.FitWarning, match="max_iter"):
        fit = em.fit(Linkage(), COUNTS, {"theta": 0.1}, max_iter=1)
    assert fit.diagnose().verdict == "not_converged"
    with pytest.warns(em.FitWarning, match="not the maximum"):
        fit.standard_errors()


def test_a_probability_that_goes_to_zero():
    fit = em.fit(TwoCoins(), np.array([0, 0, 0, 7, 8, 9]), {"bias": [0.3, 0.6]})
    assert fit.diagnose().verdict == "boundary"
    assert "bias[0]" in fit.diagnose().reason
    assert_allclose(fit.standard_errors()["bias"], [np.nan, (0.8 * 0.2 / 30) ** 0.5], rtol=1e-3)
    assert "boundary" in next(line for line in str(fit.summary()).splitlines() if line.startswith("bias[0]"))


def test_every_parameter_on_the_boundary():
    fit = em.fit(TwoCoins(), np.zeros(4, int), {"bias": [0.3, 0.6]})
    assert (fit.diagnose().verdict, fit.information().rate) == ("boundary", 0)
    assert np.isnan(fit.standard_errors("sem")["bias"]).all()


def test_a_start_on_the_boundary_that_em_cannot_leave():
    fit = em.fit(TwoCoins(), np.array([0, 1, 2, 1, 7, 8, 9]), {"bias": [0, 0.6]})
    assert fit.params["bias"][0] == 0
    assert_saddle(fit)


@pytest.mark.parametrize("level_variance", [0, 1e-12])
def test_a_variance_that_starts_at_zero_and_should_not_stay(level_variance):
    start = {"observation_variance": 1e4, "level_variance": level_variance}
    fit = em.fit(LocalLevel(), local_level.simulated(), start, tol=1e-4)
    assert fit.params["level_variance"] < 1e-6
    assert_saddle(fit)


class RandomIntercepts(em.Model):
    """Groups (rows) of equal size."""

    parameters = {"mean": em.Real(), "between": em.Positive(), "within": em.Positive()}

    def e_step(self, params, groups):
        size, residuals = groups.shape[1], groups - params["mean"]
        shrink = params["between"] / (params["between"] + params["within"] / size)
        marginal = stats.multivariate_normal(np.zeros(size), params["between"] + params["within"] * np.eye(size))
        expected = groups, shrink * residuals.mean(axis=1), shrink * params["within"] / size
        return expected, marginal.logpdf(residuals).sum()

    def m_step(self, params, stats):
        groups, effects, spread = stats
        rest = groups - effects[:, None]
        return {"mean": rest.mean(), "between": np.mean(effects**2) + spread, "within": rest.var() + spread}


class RandomInterceptsWithQ(RandomIntercepts):
    def q(self, params, stats):
        groups, effects, spread = stats
        squares = {"between": effects**2, "within": (groups - effects[:, None] - params["mean"]) ** 2}
        return -sum(np.sum(np.log(params[name]) + (s + spread) / params[name]) for name, s in squares.items()) / 2


@pytest.mark.parametrize("model", [RandomIntercepts(), RandomInterceptsWithQ()], ids=["two steps", "with q"])
@pytest.mark.parametrize("seed", range(3))
def test_a_variance_that_goes_to_zero(model, seed):
    groups = np.random.default_rng(seed).normal(size=(10, 4))
    groups -= 0.7 * groups.mean(axis=1, keepdims=True)
    problem = model, groups, {"mean": 1, "between": 1, "within": 1}
    fit, variance = em.fit(*problem), groups.var()
    assert fit.diagnose().verdict == "boundary", fit.diagnose()
    assert_allclose(fit.log_likelihood, stats.norm.logpdf(groups, groups.mean(), variance**0.5).sum(), atol=1e-4)
    expected = [(variance / 40) ** 0.5, np.nan, variance * (2 / 40) ** 0.5]
    assert_allclose(list(fit.standard_errors().values()), expected, rtol=1e-3)
    assert (check := em.check(*problem)).ok, check


def test_a_level_that_does_not_move():
    values = 1000 + np.resize([-1.0, 1, 2, -2], 40)
    fit = em.fit(LocalLevel(), values, {"observation_variance": 1, "level_variance": 1})
    assert fit.diagnose().verdict == "boundary", fit.diagnose()
    assert_allclose(list(fit.standard_errors().values()), [values.var(ddof=1) * (2 / 39) ** 0.5, np.nan], rtol=1e-3)


def test_a_covariance_matrix_that_becomes_singular():
    rng, X = np.random.default_rng(0), np.vander(np.arange(6.0), 2, increasing=True)
    noise = rng.normal(size=(8, 6)) @ (np.eye(6) - 0.8 * X @ np.linalg.pinv(X))
    subjects = [(X, X @ [3, 1] * rng.normal() + own) for own in noise]
    fit = em.fit(random_effects.RandomEffects(), subjects, random_effects.START)
    assert fit.diagnose().verdict == "boundary", fit.diagnose()
    assert np.isfinite(fit.standard_errors()["coefficients"]).all()
