import json
import pickle

import numpy as np
import pytest
from commands import run
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import entr
from statsmodels.tools.numdiff import approx_fprime, approx_hess
from surveys import ITEMS, answers

import emkit as em
from emkit.selection.class_tests import weighted_chi_squared_tail

X = answers(500, seed=1, k=2)[ITEMS]
MODEL = em.Mixture(family="bernoulli", random_state=0)


@pytest.mark.filterwarnings("ignore::emkit.FitWarning")
def test_the_table_has_each_number_at_its_optimum():
    choice = em.select(MODEL, X, n_components=[4, 1, 2, 3])
    table = choice.enumeration()
    assert table.index.tolist() == [1, 2, 3, 4]
    for k, row in table.iterrows():
        fit = em.Mixture(k, "bernoulli", random_state=1).fit(X)
        assert row.log_likelihood > fit.log_likelihood_ - 1e-3
        assert_allclose(row[["sabic", "caic"]] + 2 * row.log_likelihood, (7 * k - 1) * np.log([502 / 24, 500 * np.e]))
    posterior = choice.best_estimator_.predict_proba(X)
    expected = 1 - entr(posterior).sum() / (500 * np.log(2)), posterior.mean(axis=0).min()
    assert_allclose(table.loc[2, ["relative_entropy", "smallest_class"]], expected)
    assert np.isnan(table.relative_entropy[1])
    assert pickle.loads(pickle.dumps(choice)).enumeration().equals(table)


def test_it_follows_the_best_of_the_other_settings(faithful):
    choice = em.select(
        em.GaussianMixture(random_state=0), faithful, n_components=[1, 2], covariance_type=["EII", "VVV"]
    )
    assert choice.enumeration().n_parameters.tolist() == [5, 11]
    with pytest.raises(em.InferenceError, match="pickled"):
        pickle.loads(pickle.dumps(em.select(MODEL, X, n_components=[1, 2]))).enumeration()


def test_groups_count_once():
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(40), np.where(np.arange(40) < 10, 9, 2))
    choice = em.select(em.Mixture(random_state=0), rng.normal(20 * (who < 10))[:, None], groups=who, n_components=[2])
    assert choice.rows_[0]["smallest_class"] == pytest.approx(0.25)
    assert choice.best_estimator_.classification().counts.tolist() == pytest.approx([30, 10])


def test_both_tests_find_two_classes():
    choice = em.select(MODEL, X, n_components=[1, 2, 3], tests=True, n_resamples=9)
    table = choice.enumeration()
    assert table[["lmr_p", "blrt_p"]].loc[1].isna().all()
    assert table.lmr_p[2] < 1e-6 < table.lmr_p[3]
    assert table.blrt_p[2] == 0.1 < table.blrt_p[3]
    assert choice.table_.lmr_p[0] == table.lmr_p[2]


def test_lmr_against_its_formula_by_differences():
    data = np.random.default_rng(0).poisson(np.repeat([3, 5.5], 150))[:, None]
    table = em.select(
        em.Mixture(family="poisson", random_state=0), data, n_components=[1, 2], tests=True, n_resamples=0
    )
    fit = em.Mixture(2, "poisson", random_state=0).fit(data).params_

    def two(theta):
        return np.log(stats.poisson.pmf(data, theta[1:]) @ [theta[0], 1 - theta[0]])

    def one(theta):
        return stats.poisson.logpmf(data[:, 0], theta[0])

    def parts(rows, theta):
        scores = approx_fprime(theta, rows, centered=True).reshape(300, -1)
        inverse = np.linalg.inv(approx_hess(theta, lambda at: rows(at).sum()))
        return scores, inverse @ scores.T @ scores @ inverse, rows(theta).sum()

    large = parts(two, np.r_[fit["weights"][0], fit["rates"].ravel()])
    small = parts(one, data.mean(axis=0))
    scores = np.c_[large[0], small[0]]
    weights = np.linalg.eigvals(scores.T @ scores @ block_diag(large[1], -small[1])).real
    draws = np.random.default_rng(0).chisquare(1, (400_000, 4)) @ weights
    expected = np.mean(draws > 2 * (large[2] - small[2]) / (1 + 1 / (2 * np.log(300))))
    assert 0.002 < table.enumeration().lmr_p[2] == pytest.approx(expected, rel=0.1)


def test_lmr_under_a_design_allows_for_repeated_rows():
    def p_value(data, clusters):
        design = em.SurveyDesign(clusters=clusters)
        table = em.select(MODEL, data, sample_weight=design, n_components=[2, 3], tests=True).enumeration()
        assert table.blrt_p.isna().all()
        return table.lmr_p[3]

    assert p_value(X.loc[X.index.repeat(5)], X.index.repeat(5)) == pytest.approx(p_value(X, X.index), rel=0.1)


@pytest.mark.parametrize("x", [1e-3, 0.01, 1.0, 7.0, 40.0, 3000.0])
def test_the_tail_of_weighted_chi_squares(x):
    for dof in (1, 2, 9, 200):
        assert weighted_chi_squared_tail(np.full(dof, 0.5), x) == pytest.approx(stats.chi2.sf(2 * x, dof), abs=1e-4)
    # The difference of two exponential variables, with means 6 and 2.
    assert weighted_chi_squared_tail(np.array([3, 3, -1, -1.0]), x) == pytest.approx(0.75 * np.exp(-x / 6), abs=1e-6)


def test_the_command(tmp_path):
    X.to_csv(file := tmp_path / "answers.csv", index=False)
    found = json.loads(run(f"fit {file} -k 1-2 --family bernoulli --tests --resamples 4 --json").stdout)["enumeration"]
    assert [(row["n_components"], row["blrt_p"]) for row in found] == [(1, None), (2, 0.2)]
    assert "relative_entropy" in run(f"fit {file} -k 1-2 --enumerate").stdout
    assert "a range" in run(f"fit {file} -k 2 --enumerate", 2).stderr


def test_models_without_classes(faithful):
    for model in (em.BayesianGaussianMixture(), em.FactorAnalysis()):
        with pytest.raises(em.InputError, match="with classes"):
            em.select(model, answers(200)[["x", "y", "a", "b"]], n_components=[1], tests=True)
    with pytest.raises(em.InputError, match="with classes"):
        em.select(em.BayesianGaussianMixture(), faithful, n_components=[2]).enumeration()
