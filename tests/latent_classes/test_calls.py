import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import run
from numpy.testing import assert_allclose
from surveys import ITEMS, answers

import emkit as em

DATA = answers()
MODEL = em.Mixture(3, "bernoulli", random_state=0).fit(DATA[ITEMS])
GATED = em.three_step(MODEL, DATA, covariates="~ x + vote")
DISTAL = em.three_step(MODEL, DATA, outcome="y")


def test_tests_across_classes():
    def gap(params):
        return params["means"][2, 0] - params["means"][0, 0]

    z = gap(DISTAL.params_) / DISTAL.standard_errors(of=gap)
    assert DISTAL.wald_test(classes=[0, 2]).statistic == pytest.approx(z**2) == DISTAL.wald_test(gap).statistic
    assert DISTAL.wald_test(gap, gap(DISTAL.params_)).p_value == 1
    assert DISTAL.tests().classes.tolist() == ["all", "0 vs 1", "0 vs 2", "1 vs 2"]
    assert [GATED.wald_test(of).dof for of in (None, "x", "vote")] == [6, 2, 4]


@pytest.mark.parametrize(
    ("outcome", "family", "dof"),
    [
        ("vote", "auto", 4),
        ("sex", "auto", 2),
        ("count", "poisson", 2),
        ("count", "negative_binomial", 2),
        ("count", "zero_inflated_poisson", 2),
        ("rating", "ordinal", 2),
        ("time", "gamma", 4),
        ("time", "lognormal", 2),
        ("y", "t", 2),
        ("Surv(time, seen) ~ 1", "weibull", 2),
        ("count ~ x", "poisson", 4),
    ],
)
@pytest.mark.parametrize("method", ["bch", "two_step"])
def test_other_families(outcome, family, dof, method):
    rng = np.random.default_rng(0)
    means = np.exp(DATA.y / 3)
    data = DATA.assign(count=rng.poisson(3 * means), rating=DATA.y.clip(0, 3).round(), time=rng.gamma(3, means))
    step = em.three_step(MODEL, data.assign(seen=DATA.index % 4 > 0), outcome=outcome, family=family, method=method)
    assert step.wald_test().dof == dof
    assert step.wald_test().p_value < 0.05
    assert "Wald test" in str(step)


def test_the_reference_class_changes_no_test():
    other = em.three_step(MODEL, DATA, covariates="~ x + vote", reference=2)
    assert not other.params_["gating_coefficients"][2].any()
    assert_allclose(other.tests().statistic, GATED.tests().statistic, rtol=1e-6)
    pd.testing.assert_frame_equal(other.odds_ratios(), GATED.odds_ratios(reference=2))
    assert_allclose(other.odds_ratios().loc[0, "upper"], 1 / GATED.odds_ratios().loc[2, "lower"])
    assert_allclose(
        np.exp(other.conf_int(0.9)["gating_coefficients"].lower[:2, 1:]).ravel(), other.odds_ratios(0.9).lower
    )
    assert "gating_coefficients[2" not in str(other)


def test_odds_of_a_binary_outcome():
    step = em.three_step(MODEL, DATA, outcome="sex")
    odds = 1 / (1 / step.params_["probabilities"].ravel() - 1)
    assert_allclose(step.odds_ratios().odds_ratio, odds[1:] / odds[0])


def test_any_way_to_give_the_same_rows(tmp_path):
    MODEL.save(tmp_path / "model.json")
    loaded = em.load(tmp_path / "model.json")
    unnamed = em.Mixture(3, "bernoulli", random_state=0).fit(DATA[ITEMS].to_numpy())
    shuffled = DATA.sample(frac=1, random_state=0)
    ways = [(loaded, DATA), (MODEL, shuffled), (MODEL, {"y": DATA.y}), (unnamed, DATA), (MODEL, pl.from_pandas(DATA))]
    for model, X in ways:
        assert em.three_step(model, X, outcome="y").wald_test() == pytest.approx(DISTAL.wald_test(), rel=1e-5)
    assert not loaded._result.has_data


def test_a_design_carries_over(tmp_path):
    data = DATA.assign(w=1.5 + DATA.index % 3, psu=DATA.index % 30)
    design = em.SurveyDesign("w", clusters="psu")
    model = em.Mixture(3, dict.fromkeys(ITEMS, "bernoulli"), random_state=0).fit(data, sample_weight=design)
    step = em.three_step(model, data, outcome="y")
    assert step.summary().dof == 29
    model.save(path := tmp_path / "model.json")
    assert str(em.three_step(em.load(path), data, outcome="y", sample_weight=design)) == str(step)
    with pytest.raises(em.InputError, match="not the data, weights"):
        em.three_step(em.load(path), data, outcome="y")
    data.to_csv(file := tmp_path / "data.csv", index=False)
    assert str(step) in run(f"three-step {path} {file} --outcome y --weights w --clusters psu").stdout


def test_codes_for_missing():
    coded = DATA.assign(y=DATA.y.mask(DATA.index % 9 == 0, -999))
    with pytest.raises(em.InputError, match="-999"):
        em.three_step(MODEL, coded, outcome="y")
    step = em.three_step(MODEL, coded, outcome="y", missing_values=[-999])
    assert str(step) == str(em.three_step(MODEL, coded.replace(-999, np.nan), outcome="y"))
    assert "Left out for gaps" in str(step)
    assert "Caution" not in str(step)
    assert "Caution" in str(em.three_step(MODEL, DATA.assign(y=DATA.y[:70]), outcome="y"))


def test_the_result_holds_no_rows():
    data = answers(20_000)
    step = em.three_step(em.Mixture(3, "bernoulli", start=MODEL.params_).fit(data[ITEMS]), data, outcome="y ~ x")
    assert len(saved := pickle.dumps(step)) < 30_000
    assert str(pickle.loads(saved)) == str(step)


def test_two_commands(tmp_path):
    DATA.to_csv(file := tmp_path / "data.csv", sep=";", decimal=",", index=False)
    path = tmp_path / "model.json"
    shown = run(f"fit {file} --columns {','.join(ITEMS)} --family bernoulli -k 1-4 --enumerate --save {path}").stdout
    assert all(word in shown for word in ("sabic", "smallest_class", "if assigned to 2", "has k = 3"))
    analyses = json.loads(run(f"three-step {path} {file} --outcome y --outcome vote --json").stdout)["analyses"]
    assert_allclose(analyses[0]["standard_errors"]["means"], DISTAL.standard_errors()["means"], rtol=1e-4)
    assert analyses[1]["tests"][0]["dof"] == 4
    shown = run(f"three-step {path} {file} --covariates ~x+vote").stdout
    assert f"{GATED.odds_ratios().odds_ratio.iloc[0]:#.3g}" in shown
    assert "--outcome" in run(f"three-step {path} {file}", 2).stderr
    assert "height" in run(f"three-step {path} {file} --outcome height", 2).stderr


@pytest.mark.parametrize(
    ("data", "asked", "message"),
    [
        (DATA, {}, "needs an outcome"),
        (DATA, {"outcome": "height"}, "'height' is not among"),
        (DATA, {"outcome": ["y", "x"]}, "one column's name"),
        (DATA, {"covariates": ["x"]}, "must be terms"),
        (DATA, {"covariates": "~ height"}, "height"),
        (DATA, {"covariates": "~ 1"}, "names no column"),
        (DATA.assign(y=DATA.y[:6]), {"outcome": "y"}, "need at least 5"),
        (DATA.assign(t=DATA.y + 20), {"outcome": "Surv(hidden, t, t > 0) ~ 1", "family": "weibull"}, "delayed entry"),
        (DATA, {"outcome": "a"}, "define the classes"),
        (DATA, {"outcome": "y", "covariates": "~ y"}, "'y'"),
        (DATA, {"outcome": "y", "method": "lanza"}, "method must be"),
        (DATA, {"outcome": "y", "shared": ["x"]}, "is a formula"),
        (DATA, {"covariates": "~ x", "reference": 3}, "reference"),
        (DATA[:100], {"outcome": "y"}, "the 900 rows of the fit"),
        (DATA.assign(a=DATA.b), {"outcome": "y"}, "not the data"),
        (DATA.assign(x=DATA.x.mask(DATA.index == 5)), {"covariates": "~ x"}, "row 5"),
        (DATA.assign(z=2 * DATA.x), {"covariates": "~ x + z"}, "'z' follows from 'x'"),
    ],
)
def test_bad_arguments(data, asked, message):
    with pytest.raises((em.InputError, em.InferenceError), match=message):
        em.three_step(MODEL, data, **asked)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (em.KMeans(2), "a fitted mixture"),
        (em.HMM(2, n_init=1), "a fitted mixture"),
        (em.GaussianMixture(1), "only one"),
        (em.Mixture(2, {"x": "gaussian"}, gate="~ y", n_init=1), "without a gate"),
        (em.GaussianMixture(2, noise=True, n_init=1), "noise=False"),
        (em.GaussianMixture(2, assignment="hard", n_init=1), "Hard assignment"),
        (em.BayesianGaussianMixture(2), "bound"),
    ],
)
@pytest.mark.filterwarnings("ignore::emkit.FitWarning")
def test_models_that_have_no_such_classes(model, message):
    model.set_params(random_state=0).fit(DATA[["x", "y"]] + 9 * DATA[["a"]].to_numpy())
    with pytest.raises((em.InputError, em.InferenceError), match=message):
        em.three_step(model, DATA[["vote"]], outcome="vote")
