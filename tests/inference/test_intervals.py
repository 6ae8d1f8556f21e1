"""Wald, profile, sandwich and bootstrap intervals, against direct computations."""

import math

import numpy as np
import pytest
from censored_exponential import REMISSIONS, CensoredExponential
from linkage import COUNTS, Linkage
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logit
from two_coins import HEADS, TwoCoins

import emkit as em

Z = stats.norm.ppf(0.975)
SIDES = np.array([-1, 1])


class FullLinkage(Linkage):
    def gradient(self, params, stats):
        return {"theta": stats[0] / params["theta"] - stats[1] / (1 - params["theta"])}

    def score_covariance(self, params, counts):
        share = params["theta"] / (2 + params["theta"])
        return counts[0] * share * (1 - share) / params["theta"] ** 2

    def simulate(self, params, counts, rng):
        t = params["theta"]
        return rng.multinomial(sum(counts), np.array([2 + t, 1 - t, 1 - t, t]) / 4)

    def resample(self, counts, rng):
        return rng.multinomial(sum(counts), np.divide(counts, sum(counts)))

    def row_log_likelihoods(self, params, counts):
        t = params["theta"]
        return np.repeat(np.log([2 + t, 1 - t, 1 - t, t]), counts)


@pytest.fixture(scope="module")
def linkage():
    return em.fit(FullLinkage(), COUNTS, {"theta": 0.5})


@pytest.mark.parametrize("route", ["oakes", "louis", "sem", "hessian"])
def test_every_route_on_a_model_of_ones_own(linkage, route):
    information = linkage.information(route)
    assert_allclose([information.observed.item(), information.missing.item()], [377.51690, 57.80095], rtol=1e-5)


@pytest.mark.parametrize(
    ("method", "needs"),
    [
        ("oakes", "q or gradient"),
        ("louis", "q or gradient"),
        ("sandwich", "row_log_likelihoods"),
        ("bootstrap", "resample"),
        ("parametric_bootstrap", "simulate"),
    ],
)
def test_a_method_names_what_it_needs(method, needs):
    with pytest.raises(em.InferenceError, match=needs):
        em.fit(Linkage(), COUNTS, {"theta": 0.5}).standard_errors(method)


def test_wald_intervals_are_taken_on_the_logit_scale(linkage):
    theta = 0.62682150
    margin = stats.norm.ppf(0.95) * 0.05146735 / (theta * (1 - theta))
    assert_allclose(linkage.conf_int(0.9)["theta"], expit(logit(theta) + SIDES * margin), rtol=1e-6)
    with pytest.raises(em.InputError, match="level"):
        linkage.conf_int(95)


def test_sandwich_errors(linkage):
    t = linkage.params["theta"]
    filling = np.dot(COUNTS, np.array([2 + t, 1 - t, 1 - t, t]) ** -2)
    assert_allclose(linkage.standard_errors("sandwich")["theta"], math.sqrt(filling) / 377.51690, rtol=1e-5)


@pytest.mark.parametrize("method", ["bootstrap", "parametric_bootstrap"])
def test_bootstrap_intervals(linkage, method):
    options = {"method": method, "n_resamples": 200, "random_state": 0}
    ends = linkage.conf_int(**options)["theta"]
    assert_allclose(ends, linkage.conf_int()["theta"], atol=0.025)
    assert_allclose(linkage.conf_int(of=lambda params: 2 * params["theta"], **options), np.multiply(2, ends))


def test_the_delta_method():
    fit = em.fit(CensoredExponential(), REMISSIONS, {"mean": 10})
    survival = np.exp(-(weeks := np.array([10, 30])) * 9 / 359)
    errors = survival * weeks * 9 / 359 / 3

    def curve(params):
        return np.exp(-weeks / params["mean"])

    assert_allclose(fit.standard_errors(of=curve), errors, rtol=1e-5)
    assert_allclose(fit.conf_int(of=curve), survival + Z * np.outer(SIDES, errors), rtol=1e-5)


def profile_ends(profile, estimate, limits):
    level = profile(estimate) - Z**2 / 2
    return [optimize.brentq(lambda value: profile(value) - level, estimate, limit) for limit in limits]


def test_profile_of_one_parameter_and_of_a_function_of_it():
    fit = em.fit(CensoredExponential(), REMISSIONS, {"mean": 10})
    ends = profile_ends(lambda mean: -9 * math.log(mean) - 359 / mean, 359 / 9, (1, 500))
    assert_allclose(fit.conf_int(method="profile")["mean"], ends, rtol=1e-5)
    assert_allclose(fit.conf_int(method="profile", of=lambda p: 1 / p["mean"]), np.reciprocal(ends)[::-1], rtol=1e-5)


def test_profile_with_a_nuisance_parameter():
    heads = np.tile(HEADS, 6)
    fit = em.fit(TwoCoins(), heads, {"bias": [0.6, 0.5]})

    def profile(gap):
        def deviance(b):
            return -np.log(stats.binom.pmf(heads[:, None], 10, [b + gap, b]).mean(axis=1)).sum()

        return -optimize.minimize_scalar(deviance, bounds=(0.2, 1 - gap), options={"xatol": 1e-9}).fun

    ends = profile_ends(profile, -np.diff(fit.params["bias"]).item(), (0.01, 0.6))
    assert_allclose(fit.conf_int(method="profile", of=lambda p: p["bias"][0] - p["bias"][1]), ends, rtol=1e-4)


def test_profile_of_a_mixing_weight(faithful):
    waiting = faithful[["waiting"]].to_numpy()
    model = em.GaussianMixture(2, random_state=0).fit(waiting)

    def profile(weight):
        def deviance(z):
            return -np.log(stats.norm.pdf(waiting, z[:2], z[2:]) @ [weight, 1 - weight]).sum()

        return -optimize.minimize(deviance, [54.6, 80.1, 5.9, 5.9]).fun

    lower, upper = model.conf_int(method="profile")["weights"]
    assert_allclose([lower[0], upper[0]], profile_ends(profile, model.weights_[0], (0.25, 0.45)), rtol=1e-4)
    assert_allclose(lower + upper[::-1], 1, rtol=1e-5)


@pytest.mark.parametrize("method", ["auto", "louis", "sem", "hessian", "sandwich"])
def test_no_parameter_is_left_to_have_an_error(method):
    fit = em.fit(FullLinkage(), COUNTS, fixed={"theta": 0.5})
    assert np.isnan(fit.standard_errors(method)["theta"])


def test_data_that_changed_after_the_fit_are_noticed():
    counts = list(COUNTS)
    fit = em.fit(Linkage(), counts, {"theta": 0.5})
    counts[0] += 10
    with pytest.raises(em.InferenceError, match="changed since the fit"):
        fit.standard_errors()


def test_the_parametric_bootstrap_draws_a_row_for_each_that_a_weight_counts():
    model = em.GaussianMixture(1).fit(np.linspace(-1, 1, 101)[:, None], sample_weight=[1] * 50 + [300] + [1] * 50)
    errors = model.standard_errors("parametric_bootstrap", n_resamples=600, random_state=0)
    assert errors["means"].item() == pytest.approx((model.covariances_.item() / 400) ** 0.5, rel=0.07)
