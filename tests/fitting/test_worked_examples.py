"""The examples, against figures that were computed independently."""

import inspect
import runpy
import sys
from pathlib import Path

import censored_exponential
import death_notices
import linkage
import local_level
import numpy as np
import pytest
import random_effects
import three_coins
import two_coins
from numpy.testing import assert_allclose

import emkit as em

EXAMPLES = [linkage, censored_exponential, two_coins, three_coins, death_notices, random_effects]


def iterates(model, data, start, n):
    steps = em.iterate(model, data, start, max_iter=n, tol=0)
    return np.array([np.hstack(list(step.params.values())) for step in steps]).squeeze()


def assert_digits(found, expected):
    assert_allclose(found, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.__name__)
def test_example_runs_as_a_script(example, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [example.__file__])
    runpy.run_path(example.__file__, run_name="__main__")
    assert ("Verdict: not_identified" if example is three_coins else "Verdict: maximum") in capsys.readouterr().out


def test_linkage_model_is_short():
    lines = Path(linkage.__file__).read_text().splitlines()
    n_imports = sum(line.startswith(("import ", "from ")) for line in lines)
    assert n_imports + len(inspect.getsourcelines(linkage.Linkage)[0]) <= 15


def test_linkage_iterates():
    path = iterates(linkage.Linkage(), linkage.COUNTS, {"theta": 0.5}, 5)
    limit = em.fit(linkage.Linkage(), linkage.COUNTS, {"theta": 0.5}).params["theta"]
    assert_digits(path[:4], [0.60824742, 0.62432105, 0.62648888, 0.62677732])
    assert_digits(limit, 0.62682150)
    errors = np.r_[0.5, path] - (15 + np.sqrt(53809)) / 394
    assert_digits(errors[1:5] / errors[:4], [0.14645841, 0.13462030, 0.13302371, 0.13281127])


def test_linkage_information_from_the_two_steps_alone():
    fit = em.fit(linkage.Linkage(), linkage.COUNTS, {"theta": 0.5})
    information = fit.information()
    matrices = np.ravel([information.observed, information.complete, information.missing])
    assert_allclose(matrices, [377.51690, 435.31785, 57.80095], rtol=1e-5)
    assert_allclose([information.rate, information.fraction_missing["theta"]], 0.13277873, rtol=1e-5)
    assert_allclose(fit.standard_errors()["theta"], 0.05146735, rtol=1e-5)


def test_censored_exponential():
    problem = censored_exponential.CensoredExponential(), censored_exponential.REMISSIONS, {"mean": 359 / 21}
    assert_digits(iterates(*problem, 3), [26.86394558, 32.44606414, 35.63584618])
    fit = em.fit(*problem)
    assert_digits([fit.params["mean"], fit.log_likelihood], [39.88888889, -42.17488030])
    assert_allclose([fit.information().rate, fit.standard_errors()["mean"]], [12 / 21, 13.29629630], rtol=1e-5)


def test_two_coins():
    problem = two_coins.TwoCoins(), two_coins.HEADS, {"bias": [0.6, 0.5]}
    posterior, _ = em.fit(*problem, max_iter=0).stats
    assert_digits(posterior[:, 0], [0.44914893, 0.80498552, 0.73346716, 0.35215613, 0.64721512])
    assert_digits(iterates(*problem, 10)[[0, 9]], [[0.71301224, 0.58133931], [0.79674415, 0.51965866]])
    fit = em.fit(*problem)
    assert_digits([*fit.params["bias"], fit.log_likelihood], [0.79678907, 0.51958312, -9.79692429])
    assert_allclose(fit.standard_errors()["bias"], [0.10149922, 0.13076890], rtol=1e-5)
    assert_allclose(fit.information().rate, 0.40969066, rtol=1e-5)


@pytest.mark.parametrize(
    ("start", "end"),
    [((0.5, 0.5, 0.5), (0.5, 0.6, 0.6)), ((0.4, 0.6, 0.7), (0.40641711, 0.53684211, 0.64324324))],
)
def test_three_coins_are_not_identified(start, end):
    problem = three_coins.ThreeCoins(), three_coins.TOSSES, dict(zip(["pi", "p", "q"], start, strict=True))
    assert_digits(iterates(*problem, 1), end)
    fit = em.fit(*problem)
    assert_digits([*fit.params.values(), fit.log_likelihood], [*end, -6.73011667])
    assert np.linalg.matrix_rank(fit.information().observed, rtol=1e-5) == 1
    assert fit.diagnose().verdict == "not_identified"
    assert "std err" not in str(fit.summary())
    for refused in (fit.standard_errors, fit.conf_int):
        with pytest.raises(em.InferenceError, match="not_identified"):
            refused()


@pytest.fixture(scope="module")
def notices(reference):
    return death_notices.from_frame(reference.table("death_notices"))


def assert_at_the_notices_limit(fit):
    order = np.argsort(fit.params["rates"])
    found = fit.params["weights"][order[0]], *fit.params["rates"][order]
    assert_allclose(found, [0.3598854, 1.2560951, 2.6634044], rtol=0, atol=1e-6)
    assert_digits(fit.log_likelihood, -1989.94585988)


def test_death_notices_take_few_passes(notices):
    calls = []

    class Counted(death_notices.TwoPoissons):
        def e_step(self, params, data):
            calls.append(params)
            return super().e_step(params, data)

    fit = em.fit(Counted(), notices, death_notices.START)
    assert_at_the_notices_limit(fit)
    assert fit.n_passes == len(calls) <= 72


def test_death_notices_from_a_hundred_random_starts(notices):
    rng = np.random.default_rng(0)
    for weight, *rates in rng.uniform(0, [1, 6, 6], (100, 3)):
        start = {"weights": [weight, 1 - weight], "rates": rates}
        assert_at_the_notices_limit(em.fit(death_notices.TwoPoissons(), notices, start))


def test_death_notices_information(notices):
    fit = em.fit(death_notices.TwoPoissons(), notices, death_notices.START)
    information = fit.information()
    assert information.names == ["weights[0]", "rates[0]", "rates[1]"]
    assert_allclose(information.rate, 0.995666, rtol=1e-5)
    assert round(fit.standard_errors()["weights"][0], 3) == 0.195
    assert round(np.linalg.inv(information.complete)[0, 0] ** 0.5, 4) == 0.0145


def test_plain_em_is_slow_on_death_notices(notices):
    steps = list(em.iterate(death_notices.TwoPoissons(), notices, death_notices.START, max_iter=2600, tol=0))
    path = np.array([[0.3, 1, 2.5], *([step.params["weights"][0], *step.params["rates"]] for step in steps)])
    assert 1 + np.argmax(np.linalg.norm(np.diff(path, axis=0), axis=1) < 1e-8) == 2586
    first_small_gain = 1 + np.argmax(np.diff([step.objective for step in steps]) < 1e-3)
    assert round(steps[first_small_gain].params["weights"][0], 3) == 0.286


def assert_agrees(fit, case):
    assert_allclose(fit.log_likelihood, case["log_likelihood"], rtol=0, atol=1e-7)
    assert fit.n_parameters == case["n_parameters"]
    for name, value in case["parameters"].items():
        assert_allclose(fit.params[name], value, rtol=1e-5)
        assert_allclose(fit.standard_errors()[name], case["standard_errors"][name], rtol=1e-4)


def test_random_effects_agree_with_lme4(reference):
    subjects = random_effects.from_frame(reference.table("sleepstudy"))
    fit = em.fit(random_effects.RandomEffects(), subjects, random_effects.START)
    assert_agrees(fit, case := reference.case("sleepstudy_random_slope"))
    assert_allclose(fit.stats[0] - fit.params["coefficients"], case["random_effects"], atol=1e-4)


def test_local_level_agrees_with_statsmodels(reference):
    fit = em.fit(local_level.LocalLevel(), reference.table("nile")["flow"].to_numpy(float), local_level.START)
    assert_agrees(fit, case := reference.case("nile_local_level_proper_prior"))
    assert_allclose(fit.stats["level"], case["smoothed_level"], rtol=1e-6)
