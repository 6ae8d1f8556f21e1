"""Agreement with independent fits of hidden Markov models."""

import numpy as np
import pytest

import emkit as em

CASES = {
    "chlamydia_categorical_hmm_k2": "categorical",
    "earthquakes_hmm_k2": "poisson",
    "earthquakes_hmm_k3": "poisson",
    "geyser_long_categorical_hmm_k2": "categorical",
    "geyser_waiting_hmm_k2": "gaussian",
    "geyser_waiting_hmm_k3": "gaussian",
    "nile_hmm_k2": "gaussian",
    "speed_gaussian_hmm_k2": "gaussian",
    "speed_mixed_hmm_k2": {"rt": "gaussian", "correct": "categorical"},
}


def renamed(values):
    return {{"variances": "covariances", "emission": "probabilities"}.get(name, name): v for name, v in values.items()}


def fit(reference, name, **settings):
    model = reference.case(name)["model"]
    return em.HMM(model["k"], CASES[name], **settings).fit(reference.frame(name), groups=model.get("sequence"))


@pytest.mark.parametrize("name", CASES)
def test_the_recorded_parameters_give_the_recorded_likelihood_count_errors_and_path(reference, name):
    case = reference.case(name)
    model = fit(reference, name, start=renamed(case["parameters"]))
    assert model.history_[0] == pytest.approx(case["log_likelihood"], abs=1e-6)
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=1e-4)
    assert model.n_parameters_ == case["n_parameters"]
    errors = model.standard_errors()
    for key, expected in renamed(case.get("standard_errors", {})).items():
        np.testing.assert_allclose(errors[key].ravel(), np.array(expected, float).ravel(), rtol=0.01, err_msg=key)
    if "viterbi" in case:
        assert model.predict(reference.frame(name), initial="fitted").tolist() == case["viterbi"]["states"]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("seed", range(3))
def test_the_default_fit_is_no_lower(reference, name, seed):
    model = fit(reference, name, random_state=seed)
    assert model.log_likelihood_ > reference.case(name)["log_likelihood"] - 1e-3
    assert model.diagnose().verdict in ("maximum", "boundary")


@pytest.mark.parametrize("name", ["earthquakes_hmm_k2", "earthquakes_hmm_k3", "nile_hmm_k2"])
def test_plain_steps_follow_the_recorded_trace(reference, name):
    case = reference.case(name)
    model = fit(reference, name, start=renamed(case["start"]["parameters"]), accelerate=False, tol=0, max_iter=5)
    for step, expected in case["em_trace"].items():
        assert model.history_[int(step)] == pytest.approx(expected, abs=1e-8)


def test_the_first_state_of_one_sequence_does_not_make_a_boundary(reference):
    model = fit(reference, "earthquakes_hmm_k2", random_state=0)
    assert model.initial_.max() > 1 - 1e-6
    assert model.diagnose().verdict == "maximum"
