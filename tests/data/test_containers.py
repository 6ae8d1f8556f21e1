"""What each kind of container has that the others lack."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import emkit as em

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2)) + 6 * (np.arange(60) % 2)[:, None]
HIDDEN = np.arange(60) % 7 == 3


def masked(values):
    return np.ma.array(values, mask=HIDDEN)


def with_nulls(values):
    return pa.chunked_array([pa.array(values, mask=HIDDEN).dictionary_encode()])


def test_nulls_in_a_dictionary_from_parquet(tmp_path):
    pq.write_table(pa.table({"c": pa.array(["a", "b", None, None]).dictionary_encode()}), tmp_path / "c.parquet")
    model = em.Mixture(1, "categorical").fit(pq.read_table(tmp_path / "c.parquet"))
    assert_allclose(model.params_["probabilities"], [[[0.5, 0.5]]])


@pytest.mark.parametrize("hide", [masked, with_nulls])
def test_a_hidden_value_is_missing_in_every_role(hide):
    with pytest.raises(em.InputError, match=r"response is missing.*row 3"):
        em.MixtureOfExperts(1).fit(X[:, :1], hide(X[:, 1]))
    with pytest.raises(em.InputError, match=r"sample_weight.*nan in row 3"):
        em.Mixture(1).fit(X, sample_weight=hide(np.ones(60)))
    with pytest.raises(em.InputError, match=r"sample_weight.*nan in row 3"):
        em.Mixture(1).fit(em.scan(X), sample_weight=hide(np.ones(60)))
    with pytest.raises(em.InputError, match=r"group of row 3 is missing"):
        em.Mixture(1).fit(X, groups=hide(np.arange(60) // 2))
    wrong_where_hidden = (np.arange(60) + HIDDEN) % 2
    model = em.GaussianMixture(2, random_state=0).fit(X, labels=hide(wrong_where_hidden))
    assert_allclose(model.means_, [X[::2].mean(axis=0), X[1::2].mean(axis=0)], atol=1e-3)
    assert em.Mixture(1).fit({"x": hide(X[:, 0])}).params_["means"].item() == pytest.approx(
        X[~HIDDEN, 0].mean(), abs=1e-4
    )


def test_masked_sequences_and_intervals():
    parts = [masked(X[:, 0])[:25, None], masked(X[:, 0])[25:, None]]
    assert em.HMM(1).fit(parts).params_["means"].item() == pytest.approx(X[~HIDDEN, 0].mean(), abs=1e-4)
    assert_array_equal(em.Intervals(X[:, 0], masked(X[:, 0])).upper == np.inf, HIDDEN)
    assert_array_equal(em.Intervals.right_censored(masked(X[:, 0]), np.ones(60)).lower == -np.inf, HIDDEN)
    assert_array_equal(em.Intervals.parse(masked(X[:, 0].astype(str))).lower == -np.inf, HIDDEN)


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_decimals_with_few_values_are_numbers(container):
    prices = [Decimal(text) for text in ["0.10", "1.15", "2.30", "1.15"]]
    model = em.Mixture(1, "auto").fit(container({"price": prices}))
    assert np.ravel(next(own for name, own in model.params_.items() if "means" in name)) == pytest.approx([1.175])


def test_a_data_array_keeps_its_names_and_its_kind():
    gaps = np.where(HIDDEN[:, None] & [True, False], np.nan, X)
    array = xr.DataArray(gaps, coords={"band": ["u", "v"]}, dims=["row", "band"])
    model = em.GaussianMixture(1).fit(array)
    assert model.feature_names_in_.tolist() == ["u", "v"]
    assert_allclose(model.impute(array).sel(band="u"), model.impute(pd.DataFrame(gaps, columns=["u", "v"])).u)


@pytest.mark.parametrize("method", [None, "disk", "tasks"])
def test_dask_weights_stay_with_their_rows(tmp_path, method):
    rows = pd.DataFrame(RNG.normal(size=(600, 8)), columns=list("uvabcdef")).assign(key=RNG.integers(0, 50, 600))
    rows["w"] = 1 + 5 * (rows.u > 0)
    dd.from_pandas(rows, npartitions=12).to_parquet(tmp_path, write_index=False)
    frame = dd.read_parquet(tmp_path)
    frame = frame if method is None else frame.shuffle("key", shuffle_method=method, ignore_index=True)
    model = em.GaussianMixture(1).fit(frame[["u", "v"]], sample_weight=frame.w)
    assert_allclose(model.means_[0], np.average(rows[["u", "v"]], axis=0, weights=rows.w))
    line = em.MixtureOfExperts(1).fit(frame[["u"]], frame.w).coefficients_[0]
    assert_allclose(line, np.polyfit(rows.u, rows.w, 1)[::-1], rtol=1e-6)


@pytest.mark.parametrize("role", ["sample_weight", "labels", "groups"])
def test_a_series_in_another_order_than_the_frame_is_refused(role):
    frame = pd.DataFrame(X, columns=["a", "b"])
    values = pd.Series({"sample_weight": 1 + HIDDEN, "labels": np.arange(60) % 2, "groups": np.arange(60) % 6}[role])
    expected = em.GaussianMixture(2, random_state=0).fit(frame, **{role: values})
    shuffled = frame.sample(frac=1, random_state=0)
    model = em.GaussianMixture(2, random_state=0)
    with pytest.raises(em.InputError, match=rf"{role}\.loc\[X\.index\]"):
        model.fit(shuffled, **{role: values})
    assert_allclose(model.fit(shuffled, **{role: values.loc[shuffled.index]}).means_, expected.means_, atol=1e-6)
    assert_allclose(model.fit(frame, **{role: values.set_axis(range(100, 160))}).means_, expected.means_, atol=1e-6)
