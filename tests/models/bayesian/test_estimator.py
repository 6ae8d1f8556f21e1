"""BayesianGaussianMixture in use."""

from pathlib import Path

import numpy as np
import pytest
from latent import STRUCTURES, assert_copies_agree, blobs, failed_checks, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import emkit as em

X, LABELS = blobs(300, apart=9)


def bayesian(k=4, **settings):
    return em.BayesianGaussianMixture(k, **{"n_init": 1, "random_state": 0} | settings)


@pytest.mark.parametrize("kind", ["dirichlet_process", "dirichlet_distribution"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_unneeded_components_empty_out(structure, kind):
    x = np.random.default_rng(0).normal(size=(300, 3)) + 9 * np.eye(3)[LABELS]
    model = bayesian(7, covariance_type=structure, weight_concentration_prior_type=kind, n_init=3).fit(x)
    assert (model.params_["counts"] > 1).sum() == 3
    assert adjusted_rand_score(LABELS, model.predict(x)) == 1
    assert "3 of 7 components used" in str(model.summary())


def test_a_bound_is_not_passed_off_as_a_likelihood():
    model = bayesian().fit(X)
    assert not hasattr(model, "log_likelihood_")
    for method in ("bic", "aic", "icl", "standard_errors", "conf_int", "information"):
        with pytest.raises(em.InferenceError, match="lower bound"):
            getattr(model, method)()
    with pytest.raises(em.InputError, match="lower bound"):
        em.select(model, X, criterion="bic")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"covariance_type": "VEV"}, "covariance_type"),
        ({"degrees_of_freedom_prior": 2}, "above 2"),
        ({"covariance_prior": np.zeros((3, 3))}, "positive definite"),
        ({"mean_precision_prior": 0}, "above 0"),
        ({"start": {"weights": [-0.2, 0.2, 0.5, 0.5]}}, "weights"),
        ({"start": {"weights": [0.5, 0.5]}}, "weights"),
        ({"start": {"counts": [-20, 1, 1, 1]}}, "counts"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(em.InputError, match=message):
        bayesian(**settings).fit(X)


def test_units_weights_and_threads():
    model, times = bayesian(3, start=LABELS), np.arange(300) % 3
    bound, scales = model.fit(X).lower_bound_, np.array([1e-60, 1, 1e40])
    assert_allclose(model.fit(X * scales).lower_bound_ + 300 * np.log(scales).sum(), bound)
    repeated = bayesian(3, start=LABELS.repeat(times)).fit(X.repeat(times, axis=0))
    assert_allclose(model.fit(X, sample_weight=times).lower_bound_, repeated.lower_bound_)
    many = blobs(60_000, apart=9)[0]
    assert_array_equal(*(bayesian(3, n_jobs=n_jobs).fit(many).covariances_ for n_jobs in (1, 2)))


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("extra", [np.ones(300), np.full(300, 0.1), X[:, 0]], ids=["one", "tenth", "repeat"])
def test_redundant_columns_that_reg_covar_keeps(structure, extra):
    model = bayesian(3, covariance_type=structure, reg_covar=1e-6, start=LABELS).fit(np.c_[X, extra])
    assert model.converged_
    assert adjusted_rand_score(LABELS, model.predict(np.c_[X, extra])) > 0.95


def test_a_constant_column_is_left_out_and_a_warm_start_goes_on():
    model, x = bayesian(warm_start=True), np.c_[X, np.ones(300)]
    with pytest.warns(em.DataWarning, match="constant"):
        assert model.fit(x).fit(x).n_iter_ <= 2
    assert_allclose(model.lower_bound_, bayesian().fit(X).lower_bound_)


def test_distributions_are_plain_mixtures():
    model = bayesian().fit(X)
    assert type(model.marginal(0)) is type(model.conditional({0: 1.0})) is em.GaussianMixture
    assert_allclose(model.marginal(0).weights_, model.weights_)
    assert_allclose(model.sample(20_000)[0].mean(axis=0), model.weights_ @ model.means_, atol=0.15)
    assert np.isfinite(model.impute(with_gaps(X))).all()
    assert not hasattr(model, "from_params")  # A posterior comes only from a fit.


def test_select_ranks_by_the_bound():
    choice = em.select(bayesian(weight_concentration_prior_type="dirichlet_distribution"), X, n_components=[1, 2, 3])
    assert (choice.criterion, choice.best_params_) == ("bound", {"n_components": 3})
    assert_allclose(choice.best_score_, -2 * choice.best_estimator_.lower_bound_)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("d", [1, 3])
def test_copies(structure, d, tmp_path):
    assert_copies_agree(bayesian(covariance_type=structure).fit(X[:, :d]), X[:, :d], tmp_path)


def test_a_file_from_the_first_release():
    model = em.load(Path(__file__).parents[2] / "persistence" / "saved" / "bayesian.json")
    assert_allclose(model.score_samples(X), bayesian().fit(X).score_samples(X), rtol=1e-4)


@pytest.mark.filterwarnings("ignore::emkit.FitWarning", "ignore::emkit.DataWarning")
def test_check_estimator():
    assert failed_checks(bayesian(2, max_iter=20)) == {}


@pytest.mark.parametrize(("shift", "n_used"), [(1.3, 2), (0, 1)])
def test_a_group_too_faint_for_the_search_s_sample_is_found_in_all_the_rows(shift, n_used):
    halves = np.arange(200_000) % 2
    x = np.random.default_rng(0).normal(size=(len(halves), 2)) + np.outer(halves, [shift, 0])
    model = bayesian(2).fit(x)
    assert (model.params_["counts"] > 1).sum() == n_used
    assert_allclose(np.sort(model.means_[:n_used, 0]), [0, shift][:n_used], atol=0.15)
