"""Agreement with fits that were computed independently."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import assert_params_close, log_likelihood

import emkit as em
from emkit.families.gaussian import STRUCTURES

FAITHFUL = ["faithful_VVV_k2", "faithful_waiting_V_k2"]
FROM_LABELS = [*(f"iris_{code}_k3" for code in STRUCTURES), "iris_VVV_k3_map", "galaxies_V_k4_map"]
OTHERS = [
    *("diabetes_VVV_k2_noise", "diabetes_VVV_k3", "diabetes_VVV_k4", "faithful_EEE_k3", "faithful_VVV_k3"),
    *("faithful_waiting_E_k2", "galaxies_V_k3", "galaxies_V_k4", "holzinger_VVI_k4", "newcomb_V_k1_noise"),
]
CASES = FAITHFUL + FROM_LABELS + OTHERS


def fitted(reference, name, **settings):
    model = reference.case(name)["model"]
    settings |= {"covariance_type": model["covariance"], "prior": model.get("prior"), "noise": "noise_density" in model}
    return em.GaussianMixture(model["k"], **settings).fit(reference.frame(name))


def stated_start(reference, name):
    if name in FAITHFUL:
        return reference.case(name)["start"]["parameters"]
    if name.startswith("iris"):
        return reference.table("iris")["species"]
    return np.digitize(reference.table("galaxies")["velocity"], [12, 21, 30])


def test_no_case_is_forgotten(reference):
    models = {case["id"]: case["model"] for case in reference.cases}
    assert set(CASES) == {name for name, m in models.items() if m["type"] == "gaussian_mixture" and "missing" not in m}


# The recorded steps under VVE go downhill.
@pytest.mark.parametrize("name", [name for name in FAITHFUL + FROM_LABELS if "VVE" not in name])
def test_plain_steps(reference, name):
    case = reference.case(name)
    for n_steps, expected in case["em_trace"].items():
        start = case["start"]["parameters"]
        model = fitted(reference, name, start=start, accelerate=False, tol=0, max_iter=int(n_steps))
        assert model.n_iter_ == int(n_steps)
        # Under these two the M-step is itself an iteration, with a tolerance of its own.
        tolerance = 1e-5 if case["model"]["covariance"] in ("VEE", "EVE") else 1e-8
        assert model.log_likelihood_ == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize("name", FAITHFUL + FROM_LABELS)
def test_optimum_from_the_stated_start(reference, name, accelerate):
    case = reference.case(name)
    model = fitted(reference, name, start=stated_start(reference, name), accelerate=accelerate)
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=1e-4)
    assert np.diff(model.history_).min() > -1e-10
    assert model.history_[-1] - model.log_likelihood_ == pytest.approx(case.get("log_prior", 0), abs=1e-4)
    assert model.log_likelihood_ == pytest.approx(log_likelihood(model.params_, reference.frame(name)), abs=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_recorded_parameters_are_a_fixed_point(reference, name):
    case = reference.case(name)
    model = fitted(reference, name, start=case["parameters"])
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=1e-4)
    assert model.n_parameters_ == case["n_parameters"]
    assert_params_close(model.params_, case["parameters"], rtol=1e-3, atol=1e-5)


def test_default_fits_reach_the_best_value_in_nine_cases_of_ten(reference):
    missed = {}
    for name in CASES:
        case = reference.case(name)
        best = case.get("best_of_many_starts", case)["log_likelihood"] + case.get("log_prior", 0)
        reached = np.array([fitted(reference, name, random_state=seed).history_[-1] for seed in range(10)])
        peer = max(case.get("peer_default_log_likelihood", {}).values(), default=-np.inf)
        assert reached.min() > peer - 1e-3, name
        if np.sum(reached > best - 0.1) < 9:
            missed[name] = reached - best
    assert len(missed) <= 0.1 * len(CASES), missed


def test_the_spurious_galaxies_do_not_win(reference):
    for seed in range(5):
        assert fitted(reference, "galaxies_V_k4", random_state=seed).covariances_.min() > 0.1**2


def test_default_prior_is_fraley_and_raftery_s(reference):
    name = "galaxies_V_k4_map"
    case = reference.case(name)
    model = em.GaussianMixture(4, prior=True, start=stated_start(reference, name)).fit(reference.frame(name))
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=1e-4)


def test_pearson_s_crabs(reference):
    crabs = reference.table("pearson_crabs")
    expected = reference.case("pearson_crabs_binned_k2")["moment_solutions"]["recomputed"]["parameters"]
    found = em.pearson_moments(crabs["midpoint"], crabs["count"])
    assert_allclose(found["weights"], expected["weights"], rtol=1e-8)
    assert_allclose(found["means"].ravel(), expected["means"], rtol=1e-8)
    assert_allclose(np.sqrt(found["covariances"].ravel()), expected["sds"], rtol=1e-8)
    start = em.GaussianMixture(2, start="moments", max_iter=0).fit(crabs[["midpoint"]], sample_weight=crabs["count"])
    assert_params_close(start.params_, found)
