"""An argument means the same in every call that takes it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import emkit as em

RNG = np.random.default_rng(0)
GROUPS = np.arange(200) % 20
X = RNG.normal(size=(200, 4)) + 4 * (GROUPS % 2)[:, None]


@pytest.mark.parametrize("model", [em.GaussianMixture(2), em.HMM(2), em.FactorAnalysis(1)], ids=type)
def test_imputed_draws_follow_the_models_seed(model):
    gaps = np.where(np.eye(*X.shape), np.nan, X)
    first, second = (model._with(random_state=0).fit(X).impute(gaps, draw=True) for _ in range(2))
    assert_array_equal(first, second)


def test_a_weight_for_each_group():
    weights = 1 + np.arange(20) % 3
    model = em.GaussianMixture(2, random_state=0).fit(X, sample_weight=weights, groups=GROUPS)
    total = model.score(X, sample_weight=weights, groups=GROUPS) * weights[GROUPS].sum()
    assert total == pytest.approx(model.log_likelihood_)
    with pytest.raises(em.InputError, match="groups= marks the rows of given="):
        model.sample(200, groups=GROUPS)


def test_row_numbers_among_interleaved_groups():
    with pytest.warns(em.DataWarning, match="holds row numbers"):
        model = em.Mixture(1, "auto").fit({"n": np.arange(200), "v": X[:, 0]}, groups=GROUPS)
    assert model.family_ == {"v": "gaussian"}


def test_an_online_fit_has_no_bound():
    model = em.BayesianGaussianMixture(2, random_state=0).fit(X).partial_fit(X[:5])
    assert not hasattr(model, "lower_bound_")
