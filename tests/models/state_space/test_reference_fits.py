"""Real data against statsmodels and MARSS, from default fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from state_space import CASES

import emkit as em

RENAMED = {"first_level": "initial_mean", "level_before": "initial_mean"}


@pytest.mark.parametrize("name", CASES)
def test_agrees(structured, name):
    case = structured.case(name)
    X = structured.frame(name)
    kind, settings = CASES[name]
    names = RENAMED
    if name == "seals_shared_drift":  # Its unknown constant is the state a step before the first row.
        X = X.reindex(range(-1, len(X)))
        names = RENAMED | {"level_variance": "state_covariance"}
    model = getattr(em, kind)(random_state=0, **settings).fit(X)
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=1e-4)
    assert model.n_parameters_ == case["n_parameters"]
    assert model.diagnose().verdict == ("boundary" if case["parameters_on_boundary"] else "maximum")

    recorded = {names.get(key, key): value for key, value in case["parameters"].items()}
    there = getattr(em, kind)(start=model.params_ | recorded, max_iter=0, **settings).fit(X)
    assert there.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=1e-4)
    for key, errors in case["standard_errors"].items():
        key = names.get(key, key)
        assert_allclose(model.params_[key].ravel(), np.ravel(recorded[key]), rtol=1e-3, err_msg=key)
        assert_allclose(model.standard_errors()[key].ravel(), np.array(errors, float).ravel(), rtol=2e-3, err_msg=key)
    if smoothed := case.get("smoothed"):
        states = model.states(X)
        assert_allclose(states.mean[:, 0], smoothed["mean"], rtol=1e-4, atol=1e-4)
        assert_allclose(states.covariance[:, 0, 0], smoothed["variance"], rtol=1e-3)


def test_a_given_first_state(reference):
    case = reference.case("nile_local_level_proper_prior")
    model = em.StructuralSeries(initial={"mean": 1000, "covariance": 1e6}, random_state=0)
    assert model.fit(reference.table("nile")["flow"]).log_likelihood_ == pytest.approx(case["log_likelihood"], abs=1e-4)
