"""A user's model whose objective is a bound."""

from itertools import islice

import numpy as np
import pytest
from latent import assert_never_falls
from numpy.testing import assert_allclose
from scipy.special import gammaln

import emkit as em

SAMPLE, START = np.array([4.1, 5.3, 3.8, 6.0, 5.1]), {"centre": 0.0, "spread": 1.0, "rate": 1.0}


class MeanField(em.Model):
    """mean ~ N(centre, spread) and precision ~ Gamma(n / 2, rate), under the prior 1 / precision."""

    variational = True
    parameters = {"centre": em.Real(), "spread": em.Positive(), "rate": em.Positive()}

    def e_step(self, params, x):
        half, squares = len(x) / 2, np.sum((x - params["centre"]) ** 2) + len(x) * params["spread"]
        in_precision = gammaln(half) + half * (1 - np.log(2 * np.pi * params["rate"]) - squares / (2 * params["rate"]))
        return x, in_precision + np.log(2 * np.pi * np.e * params["spread"]) / 2

    def m_step(self, params, x):
        spread = 2 * params["rate"] / len(x) ** 2
        return {"centre": x.mean(), "spread": spread, "rate": len(x) * (x.var() + spread) / 2}

    def exact_log_likelihood(self, params, x):
        half = (len(x) - 1) / 2
        return gammaln(half) - half * np.log(np.pi * len(x) * x.var()) - np.log(len(x)) / 2


class ForgetsTheSpread(MeanField):
    def m_step(self, params, x):
        return super().m_step(params, x) | {"rate": len(x) * x.var() / 2}


class WrongConstant(MeanField):
    def e_step(self, params, x):
        return x, super().e_step(params, x)[1] + 1


def test_fit_reaches_the_known_fixed_point_and_refuses_errors():
    fit = em.fit(MeanField(), SAMPLE, START)
    assert_allclose(fit.params["spread"], SAMPLE.var(ddof=1) / 5, rtol=1e-6)
    assert 0 < MeanField().exact_log_likelihood(None, SAMPLE) - fit.lower_bound < 0.2
    assert_never_falls(fit.history)
    assert not hasattr(fit, "log_likelihood")
    assert "ower bound" in str(fit.summary())
    with pytest.raises(em.InferenceError, match="lower bound"):
        fit.standard_errors()


def test_iterate_shows_the_bound():
    for step in islice(em.iterate(MeanField(), SAMPLE, START), 4):
        assert_allclose(step.objective, MeanField().e_step(step.params, SAMPLE)[1])


def test_check_passes_the_right_model_and_catches_mistakes():
    assert em.check(MeanField(), SAMPLE, START).ok
    assert not em.check(ForgetsTheSpread(), SAMPLE, START).ok
    assert "above the exact log-likelihood" in str(em.check(WrongConstant(), SAMPLE, START))
