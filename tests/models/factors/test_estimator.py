"""FactorAnalysis in use: its verdicts, inputs, choice and copies."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from latent import assert_copies_agree, failed_checks, marks, with_gaps
from numpy.testing import assert_allclose, assert_array_equal

import emkit as em

X = pd.DataFrame(marks(), columns=list("abcdef"))


def test_a_heywood_case_is_a_boundary():
    correlations = [[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]]  # The first loading would be the root of 1.28.
    x = pd.DataFrame(np.random.default_rng(0).multivariate_normal(np.zeros(3), correlations, 500), columns=list("abc"))
    with pytest.warns(em.FitWarning, match="boundary.*'a' is zero"):
        model = em.FactorAnalysis(1).fit(x)
    assert_allclose(model.noise_variance_[1:], (x.var(ddof=0) * (1 - x.corr()["a"] ** 2))[1:], rtol=1e-4)


def test_too_many_factors():
    with pytest.warns(em.FitWarning, match="not_identified: 6 columns identify at most 3"):
        em.FactorAnalysis(4, n_init=1).fit(X)
    with pytest.warns(em.FitWarning, match="1 column identifies at most 0"):
        em.FactorAnalysis().fit(X[["a"]])
    with pytest.raises(em.InputError, match=r"7 factors .* at most 3"):
        em.FactorAnalysis(7).fit(X)


@pytest.mark.parametrize("q", [1, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_columns_that_repeat_each_other(q, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(200, 3)) @ rng.normal(size=(3, 8)) + rng.normal(size=(200, 8))).add_prefix("x")
    with pytest.warns(em.FitWarning, match="degenerate.*'x0'.*'again'"):
        em.FactorAnalysis(q).fit(x.assign(again=2 * x["x0"]))


def test_a_constant_column_is_left_out():
    with pytest.warns(em.DataWarning, match="constant"):
        model = em.FactorAnalysis(2).fit(X.assign(g=7.0))
    assert_allclose(model.log_likelihood_, em.FactorAnalysis(2).fit(X).log_likelihood_)
    assert (model.mean_[6], model.noise_variance_[6], *model.loadings_[6]) == (7, 0, 0, 0)


@pytest.mark.parametrize("share", [0, 0.1])
def test_weights_and_threads(share):
    x, times, model = with_gaps(marks(), share), np.arange(300) % 3, em.FactorAnalysis(2)
    assert_allclose(model.fit(x, sample_weight=times).loadings_, model.fit(x.repeat(times, 0)).loadings_, atol=1e-5)
    many = with_gaps(marks(20_000), share)
    assert_array_equal(*(em.FactorAnalysis(2, tol=1, n_jobs=n_jobs).fit(many).loadings_ for n_jobs in (1, 2)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fixed": {"noise_variances": [0] + [np.nan] * 5}}, "above 0"),
        ({"fixed": {"noise_variances": 0.5}}, r"shape \(6,\)"),
        ({"fixed": {"means": np.zeros(6)}}, "cannot be held"),
        ({"start": {"loadings": np.ones((2, 6))}}, r"shape \(6, 2\)"),
        ({"rotation": "sideways"}, "varimax"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(em.InputError, match=message):
        em.FactorAnalysis(2, **settings).fit(X)


def test_select():
    assert em.select(em.FactorAnalysis(), X, n_components=[1, 2, 3, 7]).best_params_ == {"n_components": 2}


@pytest.mark.parametrize(
    "settings", [{"rotation": "varimax"}, {"noise": "isotropic"}, {"fixed": {"noise_variances": [0.3] + [np.nan] * 5}}]
)
def test_copies(settings, tmp_path):
    assert_copies_agree(em.FactorAnalysis(2, **settings).fit(X), X, tmp_path)


def test_a_file_from_the_first_release():
    model = em.load(Path(__file__).parents[2] / "persistence" / "saved" / "factors.json")
    assert_allclose(model.transform(X), em.FactorAnalysis(2, rotation="varimax").fit(X).transform(X), atol=1e-4)


@pytest.mark.filterwarnings("ignore::emkit.FitWarning", "ignore::emkit.DataWarning")
def test_check_estimator():
    assert failed_checks(em.FactorAnalysis(1, n_init=1, max_iter=20)) == {}
