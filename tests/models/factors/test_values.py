"""Factor analysis against SciPy, statsmodels, R and numerical derivatives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from latent import assert_never_falls, marks, with_gaps
from numpy.testing import assert_allclose
from oracles import quick
from scipy.stats import multivariate_normal
from statsmodels.multivariate.factor_rotation import rotate_factors
from statsmodels.tools.numdiff import approx_hess

import emkit as em

X = marks()


def log_densities(x, mean, covariance):
    found, known = np.zeros(len(x)), ~np.isnan(x)
    for seen in np.unique(known[known.any(axis=1)], axis=0):
        at = (known == seen).all(axis=1)
        found[at] = multivariate_normal.logpdf(x[at][:, seen], mean[seen], covariance[np.ix_(seen, seen)])
    return found


@pytest.mark.parametrize(("name", "noise"), [("holzinger_factor_q3", "diagonal"), ("holzinger_ppca_q3", "isotropic")])
def test_reference(name, noise, reference):
    case, model = reference.case(name), em.FactorAnalysis(3, noise=noise).fit(reference.frame(name))
    assert_allclose(model.log_likelihood_, case["log_likelihood"], atol=1e-3, rtol=0)
    assert (model.n_parameters_, model.diagnose().verdict) == (case["n_parameters"], "maximum")
    loadings = np.array(case["parameters"]["loadings"])
    assert_allclose(model.loadings_ @ model.components_, loadings @ loadings.T, atol=1e-3)


@quick
@given(q=st.integers(1, 2), noise=st.sampled_from(["diagonal", "isotropic"]), share=st.sampled_from([0, 0.05, 0.2]))
def test_densities_and_scores(q, noise, share):
    model = em.FactorAnalysis(q, noise=noise).fit(x := with_gaps(X, share))
    covariance = model.loadings_ @ model.loadings_.T + np.diag(model.noise_variance_)
    expected = log_densities(x, model.mean_, covariance)
    assert_allclose(model.score_samples(x), expected, atol=1e-10)
    assert_allclose(model.log_likelihood_, expected.sum())
    assert_allclose(model.get_precision() @ covariance, np.eye(6), atol=1e-10)
    assert_never_falls(model.history_)
    for row, factors, filled in zip(x[:20], model.transform(x), model.impute(x), strict=False):
        seen = ~np.isnan(row)
        solved = np.linalg.solve(covariance[np.ix_(seen, seen)], (row - model.mean_)[seen])
        assert_allclose(factors, solved @ model.loadings_[seen], atol=1e-10)
        assert_allclose(filled, model.mean_ + solved @ covariance[seen], atol=1e-10)


@pytest.mark.parametrize("gaps", [False, True])
def test_errors_of_the_noise_variances(gaps):
    x = X.copy()
    x[: 60 * gaps, 1] = np.nan
    model = em.FactorAnalysis(2).fit(x)
    triangular = np.linalg.qr(model.components_)[1]  # Its one zero stops the rotation.

    def log_likelihood(z):
        loadings = np.insert(z[12:], 6, 0).reshape(2, 6)
        return log_densities(x, z[6:12], loadings.T @ loadings + np.diag(z[:6])).sum()

    hessian = approx_hess(np.r_[model.noise_variance_, model.mean_, np.delete(triangular, 6)], log_likelihood)
    errors, found = np.sqrt(np.linalg.inv(-hessian).diagonal()), model.standard_errors()
    assert_allclose(np.r_[found["noise_variances"], found["means"]], errors[:12], rtol=1e-3)


@pytest.mark.parametrize("rotation", ["varimax", "quartimax"])
def test_rotations(rotation):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3)) @ (np.tile(np.eye(3), 3) + rng.normal(0, 0.3, (3, 9))) + rng.normal(0, 0.6, (500, 9))
    plain, found = (em.FactorAnalysis(3, rotation=own).fit(x).loadings_ for own in (None, rotation))
    lengths = np.linalg.norm(plain, axis=1, keepdims=True)
    expected = rotate_factors(plain / lengths, rotation, tol=1e-7)[0] * lengths
    turn = np.linalg.lstsq(expected, found)[0]
    assert_allclose(expected @ turn.round(), found, atol=1e-5)  # The same but for order and signs.
    units = 10.0 ** np.arange(-20, 25, 5)
    assert_allclose(em.FactorAnalysis(3, rotation=rotation).fit(x * units).loadings_ / units[:, None], found, atol=1e-5)
