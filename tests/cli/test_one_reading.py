"""A cell is read the same way whatever rows come with it, in memory or streamed."""

import gzip
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run

import emkit as em

both_ways = pytest.mark.parametrize("way", ["--no-stream", "--stream"])
RNG = np.random.default_rng(0)
HIGH = RNG.random(400) < 0.5
V = 3 * HIGH + RNG.normal(size=400)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@both_ways
@pytest.mark.parametrize("level", ["None", "01", ""])
def test_a_level_that_looks_like_a_number_or_a_gap(way, level):
    code = np.where(HIGH ^ (np.arange(400) % 10 == 0), level or "B", "A")
    pd.DataFrame({"code": code, "v": V}).to_csv("fit.csv", index=False)
    run("fit fit.csv -k 2 --family code=categorical,v=gaussian --save model.json")
    Path("new.csv").write_text(f"code,v\n{level},1.5\n")
    found = pd.read_csv(io.StringIO(run(f"predict model.json new.csv {way}").stdout))
    expected = em.load("model.json").predict_proba({"code": [level or None], "v": [1.5]})
    assert found["probability_0"][0] == pytest.approx(expected[0, 0])


def test_a_later_file_has_the_text_columns_of_the_first():
    Path("part1.csv").write_text("code\n" + "X\n01\nY\n" * 10)
    Path("part2.csv").write_text("code\n" + "01\n02\n" * 10)
    assert em.Mixture(1, "categorical").fit(em.scan("part*.csv")).levels_ == {"code": ["01", "02", "X", "Y"]}


@both_ways
@pytest.mark.parametrize("cell", ["1.234", "<1.234", "(1, 2]"])
def test_a_doubtful_number_far_down(way, cell, monkeypatch):
    monkeypatch.setattr("emkit.data.files.table.HEAD_ROWS", 250)
    Path("rows.csv").write_text("a;b\n" + "".join(f"{900 + i % 90},5;1,25\n" for i in range(300)) + f"{cell};2,5\n")
    message = run(f"fit rows.csv -k 1 --columns a {way}", 2).stderr
    assert "data row 301" in message
    assert f"cannot read {cell!r}" in message


@both_ways
def test_totals_are_judged_by_the_columns_in_use(way):
    counts = np.arange(399) % 4 + 1
    pd.DataFrame({"v": V, "w": np.r_[counts, counts.sum()]}).to_csv("rows.csv", index=False)
    assert json.loads(run(f"fit rows.csv -k 1 --columns v --json {way}").stdout)["n_rows"] == 400
    assert "holds totals" in run(f"fit rows.csv -k 1 --columns w {way}", 2).stderr


def test_an_interval_whose_columns_have_dots():
    pd.DataFrame({"low..mg.": V - 0.5, "high..mg.": V + 0.5}).to_csv("rows.csv", index=False)
    found = json.loads(run("fit rows.csv -k 1 --interval low..mg.,high..mg. --json").stdout)
    assert found["params"]["means"][0][0] == pytest.approx(V.mean(), abs=1e-3)


@both_ways
@pytest.mark.parametrize(("name", "separator"), [("out.tsv", "\t"), ("out.csv.gz", ","), ("OUT.TSV.GZ", "\t")])
def test_output_is_what_its_name_says(way, name, separator):
    pd.DataFrame({"note": "a,\tb", "v": V}).to_csv("rows.csv", index=False)
    run(f"fit rows.csv -k 2 --labels {name} {way}")
    with (gzip.open if name.lower().endswith("gz") else open)(name, "rt") as file:
        found = pd.read_csv(file, sep=separator)
    assert list(found.columns[:3]) == ["note", "v", "component"]
    assert found["note"].tolist() == ["a,\tb"] * 400


def fitted(line):
    return json.loads(run(f"fit {line} -k 1 --json").stdout)


@pytest.mark.parametrize("late", [V, np.where(HIGH, "up", "down")], ids=["numbers", "text"])
def test_a_column_that_begins_in_a_later_file(late):
    table = pd.DataFrame({"v": V[::-1], "late": late, "never": np.nan})
    table.loc[:199, "late"] = np.nan
    for name, rows in {
        "part0": table[:0],
        "part1": table[:200],
        "part2": table[:0],
        "part3": table[200:],
        "all": table,
    }.items():
        rows.to_csv(f"{name}.csv", index=False)
    found, expected = fitted("part*.csv --family auto"), fitted("all.csv --family auto")
    assert found["columns"] == expected["columns"] == ["v", "late"]
    assert found["log_likelihood"] == pytest.approx(expected["log_likelihood"])


@pytest.mark.parametrize("options", ["--family kids=categorical,v=gaussian", "--formula v~C(kids)"])
def test_a_category_that_is_no_number_in_a_later_file(options):
    table = pd.DataFrame({"v": V, "kids": ["1", "2"] * 180 + ["3+"] * 40})
    for name, rows in {"part1": table[:200], "part2": table[200:], "all": table}.items():
        rows.to_csv(f"{name}.csv", index=False)
    found, expected = fitted(f"part*.csv {options}"), fitted(f"all.csv {options}")
    assert found["n_parameters"] == expected["n_parameters"] == 4
    assert found["log_likelihood"] == pytest.approx(expected["log_likelihood"])


def test_dots_for_thousands_between_tabs():
    Path("rows.txt").write_text("n\ts\n" + "3\t764\n5\t1.830\n4\t981\n2\t1.695\n")
    assert "two readings" in run("fit rows.txt -k 1", 2).stderr
    assert fitted("rows.txt --decimal ,")["params"]["means"][0][1] == pytest.approx(1317.5)


def test_identifiers_by_their_names():
    acid = RNG.integers(50, size=400)
    pd.DataFrame({"Kunden-Nr": 10_001 + np.arange(400), "userid": acid, "acid": acid, "v": V}).to_csv(
        "rows.csv", index=False
    )
    assert fitted("rows.csv")["columns"] == ["acid", "v"]


def test_a_telephone_number_stays_text():
    pd.DataFrame({"tel": "+49 171", "v": V}).to_csv("rows.csv", index=False)
    run("fit rows.csv -k 1 --columns v --labels out.parquet")
    assert pd.read_parquet("out.parquet")["tel"][0] == "+49 171"


def test_usual_slips_get_advice():
    pd.DataFrame({"x": V[::-1], "y": V}).to_csv("rows.csv", index=False)
    assert "Write I(x**2)" in run("fit rows.csv -k 1 --formula y~x+x^2", 2).stderr
    assert "too many" in run("fit rows.csv rows.csv", 2).stderr


def test_words_keep_their_marks():
    texts = ["किताब शिक्षक cafe\N{COMBINING ACUTE ACCENT}", "Café don\N{RIGHT SINGLE QUOTATION MARK}t won't won"]
    words = sorted(em.TopicModel(1).fit(texts).top_words()[0])
    assert words == ["café", "won", "किताब", "शिक्षक"]
