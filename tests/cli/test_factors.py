"""Factor models through `emkit fit` and `emkit predict`."""

import io
import json

import pandas as pd
import pytest
from commands import run
from latent import marks, with_gaps
from numpy.testing import assert_allclose

import emkit as em

X = pd.DataFrame(with_gaps(marks(), 0.02), columns=list("abcdef"))


@pytest.fixture(autouse=True)
def _marks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.to_csv("marks.csv", index=False)


@pytest.mark.parametrize(("method", "noise"), [("fa", "diagonal"), ("ppca", "isotropic")])
def test_from_a_choice_to_scores(method, noise):
    options = f"--method {method} -k 1-2 --rotation varimax --json --save m.json --labels labels.csv"
    result = json.loads(run(f"fit marks.csv --model factors {options}").stdout)
    model = em.FactorAnalysis(2, noise=noise, rotation="varimax").fit(X)
    assert_allclose(result["standard_errors"]["loadings"], model.standard_errors()["loadings"], rtol=1e-3)
    predicted = pd.read_csv(io.StringIO(run("predict m.json marks.csv").stdout))
    pd.testing.assert_frame_equal(predicted, pd.read_csv("labels.csv"))
    assert_allclose(predicted[["factor_0", "factor_1"]], model.transform(X), atol=1e-4)


def test_mixtures_of_factor_analysers():
    assert json.loads(run("fit marks.csv -k 1 --factors 2 --json").stdout)["covariance_type"] == "factor"
    result = json.loads(run("fit marks.csv -k 1 --factors 2 --covariance all --json").stdout)
    assert {row["covariance_type"] for row in result["candidates"]} == {"factor", "factor_tied", "ppca"}


@pytest.mark.parametrize("options", ["--factors 2 --covariance full", "--covariance ppca"])
def test_factors_and_their_structures_need_each_other(options):
    assert "--factors goes with" in run(f"fit marks.csv -k 2 {options}", 2).stderr
