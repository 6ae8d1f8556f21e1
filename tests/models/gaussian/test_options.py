"""start, fixed, labels, hard assignment, the prior and noise."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_params_close, blobs, log_joint, log_likelihood, quick
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from scipy.stats import invwishart, multivariate_normal

import emkit as em
from emkit.families.gaussian import STRUCTURES

X, Z = blobs(300, 2, 2, seed=1, apart=3.5)
START = {"weights": [0.4, 0.6], "means": [[4, 0], [0, 0]], "covariances": [np.eye(2), 2 * np.eye(2)]}
FREE = np.full((2, 2), nan)


def m_step(shares):
    return {
        "weights": shares.mean(axis=0),
        "means": np.array([np.average(X, axis=0, weights=own) for own in shares.T]),
        "covariances": np.array([np.cov(X.T, aweights=own, bias=True) for own in shares.T]),
    }


def test_one_component_is_the_sample_s_moments_and_an_interior_maximum():
    model = em.GaussianMixture().fit(X)
    assert_params_close(model.params_, m_step(np.ones((300, 1))))
    assert model.diagnose().verdict == "maximum"
    assert_allclose(model.standard_errors()["means"][0], X.std(axis=0) / np.sqrt(300), rtol=1e-5)
    assert "boundary" not in str(model.summary())


def test_a_complete_start_is_one_run_in_its_order():
    assert_params_close(em.GaussianMixture(2, start=START, max_iter=0).fit(X).params_, START)
    model = em.GaussianMixture(2, start=START).fit(X)
    assert model.n_starts_ == 1
    assert_allclose(model.means_[::-1], em.GaussianMixture(2, random_state=0).fit(X).means_, atol=1e-5)


@pytest.mark.parametrize("names", [["weights"], ["means"], ["covariances"], ["weights", "covariances"]], ids="+".join)
def test_a_partial_start_is_kept(names):
    start = {name: START[name] for name in names}
    at_start = em.GaussianMixture(2, start=start, max_iter=0, random_state=0).fit(X).params_
    assert_params_close({name: at_start[name] for name in names}, start)
    best = em.GaussianMixture(2, random_state=0).fit(X).log_likelihood_
    assert em.GaussianMixture(2, start=start, random_state=0).fit(X).log_likelihood_ == pytest.approx(best)


@pytest.mark.parametrize("labels", [Z, Z + 1, np.array(["a", "b"])[Z], Z.tolist(), Z == 1])
def test_labels_as_a_start_give_one_m_step(labels):
    assert_params_close(em.GaussianMixture(2, start=labels, max_iter=0).fit(X).params_, m_step(np.eye(2)[Z]))


@pytest.mark.parametrize(
    ("fixed", "n_held"),
    [
        ({"weights": [0.3, 0.7]}, 1),
        ({"means": [[0.5, nan], [nan, nan]]}, 1),
        ({"means": [[0.5, X[Z == 0, 1].mean()], [nan, X[Z == 1, 1].mean() + 0.3]]}, 3),
        ({"covariances": [np.eye(2), FREE]}, 3),
        ({"covariances": [[[nan, 0], [0, nan]], [[2, nan], [nan, nan]]]}, 2),
        ({"weights": [0.5, nan], "means": [[nan, 0], [nan, nan]], "covariances": [[[nan, 0.3], [0.3, nan]], FREE]}, 3),
    ],
)
def test_fixed_values_give_the_constrained_maximum(fixed, n_held):
    def unpack(v):
        covariances = v[5:].reshape(2, 3)[:, [[0, 1], [1, 2]]]
        params = {"weights": v[[0, 0]], "means": v[1:5].reshape(2, 2), "covariances": covariances}
        params |= {name: np.where(np.isnan(value), params[name], value) for name, value in fixed.items()}
        return params | {"weights": [params["weights"][0], 1 - params["weights"][0]]}

    def loss(v):
        try:
            return -log_likelihood(unpack(v), X) / len(X)
        except ValueError:
            return 1e3

    guess = np.r_[0.5, m_step(np.eye(2)[Z])["means"].ravel(), 1, 0, 1, 1, 0, 1]
    direct = minimize(loss, guess, method="SLSQP", bounds=[(0.1, 0.9)] + [(None, None)] * 10, tol=1e-12)
    model = em.GaussianMixture(2, fixed=fixed, start=Z).fit(X)
    assert model.log_likelihood_ == pytest.approx(-direct.fun * len(X), abs=1e-6)
    assert_params_close(model.params_, unpack(direct.x), atol=1e-4)
    assert model.n_parameters_ == 11 - n_held
    assert np.diff(model.history_).min() > -1e-9
    searched = em.GaussianMixture(2, fixed=fixed, random_state=0).fit(X)
    assert searched.log_likelihood_ > model.log_likelihood_ - 1e-6
    for name, value in fixed.items():
        assert_array_equal(np.where(np.isnan(value), nan, searched.params_[name]), value)


def test_known_labels_follow_the_textbook_steps():
    known, params = np.where(np.arange(300) % 4 == 0, 1 - Z, -1), START
    ruled_out = np.where(known[:, None] == [1, 0], -np.inf, 0)
    for _ in range(300):
        params = m_step(softmax(log_joint(params, X) + ruled_out, axis=1))
    model = em.GaussianMixture(2, random_state=0).fit(X, labels=known)
    assert_params_close(model.params_, params, atol=1e-6)
    assert model.log_likelihood_ == pytest.approx(logsumexp(log_joint(params, X) + ruled_out, axis=1).sum())
    named = em.GaussianMixture(2, random_state=0).fit(X, labels=[["a", "b", None][c] for c in known])
    assert named.label_names_ == ["a", "b"]
    assert_params_close(named.params_, model.params_)


def test_with_every_label_known_the_fit_is_discriminant_analysis():
    assert_params_close(em.GaussianMixture(2).fit(X, labels=Z).params_, m_step(np.eye(2)[Z]))


def test_hard_assignment_is_classification_em():
    params = START
    for _ in range(50):
        params = m_step(np.eye(2)[log_joint(params, X).argmax(axis=1)])
    model = em.GaussianMixture(2, assignment="hard", start=START).fit(X)
    assert model.converged_
    assert_params_close(model.params_, params)
    assert model.history_[-1] == pytest.approx(log_joint(params, X).max(axis=1).sum())
    assert model.log_likelihood_ == pytest.approx(log_likelihood(params, X))


def test_the_objective_adds_the_prior_s_density():
    prior = {"shrinkage": 2.0, "mean": [1, 1], "dof": 5, "scale": [[2, 0.5], [0.5, 1]]}
    model = em.GaussianMixture(2, prior=prior, random_state=0).fit(X)
    log_prior = sum(
        invwishart(5, prior["scale"]).logpdf(covariance) + multivariate_normal([1, 1], covariance / 2).logpdf(mean)
        for mean, covariance in zip(model.means_, model.covariances_, strict=True)
    )
    assert model.history_[-1] == pytest.approx(log_likelihood(model.params_, X) + log_prior)


def test_noise_is_uniform_on_the_bounding_box():
    data = np.r_[X, np.random.default_rng(0).uniform(-20, 20, (30, 2))]
    model = em.GaussianMixture(2, noise=True, random_state=0).fit(data)
    flat = np.log(model.params_["noise_weight"] / np.ptp(data, axis=0).prod())
    joint = np.c_[log_joint(model.params_, data), np.full(330, flat)]
    assert_allclose(model.score_samples(data), logsumexp(joint, axis=1))
    assert_allclose(model.predict_proba(data), softmax(joint, axis=1), atol=1e-12)
    assert model.predict([[1e3, 1e3]]).tolist() == [-1]
    held = em.GaussianMixture(2, noise=True, fixed={"noise_weight": 0.2}, random_state=0).fit(data)
    assert (held.params_["noise_weight"], held.weights_.sum()) == pytest.approx((0.2, 0.8))


@pytest.mark.parametrize("code", STRUCTURES)
@quick
@given(seed=st.integers(0, 10_000), d=st.integers(2, 5), prior=st.booleans())
def test_every_step_ascends_and_keeps_the_structure(code, seed, d, prior):
    data, start = blobs(150, d, 3, seed)[0], np.arange(150) % 3
    model = em.GaussianMixture(3, covariance_type=code, start=start, prior=prior, accelerate=False, tol=0, max_iter=6)
    covariances = model.fit(data).params_["covariances"]
    assert np.diff(model.history_).min() > -1e-9
    volumes = np.linalg.det(covariances) ** (1 / d)
    shapes = np.linalg.eigvalsh(covariances) / volumes[:, None]
    assert np.allclose(volumes, volumes[0], rtol=1e-9, atol=0) == (code[0] == "E")
    assert np.allclose(shapes, shapes[0]) == (code[1] != "V")
    assert np.allclose(shapes, 1) == (code[1] == "I")
    assert np.allclose(covariances @ covariances[0], covariances[0] @ covariances) == (code[2] != "V")
    assert np.allclose(covariances, covariances * np.eye(d)) == (code[2] == "I")
