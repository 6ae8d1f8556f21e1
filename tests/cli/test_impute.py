"""`emkit impute` writes the copies that `em.impute` makes."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from commands import run

import emkit as em

FILE = Path(__file__).parents[2] / "examples" / "customers.csv"
CUSTOMERS = pd.read_csv(FILE)


def stacked(frame, m, **settings):
    copies = em.impute(frame, m, random_state=0, **settings)
    return pd.concat([copy.assign(imputation=i) for i, copy in enumerate(copies, 1)], ignore_index=True)


@pytest.mark.parametrize("source", ["csv", "semicolons", "parquet"])
@pytest.mark.parametrize("target", ["csv", "parquet"])
def test_every_format_gives_the_copies_of_python(source, target, tmp_path):
    file = tmp_path / f"in.{source}"
    if source == "parquet":
        CUSTOMERS.to_parquet(file)
    else:
        CUSTOMERS.to_csv(file, index=False, **({"sep": ";", "decimal": ","} if source == "semicolons" else {}))
    out = tmp_path / f"out.{target}"
    for _ in range(2):  # An earlier output is replaced.
        said = run(f"impute {file} -m 2 -o {out}").stderr
    found = pd.read_csv(out) if target == "csv" else pd.read_parquet(out)
    pd.testing.assert_frame_equal(found, stacked(CUSTOMERS, 2), check_dtype=False)
    assert "plan (51, categorical)" in said


def test_columns_families_bounds_and_codes(tmp_path):
    CUSTOMERS.fillna({"age": -9}).to_csv(tmp_path / "in.csv", index=False)
    flags = "--columns Age,spend --family spend=gaussian --bounds age=10,99 --missing=-9 -m 2"
    found = pd.read_csv(io.StringIO(run(f"impute {tmp_path}/in.csv {flags}").stdout))
    expected = stacked(CUSTOMERS[["age", "spend"]], 2, family={"spend": "gaussian"}, bounds={"age": (10, 99)})
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False)
    assert found.plan.isna().sum() == 2 * CUSTOMERS.plan.isna().sum()


def test_value_labels_are_filled_with_labels(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=80), "sex": np.where(np.arange(80) < 10, np.nan, rng.integers(1, 3, 80))}
    )
    pyreadstat.write_sav(frame, tmp_path / "in.sav", variable_value_labels={"sex": {1: "male", 2: "female"}})
    found = pd.read_csv(io.StringIO(run(f"impute {tmp_path}/in.sav -m 1").stdout))
    assert set(found.sex) == {"male", "female"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"-o {FILE}", "also an input"),
        ("--bounds age=30,40", "outside its bounds"),
        ("--bounds 30,40", "one for each column"),
        ("--family age=poisson", "must be one of"),
        ("--columns nope", "no column 'nope'"),
    ],
)
def test_refusals(flags, message):
    assert message in run(f"impute {FILE} {flags}", 2).stderr
