import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from oracles import quick

import emkit as em

inf = np.inf
numbers = st.floats(allow_nan=False, allow_infinity=False)


def ends(intervals):
    return np.c_[intervals.lower, intervals.upper].tolist()


def test_open_ends():
    intervals = em.Intervals([np.nan, 1, 2, None], [0, inf, 2, None])
    assert ends(intervals) == [[-inf, 0], [1, inf], [2, 2], [-inf, inf]]
    assert ends(intervals[1:3]) == [[1, inf], [2, 2]]
    assert ends(em.Intervals.right_censored([3, 4], [True, False])) == [[3, 3], [4, inf]]


@pytest.mark.parametrize("series", [pl.Series, lambda cells: pd.Series(cells, dtype="Float64")])
def test_a_null_is_an_open_end(series):
    assert ends(em.Intervals(series([None, 1.0]), series([2.0, None]))) == [[-inf, 2], [1, inf]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: em.Intervals([0, 3], [1, 2]), "row 1"),
        (lambda: em.Intervals([0, inf], [1, inf]), "row 1"),
        (lambda: em.Intervals([0, 1], [1, 2, 3]), "same shape"),
        (lambda: em.Intervals([[0], [1]], [1, 2]), "same shape"),
        (lambda: em.Intervals(["a"], [1]), "numbers"),
        (lambda: em.Intervals(0, 1), "a column"),
        (lambda: em.Intervals.parse(["1", "<LOD"]), "Row 1 holds '<LOD'"),
        (lambda: em.Intervals.parse(["1", "(3, 2]"]), "Row 1"),
        (lambda: em.Intervals.parse(["1", "<0,6"]), "Row 1"),
        (lambda: em.Intervals.parse("<1"), "one column"),
        (lambda: em.Intervals.right_censored([1, 2], [1, 2]), "row 1"),
        (lambda: em.Intervals.right_censored([1, 2], [1, 0, 1]), "events"),
        (lambda: em.Intervals.right_censored([1, 2], pd.array([True, None])), "row 1"),
    ],
)
def test_errors(make, message):
    with pytest.raises(em.InputError, match=message):
        make()


def test_parse():
    cells = [" < 0.6", "≥5e2", "<=-1", "(1, 2]", "[-inf, 3)", 4, "4.5", pd.Interval(1, 3), "", "NA", None, pd.NA]
    expected = [[-inf, 0.6], [500, inf], [-inf, -1], [1, 2], [-inf, 3], [4, 4], [4.5, 4.5], [1, 3]]
    assert ends(em.Intervals.parse(cells)) == expected + [[-inf, inf]] * 4


@quick
@given(numbers, numbers)
def test_parse_keeps_every_digit(a, b):
    a, b = sorted([a, b])
    assert ends(em.Intervals.parse([f"<{a}", f">{b}", f"({a}, {b}]", str(a)])) == [[-inf, a], [b, inf], [a, b], [a, a]]


@settings(quick, max_examples=300)
@given(st.text("<>=≤([]), .-+e019infa_") | st.text() | st.floats() | st.integers() | st.binary())
def test_any_cell_is_an_interval_or_an_error_that_names_its_row(cell):
    try:
        intervals = em.Intervals.parse([1.5, cell])
    except em.InputError as error:
        outcome = "row 1" in str(error).lower()
    else:
        outcome = intervals.lower[1] <= intervals.upper[1]
    assert outcome


def test_every_way_to_pass_intervals_gives_one_fit():
    texts = ["<1", "1.5", "(2, 3]", ">4", "2.5", None, "3.5"]
    intervals = em.Intervals.parse(texts)
    closed = pd.arrays.IntervalArray.from_arrays(intervals.lower, intervals.upper, closed="both")
    ways = [
        *({"x": intervals}, pd.DataFrame(index=range(7)).assign(x=intervals), pd.DataFrame({"x": closed})),
        *({"x": texts}, pd.DataFrame({"x": texts}), pl.DataFrame({"x": texts}), [[text] for text in texts]),
    ]
    expected = em.Mixture().fit(intervals).means_
    for X in ways:
        assert_array_equal(em.Mixture().fit(X).means_, expected)
        assert_array_equal(em.GaussianMixture().fit(X).means_, expected)
