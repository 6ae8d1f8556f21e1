"""The kernels, a step and the bound, against plain arrays."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from latent import assert_never_falls, corpus
from numpy.testing import assert_allclose
from oracles import quick
from scipy import special, stats

import emkit as em
from emkit.data.matrices.documents import Documents
from emkit.kernels.simd.elementary import digamma, log_gamma
from emkit.kernels.simd.vectors import LANES, lanes_at, store
from emkit.models.topics.dirichlet import best_prior
from emkit.models.topics.model import LatentDirichlet, Topics

COUNTS, _ = corpus()


def test_digamma_and_log_gamma():
    @numba.njit
    def both(x, found):
        for i in range(0, x.shape[1], LANES):
            store(found, (0, i), digamma(lanes_at(x, (0, i))))
            store(found, (1, i), log_gamma(lanes_at(x, (0, i))))

    x, found = np.r_[np.geomspace(1e-299, 1e29, 2048), np.linspace(0.01, 30, 2048)], np.empty((2, 4096))
    both(x[None], found)
    assert_allclose(found, [special.digamma(x), special.gammaln(x)], rtol=2e-14, atol=3e-14)


def scene(k, seed):
    """Weighted documents, of which the first is empty, and expected counts for them and the terms."""
    rng, counts = np.random.default_rng(seed), COUNTS * (np.arange(60) > 0)[:, None]
    data = Documents.of(counts.tocsr(), rng.uniform(0.5, 2, 60))
    return data, counts.toarray(), rng.gamma(2, size=(60, k)), rng.gamma(2, size=(30, k))


@quick
@given(k=st.integers(1, 19), seed=st.integers(0, 99))
def test_a_plsa_step(k, seed):
    data, counts, documents, terms = scene(k, seed)
    model = Topics(k, data)
    params = {"documents": model.padded(np.sqrt(documents)), "terms": model.padded(np.sqrt(terms))}
    found, log_likelihood = model.e_step(params, data)
    joint = (documents / documents.sum(axis=1, keepdims=True))[:, None] * (terms / terms.sum(axis=0))
    shared = counts[..., None] * joint / joint.sum(axis=2, keepdims=True)
    assert_allclose(log_likelihood, data.weights @ (counts * np.log(joint.sum(axis=2))).sum(axis=1), rtol=1e-12)
    stepped = model.m_step(params, found)
    assert_allclose(stepped["documents"][:, :k] ** 2, shared.sum(axis=1), rtol=1e-11)
    assert_allclose(stepped["terms"][:, :k] ** 2, np.tensordot(data.weights, shared, 1), rtol=1e-11)


def expected_logs(dirichlets):
    return special.digamma(dirichlets) - special.digamma(dirichlets.sum(axis=1, keepdims=True))


def divergences(dirichlets, prior):
    cross = special.gammaln(prior.sum()) - special.gammaln(prior).sum() + expected_logs(dirichlets) @ (prior - 1)
    return -cross - [stats.dirichlet.entropy(own) for own in dirichlets]


@quick
@given(k=st.integers(2, 19), seed=st.integers(0, 99), eta=st.floats(0.01, 5))
def test_an_lda_step_and_its_bound(k, seed, eta):
    (data, counts, documents, terms), alpha = scene(k, seed), np.linspace(0.1, 2, k)
    model = LatentDirichlet(k, data, (alpha, eta), (False, False))
    params = {"documents": model.padded(np.sqrt(documents)), "terms": model.padded(np.sqrt(terms))} | model.priors
    found, bound = model.e_step(params, data)
    for _ in range(1 + model.refinements):
        gamma = documents + alpha
        joint = expected_logs(gamma)[:, None] + expected_logs(terms.T + eta).T
        documents = (shared := counts[..., None] * special.softmax(joint, axis=2)).sum(axis=1)
    each = (counts * special.logsumexp(joint, axis=2)).sum(axis=1) - divergences(gamma, alpha)
    assert_allclose(bound, data.weights @ each - divergences(terms.T + eta, np.full(30, eta)).sum(), rtol=1e-11)
    assert_allclose(found.documents[:, :k], documents, rtol=1e-10)
    assert_allclose(found.terms[:, :k], np.tensordot(data.weights, shared, 1), rtol=1e-10)


def test_with_one_topic_the_bound_is_the_evidence():
    totals = COUNTS.sum(axis=0)
    orders = special.gammaln(totals.sum() + 1) - special.gammaln(totals + 1).sum()
    evidence = stats.dirichlet_multinomial.logpmf(totals, np.full(30, 0.3), totals.sum()) - orders
    assert_allclose(em.TopicModel(1, topic_word_prior=0.3, n_init=1).fit(COUNTS).lower_bound_, evidence)


def test_the_best_prior_is_the_one_with_those_expected_logs():
    truth = np.array([0.05, 0.7, 12])
    assert_allclose(best_prior(np.ones(3), expected_logs(truth[None])[0]), truth, rtol=1e-6)
    assert_allclose(best_prior(np.ones(1), expected_logs(np.full((1, 50), 0.03))[0, :1], 50), 0.03, rtol=1e-6)


@pytest.mark.parametrize(
    "settings", [{"method": "plsa"}, {}, {"doc_topic_prior": "estimate", "topic_word_prior": "estimate"}], ids=str
)
@quick
@given(k=st.integers(2, 6), seed=st.integers(0, 99), accelerate=st.booleans())
def test_the_objective_never_falls(settings, k, seed, accelerate):
    start = {"topics": np.random.default_rng(seed).dirichlet(np.ones(30), k)}
    model = em.TopicModel(k, start=start, accelerate=accelerate, tol=1e-5, **settings).fit(COUNTS)
    assert model.converged_
    assert_never_falls(model.history_)
