"""The Bayesian mixture and k-means through `emkit fit` and `emkit predict`."""

import io
import json

import pandas as pd
import pytest
from commands import run
from latent import STRUCTURES


@pytest.fixture(autouse=True)
def _geyser(tmp_path, monkeypatch, faithful):
    monkeypatch.chdir(tmp_path)
    faithful.to_csv("geyser.csv", index=False)


@pytest.mark.parametrize(("model", "figure"), [("bayesian", "lower_bound"), ("kmeans", "inertia")])
def test_from_a_fit_to_predictions(model, figure):
    result = json.loads(run(f"fit geyser.csv --model {model} -k 2 --json --save m.json --labels labels.csv").stdout)
    assert result[figure]
    assert result["log_likelihood"] is result["bic"] is result["standard_errors"] is None
    predicted = pd.read_csv(io.StringIO(run("predict m.json geyser.csv").stdout))
    pd.testing.assert_frame_equal(predicted, pd.read_csv("labels.csv"))
    assert 95 <= predicted["component"].value_counts().min() <= 100


def test_all_structures_are_the_four_that_it_has():
    result = json.loads(run("fit geyser.csv --model bayesian -k 2 --covariance all --json").stdout)
    assert {row["covariance_type"] for row in result["candidates"]} == set(STRUCTURES)
