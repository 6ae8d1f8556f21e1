"""The command makes of weights what Python does."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import run

from emkit.data.files import table

RNG = np.random.default_rng(0)
X = RNG.normal(size=300)
WEIGHTS = RNG.integers(500, 3000, 300) + RNG.random(300).round(2)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    late = np.r_[WEIGHTS[:-1].round(), 0.5]
    pd.DataFrame({"x": X, "w": WEIGHTS, "whole": WEIGHTS.round(), "late": late}).to_csv("w.csv", index=False)


def error_of_mean(flags):
    return json.loads(run(f"fit w.csv --columns x -k 1 --json {flags}").stdout)["standard_errors"]["means"][0][0]


@pytest.mark.parametrize("where", ["", "--stream"])
@pytest.mark.parametrize(("column", "weights"), [("w", WEIGHTS), ("whole", WEIGHTS.round())])
def test_each_kind_has_its_own_error(where, column, weights):
    deviations = X - np.average(X, weights=weights)
    linearised = np.sqrt(np.sum((weights * deviations) ** 2)) / weights.sum()
    counted = np.sqrt(np.sum(weights * deviations**2)) / weights.sum()
    assert error_of_mean(f"--weights {column} --weight-type sampling {where}") == pytest.approx(linearised, rel=1e-4)
    assert error_of_mean(f"--weights {column} --weight-type frequency {where}") == pytest.approx(counted, rel=1e-4)


@pytest.mark.parametrize("flags", ["-k 1", "-k 1-2", "-k 1 --stream", "--model bayesian"])
def test_fractional_weights_must_be_declared(flags):
    assert "--weight-type sampling" in run(f"fit w.csv --columns x --weights w {flags}", 2).stderr


def test_a_fraction_far_down_a_stream(monkeypatch):
    monkeypatch.setattr(table, "HEAD_ROWS", 50)
    assert "--weight-type sampling" in run("fit w.csv --columns x -k 1 --weights late --stream", 2).stderr


def test_k_means_needs_no_declaration():
    found = json.loads(run("fit w.csv --columns x --model kmeans -k 1 --weights w --json").stdout)
    assert np.ravel(*found["params"].values())[0] == pytest.approx(np.average(X, weights=WEIGHTS))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--weight-type sampling", "needs that column"),
        ("--weights w --weight-type survey", "--weight-type"),
        ("--weights w --weight-type sampling --model bayesian", "count rows"),
    ],
)
def test_refusals(flags, message):
    assert message in run(f"fit w.csv --columns x -k 1 {flags}", 2).stderr
