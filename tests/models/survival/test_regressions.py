"""Delayed entry, cure fractions and the gamma regression, against lifelines, statsmodels and direct maximisation."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from commands import run
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import emkit as em

FILE = Path(__file__).parents[3] / "examples" / "relapses.csv"
DATA = pd.read_csv(FILE).eval("a = (age - 55) / 10").assign(t=lambda frame: 1.0 * (frame.arm == "treated"))
LATE = "Surv(referred, months, relapsed) ~ t + a"
LAWS = {
    "weibull": lambda eta, scale: stats.weibull_min(1 / scale, scale=np.exp(eta)),
    "lognormal": lambda eta, scale: stats.lognorm(scale, scale=np.exp(eta)),
    "gamma": lambda eta, scale: stats.gamma(scale**-2, scale=np.exp(eta) * scale**2),
    "gaussian": stats.norm,
}


def fitted(family="weibull", cure="~ t", data=DATA, **given):
    return em.MixtureOfExperts(1, LATE, family, cure=cure).fit(data, **given)


def row_log_likelihoods(family, x, frame, entry):
    """The parameters are three coefficients, the log of the scale, and perhaps two for the cure."""
    law = LAWS[family](x[0] + x[1] * frame.t + x[2] * frame.a, np.exp(x[3]))
    cured = special.expit(x[4] + x[5] * frame.t) if len(x) > 4 else 0.0

    def lasting(times):
        return cured + (1 - cured) * law.sf(times)

    seen = np.where(frame.relapsed, (1 - cured) * law.pdf(frame.months), lasting(frame.months))
    return np.log(seen / (lasting(frame.referred) if entry else 1))


def flat(params):
    return np.r_[params["coefficients"][0], np.log(params["scales"]), np.ravel(params.get("cure_coefficients", []))]


@pytest.mark.parametrize(
    ("family", "cure", "log_likelihood", "estimates", "errors"),
    [
        (
            "weibull",
            None,
            -1411.313592,
            [3.427731, 1.354417, -0.184446, 0.476402],
            [0.163456, 0.235171, 0.076367, 0.10615],
        ),
        (
            "lognormal",
            None,
            -1397.051506,
            [3.134462, 1.203718, -0.214773, 0.357118],
            [0.126283, 0.182029, 0.064182, 0.071026],
        ),
        ("weibull", "~ t", -1361.929785, [3.056231, 0.368607, -0.178333, -0.473415, -0.986542, 1.055899], None),
    ],
)
def test_as_lifelines_finds(family, cure, log_likelihood, estimates, errors):
    """The values are from lifelines 0.30.3: its AFT fitters, and a ParametricRegressionFitter for the cure."""
    model = fitted(family, cure)
    assert model.log_likelihood_ == pytest.approx(log_likelihood, abs=1e-6)
    assert_allclose(flat(model.params_), estimates, atol=2e-5)
    if errors:
        assert_allclose(model.standard_errors(of=flat), errors, rtol=1e-4)


@pytest.mark.parametrize("entry", [False, True])
@pytest.mark.parametrize("cure", [None, "~ t"])
@pytest.mark.parametrize("family", LAWS)
def test_the_fit_and_its_errors_are_those_of_the_plain_likelihood(family, cure, entry):
    if (family, cure, entry) == ("gaussian", None, True):
        cure = "~ t"  # Without it, the mean runs off to minus infinity.
    formula = LATE if entry else "Surv(months, relapsed) ~ t + a"
    model = em.MixtureOfExperts(1, formula, family, cure=cure).fit(DATA)
    x = flat(model.params_)
    rows = row_log_likelihoods(family, x, DATA, entry)
    assert_allclose(model.log_density(DATA), rows, rtol=1e-9)
    assert model.log_likelihood_ == pytest.approx(rows.sum(), rel=1e-11)
    scores = sm.tools.numdiff.approx_fprime(x, lambda x: row_log_likelihoods(family, x, DATA, entry), centered=True)
    covariance = np.linalg.inv(
        -sm.tools.numdiff.approx_hess(x, lambda x: row_log_likelihoods(family, x, DATA, entry).sum())
    )
    errors = np.sqrt(covariance.diagonal())
    assert (np.abs(covariance @ scores.sum(axis=0)) < 1e-3 * errors).all()
    assert_allclose(model.standard_errors(of=flat), errors, rtol=1e-3)
    assert_allclose(model.standard_errors("sandwich", of=flat), np.linalg.norm(scores @ covariance, axis=0), rtol=1e-3)


def test_the_gamma_regression_is_the_glm_with_a_log_link():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = rng.gamma(3, np.exp(1 + 0.5 * x) / 3)
    model = em.MixtureOfExperts(1, "y ~ x", "gamma").fit({"x": x, "y": y})
    glm = sm.GLM(y, sm.add_constant(x), sm.families.Gamma(sm.families.links.Log())).fit()
    assert_allclose(model.coefficients_[0], glm.params, atol=1e-6)
    assert_allclose(model.predict({"x": x}), glm.fittedvalues, rtol=1e-5)
    scale = model.params_["scales"][0]
    law = LAWS["gamma"](glm.params @ [1, 2], scale)
    assert_allclose(model.predict_quantiles({"x": [2]}, [0.1, 0.9])[0], law.ppf([0.1, 0.9]), rtol=1e-5)
    assert stats.kstest(model.sample({"x": np.full(3000, 2)}, 0)[0], law.cdf).pvalue > 0.01


def test_two_gamma_regressions_are_told_apart():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 2, 800)
    y = rng.gamma(25, np.exp(np.where(rng.random(800) < 0.5, x, 3 - x)) / 25)
    model = em.MixtureOfExperts(2, "y ~ x", "gamma", shared=["scales"], random_state=0).fit({"x": x, "y": y})
    assert_allclose(sorted(model.coefficients_.tolist()), [[0, 1], [3, -1]], atol=0.06)
    assert_allclose(model.params_["scales"], 0.2, atol=0.02)


def test_the_weights_under_delayed_entry_are_those_at_time_zero():
    rng = np.random.default_rng(2)
    times = np.where(rng.random(4000) < 0.6, 2, 12) * rng.weibull(3, 4000)
    frame = pd.DataFrame({"entry": rng.uniform(0, 3, 4000), "time": times, "event": 1}).query("time > entry")
    model = em.MixtureOfExperts(2, "Surv(entry, time, event) ~ 1", "weibull", random_state=0).fit(frame)

    def loss(x):
        law = LAWS["weibull"](x[:2, None], np.exp(x[2:4, None]))
        weights = special.softmax([0, x[4]])
        return -np.log((weights @ law.pdf(frame.time)) / (weights @ law.sf(frame.entry))).sum()

    direct = optimize.minimize(loss, [0.7, 2.5, -1, -1, 0], method="BFGS")
    assert model.log_likelihood_ == pytest.approx(-direct.fun, abs=1e-5)
    assert model.weights_[model.coefficients_[:, 0].argmin()] == pytest.approx(0.6, abs=0.03)
    assert model.diagnose().verdict == "maximum"


def test_splitting_the_follow_up_changes_nothing_even_where_few_last():
    """Each piece enters where the last was censored, as with covariates that change in time."""
    rng = np.random.default_rng(3)
    x = rng.normal(size=200)
    start = 25 + rng.random(200)
    frame = pd.DataFrame({"x": x, "start": start, "event": 1})
    frame["stop"] = (start**2 + 50 * np.exp(0.6 * x) * rng.exponential(size=200)) ** 0.5
    middle = (frame.start + frame.stop) / 2
    pieces = pd.concat([frame.assign(stop=middle, event=0), frame.assign(start=middle)])
    whole, split = (
        em.MixtureOfExperts(1, "Surv(start, stop, event) ~ x", "exponential").fit(own) for own in (frame, pieces)
    )
    exposure = sm.GLM(frame.event, sm.add_constant(x), sm.families.Poisson(), exposure=frame.stop - start).fit()
    assert_allclose(whole.coefficients_[0], -exposure.params, atol=1e-6)
    assert_allclose(split.coefficients_, whole.coefficients_, atol=1e-6)


def test_predictions_with_a_cure():
    model = fitted()
    x = flat(model.params_)
    new = pd.DataFrame({"t": [0.0, 1.0], "a": [0.0, 1.0]})
    cured = special.expit(x[4] + x[5] * new.t.to_numpy())
    law = LAWS["weibull"](x[0] + np.array([0, x[1] + x[2]]), np.exp(x[3]))
    assert_allclose(model.cure_probabilities(new), cured)
    assert_allclose(model.survival([20, np.inf], given=new).T, [cured + (1 - cured) * law.sf(20), cured])
    medians = [law.ppf(0.5 / (1 - cured))[0], np.inf]
    assert_allclose(model.predict_quantiles(new, 0.5), medians)
    assert_allclose(model.quantile(0.5, given=new), medians)
    assert np.isinf(model.predict(new)).all()
    assert np.isinf(model.sample(new.iloc[[1] * 4000], 0)[0]).mean() == pytest.approx(cured[1], abs=0.03)
    share = model.survival(np.inf, given=new, level=0.95)
    ends = [end[0, 0] for end in model.conf_int()["cure_coefficients"]]
    assert_allclose([share.lower[0], share.upper[0]], special.expit(ends), rtol=1e-5)
    median = model.quantile(0.5, given=new, level=0.95)
    assert np.isfinite(median.lower).all()
    assert median.upper[1] == np.inf


@pytest.mark.parametrize("cure", [None, "~ t"])
def test_the_bootstrap_resamples_the_times_of_entry_too(cure):
    model = fitted(cure=cure)
    ends = model.conf_int(0.5, "bootstrap", of=flat, n_resamples=60, random_state=0)
    assert (np.abs(np.mean(ends, axis=0) - flat(model.params_)) < 0.5 * model.standard_errors(of=flat)).all()


def test_a_cure_that_is_not_there_has_no_interval():
    times = stats.weibull_min(2).ppf(np.linspace(0.01, 0.99, 99))
    data = {"time": np.r_[times, times / 2], "event": np.repeat([1, 0], 99)}
    with pytest.warns(em.FitWarning, match="boundary"):
        model = em.MixtureOfExperts(1, "Surv(time, event) ~ 1", "weibull", cure="~ 1").fit(data)
    assert_allclose(model.survival(np.inf, level=0.95), [0, np.nan, np.nan], atol=1e-6)


def test_weights_streams_and_saved_files_agree(tmp_path):
    weights = np.arange(len(DATA)) % 3
    model = fitted(sample_weight=weights)
    repeated = DATA.loc[DATA.index.repeat(weights)]
    repeated.to_csv(tmp_path / "rows.csv", index=False)
    for data in (repeated, em.scan(tmp_path / "rows.csv")):
        assert_allclose(flat(fitted(data=data).params_), flat(model.params_), atol=1e-5)
    model.save(tmp_path / "model.json")
    loaded = em.load(tmp_path / "model.json")
    assert_allclose(loaded.log_density(DATA), model.log_density(DATA))
    intervals = loaded.attach(DATA, sample_weight=weights).survival(30, given=DATA[:2], level=0.9)
    assert_allclose(intervals, model.survival(30, given=DATA[:2], level=0.9), rtol=1e-6)


def test_r_spells_the_response_in_other_ways():
    frame = DATA.assign(status=DATA.relapsed + 1)
    for response in ("Surv(referred, months, status)", "Surv(time=referred, time2=months, event=status == 2)"):
        model = em.MixtureOfExperts(1, f"{response} ~ t + a", "weibull").fit(frame)
        assert model.log_likelihood_ == pytest.approx(-1411.313592, abs=1e-6)


def test_the_command(tmp_path):
    formula = "Surv(referred,months,relapsed)~arm+age"
    outputs = f"--save {tmp_path}/m.json --report {tmp_path}/r.html"
    run(f"fit {FILE} --formula {formula} --family weibull --cure ~arm -k 1 {outputs}")
    run(f"predict {tmp_path}/m.json {FILE} -o {tmp_path}/out.csv")
    assert_allclose(pd.read_csv(tmp_path / "out.csv").cure, fitted().cure_probabilities(DATA), rtol=1e-5)
    assert "Kaplan-Meier" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "needs a --formula" in run(f"fit {FILE} --cure ~arm", 2).stderr


def test_the_plot_has_the_product_limit_estimate_under_the_fit():
    model = em.MixtureOfExperts(1, "Surv(referred, months, relapsed) ~ a", "weibull", cure="~ 1").fit(DATA)
    steps, *_, curve = model.plot().lines
    at = np.searchsorted(steps.get_xdata(), [10, 30, 60], side="right") - 1
    assert_allclose(steps.get_ydata()[at], [0.8556580484, 0.5389936226, 0.4075990030])  # From lifelines.
    assert_allclose(np.interp([10, 30, 60], *curve.get_data()), steps.get_ydata()[at], atol=0.025)
    for columns, first in ((None, "t = 0"), ("a", "a -2 to")):
        assert fitted().plot(columns=columns).get_legend().get_texts()[0].get_text().startswith(first)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fitted(data=DATA.assign(referred=DATA.referred.mask(DATA.index == 7, 500))), "row 7 enters at 500"),
        (lambda: fitted(data=DATA.assign(referred=DATA.referred.mask(DATA.index == 7))), "missing .* row 7"),
        (lambda: fitted(data=DATA.assign(relapsed=1)), "right-censored"),
        (lambda: fitted(groups="arm"), "groups"),
        (lambda: fitted(cure="relapsed ~ t"), "terms alone"),
        (lambda: fitted(cure=None).cure_probabilities(DATA), "fitted with cure"),
        (lambda: fitted().survival(3), "given="),
        (lambda: em.MixtureOfExperts(1, "age ~ t", "poisson", cure="~ 1").fit(DATA), "continuous family"),
        (lambda: em.HMM(2, formula=LATE, family="weibull").fit(DATA), "sequences"),
        (lambda: em.MixtureOfExperts(1, "Surv(months) ~ t", "weibull").fit(DATA), "a time and a status"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(em.InputError, match=message):
        call()
