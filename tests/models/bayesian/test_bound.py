"""The Bayesian mixture's steps and bound, against scikit-learn and against the textbook."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from latent import STRUCTURES, assert_never_falls, blobs, with_gaps
from numpy.testing import assert_allclose
from oracles import quick
from scipy import stats
from scipy.special import multigammaln, xlogy
from sklearn import mixture

import emkit as em

X, _ = blobs(apart=2.5)
MEAN, SHRINKAGE, DOF = np.array([0.5, -1, 2]), 0.7, 4.5
SCALES = {"full": np.eye(3) + 0.4, "tied": np.eye(3) + 0.4, "diag": np.array([1, 2, 0.5]), "spherical": 1.5}
both_priors = pytest.mark.parametrize("kind", ["dirichlet_process", "dirichlet_distribution"])
each_structure = pytest.mark.parametrize("structure", STRUCTURES)


def priors(structure, kind):
    return {
        "covariance_type": structure, "weight_concentration_prior_type": kind, "weight_concentration_prior": 0.8,
        "mean_prior": MEAN, "mean_precision_prior": SHRINKAGE, "degrees_of_freedom_prior": DOF,
        "covariance_prior": SCALES[structure],
    }  # fmt: skip


@both_priors
@pytest.mark.parametrize("own_priors", [False, True])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore::emkit.FitWarning")
def test_steps_are_those_of_scikit_learn(kind, own_priors):
    common = priors("full", kind) if own_priors else {"weight_concentration_prior_type": kind}
    common |= {"n_components": 4, "reg_covar": 0, "tol": 0}
    peer = mixture.BayesianGaussianMixture(max_iter=1, warm_start=True, random_state=0, **common).fit(X)
    start = {"counts": peer.mean_precision_ - peer.mean_precision_prior_, "means": peer.means_}
    start["covariances"] = peer.covariances_
    for n_steps in range(1, 16):
        peer.fit(X)
        ours = em.BayesianGaussianMixture(max_iter=n_steps, accelerate=False, start=start, **common).fit(X)
        for name in ("weights", "means", "covariances", "precisions", "weight_concentration", "degrees_of_freedom"):
            assert_allclose(getattr(ours, f"{name}_"), getattr(peer, f"{name}_"), rtol=1e-6, err_msg=name)
        assert_allclose(ours.score_samples(X), peer.score_samples(X), rtol=1e-6)
        assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-6)


def log_evidence(x, structure):
    """Of one Gaussian under its conjugate prior."""
    (n, d), offset, scale = x.shape, x.mean(axis=0) - MEAN, SCALES[structure]
    scatter = n * np.cov(x.T, bias=True) + SHRINKAGE * n / (SHRINKAGE + n) * np.outer(offset, offset)

    def wishart(scale, scatter, n):
        before, after = np.atleast_2d(scale), np.atleast_2d(scale + scatter)
        volumes = DOF * np.linalg.slogdet(before)[1] - (DOF + n) * np.linalg.slogdet(after)[1]
        return multigammaln((DOF + n) / 2, len(after)) - multigammaln(DOF / 2, len(after)) + volumes / 2

    if structure == "diag":
        of_precision = sum(wishart(*pair, n) for pair in zip(scale, scatter.diagonal(), strict=True))
    else:
        of_precision = (
            wishart(scale, scatter.trace(), n * d) if structure == "spherical" else wishart(scale, scatter, n)
        )
    return of_precision - n * d / 2 * np.log(np.pi) + d / 2 * np.log(SHRINKAGE / (SHRINKAGE + n))


@each_structure
@quick
@given(n=st.integers(8, 200), seed=st.integers(0, 99))
def test_with_one_component_the_bound_is_the_evidence(structure, n, seed):
    x = blobs(n, seed=seed)[0]
    model = em.BayesianGaussianMixture(1, **priors(structure, "dirichlet_distribution")).fit(x)
    assert_allclose(model.lower_bound_, log_evidence(x, structure), rtol=1e-10)


def drawn_weights(model, kind, rng):
    """Their logs, and the log of the prior over the posterior at them."""
    if kind == "dirichlet_distribution":
        weights = (q := stats.dirichlet(model.weight_concentration_)).rvs(random_state=rng)[0]
        return np.log(weights), stats.dirichlet.logpdf(weights, [0.8] * 3) - q.logpdf(weights)
    sticks = (q := stats.beta(*model.weight_concentration_)).rvs(random_state=rng)
    logs = np.log(sticks) + np.r_[0, np.log1p(-sticks[:-1]).cumsum()]
    return logs, np.sum(stats.beta.logpdf(sticks, 1, 0.8) - q.logpdf(sticks))


def drawn_precision(structure, dof, covariance, rng):
    if structure in ("full", "tied"):
        precision = (q := stats.wishart(dof, np.linalg.inv(dof * covariance))).rvs(random_state=rng)
        return precision, stats.wishart.logpdf(precision, DOF, np.linalg.inv(SCALES[structure])) - q.logpdf(precision)
    values = (q := stats.gamma(dof / 2, scale=2 / (dof * covariance))).rvs(random_state=rng)
    ratios = stats.gamma.logpdf(values, DOF / 2, scale=2 / SCALES[structure]) - q.logpdf(values)
    return np.eye(3) * values, np.sum(ratios)


@both_priors
@each_structure
def test_the_whole_bound_by_monte_carlo(structure, kind):
    """At a fixed point, E log p(x, z, theta) / q(z, theta) over z is the same for every theta: one draw is exact."""
    x, labels = blobs(apart=4)
    model = em.BayesianGaussianMixture(3, start=labels, **priors(structure, kind)).fit(x)
    shares, rng, normal = model.predict_proba(x), np.random.default_rng(0), stats.multivariate_normal
    assert -xlogy(shares, shares).sum() > 0.5
    pairs = [(model.degrees_of_freedom_, model.covariances_)]
    pairs = pairs if structure == "tied" else list(zip(*pairs[0], strict=True))
    for _ in range(3):
        log_weights, total = drawn_weights(model, kind, rng)
        precisions, ratios = zip(*(drawn_precision(structure, *pair, rng) for pair in pairs), strict=True)
        for c in range(3):
            covariance = np.linalg.inv(precisions[c % len(pairs)])
            mean = (q := normal(model.means_[c], covariance / model.mean_precision_[c])).rvs(random_state=rng)
            total += normal.logpdf(mean, MEAN, covariance / SHRINKAGE) - q.logpdf(mean)
            total += shares[:, c] @ (log_weights[c] + normal.logpdf(x, mean, covariance))
        assert_allclose(model.lower_bound_, total + sum(ratios) - xlogy(shares, shares).sum(), atol=1e-3, rtol=0)


@each_structure
@quick
@given(seed=st.integers(0, 99), gaps=st.booleans(), accelerate=st.booleans(), sticks=st.booleans())
def test_the_bound_never_falls(structure, seed, gaps, accelerate, sticks):
    settings = priors(structure, "dirichlet_process" if sticks else "dirichlet_distribution")
    start = np.random.default_rng(seed).permutation(len(X)) % 4
    model = em.BayesianGaussianMixture(4, start=start, accelerate=accelerate, tol=1e-5, **settings)
    assert model.fit(with_gaps(X) if gaps else X).converged_
    assert_never_falls(model.history_)
