"""Agreement with every independent fit that has covariates or a linear predictor."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import emkit as em

CASES = """
    cosmesis_interval_lognormal cosmesis_interval_weibull_regression gehan_weibull_regression lung_exponential
    lung_lognormal lung_weibull tobin_tobit cheating_lca_k2_gpa election_lca_k3_party co2_regression_k2
    mcycle_experts_k3 npreg_gaussian_k2 npreg_poisson_k2 tone_experts_k2 tone_regression_k2 federalist_zip
    grouseticks_zip_regression
""".split()  # noqa: SIM905
RESPONSES = {"interval": "Intervals(lower, upper)", "right": "Surv(time, event)", "left": "Censored(durable, lower=0)"}


def fit(reference, name, **settings):
    model, data = reference.case(name)["model"], reference.frame(name)
    gate = "~ " + " + ".join(model["gating_predictors"]) if "gating_predictors" in model else None
    if model["type"] == "latent_class":
        data = data.dropna(subset=None if model["rows"] == "complete" else model["gating_predictors"])
        return em.Mixture(model["k"], dict.fromkeys(model["items"], "categorical"), gate=gate, **settings).fit(data)
    formula = model.get("formula") or f"{RESPONSES[model['censoring']]} ~ {' + '.join(['1', *model['predictors']])}"
    estimator = em.MixtureOfExperts(model.get("k", 1), formula, model.get("family", model["type"]), gate, **settings)
    return estimator.fit(data, sample_weight=data.get(model.get("frequency")))


def converted(recorded):
    values = {{"sds": "scales", "scale": "scales"}.get(name, name): own for name, own in recorded.items()}
    if items := values.pop("item_probabilities", None):
        values["probabilities"] = np.array(list(items.values()), float).swapaxes(0, 1)
    several = values.keys() & {"weights", "gating_coefficients"}
    return {name: np.array(own if several else [own], float) for name, own in values.items()}


def test_no_case_is_left_out(reference):
    models = pd.DataFrame([case["model"] for case in reference.cases], [case["id"] for case in reference.cases])
    of_type = models["type"].isin(["regression_mixture", "censored_regression", "zero_inflated_poisson"])
    with_covariates = models.filter(like="predictors").notna().any(axis=1) & (models["type"] != "linear_mixed")
    assert set(models.index[of_type | with_covariates]) == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_from_the_recorded_parameters(reference, name):
    case = reference.case(name)
    model = fit(reference, name, start=converted(case["parameters"]), max_iter=0)
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=1e-6)
    assert model.n_parameters_ == case["n_parameters"]
    errors = model.standard_errors()
    for parameter, expected in converted(case["standard_errors"]).items():
        assert_allclose(np.nan_to_num(errors[parameter]), np.nan_to_num(expected), rtol=0.01, err_msg=parameter)


@pytest.mark.parametrize("name", CASES)
def test_the_default_fit(reference, name):
    model = fit(reference, name, random_state=0)
    assert model.log_likelihood_ > reference.case(name)["log_likelihood"] - 1e-3
    assert model.diagnose().verdict in (("maximum", "boundary") if "lca" in name else ("maximum",))
