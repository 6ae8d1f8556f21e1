import numpy as np
import pytest
import statsmodels.formula.api as smf
from surveys import answers

import emkit as em

DATA = answers(400)
VOTES = em.Mixture(1, {"vote": "categorical"}).fit(DATA)


@pytest.mark.parametrize(("method", "cov_type"), [("auto", "nonrobust"), ("sandwich", "HC0")])
def test_it_is_that_of_statsmodels(method, cov_type):
    theirs = smf.logit("a ~ x + y", DATA).fit(disp=0, cov_type=cov_type).wald_test("x = 0.1, y = 0.5", scalar=True)
    model = em.MixtureOfExperts(1, "a ~ x + y", "bernoulli").fit(DATA)
    ours = model.wald_test(lambda p: p["coefficients"][0, 1:], [0.1, 0.5], method)
    assert ours == pytest.approx((theirs.statistic, 2, theirs.pvalue), rel=1e-5)


def test_a_restriction_that_follows_from_the_others_costs_nothing():
    counts = DATA.vote.value_counts().to_numpy()
    neyman = np.sum((counts - 400 / 3) ** 2 / counts)
    assert VOTES.wald_test(lambda p: p["probabilities"], 1 / 3)[:2] == (pytest.approx(neyman, rel=1e-5), 2)


def test_the_bootstrap_gives_much_the_same():
    def gap(params):
        return np.log(params["probabilities"][0, 0, 0] / params["probabilities"][0, 0, 1])

    drawn = VOTES.wald_test(gap, method="bootstrap", n_resamples=400, random_state=0)
    assert drawn.statistic == pytest.approx(VOTES.wald_test(gap).statistic, rel=0.2)


@pytest.mark.parametrize(
    ("of", "value", "error", "message"),
    [
        ("probabilities", 0, em.InputError, "must be a function"),
        (lambda p: p["probabilities"], [0.5, 0.5], em.InputError, "have the shape"),
        (lambda p: p["probabilities"], 0.5, em.InferenceError, "contradict"),
        (lambda p: p["weights"], 0.5, em.InferenceError, "no standard error"),
        (lambda p: p["probabilities"] * np.nan, 0, em.InferenceError, "not finite"),
    ],
)
def test_what_cannot_be_tested_is_refused(of, value, error, message):
    with pytest.raises(error, match=message):
        VOTES.wald_test(of, value)
