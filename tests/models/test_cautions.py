"""Reasons to doubt the groups stand beside the verdict, wherever that is shown."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run
from scipy import stats

import emkit as em

RNG = np.random.default_rng(2)


def groups(sizes, gap, d=1):
    return np.concatenate([RNG.normal(gap * c, 1, (size, d)) for c, size in enumerate(sizes)])


def cautions(model, X, **given):
    return " ".join(model.set_params(random_state=0).fit(X, **given).diagnose().cautions)


@pytest.mark.parametrize("model", [em.GaussianMixture(2), em.HMM(2), em.BayesianGaussianMixture(4)], ids=repr)
def test_clear_groups_have_none(model):
    assert cautions(model, groups([150, 150], 6)) == ""


@pytest.mark.parametrize(
    "model", [em.GaussianMixture(2, covariance_type="tied"), em.HMM(2, covariance_type="tied")], ids=repr
)
def test_no_better_than_one(model):
    x = stats.norm.ppf(np.random.default_rng(0).permutation(np.arange(0.5, 300)) / 300)
    x = np.sinh(0.2 + np.arcsinh(x))[:, None]
    found = cautions(model, x)
    one = 2 * np.log(300) - 2 * stats.norm.logpdf(x, x.mean(), x.std()).sum()
    assert f"whose BIC is lower by {model.bic() - one:.1f}" in found


def test_a_handful():
    assert "component 1 has about 8" in cautions(em.GaussianMixture(2), groups([92, 8], 9))


def test_overlap():
    """At 2 deviations, with weights of 0.85 and 0.15, the boundary is at 1.87, which 55% of the smaller group pass."""
    found = cautions(em.GaussianMixture(2, covariance_type="tied"), groups([17_000, 3_000], 2))
    assert found.startswith("The components overlap")
    assert int(found.split("only ")[1][:2]) == pytest.approx(55, abs=4)


def test_too_many_parameters():
    assert "41 parameters for 60 rows" in cautions(em.GaussianMixture(2), groups([30, 30], 9, 5))


def test_an_optimum_that_few_runs_reach():
    model = em.GaussianMixture(8, covariance_type="diag", n_init=12)
    assert "Only 1 of 12 runs" in cautions(model, RNG.random((400, 6)))


def test_they_are_shown_and_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"x": groups([92, 8], 9)[:, 0]}).to_csv("rows.csv", index=False)
    (caution,) = json.loads(run("fit rows.csv -k 2 --json --save model.json --report fit.html").stdout)["cautions"]
    model = em.load("model.json")
    assert "handful" in caution
    assert model.diagnose().cautions == (caution,)
    assert f"Caution: {caution}" in model.summary().notes
    assert caution in Path("fit.html").read_text(encoding="utf-8")
