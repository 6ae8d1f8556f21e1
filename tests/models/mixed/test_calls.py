"""The ways in which data come, what a fit can be asked, and what is refused."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from repeated_measures import PAIN, growth, recovery, unbalanced

import emkit as em
from emkit.models.mixed.likelihoods import elimination

NESTED = "pain ~ month + arm + (1 | clinic) + (1 + month | clinic:patient)"


def numbered(frame):
    return pd.factorize(frame.patient)[0]


FORMS = {
    "polars": lambda frame: pl.from_pandas(frame),
    "dict": lambda frame: frame.to_dict("list"),
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "without the missed visits": lambda frame: frame.dropna(),
    "missed visits without a time": lambda frame: frame.assign(month=frame.month.where(frame.pain.notna())),
    "categorical ids": lambda frame: frame.astype({"patient": "category"}),
    "long ids": lambda frame: frame.assign(patient=10**17 + numbered(frame)),
    "dates as ids": lambda frame: frame.assign(patient=pd.to_datetime(numbered(frame), unit="D")),
    "an id like a code": lambda frame: frame.assign(patient=np.where(numbered(frame), numbered(frame), 9999)),
    "calendar years": lambda frame: frame.assign(month=2020 + frame.month / 12),
    "a large offset": lambda frame: frame.assign(pain=frame.pain + 1e7),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_data_in_another_form(form):
    model = em.MixedModel(1, PAIN).fit(FORMS[form](recovery()))
    assert model.log_likelihood_ == pytest.approx(growth(1).log_likelihood_, abs=1e-5)
    assert model.n_groups_ == {"patient": 180}
    assert model.diagnose().verdict == "maximum"


def test_arrays():
    frame = recovery()
    model = em.MixedModel(1, "y ~ x0 + (1 + x0 | id)").fit(
        frame[["month"]].to_numpy(), frame.pain, groups=frame.patient
    )
    assert_allclose(model.predict(frame[["month"]].to_numpy(), groups=frame.patient), growth(1).predict(frame))


def test_results_come_in_the_order_of_the_rows():
    frame = recovery()
    order = np.random.default_rng(0).permutation(len(frame))
    for method in (growth().predict, growth().predict_proba, growth().score_samples):
        assert_allclose(method(frame.iloc[order]), method(frame)[order], atol=1e-12)


def test_known_and_new_subjects():
    model = growth(1)
    frame = recovery()
    strangers = frame[:12].assign(patient=np.repeat(["A", "B"], 6))
    assert_allclose(model.predict(strangers), model.predict_population(frame[:12]))
    assert_allclose(model.predict(strangers, history=strangers), model.predict(frame[:12]))
    by_number = em.MixedModel(1, PAIN).fit(frame.assign(patient=numbered(frame)))
    for ids in (numbered(frame).astype(float), numbered(frame).astype(str)):
        assert_allclose(by_number.predict(frame.assign(patient=ids)), model.predict(frame))
    assert np.isnan(model.predict({"patient": ["P001"] * 2, "month": [1, np.nan]})).tolist() == [False, True]


def test_a_row_without_a_covariate_is_refused_or_dropped():
    frame = recovery().assign(month=lambda own: own.month.mask(own.index < 7))
    with pytest.raises(em.InputError, match="row 0, column 'month'"):
        em.MixedModel(1, PAIN).fit(frame)
    model = em.MixedModel(1, PAIN, missing="drop").fit(frame)
    assert model.log_likelihood_ == pytest.approx(em.MixedModel(1, PAIN).fit(frame[7:]).log_likelihood_)
    assert model.random_effects().index[0] == "P002"


@pytest.mark.parametrize(
    "settings",
    [
        {"reml": True},
        {"n_components": 3, "gate": "~ arm"},
        {"formula": "tablets ~ month + (1 | patient)", "family": "poisson"},
    ],
)
def test_a_stream_gives_the_same_fit(settings, tmp_path):
    for number, first in enumerate((0, 500)):  # The cut is inside a subject.
        recovery().iloc[first : first + 500 + 80 * number, ::-1].to_parquet(tmp_path / f"{number}.parquet", index=False)
    settings = {"formula": PAIN, "random_state": 0} | settings
    streamed, held = (em.MixedModel(**settings).fit(X) for X in (em.scan(tmp_path), recovery()))
    assert streamed.bic() == pytest.approx(held.bic())
    assert streamed.summary().facts[:2] == held.summary().facts[:2]
    assert_allclose(streamed.conf_int()["coefficients"], held.conf_int()["coefficients"], rtol=1e-4)
    assert_allclose(streamed.predict_proba(em.scan(tmp_path)), held.predict_proba(recovery()), atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"formula": NESTED, "reml": True},
        {"n_components": 2, "formula": "tablets ~ poly(month, 2) + (1 | patient)", "family": "poisson", "n_init": 1},
    ],
)
def test_a_saved_model_holds_no_subject_and_is_the_same(settings, tmp_path):
    frame = recovery()
    model = em.MixedModel(random_state=0, **settings).fit(frame)
    model.save(tmp_path / "model.json")
    assert "P001" not in (tmp_path / "model.json").read_text()
    for twin in (em.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert str(twin.summary()) == str(model.summary())
        assert_array_equal(twin.predict(frame, history=frame), model.predict(frame))
        with pytest.raises(em.InferenceError, match="attach"):
            twin.predict(frame)
        assert_array_equal(twin.attach(frame).predict(frame), model.predict(frame))


def test_the_other_standard_errors_are_near_the_default():
    model = growth(1)
    usual = model.standard_errors()["coefficients"]
    assert_allclose(model.standard_errors("sandwich")["coefficients"], usual, rtol=0.02)
    for method in ("bootstrap", "parametric_bootstrap"):
        assert_allclose(model.standard_errors(method, n_resamples=50, random_state=0)["coefficients"], usual, rtol=0.35)
    with pytest.raises(em.InferenceError, match="several grouping factors"):
        em.MixedModel(1, NESTED).fit(recovery()).standard_errors("bootstrap")


def test_sampling_weights_give_sandwich_errors_and_count_no_more_subjects():
    model = em.MixedModel(1, PAIN, weight_type="sampling").fit(recovery(), sample_weight=np.full(180, 7.5))
    assert_allclose(model.standard_errors()["coefficients"], growth(1).standard_errors("sandwich")["coefficients"])
    assert model.n_groups_ == {"patient": 180}


def test_formulas_are_ranked_on_one_scale():
    formulas = [PAIN, f"{PAIN} + (1 | clinic)"]
    table = em.select(em.MixedModel(), recovery(), formula=formulas).table_
    assert_allclose(table.bic, table.n_parameters * np.log(987) - 2 * table.log_likelihood)
    with pytest.raises(em.InputError, match="to compare fixed effects, use ML"):
        em.select(em.MixedModel(reml=True), recovery(), formula=[PAIN, f"{PAIN} + arm"])


def test_the_plots_show_the_subjects_and_the_curves(tmp_path):
    model = growth()
    ax = model.plot()
    assert len(ax.collections[0].get_segments()) == 180
    month, pain = next(line for line in ax.lines if line.get_label().startswith("component 1")).get_data()
    assert_allclose(pain, model.coefficients_[1, 0] + model.coefficients_[1, 1] * month)
    level, _ = np.ravel(model.plot(kind="effects"))
    assert_allclose(level.lines[1].get_xdata(), np.sort(model.random_effects()["mean", "Intercept"]))
    model.report(tmp_path / "report.html")
    assert "Growth mixture: 3 components" in (tmp_path / "report.html").read_text(encoding="utf-8")


ROWS = unbalanced().assign(
    row=range(90), one=1, w=lambda own: own.g % 2, pair=np.arange(90) // 2, twin=lambda own: -own.g
)
REFUSED = [
    ("y ~ t + (1 | row)", {}, "Every group of row has one row"),
    ("y ~ t + (t | pair)", {}, "No group of pair has more than 2 rows"),
    ("y ~ t + (1 | one)", {}, "one has a single group"),
    ("y ~ t + (1 | g) + (1 | one)", {}, "one has a single group"),
    ("y ~ t + (1 + w | g)", {}, "'w' is constant within each group of g"),
    ("y ~ t + (1 | g) + (1 | twin)", {}, "mark the same groups"),
    ("y ~ t + (1 | g) + (t | g)", {}, "'Intercept' twice"),
    ("y ~ t + (t + I(2 * t) | g)", {}, r"follows from \['t'\]"),
    ("y ~ C(g) + (1 | g)", {}, "has a fixed level"),
    ("w ~ t + (1 | g)", {"family": "binomial"}, "never changes within a subject"),
    ("y ~ t", {}, "needs a random term"),
    ("y ~ t + (1 | subject)", {}, r"needs the columns \['subject'\]"),
    ("one ~ t + (1 | g)", {}, "is constant, or follows exactly"),
    ("y ~ t + (1 | g)", {"family": "poisson"}, "whole number from 0 up, but is .* in row"),
    ("h ~ t + (1 | g)", {"family": "binomial"}, "cbind"),
    ("one ~ t + (1 | g)", {"family": "binomial"}, "one outcome in every row"),
    ("y ~ t + (1 | g)", {"family": "gamma"}, "family must be one of"),
    ("w ~ t + (1 | s) + (1 | h)", {"family": "poisson"}, "one grouping factor"),
    ("y ~ t + (1 | g) + (1 | h)", {"n_components": 2}, "one grouping factor"),
    ("y ~ t + (1 | g)", {"n_components": 2, "reml": True}, "reml=True is for"),
    ("y ~ t + (1 | g)", {"n_components": 13}, "13 components need as many subjects"),
    ("y ~ t + (1 | g)", {"n_components": 2, "gate": "~ x"}, "'x' changes within one"),
    ("y ~ t + (1 | g)", {"n_components": 2, "shared": ["Intercept", "t"]}, "could not differ"),
    ("y ~ t + (1 | g)", {"free": ["scales"]}, "what can be free is"),
    ("y ~ t + (t | g)", {"fixed": {"random_covariances": [[1, np.nan], [np.nan] * 2]}}, "all or none"),
    ("y ~ t + (t | g)", {"start": {"random_covariances": [[1, 2], [2, 1]]}}, "semidefinite"),
]


@pytest.mark.parametrize(("formula", "settings", "cause"), REFUSED)
def test_bad_input_stops_with_its_cause(formula, settings, cause):
    with pytest.raises(em.InputError, match=cause):
        em.MixedModel(formula=formula, **settings).fit(ROWS)


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | g) + (1 | h)", "(1 | h:g)"])
def test_a_row_without_its_group_is_left_out_if_it_may_be(terms):
    lost = ROWS.index.isin([0, 3, 89])
    gapped = ROWS.assign(g=ROWS.g.mask(lost))
    formula = f"y ~ t + {terms}"
    expected = em.MixedModel(1, formula).fit(ROWS[~lost])
    dropped = em.MixedModel(1, formula, missing="drop").fit(gapped)
    unanswered = em.MixedModel(1, formula, missing_values=[-99]).fit(gapped.assign(y=ROWS.y.mask(lost, -99)))
    assert (dropped.n_dropped_, unanswered.n_dropped_) == (3, 0)
    for model in (dropped, unanswered):
        assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_)
        assert_allclose(model.predict(gapped)[~lost], expected.predict(ROWS[~lost]), atol=1e-6)
    assert em.MixedModel(1, formula, missing="drop").fit(gapped.assign(t=ROWS.t.mask(ROWS.index < 2))).n_dropped_ == 4
    with pytest.raises(em.InputError, match="The group of row 0 is missing"):
        em.MixedModel(1, formula, missing="drop").fit(ROWS.assign(g=np.nan))


def test_a_row_without_its_group_keeps_its_place():
    lost = ROWS.index == 3
    gapped = ROWS.assign(g=ROWS.g.mask(lost))
    model = em.MixedModel(1, "y ~ t + (1 | g)", missing="drop").fit(gapped, sample_weight=gapped.g % 2 + 1)
    expected = em.MixedModel(1, "y ~ t + (1 | g)").fit(ROWS[~lost], sample_weight=ROWS.w[~lost] + 1)
    assert_allclose(model.score_samples(gapped), np.insert(expected.score_samples(ROWS[~lost]), 3, np.nan))
    assert_allclose(model.predict(gapped)[lost], model.predict_population(gapped)[lost])


def test_a_missing_group_is_named():
    with pytest.raises(em.InputError, match="The group of row 3 is missing, in 'h'"):
        em.MixedModel(1, "y ~ t + (1 | g) + (1 | h)").fit(ROWS.assign(h=ROWS.h.mask(ROWS.index == 3)))


def test_too_many_crossed_groups_are_refused_and_as_many_nested_are_not():
    n = elimination.MOST_LINKED + 1
    rng = np.random.default_rng(0)
    a = np.arange(6 * n) // 3
    frame = {"a": a, "b": a // 2, "y": rng.normal(size=n)[a // 2] + rng.normal(size=2 * n)[a] + rng.normal(size=6 * n)}
    model = em.MixedModel(1, "y ~ (1 | a) + (1 | b)")
    assert_allclose(model.fit(frame).params_["random_covariances_2"], 1, atol=0.1)
    with pytest.raises(em.InputError, match=r"15,001 random effects that are all linked, and the limit is 15,000"):
        model.fit(frame | {"b": np.roll(a // 2, 1)})


def test_responses_without_noise_are_degenerate():
    with pytest.warns(em.FitWarning, match="fits its responses exactly"):
        em.MixedModel(1, "eta ~ t + (t | g)").fit(ROWS)
