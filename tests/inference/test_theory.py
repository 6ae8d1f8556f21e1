"""The theory of EM as properties of random Gaussian mixtures, against densities from SciPy."""

import math
import warnings

import numpy as np
import pytest
from death_notices import TwoPoissons, simulated
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax, xlogy
from scipy.stats import multivariate_normal

import emkit as em
from emkit.parameters import Coordinates

quick = settings(max_examples=12, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**32 - 1)


@st.composite
def mixtures(draw, separation=2.0):
    """Rows, and parameters that are roughly right for them."""
    rng, k, d = np.random.default_rng(draw(seeds)), draw(st.integers(2, 3)), draw(st.integers(1, 2))
    means = separation * np.arange(k)[:, None] + rng.normal(0, 0.2, (k, d))
    spread = rng.normal(0, 0.4, (k, d, d))
    params = {
        "weights": rng.dirichlet([9] * k),
        "means": means,
        "covariances": np.eye(d) + spread @ spread.mT,
    }
    return rng.normal(np.repeat(means, 100, axis=0)), params


def log_joint(rows, params):
    components = zip(params["weights"], params["means"], params["covariances"], strict=True)
    return np.transpose([np.log(w) + multivariate_normal.logpdf(rows, m, c) for w, m, c in components])


def log_likelihood(rows, params):
    return logsumexp(log_joint(rows, params), axis=1).sum()


def fitted(rows, start, **options):
    return em.GaussianMixture(len(start["weights"]), start=start, **options).fit(rows)


def after(n_steps, rows, start, **options):
    return fitted(rows, start, max_iter=n_steps, tol=0, accelerate=False, **options)


@quick
@given(mixtures())
def test_the_gain_is_that_in_q_plus_a_divergence(mixture):
    rows, start = mixture
    old, new = (log_joint(rows, params) for params in (start, after(1, rows, start).params_))
    before, later = softmax(old, axis=1), softmax(new, axis=1)
    gain = after(0, rows, start).step_gain(rows)
    assert_allclose(gain.in_q, np.sum(before * (new - old)), atol=1e-8)
    assert_allclose(gain.divergence, xlogy(before, before / later).sum(), atol=1e-8)
    assert_allclose([gain.total, gain.in_q + gain.divergence], np.diff(after(1, rows, start).history_).item())
    assert min(gain) >= 0


@quick
@given(mixtures(), st.booleans())
def test_em_never_lowers_the_likelihood(mixture, accelerate):
    assert np.diff(fitted(*mixture, max_iter=20, tol=0, accelerate=accelerate).history_).min() > -1e-10


@quick
@given(seeds, st.floats(0.05, 1))
def test_nor_does_a_step_that_merely_raises_q(seed, share):
    class PartWay(TwoPoissons):
        def m_step(self, params, stats):
            best = super().m_step(params, stats)
            return {name: params[name] + share * (best[name] - params[name]) for name in best}

    steps = em.iterate(PartWay(), simulated(seed=seed), max_iter=20, tol=0, random_state=seed)
    assert np.diff([step.log_likelihood for step in steps]).min() > -1e-10


@quick
@given(mixtures(), seeds, st.sampled_from([0.001, 1, 100]))
def test_the_likelihood_is_a_bound_plus_a_divergence(mixture, seed, concentration):
    rows, params = mixture
    joint = log_joint(rows, params)
    shares = np.random.default_rng(seed).dirichlet([concentration] * joint.shape[1], len(rows))
    bound = after(0, rows, params).bound(rows, shares)
    assert_allclose(bound.lower_bound, np.sum(shares * joint - xlogy(shares, shares)))
    assert_allclose([bound.log_likelihood, bound.lower_bound + bound.divergence], log_likelihood(rows, params))
    assert bound.divergence > 0


@quick
@given(mixtures())
def test_em_is_coordinate_ascent_on_the_bound(mixture):
    rows, _ = mixture
    old, new = after(0, *mixture), after(1, *mixture)
    touching, climbed = (model.bound(rows, old.predict_proba(rows)).lower_bound for model in (old, new))
    assert_allclose(touching, old.log_likelihood_)
    assert new.log_likelihood_ >= climbed >= touching


@quick
@given(mixtures())
def test_the_score_is_the_gradient_of_q(mixture):
    rows, _ = mixture
    model = after(0, *mixture)
    surface, coordinates = model._result.attached().likelihood, Coordinates(model._fitted.space, model._fitted.params)
    ahead, behind = (
        np.array([log_likelihood(rows, coordinates.params(z)) for z in step * np.eye(coordinates.size)])
        for step in (1e-5, -1e-5)
    )
    assert_allclose(surface.score(surface.zero), (ahead - behind) / 2e-5, rtol=1e-6, atol=1e-5)


@quick
@given(mixtures(separation=4))
def test_an_interior_limit_is_stationary(mixture):
    model = fitted(*mixture)
    coordinates = Coordinates(model._fitted.space, model._fitted.params)
    for z in 1e-5 * np.eye(coordinates.size):
        ahead, behind = (log_likelihood(mixture[0], coordinates.params(step)) for step in (z, -z))
        assert abs(ahead - behind) / 2e-5 < 1e-3


def two_poissons(seed):
    """A fit, its data, and each count's posterior and complete-data scores in (weight, rate, rate)."""
    rng = np.random.default_rng(seed)
    counts, days = np.unique(rng.poisson(rng.choice([2, 7], 300)), return_counts=True)
    fit = em.fit(TwoPoissons(), (counts, days), {"weights": [0.5, 0.5], "rates": [2, 7]})
    weights, rates = fit.params.values()
    scores = np.zeros((len(counts), 2, 3))
    scores[:, :, 0], scores[:, [0, 1], [1, 2]] = [1, -1] / weights, counts[:, None] / rates - 1
    return (
        fit,
        (counts, days),
        softmax(np.log(weights) + counts[:, None] * np.log(rates) - rates, axis=1),
        scores,
    )


@quick
@given(seeds)
def test_observed_information_is_complete_less_the_covariance_of_the_score(seed):
    fit, (_, days), posterior, scores = two_poissons(seed)
    weights, rates = fit.params.values()
    centred = scores - np.einsum("ic,icj->ij", posterior, scores)[:, None]
    missing = np.einsum("i,ic,icj,ick->jk", days, posterior, centred, centred)
    complete = days.sum() * np.diag([1 / weights.prod(), *weights / rates])
    information = fit.information()
    assert_allclose(information.complete, complete, rtol=1e-5, atol=1e-3)
    assert_allclose(information.missing, missing, rtol=1e-5, atol=1e-3)
    assert_allclose(fit.information("hessian").observed, complete - missing, rtol=1e-5, atol=1e-3)


@quick
@given(seeds)
def test_em_converges_at_the_fraction_of_missing_information(seed):
    fit, data, *_ = two_poissons(seed)

    def em_map(point):
        (step,) = em.iterate(fit.model, data, {"weights": [point[0], 1 - point[0]], "rates": point[1:]}, max_iter=1)
        return np.r_[step.params["weights"][0], step.params["rates"]]

    limit, information = np.r_[fit.params["weights"][0], fit.params["rates"]], fit.information()
    jacobian = np.transpose([em_map(limit + step) - em_map(limit - step) for step in 1e-5 * np.eye(3)]) / 2e-5
    assert_allclose(np.linalg.solve(information.complete, information.missing), jacobian, atol=1e-4)
    fractions = np.linalg.eigvals(jacobian).real
    assert -1e-8 < fractions.min() <= fractions.max() < 1
    assert_allclose(information.rate, fractions.max(), rtol=1e-5)


@quick
@given(mixtures(separation=3))
def test_hard_assignment_raises_the_classification_likelihood(mixture):
    rows, start = mixture
    path = [after(n_steps, rows, start, assignment="hard").params_ for n_steps in range(4)]
    heights = [log_joint(rows, params).max(axis=1).sum() for params in path]
    assert np.diff(heights).min() > -1e-10
    assert_allclose(after(3, rows, start, assignment="hard").history_, heights)


@quick
@given(mixtures(separation=3))
def test_hard_assignment_can_lower_the_likelihood(mixture):
    soft = fitted(*mixture)
    assert after(1, mixture[0], soft.params_, assignment="hard").log_likelihood_ < soft.log_likelihood_


@quick
@given(seeds)
def test_the_likelihood_is_unbounded_and_a_spike_is_called_degenerate(seed):
    rows = np.random.default_rng(seed).normal(size=(20, 1))

    def spike(variance):
        return {"weights": [0.05, 0.95], "means": [rows[0], [0]], "covariances": [[[variance]], [[1]]]}

    with warnings.catch_warnings(action="ignore", category=em.FitWarning):
        heights = [after(0, rows, spike(variance)).log_likelihood_ for variance in (1e-20, 1e-40, 1e-60)]
        assert fitted(rows, spike(1e-12), prior=True).covariances_.min() > 1e-3
    assert_allclose(np.diff(heights), 10 * math.log(10), rtol=1e-6)
    with pytest.warns(em.FitWarning, match="degenerate"):
        collapsed = fitted(rows, spike(1e-12))
    with pytest.raises(em.InferenceError, match="degenerate"):
        collapsed.standard_errors()


@settings(quick, max_examples=4)
@given(mixtures(separation=4))
def test_the_likelihood_grows_with_the_number_of_components(mixture):
    fits = [em.GaussianMixture(k, random_state=0).fit(mixture[0]) for k in (1, 2, 3)]
    assert (np.diff([fit.log_likelihood_ for fit in fits]) > 0).all()
