"""Clusters: components that form one mode."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.signal import find_peaks
from scipy.stats import norm

import emkit as em


def mixture(weights, means, covariances):
    return em.GaussianMixture.from_params({"weights": weights, "means": means, "covariances": covariances})


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.floats(0.1, 0.9), st.floats(0, 8), st.floats(0.3, 3), st.integers(0, 100))
def test_two_components_are_two_clusters_if_a_grid_shows_a_valley(weight, distance, spread, seed):
    grid = np.linspace(-4, 12, 20_001)
    density = np.log(weight * norm.pdf(grid) + (1 - weight) * norm.pdf(grid, distance, spread))
    n_peaks = len(find_peaks(density, prominence=-np.log(0.8))[0])
    # Two more columns that tell nothing, and then any linear map, leave the modes as they are.
    mixing = np.random.default_rng(seed).normal(size=(3, 3)) * [1e-3, 1, 1e3]
    covariances = mixing.T @ np.array([np.eye(3), np.diag([spread**2, 1, 1])]) @ mixing
    means = np.array([[0, 0, 0], [distance, 0, 0]]) @ mixing
    assert mixture([weight, 1 - weight], means, covariances).clusters_.max() + 1 == n_peaks


def test_a_broad_component_does_not_join_two_narrow_ones():
    clusters = mixture([0.4, 0.4, 0.2], [[-3], [3], [-1]], [[[0.3]], [[0.3]], [[25]]]).clusters_
    assert clusters.tolist() == [0, 1, 0]


@pytest.fixture(scope="module")
def skewed():
    truth = np.arange(600) % 2
    X = np.exp(0.6 * np.random.default_rng(0).normal(size=(600, 2))) + 12 * truth[:, None]
    return em.GaussianMixture(5, random_state=0).fit(X), X, truth


def test_skewed_groups_are_one_cluster_each(skewed):
    model, X, truth = skewed
    assert_array_equal(model.predict_cluster(X), truth)
    assert_array_equal(model.clusters_[model.predict(X)], truth)
    assert_array_equal(model.predict_cluster(da.from_array(X, chunks=(200, 2))).compute(), truth)
    assert dict(model.summary().facts)["Clusters"] == "2"
    assert "into 2 clusters. Components that form one mode are one cluster: " in model.summary().found[0]


def test_a_saved_model_has_the_same_clusters(skewed, tmp_path):
    model, X, truth = skewed
    model.save(tmp_path / "model.json")
    assert_array_equal(em.load(tmp_path / "model.json").predict_cluster(X), truth)


@pytest.mark.parametrize(
    "model",
    [
        em.Mixture(2, "t"),
        em.Mixture(2, "gamma"),
        em.Mixture(2, "lognormal"),
        em.GaussianMixture(3, covariance_type="ppca", n_factors=1),
        em.BayesianGaussianMixture(6),
    ],
    ids=["t", "gamma", "lognormal", "factors", "bayesian"],
)
def test_other_kinds_of_component(skewed, model):
    _, X, truth = skewed
    found = model.set_params(random_state=0).fit(X).predict_cluster(X)
    assert len(set(zip(found, truth, strict=True))) == len(set(found)) == 2


def test_counts_that_vary_more_than_a_poisson_are_one_cluster():
    counts = np.random.default_rng(0).negative_binomial(8, 0.5, (1000, 1))
    assert em.Mixture(2, "poisson", random_state=0).fit(counts).clusters_.tolist() == [0, 0]


def test_classes_that_differ_in_their_categories_stay_apart():
    rng = np.random.default_rng(0)
    chances = np.where(np.arange(400) % 2, 0.85, 0.15)
    table = {f"q{j}": rng.random(400) < chances for j in range(5)} | {"x": rng.normal(size=400)}
    assert em.Mixture(2, "auto", random_state=0).fit(table).clusters_.tolist() == [0, 1]
