"""Textbook examples, through em.Mixture."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emkit as em
from emkit.families import Binomial

pytestmark = pytest.mark.filterwarnings("ignore::emkit.FitWarning")


def steps(n):
    return {"accelerate": False, "tol": 0, "max_iter": n}


def two_coins(start=(0.6, 0.5), **settings):
    model = em.Mixture(2, Binomial(10), start={"probabilities": start}, fixed={"weights": [0.5, 0.5]}, **settings)
    return model.fit([[5], [9], [8], [4], [7]])


def test_two_coins():
    assert_allclose(two_coins(**steps(0)).predict_proba([[5], [9]])[:, 0], [0.44914893, 0.80498552], atol=1e-8)
    assert_allclose(two_coins(**steps(1)).params_["probabilities"].ravel(), [0.71301224, 0.58133931], atol=1e-8)
    assert_allclose(two_coins(**steps(10)).params_["probabilities"].ravel(), [0.79674415, 0.51965866], atol=1e-8)
    model = two_coins()
    assert_allclose(model.params_["probabilities"].ravel(), [0.79678907, 0.51958312], atol=1e-6)
    assert model.log_likelihood_ == pytest.approx(-9.79692429, abs=1e-8)
    assert_allclose(model.standard_errors()["probabilities"].ravel(), [0.10149922, 0.13076890], atol=1e-6)
    assert model.information().rate == pytest.approx(0.40969066, abs=1e-5)


def test_two_equal_coins_are_a_saddle():
    model = two_coins((0.5, 0.5))
    assert_allclose(model.params_["probabilities"], 0.66)
    assert model.diagnose().verdict == "saddle"


@pytest.mark.parametrize(
    ("start", "end"), [((0.5, 0.5, 0.5), (0.5, 0.6, 0.6)), ((0.4, 0.6, 0.7), (0.40641711, 0.53684211, 0.64324324))]
)
def test_three_coins(start, end):
    model = em.Mixture(2, "bernoulli", start={"weights": [start[0], 1 - start[0]], "probabilities": start[1:]})
    model.fit(np.c_[[1, 1, 0, 1, 0, 0, 1, 0, 1, 1]])
    assert_allclose([model.weights_[0], *model.params_["probabilities"].ravel()], end, atol=1e-8)
    assert model.log_likelihood_ == pytest.approx(-6.73011667, abs=1e-8)
    assert model.diagnose().verdict == "not_identified"


def test_censored_exponential():
    times = [6, 6, 6, 7, 10, 13, 16, 22, 23, 6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35]
    X = em.Intervals.right_censored(times, np.arange(21) < 9)
    iterates = [em.Mixture(1, "exponential", start={"means": 359 / 21}, **steps(n)).fit(X).means_ for n in (1, 2, 3)]
    assert_allclose(np.ravel(iterates), [26.86394558, 32.44606414, 35.63584618], atol=1e-8)
    model = em.Mixture(1, "exponential").fit(X)
    assert_allclose([model.means_.item(), model.log_likelihood_], [359 / 9, -42.17488030], rtol=1e-7)
    assert model.standard_errors()["means"].item() == pytest.approx(13.29629630, rel=1e-6)
    assert model.information().rate == pytest.approx(12 / 21, abs=1e-6)
