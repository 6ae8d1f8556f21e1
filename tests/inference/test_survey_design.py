"""Design-based inference. The recorded numbers are those of R's survey 4.1 on `households()`."""

import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose
from surveys import ITEMS, answers, households

import emkit as em

DATA = households()
DESIGN = em.SurveyDesign(weights="w", strata="stratum", clusters="psu")
PARTS = ["w", "stratum", "psu"]


def mean_of(data=DATA, design=DESIGN):
    return em.Mixture(1, {"y": "gaussian"}).fit(data, sample_weight=design)


@pytest.mark.parametrize(
    ("design", "mean", "error"),
    [
        (DESIGN, 1.996131547, 0.3132067432),
        (em.SurveyDesign(DATA.w * 1e6, list(DATA.stratum.astype(str)), DATA.psu), 1.996131547, 0.3132067432),
        (em.SurveyDesign("w", "stratum"), 1.996131547, 0.09026592486),
        (em.SurveyDesign(clusters="psu"), 1.957416899, 0.143688304),
        (em.SurveyDesign(DATA.w * (DATA.x > 0.3), "stratum", "psu"), 2.913920919, 0.3645135916),
    ],
)
def test_a_mean_is_that_of_svymean(design, mean, error):
    model = mean_of(design=design)
    assert_allclose([model.means_.item(), model.standard_errors()["means"].item()], [mean, error], rtol=1e-7)


def test_a_proportion_is_that_of_svymean():
    model = em.Mixture(1, {"sick": "bernoulli"}).fit(DATA, sample_weight=DESIGN)
    assert model.standard_errors()["probabilities"].item() == pytest.approx(0.05888414882, rel=1e-7)


@pytest.mark.parametrize(
    ("formula", "family", "coefficients", "errors"),
    [
        ("y ~ x", "gaussian", [1.982776662, 1.007087563], [0.2306747086, 0.1606035526]),
        ("sick ~ x", "bernoulli", [0.272303069, 0.7424624559], [0.2393038036, 0.2429269452]),
    ],
)
def test_a_regression_is_that_of_svyglm(formula, family, coefficients, errors):
    model = em.MixtureOfExperts(1, formula, family).fit(DATA, sample_weight=DESIGN)
    assert_allclose(model.coefficients_[0], coefficients, rtol=1e-6)
    assert_allclose(model.standard_errors()["coefficients"][0], errors, rtol=1e-6)


def test_intervals_and_tests_have_the_designs_degrees_of_freedom():
    assert_allclose(np.ravel(mean_of().conf_int()["means"]), [1.287608669, 2.704654424], rtol=1e-7)
    assert mean_of().summary().dof == 9
    both = em.GaussianMixture(1).fit(DATA[["y", "x", *PARTS]], sample_weight=DESIGN)
    assert both.feature_names_in_.tolist() == ["y", "x"]
    test = both.wald_test(lambda p: p["means"][0], [2, 0])
    assert test[:2] == (pytest.approx(0.01050406458, rel=1e-5), 2)
    assert test.p_value == pytest.approx((1 + test.statistic / 9) ** -4)  # The tail of F(2, 8).


def test_the_bootstrap_draws_clusters_within_strata():
    error = mean_of().standard_errors("bootstrap", n_resamples=300, random_state=0)["means"].item()
    assert error == pytest.approx(0.3132, rel=0.12)


@pytest.mark.parametrize("model", [em.Mixture(3, "bernoulli"), em.Mixture(2, "bernoulli", prior=True)])
def test_rows_that_repeat_within_clusters_add_no_information(model):
    once = answers(300)[ITEMS]
    model.set_params(random_state=0)
    simple = model.fit(once, sample_weight=em.SurveyDesign()).standard_errors()["probabilities"]
    size = model.aic() + 2 * model.log_likelihood_
    thrice = pd.concat([once] * 3).reset_index(names="person")
    model.fit(thrice, sample_weight=em.SurveyDesign(clusters="person"))
    assert_allclose(np.nanmedian(model.standard_errors()["probabilities"] / simple), 1, rtol=0.03)
    assert model.aic() + 2 * model.log_likelihood_ == pytest.approx(3 * size, rel=1e-3)


@pytest.mark.parametrize("criterion", ["auto", "cv"])
def test_a_selection_is_not_misled_by_clusters(criterion):
    data = pd.concat([answers(200, k=2)[ITEMS]] * 12).reset_index(names="person")
    model = em.Mixture(family="bernoulli", random_state=0)
    asked = {"n_components": [2, 4], "criterion": criterion}
    assert em.select(model, data[ITEMS], **asked).best_params_["n_components"] == 4
    choice = em.select(model, data, sample_weight=em.SurveyDesign(clusters="person"), **asked)
    assert choice.best_params_["n_components"] == 2


@pytest.mark.parametrize("kind", [em.HMM, em.Mixture])
def test_sequences_are_the_clusters_by_default(kind):
    rng = np.random.default_rng(0)
    who = np.tile(np.arange(60), 5)
    data = pd.DataFrame({"who": who, "y": rng.normal(3 * (who % 2))})
    model = kind(2, fixed={"transition": [[0.9, 0.1], [0.1, 0.9]]} if kind is em.HMM else None, random_state=0)
    sandwich = model.fit(data, groups="who").standard_errors("sandwich")["means"]
    for design in (em.SurveyDesign(), em.SurveyDesign(clusters="who")):
        model.fit(data, groups="who", sample_weight=design)
        assert_allclose(model.standard_errors()["means"], sandwich * np.sqrt(60 / 59), rtol=1e-4)


def test_a_dropped_row_is_one_without_weight():
    gappy = DATA.assign(x=DATA.x.mask((DATA.stratum == 2) & (DATA.psu == 0)))
    model = em.MixtureOfExperts(1, "y ~ x", missing="drop")
    dropped = model.fit(gappy, sample_weight=DESIGN).standard_errors()["coefficients"]
    model.fit(DATA.assign(w=DATA.w * gappy.x.notna()), sample_weight=DESIGN)
    assert_allclose(dropped, model.standard_errors()["coefficients"], rtol=1e-6)


def test_a_saved_model_keeps_its_errors_and_asks_for_the_same_design(tmp_path):
    (model := mean_of()).save(tmp_path / "model.json")
    loaded = em.load(tmp_path / "model.json")
    assert_allclose(loaded.conf_int()["means"], model.conf_int()["means"])
    with pytest.raises(em.InputError, match="not the SurveyDesign"):
        loaded.attach(DATA, em.SurveyDesign("w"))
    assert loaded.attach(DATA, DESIGN).bic() == pytest.approx(model.bic()) == model.bic(DATA, DESIGN)


def test_the_default_choice_takes_a_design():
    data = DATA[["y", *PARTS]].assign(id=range(240))
    model = em.cluster(data, n_components=[1, 2], sample_weight=DESIGN, random_state=0).best_estimator_
    assert model.feature_names_in_.tolist() == ["y"]
    assert model.standard_errors()["means"].item() == pytest.approx(0.3132067432)


def test_the_command_takes_a_design(tmp_path):
    DATA.drop(columns=["x", "sick"]).to_csv(file := tmp_path / "households.csv", index=False)
    assert "0.3132" in run(f"fit {file} -k 1 --weights w --strata stratum --clusters psu --full").stdout
    assert "0.1437" in run(f"fit {file} -k 1 --columns y --clusters psu --full").stdout
    assert "Stratum 10.5 has one" in run(f"fit {file} -k 1 --columns y --strata w --clusters w", 2).stderr
    assert "streamed" in run(f"fit {file} -k 1 --clusters psu --stream", 2).stderr
    assert "frequency" in run(f"fit {file} -k 1 --clusters psu --weights w --weight-type frequency", 2).stderr


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (em.SurveyDesign(strata="region"), "strata='region' names a column, but is not among"),
        (em.SurveyDesign(strata="stratum", clusters="stratum"), "Stratum 0 has one cluster"),
        (em.SurveyDesign(clusters=DATA.psu.mask(DATA.index == 7)), "missing value in row 7"),
        (em.SurveyDesign(clusters=[1, 2]), "each of 240 rows"),
        (em.SurveyDesign(-DATA.w), "row 0"),
    ],
)
def test_a_bad_design_is_refused(design, message):
    with pytest.raises(em.InputError, match=message):
        mean_of(design=design)


@pytest.mark.parametrize("model", [em.KMeans(2), em.BayesianGaussianMixture(2), em.TopicModel(2)])
def test_a_model_without_errors_takes_no_design(model):
    with pytest.raises(em.InputError, match="SurveyDesign"):
        model.fit(DATA[["y", "x"]].abs(), sample_weight=em.SurveyDesign(DATA.w))
