"""The calls as users make them: containers, dates, sequences, choosing, saving, plots and the command."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import run
from matplotlib import dates
from numpy.testing import assert_allclose, assert_array_equal
from simulate_files import indicators, sales

import emkit as em

SALES, INDICATORS = sales(), indicators()
SETTINGS = {"trend": "linear", "period": 12, "formula": "sales ~ promotion", "random_state": 0}
RNG = np.random.default_rng(0)
PANEL = pd.DataFrame(
    {
        "unit": np.repeat([f"u{i}" for i in range(150)], 8),
        "y": (
            RNG.normal(size=(150, 8)).cumsum(axis=1) + RNG.normal(10, 3, (150, 1)) + RNG.normal(size=(150, 8))
        ).ravel(),
    }
)


@cache
def structural():
    return em.StructuralSeries(**SETTINGS).fit(SALES)


@cache
def factors():
    return em.DynamicFactors(random_state=0).fit(INDICATORS)


def test_skipped_dates_are_gaps_in_any_order():
    shuffled = SALES.dropna().sample(frac=1, random_state=0)
    model = em.StructuralSeries(**SETTINGS).fit(shuffled)
    assert model.log_likelihood_ == pytest.approx(structural().log_likelihood_, abs=1e-7)
    smoothed = model.smooth(shuffled)
    assert_array_equal(smoothed.index, shuffled.month)
    assert_allclose(smoothed, structural().smooth(SALES).loc[shuffled.month], rtol=1e-3, atol=1e-3)


def test_the_components_add_up_to_the_imputed_values():
    model = structural()
    parts = model.smooth(SALES)
    total = (parts.level + parts.seasonal).to_numpy() + model.params_["coefficients"] * SALES.promotion
    filled = model.impute(SALES)
    assert_allclose(filled.sales, SALES.sales.astype(float).fillna(total))
    assert SALES.sales.isna().sum() == 4


def test_a_forecast_has_the_dates_to_come():
    forecast = structural().forecast(SALES, given={"promotion": [0, 1]})
    assert list(forecast.mean.index) == list(pd.date_range("2025-01-01", periods=2, freq="MS"))
    assert list(forecast.states) == ["level", "slope", "seasonal"]
    future = pd.DataFrame({"month": forecast.mean.index, "promotion": [0, 1]})
    assert_allclose(structural().impute(pd.concat([SALES, future])).sales[-2:], forecast.mean.sales)


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, lambda frame: frame.set_index("month"), lambda frame: frame.iloc[:, 1:].to_numpy()]
)
def test_containers(convert):
    X = convert(INDICATORS)
    model = em.DynamicFactors(random_state=0).fit(X)
    assert model.log_likelihood_ == pytest.approx(factors().log_likelihood_)
    filled = model.impute(X)
    assert type(filled) is type(X)
    assert_allclose(np.array(np.asarray(filled)[:, -5:], float), factors().impute(INDICATORS).iloc[:, 1:], atol=1e-6)


@pytest.mark.parametrize("convert", [np.array, list, pd.Series])
def test_one_series_may_be_flat(convert):
    y = SALES.sales.to_numpy(float)
    model = em.StructuralSeries(random_state=0).fit(convert(y))
    assert_allclose(model.impute(convert(y)), np.where(np.isnan(y), model.smooth(y[:, None])[:, 0], y))


def test_the_online_filter_passes_through_skipped_dates():
    online = factors().online_filter()
    rows = INDICATORS.set_index("month").drop(pd.Timestamp("2012-04-01"))[:6]
    assert_allclose([online.update(row) for _, row in rows.iterrows()], factors().filter(rows))
    assert_allclose(online.forecast(2).upper, factors().forecast(rows, 2).upper)
    with pytest.raises(em.InputError, match="must come in order"):
        online.update(rows[:1])


def test_drawn_gaps_vary_as_their_forecast_does():
    gappy = INDICATORS.copy()
    gappy.iloc[-1, 1:] = np.nan
    known = em.DynamicFactors(start=factors().params_, max_iter=0).fit(gappy)
    draws = np.array(
        [known.impute(gappy[-20:], draw=True, random_state=seed).iloc[-1, 1:] for seed in range(100)], float
    )
    forecast = known.forecast(gappy[-20:-1])
    spreads = (forecast.upper - forecast.mean).to_numpy()[0] / 1.96
    assert_allclose(draws.std(axis=0), spreads, rtol=0.2)
    assert (np.abs(draws.mean(axis=0) - forecast.mean.to_numpy()[0]) < 0.3 * spreads).all()


def test_many_sequences_estimate_where_they_start():
    model = em.StructuralSeries(initial="estimated", random_state=0).fit(PANEL, groups="unit")
    errors = model.standard_errors()
    for name, truth in {
        "observation_variance": 1,
        "level_variance": 1,
        "initial_mean": 10,
        "initial_covariance": 10,
    }.items():
        assert abs(model.params_[name] - truth) < 3 * errors[name]
        assert_allclose(model.standard_errors("sandwich")[name], errors[name], rtol=0.25)
    assert model.standard_errors("bootstrap", n_resamples=25, random_state=0)["initial_mean"] == pytest.approx(
        errors["initial_mean"], rel=0.4
    )
    interleaved = PANEL.iloc[np.arange(1200).reshape(150, 8).T.ravel()]
    assert_allclose(model.smooth(interleaved), model.smooth(PANEL)[interleaved.index])


def test_a_first_state_from_one_sequence_is_not_forced_on_another():
    y = SALES.sales.to_numpy(float)
    model = em.StructuralSeries(initial="estimated", random_state=0).fit(y)
    assert model.score(y) * len(y) == pytest.approx(model.log_likelihood_)
    assert model.smooth(y[:30])[0] == pytest.approx(model.params_["initial_mean"])
    assert_allclose(model.smooth(y + 1000), model.smooth(y, initial="diffuse") + 1000)
    assert model.smooth(y + 1000, initial="fitted")[0] == pytest.approx(model.params_["initial_mean"])


def test_several_seasons():
    t = np.arange(400)
    week = np.array([3, 1, 0, 0, -1, -1, -2])[t % 7]
    year = 4 * np.sin(2 * np.pi * t / 91.3)
    y = 20 + week + year + np.random.default_rng(0).normal(0, 0.3, 400)
    model = em.StructuralSeries(period=[7, 91.3], harmonics=[3, 1], n_init=1).fit(y)
    assert model.state_names_ == ["level", "seasonal_7", "seasonal_91.3"]
    assert_allclose(model.smooth(y), np.c_[20 + 0 * t, week, year], atol=0.25)
    nested = em.StructuralSeries(period=[4, 8], n_init=1).fit(y)
    assert np.isfinite(nested.smooth(y)).all()


def test_the_choice_among_diffuse_models_is_free_of_units():
    grid = {"trend": ["level", "linear"], "period": [None, 12]}
    template = em.StructuralSeries(random_state=0)
    tables = [em.select(template, SALES.sales * scale, **grid).table_ for scale in (1e-6, 1e6)]
    assert_allclose(np.diff(tables[0]["bic"]), np.diff(tables[1]["bic"]), atol=1e-3)
    assert tables[0]["period"][0] == 12


def test_the_bootstrap_test():
    constant = em.StructuralSeries(fixed={"level_variance": 0})
    y = INDICATORS.output
    assert em.likelihood_ratio_test(constant, em.StructuralSeries(), y, n_resamples=9, random_state=0).p_value == 0.1
    with pytest.raises(em.InputError, match="differ in having 1 diffuse state, having 2"):
        em.likelihood_ratio_test(constant, em.StructuralSeries("linear"), y)


def test_offsets_are_left_out_only_for_centred_series():
    X = INDICATORS.iloc[:, 1:]
    assert factors().n_parameters_ == 16
    assert em.DynamicFactors(n_init=1).fit(X - X.mean()).n_parameters_ == 11
    assert "offsets" in em.DynamicFactors(n_init=1, formula="~ w").fit((X - X.mean()).assign(w=X.index % 2)).params_
    assert em.DynamicFactors(n_init=1, intercept=True).fit(X - X.mean()).n_parameters_ == 16


def test_a_row_that_lacks_a_regressor():
    holed = SALES.assign(promotion=SALES.promotion.mask(SALES.index == 3))
    with pytest.raises(em.InputError, match="row 3, column 'promotion'"):
        em.StructuralSeries(**SETTINGS).fit(holed)
    dropped = em.StructuralSeries(missing="drop", **SETTINGS).fit(holed)
    assert dropped.n_dropped_ == 1
    assert dropped.log_likelihood_ == pytest.approx(em.StructuralSeries(**SETTINGS).fit(SALES.drop(3)).log_likelihood_)


@pytest.mark.parametrize(
    "model",
    [
        em.StateSpace(
            2,
            fixed={"transition": [[1, 0], [0, np.nan]], "loadings": [1, 1], "state_covariance": np.diag([np.nan] * 2)},
        ),
        em.StructuralSeries(initial="estimated", period=3.5, harmonics=1),
        em.StructuralSeries(initial={"mean": [100], "covariance": np.array([[50]])}),
        em.DynamicFactors(ar_order=2, formula="~ poly(retail, 2)"),
    ],
    ids=["partly fixed", "estimated", "given", "regressors"],
)
def test_a_saved_model_is_whole(model, tmp_path):
    X = INDICATORS[["month", "confidence", *(["output", "retail"] if model.formula else [])]][:-2]
    model.set_params(n_init=1, random_state=0).fit(X).save(tmp_path / "model.json")
    loaded = em.load(tmp_path / "model.json")
    given = {"given": X[:3].drop(columns="month")} if model.formula else {}
    assert_array_equal(loaded.forecast(X, 3, **given).upper, model.forecast(X, 3, **given).upper)
    assert_array_equal(loaded.sample(3, 0, **given)[0], model.sample(3, 0, **given)[0])
    assert loaded.attach(X).bic() == model.bic()


def test_the_plot_has_bands_on_dates():
    axes = structural().plot().ravel()
    assert [ax.get_ylabel() for ax in axes] == ["sales", "level", "slope", "seasonal", "regression"]
    states = structural().states(SALES)
    assert_allclose(axes[1].lines[0].get_xydata(), np.c_[dates.date2num(SALES.month), states.mean.level])
    assert axes[1].collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(states.upper.level.max())
    assert factors().plot(kind="residuals", columns=["retail"]).shape == (1, 2)
    assert factors().plot(kind="loadings").has_data()
    long = em.StructuralSeries(fixed={"observation_variance": 1, "level_variance": 1}).fit(np.tile(PANEL.y, 5))
    assert all(ax.has_data() for ax in long.plot().flat)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    future = pd.DataFrame({"month": pd.date_range("2025-01-01", periods=2, freq="MS"), "promotion": [0, 1]})
    pd.concat([SALES, future]).to_csv("sales.csv", index=False, sep=";")
    flags = "--model structural --trend linear --period 12 --formula sales~promotion"
    found = json.loads(run(f"fit sales.csv {flags} --json --labels out.csv --report report.html").stdout)
    assert found["log_likelihood"] == pytest.approx(structural().log_likelihood_)
    written = pd.read_csv("out.csv", sep=None, engine="python")
    ahead = structural().forecast(SALES, given=future)
    expected = np.c_[ahead.mean, ahead.lower, ahead.upper]
    assert_allclose(written[["smoothed_sales", "lower_sales", "upper_sales"]][-2:], expected, rtol=1e-4)
    assert_allclose(written.level_upper[:-2], structural().states(SALES).upper.level, rtol=1e-4)
    assert "95% bands" in Path("report.html").read_text(encoding="utf-8")
    assert "--period is for --model structural" in run("fit sales.csv --period 12", status=2).stderr


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: em.StructuralSeries().fit(SALES), "for one series, but there are 2: sales, promotion"),
        (lambda: em.StructuralSeries().fit([1.0, 3, 2]), "2 parameters, and the data only 2 values"),
        (lambda: em.StructuralSeries().fit([2.0] * 9), "only one value, 2"),
        (lambda: em.StructuralSeries().fit([1, 2, np.inf, 3, 5]), "infinity in row 2"),
        (lambda: em.StructuralSeries().fit(PANEL.y * 1e70), "Rescale"),
        (lambda: em.StructuralSeries().fit(PANEL.y, lengths=[1] * 1200), "No sequence has more than one row"),
        (lambda: em.StructuralSeries(period=1).fit(PANEL.y), "at least 2"),
        (lambda: em.StructuralSeries(period=365).fit(PANEL.y), "harmonics=4"),
        (lambda: em.StructuralSeries(period=12, harmonics=7).fit(PANEL.y), "harmonics must be .* to 6"),
        (lambda: em.StructuralSeries(initial="stationary").fit(PANEL.y), "not stationary"),
        (lambda: em.StructuralSeries(fixed={"slope_variance": 0}).fit(PANEL.y), "fixed names 'slope_variance'"),
        (lambda: em.StateSpace(initial="diffuse").fit(INDICATORS), "needs a loading that is fixed"),
        (lambda: em.StateSpace(2, initial=["estimated", "stationary"]).fit(INDICATORS), "depends through"),
        (lambda: em.StateSpace(2, fixed={"state_covariance": [[1, 2], [2, 1]]}).fit(INDICATORS), "no negative"),
        (lambda: em.StateSpace(start={"transition": 1.5}).fit(INDICATORS), "not stationary"),
        (lambda: em.StateSpace(200).fit(np.arange(30_000.0)), "1,206,000,000"),
        (lambda: em.StateSpace(99, fixed={"transition": np.tril(np.full((99, 99), np.nan))}).fit(PANEL.y), "4,950"),
        (lambda: em.DynamicFactors(6).fit(INDICATORS), "6 factors need at least as many series"),
        (lambda: em.DynamicFactors().fit(INDICATORS.assign(output=np.nan)), "'output' has no value"),
        (lambda: structural().forecast(SALES, 3), "given= has the regressors"),
        (lambda: structural().forecast(SALES, 3, given={"promotion": [0, 1]}), "horizon is 3, but given= has 2 rows"),
        (lambda: factors().forecast([INDICATORS, INDICATORS]), "continues one sequence"),
        (lambda: factors().forecast(INDICATORS, 10**8), "to 10,000,000"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(em.InputError, match=message):
        attempt()
