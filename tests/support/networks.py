"""Data whose structure is curved or known, for the models with a network."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

WEIGHTS = np.array([0.5, 0.3, 0.2])
MEANS = np.array([[0.0, 0.0], [1.5, 1.0], [-0.7, 1.8]])
COVARIANCES = np.array([[[1, 0.8], [0.8, 1]], [[0.3, 0], [0, 2]], [[0.2, -0.1], [-0.1, 0.1]]]) / 10


def mixture(n, seed=0):
    rng = np.random.default_rng(seed)
    which = rng.choice(3, n, p=WEIGHTS)
    return MEANS[which] + np.matvec(np.linalg.cholesky(COVARIANCES)[which], rng.normal(size=(n, 2)))


def mixture_log_density(X, columns=(0, 1)):
    at = list(columns)
    parts = [
        multivariate_normal(m[at], c[np.ix_(at, at)]).logpdf(X[:, at]) for m, c in zip(MEANS, COVARIANCES, strict=True)
    ]
    return logsumexp(parts, axis=0, b=WEIGHTS[:, None])


def arc(n, seed=0):
    """One latent number, seen through four curves."""
    rng = np.random.default_rng(seed)
    t = rng.uniform(-1.7, 1.7, n)
    return np.c_[t, t**2, np.sin(2 * t), t**3 / 2] + 0.1 * rng.normal(size=(n, 4))


def imputation_error(model, X, holed):
    return np.sqrt(np.mean((model.impute(holed) - X)[np.isnan(holed)] ** 2))
