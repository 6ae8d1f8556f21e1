import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import blobs, log_joint, log_likelihood, two_clusters
from scipy.special import entr, softmax
from scipy.stats import chi2, norm
from sklearn import mixture

import emkit as em
from emkit.families.gaussian import STRUCTURES

X = blobs(300, 2, 3, apart=8)[0]
MODEL = em.GaussianMixture(random_state=0)


@pytest.mark.parametrize("name", ["faithful_bic_table", "iris_bic_table"])
def test_bic_tables_are_reached_or_beaten(reference, name):
    case = reference.case(name)
    grid = {"n_components": range(1, 10), "covariance_type": STRUCTURES}
    selection = em.select(MODEL, reference.frame(name), criterion="bic", **grid)
    assert selection.best_score_ <= -case["selected"]["bic"] + 1e-3
    assert selection.best_params_ == {
        "n_components": case["selected"]["k"],
        "covariance_type": case["selected"]["covariance"],
    }
    behind = {}
    for row in selection.rows_:
        code, k = row["covariance_type"], row["n_components"]
        if (recorded := case["bic"][code][k - 1]) is not None:
            assert row["n_parameters"] == case["n_parameters_table"][code][k - 1]
            if row["left_out"] or row["bic"] > -recorded + 1e-3:
                behind[code, k] = row["left_out"] or row["bic"] + recorded
    assert behind == {}


@pytest.mark.parametrize("criterion", ["bic", "aic", "icl", "cv"])
def test_each_criterion_ranks_the_table(criterion):
    selection = em.select(MODEL, X, n_components=[1, 2, 3], covariance_type=["full", "tied"], criterion=criterion)
    assert selection.best_params_["n_components"] == selection.best_estimator_.n_components == 3
    assert selection.table_[criterion].is_monotonic_increasing
    assert selection.best_score_ == selection.table_[criterion][0]
    assert f"6 candidates by {criterion.upper().replace('CV', 'cross-validation')}" in repr(selection)
    assert not hasattr(MODEL, "params_")


def n_true_choices(seeds):
    """Of the number of components by BIC: emkit's, and scikit-learn's."""
    right, counts = np.zeros(2, int), range(1, 6)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        k = rng.integers(1, 5)
        data = blobs(rng.choice([150, 300, 600]), rng.choice([1, 2, 3, 5]), k, seed, rng.uniform(2.5, 6))[0]
        theirs = min(counts, key=lambda c: mixture.GaussianMixture(c, random_state=0).fit(data).bic(data))
        right += [em.select(MODEL, data, n_components=counts).best_params_["n_components"] == k, theirs == k]
    return right


def test_bic_finds_the_true_number_as_often_as_with_scikit_learn():
    ours, theirs = n_true_choices(range(20))
    assert ours >= theirs > 0


def test_the_table_s_figures(faithful):
    selection = em.select(MODEL, faithful, n_components=[1, 2])
    params = selection.best_estimator_.params_
    deviance, entropy = -2 * log_likelihood(params, faithful), entr(softmax(log_joint(params, faithful), axis=1)).sum()
    bic = deviance + 11 * np.log(272)
    found = [selection.rows_[0][name] for name in ("bic", "aic", "icl", "entropy")]
    assert_allclose(found, [bic, deviance + 22, bic + 2 * entropy, entropy])


def test_cv_with_a_fold_for_each_row_is_leave_one_out():
    x = X[:20, 0]
    expected = sum(norm(*norm.fit(np.delete(x, i))).logpdf(x[i]) for i in range(20))
    assert em.select(MODEL, x[:, None], criterion="cv", cv=20).best_score_ == pytest.approx(-2 * expected)


def test_weights_are_repeated_rows():
    times = np.tile([1, 3], 150)
    weighted = em.select(MODEL, X, sample_weight=times, n_components=[1, 3])
    assert_allclose(weighted.table_["bic"], em.select(MODEL, X.repeat(times, 0), n_components=[1, 3]).table_["bic"])


def test_the_table_says_why_a_candidate_is_left_out():
    data = np.repeat([0.0, 1, 2], [30, 40, 30])[:, None]
    reasons = em.select(MODEL, data, n_components=[1, 3, 4]).table_.set_index("n_components")["left_out"]
    assert reasons[1] == ""
    assert "tied values" in reasons[3]
    assert "different rows" in reasons[4]
    with pytest.raises(em.FitError, match="Every candidate is left out"):
        em.select(em.GaussianMixture(reg_covar=0, start=data[:, 0].astype(int)), data, n_components=[3])


def test_an_outlier_brings_in_candidates_with_noise():
    selection = em.select(MODEL, np.r_[two_clusters(), [[1e4, 1e4]]], n_components=range(1, 4))
    assert selection.best_params_ == {"n_components": 2, "noise": True}
    assert selection.table_["left_out"].str.contains("row 400").any()


@pytest.mark.parametrize(("n_outliers", "counts"), [(3, [1, 2, 3]), (1, [3, 4])])
def test_so_do_repeated_outliers_and_a_grid_without_small_mixtures(n_outliers, counts):
    selection = em.select(MODEL, np.r_[two_clusters(), np.full((n_outliers, 2), 9500)], n_components=counts)
    assert selection.best_params_ == {"n_components": max(counts[0], 2), "noise": True}


def test_on_large_data_the_winner_is_fully_fitted():
    data, seen = blobs(25_000, 2, 3)[0], []
    selection = em.select(MODEL, data, n_components=range(1, 6), progress=lambda *counts: seen.append(counts))
    assert seen == [(done, 5) for done in range(1, 6)]
    assert selection.best_estimator_.converged_
    assert selection.rows_[0]["bic"] == pytest.approx(em.GaussianMixture(3, random_state=0).fit(data).bic(), abs=1e-3)


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (em.KMeans(), {"n_clusters": [2, 3]}, "likelihood"),
        (MODEL, {"criterion": "dic"}, "criterion"),
        (MODEL, {"components": [1, 2]}, "no setting 'components'"),
        (MODEL, {"n_components": []}, "0 candidates"),
        (MODEL, {"n_components": [0, 1]}, "n_components"),
        (MODEL, {"n_components": [400]}, "No candidate can be fitted"),
        (MODEL, {"covariance_type": ["full", "round"]}, "round"),
        (MODEL, {"criterion": "cv", "cv": 1}, "cv"),
        (MODEL, {"criterion": "cv", "cv": 301}, "cv"),
    ],
)
def test_refusals(estimator, arguments, message):
    with pytest.raises(em.InputError, match=message):
        em.select(estimator, X, **arguments)


def test_likelihoods_of_different_columns_are_not_ranked():
    with pytest.raises(em.InputError, match=r"cannot be ranked.*column 2"):
        em.select(MODEL, np.c_[X, np.ones(300)], reg_covar=["auto", 1e-6])


def test_fractional_weights_need_their_kind():
    with pytest.raises(em.InferenceError, match="weight_type"):
        em.select(MODEL, X, sample_weight=np.full(300, 0.5), n_components=[1, 2])


@pytest.mark.parametrize("null_k", [1, 2])
def test_bootstrap_test_of_the_number_of_components(reference, null_k):
    name = "faithful_waiting_bootstrap_lrt"
    recorded = reference.case(name)["tests"][null_k - 1]
    models = [em.GaussianMixture(k, covariance_type="E") for k in (null_k, null_k + 1)]
    test = em.likelihood_ratio_test(*models, reference.frame(name), n_resamples=49, random_state=0)
    # The test's short search misses the faint third component from about one seed in four.
    others = (
        em.likelihood_ratio_test(*models, reference.frame(name), n_resamples=1, random_state=s) for s in (1, 2, 3)
    )
    assert max(own.statistic for own in (test, *others)) == pytest.approx(recorded["statistic"], abs=1e-3)
    assert (test.p_value < 0.05) == (recorded["mclust_p_value"] < 0.05)
    assert test.p_value == (1 + np.sum(test.null_statistics >= test.statistic)) / 50


def test_in_a_regular_problem_the_bootstrap_gives_the_chi_squared_law():
    test = em.likelihood_ratio_test(
        em.GaussianMixture(covariance_type="diag"), MODEL, X, n_resamples=399, random_state=0
    )
    assert test.statistic == pytest.approx(-300 * np.log(1 - np.corrcoef(X.T)[0, 1] ** 2))
    assert np.mean(test.null_statistics > chi2(1).ppf(0.8)) == pytest.approx(0.2, abs=0.06)


def test_the_alternative_must_be_the_larger_mixture():
    with pytest.raises(em.InputError, match="more parameters"):
        em.likelihood_ratio_test(em.GaussianMixture(2), em.GaussianMixture(1), X)
    with pytest.raises(em.InputError, match="mixture estimators"):
        em.likelihood_ratio_test(em.KMeans(1), em.KMeans(2), X)
