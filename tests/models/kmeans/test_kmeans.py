import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, quick, same_partition
from sklearn import cluster

import emkit as em

X = blobs(600, 3, 4, apart=2)[0]


def assert_follows_scikit_learn(data, centres, weights=None, **settings):
    ours, theirs = (
        kind(len(centres), init=centres, n_init=1, **settings).fit(data, sample_weight=weights)
        for kind in (em.KMeans, cluster.KMeans)
    )
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert_allclose(ours.transform(data), theirs.transform(data), atol=1e-6)
    assert ours.score(data, sample_weight=weights) == pytest.approx(theirs.score(data, sample_weight=weights))


@pytest.mark.filterwarnings("ignore:.*max_iter:emkit.FitWarning")
@pytest.mark.parametrize("max_iter", [1, 2, 5, 300])
@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
@quick
@given(seed=st.integers(0, 10_000), d=st.integers(1, 12), k=st.integers(1, 9), weighted=st.booleans())
def test_the_same_steps_as_scikit_learn(max_iter, tol, seed, d, k, weighted):
    data, weights = blobs(300, d, 3, seed)[0], np.random.default_rng(seed).exponential(size=300) if weighted else None
    assert_follows_scikit_learn(data, data[:k], weights, max_iter=max_iter, tol=tol)


@pytest.mark.parametrize("n_empty", [1, 3])
@pytest.mark.parametrize("weights", [None, np.tile([1, 2.5, 4], 200)], ids=["plain", "weighted"])
def test_empty_clusters_are_refilled_as_in_scikit_learn(n_empty, weights):
    assert_follows_scikit_learn(X, np.r_[X[:3], 1e3 + X[:n_empty]], weights, tol=1e-4, max_iter=300)


def test_soft_em_tends_to_k_means_as_the_variance_vanishes():
    limit = em.KMeans(4, init=X[:4]).fit(X)

    def gap(variance):
        fixed = {"weights": np.full(4, 0.25), "covariances": np.full(4, variance)}
        soft = em.GaussianMixture(4, covariance_type="EII", start={"means": X[:4]}, fixed=fixed, accelerate=False)
        return np.abs(soft.fit(X).means_ - limit.cluster_centers_).max()

    assert gap(1) > gap(0.05) > 1e-10 > gap(1e-6)


def test_it_is_hard_assignment_with_equal_weights_and_one_variance():
    start, fixed = {"means": X[:4], "covariances": np.ones(4)}, {"weights": np.full(4, 0.25)}
    hard = em.GaussianMixture(4, covariance_type="EII", assignment="hard", start=start, fixed=fixed).fit(X)
    assert_allclose(hard.means_, em.KMeans(4, init=X[:4]).fit(X).cluster_centers_)


@pytest.mark.parametrize("k", [3, 8])
def test_the_default_is_no_worse_than_scikit_learn_s(faithful, k):
    for data in (X, faithful):
        rival = np.median([cluster.KMeans(k, random_state=seed).fit(data).inertia_ for seed in range(5)])
        assert em.KMeans(k, random_state=0).fit(data).inertia_ <= rival * (1 + 1e-12)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_and_offsets(scale, shift):
    moved, plain = (em.KMeans(4, random_state=0).fit(data) for data in (X * scale + shift, X))
    assert_array_equal(moved.labels_, plain.labels_)
    assert moved.inertia_ / scale**2 == pytest.approx(plain.inertia_)


@pytest.mark.parametrize(
    "init", ["k-means++", "random", lambda data, k, state: data[state.choice(len(data), k, False)]]
)
def test_each_init(init):
    data, truth = blobs(200, 2, 2, apart=30)
    assert same_partition(em.KMeans(2, init=init, random_state=0).fit_predict(data), truth)


def test_fixed_centres_stay():
    model = em.KMeans(2, fixed={"means": [[0, 0, np.nan], [np.nan] * 3]}, random_state=0).fit(X)
    own, other = (X[model.labels_ == c].mean(axis=0) for c in range(2))
    assert_allclose(model.cluster_centers_, [[0, 0, own[2]], other])


def test_frames_out(faithful):
    model = em.KMeans(n_components=2, random_state=0).set_output(transform="pandas")
    assert model.fit_transform(faithful).columns.tolist() == ["kmeans0", "kmeans1"]
    assert "k-means: 2 clusters" in str(model.summary())
    with pytest.raises(em.InferenceError, match="no likelihood"):
        model.standard_errors()


def test_too_few_different_rows():
    with pytest.warns(em.FitWarning, match="2 different rows for 3"):
        assert em.KMeans(3, random_state=0).fit(np.tile(X[:2], (5, 1))).inertia_ < 1e-20
    with pytest.raises(em.InputError, match="n_samples=2"):
        em.KMeans(3).fit(X[:2])


@pytest.mark.parametrize(
    ("name", "value"),
    [("n_clusters", 0), ("init", "x"), ("init", X[:3]), ("algorithm", "x"), ("start", "x")],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(em.InputError, match=name):
        em.KMeans(**{"n_clusters": 2, name: value}).fit(X)
