"""Formulas as R's users write them."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import emkit as em

RNG = np.random.default_rng(0)
N = 300
ROWS = pd.DataFrame(
    {
        "age": RNG.integers(20, 80, N),
        "x": RNG.normal(size=N),
        "h": RNG.integers(1, 4, N),
        "g": RNG.choice(["a^2", "b", "factor(c)"], N),
        "Sepal.Length": RNG.uniform(1, 5, N),
        "y": RNG.normal(size=N),
        "n": RNG.integers(1, 12, N),
        "t": RNG.exponential(size=N),
        "status": RNG.integers(1, 3, N),
    }
)
ROWS["s"] = RNG.binomial(ROWS.n, special.expit(0.3 + ROWS.x))
ROWS["f"] = ROWS.n - ROWS.s


@pytest.mark.parametrize(
    ("terms", "columns"),
    [
        ("age + I(age^2)", [ROWS.age, ROWS.age**2]),
        ("I(2 * x^2 + x)", [2 * ROWS.x**2 + ROWS.x]),
        ("I(-x^2) + I(2^(x - 1))", [-(ROWS.x**2), 2 ** (ROWS.x - 1)]),
        ("(age + x)^2", [ROWS.age, ROWS.x, ROWS.age * ROWS.x]),
        ("factor(h)", [ROWS.h == 2, ROWS.h == 3]),
        ("as.factor(h)", [ROWS.h == 2, ROWS.h == 3]),
        ("factor(h, levels=c(3, 1, 2))", [ROWS.h == 1, ROWS.h == 2]),
        ("relevel(factor(g), ref = 'b')", [ROWS.g == "a^2", ROWS.g == "factor(c)"]),
        ("I(g == 'a^2') + I(g == 'factor(c)')", [ROWS.g == "a^2", ROWS.g == "factor(c)"]),
        ("Sepal.Length + log(Sepal.Length)", [ROWS["Sepal.Length"], np.log(ROWS["Sepal.Length"])]),
        ("poly(x, 2, raw=TRUE)", [ROWS.x, ROWS.x**2]),
        ("ifelse(x > 0.5, age, 1.5) + pmax(x, 0)", [np.where(ROWS.x > 0.5, ROWS.age, 1.5), np.maximum(ROWS.x, 0)]),
        ("I((x > 0) ^ (log(age) > 4))", [(ROWS.x > 0) ^ (np.log(ROWS.age) > 4)]),
    ],
)
def test_terms(terms, columns, tmp_path):
    X = np.column_stack([np.ones(N), *columns])
    expected = np.linalg.lstsq(X, ROWS.y)[0]
    model = em.MixtureOfExperts(1, f"y ~ {terms}").fit(ROWS)
    assert_allclose(model.coefficients_[0], expected, atol=1e-6)
    model.save(tmp_path / "model.json")
    assert_allclose(em.load(tmp_path / "model.json").predict(ROWS[:20]), X[:20] @ expected, atol=1e-6)


def test_a_shared_term_in_the_formulas_own_spelling():
    model = em.MixtureOfExperts(2, "y ~ I(x^2) + factor(h)", shared=["I(x^2)", "factor(h)"], n_init=1, random_state=0)
    first, second = model.fit(ROWS.assign(y=ROWS.y + 8 * ROWS.status)).coefficients_
    assert_allclose(first[1:], second[1:])


def test_comparisons_without_brackets():
    with pytest.raises(em.InputError, match="in brackets"):
        em.MixtureOfExperts(1, "y ~ I(age > 30 & h > 1)").fit(ROWS)


def logistic_fit():
    def deviance(b):
        return -stats.binom.logpmf(ROWS.s, ROWS.n, special.expit(b[0] + b[1] * ROWS.x)).sum()

    return optimize.minimize(deviance, [0, 0])


@pytest.mark.parametrize("response", ["cbind(s, f)", "cbind(s, n - s)"])
def test_successes_and_failures(response, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = logistic_fit()
    model = em.MixtureOfExperts(1, f"{response} ~ x", "binomial").fit(ROWS)
    assert_allclose(model.coefficients_[0], expected.x, atol=1e-5)
    model.report("report.html")
    model.save("model.json")
    loaded = em.load("model.json")
    assert loaded.score_samples(ROWS).sum() == pytest.approx(-expected.fun)
    assert_allclose(loaded.predict({"x": [0.0, 1.0]}), special.expit(np.cumsum(expected.x)), atol=1e-5)
    switching = em.HMM(1, "binomial", formula=f"{response} ~ x").fit(ROWS)
    assert switching.log_likelihood_ == pytest.approx(-expected.fun)
    ROWS.to_csv("rows.csv", index=False)
    for where in ("", "--stream"):
        line = f"fit rows.csv -k 1 --formula {response.replace(' ', '')}~x --family binomial --json {where}"
        assert json.loads(run(line).stdout)["log_likelihood"] == pytest.approx(-expected.fun)


def test_the_trials_may_also_be_a_predictor():
    by_cbind = em.MixtureOfExperts(1, "cbind(s, n - s) ~ n", "binomial").fit(ROWS)
    by_family = em.MixtureOfExperts(1, "s ~ n", em.families.Binomial("n")).fit(ROWS)
    assert_allclose(by_cbind.coefficients_, by_family.coefficients_)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("cbind(s, f) ~ x", "gaussian", "needs the family 'binomial'"),
        ("cbind(s, f) ~ x", em.families.Binomial(10), "no trials of its own"),
        ("cbind(s, -n) ~ x", "binomial", "count successes and failures.*row 0"),
        ("cbind(s, f, n) ~ x", "binomial", "Cannot compute"),
        ("Surv(t, h) ~ x", "exponential", "but is 3"),
    ],
)
def test_refusals(formula, family, message):
    with pytest.raises(em.InputError, match=message):
        em.MixtureOfExperts(1, formula, family).fit(ROWS)


def test_a_status_of_one_and_two(tmp_path):
    mean = ROWS.t.sum() / (ROWS.status == 2).sum()
    model = em.MixtureOfExperts(1, "Surv(t, status) ~ 1", "exponential").fit(ROWS)
    assert model.coefficients_[0, 0] == pytest.approx(np.log(mean))
    model.save(tmp_path / "model.json")
    censored = ROWS[ROWS.status == 1]  # On their own, these would read as events.
    assert_allclose(em.load(tmp_path / "model.json").score_samples(censored), -censored.t / mean, rtol=1e-6)
