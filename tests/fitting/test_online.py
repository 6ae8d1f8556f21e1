import pickle

import numpy as np
import pytest

import emkit as em


def drawn(family, n, rng):
    z = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    if family == "gaussian":
        return 1e6 + rng.normal(np.array([[0, 0], [3, 1], [1, 4]])[z], 1 + z[:, None] / 4)
    if family == "categorical":
        return rng.binomial(2, np.array([[0.1] * 6, [0.8] * 6, [0.1, 0.9] * 3])[z]).astype(float)
    return {"poisson": rng.poisson, "gamma": rng.gamma}[family](np.array([[2, 9], [8, 2], [15, 15]])[z]).astype(float)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma", "categorical"])
def test_one_pass_ends_near_the_batch_optimum(family):
    X = drawn(family, 200_000, np.random.default_rng(0))
    model = em.Mixture(3, family, random_state=0)
    for batch in np.array_split(X, 200):
        model.partial_fit(batch)
    assert 0 <= em.Mixture(3, family, random_state=0).fit(X).score(X) - model.score(X) < 1e-3
    assert model.stop_reason_ == "online"
    with pytest.raises(em.InferenceError, match="each row once"):
        model.bic()
    with pytest.raises(em.InferenceError, match="each row once"):
        model.standard_errors()


@pytest.mark.parametrize("way", ["fitted", "saved", "pickled"])
def test_it_goes_on_from_a_fit(way, tmp_path):
    X = drawn("gaussian", 60_000, np.random.default_rng(1))
    model = em.GaussianMixture(3, random_state=0).fit(X[:500])
    model.save(tmp_path / "m.json")
    model = {"fitted": model, "saved": em.load(tmp_path / "m.json"), "pickled": pickle.loads(pickle.dumps(model))}[way]
    before = model.score(X)
    for batch in np.array_split(X, 200):
        model.partial_fit(batch)
    assert model.score(X) > before + 0.005
    model.save(tmp_path / "m.json")
    assert em.load(tmp_path / "m.json").score(X) == model.score(X)


def test_a_reused_buffer_and_a_bad_batch_lose_nothing():
    X, buffer = drawn("gaussian", 4000, np.random.default_rng(2)), np.empty((500, 2))
    model = em.GaussianMixture(3, random_state=0)
    for batch in np.split(X, 8):
        buffer[:] = batch
        model.partial_fit(buffer)
        with pytest.raises(em.InputError, match="infinity"):
            model.partial_fit(buffer + np.inf)
    assert model.log_likelihood_ == pytest.approx(em.GaussianMixture(3, random_state=0).fit(X).log_likelihood_)


def test_lda_comes_near_its_batch_fit():
    rng = np.random.default_rng(3)
    topics = rng.dirichlet(np.full(400, 0.05), 5)
    X = rng.multinomial(60, rng.dirichlet(np.full(5, 0.2), 21_000) @ topics)
    model = em.TopicModel(5, random_state=0).fit(X[:100])
    before = model.perplexity(X[-1000:])
    fresh = em.TopicModel(5, random_state=0)
    for batch in np.split(X[:-1000], 40):
        model.partial_fit(batch), fresh.partial_fit(batch)
    best = em.TopicModel(5, random_state=0).fit(X[:-1000]).perplexity(X[-1000:])
    assert before > 1.02 * best
    assert model.perplexity(X[-1000:]) < 1.01 * best
    assert fresh.perplexity(X[-1000:]) < 1.003 * best
    assert not hasattr(em.TopicModel(5, "plsa"), "partial_fit")
