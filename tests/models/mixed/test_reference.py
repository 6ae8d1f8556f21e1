"""Against lme4 and lcmm on public data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import emkit as em

LINEAR = ["oats_nested", "orthodont_slope", "penicillin_crossed", "sleepstudy_slope_ml_reml"]
GENERALISED = ["bacteria_logistic_intercept", "cbpp_binomial_intercept"]
GROWTH = ["chicks_trajectories_k3", "paquid_growth_k2", "paquid_growth_k3"]


def fitted(structured, name, **settings):
    case = structured.case(name)
    own = case["model"]
    formula = own.get("formula")
    if formula is None:
        random = " + ".join(["1", *own["random_predictors"]]) if own["random_predictors"] else "0"
        formula = f"{own['response']} ~ {' + '.join(own['predictors'])} + ({random} | {own['group']})"
    model = em.MixedModel(own.get("k", 1), formula, own.get("family", "gaussian"), random_state=0, **settings)
    return model.fit(pd.read_csv(structured.folder / case["data"]))


def in_our_names(recorded):
    found = {name: recorded[name] for name in ("weights", "coefficients") if name in recorded}
    covariances = recorded.get("random_covariances") or [
        recorded.get("random_covariance", recorded.get("random_variance"))
    ]
    found |= dict(zip(("random_covariances", "random_covariances_2"), covariances, strict=False))
    found["residual_variances"] = recorded.get("residual_variance")
    return {name: np.array(value) for name, value in found.items() if value is not None}


def assert_agree(ours, recorded, rtol):
    for name, value in in_our_names(recorded).items():
        assert_allclose(ours[name], np.broadcast_to(value, ours[name].shape), rtol=rtol, err_msg=name)


@pytest.mark.parametrize("name", LINEAR + GENERALISED + GROWTH)
def test_a_default_fit_agrees(structured, name):
    case = structured.case(name)
    model = fitted(structured, name)
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=1e-3)
    assert model.n_parameters_ == case["n_parameters"]
    assert model.diagnose().verdict == "maximum"
    assert_agree(model.params_, case["parameters"], 1e-3)
    assert_agree(model.standard_errors(), case["standard_errors"], 1e-2)


@pytest.mark.parametrize("name", LINEAR + GENERALISED + GROWTH)
def test_the_likelihood_at_the_recorded_parameters(structured, name):
    case = structured.case(name)
    model = fitted(structured, name, start=in_our_names(case["parameters"]), max_iter=0)
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=1e-4)


@pytest.mark.parametrize("name", LINEAR)
def test_reml_and_the_effects(structured, name):
    recorded = structured.case(name)["reml"]
    model = fitted(structured, name, reml=True)
    assert model.log_likelihood_ == pytest.approx(recorded["log_likelihood"], abs=1e-6)
    assert_agree(model.params_, recorded["parameters"], 1e-4)
    assert_allclose(model.standard_errors()["coefficients"][0], recorded["peer_standard_errors"]["coefficients"], 1e-4)
    for factor, effects in zip(model.n_groups_, recorded["random_effects"], strict=True):
        assert_allclose(model.random_effects(factor=factor)["mean"].sort_index(), effects, atol=1e-4)


@pytest.mark.parametrize("name", GENERALISED)
def test_one_node_is_laplace(structured, name):
    recorded = structured.case(name)["laplace"]
    model = fitted(structured, name, n_nodes=1)
    assert model.log_likelihood_ == pytest.approx(recorded["log_likelihood"], abs=1e-6)
    assert_agree(model.params_, recorded["parameters"], 1e-4)
    assert "integrals are coarse" in model.diagnose().cautions[0]


@pytest.mark.parametrize("reml", [False, True])
def test_a_split_plot_has_the_degrees_of_freedom_of_its_strata(structured, reml):
    """Yates' oats: 10 between the plots, and 53 within."""
    assert_allclose(fitted(structured, "oats_nested", reml=reml)._fitted.facts["dof"][0, 1:], [53, 10, 10], rtol=1e-4)
