"""Formulas, containers, and life as a scikit-learn regressor."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressions import two_lines
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import emkit as em

DATA = two_lines()
X, Y = DATA[["x", "w", "z"]], DATA["y"]
x, w, b, c = DATA["x"], DATA["w"], DATA["g"] == "b", DATA["g"] == "c"
ONE = np.ones(300)


@pytest.mark.parametrize(
    ("terms", "columns"),
    [
        (".", [ONE, x, DATA["z"], w, b, c]),
        ("x - 1", [x]),
        ("x * g", [ONE, x, b, c, x * b, x * c]),
        ("C(g, Treatment('b'))", [ONE, ~b & ~c, c]),
        ("I(x ** 2) + np.exp(w)", [ONE, x**2, np.exp(w)]),
        ("center(x) + scale(w)", [ONE, x - x.mean(), (w - w.mean()) / w.std()]),
        ("where(g == 'b', x, 0)", [ONE, x * b]),
    ],
)
def test_terms_against_least_squares(terms, columns):
    model, matrix = em.MixtureOfExperts(1, f"y ~ {terms}").fit(DATA), np.array(columns, float).T
    assert_allclose(model.coefficients_[0], expected := np.linalg.lstsq(matrix, Y)[0], atol=1e-10)
    assert_allclose(model.predict(DATA[5:6]), matrix[5:6] @ expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x +", "Cannot read formula"),
        ("y ~ nothing", "needs the columns"),
        ("y ~ log(x)", r"log\(x\) is nan in row 1"),
        ("y ~ x | z", "extra zeros"),
        ("y ~ x + (1 | g)", "groups="),
        ("y ~ y", "cannot also be a predictor"),
        ("exp(y) ~ x + y", "cannot also be a predictor"),
        ("y + x ~ w", "one response"),
        ("Censored(y, lower=2, upper=1) ~ x", "lower must be below upper"),
        ("y ~ exp + exp(x)", "'exp' is both a column and a function"),
    ],
)
def test_formulas_that_cannot_be_used(formula, message):
    with pytest.raises(em.InputError, match=message):
        em.MixtureOfExperts(1, formula).fit(DATA.assign(exp=w))


def test_a_response_that_compares_text():
    data = DATA.assign(t=np.exp(Y / 4), event=~b)
    by_text, plain = (em.MixtureOfExperts(1, f"Surv(t, {e}) ~ x", "weibull").fit(data) for e in ("g != 'b'", "event"))
    assert_array_equal(by_text.log_density(data), plain.log_density(data))
    with pytest.raises(em.InputError, match=r"missing.*row 3"):
        by_text.fit(data.assign(g=data["g"].mask(data.index == 3)))


def test_a_response_that_is_computed_from_its_trials():
    data = DATA.assign(n=5, k=np.digitize(Y, [-2, 0, 2, 4]))
    wins, losses = (em.MixtureOfExperts(1, f"{y} ~ x", em.families.Binomial("n")).fit(data) for y in ("k", "I(n - k)"))
    assert_allclose(wins.coefficients_, -losses.coefficients_, atol=1e-6)


def test_ways_to_give_a_censored_response():
    ends = em.Intervals(np.where(Y <= 0, -np.inf, Y), np.maximum(Y, 0))
    expected = em.MixtureOfExperts(1, "Censored(y, lower=0) ~ x").fit(DATA).coefficients_
    assert_allclose(em.MixtureOfExperts().fit(DATA[["x"]], ends).coefficients_, expected)
    for column in (ends, np.where(Y <= 0, "<0", Y.astype(str))):
        assert_allclose(em.MixtureOfExperts(1, "y ~ x").fit({"x": x, "y": column}).coefficients_, expected)


@pytest.mark.parametrize("formula", [None, "y ~ x + g", "y ~ x * g"])
def test_containers_and_columns_by_name(formula):
    inputs = DATA[["x", "g"]]
    expected = em.MixtureOfExperts(1, formula).fit(inputs, Y).predict(inputs)
    for make in (lambda own: own, lambda own: own.to_dict("list"), lambda own: pl.DataFrame(own.to_dict("list"))):
        model = em.MixtureOfExperts(1, formula).fit(make(inputs), Y.tolist())
        assert_allclose(model.predict(make(DATA[["w", "g", "x"]])), expected)
        with pytest.raises(em.InputError, match=r"needs the columns \['g'\]"):
            model.predict(make(X))


def test_text_in_an_array():
    inputs = DATA[["x", "g"]]
    model = em.MixtureOfExperts().fit(inputs.to_numpy(), Y)
    assert model.columns_["coefficients"] == ["Intercept", "x0", "x1[T.b]", "x1[T.c]"]
    assert_allclose(model.predict(inputs.to_numpy()), em.MixtureOfExperts().fit(inputs, Y).predict(inputs))


def test_a_formula_on_some_columns_of_an_array():
    expected, array = LinearRegression().fit(X[["w"]], Y), np.c_[X, Y]
    apart, within = em.MixtureOfExperts(1, "y ~ x1").fit(X.to_numpy(), Y), em.MixtureOfExperts(1, "x3 ~ x1").fit(array)
    assert_allclose(apart.predict(X.to_numpy()), expected.predict(X[["w"]]))
    assert_allclose(within.predict(array), expected.predict(X[["w"]]))
    assert_allclose(within.log_density(array), apart.log_density(X.to_numpy(), Y))


@pytest.mark.parametrize("formula", [None, "y ~ 1"])
def test_lengths_must_match(formula):
    with pytest.raises(em.InputError, match="X has 300 rows, but y has 10"):
        em.MixtureOfExperts(1, formula).fit(X, Y[:10])


def test_an_offset_and_no_intercept_without_a_formula():
    model = em.MixtureOfExperts(offset=1, fit_intercept=False).fit(X.to_numpy(), Y)
    assert_allclose(model.coefficients_[0], np.linalg.lstsq(X[["x", "z"]], Y - w)[0])


@pytest.mark.filterwarnings("ignore::emkit.FitWarning", "ignore::emkit.DataWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("settings", [{}, {"n_components": 2, "gate": True, "n_init": 1, "max_iter": 20}], ids=str)
def test_check_estimator(settings):
    results = check_estimator(em.MixtureOfExperts(**settings), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert {name: why for name, why in failed.items() if "sample_weight_equivalence" not in name} == {}


def test_pipelines_and_cross_validation():
    assert_allclose(cross_val_score(em.MixtureOfExperts(), X, Y), cross_val_score(LinearRegression(), X, Y))
    pipeline = make_pipeline(StandardScaler(), em.MixtureOfExperts(gate=True, n_init=2, random_state=0))
    search = GridSearchCV(pipeline, {"mixtureofexperts__n_components": [1, 2]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"mixtureofexperts__n_components": 2}


def test_cloning_and_pickling():
    model = em.MixtureOfExperts(2, "y ~ poly(x, 2) + g", gate="~ z", shared=["g"], n_init=1, random_state=0).fit(DATA)
    for other in (clone(model).fit(DATA), pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.predict(DATA), model.predict(DATA))


@pytest.mark.parametrize("term", ["bs(x, df=5)", "cr(x, df=4, constraints='center')", "scale(x)", "poly(x, 2)"])
def test_transforms_learn_from_whole_weights_as_from_repeated_rows(term):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.linspace(0, 6, 60), "y": np.sin(np.linspace(0, 6, 60)) + rng.normal(0, 0.1, 60)})
    counts = 1 + np.arange(60) ** 2 // 200
    weighted = em.MixtureOfExperts(1, f"y ~ {term}").fit(frame, sample_weight=counts)
    repeated = em.MixtureOfExperts(1, f"y ~ {term}").fit(frame.loc[frame.index.repeat(counts)])
    assert weighted.log_likelihood_ == pytest.approx(repeated.log_likelihood_, rel=1e-9)
    assert_allclose(weighted.coefficients_, repeated.coefficients_, atol=1e-7)


def test_a_sum_of_comparisons_must_say_whether_it_counts(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    frame["y"] = 3 * (frame > 0).sum(axis=1) + rng.normal(0, 0.1, 200)

    def fit(formula):
        return em.MixtureOfExperts(1, formula).fit(frame)

    for formula in ("y ~ I((a > 0) + (b > 0))", "y ~ offset(~(a > 0) + I(b > 0))", "I((y > 0) + (b > 0)) ~ a"):
        with pytest.raises(em.InputError, match="adds comparisons"):
            fit(formula)
    assert_allclose(fit("y ~ I(1 * (a > 0) + (b > 0))").coefficients_, [[0, 3]], atol=0.05)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("emkit.data.formulas.parsing.Formulas.require_unambiguous", lambda self: None)
        fit("y ~ I((a > 0) + (b > 0))").save(tmp_path / "model.json")
    assert_allclose(em.load(tmp_path / "model.json").predict(frame), fit("y ~ I((a > 0) | (b > 0))").predict(frame))
