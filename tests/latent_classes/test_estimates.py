"""Three-step estimates against StepMix and plain formulas, and their errors against the infinitesimal jackknife."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import softmax
from surveys import ITEMS, answers

import emkit as em

DATA = answers()
MODEL = em.Mixture(3, "bernoulli", random_state=0).fit(DATA[ITEMS])
R = MODEL.predict_proba(DATA)
MODAL = np.eye(3)[R.argmax(axis=1)]
METHODS = ["bch", "ml", "two_step"]


def errors_of(assigned):
    return R.T @ assigned / R.sum(axis=0)[:, None]


def flat(params):
    return np.concatenate(list(params.values()), axis=None)


@pytest.mark.parametrize("name", ["cheating_three_step_k2", "election_gore_three_step_k3"])
def test_the_reference_cases(structured, name):
    case = structured.case(name)
    frame = pd.read_csv(structured.folder / case["data"])
    model = em.Mixture(case["model"]["k"], "categorical", random_state=0).fit(frame[case["columns"]])
    order = model.weights_.argsort()[np.argsort(case["parameters"]["weights"]).argsort()]
    table = model.classification()
    assert table.counts[order].tolist() == case["class_sizes"]
    assert_allclose(table.errors[np.ix_(order, order)], case["classification_errors"], atol=1e-5)
    assert table.relative_entropy == pytest.approx(case["relative_entropy"], abs=1e-5)
    for label, expected in case["outcome"].items():
        method, assignment = (label, "modal") if label == "two_step" else label.split("_")
        asked = {"family": "gaussian", "method": method, "assignment": assignment}
        found = em.three_step(model, frame, outcome=case["model"]["outcome"], **asked).params_
        assert_allclose(found["means"].ravel()[order], expected["means"], rtol=0, atol=1e-4)
        assert_allclose(found["covariances"].ravel()[order], expected["variances"], rtol=0, atol=1e-4)


@pytest.mark.parametrize("assignment", ["modal", "proportional"])
@pytest.mark.parametrize("method", [*METHODS, "naive"])
def test_covariates_equal_a_direct_maximisation(method, assignment):
    W = MODAL if assignment == "modal" else R
    D = errors_of(W)
    X = np.c_[np.ones(len(DATA)), DATA.x, DATA.sex == "m"]

    def loss(slopes):
        P = softmax(X @ np.c_[np.zeros(3), slopes.reshape(2, 3).T], axis=1)
        if method == "two_step":
            return -np.log((P * R / R.mean(axis=0)).sum(axis=1)).mean()
        weights = W @ np.linalg.inv(D) if method == "bch" else W
        return -(weights * np.log(P @ D if method == "ml" else P)).sum(axis=1).mean()

    step = em.three_step(MODEL, DATA, covariates="~ x + sex", method=method, assignment=assignment)
    assert_allclose(step.params_["gating_coefficients"][1:].ravel(), minimize(loss, np.zeros(6), tol=1e-9).x, atol=1e-5)


def test_bch_of_categories_and_of_a_regression():
    weights = MODAL @ np.linalg.inv(errors_of(MODAL))
    shares = weights.T @ pd.get_dummies(DATA.vote).to_numpy(float) / weights.sum(axis=0)[:, None]
    assert_allclose(em.three_step(MODEL, DATA, outcome="vote").params_["probabilities"][:, 0], shares, atol=1e-6)
    X = np.c_[np.ones(len(DATA)), DATA.x]
    lines = [np.linalg.solve(X.T * own @ X, X.T * own @ DATA.y) for own in weights.T]
    assert_allclose(em.three_step(MODEL, DATA, outcome="y ~ x").params_["coefficients"], lines, atol=1e-6)


GAPPY = DATA.assign(y=DATA.y.mask(DATA.index % 7 == 0), x=DATA.x.mask(DATA.index % 11 == 0))
GAPPY = GAPPY.assign(a=DATA.a.mask(DATA.index % 5 == 0))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("data", "asked"),
    [
        (DATA, {"outcome": "y"}),
        (DATA, {"outcome": "vote", "covariates": "~ sex"}),
        (GAPPY, {"outcome": "y"}),
        (GAPPY, {"covariates": "~ x", "missing": "drop"}),
        (GAPPY, {"outcome": "y ~ x", "shared": ["x"], "missing": "drop"}),
    ],
)
def test_errors_are_those_of_refitting_all_steps_with_nudged_weights(method, data, asked):
    clusters = np.arange(len(data)) % 3
    weights = 1.0 + np.arange(len(data)) % 2

    def analysis(factors):
        model = em.Mixture(3, "bernoulli", start=MODEL.params_, tol=1e-11)
        model.fit(data[ITEMS], sample_weight=em.SurveyDesign(weights * factors, clusters=clusters))
        return em.three_step(model, data, method=method, **asked)

    nudges = [2e-3 * (clusters == c) for c in range(3)]
    slopes = np.array([flat(analysis(1 + own).params_) - flat(analysis(1 - own).params_) for own in nudges]) / 4e-3
    errors = np.nan_to_num(flat(analysis(1).standard_errors()))
    assert_allclose(errors, np.sqrt(1.5 * (slopes**2).sum(axis=0)), rtol=0.01, atol=2e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_first_step_without_closed_forms_gives_the_same_errors(method):
    class Plain(em.families.Bernoulli):
        def expansion(self, params):
            return None

    twin = em.Mixture(3, Plain(), start=MODEL.params_).fit(DATA[ITEMS])
    errors = [flat(em.three_step(own, DATA, outcome="y", method=method).standard_errors()) for own in (twin, MODEL)]
    assert_allclose(*errors, rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_frequency_is_the_row_repeated(method):
    times = np.arange(len(DATA)) % 3
    repeated = DATA.loc[DATA.index.repeat(times)]
    found = []
    for data, weights in ((DATA, times), (repeated, None)):
        model = em.Mixture(3, "bernoulli", start=MODEL.params_).fit(data[ITEMS], sample_weight=weights)
        step = em.three_step(model, data, outcome="y", covariates="~ x", method=method, assignment="proportional")
        found.append(np.r_[flat(step.params_), flat(step.standard_errors())])
    assert_allclose(*found, rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_group_is_one_unit(method):
    rng = np.random.default_rng(0)
    hidden = rng.integers(2, size=200)
    wide = pd.DataFrame(rng.poisson(2 + 2 * hidden[:, None], (200, 3)), columns=list("abc"))
    wide["y"] = rng.normal(hidden)
    long = wide.reset_index(names="who").melt(["who", "y"], value_name="count")
    grouped = em.Mixture(2, {"count": "poisson"}, random_state=0).fit(long, groups="who")
    # A Poisson total says as much of the class as its parts do.
    summed = em.Mixture(2, "poisson", random_state=0).fit(wide[list("abc")].sum(axis=1).to_frame("total"))
    steps = [em.three_step(*own, outcome="y", method=method) for own in ((grouped, long), (summed, wide))]
    assert_allclose(*(np.r_[flat(own.params_), flat(own.standard_errors())] for own in steps), rtol=1e-4)
    with pytest.raises(em.InputError, match="change at row 200, column 'y'"):
        em.three_step(grouped, long.assign(y=range(600)), outcome="y", family="gaussian")


@pytest.mark.parametrize("method", METHODS)
def test_classes_that_answer_less_often_bias_nothing(method):
    data = answers(20_000, seed=1)
    model = em.Mixture(3, "bernoulli", start=MODEL.params_).fit(data[ITEMS])
    data["y"] = data.y.mask((data.hidden == 1) & (np.arange(len(data)) % 5 > 0))
    step = em.three_step(model, data, outcome="y", method=method)
    assert (np.abs(step.params_["means"].ravel() - [0, 1, 2]) < 3 * step.standard_errors()["means"].ravel()).all()


@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1.0), (0.0, 1e-8), (-3e9, 1e7)])
@pytest.mark.parametrize("method", ["bch", "ml"])
def test_units_do_not_matter(method, shift, scale):
    moved = DATA.assign(x=shift + scale * DATA.x, y=shift + scale * DATA.y)
    asked = {"outcome": "y", "covariates": "~ x", "method": method}
    assert_allclose(*(em.three_step(MODEL, own, **asked).tests().statistic for own in (moved, DATA)), rtol=1e-3)


def test_negative_totals_of_bch():
    """What only the rows that are assigned elsewhere have gets a negative weight."""
    elsewhere = MODAL[:, 1] == 0
    data = DATA.assign(y=np.where(elsewhere, 30, 0.1) * DATA.x, vote=DATA.vote.where(elsewhere, "left"))
    weights = (MODAL @ np.linalg.inv(errors_of(MODAL)))[:, 1]
    step = em.three_step(MODEL, data, outcome="y")
    assert step.params_["means"][1].item() == pytest.approx(weights @ data.y / weights.sum())
    assert np.isnan(step.params_["covariances"].ravel()).tolist() == [False, True, False]
    assert step.wald_test().dof == 2
    assert "without a value" in str(step)
    assert_allclose(em.three_step(MODEL, data, outcome="vote").params_["probabilities"][1, 0], [1, 0, 0], atol=1e-5)
    with pytest.raises(em.FitError, match="no solution"):
        em.three_step(MODEL, data, covariates="~ vote", method="bch")
    separated = em.three_step(MODEL, data, covariates="~ vote")
    assert separated.odds_ratios().lower.isna().tolist() == [True, True, False, False]
    assert separated.odds_ratios(reference=1).lower.isna().all()
    assert separated.tests().classes.tolist() == ["0 vs 2"]
