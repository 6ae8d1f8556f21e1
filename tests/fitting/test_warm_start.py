"""`warm_start=True`, on the same data and on a window that moves."""

import numpy as np
import pandas as pd
import pytest
from every_model import PLAIN, made
from numpy.random import default_rng
from numpy.testing import assert_allclose

import emkit as em


def window(levels, seed):
    """Stretches of 25 rows about each level in turn."""
    return default_rng(seed).normal(np.tile(np.repeat(levels, 25), 4), 1)[:, None]


@pytest.mark.parametrize("kind", PLAIN)
def test_every_model_goes_on_from_its_fit(kind):
    data = PLAIN[kind][1]
    model = made(kind, warm_start=True).fit(data)
    before = model.params_
    for rows in (data, data[10:]):
        assert model.fit(rows).n_starts_ == 1
    assert model.fit(data).params_.keys() == before.keys()
    for name in before.keys() & {"means", "rates", "coefficients", "topics"}:
        assert_allclose(model.params_[name], before[name], atol=0.01)


@pytest.mark.parametrize("estimator", [em.HMM, em.Mixture, em.GaussianMixture, em.KMeans])
@pytest.mark.parametrize("levels", [[8, 0, 30], [30, 0, 8], [0, -40, 8]])
@pytest.mark.filterwarnings("ignore::emkit.FitWarning")
def test_a_component_that_a_window_lacked_comes_back_in_its_place(estimator, levels):
    start = {"means": np.array(levels, float)[:, None]}
    model = estimator(3, start=start, warm_start=True, random_state=0).fit(window(levels, 0))
    model.fit(window([0, 8], 1))
    assert_allclose(model.fit(window(levels, 2)).params_["means"].ravel(), levels, atol=0.4)


@pytest.mark.parametrize("estimator", [em.HMM, em.GaussianMixture, em.KMeans])
def test_a_spare_component_takes_a_group_that_is_new(estimator):
    start = {"means": [[-1], [2], [8]]}
    model = estimator(3, start=start, warm_start=True, random_state=0).fit(window([-1, 2, 8], 0))
    means = model.fit(window([0, 8, 30], 1)).params_["means"].ravel()
    assert_allclose([*np.sort(means[:2]), means[2]], [0, 30, 8], atol=0.4)


@pytest.mark.filterwarnings("ignore::emkit.FitWarning")
def test_a_state_that_cannot_be_reached_is_entered_again_without_a_search():
    model = em.HMM(3, start={"means": [[0], [8], [90]]}, n_init=1, warm_start=True).fit(window([0, 8, 90], 0))
    assert model.fit(window([0, 8], 1)).transition_[:2, 2].max() < 1e-9
    assert_allclose(model.fit(window([0, 8, 90], 2)).means_.ravel(), [0, 8, 90], atol=0.4)


def test_a_term_that_the_earlier_documents_lacked_comes_back():
    counts = PLAIN["TopicModel"][1]
    model = made("TopicModel", method="plsa", warm_start=True).fit(counts.assign(a=0))
    assert model.fit(counts).topics_[:, 0].max() == pytest.approx(0.5, abs=0.1)


def test_other_categories_or_sizes_are_refused():
    model = em.Mixture(1, "categorical", warm_start=True).fit(pd.DataFrame({"kind": list("abab")}))
    with pytest.raises(em.InputError, match=r"warm_start.*'kind' had the levels \['a', 'b'\]"):
        model.fit(pd.DataFrame({"kind": list("bcbc")}))
    with pytest.raises(em.InputError, match="warm_start cannot take the earlier fit"):
        model.set_params(n_components=2).fit(pd.DataFrame({"kind": list("abab")}))


def test_a_selection_searches_all_the_same():
    X = window([0, 3, 8], 0)
    tables = [
        em.select(em.GaussianMixture(warm_start=warm, random_state=0), X, n_components=[2, 3, 4]).table_["bic"]
        for warm in (False, True)
    ]
    assert_allclose(*tables)
