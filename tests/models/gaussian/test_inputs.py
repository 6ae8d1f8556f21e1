"""What is accepted as data, and what is said about bad data and bad settings."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_params_close, blobs, two_clusters
from scipy import sparse

import emkit as em

X = two_clusters()
kinds = pytest.mark.parametrize("kind", [em.GaussianMixture, em.KMeans])


def with_cell(value, dtype=float):
    frame = pd.DataFrame(X, columns=["a", "b"]).astype({"b": dtype})
    frame.loc[17, "b"] = value
    return frame


@kinds
@pytest.mark.parametrize("d", [2, 9])
def test_types_and_layouts_give_one_fit_and_are_left_unchanged(kind, d):
    data, weights = np.round(100 * blobs(300, d, 2)[0]), np.tile([1.0, 2.0], 150)
    expected = kind(2, random_state=0).fit(data, sample_weight=weights)
    weights.flags.writeable = False
    forms = [data.astype(dtype) for dtype in ("f8", "f4", "i2", "i8", ">f8", object)]
    for form in [*forms, np.asfortranarray(data), data.repeat(2, axis=1)[:, ::2]]:
        form.flags.writeable = False
        model = kind(2, random_state=0).fit(form, sample_weight=weights)
        assert_params_close(model.params_, expected.params_)
        assert_array_equal(model.predict(form), expected.predict(data.tolist()))
        assert_array_equal(form, data)


@kinds
def test_the_model_shares_no_array_with_its_caller(kind):
    data, means = X.copy(), X[[0, -1]]
    model = kind(2, start={"means": means}, max_iter=0).fit(data)
    assert_array_equal(data, X)
    means[:], model.params_["means"][:] = 0, 0
    assert_array_equal(model.params_["means"], X[[0, -1]])


def test_arrays_that_are_reused_after_the_fit_change_no_inference():
    data, weights = X.copy(), np.tile([1.0, 3.0], 200)
    model, twin = (em.GaussianMixture(2, random_state=0).fit(data, sample_weight=weights) for _ in range(2))
    expected = twin.icl(), twin.standard_errors()
    data[:], weights[:] = 0, 1
    assert model.icl() == expected[0]
    assert_params_close(model.standard_errors(), expected[1])


def test_large_float32_data_are_not_copied():
    data = np.random.default_rng(0).standard_normal((4_000_000, 4), "f4")
    data[::2] += 8
    em.GaussianMixture(2, random_state=0).fit(data[:100_000])  # Loads the kernels.
    tracemalloc.start()
    em.GaussianMixture(2, random_state=0, n_jobs=1).fit(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < data.nbytes / 2


@kinds
@pytest.mark.parametrize("fitted_on", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame])
def test_columns_match_by_name(kind, fitted_on, frame):
    model = kind(2, random_state=0).fit(fitted_on({"a": X[:, 0], "b": X[:, 1]}))
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert_array_equal(model.predict(frame({"note": ["x"] * 400, "b": X[:, 1], "a": X[:, 0]})), model.predict(X))
    with pytest.raises(em.InputError, match=r"\['b'\]"):
        model.predict(frame({"a": X[:, 0], "c": X[:, 1]}))


def test_a_series_is_one_named_column(faithful):
    model = em.GaussianMixture(2, random_state=0).fit(faithful["waiting"])
    assert_allclose(model.score_samples(faithful).sum(), model.log_likelihood_)


@kinds
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.empty((0, 2)), "empty"),
        ([], "empty"),
        (pd.DataFrame(), "empty"),
        (X[:, 0], r"shape \(400,\).*reshape"),
        ([[1, 2], [3]], "differ in length"),
        (with_cell(np.inf), "infinity in row 17, column 'b'"),
        (with_cell(-np.inf).to_numpy("f4"), "infinity in row 17, column 1"),
        (with_cell(1e200), "too large.*row 17"),
        (with_cell("tall", object), "Row 17 of column 'b' holds 'tall'"),
        (pl.DataFrame({"a": ["1", "x"]}), "Row 1 of column 'a' holds 'x'"),
        (pd.DataFrame({"day": pd.date_range("2020", periods=9)}), "'day' holds dates"),
        (X + 1j, "Complex"),
        (sparse.coo_array(X[:, 0]), "sparse"),
    ],
)
def test_bad_data(kind, data, message):
    with pytest.raises(em.InputError, match=message):
        kind(2).fit(data)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "score_samples", "score", "bic"])
@pytest.mark.parametrize("noise", [False, True])
def test_bad_new_data(method, noise):
    model = em.GaussianMixture(2, noise=noise, random_state=0).fit(X)
    with pytest.raises(em.InputError, match="infinity in row 17"):
        getattr(model, method)(with_cell(np.inf))
    with pytest.raises(em.InputError, match="3 features"):
        getattr(model, method)(np.ones((4, 3)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": np.r_[np.ones(399), -1]}, "-1 in row 399"),
        ({"sample_weight": np.r_[np.inf, np.ones(399)]}, "inf in row 0"),
        ({"sample_weight": np.zeros(400)}, "zero"),
        ({"sample_weight": [1, 2]}, "400 rows"),
        ({"labels": np.r_[np.zeros(399), 2]}, "labels.*row 399"),
        ({"labels": ["a", "b", "c", "d"] * 100}, "4 different values"),
        ({"callback": 3}, "callback"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(em.InputError, match=message):
        em.GaussianMixture(2).fit(X, **arguments)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_components", value) for value in (0, 2.5, "2", True, 10**9)],
        *[("covariance_type", "round"), ("n_init", 0), ("max_iter", -1), ("tol", -1), ("tol", np.nan)],
        *[("reg_covar", -1), ("accelerate", "no"), ("noise", "yes"), ("assignment", "firm"), ("n_jobs", 0)],
        *[("random_state", -1), ("weight_type", "x"), ("init_params", "x"), ("warm_start", "no")],
        *[("prior", value) for value in ("strong", {"dof": 0.5}, {"mean": [1]}, {"df": 3}, np.ones(2))],
        *[("start", value) for value in ("random", 3, [0, 1], np.zeros(400), {"mean": 0}, {"means": [[0, 0]]})],
        *[("start", {"weights": [0.9, 0.9]}), ("start", {"covariances": -np.ones((2, 2, 2))})],
        *[("start", {"means": [[0, np.nan], [1, 1]]}), ("start", "moments")],
        *[("fixed", value) for value in (3, ["means"], {"mean": 0}, {"weights": [2, np.nan]}, np.ones(2))],
        *[("fixed", {"covariances": [[[1, 5], [5, 1]]] * 2}), ("fixed", {"means": [[np.inf, 0], [0, 0]]})],
        *[("weights_init", [0.9, 0.9]), ("means_init", [[0, 0]]), ("precisions_init", np.zeros((2, 2, 2)))],
    ],
    ids=str,
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(em.InputError, match=name):
        em.GaussianMixture(**{"n_components": 2, name: value}).fit(X)


@pytest.mark.parametrize("structure", ["full", "tied", "diag", "spherical", "VEV", "VEI"])
@pytest.mark.parametrize("variance", [-1, 0])
def test_a_fixed_variance_must_be_positive(structure, variance):
    with pytest.raises(em.InputError, match=r"fixed.*covariances.*positive"):
        em.GaussianMixture(2, covariance_type=structure, fixed={"covariances": [variance * np.eye(2)] * 2}).fit(X)


def test_a_failed_fit_leaves_the_earlier_one():
    model = em.GaussianMixture(2, random_state=0).fit(X)
    before = model.params_
    with pytest.raises(em.InputError):
        model.fit(X[:1])
    assert_params_close(model.params_, before)
