"""A time for each row, from dates, durations or numbers in any container, or from their text."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy from pandas.tseries.api import guess_datetime_format

from emkit.arrays import Array
from emkit.data.cells.missing import SPELLINGS
from emkit.data.cells.reading import cells_of, library_of
from emkit.errors import InputError
lazy from emkit.data.cells import arrow

AS_GIVEN = "To take the rows in the order given, one step each, give time=False or --time none."
CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
_NUMBER = r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?"
_FURTHER_FORMATS = ("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%b-%y", "%b %y")


@dataclass(frozen=True)
class Times:
    values: Array
    """Numbers, durations or dates. Dates that have a `zone` are in UTC."""
    name: str | None = None
    zone: Any = None
    period: Any = None
    """The frequency of pandas periods, which are held by their starts."""

    def __getitem__(self, which: slice | Array) -> Self:
        return replace(self, values=self.values[which])

    def __str__(self) -> str:
        return "the time" if self.name is None else repr(self.name)

    @property
    def are_dates(self) -> bool:
        return self.values.dtype.kind == "M"

    @property
    def in_days(self) -> bool:
        """Whether they are dates or durations, whose differences count in days."""
        return self.values.dtype.kind in "mM"

    @property
    def missing(self) -> Array:
        return np.isnan(self.values)

    @property
    def local(self) -> Array:
        """As a clock on the wall shows them."""
        return self.values if self.zone is None else self.index().tz_localize(None).to_numpy()

    def are_like(self, others: Times) -> bool:
        """Whether both are dates, or durations, or numbers."""
        return (self.in_days, self.are_dates) == (others.in_days, others.are_dates)

    def later(self, amounts: Array) -> Self:
        """The times that are so much after the last. Dates count in days."""
        if self.in_days:
            amounts = np.round(amounts * 86_400e6).astype("m8[us]")
        return replace(self, values=self.values[-1] + amounts, period=None)

    def index(self) -> pd.Index:
        index: Any = pd.Index(self.values, name=self.name)
        if self.zone is not None:
            return index.tz_localize("UTC").tz_convert(self.zone)
        return index if self.period is None else index.to_period(self.period)

    def labels(self) -> list[str]:
        """As short as all of them allow."""
        if self.period is not None or self.values.dtype.kind == "m":
            return list(map(str, self.index()))
        if not self.are_dates:
            return [f"{value:.15g}" for value in self.values]
        local = self.local
        unit = next(unit for unit in ("D", "m", "s", "ms", "us", "ns") if (local == local.astype(f"M8[{unit}]")).all())
        return [str(value).replace("T", " ") for value in local.astype(f"M8[{unit}]")]


def in_units(differences: Array) -> Array:
    """Of times, as numbers. Dates count in days."""
    return differences / (np.timedelta64(1, "D") if differences.dtype.kind == "m" else 1)


def read_times(cells: Any, name: str | None) -> Times:
    if isinstance(cells, Times):
        return cells
    dtype = getattr(cells, "dtype", None)
    if str(dtype).startswith("period") or type(next(iter(cells[:1]), None)).__name__ == "Period":
        periods = pd.PeriodIndex(cells)
        return Times(periods.to_timestamp().to_numpy(), name, period=periods.freq)
    if isinstance(dtype, np.dtype) and dtype.kind in "fiumM":
        return _from_array(cells_of(cells), name)
    return _from_arrow(as_arrow(cells, name), name)


def as_arrow(cells: Any, name: str | None) -> Any:
    try:
        if library_of(cells) == "polars":
            cells = cells.to_arrow()
        elif library_of(cells) != "pyarrow":
            cells = pa.array(cells, from_pandas=True)
    except pa.ArrowException, TypeError, OverflowError:
        raise InputError(f"{_subject(name)} must hold dates or numbers, all of one kind. {AS_GIVEN}") from None
    return arrow.decoded(cells)


def _subject(name: str | None) -> str:
    return "time" if name is None else f"Column {name!r}, which sets the order of the rows,"


def _from_array(values: Array, name: str | None) -> Times:
    if values.dtype.kind in "mM":
        is_coarse = np.datetime_data(values.dtype)[0] in ("Y", "M", "W", "D", "h", "m")
        return Times(values.astype(f"{values.dtype.kind}8[s]") if is_coarse else values, name)
    values = np.where(np.isinf(values), np.nan, values) if values.dtype.kind == "f" else values.astype(np.int64)
    dates = _compact_dates(values)
    return Times(values if dates is None else dates, name)


def _compact_dates(numbers: Array) -> Array | None:
    """From 20240131 or 202401, if every number reads so."""
    known = ~np.isnan(numbers)
    if not (known.any() and 1900_00 < numbers[known.argmax()] < 2101_00_00) or (numbers[known] % 1).any():
        return None
    whole = numbers[known].astype(np.int64)
    year, rest = np.divmod(whole if whole[0] > 2101_00 else 100 * whole + 1, 1_00_00)
    month, day = np.divmod(rest, 100)
    if not ((year >= 1900) & (year <= 2100) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all():
        return None
    dates = np.full(len(numbers), "NaT", "M8[s]")
    dates[known] = (12 * (year - 1970) + month - 1).astype("M8[M]").astype("M8[D]") + (day - 1).astype("m8[D]")
    return dates


def _from_arrow(column: Any, name: str | None) -> Times:
    if arrow.holds_text(column):
        return _from_text(column, name)
    if pa.types.is_time(column.type):
        return _from_text(arrow.to_text(column), name)
    if pa.types.is_integer(column.type) and not column.null_count:
        return _from_array(arrow.to_integers(column), name)
    if arrow.holds_numbers(column) or pa.types.is_null(column.type):
        return _from_array(arrow.to_floats(column), name)
    column = column.cast(pa.timestamp("s"), safe=False) if pa.types.is_date(column.type) else column
    is_date = pa.types.is_timestamp(column.type)
    if not (is_date or pa.types.is_duration(column.type)):
        raise InputError(f"{_subject(name)} must hold dates or numbers, but holds {column.type}.")
    values = arrow.to_integers(column).view(f"{'M' if is_date else 'm'}8[{column.type.unit}]")
    values[arrow.to_mask(column.is_null())] = "NaT"
    return Times(values, name, column.type.tz if is_date else None)


def _from_text(column: Any, name: str | None) -> Times:
    with suppress(pa.ArrowInvalid):  # ISO 8601 with nothing missing needs no pandas, and is much the fastest.
        return _from_arrow(column.cast(pa.timestamp("us")), name)
    codes, distinct = arrow.factorize(pc.utf8_trim_whitespace(column))
    is_known = np.array([text not in (*SPELLINGS, "NaT") for text in distinct], bool)
    found = _parsed([text for text, known in zip(distinct, is_known, strict=True) if known], name)
    if is_known.all() and not column.null_count:
        return found[codes]
    gap = np.array([np.nan]) if found.values.dtype.kind in "fi" else np.array(["NaT"], found.values.dtype)
    at = np.r_[np.where(is_known, is_known.cumsum() - 1, -1), -1]
    return replace(found, values=np.r_[found.values, gap])[at[codes]]


def _parsed(texts: list[str], name: str | None) -> Times:
    column = arrow.from_texts(texts)
    if arrow.matches(column, r"-?\d{1,18}").all():
        return _from_array(np.array(texts, np.int64), name)
    if arrow.matches(column, _NUMBER).all():
        return _from_array(np.array([text.replace(",", ".") for text in texts], float), name)
    if arrow.matches(column, CLOCK).all():
        return Times(pd.to_timedelta([text + ":00" * (2 - text.count(":")) for text in texts]).to_numpy(), name)
    if arrow.matches(column, r"\d{4}[- ]?Q[1-4]").all():
        return read_times(pd.PeriodIndex([text.replace(" ", "") for text in texts], freq="Q"), name)
    readings = list(_readings(texts))
    whole = [dates for dates in readings if not np.isnat(dates).any()]
    if not whole:
        odd = texts[int(np.isnat(min(readings, key=lambda dates: np.isnat(dates).sum())).argmax())]
        raise InputError(f"{_subject(name)} holds {odd!r}, which is no date like the others. {AS_GIVEN}")
    if any((dates != whole[0]).any() for dates in whole) and not (whole := list(filter(_are_monthly, whole))):
        raise InputError(
            f"{_subject(name)} holds dates such as {texts[-1]!r}, in which either the day or the month may come first. "
            f"Write them as 2024-01-31. {AS_GIVEN}"
        )
    return Times(whole[0], name)


def _readings(texts: list[str]) -> Iterator[Array]:
    """Under each format that the first text may have, with NaT where that fails."""
    with warnings.catch_warnings(action="ignore"):  # That it had to put the day where it was told not to.
        guesses = {guess_datetime_format(texts[0], dayfirst=dayfirst) for dayfirst in (False, True)}
    formats = sorted(own for own in guesses if own and not (own.startswith("%Y") and own[3:5] == "%d"))
    if texts[0][:4].isdecimal() and texts[0][4:5] == "-":
        formats = ["ISO8601"]
    for own in formats or _FURTHER_FORMATS:
        yield pd.to_datetime(texts, format=own, errors="coerce", utc=True).tz_localize(None).to_numpy()


def _are_monthly(dates: Array) -> bool:
    """On one day of the month, in several years. The other reading is then a few days of each January."""
    days = dates.astype("M8[D]") - dates.astype("M8[M]")
    return bool((days == days[0]).all() and np.ptp(dates.astype("M8[Y]")))
