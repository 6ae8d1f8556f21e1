"""The times of the covariates that a forecast is given."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import emkit as em

pytestmark = pytest.mark.filterwarnings("ignore::emkit.FitWarning")

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"month": pd.date_range("2000-01-01", periods=64, freq="MS"), "x": RNG.normal(size=64)})
DATA["y"] = 2 * DATA.x + RNG.normal(size=64)
MODELS = {
    "hmm": em.HMM(2, formula="y ~ x", n_init=1, max_iter=3, random_state=0),
    "state space": em.StructuralSeries(formula="y ~ x", max_iter=3),
}
FORMS = {
    "column": lambda frame: frame,
    "index": lambda frame: frame.set_index("month"),
    "unnamed index": lambda frame: frame.set_index("month").rename_axis(None),
    "text": lambda frame: frame.assign(month=frame.month.astype(str)),
    "polars": pl.from_pandas,
}


@cache
def fitted(name):
    return MODELS[name].fit(DATA)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("name", MODELS)
def test_the_rows_are_put_in_order_and_must_be_the_next_steps(name, form):
    model = fitted(name)
    past = form(DATA[:60])
    expected = model.forecast(past, given={"x": DATA.x[60:].to_numpy()}).mean
    found = model.forecast(past, given=form(DATA.iloc[[62, 60, 63, 61]])).mean
    assert_allclose(found, expected)
    assert list(found.index) == list(DATA.month[60:])
    for rows, message in {
        (62, 63): "row 0 is for 2005-03-01, but the step after 2004-12-01 is 2005-01-01",
        (63, 60): "row 0 is for 2005-04-01, but the step after 2005-01-01 is 2005-02-01",
        (60, 59): "row 1 is for 2004-12-01, but the step after 2004-12-01 is 2005-01-01",
        (60, 60): "row 0 and row 1 both have",
    }.items():
        with pytest.raises(em.InputError, match=f"In given=.*{message}"):
            model.forecast(past, given=form(DATA.iloc[list(rows)].reset_index(drop=True)))


@pytest.mark.parametrize("name", MODELS)
def test_other_dates_and_time_false_leave_the_order_as_given(name):
    model = fitted(name)
    late = DATA[:61:-1]
    expected = model.forecast(DATA[:60], given={"x": late.x.to_numpy()}).mean
    assert_allclose(model.forecast(DATA[:60], given=late.rename(columns={"month": "ordered"})).mean, expected)
    assert_allclose(model.forecast(DATA[:60], given=late, time=False).mean, expected)


def test_a_holiday_is_no_step():
    days = DATA.assign(month=pd.bdate_range("2024-01-01", periods=65).delete(61))
    forecast = em.StructuralSeries(formula="y ~ x", max_iter=3).fit(days).forecast(days[:60], given=days[60:])
    assert list(forecast.mean.index) == list(days.month[60:])


def test_in_continuous_time_the_forecast_is_for_the_given_times():
    visits = DATA.drop(columns="month").assign(t=np.arange(64) / 2)
    model = em.HMM(2, continuous_time=True, transition_formula="~ x", n_init=1, max_iter=2, random_state=0)
    model.fit(visits, time="t")
    given = {"x": [1, 0], "t": [41.5, 31.75]}
    expected = model.forecast(visits, [0.25, 10], given={"x": [0, 1]}).states
    for horizon in (None, 2, [0.25, 10]):
        pd.testing.assert_frame_equal(model.forecast(visits, horizon, given=given).states, expected)
    with pytest.raises(em.InputError, match="10 after the last row, but horizon has 9"):
        model.forecast(visits, [0.25, 9], given=given)
    with pytest.raises(em.InputError, match=r"row 1 is for 31, but it should come next after 31\.5"):
        model.forecast(visits, given=given | {"t": [40, 31]})
