"""Parquet's types, the files of statistical packages and survey tools, and formats that are not read."""

import bz2
import gzip
import json
import lzma
import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from commands import run
from numpy.testing import assert_allclose

import emkit as em

both_ways = pytest.mark.parametrize("way", ["--no-stream", "--stream"])
RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 3))
AGREEMENT = {1: "Disagree", 2: "Neutral", 3: "Agree", 9: "Refused"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(line):
    return json.loads(run(f"fit {line} -k 1 --json").stdout)


@both_ways
def test_parquet_keeps_its_index_out_and_its_types(way):
    frame = pd.DataFrame({"x": X[:, 0], "X": X[:, 1]}, index=pd.Index(X[:, 2], name="depth"))
    frame["took"] = pd.to_timedelta(RNG.integers(1, 10**6, 30), "s")
    frame["at"] = pd.date_range("2024-03-30", periods=30, freq="h", tz="Europe/Paris")
    frame.to_parquet("in.parquet")
    found = fitted(f"in.parquet {way} --labels out.parquet")
    assert found["left_out"] == {"took": "dates or times", "at": "dates or times", "depth": "the index"}
    assert_allclose(found["params"]["means"], [X[:, :2].mean(axis=0)])
    before = pq.read_table("in.parquet")
    assert pq.read_table("out.parquet").select(before.column_names).equals(before)
    fitted(f"in.parquet {way} --labels out.csv")
    written = pd.read_csv("out.csv")
    assert list(pd.to_timedelta(written.took)) == list(frame.took)
    assert list(pd.to_datetime(written["at"], utc=True)) == list(frame["at"])
    pd.testing.assert_frame_equal(em.read("in.parquet"), frame)


@both_ways
def test_parquet_with_a_repeated_name(way):
    pq.write_table(pa.Table.from_arrays(list(X.T), ["x", "y", "x"]), "in.parquet")
    found = fitted(f"in.parquet {way}")
    assert found["columns"] == ["x", "y", "x_2"]
    assert_allclose(found["params"]["means"], [X.mean(axis=0)])


@both_ways
def test_spss_labels_and_declared_codes(way):
    frame = pd.DataFrame({"q": [3, 1, 9, 2, 3, 3], "scale": [1, 4, 5, 7, 98, 2]})
    labels = {"q": AGREEMENT, "scale": {1: "Never", 7: "Always"}}
    missing = {"q": [9], "scale": [{"lo": 97, "hi": 99}]}
    pyreadstat.write_sav(frame, "survey.dat", variable_value_labels=labels, missing_ranges=missing)
    found = fitted(f"survey.dat --family q=categorical {way}")
    assert found["levels"] == {"q": ["Disagree", "Neutral", "Agree"]}
    assert np.ravel(next(own for name, own in found["params"].items() if "prob" in name)) == pytest.approx(
        [0.2, 0.2, 0.6], abs=1e-4
    )
    assert fitted(f"survey.dat {way}")["left_out"] == {"q": "value labels"}
    assert_allclose(
        fitted(f"survey.dat --columns q,scale --covariance diag {way}")["params"]["means"], [[2.4, 3.8]], 1e-4
    )
    assert_allclose(em.read("survey.dat", value_labels=False).q, [3, 1, np.nan, 2, 3, 3])


def test_a_labelled_code_that_the_file_does_not_declare():
    pyreadstat.write_sav(pd.DataFrame({"q": [3, 1, 9, 2]}), "survey.sav", variable_value_labels={"q": AGREEMENT})
    for code in (9, "Refused"):
        assert em.read("survey.sav", missing_values=[code]).q.isna().tolist() == [False, False, True, False]


@pytest.mark.parametrize("version", [114, 118])
def test_stata_as_pandas_writes_it(version):
    grade = pd.Categorical(["mid", None, "low", "high"], ["low", "mid", "high"], ordered=True)
    frame = pd.DataFrame({"x": [1.5, np.nan, 2.5, 4], "grade": grade})
    frame.to_stata("rows.dta", write_index=False, version=version)
    pd.testing.assert_frame_equal(em.read("rows.dta"), frame)


def test_statas_other_missing_values():
    frame = pd.DataFrame({"x": [1.5, "a", 2.5, "b"]})
    pyreadstat.write_dta(frame, "rows.dta", missing_user_values={"x": ["a", "b"]})
    assert_allclose(em.read("rows.dta").x, [1.5, np.nan, 2.5, np.nan])


@pytest.mark.parametrize("version", [5, 8])
def test_sas_transport(version):
    pyreadstat.write_xport(pd.DataFrame(X, columns=list("uvw")), "rows.xpt", file_format_version=version)
    assert_allclose(fitted("rows.xpt")["params"]["means"], [X.mean(axis=0)])


def test_a_damaged_file_is_named_as_such():
    Path("rows.sav").write_bytes(b"$FL2" + bytes(50))
    assert "damaged SPSS file" in run("fit rows.sav", 2).stderr


def test_other_formats_are_refused_as_what_they_are():
    frame = pd.DataFrame(X, columns=list("uvw"))
    frame.to_feather("Feather")
    with Path("NumPy").open("wb") as file:
        np.save(file, X)
    with closing(sqlite3.connect("SQLite")) as database:
        frame.to_sql("rows", database)
    contents = {"bzip2": bz2.compress(b"x\n1\n"), "xz": lzma.compress(b"x\n1\n"), "pickle": pickle.dumps(frame)}
    for name, content in (contents | {"R data": gzip.compress(b"X\n\0\0\0\3"), "PDF": b"%PDF-1.7\n1 0 obj\n"}).items():
        Path(name).write_bytes(content)
    for path in Path().iterdir():
        with pytest.raises(em.InputError, match=f"It is .*{path.name}"):
            em.read(path)


@both_ways
@pytest.mark.parametrize("answers", [["Disagree", "Neutral", "Agree"], [1, 2, 3]])
def test_the_headings_of_qualtrics_are_no_respondents(way, answers):
    headings = [[f"How much, if at all,\ndo you like {j}?" for j in "ab"], [json.dumps({"ImportId": j}) for j in "ab"]]
    rows = headings + RNG.choice(answers, (300, 2)).tolist()
    pd.DataFrame(rows, columns=["Q1", "Q2"]).to_csv("survey.csv", index=False)
    found = fitted(f"survey.csv --family categorical {way}")
    assert (found["n_rows"], found["levels"]["Q1"]) == (300, sorted(answers))


def test_a_workbook_from_qualtrics():
    rows = [["Start Date", "How old are you?"], ["2024-01-02", 31], ["2024-01-03", 45]]
    pd.DataFrame(rows, columns=["StartDate", "Q1"]).to_excel("survey.xlsx", index=False)
    assert em.read("survey.xlsx").Q1.tolist() == [31, 45]


def test_read_gives_every_column():
    lines = [
        "Blood tests",
        "",
        "id;code;day;level;dose;sex;note",
        "1;007;2024-01-31;<0,6;1.234,5;f;7",
        "2;012;NA;1,5;*;NA;8",
    ]
    Path("rows.csv").write_text("\n".join([*lines, "3;013;2024-02-02;2;-999;m;oops"]))
    frame = em.read("rows.csv", missing_values=["*", -999])
    assert frame.astype(object).where(frame.notna(), None).to_dict("list") == {
        "id": [1, 2, 3],
        "code": ["007", "012", "013"],
        "day": [pd.Timestamp("2024-01-31"), None, pd.Timestamp("2024-02-02")],
        "level": ["<0.6", 1.5, 2.0],
        "dose": [1234.5, None, None],
        "sex": ["f", None, "m"],
        "note": ["7", "8", "oops"],
    }


@pytest.mark.parametrize("opened", [em.read, em.scan])
def test_a_models_codes_for_missing_reach_value_labels(opened):
    frame = pd.DataFrame({"q": [3, 1, 9, 2, 3, 3]})
    pyreadstat.write_sav(frame, "survey.sav", variable_value_labels={"q": AGREEMENT})
    model = em.Mixture(1, "categorical", missing_values=[9]).fit(opened("survey.sav"))
    assert model.levels_ == {"q": ["Disagree", "Neutral", "Agree"]}
    fitted("survey.sav --family q=categorical --missing q=9 --save model.json")
    densities = np.exp(em.load("model.json").score_samples(em.read("survey.sav")))
    assert_allclose(densities, [0.6, 0.2, 1, 0.2, 0.6, 0.6], atol=1e-4)


def test_codes_under_a_misspelt_name_are_refused():
    frame = pd.DataFrame(X, columns=["age", "b", "c"])
    frame.to_csv("rows.csv", index=False)
    with pytest.raises(em.InputError, match=r"\['Age'\], which are not among"):
        em.read("rows.csv", missing_values={"Age": [99]})
    for data in (frame, X, em.scan("rows.csv"), em.scan(X)):
        with pytest.raises(em.InputError, match=r"\['Age'\], which are not among"):
            em.GaussianMixture(1, missing_values={"Age": [99]}).fit(data)
