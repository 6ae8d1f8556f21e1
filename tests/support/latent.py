"""Planted data for the variational mixture, topic models and factor analysis."""

import pickle

import numpy as np
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import emkit as em

STRUCTURES = ["full", "tied", "diag", "spherical"]


def blobs(n=150, d=3, apart=5.0, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.repeat([0, 1, 2], [n - n // 3 - n // 5, n // 3, n // 5])
    return rng.normal(size=(n, d)) @ (np.eye(d) + 0.2) + apart * np.eye(3, d)[labels], labels


def with_gaps(X, share=0.1):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def corpus(n=60, n_terms=30, k=3, length=40, seed=0):
    """Sparse counts, and the topics that they come from."""
    rng = np.random.default_rng(seed)
    topics = rng.dirichlet(np.full(n_terms, 0.1), k)
    return sparse.csr_array(rng.multinomial(length, rng.dirichlet(np.full(k, 0.2), n) @ topics)), topics


LOADINGS = np.array([[0.9, 0.1], [0.8, 0.2], [0.7, 0], [0.1, 0.8], [0, 0.7], [0.3, 0.9]])


def marks(n=300, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 2)) @ LOADINGS.T + rng.normal(size=(n, 6)) * np.linspace(0.5, 0.7, 6) + np.arange(6)


def assert_never_falls(history):
    assert np.diff(history).min(initial=0) >= -1e-10 * abs(history[-1])


def assert_copies_agree(model, X, folder):
    """After saving, pickling and cloning."""
    model.save(folder / "model.json")
    for other in (em.load(folder / "model.json"), pickle.loads(pickle.dumps(model)), clone(model).fit(X)):
        assert type(other) is type(model)
        assert_array_equal(other.score_samples(X), model.score_samples(X))
        assert_array_equal(other.history_, model.history_)
        assert str(other.summary()).splitlines()[0] == str(model.summary()).splitlines()[0]


def failed_checks(estimator):
    """Weights and repeated rows give different random starts, so those checks are exempt."""
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    return {name: why for name, why in failed.items() if "sample_weight_equivalence" not in name}
