from decimal import Decimal, localcontext
from math import lgamma, log, pi

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import evaluated, quick, same_partition
from scipy import sparse, stats
from sklearn.metrics import adjusted_rand_score
from wide_data import documents

import emkit as em
from emkit.families.directions.normaliser import circular_variance, concentration, log_peak

FAMILY = "von_mises_fisher"


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def planted(d, concentrations, n_each, seed=0):
    rng = np.random.default_rng(seed)
    directions = unit(rng.normal(size=(len(concentrations), d)))
    each = zip(directions, concentrations, strict=True)
    rows = [stats.vonmises_fisher(*own).rvs(n_each, random_state=rng) for own in each]
    return np.concatenate(rows), np.repeat(np.arange(len(rows)), n_each)


def one(direction, kappa, X):
    return evaluated(FAMILY, {"weights": [1.0], "directions": [direction], "concentrations": [kappa]}, X)


X, LABELS = planted(3, [20, 200], 150)


@pytest.mark.parametrize("d", [2, 3, 10, 99, 102, 103, 384, 2000])
def test_the_density_is_scipys(d):
    rng = np.random.default_rng(d)
    direction = unit(rng.normal(size=d))
    rows = unit(direction + rng.normal(size=(6, d)) * np.logspace(-4, 0, 6)[:, None])
    n_finite = 0
    for kappa in [1e-3, 0.5, 7, 49.9, 50.1, 300, 2000, 1e4, 1e5]:
        with np.errstate(all="ignore"):
            expected = stats.vonmises_fisher(direction, kappa).logpdf(rows)
        found = one(direction, kappa, rows).score_samples(7 * rows)
        assert np.isfinite(found).all()
        if np.isfinite(expected).all():
            assert_allclose(found, expected, rtol=0, atol=1e-9)
            n_finite += 1
    assert n_finite >= 3


@pytest.mark.parametrize("d", [1000, 20_000])
@pytest.mark.parametrize("kappa", [0, 1, 100, 3000])
def test_where_scipy_underflows_the_constant_is_that_of_the_power_series(d, kappa):
    with localcontext(prec=40):
        term = series = Decimal(1)
        for j in range(1, 3000):
            term *= Decimal(kappa**2) / (4 * j * (d // 2 - 1 + j))
            series += term
        expected = lgamma(d / 2) - log(2) - d / 2 * log(pi) - float(series.ln()) + kappa
    assert log_peak(np.array([float(kappa)]), d)[0] == pytest.approx(expected, abs=1e-9)


@quick
@given(st.sampled_from([2, 3, 5, 40, 101, 5000]))
def test_the_concentration_inverts_the_variance(d):
    kappa = d * np.logspace(-4, 12, 200)
    assert_allclose(concentration(circular_variance(kappa, d), d), kappa, rtol=1e-9)


@pytest.mark.parametrize("kappa", [0.5, 40, 1e5])
def test_one_component_is_scipys_estimate_with_fishers_errors(kappa):
    rows = planted(3, [kappa], 500)[0]
    model = em.Mixture(1, FAMILY).fit(rows)
    direction, found = stats.vonmises_fisher.fit(rows)
    assert_allclose(model.params_["directions"][0], direction, atol=1e-10)
    assert model.params_["concentrations"][0] == pytest.approx(found, rel=1e-7)
    assert model.n_parameters_ == 3
    errors = model.standard_errors()
    cosine = 1 / np.tanh(found) - 1 / found
    slope = 1 / found**2 - 1 / np.sinh(min(found, 300)) ** 2
    assert errors["concentrations"][0] == pytest.approx((500 * slope) ** -0.5, rel=1e-3)
    assert_allclose(errors["directions"][0], np.sqrt((1 - direction**2) / (500 * found * cosine)), rtol=1e-3)


@pytest.mark.parametrize(("d", "kappa"), [(2, 1), (3, 1e9), (50, 30)])
def test_draws_are_like_scipys(d, kappa):
    direction = unit(np.arange(1.0, d + 1))
    theirs = stats.vonmises_fisher(direction, kappa).rvs(4000, random_state=0)
    ours = one(direction, kappa, theirs).sample(4000, random_state=0)[0]
    assert_allclose(np.linalg.norm(ours, axis=1), 1)
    for axis in (direction, np.eye(d)[0]):
        assert stats.ks_2samp(ours @ axis, theirs @ axis).pvalue > 0.001


@pytest.mark.parametrize(("d", "concentrations"), [(5, [4, 15, 60]), (128, np.geomspace(45, 300, 30))])
def test_it_clusters_planted_directions_at_least_as_well_as_k_means(d, concentrations):
    rows, labels = planted(d, concentrations, 150)
    lengths = np.random.default_rng(1).lognormal(size=(len(rows), 1))
    ours = em.Mixture(len(concentrations), FAMILY, random_state=0).fit_predict((rows * lengths).astype(np.float32))
    theirs = em.KMeans(len(concentrations), random_state=0).fit_predict(rows)
    assert adjusted_rand_score(labels, ours) >= adjusted_rand_score(labels, theirs) > 0.5


def test_sparse_rows_give_the_fit_of_dense_ones(tmp_path):
    counts, topics = documents()
    model = em.Mixture(6, FAMILY, random_state=0).fit(counts)
    assert same_partition(model.predict(counts), topics)
    assert_allclose(model.score_samples(counts), model.score_samples(counts.toarray()), rtol=1e-12)
    start = {"start": np.arange(600) % 2, "max_iter": 3, "tol": 0, "accelerate": False}
    ours, dense = (em.Mixture(2, FAMILY, **start).fit(rows).params_ for rows in (counts, counts.toarray()))
    for name, value in dense.items():
        assert_allclose(ours[name], value, rtol=1e-8, atol=1e-12)
    model.save(tmp_path / "model.json")
    loaded = em.load(tmp_path / "model.json")
    assert_array_equal(loaded.predict_proba(counts), model.predict_proba(counts))
    assert loaded.bic(counts) == pytest.approx(model.bic())
    assert same_partition(model.partial_fit(counts).predict_cluster(counts), topics)


def test_a_matrix_that_could_not_be_dense():
    counts, topics = documents(2000)
    wide = sparse.csr_array((counts.data, counts.indices * 25, counts.indptr), shape=(2000, 75_000))
    assert same_partition(em.Mixture(6, FAMILY, random_state=0).fit_predict(wide), topics)


def test_it_does_what_other_families_do(tmp_path):
    frame = pd.DataFrame(X, columns=list("xyz")).assign(flat=0.0)
    choice = em.select(em.Mixture(family=FAMILY, random_state=0), frame, n_components=[1, 2])
    model = choice.best_estimator_
    assert (model.columns_left_out_, model.diagnose().verdict) == ({}, "maximum")
    assert model.clusters_.tolist() == [0, 1]
    assert model.profile().shape == (6, 2)
    model.report(tmp_path / "report.html")
    assert "concentrations" in (tmp_path / "report.html").read_text(encoding="utf-8")
    streamed = em.Mixture(2, FAMILY, random_state=0).fit(em.scan(frame.to_numpy()))
    assert streamed.log_likelihood_ == pytest.approx(model.log_likelihood_)
    blanks = np.r_[frame, np.full((9, 4), np.nan)]
    assert em.Mixture(2, FAMILY, random_state=0).fit(blanks).bic() == pytest.approx(model.bic())
    assert same_partition(em.HMM(2, FAMILY, random_state=0).fit(X).predict(X), LABELS)


def test_directions_beside_another_column():
    frame = pd.DataFrame(X, columns=list("xyz")).assign(size=np.random.default_rng(0).normal(9 * LABELS))
    model = em.Mixture(2, {("x", "y", "z"): FAMILY, "size": "gaussian"}, random_state=0).fit(frame)
    assert same_partition(model.predict(frame), LABELS)
    assert model.diagnose().verdict == "maximum"


def test_a_fixed_direction_and_a_uniform_component():
    fixed = {"directions": [[1, 0, 0], [np.nan] * 3], "concentrations": [0, np.nan]}
    rows = np.r_[X[150:], unit(np.random.default_rng(0).normal(size=(50, 3)))]
    model = em.Mixture(2, FAMILY, fixed=fixed, random_state=0).fit(rows)
    assert model.n_parameters_ == 4
    assert_allclose(model.weights_, [0.25, 0.75], atol=0.02)


def test_rows_that_point_one_way_are_a_collapse():
    with pytest.warns(em.FitWarning, match="all point the same way"):
        em.Mixture(1, FAMILY).fit(np.outer([1.0, 2, 3, 5], [0.3, 0.1, 0.7]))


@pytest.mark.parametrize(
    ("rows", "known", "message"),
    [
        (np.r_[X, [[0, 0, 0]]], {}, "not all zero, but there is 0 in row 300"),
        (np.r_[X, [[1, np.nan, 0]]], {}, "wholly missing.* nan in row 300, column 1"),
        (sparse.vstack([documents()[0], sparse.csr_array((1, 3000))]), {}, "not all zero, but there is 0 in row 600"),
        (X[:, :1], {}, "at least 2 columns"),
        (X, {"noise": True}, "not for directions"),
        (X, {"start": {"directions": np.ones((2, 3))}}, "rows of length 1"),
    ],
)
def test_what_is_no_direction(rows, known, message):
    with pytest.raises(em.InputError, match=message):
        em.Mixture(2, FAMILY, **known).fit(rows)
