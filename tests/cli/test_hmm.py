"""Hidden Markov models from the command line."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose, assert_array_equal

import emkit as em

pytestmark = pytest.mark.filterwarnings("always::emkit.FitWarning", "always::emkit.DataWarning")
_rng = np.random.default_rng(0)
_STATES = (np.cumsum(_rng.random((60, 3)) < 0.12, axis=0) % 2).ravel()
TABLE = pd.DataFrame({"unit": [30, 10, 20] * 60, "x": _rng.normal(3.0 * _STATES, 1).round(3)})
TABLE.loc[[4, 50], "x"] = np.nan
FIT = "fit table.csv --model hmm --group unit"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv", index=False)


@pytest.fixture(scope="module")
def model():
    return em.HMM(2, random_state=0).fit(TABLE, groups="unit")


def predicted(line):
    return pd.read_csv(io.StringIO(run(line).stdout))


@pytest.mark.parametrize("k", ["2", "1-3"])
def test_fit_is_the_librarys(k, model):
    found = json.loads(run(f"{FIT} -k {k} --json").stdout)
    assert (found["n_components"], found["columns"], list(found["left_out"])) == (2, ["x"], ["unit"])
    assert_allclose(found["log_likelihood"], model.log_likelihood_, atol=1e-5)
    assert_allclose(found["standard_errors"]["transition"], model.standard_errors()["transition"], rtol=1e-2)


def test_interleaved_rows_come_back_in_their_order():
    assert "Hidden Markov model: 2 states" in run(f"{FIT} -k 2 --save m.json --labels labels.csv").stdout
    found, saved = predicted("predict m.json table.csv"), em.load("m.json")
    assert found.equals(pd.read_csv("labels.csv"))
    assert found[["unit", "x"]].equals(TABLE)
    for _, own in found.groupby("unit"):
        assert_array_equal(own.state, saved.predict(own[["x"]]))
        assert_allclose(own.probability_1, saved.predict_proba(own[["x"]])[:, 1])
    TABLE.rename(columns={"unit": "site"}).to_csv("other.csv", index=False)
    assert predicted("predict m.json other.csv --group site").state.equals(found.state)


def test_a_model_of_an_array_does_not_take_the_group_for_a_measurement():
    model = em.HMM(2, random_state=0).fit(TABLE[["x"]].to_numpy(), groups=TABLE.unit)
    model.save("m.json")
    expected = model.predict(TABLE[["x"]].to_numpy(), groups=TABLE.unit)
    assert_array_equal(predicted("predict m.json table.csv --group unit").state, expected)


def test_semicolons_and_decimal_commas_change_nothing():
    expected = run(f"{FIT} -k 2 --json").stdout
    TABLE.to_csv("table.csv", index=False, sep=";", decimal=",")
    assert run(f"{FIT} -k 2 --json").stdout == expected


def test_a_mixed_table():
    kinds = np.where(np.random.default_rng(1).random(180) < 0.2 + 0.6 * _STATES, "wet", "dry")
    TABLE.assign(sky=kinds, day=pd.date_range("2020", periods=180)).to_csv("table.csv", index=False)
    assert "sky" in run(f"{FIT} -k 2 --family auto --save m.json").stdout
    agreement = np.mean(predicted("predict m.json table.csv").state == _STATES)
    assert max(agreement, 1 - agreement) > 0.9


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit table.csv --model chain", "--model takes mixture"),
        ("fit table.csv --model hmm --group site", "site"),
        ("fit table.csv --model hmm --group x -k 2 --columns unit", "is missing"),
        (f"{FIT} --noise", "--noise is for --model mixture"),
        (f"{FIT} -k 2 --weights x", "weight"),
    ],
)
def test_mistakes_are_named(line, message):
    assert message in run(line, 2).stderr
