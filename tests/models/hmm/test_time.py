"""Dates put the rows in order and say which steps were skipped, however they come."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from commands import run
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import emkit as em

RNG = np.random.default_rng(0)
N = 240
X = RNG.normal(3.0 * (np.cumsum(RNG.random(N) < 0.08) % 2))
SEEN = np.r_[True, RNG.random(N - 2) < 0.7, True]
GAPPY = np.where(SEEN, X, np.nan)
DAYS = pd.date_range("2020-01-01", periods=N, name="date")
SHUFFLE = RNG.permutation(SEEN.sum())
TRANSITION = np.array([[0.9, 0.1], [0.2, 0.8]])
START = {"transition": TRANSITION, "means": [[0], [3]], "covariances": [[[1]], [[1]]]}


def known(**settings):
    """A model that is only evaluated."""
    return em.HMM(2, initial="uniform", start=START, max_iter=0, **settings)


def forward(values):
    """The filtered probabilities and the log-likelihood, with NaN for a step that was not observed."""
    ahead = np.full(2, 0.5)
    filtered = []
    total = 0.0
    for value in values:
        joint = ahead * (1 if np.isnan(value) else stats.norm.pdf(value, [0, 3]))
        total += np.log(joint.sum())
        filtered.append(joint / joint.sum())
        ahead = filtered[-1] @ TRANSITION
    return np.array(filtered), total


FILTERED, LOG_LIKELIHOOD = forward(GAPPY)


def scrambled(times=DAYS):
    return pd.DataFrame({"date": times, "x": X})[SEEN].iloc[SHUFFLE].reset_index(drop=True)


def as_text(form):
    return lambda frame: frame.assign(date=frame.date.dt.strftime(form))


FORMS = {
    "column": lambda frame: frame,
    "index": lambda frame: frame.set_index("date"),
    "unnamed index": lambda frame: frame.set_index("date").rename_axis(None),
    "series": lambda frame: frame.set_index("date").x,
    "two levels": lambda frame: frame.assign(site="a").set_index(["site", "date"]),
    "periods": lambda frame: frame.set_index("date").to_period("D"),
    "zone": lambda frame: frame.assign(date=frame.date.dt.tz_localize("Europe/Berlin")),
    "offsets": lambda frame: frame.assign(date=frame.date.dt.tz_localize("Europe/Berlin").astype(str)),
    "date objects": lambda frame: frame.assign(date=frame.date.dt.date),
    "iso": as_text("%Y-%m-%d"),
    "text index": lambda frame: as_text("%Y-%m-%d")(frame).set_index("date"),
    "day first": as_text("%d/%m/%Y"),
    "month first": as_text("%m/%d/%Y"),
    "short year": as_text("%m/%d/%y"),
    "points": as_text("%d.%m.%Y"),
    "named month": as_text("%d %b %Y"),
    "compact": lambda frame: frame.assign(date=frame.date.dt.strftime("%Y%m%d").astype(int)),
    "dict": lambda frame: {"date": frame.date.to_numpy(), "x": frame.x.tolist()},
    "dict of text": lambda frame: as_text("%Y-%m-%d")(frame).to_dict("list"),
    "polars": pl.from_pandas,
    "polars dates": lambda frame: pl.from_pandas(frame).with_columns(pl.col("date").dt.date()),
    "arrow": pa.Table.from_pandas,
    "with a constant date": lambda frame: frame.assign(born=pd.Timestamp("1990-05-05")),
}


@pytest.mark.parametrize("form", FORMS)
def test_dates_in_any_form(form):
    data = FORMS[form](scrambled())
    model = known().fit(data)
    assert model.log_likelihood_ == pytest.approx(LOG_LIKELIHOOD)
    assert_allclose(model.filter(data), FILTERED[SEEN][SHUFFLE], atol=1e-9)
    assert_array_equal(model.predict(data), known().fit(GAPPY[:, None]).predict(GAPPY[:, None])[SEEN][SHUFFLE])


REGULAR = {
    "hours": pd.date_range("2020-03-25", periods=N, freq="h", tz="Europe/Berlin"),
    "weeks": pd.date_range("2020-01-03", periods=N, freq="W-FRI"),
    "four weeks": pd.date_range("2020-01-03", periods=N, freq="28D"),
    "months": pd.date_range("2000-01-01", periods=N, freq="MS"),
    "months, day first": pd.date_range("2000-01-01", periods=N, freq="MS").strftime("%d/%m/%Y"),
    "months as numbers": pd.date_range("2000-01-01", periods=N, freq="MS").strftime("%Y%m").astype(int),
    "last working days": pd.date_range("2000-01-01", periods=N, freq="BME"),
    "quarters": pd.period_range("1951Q2", periods=N, freq="Q").astype(str),
    "years": pd.date_range("1780-01-01", periods=N, freq="YE"),
    "a drifting clock": DAYS[0] + pd.to_timedelta(10 * np.arange(N) + RNG.uniform(-0.5, 0.5, N), "s"),
    "durations": pd.to_timedelta(5 * np.arange(N), "min"),
    "fractions": np.round(1960 + np.arange(N) / 12, 4),
}


@pytest.mark.parametrize("name", REGULAR)
def test_skipped_steps_of_a_regular_series_are_gaps(name):
    frame = scrambled(REGULAR[name])
    assert known().fit(frame, time="date").log_likelihood_ == pytest.approx(LOG_LIKELIHOOD)
    assert known().fit(frame[["x"]].to_numpy(), time=frame.date).log_likelihood_ == pytest.approx(LOG_LIKELIHOOD)


def sessions():
    days = pd.bdate_range("2020-03-05", periods=N // 8).to_numpy()
    return pd.DatetimeIndex((days[:, None] + np.arange(9, 17).astype("m8[h]")).ravel())


UNBROKEN = {
    "trading days": pd.bdate_range("2020-01-01", periods=N + 9).delete([3, 40, 41, 90, 91, 92, 93, 94, 200]),
    "Sunday to Thursday": pd.bdate_range("2020-01-01", periods=N, freq="C", weekmask="Sun Mon Tue Wed Thu"),
    "opening hours": sessions(),
    "events": DAYS[0] + pd.to_timedelta(RNG.exponential(1000, N).cumsum(), "s"),
}


@pytest.mark.parametrize("name", UNBROKEN)
def test_closures_and_irregular_times_are_no_gaps(name):
    frame = pd.DataFrame({"x": X}, UNBROKEN[name])
    assert known().fit(frame[::-1]).log_likelihood_ == pytest.approx(forward(X)[1])


def test_a_long_hole_among_trading_days_is_a_gap():
    frame = pd.DataFrame({"x": X}, pd.bdate_range("2020-01-01", periods=N))
    hole = (np.arange(N) >= 100) & (np.arange(N) < 115)
    assert known().fit(frame[~hole]).log_likelihood_ == pytest.approx(forward(np.where(hole, np.nan, X))[1])


def test_a_day_and_its_time_in_two_columns():
    frame = scrambled(pd.date_range("2020-01-01", periods=N, freq="h"))
    split = frame.assign(date=frame.date.dt.strftime("%Y-%m-%d"), clock=frame.date.dt.strftime("%H:%M"))
    model = known().fit(split)
    assert model.log_likelihood_ == pytest.approx(LOG_LIKELIHOOD)
    assert model.score_samples(split).sum() == pytest.approx(LOG_LIKELIHOOD)


def test_years():
    assert known().fit(scrambled(1780 + np.arange(N)).rename(columns={"date": "year"})).log_likelihood_ == (
        pytest.approx(LOG_LIKELIHOOD)
    )
    monthly = {"year": 2000 + np.arange(N) // 12, "x": X}
    assert known().fit(monthly).log_likelihood_ == pytest.approx(forward(X)[1])


def panel(seed):
    """Sequences with gaps, their rows in no order, and each one's steps."""
    rng = np.random.default_rng(seed)
    steps = [np.where(rng.random(n) < 0.8, rng.choice(X, n), np.nan) for n in rng.integers(20, 40, 4)]
    steps = [np.r_[0.5, own] for own in steps]
    parts = [pd.DataFrame({"date": DAYS[i : i + len(own)], "who": f"p{i}", "x": own}) for i, own in enumerate(steps)]
    return pd.concat(parts).dropna().sample(frac=1, random_state=seed), steps


@pytest.mark.parametrize("seed", range(5))
def test_within_each_group(seed, tmp_path):
    frame, steps = panel(seed)
    totals = np.array([forward(own)[1] for own in steps])
    weights = 1 + frame.who.str[1].astype(int)
    model = known().fit(frame, groups="who", sample_weight=weights)
    assert model.log_likelihood_ == pytest.approx(totals @ [1, 2, 3, 4])
    model.save(tmp_path / "model.json")
    by_row = pd.Series(em.load(tmp_path / "model.json").score_samples(frame), frame.who)
    assert_allclose(by_row.groupby("who").sum(), totals)
    parts = [own.drop(columns="who") for _, own in frame.groupby("who")]
    assert known().fit(parts).log_likelihood_ == pytest.approx(totals.sum())
    assert known().fit(pd.concat(parts), lengths=list(map(len, parts))).log_likelihood_ == pytest.approx(totals.sum())


@pytest.mark.parametrize("where", ["csv", "parquet", "parquet index", "dask", "dask index"])
def test_streams(where, tmp_path, monkeypatch):
    monkeypatch.setattr("emkit.data.out_of_core.scan.CHUNK_CELLS", 40)
    frame, steps = panel(0)
    frame = frame.sort_values("who", kind="stable").reset_index(drop=True)
    stored = frame.set_index("date") if "index" in where else frame
    if "dask" in where:
        rows = dd.from_pandas(stored, npartitions=3, sort=False)
    else:
        path = tmp_path / f"rows.{where.split()[0]}"
        stored.to_csv(path, index=False) if where == "csv" else stored.to_parquet(path, row_group_size=30)
        rows = em.scan(path)
    model = known().fit(rows, groups="who")
    assert model.log_likelihood_ == pytest.approx(sum(forward(own)[1] for own in steps))
    held = known().fit(frame, groups="who")
    assert model.bic() == pytest.approx(held.bic())
    assert model.score(rows) == pytest.approx(held.score(frame))
    assert_allclose(np.asarray(model.filter(rows)), held.filter(frame))


def test_labels_starts_and_imputation_follow_the_rows():
    frame = scrambled()
    labels = np.where(np.arange(len(frame)) % 5 == 0, frame.x > 1.5, -1)
    in_order = np.full(N, -1)
    in_order[np.flatnonzero(SEEN)[SHUFFLE]] = labels
    expected = known().fit(GAPPY[:, None], labels=in_order)
    assert known().fit(frame, labels=labels).log_likelihood_ == pytest.approx(expected.log_likelihood_)
    started = em.HMM(2, start=(frame.x > 1.5).astype(int)).fit(frame)
    chosen = em.select(em.HMM(random_state=0), frame[["x"]], time=frame.date, n_components=[1, 2]).best_estimator_
    assert_allclose(started.transition_, em.HMM(2, random_state=0).fit(GAPPY[:, None]).transition_, atol=1e-4)
    assert chosen.log_likelihood_ == pytest.approx(started.log_likelihood_)
    holed = frame.assign(x=frame.x.mask(frame.index == 7))
    model = known().fit(frame)
    filled = model.impute(holed)
    assert filled.x[7] == pytest.approx(3 * model.predict_proba(holed)[7, 1])
    assert filled.drop(7).equals(frame.drop(7))


def test_new_rows_have_the_steps_of_the_fit(tmp_path):
    known().fit(scrambled()).save(tmp_path / "model.json")
    model = em.load(tmp_path / "model.json")
    weekly = pd.DataFrame({"date": DAYS[:15:7], "x": X[:15:7]})
    assert_allclose(model.filter(weekly), forward(np.where(np.arange(15) % 7, np.nan, X[:15]))[0][::7])
    with pytest.raises(em.InputError, match="steps are 1 day apart"):
        model.predict(weekly.assign(date=pd.date_range("2020-01-01", periods=3, freq="h")))


def test_rows_as_they_are(tmp_path):
    frame = scrambled()
    known().fit(frame, time=False).save(tmp_path / "model.json")
    assert em.load(tmp_path / "model.json").score_samples(frame).sum() == pytest.approx(forward(frame.x)[1])


def test_skipped_steps_need_no_covariates_or_trials():
    frame = scrambled().assign(u=RNG.normal(size=SEEN.sum()), n=4, s=RNG.integers(0, 5, SEEN.sum()))
    model = em.HMM(1, formula="x ~ u").fit(frame)
    assert_allclose(model.params_["coefficients"][0], np.polyfit(frame.u, frame.x, 1)[::-1])
    counts = em.HMM(1, {"s": em.families.Binomial("n")}).fit(frame)
    assert counts.log_likelihood_ == pytest.approx(stats.binom.logpmf(frame.s, 4, frame.s.mean() / 4).sum())


HOURS = pd.date_range("2020-01-01", periods=N, freq="h")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: pd.concat([frame, frame]), "both have 'date' at 2020-01-01.*groups="),
        (lambda frame: frame.assign(date=frame.date.mask(frame.index == 4)), "missing in row 4"),
        (lambda frame: frame.assign(paid=DAYS[: len(frame)]), "Name one of"),
        (lambda frame: frame.assign(date=frame.date.astype(str).mask(frame.index == 4, "soon")), "'soon'"),
        (lambda frame: frame[:9].assign(date=DAYS[:9].strftime("%d/%m/%Y")), "day or the month"),
        (lambda frame: scrambled(HOURS.delete(1).insert(1, HOURS[0] + pd.Timedelta("30min"))), "not clear which"),
        (lambda frame: scrambled(HOURS[:-1].append(pd.DatetimeIndex(["2220-01-01"]))), "the most from"),
    ],
)
def test_doubt_stops(change, message):
    with pytest.raises(em.InputError, match=message) as refusal:
        known().fit(change(scrambled()))
    assert "time=False" in str(refusal.value)


@pytest.mark.parametrize(
    ("model", "time", "message"),
    [
        (known(), "day", "names a column"),
        (known(), DAYS[:5], "a value for each of"),
        (known(), True, "must be a column's name"),
        (em.GaussianMixture(), "date", "model of sequences"),
    ],
)
def test_bad_arguments(model, time, message):
    with pytest.raises(em.InputError, match=message):
        model.fit(scrambled(), time=time)


@pytest.mark.parametrize(
    ("index", "following"),
    [
        (DAYS, ["2020-08-28", "2020-08-29", "2020-08-30"]),
        (pd.bdate_range(end="2021-01-07", periods=N), ["2021-01-08", "2021-01-11", "2021-01-12"]),
        (pd.date_range(end="2020-01-31", periods=N, freq="ME"), ["2020-02-29", "2020-03-31", "2020-04-30"]),
        (pd.period_range(end="2020Q3", periods=N, freq="Q"), ["2020Q4", "2021Q1", "2021Q2"]),
        (
            pd.date_range(end="2020-03-28", periods=N, tz="Europe/Berlin"),
            ["2020-03-29 00:00:00+01:00", "2020-03-30 00:00:00+02:00", "2020-03-31 00:00:00+02:00"],
        ),
        (pd.RangeIndex(1781, 1781 + N, name="year"), ["2021", "2022", "2023"]),
        (UNBROKEN["events"], ["1", "2", "3"]),
    ],
)
def test_forecasts_and_filters_show_dates(index, following):
    frame = pd.DataFrame({"x": X}, index)[::-1]
    model = known().fit(frame)
    assert model.filter(frame).index.equals(frame.index)
    assert type(model.predict_proba(frame)) is np.ndarray
    forecast = model.forecast(frame, 3)
    assert all(own.index.astype(str).tolist() == following for own in forecast)
    assert forecast.mean["x"].iloc[0] == pytest.approx(forward(X)[0][-1] @ TRANSITION @ [0, 3])


def test_rows_that_arrive_one_by_one():
    frame = pd.DataFrame({"x": X}, DAYS)[SEEN]
    online = known().fit(frame).online_filter()
    assert online.update(frame[:10]).index.equals(frame.index[:10])
    for date, row in frame[10:20].iterrows():
        assert_allclose(online.update(row), FILTERED[DAYS.get_loc(date)])
    for date, x in frame.x[20:].items():
        online.update({"date": str(date.date()), "x": x})
    assert online.log_likelihood == pytest.approx(LOG_LIKELIHOOD)
    assert online.forecast().states.index[0] == pd.Timestamp("2020-08-28")
    with pytest.raises(em.InputError, match="in order of time"):
        online.update(1.0, time=DAYS[5])


def test_plots_and_reports_show_dates(tmp_path):
    model = known().fit(scrambled())
    ax = model.plot(ax=Figure().subplots())
    shown = [text.get_text() for text in ax.get_xticklabels()]
    assert shown == DAYS[ax.get_xticks()].strftime("%Y-%m-%d").tolist()
    assert ax.get_xlabel() == "date"
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"from 2020-01-01 to 2020-08-27, with {N - SEEN.sum()} skipped steps" in page


def fitted(flags):
    return json.loads(run(f"fit {flags} --model hmm -k 2 --json").stdout)


@pytest.fixture
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return em.HMM(2, random_state=0).fit(GAPPY[:, None])


@pytest.mark.parametrize("form", ["csv", "day first", "steps", "parquet", "xlsx", "streamed", "empty rows"])
def test_the_command_reads_dates(form, expected):
    frame = scrambled(np.arange(N) * 0.5 if form == "steps" else DAYS).assign(who="a")
    name = f"rows.{form if form in ('parquet', 'xlsx') else 'csv'}"
    if form in ("parquet", "xlsx"):
        frame.set_index("date").to_parquet(name) if form == "parquet" else frame.to_excel(name, index=False)
    else:
        written = frame.reindex([0, -1, *frame.index[1:], -2]) if form == "empty rows" else frame
        written.to_csv(name, index=False, date_format="%d/%m/%Y" if form == "day first" else None)
    flags = {"steps": "--time Date", "streamed": "--stream --group who"}.get(form, "")
    found = fitted(f"{name} {flags} --save model.json --labels fitted.csv")
    assert found["log_likelihood"] == pytest.approx(expected.log_likelihood_)
    assert found["bic"] == pytest.approx(expected.bic())
    assert found["n_rows"] == len(frame)
    run(f"predict model.json {name} -o predicted.csv {'--stream' if form == 'streamed' else ''}")
    for output in ("fitted.csv", "predicted.csv"):
        assert_array_equal(pd.read_csv(output).state, expected.predict(GAPPY[:, None])[SEEN][SHUFFLE])


def test_the_command_can_take_rows_as_they_are(expected):
    frame = pd.DataFrame({"date": DAYS[0] + pd.to_timedelta(np.arange(N) % 7, "D"), "x": GAPPY})
    frame.to_csv("rows.csv", index=False)
    assert "--group" in run("fit rows.csv --model hmm -k 2", 2).stderr
    assert fitted("rows.csv --time none")["log_likelihood"] == pytest.approx(expected.log_likelihood_)
    assert "--time is for --model hmm" in run("fit rows.csv --time date", 2).stderr


@pytest.mark.parametrize("name", ["two.csv", "two.xlsx", "one.csv", "one.xlsx"])
def test_the_command_keeps_unobserved_steps(name, expected):
    frame = pd.DataFrame({"x": GAPPY} | ({"note": np.where(SEEN, "ok", None)} if "two" in name else {}))
    frame.to_csv(name, index=False) if name.endswith("csv") else frame.to_excel(name, index=False)
    found = fitted(f"{name} --save model.json")
    assert_allclose(found["params"]["transition"], expected.transition_, atol=1e-6)
    run(f"predict model.json {name} -o predicted.csv")
    assert_array_equal(pd.read_csv("predicted.csv").state, expected.predict(GAPPY[:, None]))


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("x\n1.5\n2\n\n3\n4\n", ""),
        *(("who,x\na,1.5\na,2\n,\na,3\nb,4\n", f"--group who {own}") for own in ("", "--stream")),
    ],
)
def test_an_empty_row_that_may_be_a_step(text, flags, tmp_path):
    (tmp_path / "rows.csv").write_text(text)
    assert "before data row 3, which may be a step" in run(f"fit {tmp_path}/rows.csv --model hmm {flags}", 2).stderr
