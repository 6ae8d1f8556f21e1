"""`em.impute`: draws against exact posteriors, dependence among mixed columns, supports and containers."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import emkit as em
from emkit.imputation.conditionals import MultinomialLogit, OrdinalProbit
from emkit.kernels.gaussian.draws import draw_gaps


def mixed(n, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    frame = pd.DataFrame({"z": z, "smoker": np.where(z + rng.logistic(size=n) > 0, "yes", "no")})
    frame["region"] = np.array(["a", "b", "c"])[(np.outer(z, [0, 1.5, -1.5]) + rng.gumbel(size=(n, 3))).argmax(axis=1)]
    frame["grade"] = pd.cut(z + rng.normal(size=n), [-np.inf, -1, 1, np.inf], labels=["low", "mid", "high"])
    frame["visits"] = rng.poisson(np.exp(0.5 + 0.5 * z)) * 1.0
    frame["cost"] = rng.lognormal(0.5 * z) * (rng.random(n) < 0.7)
    frame["share"] = special.expit(z + rng.normal(size=n))
    frame["height"] = np.round(170 + 5 * z + rng.normal(0, 6, n))
    is_lost = rng.random(frame.shape) < special.expit(z - 0.7)[:, None]
    is_lost[:, 0] = False
    return frame, frame.mask(is_lost)


def test_the_kernel_draws_from_the_conditional_normal():
    rng = np.random.default_rng(0)
    covariance = stats.wishart(8, np.eye(5)).rvs(random_state=0) / 8
    mean, row = rng.normal(size=(2, 5))
    gaps = np.array([True, False, True, True, False])
    X = np.tile(row, (100_000, 1))
    draw_gaps(X, np.tile(gaps, (len(X), 1)), mean, np.linalg.inv(covariance), rng)
    slopes = covariance[gaps][:, ~gaps] @ np.linalg.inv(covariance[~gaps][:, ~gaps])
    assert_allclose(X[:, gaps].mean(axis=0), mean[gaps] + slopes @ (row - mean)[~gaps], atol=0.015)
    assert_allclose(np.cov(X[:, gaps].T), covariance[gaps][:, gaps] - slopes @ covariance[~gaps][:, gaps], atol=0.02)
    assert (X[:, ~gaps] == row[~gaps]).all()


def test_a_gap_is_drawn_from_the_prediction_interval_of_least_squares():
    rng = np.random.default_rng(1)
    X = np.c_[rng.normal(size=(19, 2)), np.zeros(19)]
    X[-1, 0] = 5
    X[:, 2] = X[:, 0] + rng.normal(size=19)
    X[-1, 2] = np.nan
    ols = sm.OLS(X[:-1, 2], sm.add_constant(X[:-1, :2])).fit()
    predicted = ols.get_prediction([1, *X[-1, :2]])
    law = stats.t(ols.df_resid, predicted.predicted_mean[0], predicted.se_obs[0])
    draws = np.array(em.impute(X, 1500, random_state=0))[:, -1, 2]
    assert stats.kstest(draws, law.cdf).pvalue > 0.01
    assert draws.std() == pytest.approx(law.std(), rel=0.06)


def test_the_regressions_are_those_of_statsmodels():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(500, 2))
    y = np.digitize(X @ [1, -0.5] + rng.logistic(size=500), [-1, 0, 2]) * 1.0
    X, y = X[y.argsort()], np.sort(y)
    ordinal, nominal = (kind(y, 2, rng) for kind in (OrdinalProbit, MultinomialLogit))
    for model in (ordinal, nominal, ordinal):
        model.weights = np.ones(500)
        model.ridge = 1e-9
        model.fit(X)
    theirs = OrderedModel(y, X, distr="probit").fit(method="newton", disp=0)
    assert_allclose(ordinal.slopes, theirs.params[:2], atol=1e-4)
    assert_allclose(ordinal.thresholds, theirs.model.transform_threshold_params(theirs.params)[1:-1], atol=1e-4)
    odds = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0).params.T
    assert_allclose(nominal.coefficients[1:] - nominal.coefficients[0], odds, atol=0.01)


def test_mixed_columns_keep_their_means_dependence_and_supports():
    whole, holed = mixed(4000)
    copies = em.impute(holed, 3, random_state=0)
    for copy in copies:
        pd.testing.assert_frame_equal(copy.mask(holed.isna()), holed)
        assert copy.notna().all(axis=None)
        assert (copy[["visits", "height"]] % 1 == 0).all(axis=None)
        assert (copy[["visits", "cost"]].min() == 0).all()
        assert copy.share.between(0, 1, inclusive="neither").all()
    truth, found = (pd.get_dummies(own, dtype=float).assign(free=own.cost == 0) for own in (whole, pd.concat(copies)))
    assert_allclose((found.mean() - truth.mean()) / truth.std(), 0, atol=0.06)
    assert_allclose(found.corr(), truth.corr(), atol=0.07)


def test_the_slope_of_ozone_on_temperature(reference):
    copies = em.impute(reference.table("airquality"), 100, random_state=0)
    pooled = em.pool([smf.ols("ozone ~ temp + wind + solar", copy).fit() for copy in copies])
    assert pooled.params_["temp"] == pytest.approx(1.66, abs=0.08)
    assert min(copy.ozone.min() for copy in copies) > 0


@pytest.mark.parametrize("family", ["gaussian", "ordinal"])
def test_draws_follow_their_predictors_beyond_the_observed_range(family):
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 10, 600)
    y = 1 + 2 * x + rng.normal(0, 0.3, 600)
    copy = em.impute({"x": x, "y": np.where(x < 6, y, np.nan)}, 1, family={"y": family}, random_state=0)[0]
    assert copy["y"][x > 6].mean() == pytest.approx(y[x > 6].mean(), rel=0.08)


def test_a_total_stays_the_sum_of_its_parts_and_twins_stay_tied_to_the_rest():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(500, 4))
    X[:, 2] = X[:, 0] + X[:, 1]
    X[:, 3] += 2 * X[:, 2]
    holed = np.where(rng.random(X.shape) < 0.3, np.nan, X)
    copy = em.impute(holed, 1, random_state=0)[0]
    assert_allclose(copy[:, 2], copy[:, 0] + copy[:, 1], atol=0.02)
    assert_allclose(np.corrcoef(copy.T), np.corrcoef(X.T), atol=0.06)


def test_bounds_hold_and_can_be_opened():
    rng = np.random.default_rng(5)
    x = rng.normal(size=400)
    data = {"x": x, "y": np.where(np.abs(x) < 0.7, np.clip(5 + 3 * x, 3, 7) + rng.random(400), np.nan)}
    bounded = em.impute(data, 1, bounds={"y": (2, 9)}, random_state=0)[0]["y"]
    assert (bounded.min(), bounded.max()) == (2, 9)
    assert em.impute(data, 1, random_state=0)[0]["y"].min() > 0
    assert em.impute(data, 1, bounds={"y": (None, None)}, random_state=0)[0]["y"].min() < 0


def test_the_draws_depend_on_the_seed_alone():
    X = np.random.default_rng(6).lognormal(size=(9000, 6))
    X[::7, 0] = X[::5, 3] = np.nan
    before = X.copy()
    serial, threaded = (em.impute(X, 3, random_state=0, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert_array_equal(serial, threaded)
    assert_array_equal(X, before)
    assert not np.array_equal(serial[0], serial[1])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda frame: frame.to_dict("series")])
def test_every_container_gets_the_same_draws(convert):
    holed = mixed(200)[1].drop(columns="grade")
    copy = em.impute(convert(holed), 1, random_state=0)[0]
    assert type(copy) is type(convert(holed))
    frame = pd.DataFrame(copy) if isinstance(copy, dict) else copy.to_pandas()
    pd.testing.assert_frame_equal(frame, em.impute(holed, 1, random_state=0)[0], check_dtype=False)


def test_numbered_categories_stay_categories_and_a_complete_frame_is_copied():
    whole, holed = (own[["z", "visits"]].astype({"visits": "category"}) for own in mixed(200))
    assert em.impute(holed, 1)[0].visits.dtype == holed.visits.dtype
    first, second = em.impute(whole, 2)
    first.loc[0, "z"] = 99
    assert whole.z[0] == second.z[0] != 99


def test_identifiers_dates_codes_and_spellings():
    frame = mixed(200)[1][["z", "smoker", "height"]].set_axis(np.arange(200)[::-1] * 2)
    frame = frame.assign(
        id=np.arange(200), day=pd.date_range("2020-01-01", periods=200), year=2000.0 + np.arange(200) % 20
    )
    frame.loc[0, ["smoker", "height", "year"]] = ["YES ", -999, np.nan]
    frame.loc[2, "height"] = -999
    with pytest.raises(em.InputError, match="-999"):
        em.impute(frame)
    copy = em.impute(frame, 1, missing_values=[-999], random_state=0)[0]
    pd.testing.assert_frame_equal(copy[["id", "day", "z"]], frame[["id", "day", "z"]])
    assert copy.smoker.value_counts()["YES "] == 1
    assert copy.height.min() > 100
    assert 1990 < copy.year[0] < 2030
    with pytest.warns(em.DataWarning, match="'ticked' is constant, so its gaps are left"):
        em.impute(frame[["z"]].assign(ticked=np.where(frame.z > 0, 1, np.nan)), 1)


def test_a_trend_in_the_order_of_the_rows_is_kept():
    day = np.arange(1, 201)
    level = np.where(day % 2, day + np.random.default_rng(8).normal(size=200), np.nan)
    assert_allclose(em.impute({"day": day, "level": level}, 1, random_state=0)[0]["level"], day, atol=6)


def test_columns_that_never_meet_are_named():
    X = np.random.default_rng(7).normal(size=(100, 3))
    X[:50, 1] = X[50:, 2] = np.nan
    with pytest.warns(em.DataWarning, match="No row has both 1 and 2"):
        em.impute(X, 1, random_state=0)


@pytest.mark.parametrize("seed", range(25))
def test_any_small_table_is_completed_within_its_support(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(25, 70))
    z = rng.normal(size=n)
    makers = [z, z > 0, z > 1.2, np.round(z), np.exp(4 * z), -np.exp(z), 1e9 + z, 1e-9 * z, rng.poisson(0.4, n)]
    X = np.array(makers, float)[rng.choice(len(makers), 4)].T
    holed = np.where((rng.random(X.shape) < 0.25) & (X.max(axis=0) > X), np.nan, X)
    holed[X.argmin(axis=0), range(4)] = X.min(axis=0)
    with warnings.catch_warnings(action="ignore", category=em.FitWarning):
        copy = em.impute(holed, 2, missing_values=[], random_state=seed)[1]
    assert_array_equal(np.where(np.isnan(holed), np.nan, copy), holed)
    assert np.isfinite(copy).all()
    for own, truth in zip(copy.T, X.T, strict=True):
        assert own.min() >= 0 or truth.min() < 0
        assert own.max() <= 0 or truth.max() > 0
        assert len(set(truth)) > 2 or set(own) == set(truth)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({}, {"m": 0}, "m must be"),
        ({}, {"family": "gaussian"}, "dict by column"),
        ({}, {"family": {"cost": "gamma"}}, "family of column 'cost'"),
        ({}, {"family": {"region": "ordinal"}}, "no order"),
        ({}, {"family": {"region": "gaussian"}}, "not a number"),
        ({}, {"bounds": {"nope": (0, 1)}}, "names the column 'nope'"),
        ({}, {"bounds": {"cost": (0, 1)}}, "column 'cost' is outside"),
        ({}, {"bounds": {"cost": 1}}, r"bounds\['cost'\]"),
        ({}, {"bounds": {"region": (0, 1)}}, "holds categories"),
        ({"z": [np.inf, *range(99)]}, {}, "infinity in row 0"),
        ({"z": ["<0.5", *map(str, np.arange(99) / 7 + 1)]}, {}, "interval in row 0"),
        ({"z": [1.5, 2.5, 4, *[np.nan] * 97]}, {}, "'z' has 3 values"),
    ],
)
def test_refusals(change, settings, message):
    with pytest.raises(em.InputError, match=message):
        em.impute(mixed(100)[1].assign(**change), **settings)
