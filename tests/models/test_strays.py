"""A few gross outliers never pass as a maximum, in any model, and sound data are never accused."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emkit as em

RNG = np.random.default_rng(1)
STATES = np.cumsum(RNG.random(400) < 0.1) % 2
VALUES = RNG.normal(6 * STATES, 1)[:, None]
COUNTS = RNG.poisson(np.where(STATES, 3, 15))[:, None]


def spoilt(values, outliers):
    values = values.astype(float)
    values[list(outliers), 0] = list(outliers.values())
    return values


def diagnosis_of(model, X, **given):
    with pytest.warns(em.FitWarning):
        return model.fit(X, **given).diagnose()


@pytest.mark.parametrize("outliers", [{7: 700}, {7: 700, 70: -800}, {7: 300, 70: 420, 99: -350, 311: 900}])
@pytest.mark.parametrize(
    "model",
    [
        em.GaussianMixture(1),
        em.GaussianMixture(2),
        em.GaussianMixture(2, covariance_type="tied"),
        em.BayesianGaussianMixture(2),
        em.HMM(2),
    ],
    ids=repr,
)
def test_measurements(model, outliers):
    diagnosis = diagnosis_of(model.set_params(random_state=0), spoilt(VALUES, outliers))
    named = {row for row in range(400) if f"row {row}," in diagnosis.reason or f"row {row} " in diagnosis.reason}
    assert diagnosis.verdict in ("degenerate", "boundary")
    assert named
    assert named <= set(outliers)


@pytest.mark.parametrize("outliers", [{7: 999}, {7: 950, 70: 950}])
@pytest.mark.parametrize("model", [em.Mixture(2, "poisson"), em.HMM(2, "poisson"), em.KMeans(2)], ids=repr)
def test_counts(model, outliers):
    diagnosis = diagnosis_of(model.set_params(random_state=0), spoilt(COUNTS, outliers))
    assert f"holds {', '.join(f'row {row}' for row in outliers)} and nothing else" in diagnosis.reason


def test_a_regression_and_a_factor_analysis():
    x = RNG.normal(size=400)
    table = pd.DataFrame({"x": x, "y": spoilt((2 * x + RNG.normal(size=400))[:, None], {7: 700, 70: -800})[:, 0]})
    assert "row 7, row 70 alone" in diagnosis_of(em.MixtureOfExperts(1, "y ~ x"), table).reason
    X = spoilt(x[:, None] + RNG.normal(size=(400, 4)), {7: 700, 70: -800})
    assert "row 7, row 70 alone" in diagnosis_of(em.FactorAnalysis(1), X).reason


def test_a_stream_that_is_larger_than_its_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("emkit.data.out_of_core.survey.sample_size", lambda n_columns: 500)
    X = RNG.normal(size=(5000, 2)) + 5 * (RNG.random((5000, 1)) < 0.5)
    np.save(tmp_path / "rows.npy", spoilt(X, {1234: 1e5}))
    diagnosis = diagnosis_of(em.GaussianMixture(2, random_state=0), em.scan(tmp_path / "rows.npy"))
    assert diagnosis.verdict == "degenerate"
    assert "1234" in diagnosis.reason.replace(",", "")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(12, 300), st.integers(1, 6))
def test_gaussian_rows_are_not_accused(seed, n, d):
    with warnings.catch_warnings(action="error"):
        model = em.GaussianMixture(1).fit(np.random.default_rng(seed).normal(size=(n, d)))
    assert model.diagnose().verdict == "maximum"
