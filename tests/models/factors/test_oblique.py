"""Oblique rotations, against R 4's promax and GPArotation 2026.8, statsmodels, and simulated errors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.multivariate.factor_rotation import rotate_factors

import emkit as em

MARKS = pd.read_csv(Path(__file__).parents[3] / "examples" / "scores.csv")
PATTERN = np.array([[8, 7, 6, 0, 0, -2, 0, 2, 0], [0, 2, 0, 7, 6, 6, 0, 0, 1], [0, 0, -2, 0, 2, 0, 6, 5, 5]]).T / 10
CORRELATIONS = np.array([[1, 0.5, 0.3], [0.5, 1, -0.2], [0.3, -0.2, 1]])
MATRIX = np.where(np.eye(9), 1, PATTERN @ CORRELATIONS @ PATTERN.T)
OBLIQUE = ("oblimin", "promax", "geomin")


@pytest.mark.parametrize(
    ("rotation", "rows", "correlations"),
    [
        ("oblimin", [[0.7292, 0.1402, 0.0358], [0.1599, -0.0397, 0.5228]], [0.4954, 0.3179, -0.0632]),
        ("promax", [[0.7150, 0.1591, 0.0513], [0.1648, -0.0465, 0.5255]], [0.4823, 0.2934, -0.0218]),
        ("geomin", [[0.7118, 0.1799, 0.0188], [0.1797, -0.0268, 0.5100]], [0.4800, 0.3181, -0.1166]),
    ],
)
def test_the_pattern_is_that_of_r_in_any_units(rotation, rows, correlations):
    units = 10.0 ** np.arange(-4, 5)
    model = em.FactorAnalysis(3, rotation=rotation).fit_covariance(MATRIX * np.outer(units, units), 500)
    assert_allclose(model.profile().iloc[[1, 7], :3], rows, atol=1e-4)
    assert_allclose(model.factor_correlations_[np.triu_indices(3, 1)], correlations, atol=1e-4)
    assert np.isfinite(model.standard_errors()["loadings"]).all()


@pytest.mark.parametrize("rotation", OBLIQUE)
def test_it_is_the_same_model_and_the_scores_are_of_the_correlated_factors(rotation):
    plain = em.FactorAnalysis(2).fit(MARKS)
    model = em.FactorAnalysis(2, rotation=rotation).fit(MARKS)
    assert (model.log_likelihood_, model.n_parameters_) == (pytest.approx(plain.log_likelihood_), plain.n_parameters_)
    structure = model.loadings_ @ model.factor_correlations_
    covariance = structure @ model.loadings_.T + np.diag(model.noise_variance_)
    assert_allclose([covariance, model.get_covariance()], [plain.get_covariance()] * 2, rtol=1e-6)
    rows = MARKS.dropna()
    assert_allclose(model.transform(rows), (rows - model.mean_) @ np.linalg.solve(covariance, structure), atol=1e-8)


def test_the_errors_are_those_of_repeated_samples():
    """Each sample is rotated by statsmodels."""
    n = 20_000
    model = em.FactorAnalysis(3, rotation="oblimin").fit_covariance(MATRIX, n)
    rng = np.random.default_rng(0)
    draws = []
    for _ in range(60):
        fit = em.FactorAnalysis(3).fit(rng.multivariate_normal(np.zeros(9), MATRIX, n))
        spreads = np.sqrt(fit.get_covariance().diagonal())[:, None]
        pattern, turn = rotate_factors(fit.loadings_ / spreads, "quartimin")
        arranging = np.round(np.linalg.lstsq(pattern, model.loadings_)[0])
        correlations = arranging.T @ turn.T @ turn @ arranging
        draws.append(np.r_[np.ravel(spreads * pattern @ arranging), correlations[np.triu_indices(3, 1)]])
    errors = model.standard_errors()
    ratios = np.r_[errors["loadings"].ravel(), errors["factor_correlations"][np.triu_indices(3, 1)]] / np.std(draws, 0)
    assert 0.92 < ratios.mean() < 1.1
    assert np.abs(np.log(ratios)).max() < 0.35


@pytest.mark.parametrize("rotation", ["varimax", "geomin"])
def test_a_function_of_the_parameters_sees_the_rotated_loadings(rotation):
    model = em.FactorAnalysis(2, rotation=rotation).fit(MARKS)
    assert_allclose(model.standard_errors(of=lambda p: p["loadings"]), model.standard_errors()["loadings"], rtol=1e-4)


def test_it_is_saved_started_from_and_assigned_to(tmp_path):
    model = em.FactorAnalysis(2, rotation="oblimin").fit(MARKS)
    model.save(path := tmp_path / "model.json")
    started = em.FactorAnalysis(2, rotation="oblimin", start=model.params_, max_iter=0).fit(MARKS)
    assigned = em.load(path)
    assigned.noise_variance_ = model.noise_variance_.copy()
    for other in (em.load(path), started, assigned):
        assert_allclose(other.transform(MARKS), model.transform(MARKS), atol=1e-9)
        assert other.score(MARKS) == pytest.approx(model.score(MARKS))
    assert str(em.load(path).summary()) == str(model.summary())
    assert model.summary().estimates.to_frame().estimate["loadings[essay, 0]"] == model.loadings_[2, 0]
    lower, upper = model.conf_int(method="bootstrap", n_resamples=20, random_state=0)["factor_correlations"]
    assert lower[0, 1] < model.factor_correlations_[0, 1] < upper[0, 1]


@pytest.mark.parametrize("n_factors", [0, 1])
def test_too_few_factors_to_rotate(n_factors):
    model = em.FactorAnalysis(n_factors, rotation="promax").fit(MARKS)
    assert_allclose(model.loadings_, em.FactorAnalysis(n_factors).fit(MARKS).loadings_, rtol=1e-6)
    assert "Verdict: maximum" in str(model.summary())


def test_mistakes_are_named():
    with pytest.raises(em.InputError, match="is for FactorAnalysis"):
        em.Mixture(2, em.families.Factors(2, rotation="oblimin")).fit(MARKS)
    start = {"loadings": np.ones((6, 2)), "factor_correlations": [[1, 2], [2, 1]]}
    with pytest.raises(em.InputError, match="factor_correlations must be a positive definite"):
        em.FactorAnalysis(2, rotation="oblimin", start=start).fit(MARKS)
