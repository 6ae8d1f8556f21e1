import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import same_partition
from sklearn import cluster, mixture
from wide_data import many_groups

import emkit as em

X, LABELS = many_groups()
MEANS = np.array([X[c == LABELS].mean(axis=0) for c in range(32)])
KINDS = {
    "kmeans": lambda **known: em.KMeans(32, **known),
    "diag": lambda **known: em.GaussianMixture(32, covariance_type="diag", **known),
    "spherical": lambda **known: em.GaussianMixture(32, covariance_type="spherical", **known),
    "hard": lambda **known: em.GaussianMixture(32, covariance_type="diag", assignment="hard", **known),
}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@every_kind
@pytest.mark.parametrize(
    "data", [X, X.astype(np.float32), X + 1e9, X * 1e-90, np.asfortranarray(X), np.round(9 * X).astype(int)]
)
def test_every_planted_group_is_found_from_one_start(kind, data):
    model = kind(random_state=0).fit(data)
    assert same_partition(model.predict(data), LABELS)
    assert (model.n_starts_, model.converged_) == (1, True)
    assert model.n_passes_ < 10
    assert (np.diff(model.params_["means"][:, 0]) >= 0).all()


def test_the_columns_units_do_not_change_a_diagonal_fit():
    units = 10 ** np.linspace(-8, 8, 48)
    assert_allclose(
        KINDS["diag"](random_state=0).fit(X * units).means_ / units, MEANS[MEANS[:, 0].argsort()], atol=1e-6
    )


def test_groups_that_float32_cannot_tell_apart_get_the_usual_search():
    far = X + 1e7 * (LABELS % 2)[:, None]
    model = em.KMeans(32, random_state=0).fit(far)
    assert model.n_starts_ > 1
    assert model.inertia_ < 1.1 * ((X - MEANS[LABELS]) ** 2).sum()


def test_rare_groups_are_found_beyond_the_sample():
    data, labels = many_groups(20_000, k=30)
    data[5:8] = 300 + data[5:8]
    model = em.KMeans(31, random_state=0).fit(data)
    labels[5:8] = 30
    assert same_partition(model.labels_, labels)


@every_kind
def test_rows_without_weight_change_nothing_and_threads_change_no_bit(kind):
    data = np.r_[X, X, 50 + X[:500]]
    weights = np.r_[np.full(6000, 2), np.zeros(500)]
    one, two = (kind(random_state=0, n_jobs=n).fit(data, sample_weight=weights).params_["means"] for n in (1, 2))
    assert_array_equal(one, two)
    assert_allclose(one, MEANS[MEANS[:, 0].argsort()], atol=1e-6)


def test_overlapping_clusters_end_lower_than_scikit_learns_with_every_row_at_its_nearest_centre():
    data = many_groups(4000, k=100, apart=0.6)[0]
    model = em.KMeans(40, random_state=0).fit(data)
    distances = ((data[:, None] - model.cluster_centers_) ** 2).sum(axis=2)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum(), rel=1e-12)
    assert model.inertia_ < cluster.KMeans(40, random_state=0).fit(data).inertia_
    assert em.KMeans(40, n_init=3, random_state=0).fit(data).inertia_ <= model.inertia_ * (1 + 1e-5)


@pytest.mark.parametrize("apart", [0.5, 3])
def test_rough_steps_end_on_the_exact_likelihood(apart, tmp_path):
    data = many_groups(4000, k=60, apart=apart)[0]
    model = em.GaussianMixture(40, covariance_type="diag", random_state=0).fit(data)
    theirs = mixture.GaussianMixture(40, covariance_type="diag", random_state=0).fit(data)
    assert model.score(data) > theirs.score(data) - 0.02
    theirs.weights_, theirs.means_, theirs.precisions_cholesky_ = (
        model.weights_,
        model.means_,
        model.precisions_cholesky_,
    )
    assert model.log_likelihood_ == pytest.approx(4000 * theirs.score(data), rel=1e-12)
    assert model.history_[-1] == model.log_likelihood_
    assert_allclose(model.predict_proba(data), theirs.predict_proba(data), atol=1e-10)
    model.save(tmp_path / "model.json")
    assert_array_equal(em.load(tmp_path / "model.json").attach(data).score_samples(data), model.score_samples(data))


@pytest.mark.parametrize("structure", ["diag", "spherical"])
def test_a_number_for_tol_gives_scikit_learns_steps(structure):
    precisions = np.ones((32, 48) if structure == "diag" else 32)
    known = {"means_init": X[:32], "weights_init": np.full(32, 1 / 32), "precisions_init": precisions}
    known |= {"covariance_type": structure, "tol": 1e-4, "reg_covar": 1e-2}
    ours = em.GaussianMixture(32, accelerate=False, **known).fit(X)
    theirs = mixture.GaussianMixture(32, **known).fit(X)
    assert ours.n_iter_ == theirs.n_iter_
    assert_allclose(ours.means_, theirs.means_, atol=1e-8)
    assert_allclose(ours.covariances_, theirs.covariances_, atol=1e-8)


def test_a_model_that_has_standard_errors_is_run_to_its_maximum():
    data = many_groups(4000, d=44, k=24, apart=0.6)[0]
    assert em.GaussianMixture(24, covariance_type="spherical", random_state=0).fit(data).diagnose().verdict == "maximum"


def test_outliers_share_a_component_rather_than_collapse_several():
    data = np.r_[X, 30 * np.random.default_rng(1).normal(size=(6, 48))]
    model = em.GaussianMixture(33, covariance_type="diag", random_state=0).fit(data)
    assert len(set(model.predict(data[-6:]))) == 1
    assert model.covariances_.min() > 0.1


@every_kind
def test_a_stream_gives_the_same_groups(kind):
    assert same_partition(kind(random_state=0).fit(em.scan(X)).predict(X), LABELS)
