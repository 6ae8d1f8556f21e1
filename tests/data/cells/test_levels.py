"""Which cells are one level, and which are none."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run

import emkit as em


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def probabilities(levels, params):
    return dict(zip(levels["c"], np.ravel(params["probabilities"]).round(4).tolist(), strict=True))


def from_python(X, **settings):
    model = em.Mixture(1, "categorical", **settings).fit(X)
    return probabilities(model.levels_, model.params_)


def from_command(line):
    found = json.loads(run(f"fit {line} -k 1 --family categorical --json").stdout)
    return probabilities(found["levels"], found["params"])


def write(cells):
    Path("c.csv").write_text("c\tid\n" + "".join(f"{cell}\t{i}\n" for i, cell in enumerate(cells)), encoding="utf-8")
    pd.DataFrame({"c": cells}).to_parquet("c.parquet")


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"basic": 5, "BASIC": 1, "plus": 4}, {"basic": 0.6, "plus": 0.4}),
        ({"green": 3, "green.": 1, " green": 1, "\uff47reen": 1, "red": 4}, {"green": 0.6, "red": 0.4}),
        ({"M": 3, "m": 2, "F": 3, "f": 2}, {"F": 0.5, "M": 0.5}),
        ({"Yes": 3, "yes": 2, "No": 3, "no": 2}, {"No": 0.5, "Yes": 0.5}),
        ({"US": 5, "us": 1, "UK": 4}, {"UK": 0.4, "US": 0.6}),
        ({"AA": 2, "Aa": 5, "aa": 3}, {"AA": 0.2, "Aa": 0.5, "aa": 0.3}),
        ({"1.1": 1, "1.10": 2, "1.2": 3, "2.1": 4}, {"1.1": 0.1, "1.10": 0.2, "1.2": 0.3, "2.1": 0.4}),
        ({"01": 1, "1": 2, "001": 3, "2": 4}, {"001": 0.3, "01": 0.1, "1": 0.2, "2": 0.4}),
        ({"+": 2, "-": 5, "++": 3}, {"+": 0.2, "++": 0.3, "-": 0.5}),
        ({"NA": 2, "EU": 5, "APAC": 3, "": 4}, {"APAC": 0.3, "EU": 0.5, "NA": 0.2}),
    ],
)
def test_the_same_levels_from_anywhere(counts, expected):
    write(cells := np.repeat(list(counts), list(counts.values())).tolist())
    assert from_python({"c": cells}) == expected
    for name in ("c.csv", "c.parquet"):
        assert from_python(em.read(name)[["c"]]) == expected
        assert from_python(em.scan(name, ["c"])) == expected
        assert from_command(f"{name} --columns c") == from_command(f"{name} --columns c --stream") == expected


def test_whole_numbers_with_and_without_a_point_are_one_level():
    write(["1", "1.0", "2", "2.00", "1"])
    assert from_command("c.csv") == {1: 0.6, 2: 0.4}


def test_short_codes_in_both_cases_stop_unless_they_are_ordered():
    cells = ["A", "a", "B", "b"] * 5
    with pytest.raises(em.InputError, match=r"'A' and 'a'.*ordered categorical"):
        from_python({"c": cells})
    assert from_python({"c": pd.Categorical(cells, ordered=True)}) == dict.fromkeys("ABab", 0.25)


def test_a_predictor_and_new_rows_are_read_by_the_same_rule():
    rows = {"plan": ["basic", "plus"] * 5 + ["BASIC"], "y": [1.0, 5, 2, 6, 3, 7, 2, 6, 2, 6, 2]}
    model = em.MixtureOfExperts(1, "y ~ plan").fit(rows)
    assert model.predict({"plan": ["Basic ", "PLUS"]}) == pytest.approx([2, 6])


def test_na_and_a_dash_among_words_are_gaps():
    write(["male", "female", "NA", "male", "-", "male"])
    assert from_command("c.csv") == {"female": 0.25, "male": 0.75}


@pytest.mark.parametrize("way", ["--stream", "--no-stream"])
def test_na_among_codes_stops_until_it_is_settled(way):
    write(["NA", "EU", "APAC", "EU", "EU"])
    assert "--missing c=NA" in run(f"fit c.csv -k 1 --family auto {way}", 2).stderr
    as_gap = {"APAC": 0.25, "EU": 0.75}
    as_level = {"APAC": 0.2, "EU": 0.6, "NA": 0.2}
    assert from_command(f"c.csv --missing c=NA {way}") == from_command(f"c.csv --missing NA {way}") == as_gap
    assert from_command(f"c.csv --missing c= {way}") == from_command(f"c.parquet {way}") == as_level
    assert from_python(em.scan("c.csv", ["c"]), missing_values=["NA"]) == as_gap
    assert from_python(em.read("c.csv", missing_values={"c": []})[["c"]]) == as_level
