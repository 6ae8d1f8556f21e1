"""Whatever Intervals.parse is given, the outcome is intervals or an InputError."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import emkit as em
from emkit.data.intervals import Cell

PIECES = [*"<>≤≥=[](), .-+eE019_\N{MINUS SIGN}\N{ARABIC-INDIC DIGIT THREE}\0", "inf", "nan", "1e999", "NA", "9" * 300]
CELLS = st.one_of(
    st.lists(st.sampled_from(PIECES), max_size=7).map("".join),
    st.text(max_size=5),
    st.binary(max_size=3),
    st.floats(),
    st.integers(),
    st.complex_numbers(),
    st.decimals(),
    st.dates(),
    st.none(),
    st.builds(Cell, st.floats() | st.none(), st.floats() | st.text(max_size=1)),
)
ANYTHING = st.recursive(CELLS, lambda own: st.lists(own, max_size=3), max_leaves=5)
QUICK = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@QUICK
@given(st.lists(CELLS, max_size=2) | ANYTHING)
@example([10**400])
@example([np.zeros((2, 2)), np.zeros((2, 3))])
@example([np.zeros(1), np.zeros(2)])
@example([np.complex128(1j)])
@example(["<" + "1" * 10**6 + "x"])
def test_intervals_or_a_refusal(cells):
    try:
        parsed = em.Intervals.parse(cells)
    except em.InputError:
        return
    assert parsed.shape == (len(cells),)
    assert ((parsed.lower <= parsed.upper) & (parsed.lower < np.inf) & (parsed.upper > -np.inf)).all()


@QUICK
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2).map(sorted))
def test_what_is_written_is_read(ends):
    low, high = ends
    parsed = em.Intervals.parse([f"({low!r}, {high!r}]", f"<{high!r}", f" >= {low!r}", repr(low)])
    assert (parsed.lower.tolist(), parsed.upper.tolist()) == ([low, -np.inf, low, low], [high, high, np.inf, low])


def test_an_integer_too_long_to_print():
    with pytest.raises(em.InputError, match="Row 0 holds a huge integer"):
        em.Intervals.parse([10**5000])
