"""em.check passes correct models, and blames the right step in faulty ones."""

import re

import censored_exponential
import death_notices
import linkage
import local_level
import numpy as np
import pytest
import random_effects
import three_coins
import two_coins
from death_notices import START, TwoPoissons

import emkit as em

NOTICES = death_notices.simulated()


@pytest.mark.parametrize(
    ("model", "data", "start"),
    [
        (linkage.Linkage(), linkage.COUNTS, {"theta": 0.5}),
        (censored_exponential.CensoredExponential(), censored_exponential.REMISSIONS, {"mean": 1}),
        (two_coins.TwoCoins(), two_coins.HEADS, None),
        (three_coins.ThreeCoins(), three_coins.TOSSES, {"pi": 0.4, "p": 0.6, "q": 0.7}),
        (TwoPoissons(), NOTICES, START),
        (random_effects.RandomEffects(), random_effects.simulated(8), random_effects.START),
        (local_level.LocalLevel(), local_level.simulated(), local_level.START),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, em.Model) else "",
)
def test_correct_examples_pass(model, data, start):
    check = em.check(model, data, start)
    assert check.ok, check
    assert "No mistake" in str(check)


class HalfInDenominator(TwoPoissons):
    def m_step(self, params, stats):
        return super().m_step(params, stats) | {"rates": stats[1] / (stats[0] + 0.5)}


class HalfInDenominatorWithoutQ(HalfInDenominator):
    q = None


class UnnormalisedWeights(TwoPoissons):
    def m_step(self, params, stats):
        return super().m_step(params, stats) | {"weights": stats[0]}


class InvertedRates(TwoPoissons):
    def m_step(self, params, stats):
        return super().m_step(params, stats) | {"rates": stats[0] / stats[1]}


class ForgottenWeights(TwoPoissons):
    def m_step(self, params, stats):
        return {"rates": super().m_step(params, stats)["rates"]}


class PosteriorWithoutWeights(TwoPoissons):
    def e_step(self, params, data):
        return super().e_step(params | {"weights": np.ones(2)}, data)[0], super().e_step(params, data)[1]


class QAsLogLikelihood(TwoPoissons):
    def e_step(self, params, data):
        stats, _ = super().e_step(params, data)
        return stats, self.q(params, stats)


class ChangesTheData(TwoPoissons):
    def e_step(self, params, data):
        data[1][0] += 1
        return super().e_step(params, data)


class WrongGradient(TwoPoissons):
    def gradient(self, params, stats):
        return {"weights": stats[0] / params["weights"], "rates": stats[1] / params["rates"]}


class WrongPriorGradient(TwoPoissons):
    def m_step(self, params, stats):
        return super().m_step(params, stats) | {"rates": stats[1] / (stats[0] + 3)}

    def gradient(self, params, stats):
        return {"weights": stats[0] / params["weights"], "rates": stats[1] / params["rates"] - stats[0]}

    def log_prior(self, params):
        return -3 * params["rates"].sum()

    def prior_gradient(self, params):
        return {"weights": np.zeros(2), "rates": np.full(2, 3.0)}


class PriorLeftOutOfMStep(TwoPoissons):
    log_prior = WrongPriorGradient.log_prior


@pytest.mark.parametrize(
    ("model", "step", "words"),
    [
        (HalfInDenominator, "m_step", "score in .* is not zero"),
        (HalfInDenominatorWithoutQ, "m_step", "score in .* is not zero"),
        (UnnormalisedWeights, "m_step", "weights must .* sum to 1"),
        (InvertedRates, "m_step", "does not raise Q"),
        (ForgottenWeights, "m_step", r"score in weights\[0\]"),
        (PriorLeftOutOfMStep, "m_step", "does not maximise Q"),
        (PosteriorWithoutWeights, "e_step", "statistics or the log-likelihood"),
        (QAsLogLikelihood, "e_step", "statistics or the log-likelihood"),
        (ChangesTheData, "e_step", "changes the data"),
        (WrongGradient, "gradient", "not the derivative of q"),
        (WrongPriorGradient, "prior_gradient", "not the derivative of log_prior"),
    ],
)
def test_planted_bug_is_blamed_on_its_step(model, step, words):
    check = em.check(model(), NOTICES, START)
    assert not check.ok
    assert {finding.step for finding in check.findings} == {step}, check
    assert re.search(words, str(check)), check


def test_only_the_score_shows_the_bug_in_death_notices(reference):
    notices = death_notices.from_frame(reference.table("death_notices"))
    fit = em.fit(HalfInDenominatorWithoutQ(), notices, START, accelerate=False, max_iter=100, tol=0)
    assert (np.diff(fit.history) > 0).all()
    (finding,) = em.check(HalfInDenominatorWithoutQ(), notices, START).findings
    assert finding.step == "m_step"
    assert "not zero" in finding.message


@pytest.mark.parametrize(
    ("model", "reason"), [(InvertedRates, "objective_fell"), (UnnormalisedWeights, "broken_constraint")]
)
def test_fit_stops_at_a_faulty_step_and_points_to_check(model, reason):
    with pytest.warns(em.FitWarning, match="emkit.check"):
        fit = em.fit(model(), NOTICES, START)
    assert (fit.stop_reason, fit.diagnose().verdict) == (reason, "not_converged")


def test_a_wrong_limit_is_not_called_a_maximum():
    assert em.fit(ForgottenWeights(), NOTICES, START).diagnose().verdict == "not_converged"
