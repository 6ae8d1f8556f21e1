"""`family="auto"` does not depend on how ratings are coded, and leaves out what the command does."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import run

import emkit as em

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("chances", [[0.45, 0.04, 0.02, 0.04, 0.45], [0.5, 0.2, 0.15, 0.1, 0.05], [1 / 11] * 11])
def test_ratings_from_zero_or_from_one(chances):
    ratings = pd.DataFrame({f"q{j}": RNG.choice(len(chances), 600, p=chances) for j in range(3)})
    counts = ratings.apply(pd.Series.value_counts)
    for coded in (ratings, ratings + 1):
        model = em.Mixture(1, "auto").fit(coded)
        assert model.log_likelihood_ == pytest.approx((counts * np.log(counts / 600)).sum().sum())


@pytest.mark.parametrize("rate", [0.5, 1, 3, 8])
def test_counts_stay_counts(rate):
    assert em.Mixture(1, "auto").fit(RNG.poisson(rate, (600, 1))).family_ == {0: "poisson"}


def test_python_and_the_command_leave_out_the_same_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(
        {
            "customer_id": RNG.choice(900_000, 60, replace=False) + 100_000,
            "zip": RNG.choice([10001, 10002, 94110], 60),
            "hhid": RNG.permutation(60) + 500,
            "lipid": RNG.permutation(90)[:60] + 150,
            "acid": RNG.permutation(60) + 20,
        }
    )
    table.to_csv("rows.csv", index=False)
    with pytest.warns(em.DataWarning, match="identifiers"):
        model = em.Mixture(1, "auto").fit(table)
    assert list(model.family_) == ["lipid", "acid"]
    for flags in ("", "--family auto"):
        assert json.loads(run(f"fit rows.csv -k 1 --json {flags}").stdout)["columns"] == ["lipid", "acid"]
