"""Rubin's rules, against values that are worked out by hand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import emkit as em


def test_a_worked_example():
    """The variance within is 1/2 and that between is 1, so the total is 11/6, of which the gaps add 8/11."""
    pooled = em.pool([1, 2, 3], [0.4, 0.5, 0.6])
    assert (pooled.params_, pooled.within_, pooled.between_) == pytest.approx((2, 0.5, 1))
    assert pooled.df_ == pytest.approx(121 / 32)
    assert pooled.fraction_missing_ == pytest.approx((8 / 3 + 2 / (121 / 32 + 3)) / (11 / 3))
    small = em.pool([1, 2, 3], [0.4, 0.5, 0.6], df=9)
    df = 1 / (32 / 121 + 1 / (10 / 12 * 9 * 3 / 11))
    assert small.df_ == pytest.approx(df)
    assert_allclose(small.conf_int(0.9), stats.t(df, 2, np.sqrt(11 / 6)).interval(0.9))
    assert small.summary()["p"].item() == pytest.approx(2 * stats.t(df).sf(2 / np.sqrt(11 / 6)))


def test_copies_that_agree_leave_the_complete_analysis():
    assert_allclose(em.pool([1.0, 1.0], [4.0, 4.0]).conf_int(), stats.norm(1, 2).interval(0.95))
    assert em.pool([1.0, 1.0], [4.0, 4.0], df=10).df_ == pytest.approx(110 / 13)


def test_names_are_matched_and_covariance_matrices_read():
    estimates = [pd.Series({"a": 1.0, "b": 10.0}), pd.Series({"b": 20.0, "a": 3.0})]
    for variances in (
        [{"b": 5, "a": 1}, {"a": 3, "b": 7}],
        [np.diag([1, 5]), np.diag([7, 3])],
        [pd.DataFrame(np.diag(own), list("ab"), list("ab")) for own in ([1, 5], [3, 7])],
        pd.DataFrame({"b": [5, 7], "a": [1, 3]}),
    ):
        pooled = em.pool(estimates, variances)
        assert (pooled.params_.to_dict(), pooled.within_.to_dict()) == ({"a": 2, "b": 15}, {"a": 2, "b": 6})
    assert "Pooled over 2" in str(pooled)


def test_fits_of_statsmodels_and_of_emkit_agree(faithful):
    copies = em.impute(faithful.mask(np.random.default_rng(0).random(faithful.shape) < 0.2), 4, random_state=0)
    fits = [smf.ols("waiting ~ eruptions", copy).fit() for copy in copies]
    theirs = em.pool(fits)
    assert theirs.complete_df == 270
    assert_allclose(
        theirs.summary(), em.pool([f.params for f in fits], [f.cov_params() for f in fits], df=270).summary()
    )
    ours = em.pool([em.MixtureOfExperts(1, "waiting ~ eruptions").fit(copy) for copy in copies])
    assert ours.params_["coefficients[0, eruptions]"] == pytest.approx(theirs.params_["eruptions"])
    assert_allclose(ours.within_.iloc[:2], theirs.within_ * 270 / 272, rtol=1e-5)
    choices = [smf.mnlogit("level ~ waiting", copy.assign(level=copy.index % 3)).fit(disp=0) for copy in copies]
    assert em.pool(choices).params_[1, "waiting"] == pytest.approx(np.mean([f.params[1]["waiting"] for f in choices]))


def test_components_are_matched_across_fits(faithful):
    first = em.GaussianMixture(2, random_state=0).fit(faithful)
    swapped = em.GaussianMixture(2, start={name: own[::-1] for name, own in first.params_.items()}).fit(faithful)
    assert swapped.weights_[0] == pytest.approx(first.weights_[1], abs=1e-5)
    pooled = em.pool([first, swapped])
    assert (pooled.between_ < 1e-6 * pooled.within_).all()
    assert pooled.standard_errors()["means[0, waiting]"] == pytest.approx(
        first.standard_errors()["means"][0, 1], rel=1e-3
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1.0], [1.0]), "at least two"),
        (([1, 2], [1, 1, 1]), "variances for 3"),
        (([1, 2],), "Give variances"),
        (([1, 2], [1, -1]), "copy 1"),
        (([[1, 2], [1]], [[1, 1], [1]]), "differ in shape"),
        (([{"a": 1}, {"b": 1}], [[1], [1]]), "estimate of 'a'"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(em.InputError, match=message):
        em.pool(*arguments)
