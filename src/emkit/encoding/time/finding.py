"""Which columns, or which index, may say when each row was observed."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from emkit.data import Table, fields
from emkit.data.cells.reading import library_of
from emkit.data.containers import column_of, columns_of
from emkit.data.rows import spaced_positions
from emkit.encoding.time.calendar import Calendar
from emkit.encoding.time.times import Times, as_arrow, read_times
from emkit.errors import InputError
lazy from emkit.data.files import TableFile
lazy from emkit.data.files.roles import DATE, kind_of_numbers

_GLANCE = 100
_TEMPORAL_TYPE = re.compile(r"(date|time|period|duration)", re.IGNORECASE)  # In pandas, Polars and Arrow.


@dataclass(frozen=True)
class Timing:
    """What a fit keeps of its times, so that later data have the same steps."""

    column: str | None = None
    calendar: Calendar | None = None
    as_given: bool = False
    """Whether dates are to be ignored."""
    continuous: bool = False
    """Whether rows may be any time apart. There are then no steps, and none is skipped."""
    in_days: bool | None = None
    """In continuous time, once there has been a fit: whether its rates are per day, or per unit of some numbers."""
    seasonal: bool = False
    """Whether the model counts steps to tell the season, which a holiday must then not shift."""

    @classmethod
    def restored(cls, saved: Mapping[str, Any] | None) -> Self:
        if saved is None:
            return cls()
        column = None if saved["column"] is None else fields.text(saved["column"], "the column of times")
        calendar = None if saved["calendar"] is None else Calendar.restored(saved["calendar"])
        in_days = None if saved.get("in_days") is None else bool(saved["in_days"])
        seasonal = bool(saved.get("seasonal"))
        return cls(column, calendar, bool(saved["as_given"]), bool(saved.get("continuous")), in_days, seasonal)

    def require_same_unit(self, times: Times) -> None:
        if self.in_days in (None, times.in_days):
            return
        found = f"{times} holds {times[:1].labels()[0]}"
        if self.in_days:
            raise InputError(
                f"The model was fitted on dates or durations, so its rates are per day, but {found}, a number of no "
                "known unit. Give the times as dates or durations."
            )
        raise InputError(
            f"The model was fitted on times that are numbers, so its rates are per unit of those, but {found}, which "
            "reads as a date or a duration. Give the times as numbers in the unit of the fit."
        )


@dataclass(frozen=True)
class TimeSource:
    """The argument `time`, resolved against the data."""

    columns: Mapping[str | None, Any]
    """The cells of each that may be the times. None is the key of an index or an array that has no name."""
    stated: Collection[str | None] = ()
    """The one that is known to be the times, if any is."""
    timing: Timing = Timing()
    """That of the fit, for later data."""

    @classmethod
    def among(cls, found: Mapping[str | None, Any], time: Any, timing: Timing) -> Self:
        """`found` has the dates that the data show, and the column that `time` or the fit names."""
        if time is False or (time is None and timing.as_given):
            return cls(found, timing=Timing(as_given=True, seasonal=timing.seasonal))
        timing = replace(timing, as_given=False)
        if time is None or isinstance(time, str):
            return cls(found, [name for name in found if name and name == (time or timing.column)], timing)
        if time is True or np.ndim(time) != 1:
            raise InputError(f"time must be a column's name, a value for each row, or False, but is {time!r:.60}.")
        return cls({**found, None: time}, [None], timing)


def time_source(parts: Sequence[Any], time: Any, groups: Any, timing: Timing, measured: Collection[str]) -> TimeSource:
    """For one table, or a list of sequences. Columns that a fit has `measured` are not looked at."""
    if isinstance(time, TimeSource):
        kept = replace(time.timing, continuous=timing.continuous, in_days=timing.in_days, seasonal=timing.seasonal)
        return replace(time, timing=kept)
    name = time if isinstance(time, str) else timing.column
    passed_over = {*measured, *([groups] if isinstance(groups, str) else [])}
    found = [dates_in(parts[0], name, passed_over)]
    found += [dates_in(part, name, passed_over) if found[0] else {} for part in parts[1:]]
    for own, part in zip(found, parts, strict=True):
        if isinstance(time, str) and time not in own:
            names = columns_of(part)
            raise InputError(f"time={time!r} names a column, but the data have {names or 'no column names'}.")
    common = [name for name in found[0] if all(name in own for own in found)]
    columns = found[0] if len(parts) == 1 else {name: _joined([own[name] for own in found], name) for name in common}
    return TimeSource.among(columns, time, timing)


def dates_in(X: Any, named: str | None, passed_over: Collection[str]) -> dict[str | None, Any]:
    """The levels of a pandas index and the columns that hold dates, and the one that is `named` whatever it holds."""
    found: dict[str | None, Any] = {}
    if library_of(X) == "xarray" and X.ndim in (1, 2):
        X = X.to_pandas()
    if (
        library_of(X) == "pandas"
        and hasattr(X, "index")
        and (named or type(X.index).__name__ != "RangeIndex" or X.index.name)
    ):
        for level in map(X.index.get_level_values, range(X.index.nlevels)):
            name = level.name if isinstance(level.name, str) else None
            if name not in passed_over and ((named and name == named) or _holds_dates(level, name)):
                found[name] = level
    for name in (name for name in columns_of(X) if isinstance(name, str)):
        if name == named:
            found[name] = column_of(X, name)
        elif not (isinstance(X, Table) or name in passed_over) and _holds_dates(cells := column_of(X, name), name):
            found[name] = cells
    return found


def dates_in_file(file: TableFile, named: str | None, passed_over: Collection[str | None]) -> list[str]:
    dates = [name for name, reason in file.reasons.items() if reason in ("dates", "dates or times")]
    index = [name for name in file.stored.index_names() if _holds_dates(file.columns(file.head, [name])[0], name)]
    return [name for name in file.names if name == named or (name in dates + index and name not in passed_over)]


def _holds_dates(cells: Any, name: object) -> bool:
    """By the rule that leaves them out of the measurements."""
    if _TEMPORAL_TYPE.match(str(getattr(cells, "dtype", None) or getattr(cells, "type", ""))):
        return True
    if np.ndim(cells) != 1 if isinstance(cells, np.ndarray) else not hasattr(cells, "__getitem__"):
        return False
    glance = _glance(cells)
    if glance and all(isinstance(cell, int | float) for cell in glance):
        if min(glance) <= 1000:
            return False
        return kind_of_numbers(str(name), np.array(glance, float), len(cells)) == "dates"
    if not all(isinstance(cell, str) for cell in glance):
        return all(_TEMPORAL_TYPE.match(type(cell).__name__) for cell in glance)
    return 2 * sum(bool(DATE.fullmatch(cell.strip())) for cell in glance) > len(glance)


def _glance(cells: Any) -> list[Any]:
    """Some cells from all over a column, without the empty ones."""
    at = spaced_positions(len(cells), _GLANCE)
    if isinstance(cells, list | tuple | range):
        some = [cells[row] for row in at]
    elif library_of(cells) == "pyarrow":
        some = cells.take(at).to_pylist()
    elif library_of(cells) in ("pandas", "polars", "numpy"):
        some = list(cells.take(at).tolist() if library_of(cells) != "polars" else cells.gather(at))
    else:
        return []
    some = [cell.item() if isinstance(cell, np.number) else cell for cell in some]
    return [cell for cell in some if type(cell).__name__ not in ("NoneType", "NAType") and cell == cell and cell != ""]


def _joined(parts: Sequence[Any], name: str | None) -> Any:
    """Text is joined before it is read, since one sequence may not show whether the day comes first."""
    if all(isinstance(cell, str) for cell in _glance(parts[0])):
        return [text for part in parts for text in as_arrow(part, name).to_pylist()]
    times: list[Times] = [read_times(part, name) for part in parts]
    if len({own.values.dtype.kind in "mM" and own.values.dtype.kind for own in times}) > 1:
        raise InputError(f"The sequences must all have dates, or all numbers, for {times[0]}.")
    return replace(times[0], values=np.concatenate([own.values for own in times]))
