"""Seasons that holidays must not shift, and slow waves that a few rows hardly determine."""

from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from commands import run
from numpy.testing import assert_allclose
from scipy.stats import norm

import emkit as em

YEAR = 365.25


def open_days(week="1111100"):
    """With a weekly season, and the same without some holidays."""
    days = pd.bdate_range("2021-01-04", periods=200, freq="C", weekmask=week, name="day")
    season = np.resize([0, 9, 2, 4, 1, 6][: week.count("1")], 200)
    whole = pd.Series(season + np.random.default_rng(0).normal(0, 0.5, 200), days, name="y")
    kept = whole.drop(days[[17, 62, 63, 107, 196]])
    return kept.reindex(days).to_numpy(), kept


@pytest.mark.parametrize("week", ["1111100", "1111110", "0111100", "1111001"])
def test_a_holiday_is_a_gap(week, tmp_path):
    with_gaps, dated = open_days(week)
    model = em.StructuralSeries(period=week.count("1"), random_state=0)
    plain = em.StructuralSeries(**model.get_params()).fit(with_gaps)
    assert_allclose(model.fit(dated).log_likelihood_, plain.log_likelihood_)
    expected = plain.forecast(with_gaps, 5).upper
    model.save(tmp_path / "model.json")
    plain.save(tmp_path / "plain.json")
    for own in (model, em.load(tmp_path / "model.json"), em.load(tmp_path / "plain.json")):
        assert_allclose(own.forecast(dated, 5).upper, expected, rtol=1e-6)
    live = model.online_filter()
    live.update(dated[:-3])
    live.update(dated[-3:])
    assert_allclose(live.forecast(5).upper, expected, rtol=1e-6)


def test_holidays_in_a_file_a_stream_and_a_choice(tmp_path):
    with_gaps, dated = open_days()
    expected = em.StructuralSeries(period=5, random_state=0).fit(with_gaps).log_likelihood_
    chosen = em.select(em.StructuralSeries(random_state=0), dated, period=[None, 5, 7]).best_estimator_
    assert_allclose(chosen.log_likelihood_, expected)
    dated.reset_index().assign(shop="a").to_csv(tmp_path / "days.csv", index=False)
    for flags in ("--columns y", "--group shop --stream"):
        run(f"fit {tmp_path}/days.csv --model structural --period 5 --save {tmp_path}/m.json {flags}")
        assert_allclose(em.load(tmp_path / "m.json").log_likelihood_, expected)
        (tmp_path / "m.json").unlink()


@pytest.mark.parametrize("period", [7, 252, YEAR])
def test_a_period_in_other_days_is_refused(period):
    with pytest.raises(em.InputError, match=r"a week is period=5 and a year is period=260\.89"):
        em.StructuralSeries(period=period, harmonics=2).fit(open_days()[1])


def test_a_row_on_a_closed_day_is_refused():
    dated = open_days()[1]
    dated[pd.Timestamp("2021-01-16")] = 3
    with pytest.raises(em.InputError, match="2021-01-16 is on none of them"):
        em.StructuralSeries(period=5).fit(dated)


def exact_predictions(y, period, harmonics):
    """The mean and deviation of each value given those before, by a filter in 200 digits."""
    with localcontext(prec=200):
        halves = [Decimal(np.tan(np.pi * j / period)) for j in range(1, harmonics + 1)]
        turns = [np.array([[1 - h * h, -2 * h], [2 * h, 1 - h * h]]) / (1 + h * h) for h in halves]
        waves = [np.array([1, 0])] * harmonics
        mean = np.full(1 + 2 * harmonics, Decimal(0))
        covariance = np.diag([Decimal(10) ** 120] * len(mean))
        found = []
        for value in y:
            z = np.concatenate([[1], *waves]).astype(object)
            gain = covariance @ z
            variance = z @ gain + 1
            found.append([float(z @ mean), float(variance.sqrt())])
            mean = mean + gain * (Decimal(value) - z @ mean) / variance
            covariance = covariance - np.outer(gain, gain) / variance
            covariance[0, 0] += Decimal("0.01")
            waves = [turn @ wave for turn, wave in zip(turns, waves, strict=True)]
    return np.transpose(found)


@pytest.mark.parametrize(("period", "harmonics"), [(YEAR, 6), (YEAR, 2), (YEAR, 1), (52.18, 5), (24 * YEAR, 1)])
def test_a_slow_wave_is_right_or_undetermined(period, harmonics):
    y = 20 + 5 * np.sin(2 * np.pi * np.arange(400) / period) + np.random.default_rng(0).normal(size=400)
    fixed = {"observation_variance": 1, "level_variance": 0.01, "seasonal_variance": 0}
    model = em.StructuralSeries(period=period, harmonics=harmonics, fixed=fixed).fit(y)
    means, deviations = exact_predictions(y, period, harmonics)
    errors = model.residuals(y).ravel()
    known = np.isfinite(errors)
    assert known[200:].all()
    assert_allclose(errors[known], ((y - means) / deviations)[known], atol=1e-3)
    for n in (2, 5, 10, 20, 40, 100, 150, 300):
        ahead = model.forecast(y[:n], 1)
        expected = means[n] + 1.959964 * deviations[n] if known[n] else np.inf
        assert_allclose(ahead.upper, expected, rtol=1e-3)
    scores = model.score_samples(y)
    assert_allclose(scores.sum(), model.log_likelihood_, atol=1e-3)
    assert_allclose(scores[known], norm.logpdf(y, means, deviations)[known], atol=1e-2)
    assert np.ptp(scores[~known]) == 0 or (~known).sum() == 2 * harmonics + 1


@pytest.mark.parametrize("n", [200, 1100])
def test_harmonics_are_chosen_as_by_least_squares(n):
    angles = 2 * np.pi * np.arange(n)[:, None] / YEAR * [1, 2, 3]
    y = 20 + np.sin(angles) @ [5, 0.2, 0] + np.random.default_rng(0).normal(size=n)
    template = em.StructuralSeries(period=YEAR, fixed={"level_variance": 0, "seasonal_variance": 0})
    table = pd.DataFrame(em.select(template, y, harmonics=[1, 2, 3]).table_).sort_values("harmonics")
    designs = [np.c_[np.ones(n), np.cos(angles[:, :k]), np.sin(angles[:, :k])] for k in (1, 2, 3)]
    assert_allclose(np.diff(table["bic"]), np.diff([sm.OLS(y, X).fit().bic for X in designs]), atol=0.3)


@pytest.mark.parametrize(("drift", "trend"), [(0, "level"), (0.35, "linear")])
def test_a_drift_is_chosen_only_if_there_is_one(drift, trend):
    y = np.random.default_rng(0).normal(drift, 1, 200).cumsum()
    assert em.select(em.StructuralSeries(random_state=0), y, trend=["level", "linear"]).best_params_ == {"trend": trend}


def test_days_that_are_never_seen_leave_the_others_determined():
    t = np.arange(3000)
    y = np.where(t % 7 < 5, np.random.default_rng(0).normal(size=3000), np.nan)
    y[[14, 15]] = np.nan
    fixed = {f"{name}_variance": 0 for name in ("level", "slope", "seasonal")}
    model = em.StructuralSeries("linear", period=7, fixed=fixed).fit(y)
    X = np.c_[np.eye(7)[t % 7, :5], t]
    expected = np.where(t % 7 < 5, sm.OLS(y, X, missing="drop").fit().predict(X), np.nan)
    assert_allclose(model.impute(y)[np.isnan(y)], expected[np.isnan(y)], atol=1e-5)
    assert_allclose(model.forecast(y[:-7], 7).mean.ravel(), expected[-7:], atol=0.02)
