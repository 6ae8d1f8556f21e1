"""Plain versions of what emkit computes, and seeded data, for the tests to compare with."""

import warnings

import numpy as np
from hypothesis import settings
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import emkit as em

SCIKIT_STRUCTURES = ["full", "tied", "diag", "spherical"]
quick = settings(derandomize=True, deadline=None, max_examples=15, database=None)


def log_joint(params, X):
    components = zip(params["weights"], params["means"], params["covariances"], strict=True)
    return np.column_stack([np.log(w) + multivariate_normal(mean, cov).logpdf(X) for w, mean, cov in components])


def log_likelihood(params, X):
    return logsumexp(log_joint(params, X), axis=1).sum()


def two_clusters():
    X = np.random.default_rng(0).normal(size=(400, 2))
    X[200:, 0] += 6
    return X


def blobs(n, d, k, seed=0, apart=4.0):
    """Rows from k tilted Gaussians, and the component of each."""
    rng = np.random.default_rng(seed)
    labels, roots = rng.integers(k, size=n), np.eye(d) + rng.normal(0, 0.3 / np.sqrt(d), (k, d, d))
    means = rng.normal(size=(k, d))
    means[:, 0] = apart * np.arange(k)
    return means[labels] + np.einsum("iab,ib->ia", roots[labels], rng.normal(size=(n, d))), labels


def same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


def assert_params_close(found, expected, rtol=1e-6, atol=1e-9):
    assert set(found) == set(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=rtol, atol=atol, err_msg=name)


def conditional(x, mean, covariance):
    """A Gaussian row with its gaps filled by their conditional means, and the covariance of all its cells."""
    seen = ~np.isnan(x)
    slopes = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
    return mean + slopes @ (x - mean)[seen], covariance - slopes @ covariance[seen]


def with_gaps(X, share=0.1, seed=0):
    return np.where(np.random.default_rng(seed).random(np.shape(X)) < share, np.nan, X)


def evaluated(family, params, X, **settings):
    """A mixture that has these parameters, for data like X."""
    with warnings.catch_warnings(action="ignore", category=em.FitWarning):
        return em.Mixture(len(params["weights"]), family, start=params, max_iter=0, **settings).fit(X)
