"""The ways of marking sequences all mean the same."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hmm_series import INTERLEAVED, LENGTHS, SERIES, VALUES, by_hand, hmm
from numpy.testing import assert_allclose, assert_array_equal

import emkit as em

CUTS = np.cumsum(LENGTHS)[:-1]
PARTS = np.split(VALUES, CUTS)
FRAMES = [part[["x"]] for _, part in SERIES.groupby("id", sort=False)]
WAYS = {
    "lengths": (VALUES, {"lengths": LENGTHS}),
    "arrays": (PARTS, {}),
    "flat arrays": ([part[:, 0] for part in PARTS], {}),
    "lists with None": ([[None if np.isnan(x) else x for x in part[:, 0]] for part in PARTS], {}),
    "masked arrays": ([np.ma.array(np.nan_to_num(part, nan=99), mask=np.isnan(part)) for part in PARTS], {}),
    "frames": (FRAMES, {}),
    "series": ([frame.x for frame in FRAMES], {}),
    "dicts": ([frame.to_dict("list") for frame in FRAMES], {}),
    "pandas": (SERIES, {"groups": "id"}),
    "interleaved": (INTERLEAVED, {"groups": "id"}),
    "polars": (pl.DataFrame(INTERLEAVED.to_dict("list")), {"groups": "id"}),
    "dict": (INTERLEAVED.to_dict("list"), {"groups": "id"}),
    "categories": (SERIES.astype({"id": "category"}), {"groups": "id"}),
    "text": (VALUES, {"groups": np.repeat(["1", "01", "1.0"], LENGTHS).tolist()}),
    "long integers": (VALUES, {"groups": np.repeat(2**60 + np.arange(3), LENGTHS)}),
    "days": (SERIES.assign(id=pd.date_range("2020", periods=3).repeat(LENGTHS)), {"groups": "id"}),
}


@pytest.fixture(scope="module")
def model():
    return hmm().fit(SERIES, groups="id")


@pytest.mark.parametrize("way", WAYS)
def test_every_way_gives_one_fit(way, model):
    X, given = WAYS[way]
    before = repr(X)
    fitted = hmm().fit(X, **given)
    assert_allclose(fitted.log_likelihood_, model.log_likelihood_, atol=1e-6)
    assert_allclose(fitted.log_likelihood_, sum(by_hand(fitted, part, fitted.initial_)[1] for part in PARTS))
    fitted.impute(X, **given)
    assert repr(X) == before


@pytest.mark.parametrize("call", ["predict", "predict_proba", "filter", "score_samples"])
def test_results_come_in_the_order_of_the_rows(call, model):
    each = np.concatenate([getattr(model, call)(part) for part in PARTS])
    assert_allclose(getattr(model, call)(INTERLEAVED), each[INTERLEAVED.index], atol=1e-12)


def test_a_weight_repeats_a_sequence():
    weighted = hmm().fit(INTERLEAVED, groups="id", sample_weight=[1, 2, 1])
    assert_allclose(weighted.log_likelihood_, hmm().fit([*PARTS, PARTS[1]]).log_likelihood_, atol=1e-5)


@pytest.mark.filterwarnings("ignore::emkit.DataWarning")
@pytest.mark.parametrize("as_list", [False, True])
def test_auto_takes_dates_for_the_order(as_list, model):
    dated = SERIES.assign(day=pd.date_range("2020", periods=len(SERIES)))
    X = [part.drop(columns="id") for _, part in dated.groupby("id", sort=False)] if as_list else dated
    fitted = hmm(family="auto").fit(X, groups=None if as_list else "id")
    assert "day" not in fitted.family_
    assert_array_equal(fitted.predict(X), model.predict(SERIES))


def test_a_list_keeps_its_intervals():
    lower, upper = np.floor(np.nan_to_num(VALUES)), np.floor(np.nan_to_num(VALUES)) + 1
    parts = [em.Intervals(*ends) for ends in zip(np.split(lower, CUTS), np.split(upper, CUTS), strict=True)]
    fitted = hmm().fit(em.Intervals(lower, upper), lengths=LENGTHS)
    assert_allclose(fitted.score(parts) * len(lower), fitted.log_likelihood_)


@pytest.mark.parametrize(
    ("X", "given", "message"),
    [
        (VALUES, {"y": LENGTHS}, "lengths=..."),
        (VALUES, {"lengths": [60, 60]}, "add up to 120, but the data have 180"),
        (VALUES, {"lengths": [180, 0]}, "at least 1"),
        (VALUES, {"lengths": LENGTHS, "groups": SERIES.id}, "not both"),
        (VALUES, {"groups": "id"}, "no column names"),
        (VALUES, {"groups": [1, 2]}, "each of 180 rows"),
        (SERIES, {"groups": "unit"}, "groups='unit'.*not among"),
        (SERIES.assign(id=SERIES.id.mask(SERIES.index == 7)), {"groups": "id"}, "row 7 is missing"),
        (SERIES, {"groups": "id", "sample_weight": np.arange(1, 181)}, "changes within one at row 1"),
        (PARTS, {"lengths": LENGTHS}, "neither lengths nor groups"),
        ([VALUES, VALUES[:0]], {}, "sequence 1: The data are empty"),
        ([VALUES, np.ones((4, 2))], {}, "Sequence 1 has the columns"),
        ([VALUES[:90, 0], VALUES[90:, 0]], {}, "could be rows or sequences"),
    ],
)
def test_mistakes_are_named(X, given, message):
    with pytest.raises(em.InputError, match=message):
        hmm().fit(X, **given)


@pytest.mark.parametrize("call", ["predict", "predict_proba", "filter", "score_samples"])
def test_calls_refuse_lengths_by_position(call):
    model = em.HMM(2, random_state=0).fit(VALUES, lengths=LENGTHS)
    with pytest.raises(em.InputError, match=r"lengths=\.\.\."):
        getattr(model, call)(VALUES, LENGTHS)


def test_a_label_that_is_ruled_out_is_named_by_its_own_row():
    model = em.HMM(2, start={"transition": [[0.5, 0.5], [0, 1]]})
    X, groups = np.arange(8.0)[:, None] ** 2, list("abababab")
    with pytest.raises(em.InputError, match="state 0 at row 4"):
        model.fit(X, groups=groups, labels=[0, 0, 1, 0, 0, 1, 1, 1])


def test_a_stationary_start_needs_states_that_recur():
    with pytest.raises(em.InputError, match="leaves state 0 for good"):
        em.HMM(2, start={"transition": [[0.5, 0.5], [0, 1]]}, initial="stationary").fit(VALUES)
