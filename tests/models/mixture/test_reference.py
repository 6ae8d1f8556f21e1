"""Agreement with independent fits of counts, classes, gaps, bins and censoring."""

import numpy as np
import pytest

import emkit as em
from emkit.families import Binomial, StudentT


def same(values):
    return values


def padded(values):
    items = list(values["item_probabilities"].values())
    return {"weights": values["weights"], "probabilities": np.array(items, float).swapaxes(0, 1)}


def binned(values, errors=None):
    sds = np.array(values["sds"])
    shown = errors or values
    return {
        "weights": shown["weights"],
        "means": shown["means"],
        "covariances": 2 * sds * errors["sds"] if errors else sds**2,
    }


def survival(family):
    """From log T = b + s * error to the family's own parameters, with errors by the delta method."""

    def convert(values, errors=None):
        b, s = values["coefficients"][0], values.get("scale", 1.0)
        db, ds = (errors["coefficients"][0], errors.get("scale")) if errors else (None, None)
        if family == "lognormal":
            return {"log_means": db or b, "log_covariances": 2 * s * ds if errors else s**2}
        scale = np.exp(b) * (db or 1)
        return (
            {"means": scale} if family == "exponential" else {"scales": scale, "shapes": ds / s**2 if errors else 1 / s}
        )

    return convert


def zero_inflated(values, errors=None):
    rate, zero = np.exp(values["coefficients"][0]), 1 / (1 + np.exp(-values["zero_coefficients"][0]))
    if errors is None:
        return {"rates": rate, "zero_probabilities": zero}
    return {
        "rates": rate * errors["coefficients"][0],
        "zero_probabilities": zero * (1 - zero) * errors["zero_coefficients"][0],
    }


def student(values):
    return values | {"df": np.full(len(values["means"]), values.get("df", 4), float)}


def bins(frame):
    return em.Intervals(frame.lower, frame.upper), frame["count"]


def times(frame):
    return em.Intervals.right_censored(frame.time, frame.event), None


def weighted_by(name):
    return lambda frame: (frame.drop(columns=name), frame[name])


def whole(frame):
    return frame, None


CASES = {
    "death_notices_poisson_k2": ("poisson", weighted_by("days"), same),
    "earthquakes_poisson_k3": ("poisson", whole, same),
    "saxony_binomial_k2": (Binomial("children"), weighted_by("families"), same),
    "federalist_zip": ("zero_inflated_poisson", weighted_by("blocks"), zero_inflated),
    "coal_gaps_exponential_k2": ("exponential", whole, same),
    "faithful_eruptions_gamma_k2": ("gamma", whole, same),
    "diabetes_t_k3": ("t", whole, student),
    "faithful_t4_k2": (StudentT(df=4), whole, student),
    "sp500_t_k1": ("t", whole, student),
    "carcinoma_lca_k2": ("categorical", whole, padded),
    "carcinoma_lca_k3": ("categorical", whole, padded),
    "carcinoma_lca_k4": ("categorical", whole, padded),
    "values_lca_k2": ("categorical", whole, padded),
    "election_lca_k3_missing": ("categorical", whole, padded),
    "airquality_missing_normal": ("gaussian", whole, same),
    "airquality_missing_VVV_k2": ("gaussian", whole, same),
    "cholesterol_missing_normal": ("gaussian", whole, same),
    "pearson_crabs_binned_k2": ("gaussian", bins, binned),
    "snapper_binned_k3": ("gaussian", bins, binned),
    "cosmesis_interval_lognormal": (
        "lognormal",
        lambda f: (em.Intervals(f.lower, f.upper), None),
        survival("lognormal"),
    ),
    "lung_exponential": ("exponential", times, survival("exponential")),
    "lung_lognormal": ("lognormal", times, survival("lognormal")),
    "lung_weibull": ("weibull", times, survival("weibull")),
}


def fit(reference, name, **settings):
    family, data, _ = CASES[name]
    X, weights = data(reference.frame(name))
    return em.Mixture(reference.case(name)["model"].get("k", 1), family, **settings).fit(X, sample_weight=weights)


@pytest.mark.parametrize("name", CASES)
def test_the_recorded_parameters_give_the_recorded_likelihood_count_and_errors(reference, name):
    case, convert = reference.case(name), CASES[name][2]
    model = fit(reference, name, start=convert(case["parameters"]))
    assert model.history_[0] == pytest.approx(case["log_likelihood"], abs=1e-6)
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=1e-4)
    assert model.n_parameters_ == case["n_parameters"]
    assert model.diagnose().verdict == ("boundary" if case["parameters_on_boundary"] else "maximum")

    by_entry = convert in (same, padded, student)
    recorded = convert(case["standard_errors"]) if by_entry else convert(case["parameters"], case["standard_errors"])
    if name == "faithful_t4_k2":
        recorded["df"] = [np.nan] * 2
    errors = model.standard_errors()
    for key, expected in recorded.items():
        np.testing.assert_allclose(np.ravel(errors[key]), np.ravel(np.array(expected, float)), rtol=0.01, err_msg=key)


@pytest.mark.parametrize("name", CASES)
def test_the_default_fit_is_no_lower(reference, name):
    model = fit(reference, name, random_state=0)
    assert model.log_likelihood_ > reference.case(name)["log_likelihood"] - 1e-3
    assert model.converged_


@pytest.mark.parametrize(
    "name", ["death_notices_poisson_k2", "airquality_missing_normal", "cholesterol_missing_normal"]
)
def test_plain_steps_follow_the_recorded_trace(reference, name):
    case = reference.case(name)
    model = fit(reference, name, start=case["start"]["parameters"], accelerate=False, tol=0, max_iter=5)
    for step, expected in case["em_trace"].items():
        assert model.history_[int(step)] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("name", ["carcinoma_lca_k2", "carcinoma_lca_k3", "values_lca_k2"])
def test_g_squared(reference, name):
    case = reference.case(name)
    result = fit(reference, name, random_state=0).g_squared()
    assert result.statistic == pytest.approx(case["g_squared"], abs=1e-5)
    assert result.dof == 2 ** len(case["columns"]) - 1 - case["n_parameters"]
