"""A covariance or correlation matrix is never taken for rows, and factor analysis can fit one."""

import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose

import emkit as em

RNG = np.random.default_rng(0)
LOADINGS = np.kron(np.eye(2), np.full((4, 1), 0.75))
ROWS = pd.DataFrame(RNG.normal(size=(900, 2)) @ LOADINGS.T + RNG.normal(5, 0.66, (900, 8)), columns=list("abcdefgh"))
ROWS *= np.arange(1, 9)
LOWER = ROWS.corr().round(2).where(np.tri(8, dtype=bool))


@pytest.mark.parametrize("matrix", [ROWS.corr(), ROWS.cov().to_numpy(), LOWER], ids=["corr", "cov", "triangle"])
@pytest.mark.parametrize("model", [em.FactorAnalysis(2), em.GaussianMixture(1), em.Mixture(1)], ids=repr)
def test_a_matrix_is_not_fitted_as_rows(model, matrix):
    with pytest.raises(em.InputError, match="fit_covariance"):
        model.fit(matrix)


def test_the_command_stops_too(tmp_path):
    ROWS.corr().to_csv(tmp_path / "matrix.csv")
    assert "correlation matrix" in run(f"fit {tmp_path / 'matrix.csv'} --model factors -k 2", 2).stderr


def test_k_means_clusters_the_rows_of_one():
    assert len(set(em.KMeans(2, random_state=0).fit(ROWS.corr()).labels_[:4])) == 1


def test_the_covariance_gives_the_fit_of_the_rows(tmp_path):
    expected = em.FactorAnalysis(2, rotation="varimax").fit(ROWS)
    em.FactorAnalysis(2, rotation="varimax").fit_covariance(ROWS.cov(), 900, ROWS.mean()).save(tmp_path / "m.json")
    model = em.load(tmp_path / "m.json")
    assert model.bic() == pytest.approx(expected.bic())
    assert_allclose(model.transform(ROWS), expected.transform(ROWS), atol=1e-4)
    for name, errors in expected.standard_errors().items():
        assert_allclose(model.standard_errors()[name], errors, rtol=1e-3)
    with pytest.raises(em.InferenceError, match="needs the rows"):
        model.standard_errors("sandwich")


def test_a_published_triangle_gives_the_uniquenesses():
    found = em.FactorAnalysis(2).fit_covariance(LOWER, 900).profile()["uniqueness"]
    assert_allclose(found, em.FactorAnalysis(2).fit(ROWS).profile()["uniqueness"], atol=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ROWS, 900), "square"),
        ((ROWS.cov(), 8), "n_rows"),
        ((ROWS.cov(), 900, [1, 2]), "mean"),
        (([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]], 50), "negative eigenvalue"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(em.InputError, match=message):
        em.FactorAnalysis(1).fit_covariance(*arguments)


def test_a_triangle_of_zeros_and_a_file_with_row_names_give_the_same_fit(tmp_path):
    expected = em.FactorAnalysis(2).fit(ROWS).log_likelihood_
    ROWS.cov().to_csv(tmp_path / "matrix.csv")
    for matrix in (np.tril(ROWS.cov()), np.triu(ROWS.cov()), em.read(tmp_path / "matrix.csv")):
        assert em.FactorAnalysis(2).fit_covariance(matrix, 900).log_likelihood_ == pytest.approx(expected)


def test_scores_need_the_mean(tmp_path):
    em.FactorAnalysis(2).fit_covariance(ROWS.cov(), 900).save(tmp_path / "m.json")
    with pytest.raises(em.InputError, match="Give fit_covariance their mean"):
        em.load(tmp_path / "m.json").transform(ROWS)
    standard = (ROWS - ROWS.mean()) / ROWS.std()
    found = em.FactorAnalysis(2).fit_covariance(ROWS.corr(), 900, mean=0).transform(standard)
    assert_allclose(found, em.FactorAnalysis(2).fit_transform(standard), atol=1e-4)


def test_means_are_matched_by_name():
    assert_allclose(em.FactorAnalysis(2).fit_covariance(ROWS.cov(), 900, ROWS.mean()[::-1]).mean_, ROWS.mean())
