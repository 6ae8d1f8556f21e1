"""Separation, collinearity, exact fits, units and gaps."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from regressions import Truth, two_lines

import emkit as em

DATA = two_lines()


def warned(verdict, data, *arguments, match="", **more):
    with pytest.warns(em.FitWarning, match=f"{verdict}.*{match}"):
        model = em.MixtureOfExperts(*arguments, random_state=0, **more).fit(data)
    assert model.diagnose().verdict == verdict
    assert all(np.isfinite(own).all() for own in [*model.params_.values(), model.predict(data)])
    assert verdict in str(model.summary())
    return model


def test_a_true_jump_separates_the_gate():
    data = DATA.assign(y=np.where(DATA["z"] > 0, 10, 0) + DATA["w"])
    model = warned("boundary", data, 2, "y ~ 1", gate="~ z", match="gating_coefficients")
    assert_allclose(model.predict({"z": [-0.2, 0.2]}), [0, 10], atol=0.2)
    sides = data.groupby(data["z"] > 0)["y"]
    assert_allclose(model.standard_errors()["coefficients"][:, 0], sides.std(ddof=0) / sides.size() ** 0.5, rtol=1e-2)
    ridged = em.MixtureOfExperts(2, "y ~ 1", gate="~ z", ridge=1, random_state=0, n_init=2).fit(data)
    assert ridged.diagnose().verdict == "maximum"


@pytest.mark.parametrize(
    ("family", "response"),
    [
        ("bernoulli", DATA["x"] > 0.3),
        ("categorical", np.digitize(DATA["x"], [-0.5, 0.5])),
        ("poisson", (DATA["g"] != "b") * (1 + np.arange(300) % 3)),
    ],
)
def test_a_separated_expert(family, response):
    model = warned("boundary", DATA.assign(y=response), 1, "y ~ x + g", family, match="infinity")
    exact = response == 0 if family == "poisson" else np.ones(300, bool)
    assert_allclose(model.predict(DATA)[exact], response[exact], atol=1e-3)


@pytest.mark.parametrize("gate", [None, True])
def test_collinear_predictors(gate):
    data = DATA.assign(both=DATA["x"] - 3 * DATA["w"] + 1)
    model = warned("not_identified", data, 2, "y ~ x + w + both", gate=gate, n_init=2, match="'both' follows from 'x'")
    without = em.MixtureOfExperts(2, "y ~ x + w", gate=gate, random_state=0, n_init=2).fit(data)
    assert not model.coefficients_[:, 3].any()
    assert model.n_parameters_ == without.n_parameters_
    assert_allclose(model.predict(data), without.predict(data), atol=1e-4)
    with pytest.raises(em.InferenceError, match="both"):
        model.standard_errors()


def test_a_ridge_splits_a_repeated_predictor():
    model = em.MixtureOfExperts(1, "y ~ x + again", ridge=1).fit(DATA.assign(again=DATA["x"]))
    assert model.coefficients_[0, 1] == pytest.approx(model.coefficients_[0, 2])


def test_a_constant_predictor():
    with pytest.warns(em.DataWarning, match="'c' is constant"):
        model = em.MixtureOfExperts(1, "y ~ c + x").fit(DATA.assign(c=0.1))
    slope, intercept = np.polyfit(DATA["x"], DATA["y"], 1)
    assert_allclose(model.coefficients_[0], [intercept, 0, slope])


def test_rows_without_weight_cannot_tell_predictors_apart():
    data = DATA.assign(again=DATA["x"].where(DATA.index > 9, 0))
    with pytest.warns(em.FitWarning, match="'again' follows from 'x'"):
        model = em.MixtureOfExperts(1, "y ~ x + again").fit(data, sample_weight=1 * (data.index > 9))
    assert model.n_parameters_ == 3


def test_the_search_passes_over_an_exact_fit():
    data = pd.concat([DATA[:80], pd.DataFrame({"x": [-1, 0, 1], "w": 0, "y": [1, 1.5, 2]})])
    model = em.MixtureOfExperts(2, "y ~ x + w", random_state=0).fit(data)
    assert model.diagnose().verdict == "maximum"
    assert model.params_["scales"].min() > 0.2


@pytest.mark.parametrize(("k", "n_rows"), [(1, 2), (3, 6)])
def test_only_exact_fits(k, n_rows):
    warned("degenerate", DATA[:n_rows], k, "y ~ x", match="exactly")


def test_a_response_without_noise():
    model = warned("degenerate", DATA.assign(y=1 + 2 * DATA["x"]), 1, "y ~ x", match="exactly")
    assert_allclose(model.coefficients_, [[1, 2]])


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(["gaussian", "poisson", "weibull"]),
    st.sampled_from([1e-30, -1e-8, 7.0, 1e9, 1e40]),
    st.sampled_from([0, -50, 1e6]),
)
def test_a_predictor_in_any_units(name, unit, shift):
    truth = Truth(name, n_rows=300)
    moved = truth.data.assign(x=(truth.data["x"] + shift) * unit, z=(truth.data["z"] - shift) / unit)
    plain, other = (em.MixtureOfExperts(*truth.settings, random_state=0, n_init=2).fit(d) for d in (truth.data, moved))
    assert other.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=1e-5)
    assert_allclose(other.predict(moved), plain.predict(truth.data), rtol=1e-4, atol=1e-4)
    errors = (np.sort(model.standard_errors()["coefficients"][:, 1]) for model in (other, plain))
    assert_allclose(next(errors) * abs(unit), next(errors), rtol=1e-2)


@pytest.mark.parametrize(("unit", "shift"), [(1e-20, 0), (1e20, 0), (1, 1e8)])
def test_a_response_in_any_units(unit, shift):
    plain, other = (
        em.MixtureOfExperts(2, "y ~ x + w", random_state=0, n_init=2).fit(data)
        for data in (DATA, DATA.assign(y=DATA["y"] * unit + shift))
    )
    assert other.log_likelihood_ + 300 * np.log(unit) == pytest.approx(plain.log_likelihood_, abs=1e-4)


@pytest.mark.parametrize("column", ["x", "g", "w", "z", "y"])
def test_gaps_are_reported(column):
    model = em.MixtureOfExperts(2, "y ~ poly(x, 2) + g + offset(w)", gate="~ z", n_init=1, random_state=0)
    holed = DATA.assign(**{column: DATA[column].mask(DATA.index.isin([7, 20]))})
    with pytest.raises(em.InputError, match=r"missing.* in 2 rows, first in row 7"):
        model.fit(holed)
    if column != "y":
        with pytest.raises(em.InputError, match=f"row 7, column '{column}'"):
            model.fit(DATA).predict(holed)


@pytest.mark.parametrize("response", ["I(y > 0)", "log1p(abs(y))", "Surv(w, y > 0)", "Censored(y, lower=0)"])
def test_a_gap_in_a_computed_response(response):
    with pytest.raises(em.InputError, match=r"missing.* in 1 row, first in row 7"):
        em.MixtureOfExperts(1, f"{response} ~ x").fit(DATA.assign(y=DATA["y"].mask(DATA.index == 7)))


def test_a_chain_takes_missing_responses_but_no_missing_covariates():
    model = em.HMM(2, formula="y ~ x", n_init=1, random_state=0)
    gaps = DATA.index >= 290
    assert model.fit(DATA.assign(y=DATA["y"].mask(gaps))).log_likelihood_ == pytest.approx(
        em.HMM(2, formula="y ~ x", start=model.params_).fit(DATA[:290]).log_likelihood_, abs=1e-5
    )
    with pytest.raises(em.InputError, match="row 290, column 'x'"):
        model.fit(DATA.assign(x=DATA["x"].mask(gaps)))


@pytest.mark.parametrize("term", ["g", "C(g, Sum)", "x:g"])
def test_an_unseen_level(term):
    model = em.MixtureOfExperts(1, f"y ~ {term}").fit(DATA)
    with pytest.raises(em.InputError, match="level 'd' in row 1, column 'g'"):
        model.predict({"x": [0, 1], "g": ["a", "d"]})


@pytest.mark.parametrize("terms", ["year + I(year**2) + I(year**3)", "year + square + cube"])
def test_a_cubic_in_the_calendar_year_is_the_cubic_in_years_from_the_first(terms):
    t = np.tile(np.arange(5.0), 100)
    y = 0.5 * (t - 2) ** 3 + np.random.default_rng(0).normal(size=500)
    frame = pd.DataFrame({"year": 2015 + t, "square": (2015 + t) ** 2, "cube": (2015 + t) ** 3, "y": y})
    best = np.polyfit(t, y, 3)
    model = em.MixtureOfExperts(1, f"y ~ {terms}").fit(frame)
    assert model.log_likelihood_ == pytest.approx(-250 * (np.log(2 * np.pi * np.var(y - np.polyval(best, t))) + 1))
    assert model.params_["coefficients"][0, 3] == pytest.approx(best[0], rel=1e-5)
    assert model.diagnose().verdict == "maximum"


def test_a_difference_of_large_predictors_is_still_collinear():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 3)) + np.array([1e9, 1e9, 0]), columns=["start", "end", "y"])
    with pytest.warns(em.FitWarning, match="follows from"):
        em.MixtureOfExperts(1, "y ~ start + end + I(end - start)").fit(frame)
