"""Families, limits, intervals and truncation from the command line."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose
from simulate_files import biomarker, customers

import emkit as em
from emkit.families import Binomial, StudentT

pytestmark = pytest.mark.filterwarnings("always::emkit.FitWarning", "always::emkit.DataWarning")
TABLE = customers(120).assign(level=biomarker(120).level, tries=20)
ENDS = em.Intervals.parse(TABLE.level)
TABLE = TABLE.assign(low=np.where(ENDS.lower > 0, ENDS.lower, np.nan), high=ENDS.upper)
MIXED = TABLE.iloc[:, :7]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv", index=False)
    MIXED.to_csv("mixed.csv", index=False)


def fit_json(line):
    return json.loads(run(f"fit {line} -k 2 --json").stdout)


@pytest.mark.parametrize(
    ("flags", "family", "truncation"),
    [
        ("--columns level", {"level": "gaussian"}, None),
        ("--columns level --family Lognormal", {"level": "lognormal"}, None),
        ("--family low=lognormal --interval low,high", {"level": "lognormal"}, None),
        ("--family spend=t:4", {"spend": StudentT(4)}, None),
        ("--family visits=binomial:TRIES", {"visits": Binomial("tries")}, None),
        ("--columns visits --family zero_inflated_poisson", {"visits": "zero_inflated_poisson"}, None),
        ("--columns spend --family gamma+gaussian", {"spend": ["gamma", "gaussian"]}, None),
        ("--family plan=categorical,AGE=gaussian", {"plan": "categorical", "age": "gaussian"}, None),
        ("--columns spend --truncation 5,", {"spend": "gaussian"}, (5, None)),
    ],
)
def test_a_command_fits_and_predicts_as_python_does(flags, family, truncation):
    model = em.Mixture(2, family, truncation=truncation, random_state=0).fit(TABLE)
    assert fit_json(f"table.csv {flags} --save m.json")["bic"] == pytest.approx(model.bic(), abs=1e-4)
    TABLE.iloc[:, ::-1].rename(columns=str.upper).to_csv("other.csv", index=False)
    predicted = pd.read_csv(io.StringIO(run("predict m.json other.csv").stdout))
    assert_allclose(predicted.probability_1, model.predict_proba(TABLE)[:, 1], atol=1e-4)


def test_auto_reports_its_choice_and_predicts_without_the_columns_it_left_out():
    result = run("fit mixed.csv -k 2-3 --family auto --save m.json --labels labels.csv")
    assert "visits=poisson, plan=categorical, newsletter=bernoulli" in result.stderr
    assert "premium" in result.stdout
    MIXED.drop(columns="customer").head(1).to_csv("one.csv", index=False)
    predicted = pd.read_csv(io.StringIO(run("predict m.json one.csv").stdout))
    assert predicted.probability_0[0] == pytest.approx(pd.read_csv("labels.csv").probability_0[0])
    MIXED.head(2).assign(plan=["plus", "gold"]).to_csv("new.csv", index=False)
    assert "'gold' in data row 2, column 'plan'" in run("predict m.json new.csv", 2).stderr


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace("<", "≤ "),
        lambda text: text.replace("plus", "plu\u0301s", 3).replace("plus", "pl\u00fas"),
        lambda text: text.replace("yes", "YES", 3),
    ],
)
def test_other_spellings_give_the_same_fit(change):
    Path("other.csv").write_text(change(Path("mixed.csv").read_text()), encoding="utf-8")
    assert fit_json("other.csv --family auto")["bic"] == pytest.approx(fit_json("mixed.csv --family auto")["bic"])


def test_levels_that_look_alike_are_pointed_out():
    Path("other.csv").write_text(Path("mixed.csv").read_text().replace("basic", "BASIC.", 1))
    assert "In column 'plan', 'BASIC.' is read as 'basic'" in run("fit other.csv -k 1 --family auto").stderr


def test_a_file_of_bins():
    Path("bins.csv").write_text("from,to,n\n,1,9\n1,2,30\n2,3,12\n3,4,4\n4,5,15\n5,6,25\n6,,8\n")
    bins = pd.read_csv("bins.csv")
    model = em.Mixture(2, random_state=0).fit(em.Intervals(bins["from"], bins.to), sample_weight=bins.n)
    assert fit_json("bins.csv --interval from,to --weights n")["bic"] == pytest.approx(model.bic())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--family normalish", "normalish"),
        ("--family binomial", "trials"),
        ("--family spend=t:few", "df"),
        ("--family nope=gamma", "nope"),
        ("--family age=gamma,poisson", "--family"),
        ("--family age=gamma,age=poisson", "twice"),
        ("--family spend=poisson", "data row 1, column 'spend'"),
        ("--family plan=gamma", "column 'plan', data row 1"),
        ("--interval low", "--interval"),
        ("--interval spend,visits", "data row 1"),
        ("--columns spend --truncation 9,a", "truncation"),
        ("--columns spend --truncation 0,1", "data row 1"),
    ],
)
def test_bad_input_is_named(flags, message):
    assert message in run(f"fit table.csv -k 2 {flags}", 2).stderr
