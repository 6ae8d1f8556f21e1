"""Each family's density, score, quantiles and draws against SciPy, and the ascent of its steps."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from regressions import CONTINUOUS, FAMILIES, ORDERED, Truth, at
from scipy import special, stats

import emkit as em

pytestmark = pytest.mark.filterwarnings("ignore::emkit.FitWarning")
KINDS = [*FAMILIES, *(f"censored {name}" for name in CONTINUOUS)]


def truth_of(kind, **settings):
    truth = Truth(kind.removeprefix("censored "), **settings)
    return truth.censor() if kind.startswith("censored") else truth


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_density_and_score(kind, gated):
    truth = truth_of(kind, gated=gated)
    model, params = truth.model(), truth.params
    assert_allclose(model.log_density(truth.data), truth.log_densities(), atol=1e-8)
    assert model.log_likelihood_ == pytest.approx(truth.log_densities().sum(), abs=1e-7)

    state, rng = model._result.attached().state, np.random.default_rng(0)
    for name, gradient in model._fitted.model.gradient(state.params, state.stats).items():
        direction = rng.normal(size=gradient.shape) * model._fitted.model.parameters[name].free
        sides = []
        for step in (1e-6, -1e-6):
            truth.params = params | {name: params[name] + step * direction}
            sides.append(truth.log_densities().sum())
        assert np.vdot(gradient, direction) == pytest.approx((sides[0] - sides[1]) / 2e-6, rel=1e-5, abs=1e-5), name


@pytest.mark.parametrize("name", ORDERED)
def test_predictions(name):
    truth = Truth(name)
    model, inputs, joint = truth.model(), truth.data.drop(columns="y"), truth.joint()
    means = (1 - truth.zeros()) * truth.experts().mean()
    assert_allclose(model.predict_experts(inputs), means.T)
    assert_allclose(model.predict(inputs), (truth.priors() * means).sum(axis=0))
    assert_allclose(model.gate_probabilities(inputs), truth.priors().T)
    assert_allclose(model.posterior_probabilities(truth.data), (joint / joint.sum(axis=0)).T, atol=1e-10)
    levels = [1e-4, 0.3, 0.5, 0.975]
    for level, quantiles in zip(levels, model.predict_quantiles(inputs, levels).T, strict=True):
        if name in CONTINUOUS:
            assert_allclose(truth.cdf(quantiles), level, rtol=1e-8)
        else:
            assert (truth.cdf(quantiles - 1) < level).all()
            assert (truth.cdf(quantiles) >= level - 1e-12).all()


@pytest.mark.parametrize("name", ORDERED)
def test_draws(name):
    truth = Truth(name, n_rows=4000)
    y, components = truth.model().sample(truth.data.drop(columns="y"), random_state=1)
    below, above = truth.cdf(y - (name not in CONTINUOUS)), truth.cdf(y)
    assert stats.kstest(below + np.random.default_rng(2).random(4000) * (above - below), "uniform").pvalue > 1e-3
    assert abs(np.mean((components - truth.priors()[1]) * truth.data["z"])) < 0.03


def test_categories():
    truth = Truth("categorical", n_rows=4000)
    model, chances = truth.model(), np.einsum("ci,cli->il", truth.priors(), truth.chances())
    assert_allclose(model.level_probabilities(truth.data), chances)
    assert_allclose(np.bincount(model.sample(truth.data, 1)[0]) / 4000, chances.mean(axis=0), atol=0.025)
    with pytest.raises(em.InputError, match="no order"):
        model.predict_quantiles(truth.data)


def assert_ascends(model):
    assert np.diff(model.history_).min() > -1e-9
    assert model.history_[-1] > model.history_[0]


@pytest.mark.parametrize("gates", ["none", "flat", "tree"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_step_ascends(kind, gates):
    truth = truth_of(kind, gated=gates != "none")
    k = (2, 2) if gates == "tree" else 2
    start = np.random.default_rng(1).integers(np.prod(k), size=200)
    model = em.MixtureOfExperts(k, *truth.settings[1:], start=start, accelerate=False, max_iter=15).fit(truth.data)
    assert_ascends(model)
    assert model.history_[-1] == pytest.approx(model.log_density(truth.data).sum())


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(KINDS), st.integers(0, 1000), st.booleans())
def test_steps_from_a_wild_start_ascend(kind, seed, accelerate):
    truth, rng = truth_of(kind, seed=seed, n_rows=100), np.random.default_rng(seed)
    start = {name: own * rng.normal(0, 3, own.shape) for name, own in truth.params.items() if name[0] in "cg"}
    model = em.MixtureOfExperts(*truth.settings, start=truth.params | start, accelerate=accelerate, max_iter=10)
    assert_ascends(model.fit(truth.data))


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("width", [1, 6, 62, 63, 70])
@pytest.mark.parametrize("name", ["gaussian", "lognormal", "poisson"])
def test_the_fused_kernel_and_the_general_path(name, width, hard):
    rng, n = np.random.default_rng(width), 333
    data = pd.DataFrame(rng.normal(size=(n, width))).add_prefix("x")
    formula = f"y ~ {' + '.join(data)} + offset(o)"
    data = data.assign(o=rng.normal(0, 0.2, n), y=rng.poisson(3, n) + (name != "poisson") * rng.random(n))
    params = {"weights": [0.2, 0.3, 0.5], "coefficients": rng.normal(0, 0.2, (3, width + 1))}
    params |= {} if name == "poisson" else {"scales": [1.0, 2, 3]}
    notes = {"sample_weight": rng.integers(1, 4, n), "labels": np.where(np.arange(n) < 30, np.arange(n) % 3, -1)}
    analysis = at(params, data, 3, formula, name, assignment="hard" if hard else "soft", fit=notes)._result.attached()
    model, rows, params = analysis.problem.model, analysis.problem.data, analysis.state.params
    assert (model.family.expectation(params, model.log_weights(params), hard, rows) is None) == (width + 1 >= 64)
    fused, objective = model.e_step(params, rows)
    expected, counts, general, _ = model._expect(params, model.log_weights(params), rows)
    assert objective == pytest.approx(expected, rel=1e-12)
    for ours, theirs in zip([fused.counts, *fused.components[1:]], [counts, *general[1:]], strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize("width", [62, 63, 64, 130])
def test_wide_designs(width):
    rng = np.random.default_rng(0)
    X, slopes = rng.normal(size=(900, width)), rng.normal(0, 0.05, width)
    y, counts, whole = X @ slopes + rng.normal(size=900), rng.poisson(np.exp(1 + X @ slopes)), np.c_[np.ones(900), X]
    assert_allclose(em.MixtureOfExperts().fit(X, y).coefficients_[0], np.linalg.lstsq(whole, y)[0], atol=1e-9)
    poisson = em.MixtureOfExperts(family="poisson").fit(X, counts)
    assert_allclose((counts - np.exp(whole @ poisson.coefficients_[0])) @ whole, 0, atol=1e-3)
    labels = (rng.random(900) < special.expit(X @ slopes)).astype(int)
    gated = em.MixtureOfExperts(2, gate=True, start=labels).fit(X, y, labels=labels)
    assert_allclose((labels - special.expit(whole @ gated.params_["gating_coefficients"][1])) @ whole, 0, atol=1e-3)
