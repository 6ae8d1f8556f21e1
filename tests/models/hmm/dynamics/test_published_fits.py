"""Default fits against depmixS4, statsmodels, moveHMM and msm."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit

import emkit as em


def assert_agrees(model, case, recorded):
    """`recorded` takes our parameters to the case's."""
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=1e-4)
    assert model.n_parameters_ == case["n_parameters"]
    assert model.diagnose().verdict == ("boundary" if case["parameters_on_boundary"] else "maximum")
    for name in recorded(model.params_):

        def own(params, name=name):
            return np.ravel(recorded(params)[name])

        errors = np.array(case["standard_errors"][name], float).ravel()
        known = ~np.isnan(errors)
        assert np.all(np.abs(own(model.params_) - np.ravel(case["parameters"][name]))[known] < 0.01 * errors[known])
        assert_allclose(model.standard_errors(of=own)[known], errors[known], rtol=0.005, err_msg=name)


def test_covariates(structured):
    speed = structured.table("speed")
    speed["before"] = speed.groupby("series").pacc.shift()  # The peer takes the covariates of the row that is left.
    model = em.HMM(2, {"rt": "gaussian"}, transition_formula="~ before", random_state=0).fit(speed, groups="series")

    def recorded(p):
        return {
            "leave": p["transition_coefficients"][[0, 1], [1, 0]],
            "means": p["means"],
            "variances": p["covariances"],
        }

    assert_agrees(model, structured.case("speed_covariate_hmm_k2"), recorded)


def test_the_intercept_form(structured):
    model = em.HMM(2, ar_order=1, shared=["scales"], random_state=0).fit(structured.table("fed_funds"))

    def recorded(p):
        return {name: p[name] for name in ("transition", "intercepts", "ar")} | {"variance": p["covariances"][0]}

    assert_agrees(model, structured.case("fed_funds_switching_ar1"), recorded)


def test_hamiltons_model(structured):
    growth = structured.table("hamilton_gnp")
    case = structured.case("hamilton_mean_switching_ar4")
    model = em.HMM(2, ar_order=4, ar_form="mean", shared=["ar", "scales"], random_state=0).fit(growth)

    def recorded(p):
        return {"transition": p["transition"], "means": p["means"], "ar": p["ar"][0], "variance": p["covariances"][0]}

    assert_agrees(model, case, recorded)
    assert_allclose(model.predict_proba(growth)[4:, 0], case["smoothed"]["probability"], atol=2e-5)


def test_steps_and_turns(structured):
    elk = structured.table("elk")
    case = structured.case("elk_movement_hmm_k2")
    model = em.HMM(2, {"step": "zero_inflated_gamma", "angle": "von_mises"}, random_state=0).fit(elk, groups="animal")

    def recorded(p):
        return {
            "initial": p["initial"],
            "leave": logit(p["transition"][[0, 1], [1, 0]]),
            "step_mean": p["shapes"] * p["scales"],
            "step_sd": np.sqrt(p["shapes"]) * p["scales"],
            "zero_mass": p["zero_probabilities"],
            "angle_mean": p["mean_angles"],
            "angle_concentration": p["concentrations"],
        }

    assert_agrees(model, case, recorded)
    assert_array_equal(model.predict(elk), case["viterbi"]["path"])


def test_continuous_time(structured):
    cav = structured.table("cav")
    cav["state"] = cav.state.mask(cav["first"] == 1)  # It is known without error, and `initial` says so.
    case = structured.case("cav_continuous_time_hmm")
    moves = case["model"]["rate_entries"]
    errors = case["model"]["error_entries"]
    settings = {"moves": moves, "misclassification": errors, "exact_absorption": True, "initial": [1, 0, 0, 0]}
    model = em.HMM(4, {"state": "categorical"}, continuous_time=True, **settings)

    def recorded(p):
        return {
            "rates": p["transition_rates"][*np.transpose(moves)],
            "errors": p["probabilities"][:, 0][*np.transpose(errors)],
        }

    assert_agrees(model.fit(cav, groups="patient", time="years"), case, recorded)
