"""Mixed models from the command line."""

import json

import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose
from repeated_measures import growth, recovery

import emkit as em

PAIN = "--formula pain~month+(1+month|patient)"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recovery().to_csv("rows.csv", index=False)


@pytest.mark.parametrize("flags", ["", "--stream"])
def test_a_random_term_makes_a_mixed_model(flags):
    found = json.loads(run(f"fit rows.csv {PAIN} --reml --json {flags}").stdout)
    assert found["log_likelihood"] == pytest.approx(growth(1, reml=True).log_likelihood_)
    assert (found["n_groups"], found["verdict"]) == ({"patient": 180}, "maximum")


def test_a_file_as_a_spreadsheet_saves_it():
    recovery().rename(columns=str.upper).to_csv("rows.csv", index=False, sep=";", decimal=",")
    found = json.loads(run(f"fit rows.csv {PAIN} --json").stdout)
    assert found["log_likelihood"] == pytest.approx(growth(1).log_likelihood_)


def test_a_growth_mixture_from_its_fit_to_its_outcome():
    run(f"fit rows.csv -k 3 {PAIN} --save model.json --labels labels.csv")
    written = pd.read_csv("labels.csv")
    assert_allclose(written.prediction, growth().predict(recovery()), rtol=1e-5)
    assert (written.component == growth().predict_proba(recovery()).argmax(axis=1)).all()
    for flags in ("", "--stream"):
        run(f"predict model.json rows.csv -o predicted.csv {flags}")
        pd.testing.assert_frame_equal(pd.read_csv("predicted.csv"), written)
    recovery()[["month"]].to_csv("new.csv", index=False)
    run("predict model.json new.csv -o predicted.csv")
    assert_allclose(pd.read_csv("predicted.csv").prediction, written.population)
    assert "Wald test across classes, days_off" in run("three-step model.json rows.csv --outcome days_off").stdout


def test_nested_groups():
    formula = "pain~month+(1|clinic)+(month|clinic:patient)"
    run(f"fit rows.csv --formula {formula} --save model.json")
    run("predict model.json rows.csv -o predicted.csv")
    assert_allclose(
        pd.read_csv("predicted.csv").prediction, em.MixedModel(1, formula).fit(recovery()).predict(recovery())
    )
    assert "cannot be streamed" in run(f"fit rows.csv --formula {formula} --stream", status=2).stderr


def test_counts():
    found = json.loads(run("fit rows.csv --formula tablets~month+(1|patient) --family poisson --nodes 1 --json").stdout)
    model = em.MixedModel(1, "tablets ~ month + (1 | patient)", "poisson", n_nodes=1).fit(recovery())
    assert found["log_likelihood"] == pytest.approx(model.log_likelihood_)


def test_a_response_of_yes_and_no():
    recovery().dropna().assign(sore=lambda own: own.pain.gt(50).map({True: "yes", False: "no"})).to_csv("rows.csv")
    found = json.loads(run("fit rows.csv --formula sore~month+(1|patient) --family binomial --json").stdout)
    model = em.MixedModel(1, "I(pain > 50) ~ month + (1 | patient)", "binomial").fit(recovery())
    assert_allclose(found["params"]["coefficients"], model.coefficients_)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--model mixed", "needs a --formula"), ("--formula pain~month --reml", "is for --model mixed")],
)
def test_refusals(flags, cause):
    assert cause in run(f"fit rows.csv {flags}", status=2).stderr
