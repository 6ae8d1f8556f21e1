"""Inputs that commonly defeat EM, all under default settings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from oracles import SCIKIT_STRUCTURES, assert_params_close, blobs, quick, same_partition, two_clusters

import emkit as em

X = two_clusters()
WITH_OUTLIER = np.r_[X, [[1e4, 1e4]]]
structures = pytest.mark.parametrize("structure", SCIKIT_STRUCTURES)
own_variances = pytest.mark.parametrize("structure", ["full", "diag", "spherical"])
seeds = pytest.mark.parametrize("seed", range(3))


def fit(data, structure="full", seed=0, k=2, weights=None, **settings):
    data = np.reshape(data, (len(data), -1))
    return em.GaussianMixture(k, covariance_type=structure, random_state=seed, **settings).fit(data, None, weights)


def overlapping():
    rng = default_rng(3)
    shifted = rng.random(5000) < 0.2
    return rng.normal(size=5000) + 2 * shifted


@seeds
def test_known_values(seed):
    assert fit(X, "full", seed).log_likelihood_ == pytest.approx(-1405.7405, abs=1e-4)
    assert fit(X, "diag", seed).log_likelihood_ == pytest.approx(-1406.1464, abs=1e-4)
    assert fit(X * 1e-6, "full", seed).log_likelihood_ == pytest.approx(9646.668, abs=1e-3)
    assert fit(X * [1, 1e4], "full", seed).log_likelihood_ == pytest.approx(-5089.877, abs=1e-3)


@structures
@seeds
def test_units_move_only_the_jacobian(structure, seed):
    plain = fit(X, structure, seed)
    for scale in [[1e-6] * 2, [1e100] * 2, [1e-100] * 2] + [[1, 1e4], [1e-8, 1e8]] * (structure != "spherical"):
        scaled = fit(X * scale, structure, seed)
        assert_array_equal(scaled.predict(X * scale), plain.predict(X))
        assert scaled.log_likelihood_ + 400 * np.log(scale).sum() == pytest.approx(plain.log_likelihood_, abs=1e-6)


@structures
@seeds
@pytest.mark.parametrize("shifted", [X + 1e9, (X + 1000).astype("f4")], ids=["1e9", "float32"])
def test_offsets(structure, seed, shifted):
    plain, model = fit(X, structure, seed), fit(shifted, structure, seed)
    assert model.converged_
    assert_array_equal(model.predict(shifted), plain.predict(X))
    assert_allclose(model.covariances_, plain.covariances_, atol=1e-4)
    assert model.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=2e-3)


@own_variances
@seeds
def test_slow_convergence_is_followed_to_the_end(structure, seed):
    model = fit(overlapping(), structure, seed)
    assert model.weights_.min() == pytest.approx(0.2951, abs=1e-4)
    assert model.log_likelihood_ == pytest.approx(-8288.5652, abs=1e-4)


@structures
@seeds
def test_the_cap_is_not_convergence(structure, seed):
    with pytest.warns(em.FitWarning, match="max_iter"):
        model = fit(overlapping(), structure, seed, max_iter=2)
    assert (model.converged_, model.n_iter_, model.stop_reason_) == (False, 2, em.StopReason.MAX_ITER)


@own_variances
@seeds
def test_small_or_narrow_is_not_degenerate(structure, seed):
    rng = default_rng(4)
    small = np.r_[rng.normal(size=970), rng.normal(10, 1, 30)]
    assert fit(small, structure, seed).log_likelihood_ == pytest.approx(-1567.794, abs=1e-3)
    rng = default_rng(5)
    narrow = np.r_[rng.normal(size=500), rng.normal(1, 1e-4, 500)]
    assert fit(narrow, structure, seed).log_likelihood_ == pytest.approx(2500.558, abs=1e-3)


@structures
@pytest.mark.parametrize("seed", range(2))
def test_rounded_data_have_one_component(structure, seed):
    rounded = np.round(default_rng(2).normal(0, 1.5, (500, 1)))
    model = em.GaussianMixture(covariance_type=structure, random_state=seed)
    assert em.select(model, rounded, n_components=range(1, 11)).best_params_ == {"n_components": 1}


@pytest.mark.parametrize("structure", ["tied", "full"])
@pytest.mark.parametrize("sd", [0.5, 0.8, 1.2, 2.5])
def test_no_coarseness_of_rounding_makes_components(structure, sd):
    rounded = np.round(default_rng(7).normal(0, sd, (300, 1)))
    model = em.GaussianMixture(covariance_type=structure, random_state=0)
    assert em.select(model, rounded, n_components=[1, 2, 3, 5, 7, 12]).best_params_ == {"n_components": 1}


@structures
def test_a_column_that_seldom_leaves_one_value_has_not_collapsed(structure):
    flagged = np.c_[X, np.arange(400) % 50 == 0]
    assert same_partition(fit(flagged, structure).predict(flagged), fit(X, structure).predict(X))


@pytest.mark.parametrize("k", [1, 2])
def test_indicators_whose_sum_hardly_varies_have_not_collapsed(k):
    coded = np.c_[X, np.eye(5)[np.arange(400) % 5, 1:]]
    verdict = fit(coded, "tied", k=k, start=np.arange(400) * k // 400).diagnose().verdict
    assert verdict == ("maximum" if k == 1 else "boundary")  # The sum is held at the variance of its rounding.


@structures
@seeds
def test_an_outlier_is_named_and_noise_absorbs_it(structure, seed):
    with pytest.warns(em.FitWarning, match="row 400"):
        assert fit(WITH_OUTLIER, structure, seed).diagnose().verdict != "maximum"
    labels = fit(WITH_OUTLIER, structure, seed, noise=True).predict(WITH_OUTLIER)
    assert_array_equal(labels, [*fit(X, structure).predict(X), -1])


@structures
@seeds
@pytest.mark.filterwarnings("ignore:.*boundary.*holds row 400")  # Under "tied" a third component may take the row.
def test_selection_recovers_the_clusters_beside_an_outlier(structure, seed):
    model = em.GaussianMixture(covariance_type=structure, random_state=seed)
    best = em.select(model, WITH_OUTLIER, n_components=range(1, 5)).best_estimator_
    assert same_partition(best.predict(X), fit(X, structure).predict(X))


@structures
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    ("extra", "reason"), [(np.full(400, 0.1), "constant"), (X.sum(1), "a linear function of 0, 1")]
)
def test_a_redundant_column_is_named_and_changes_nothing(structure, scale, extra, reason):
    wider, plain = np.c_[X, extra] * scale, fit(X * scale, structure)
    with pytest.warns(em.DataWarning, match=f"Column 2 is {reason}"):
        model = fit(wider, structure)
    assert_array_equal(model.predict(wider), plain.predict(X * scale))
    assert (model.bic(), model.n_parameters_) == pytest.approx((plain.bic(), plain.n_parameters_))
    assert_allclose(model.weights_ @ model.means_, wider.mean(axis=0), rtol=1e-6)
    assert model.sample(3)[0].shape == (3, 3)


def test_too_few_rows_get_the_counts_and_advice_that_works():
    wide = default_rng(0).normal(size=(30, 50))
    with pytest.raises(em.InputError, match=r"50 columns.*102.*have 30.*'diag'.*prior=True"):
        fit(wide)
    assert fit(wide, "diag").converged_
    assert fit(wide, prior=True).converged_


@structures
def test_more_components_than_different_rows(structure):
    with pytest.raises(em.InputError, match=r"5 components.*have 4"):
        fit(np.tile(X[:4], (20, 1)), structure, k=5)


@structures
@seeds
def test_weights_are_repeated_rows(structure, seed):
    times = np.tile([1, 3], 200)
    weighted, repeated = fit(X, structure, seed, weights=times), fit(X.repeat(times, axis=0), structure, seed)
    assert_params_close(weighted.params_, repeated.params_, atol=1e-6)
    assert_params_close(weighted.standard_errors(), repeated.standard_errors(), rtol=1e-4)
    for criterion in ("bic", "aic", "icl"):
        assert getattr(weighted, criterion)() == pytest.approx(getattr(repeated, criterion)())
    assert weighted.bic(X, times) == pytest.approx(repeated.bic())


@structures
def test_rows_without_weight_have_no_say(structure):
    model = fit(WITH_OUTLIER, structure, weights=np.r_[np.ones(400), 0])
    assert_params_close(model.params_, fit(X, structure).params_, atol=1e-6)


@structures
def test_samples_are_fresh_shuffled_and_of_the_model(structure):
    model = fit(X, structure)
    assert len({model.sample(1)[0].tobytes() for _ in range(100)}) == 100
    rows, labels = model.sample(40_000, random_state=1)
    assert_array_equal(rows, model.sample(40_000, random_state=1)[0])
    assert np.mean(np.diff(labels) != 0) == pytest.approx(0.5, abs=0.02)
    for c in range(2):
        assert_allclose(rows[labels == c].mean(axis=0), model.means_[c], atol=0.04)
        assert_allclose(np.cov(rows[labels == c].T), model.params_["covariances"][c], atol=0.04)


@pytest.mark.parametrize("structure", ["VVV", "EEE", "VVI", "EEI", "VEI", "EVI", "VEE", "EVV"])
@pytest.mark.parametrize("k", [3, 5])
def test_units_change_no_default_labels_on_a_hard_problem(reference, structure, k):
    iris = reference.frame("iris_VVV_k3").to_numpy()
    moved = iris * [1e-3, 7, 1e4, 1] + [5, -1e3, 0, 1e4]
    assert_array_equal(fit(moved, structure, k=k).predict(moved), fit(iris, structure, k=k).predict(iris))


@quick
@given(seed=st.integers(0, 10_000), structure=st.sampled_from(["full", "tied"]))
def test_linear_maps_keep_the_partition(seed, structure):
    rng, (data, labels) = default_rng(seed), blobs(300, 3, 3, seed, apart=3)
    A, b = rng.normal(size=(3, 3)) * 10.0 ** rng.integers(-3, 4, 3), rng.normal(0, 100, 3)
    start = fit(data, structure, k=3, start=labels, max_iter=0).params_
    mapped = start | {"means": start["means"] @ A + b, "covariances": A.T @ start["covariances"] @ A}
    plain, other = fit(data, structure, k=3, start=start), fit(data @ A + b, structure, k=3, start=mapped)
    assert_array_equal(other.predict(data @ A + b), plain.predict(data))
    assert other.log_likelihood_ + 300 * np.linalg.slogdet(A)[1] == pytest.approx(plain.log_likelihood_, abs=1e-5)


@seeds
@pytest.mark.parametrize("kind", [em.GaussianMixture, em.KMeans])
def test_a_rare_distant_cluster_in_large_data_is_found(kind, seed):
    rng = default_rng(seed)
    data = rng.permutation(np.r_[blobs(200_000, 2, 3, seed, apart=8)[0], rng.normal(300, 1, (20, 2))])
    assert np.bincount(kind(4, random_state=seed).fit(data).predict(data))[3] == 20


@pytest.mark.filterwarnings("ignore::emkit.FitWarning")
def test_axes_that_too_few_rows_leave_open_do_not_keep_a_fit_going():
    wide = np.random.default_rng(1).normal(size=(200, 30))
    labels = np.repeat(np.arange(7), [24, 31, 31, 27, 28, 28, 31])
    model = em.GaussianMixture(7, covariance_type="EEV", start=labels, max_iter=500).fit(wide)
    assert model.converged_
    assert np.ptp(model.history_[-20:]) < 1e-7


def test_noise_earns_nothing_from_rounding():
    rounded = np.round(default_rng(2).normal(0, 1.5, (500, 1)))
    assert em.select(em.GaussianMixture(random_state=0), rounded, noise=[False, True]).best_params_ == {"noise": False}
