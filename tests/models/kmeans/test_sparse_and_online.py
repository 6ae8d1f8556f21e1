import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import blobs, same_partition
from scipy import sparse
from sklearn import cluster
from wide_data import documents

import emkit as em

X, TOPICS = documents()
WEIGHTS = np.random.default_rng(1).integers(4, size=600)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_from_the_same_centres_it_takes_scikit_learns_steps(weights):
    narrow = sparse.csr_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
    ours, theirs = (
        kind(5, init=X[:5].toarray(), n_init=1, tol=1e-4).fit(narrow, sample_weight=weights)
        for kind in (em.KMeans, cluster.KMeans)
    )
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert_allclose(ours.transform(X), theirs.transform(narrow))
    assert ours.inertia_ == pytest.approx(theirs.inertia_) == -ours.score(X, sample_weight=weights)


@pytest.mark.parametrize("form", [X, X.tocoo(), sparse.csc_matrix(X), X.tolil(), X.astype("f4"), X > 0, X * 1e100])
def test_the_topics_are_found_in_any_format(form):
    model = em.KMeans(6, random_state=0).fit(form)
    assert same_partition(model.labels_, TOPICS)
    assert_array_equal(model.predict(form.toarray()), model.labels_)


def test_repeated_cells_add_up_and_the_callers_matrix_is_left_alone():
    halves = sparse.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), X.indptr * 2), X.shape)
    assert em.KMeans(6, random_state=0).fit(halves).inertia_ == pytest.approx(
        em.KMeans(6, random_state=0).fit(X).inertia_
    )
    assert halves.nnz == 2 * X.nnz


def test_a_matrix_that_could_not_be_dense_is_fitted_and_saved(tmp_path):
    wide = sparse.csr_array((X.data, X.indices * 100, X.indptr), shape=(600, 300_000))
    model = em.KMeans(6, random_state=0).fit(wide, sample_weight=WEIGHTS)
    assert same_partition(model.labels_, TOPICS)
    model.save(tmp_path / "model.json")
    assert_array_equal(em.load(tmp_path / "model.json").predict(wide), model.labels_)


def test_other_starts_and_one_cluster():
    assert_array_equal(em.KMeans(6, start=TOPICS).fit(X).labels_, TOPICS)
    assert same_partition(em.KMeans(6, init="random", n_init=2, random_state=0).fit(X).labels_, TOPICS)
    assert_allclose(em.KMeans(1).fit(X).cluster_centers_[0], X.mean(axis=0), atol=1e-12)
    fixed = np.full((6, 3000), np.nan)
    fixed[:, 0] = 0.01
    assert (em.KMeans(6, fixed={"means": fixed}, random_state=0).fit(X).cluster_centers_[:, 0] == 0.01).all()


def test_too_few_different_rows_are_reported():
    with pytest.warns(em.FitWarning, match="3 different rows for 5 clusters"):
        assert em.KMeans(5, random_state=0).fit(X[np.arange(600) % 3]).inertia_ == 0
    with pytest.warns(em.FitWarning, match="1 different rows"):
        assert em.KMeans(2).fit(sparse.csr_array(X.shape)).inertia_ == 0


@pytest.mark.parametrize("wrong", [np.nan, np.inf])
def test_a_bad_cell_is_named(wrong):
    spoilt = X.tolil()
    spoilt[17, 2999] = wrong
    with pytest.raises(em.InputError, match="row 17, column 2999"):
        em.KMeans(2).fit(spoilt)
    with pytest.raises(em.InputError, match="missing_values"):
        em.KMeans(2, missing_values=[9]).fit(X)


def test_partial_fit_keeps_each_centre_at_the_mean_of_its_rows(tmp_path):
    rows, labels = blobs(3000, 3, 4, apart=20)
    weights = np.random.default_rng(1).random(3000)
    model = em.KMeans(4, random_state=0).fit(rows[:1000], sample_weight=weights[:1000])
    model.save(tmp_path / "model.json")
    expected = [np.average(rows[labels == c], axis=0, weights=weights[labels == c]) for c in range(4)]
    for own in (model, em.load(tmp_path / "model.json")):
        for batch in (slice(1000, 1001), slice(1001, 2000), slice(2000, 3000)):
            own.partial_fit(rows[batch], sample_weight=weights[batch])
        assert_allclose(own.cluster_centers_, expected, atol=1e-10)
        assert_array_equal(own.labels_, labels[batch])
        assert own.inertia_ == pytest.approx(-own.score(rows[batch], sample_weight=weights[batch]))
    model.save(tmp_path / "model.json")
    assert_array_equal(em.load(tmp_path / "model.json").cluster_centers_, model.cluster_centers_)


def test_partial_fit_outgrows_a_first_batch_that_lacks_a_cluster():
    rows, topics = documents(3000)
    model = em.KMeans(6, random_state=0).partial_fit(rows[np.flatnonzero(topics[:100] < 3)])
    for first in range(0, 3000, 500):
        model.partial_fit(rows[first : first + 500])
    assert same_partition(model.predict(rows), topics)


@pytest.mark.parametrize("model", [em.KMeans(5), em.Mixture(5, "von_mises_fisher")], ids=repr)
def test_a_sparse_fit_has_a_report_and_plots_dense_rows(model, tmp_path):
    model.set_params(random_state=0).fit(X).report(tmp_path / "r.html")
    assert "600 rows" in (tmp_path / "r.html").read_text(encoding="utf-8")
    with pytest.raises(em.InputError, match="needs dense rows"):
        model.plot()
    assert model.plot(X.tocsr()[:50].toarray(), columns=[0, 1]).lines
