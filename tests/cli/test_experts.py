"""Regressions through `emkit fit` and `emkit predict`."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose
from regressions import TRIAL

import emkit as em
from emkit.families import Binomial


@pytest.fixture(autouse=True)
def trial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = pd.read_csv(TRIAL)
    data = data.assign(old=data["age"] > 50, n=data["attacks"] + data["days"])
    data.to_csv("trial.csv", index=False)
    return data


def fitted(options):
    return json.loads(run(f"fit trial.csv --json {options}").stdout)


def predicted(file="trial.csv"):
    return pd.read_csv(io.StringIO(run(f"predict m.json {file}").stdout))


def test_from_a_choice_of_k_to_predictions(trial):
    result = fitted("--formula pain~dose --gate ~age --group patient -k 1-3 --save m.json --labels labels.csv")
    model = em.MixtureOfExperts(2, "pain ~ dose", gate="~ age", random_state=0).fit(trial, groups="patient")
    assert (result["n_components"], result["verdict"]) == (2, "maximum")
    assert result["predictors"]["gating_coefficients"] == ["Intercept", "age"]
    assert_allclose(result["standard_errors"]["coefficients"], model.standard_errors()["coefficients"], rtol=1e-3)
    labels = pd.read_csv("labels.csv")
    pd.testing.assert_frame_equal(predicted(), labels)
    assert_allclose(labels["prediction"], model.predict(trial), atol=1e-4)
    assert_allclose(labels[["probability_0", "probability_1"]], model.predict_proba(trial), atol=1e-4)
    trial[["dose", "age"]].to_csv("new.csv", index=False)
    assert list(predicted("new.csv")) == ["dose", "age", "prediction", "gate_0", "gate_1"]


@pytest.mark.parametrize(
    ("formula", "options", "settings"),
    [
        ("pain~dose+site", "-k 2 --shared site --shared scales", {"n_components": 2, "shared": ["site", "scales"]}),
        ("pain~dose", "-k 2x2 --ridge 3", {"n_components": (2, 2), "ridge": 3}),
        ("attacks~dose+offset(log(days))", "-k 1 --family poisson", {"family": "poisson"}),
        ("attacks~dose", "-k 1 --family binomial:n", {"family": Binomial("n")}),
        ("site~dose", "-k 1 --family categorical", {"family": "categorical"}),
        ("old~dose", "-k 1 --family bernoulli", {"family": "bernoulli"}),
        ("pain~I(dose*old)", "-k 1", {}),
        ("pain~I(old==True)", "-k 1", {}),
        ("Surv(days,old)~dose", "-k 1 --family weibull", {"family": "weibull"}),
        ("Surv(pain,site=='north')~dose", "-k 2 --shared scales", {"n_components": 2, "shared": ["scales"]}),
    ],
)
def test_the_options_are_the_settings(trial, formula, options, settings):
    result = fitted(f"--formula {formula} {options} --save m.json")
    model = em.MixtureOfExperts(formula=formula, random_state=0, **settings).fit(trial)
    assert result["log_likelihood"] == pytest.approx(model.log_likelihood_, abs=1e-3)
    assert result["n_parameters"] == model.n_parameters_
    expected = pd.Series(model.predict(trial)).tolist()
    assert predicted()["prediction"].tolist() == pytest.approx(expected, abs=1e-3)


def test_gated_classes_and_switching_regressions(trial):
    fitted("--columns pain,dose --gate ~age -k 2 --save m.json")
    assert_allclose(predicted()["probability_1"], em.load("m.json").predict_proba(trial)[:, 1])
    fitted("--model hmm --formula pain~dose --group patient -k 2 --save m.json")
    assert_allclose(predicted()["state"], em.load("m.json").predict(trial))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--formula pain~dos", "no column 'dos'"),
        ("--formula ~dose", "names a response"),
        ("--formula pain~dose --columns pain", "takes the place of --columns"),
        ("--formula pain~dose --covariance tied", "--shared scales"),
        ("--formula pain~dose --noise", "--noise is for"),
        ("--formula pain~dose --shared age", "what can be shared"),
        ("--formula pain~dose --family beta", "family must be one of"),
        ("--formula pain~print(dose)", "not allowed"),
        ("--formula pain~dose --gate ~dose --group patient", "changes within one, at data row 2"),
        ("--columns pain --shared scales", "--shared is for"),
    ],
)
def test_refusals(options, message):
    assert message in run(f"fit trial.csv -k 2 {options}", 2).stderr


def test_a_missing_covariate_is_placed(trial):
    trial.assign(dose=np.where(trial.index == 4, np.nan, trial["dose"])).to_csv("gap.csv", index=False)
    assert "data row 5, column 'dose'" in run("fit gap.csv --formula pain~dose", 2).stderr
