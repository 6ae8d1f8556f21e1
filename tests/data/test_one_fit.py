"""The same table gives the same fit from any container or file, in memory or streamed, from Python or the command."""

import json
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xarray as xr
from commands import run
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import emkit as em

FAMILY = {"x": "gaussian", "kind": "categorical", "grade": "categorical"}
FAMILY_FLAG = ",".join(f"{name}={family}" for name, family in FAMILY.items())
KINDS = ["blue", "green", "rosé"]
GRADES = ["low", "mid", "high"]


@st.composite
def tables(draw):
    """With gaps in each column but the dates and the weights, and every level at least once."""
    n = draw(st.integers(12, 40))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    gaps = rng.random((3, n)) < draw(st.sampled_from([0.2, 0.5, 0]))
    gaps[:, -3:] = False
    kinds, grades = (np.where(own, -1, np.r_[rng.integers(0, 3, n - 3), 2, 0, 1]) for own in gaps[1:])
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(n), "D"),
            "x": np.where(gaps[0], np.nan, rng.normal(5, 2, n).round(2)),
            "kind": np.array([*KINDS, None], object)[kinds],
            "grade": pd.Categorical.from_codes(grades, GRADES, ordered=True),
            "times": rng.integers(1, 4, n),
        }
    )


def closed_form(frame):
    """The log-likelihood of one component, its mean, and each level's probability."""
    known = frame.dropna(subset="x")
    mean = np.average(known.x, weights=known.times)
    sd = np.sqrt(np.average((known.x - mean) ** 2, weights=known.times))
    total = known.times @ stats.norm.logpdf(known.x, mean, sd)
    probabilities = {}
    for name in ("kind", "grade"):
        counts = frame.groupby(name, observed=True).times.sum()
        probabilities |= (counts / counts.sum()).to_dict()
        total += counts @ np.log(counts / counts.sum())
    return total, mean, probabilities


def as_listed(column):
    return [None if pd.isna(cell) else cell for cell in column]


def containers(frame):
    """Each with whether it knows the order of the grades."""
    plain = frame[list(FAMILY)]
    lists = {name: as_listed(plain[name]) for name in plain}
    hidden = {"x": plain.x.fillna(-9999).to_numpy(), "kind": np.array(plain.kind.fillna("?"), str)}
    masked = {name: np.ma.array(cells, mask=plain[name].isna()) for name, cells in hidden.items()}
    decimals = [None if cell is None else Decimal(str(cell)) for cell in lists["x"]]
    grades = pa.DictionaryArray.from_arrays(
        pa.array(plain.grade.cat.codes, mask=plain.grade.isna()), GRADES, ordered=True
    )
    arrow = pa.table({"x": decimals, "kind": pa.array(lists["kind"]).dictionary_encode(), "grade": grades})
    polars = pl.DataFrame(lists, schema_overrides={"kind": pl.Categorical, "grade": pl.Enum(GRADES)})
    yield "pandas", frame, True
    yield "lists", lists, False
    yield "masked", lists | masked, False
    yield "decimals", plain.assign(x=decimals), True
    yield "nullable", plain.convert_dtypes(), True
    yield "Arrow", arrow, True
    yield "Arrow from pandas", pa.Table.from_pandas(plain.assign(grade=plain.grade.cat.as_unordered())), True
    yield "Arrow in pandas", arrow.to_pandas(types_mapper=pd.ArrowDtype), True
    yield "Arrow from Polars", polars.to_arrow(), True
    yield "Polars", polars, True
    yield "lazy Polars", polars.lazy(), True
    yield "xarray", xr.DataArray(plain.astype(object)), False
    yield "xarray's Dataset", xr.Dataset({name: ("row", np.array(own, object)) for name, own in lists.items()}), False
    yield "Dask", dd.from_pandas(plain, npartitions=3), True


def files(frame, folder):
    frame.to_csv(folder / "a.csv", index=False)
    frame.to_csv(folder / "b.csv", index=False, sep=";", decimal=",", na_rep="NA")
    frame.to_excel(folder / "c.xlsx", index=False)
    pq.write_table(pa.Table.from_pandas(frame.set_index("day")), folder / "d.parquet", row_group_size=5)
    pl.from_pandas(frame).cast({"grade": pl.Enum(GRADES)}).write_parquet(folder / "e.parquet")
    coded = frame.assign(grade=frame.grade.cat.codes.replace(-1, np.nan) + 1, kind=frame.kind.fillna(""))
    labels = {"grade": dict(enumerate(GRADES, 1))}
    pyreadstat.write_sav(
        coded.fillna({"x": -99}), folder / "f.sav", variable_value_labels=labels, missing_ranges={"x": [-99]}
    )
    pyreadstat.write_dta(coded, folder / "g.dta", variable_value_labels=labels)
    return [(path, path.suffix not in (".csv", ".xlsx")) for path in sorted(folder.iterdir())]


@settings(derandomize=True, deadline=None, database=None, max_examples=5)
@given(frame=tables())
def test_all_give_one_fit(tmp_path_factory, frame):
    log_likelihood, mean, probabilities = closed_form(frame)

    def check(source, is_ordered, total, params, levels):
        assert levels == {"kind": KINDS, "grade": GRADES if is_ordered else sorted(GRADES)}, source
        assert total == pytest.approx(log_likelihood, rel=1e-6), source
        assert np.ravel(params["means"]) == pytest.approx([mean], abs=1e-3), source
        expected = [[probabilities[level] for level in own] for own in levels.values()]
        assert_allclose(params["probabilities"][0], expected, atol=1e-3, err_msg=str(source))

    def fit(source, is_ordered, X, weights):
        model = em.Mixture(1, FAMILY).fit(X, sample_weight=weights)
        check(source, is_ordered, model.log_likelihood_, model.params_, model.levels_)

    for name, X, is_ordered in containers(frame):
        fit(name, is_ordered, X, frame.times.to_numpy())
    for path, is_ordered in files(frame, tmp_path_factory.mktemp("files")):
        read = em.read(path)
        fit(path, is_ordered, read, read.times)
        assert list(pd.to_datetime(read.reset_index().day)) == list(frame.day), path
        fit(f"a scan of {path}", is_ordered, em.scan(path), "times")
        for way in ("--stream", "--no-stream"):
            found = json.loads(run(f"fit {path} -k 1 --family {FAMILY_FLAG} --weights times --json {way}").stdout)
            check((path, way), is_ordered, found["log_likelihood"], found["params"], found["levels"])

    column = frame[["x"]].to_numpy()
    masked = np.ma.array(np.nan_to_num(column, nan=1e6), mask=np.isnan(column))
    arrays = [column, masked, list(masked), xr.DataArray(column), da.from_array(masked, 5), em.scan(masked)]
    for X in arrays:
        assert em.Mixture(1).fit(X, sample_weight=frame.times).params_["means"].item() == pytest.approx(mean, abs=1e-3)
