"""Results that show their times."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array
from emkit.data import Table, columns_of
from emkit.data.cells.reading import library_of
from emkit.encoding.arrangement import Sequenced
from emkit.encoding.time.calendar import Calendar
from emkit.encoding.time.times import Times


def framed(values: Any, index: pd.Index, columns: Sequence[Any] | None) -> pd.DataFrame:
    return values.set_axis(index) if isinstance(values, pd.DataFrame) else pd.DataFrame(values, index, columns)


def by_row(values: Array, sequenced: Sequenced, X: Any, columns: Sequence[Any]) -> Any:
    """In the order of X: an array, or a frame if its rows have times. A stream's chunks get arrays."""
    values = sequenced.restored(values)
    if (times := sequenced.times) is None or isinstance(X, Table):
        return values
    if library_of(X) == "pandas" and times.name not in columns_of(X) and not hasattr(X.index, "step"):
        return framed(values, X.index, columns)
    return framed(values, replace(times, values=sequenced.restored(times.values)).index(), columns)


def index_ahead(last: Times, calendar: Calendar | None, horizon: int) -> pd.Index:
    """The times to come or, if those cannot be told, the number of steps ahead."""
    with suppress(OverflowError, ValueError):  # Past the last date that pandas has.
        if calendar is not None and (times := calendar.after(last, horizon)) is not None:
            return times.index()
    return pd.RangeIndex(1, horizon + 1, name="steps ahead")


def ticks(sequenced: Sequenced, steps: Array) -> tuple[Array, list[str], str]:
    """For a plot: the steps, each moved back to a row that was given, their times, and what those are called."""
    assert sequenced.times is not None
    if sequenced.skipped is not None:
        given = np.flatnonzero(~sequenced.skipped)
        steps = np.unique(given[np.searchsorted(given, steps, "right") - 1])
    return steps, sequenced.times[steps].labels(), sequenced.times.name or "time"
