"""Trees, shared and fixed coefficients, the ridge, weights and groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressions import TRIAL, Truth, at, two_lines
from scipy import optimize, special, stats

import emkit as em

DATA = two_lines()


def fit(formula="y ~ x + w", k=2, **settings):
    return em.MixtureOfExperts(k, formula, random_state=0, n_init=2, **settings).fit(DATA)


def log_likelihood(gate, lines, scales):
    priors = special.softmax(np.outer([0, 1], gate[0] + gate[1] * DATA["z"]), axis=0)
    means = np.array(lines) @ np.c_[np.ones(300), DATA[["x", "w"]]].T
    return np.log((priors * stats.norm.pdf(DATA["y"], means, np.reshape(scales, (-1, 1)))).sum(axis=0)).sum()


@pytest.mark.filterwarnings("ignore::emkit.FitWarning")  # The jumps separate the gates.
def test_a_tree_recovers_a_piecewise_function():
    def function(x):
        return np.choose(x.astype(int), [2 * x, 8 - 3 * x, x - 5, 12 - 2 * x])

    rng = np.random.default_rng(0)
    x, grid = rng.uniform(0, 4, 400), (np.arange(4)[:, None] + np.linspace(0.1, 0.9, 9)).ravel()
    model = em.MixtureOfExperts((2, 2), "y ~ x", random_state=0).fit({"x": x, "y": rng.normal(function(x), 0.1)})
    assert_allclose(model.predict({"x": grid}), function(grid), atol=0.08)
    assert np.diff(model.history_).min(initial=0) > -1e-9


def test_a_tree_multiplies_its_gates():
    rng = np.random.default_rng(0)
    top, below = rng.normal(size=(2, 2)) * [[0], [1]], rng.normal(size=(2, 3, 2)) * [[0], [1], [1]]
    params = {"gating_coefficients": top, "gating_coefficients_2": below, "coefficients": rng.normal(size=(6, 2))}
    model, inputs = at(params | {"scales": [3.0] * 6}, DATA, (2, 3), "y ~ x"), np.c_[np.ones(300), DATA["x"]].T
    expected = special.softmax(top @ inputs, axis=0)[:, None] * special.softmax(below @ inputs, axis=1)
    assert_allclose(model.gate_probabilities(DATA), expected.reshape(6, -1).T)
    assert model.n_parameters_ == 2 + 8 + 12 + 6


def test_shared_terms_against_direct_maximisation():
    def objective(v):
        return -log_likelihood(v[:2], [[*v[2:4], v[6]], [*v[4:6], v[6]]], v[7])

    best = optimize.minimize(objective, [0, 1, -1, 2, 4, -1, 0.7, 0.5], bounds=[(None, None)] * 7 + [(0.1, 2)])
    model = fit(gate="~ z", shared=["w", "scales"])
    assert model.n_parameters_ == 8
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-4)
    assert_allclose(model.coefficients_[:, 2], best.x[6], atol=1e-3)
    assert "coefficients[all, w]" in str(model.summary())


def test_a_fixed_coefficient_is_an_offset():
    held, offset = fit(fixed={"coefficients": [[np.nan, np.nan, 1]] * 2}), fit("y ~ x + offset(w)")
    assert_array_equal(held.coefficients_[:, 2], 1)
    assert held.n_parameters_ == offset.n_parameters_
    assert_allclose(held.coefficients_[:, :2], offset.coefficients_, atol=1e-5)
    errors = held.standard_errors()["coefficients"]
    assert_allclose(errors, np.c_[offset.standard_errors()["coefficients"], [np.nan] * 2], rtol=1e-3)


def test_the_ridge_against_direct_maximisation():
    deciles = np.quantile(DATA["y"], [0.1, 0.9], method="inverted_cdf")
    spread = np.r_[DATA[["x", "w", "z"]].std(ddof=0), np.ptp(deciles) / 2.5]

    def objective(v):
        lines = v[2:8].reshape(2, 3)
        # A gate's lines are shrunk towards their mean, and so each of two lies half the slope from it.
        squares = np.sum((lines[:, 1:] * spread[:2] / spread[3]) ** 2) + 2 * (v[1] / 2 * spread[2]) ** 2
        return 20 * squares / 2 - log_likelihood(v[:2], lines, np.exp(v[8:]))

    best, model = optimize.minimize(objective, [0, 1, -1, 2, 0.7, 4, -1, 0.7, -1, -1]), fit(gate="~ z", ridge=20)
    assert_allclose(np.r_[model.params_["gating_coefficients"][1], model.coefficients_.ravel()], best.x[:8], atol=1e-4)
    assert model.log_likelihood_ == pytest.approx(model.log_density(DATA).sum())


@pytest.mark.parametrize("ridge", [0, 2])
@pytest.mark.parametrize("name", ["gaussian", "weibull", "poisson", "binomial", "zero_inflated_poisson"])
def test_weights_are_repeated_rows(name, ridge):
    truth, times = Truth(name, n_rows=400), np.random.default_rng(3).integers(0, 4, 400)
    weighted, repeated = (em.MixtureOfExperts(*truth.settings, start=truth.params, ridge=ridge) for _ in range(2))
    weighted.fit(truth.data, sample_weight=times)
    repeated.fit(truth.data.iloc[np.repeat(np.arange(400), times)])
    assert weighted.bic() == pytest.approx(repeated.bic(), abs=1e-5)
    for key, errors in repeated.standard_errors().items():
        assert_allclose(weighted.params_[key], repeated.params_[key], atol=1e-4)
        assert_allclose(weighted.standard_errors()[key], errors, rtol=1e-3)


@pytest.mark.parametrize("gate", [None, "~ age"])
def test_groups_against_a_brute_force_likelihood(gate):
    trial = pd.read_csv(TRIAL).sample(frac=0.8, random_state=0)  # Shuffled, and in groups of unequal size.
    model = em.MixtureOfExperts(2, "pain ~ dose", gate=gate, random_state=0, n_init=2).fit(trial, groups="patient")
    params, total, posterior = model.params_, 0.0, {}
    for patient, own in trial.groupby("patient"):
        prior = special.softmax(params["gating_coefficients"] @ [1, own["age"].iloc[0]]) if gate else params["weights"]
        means = params["coefficients"] @ np.c_[np.ones(len(own)), own["dose"]].T
        joint = prior * stats.norm.pdf(own["pain"], means, params["scales"][:, None]).prod(axis=1)
        total, posterior[patient] = total + np.log(joint.sum()), joint / joint.sum()
    assert model.log_likelihood_ == pytest.approx(total, abs=1e-8)
    assert model.log_density(trial).sum() == pytest.approx(total, abs=1e-8)
    assert model.bic() == pytest.approx(model.n_parameters_ * np.log(trial["patient"].nunique()) - 2 * total)
    assert_allclose(model.posterior_probabilities(trial), [posterior[name] for name in trial["patient"]], atol=1e-10)
    assert_allclose(model.standard_errors()["scales"], model.standard_errors("hessian")["scales"], rtol=1e-3)
    assert (trial.assign(drawn=model.sample(trial)[1]).groupby("patient")["drawn"].nunique() == 1).all()


def test_a_gate_may_not_change_within_a_group():
    with pytest.raises(em.InputError, match="'dose' changes within"):
        em.MixtureOfExperts(2, "pain ~ dose", gate=True).fit(pd.read_csv(TRIAL), groups="patient")


def test_known_components_give_separate_regressions():
    model = em.MixtureOfExperts(3, "y ~ x", random_state=0).fit(DATA, labels=DATA["g"])
    for name, line in zip(model.label_names_, model.coefficients_, strict=True):
        own = DATA[DATA["g"] == name]
        assert_allclose(line[::-1], np.polyfit(own["x"], own["y"], 1), atol=1e-8)


@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_select(criterion):
    estimator = em.MixtureOfExperts(formula="y ~ x + w", random_state=0, n_init=2)
    choice = em.select(estimator, DATA, criterion=criterion, cv=3, n_components=[1, 2], gate=[None, "~ z"])
    assert choice.best_params_ == {"n_components": 2, "gate": "~ z"}


def test_select_among_formulas():
    estimator = em.MixtureOfExperts(2, random_state=0, n_init=2)
    assert em.select(estimator, DATA, formula=["y ~ x", "y ~ x + w", "y ~ x + w + g"]).best_params_ == {
        "formula": "y ~ x + w"
    }
    with pytest.raises(em.InputError, match="cannot be ranked"):
        em.select(estimator, DATA, formula=["y ~ x", "exp(y) ~ x"])


def test_leaving_one_out():
    data, total = DATA[:12], 0.0
    for row in range(12):
        rest = data.drop(index=row)
        line = np.polyfit(rest["x"], rest["y"], 1)
        scale = np.std(rest["y"] - np.polyval(line, rest["x"]))
        total -= 2 * stats.norm.logpdf(data["y"][row], np.polyval(line, data["x"][row]), scale)
    choice = em.select(em.MixtureOfExperts(formula="y ~ x"), data, criterion="cv", cv=12, n_components=[1])
    assert choice.best_score_ == pytest.approx(total)
