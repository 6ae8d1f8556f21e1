"""MAP, generalised EM, ECM, Monte Carlo EM, fixed values and stepping."""

import math

import death_notices
import numpy as np
import pytest
import two_coins
from censored_exponential import REMISSIONS, CensoredExponential
from death_notices import START, TwoPoissons
from linkage import COUNTS, Linkage
from numpy.testing import assert_allclose
from scipy import optimize, stats

import emkit as em

NOTICES = death_notices.simulated()
THETA = (15 + math.sqrt(53809)) / 394


class LinkageWithQ(Linkage):
    def q(self, params, stats):
        return stats[0] * math.log(params["theta"]) + stats[1] * math.log(1 - params["theta"])


class LinkageWithPrior(LinkageWithQ):
    def log_prior(self, params):
        return 9 * math.log(params["theta"]) + 19 * math.log(1 - params["theta"])

    def m_step(self, params, stats):
        return super().m_step(params, (stats[0] + 9, stats[1] + 19))


@pytest.mark.parametrize("without", [None, "q", "m_step"])
def test_a_prior_gives_the_posterior_mode_and_its_curvature(without):
    model = type("Variant", (LinkageWithPrior,), {without: None} if without else {})()
    mode = optimize.brentq(lambda t: 125 / (2 + t) - 57 / (1 - t) + 43 / t, 0.1, 0.9, xtol=1e-14)
    curvature = 125 / (2 + mode) ** 2 + 57 / (1 - mode) ** 2 + 43 / mode**2
    fit = em.fit(model, COUNTS, {"theta": 0.9})
    assert_allclose(fit.params["theta"], mode, rtol=1e-8)
    assert_allclose(fit.objective - fit.log_likelihood, 9 * math.log(mode) + 19 * math.log(1 - mode))
    assert_allclose(fit.standard_errors()["theta"], curvature**-0.5, rtol=1e-5)
    assert em.check(model, COUNTS, {"theta": 0.9}).ok


class PoissonsByQ(TwoPoissons):
    m_step = None


def test_generalised_em_from_q_alone():
    exact, fit = (em.fit(model, NOTICES, START) for model in (TwoPoissons(), PoissonsByQ()))
    assert np.diff(fit.history).min() > -1e-9
    for name in START:
        assert_allclose(fit.params[name], exact.params[name], rtol=1e-5)
        assert_allclose(fit.standard_errors()[name], exact.standard_errors()[name], rtol=1e-3)


class CensoredLine(em.Model):
    """A regression with unit variance, censored at zero, whose coefficients are updated in turn."""

    def e_step(self, params, data):
        x, y = data
        mean = params["a"] + params["b"] * x
        below = stats.norm.logcdf(-mean)
        filled = np.where(y > 0, y, mean - np.exp(stats.norm.logpdf(mean) - below))
        return (x, filled), np.where(y > 0, stats.norm.logpdf(y - mean), below).sum()

    def intercept(self, params, stats):
        return {"a": np.mean(stats[1] - params["b"] * stats[0])}

    def slope(self, params, stats):
        return {"b": stats[0] @ (stats[1] - params["a"]) / (stats[0] @ stats[0])}

    def conditional_steps(self):
        return self.intercept, self.slope


class CensoredLineWithQ(CensoredLine):
    def q(self, params, stats):
        return -np.sum((stats[1] - params["a"] - params["b"] * stats[0]) ** 2) / 2


LINE = np.linspace(0, 3, 60), np.maximum(np.random.default_rng(0).normal(np.linspace(-1, 2, 60)), 0)
ORIGIN = {"a": 0, "b": 0}


def line_deviance(a, b):
    return -CensoredLine().e_step({"a": a, "b": b}, LINE)[1]


def test_conditional_steps_reach_the_maximum():
    fit = em.fit(CensoredLine(), LINE, ORIGIN)
    best = optimize.minimize(lambda z: line_deviance(*z), [0, 0])
    assert_allclose(list(fit.params.values()), best.x, atol=1e-5)
    assert em.check(CensoredLineWithQ(), LINE, ORIGIN).ok


def test_check_names_the_conditional_step_at_fault():
    class Faulty(CensoredLineWithQ):
        def slope(self, params, stats):
            return {"b": -super().slope(params, stats)["b"]}

    assert {finding.step for finding in em.check(Faulty(), LINE, ORIGIN).findings} == {"slope"}


class HalfSteps(LinkageWithQ):
    def m_step(self, params, stats):
        return {"theta": (params["theta"] + super().m_step(params, stats)["theta"]) / 2}


@pytest.mark.parametrize(
    ("model", "data", "start"),
    [
        (HalfSteps(), COUNTS, {"theta": 0.5}),
        (CensoredLine(), LINE, ORIGIN),
        (CensoredLineWithQ(), LINE, ORIGIN),
        (PoissonsByQ(), NOTICES, START),
    ],
)
def test_the_em_map_is_refused_for_an_inexact_m_step(model, data, start):
    fit = em.fit(model, data, start)
    for refused in (fit.information, fit.standard_errors):
        with pytest.raises(em.InferenceError, match="only for an exact M-step"):
            refused("sem")
    assert_allclose(fit.information().observed, fit.information("hessian").observed, rtol=1e-4)


def test_an_inexact_m_step_leaves_the_default_information_right():
    information = em.fit(HalfSteps(), COUNTS, {"theta": 0.5}).information()
    assert_allclose([information.observed.item(), information.missing.item()], [377.51690, 57.80095], rtol=1e-5)


class SampledLinkage(LinkageWithQ):
    e_step = None

    def sampled_e_step(self, params, counts, n_draws, rng):
        hidden = rng.binomial(counts[0], params["theta"] / (2 + params["theta"]), n_draws).mean()
        return (hidden + counts[3], counts[1] + counts[2]), None


class SampledExponential(CensoredExponential):
    e_step = None

    def sampled_e_step(self, params, data, n_draws, rng):
        times = data["events"] + data["censored"]
        beyond = rng.exponential(params["mean"], (n_draws, len(data["censored"])))
        return (sum(times) + beyond.sum(axis=1).mean(), len(times)), None


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("model", "data", "name", "limit", "error"),
    [
        (SampledLinkage(), COUNTS, "theta", THETA, 0.05146735),
        (SampledExponential(), REMISSIONS, "mean", 359 / 9, 13.29629630),
    ],
    ids=["discrete", "continuous"],
)
def test_monte_carlo_em_stops_near_the_limit(model, data, name, limit, error, seed):
    fit = em.fit(model, data, {name: 0.1}, random_state=seed)
    assert (fit.converged, fit.diagnose().verdict) == (True, "maximum")
    assert_allclose(fit.params[name], limit, rtol=5e-3)
    assert_allclose(fit.standard_errors()[name], error, rtol=0.03)


def test_monte_carlo_em_is_repeatable_and_admits_too_much_noise():
    problem = SampledLinkage(), COUNTS, {"theta": 0.1}
    *_, last = em.iterate(*problem, random_state=1)
    assert last.params == em.fit(*problem, random_state=1).params
    with pytest.warns(em.FitWarning, match="Raise tol"):
        assert em.fit(*problem, tol=1e-7, random_state=1).stop_reason == "too_noisy"


@pytest.mark.parametrize(("lost", "steps"), [(0, []), (5, ["sampled_e_step"])])
def test_check_compares_a_sampler_with_the_exact_e_step(lost, steps):
    class Both(LinkageWithQ):
        def sampled_e_step(self, params, counts, n_draws, rng):
            return SampledLinkage().sampled_e_step(params, np.subtract(counts, [lost, 0, 0, 0]), n_draws, rng)

    assert [finding.step for finding in em.check(Both(), COUNTS, {"theta": 0.5}).findings] == steps


def test_iterate_gives_the_history_of_a_plain_fit():
    problem = Linkage(), COUNTS, {"theta": 0.5}
    steps, fit = list(em.iterate(*problem)), em.fit(*problem, accelerate=False)
    assert [step.objective for step in steps] == fit.history[1:].tolist()
    assert [step.iteration for step in steps] == list(range(1, fit.n_iter + 1))


def test_iterate_rejects_a_bad_start_when_it_is_called():
    with pytest.raises(em.InputError, match="between 0 and 1"):
        em.iterate(Linkage(), COUNTS, {"theta": 2})


def test_a_callback_stops_the_fit():
    fit = em.fit(TwoPoissons(), NOTICES, START, callback=lambda step: step.iteration == 3)
    assert (fit.n_iter, fit.stop_reason, fit.converged) == (3, "callback", False)


@pytest.mark.parametrize("model", [CensoredLine(), CensoredLineWithQ()])
def test_a_fixed_value_gives_the_constrained_maximum(model):
    fit = em.fit(model, LINE, {"b": 0}, fixed={"a": 0.5})
    best = optimize.minimize_scalar(lambda b: line_deviance(0.5, b)).x
    curvature = np.diff([line_deviance(0.5, best + step) for step in (-1e-3, 0, 1e-3)], 2).item() / 1e-6
    assert (fit.params["a"], fit.n_parameters) == (0.5, 1)
    assert_allclose(fit.params["b"], best, atol=1e-6)
    assert_allclose(list(fit.standard_errors().values()), [np.nan, curvature**-0.5], rtol=1e-5)
    assert "fixed" in str(fit.summary())


class JointLine(CensoredLine):
    def m_step(self, params, stats):
        return dict(zip("ba", np.polyfit(*stats, 1), strict=True))


def test_a_fixed_value_that_the_m_step_ignores():
    fit = em.fit(JointLine(), LINE, {"b": 0}, fixed={"a": 0.5})
    assert_allclose(fit.params["b"], optimize.minimize_scalar(lambda b: line_deviance(0.5, b)).x, atol=1e-6)
    assert np.diff(fit.history).min() > -1e-9
    with pytest.raises(em.InferenceError, match="exact M-step"):
        fit.information("sem")


def test_one_entry_fixed():
    fit = em.fit(TwoPoissons(), NOTICES, START, fixed={"rates": [1, np.nan]})
    assert (fit.params["rates"][0], fit.diagnose().verdict) == (1, "maximum")
    assert np.isnan(fit.standard_errors()["rates"]).tolist() == [True, False]


def test_everything_fixed():
    fit = em.fit(Linkage(), COUNTS, fixed={"theta": 0.5})
    assert (fit.params["theta"], fit.n_parameters) == (0.5, 0)
    assert np.isnan(fit.standard_errors()["theta"])


def test_the_search_leaves_a_saddle_that_every_start_leads_to():
    class EqualCoins(two_coins.TwoCoins):
        def initial(self, heads, rng):
            return {"bias": np.full(2, rng.uniform(0.1, 0.9))}

    fit = em.fit(EqualCoins(), two_coins.HEADS, random_state=0)
    assert_allclose(fit.log_likelihood, -9.79692429, atol=1e-8)
