"""How many steps lie between one row of a sequence and the next."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array
from emkit.data import fields
from emkit.encoding.time.times import AS_GIVEN, Times
from emkit.errors import InputError
from emkit.wording import counted

Unit = Literal["number", "second", "month"]
_DAY = 86_400
_ONE_DAY = np.timedelta64(1, "D")
_ONE_MONTH = np.timedelta64(1, "M")
_JITTER = 0.25  # Of a step. It covers summer time, a logger's drift, and a weekly figure that a holiday moves.
_LONGEST_CLOSURE = 14 * _DAY
_SPANS = {"week": 7 * _DAY, "day": _DAY, "hour": 3600, "minute": 60}


@dataclass(frozen=True)
class Calendar:
    """With a `step` of 0 the times are irregular, or have opening hours, and each row is one step."""

    unit: Unit
    step: float = 0.0
    weekdays: str = ""
    """For trading days: which days from Monday on are open, as in "1111100". A closed day is no step."""
    holidays_are_steps: bool = False
    """Whether every open day that is skipped is a gap, as a season needs. Otherwise only a long closure is."""

    @classmethod
    def of(cls, times: Times, follows: Array, seasonal: bool = False) -> Self:
        """From times that rise within each sequence. `follows` marks the rows that are not the first of one."""
        unit = _unit(times, follows)
        lengths = _intervals(times, unit)[follows]
        typical = float(np.quantile(lengths, 0.5, method="lower"))
        is_skip = lengths > 1.5 * typical
        if is_skip.any() and unit != "month" and _closes(times, follows, is_skip, typical):
            is_daily = times.are_dates and abs(typical / _DAY - 1) < _JITTER
            return cls(unit, _DAY, _open_weekdays(times, seasonal), seasonal) if is_daily else cls(unit)
        shortest = lengths[lengths < (1 + _JITTER) * lengths.min()]
        is_common = len(shortest) >= max(2, 0.15 * len(lengths))
        for step in [float(np.quantile(shortest, 0.5, method="lower"))] * is_common + [typical]:
            if not _off_the_grid(lengths / step).any():
                return cls(unit, step if unit == "month" else _refined(lengths, step))
        if not is_skip.any() or _off_the_grid(lengths / typical).mean() > 0.1:
            return cls(unit)
        return cls(unit, typical)  # Regular but for a few rows, so there is doubt, and `moves` stops at the first.

    def suits(self, times: Times) -> bool:
        is_number = times.values.dtype.kind not in "mM"
        needs_dates = self.unit == "month" or bool(self.weekdays)
        return is_number == (self.unit == "number") and (times.are_dates or not needs_dates)

    def moves(self, times: Times, follows: Array) -> Array:
        """The number of steps to each row from the one before it, or 1 for the first of a sequence."""
        moves, is_odd = self._measured(times, follows)
        if is_odd.any():
            earlier, later = times[np.array([-1, 0]) + is_odd.argmax()].labels()
            raise InputError(
                f"By {times}, the steps are {self}, but {earlier} is followed by {later}, so it is not clear which "
                f"steps were skipped. Mend that time, or give time= or --time a number for each step. {AS_GIVEN}"
            )
        return moves

    def are_next(self, times: Times) -> Array:
        """Whether each but the first is one step after the one before it."""
        moves, is_odd = self._measured(times, np.arange(len(times.values)) > 0)
        return ((moves == 1) & ~is_odd)[1:]

    def _measured(self, times: Times, follows: Array) -> tuple[Array, Array]:
        """The moves, and which of them are no whole number of steps."""
        moves = np.ones(len(follows))
        if not self.step:
            return moves, np.zeros(len(follows), bool)
        lengths = _intervals(times, self.unit)
        if self.weekdays:
            at = np.flatnonzero(follows & (self.holidays_are_steps | (lengths > _LONGEST_CLOSURE)))
            days = times.local.astype("M8[D]")
            if self.holidays_are_steps and (is_closed := ~np.is_busday(days, self.weekdays)).any():
                raise InputError(
                    f"By {times}, the season is one of {self.weekdays.count('1')} days a week, and "
                    f"{times[is_closed].labels()[0]} is on none of them. Remove that row, or give every day of the "
                    "week a row, with an empty cell where there is no value."
                )
            moves[at] = np.busday_count(days[at - 1], days[at], self.weekdays)
            is_odd = (lengths < self.step / 2) | (moves == 0)
        else:
            moves[follows] = np.round(lengths[follows] / self.step)
            is_odd = _off_the_grid(lengths / self.step)
        return moves, is_odd & follows

    def after(self, last: Times, horizon: int) -> Times | None:
        """The times of the steps that follow a single time, if they can be told."""
        if not self.step or not self.suits(last):
            return None
        ahead = np.arange(1, horizon + 1)
        if self.unit == "number":
            return replace(last, values=last.values + ahead * (int(self.step) if self.step % 1 == 0 else self.step))
        if self.unit == "second" and (self.step % _DAY or not last.are_dates):
            return replace(last, values=last.values + np.round(1e6 * self.step * ahead).astype("m8[us]"))
        local = last.local.astype("M8[us]")
        day = local.astype("M8[D]")
        if self.unit == "month":
            days = _months_later(day, int(self.step) * ahead * _ONE_MONTH)
        elif self.weekdays:
            days = np.busday_offset(day, ahead, "backward", self.weekdays)
        else:
            days = day + int(self.step // _DAY) * ahead * _ONE_DAY
        return _in_zone(replace(last, values=days + (local - day)))

    def __str__(self) -> str:
        if not self.step or self.weekdays:
            return "trading days" if self.weekdays else "one to a row"
        if self.unit == "number":
            return f"{self.step:g} apart"
        if self.unit == "month":
            return f"{counted(int(self.step), 'month')} apart"
        for name, span in (_SPANS | {"second": 1}).items():
            if self.step % span == 0:
                return f"{counted(int(self.step // span), name)} apart"
        return f"{self.step:.4g} seconds apart"

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        unit: Any = fields.text(saved["unit"], "the unit of time", ("number", "second", "month"))
        weekdays = fields.text(saved["weekdays"], "weekdays")
        is_mask = len(weekdays) == 7 and {"1"} <= set(weekdays) <= {"0", "1"}
        if not (0 <= (step := float(saved["step"])) < 1e30 and (is_mask or not weekdays)):
            raise ValueError("the calendar is not valid")
        return cls(unit, step, weekdays, bool(saved.get("holidays_are_steps")))


def _unit(times: Times, follows: Array) -> Unit:
    """Months differ in length, so dates that keep to one part of the month are counted in those."""
    if not times.are_dates:
        return "second" if times.values.dtype.kind == "m" else "number"
    if _intervals(times, "second")[follows].min() < 25 * _DAY:
        return "second"
    days = times.local.astype("M8[D]")
    months = days.astype("M8[M]")
    since_start = (days - months).astype(int)
    until_end = (months + _ONE_MONTH - days).astype(int)
    is_monthly = np.ptp(since_start) <= 4 or until_end.max() <= 4
    return "month" if is_monthly and _intervals(times, "month")[follows].min() >= 1 else "second"


def _intervals(times: Times, unit: Unit) -> Array:
    """To each row from the one before it."""
    values = times.local.astype("M8[M]").astype(int) if unit == "month" else times.values
    lengths = np.diff(values, prepend=values[:1])
    return lengths / np.timedelta64(1, "s") if unit == "second" else lengths.astype(float)


def _off_the_grid(ratios: Array) -> Array:
    """Over a long hole the drift adds up, and one step more or less does not matter."""
    return (np.abs(ratios - np.maximum(np.round(ratios), 1)) > _JITTER) & (ratios < 10)


def _refined(lengths: Array, step: float) -> float:
    """The step itself if it is the usual interval, and else the mean of those that jitter around it."""
    single = lengths[lengths < 1.5 * step]
    return step if np.mean(single == step) > 0.5 else float(f"{single.mean():.6g}")


def _weekdays(times: Times) -> Array:
    return (times.local.astype("M8[D]").astype(int) + 3) % 7  # 1970 began on a Thursday.


def _open_weekdays(times: Times, seasonal: bool) -> str:
    """For a season, a weekday that is never seen is closed, and not a holiday in every week."""
    counts = np.bincount(_weekdays(times), minlength=7)
    is_open = counts > 0.1 * counts.max() if seasonal or counts[5:].any() else np.arange(7) < 5
    return "".join(map(str, is_open.astype(int)))


def _closes(times: Times, follows: Array, is_skip: Array, step: float) -> bool:
    """Whether skips keep ending at one time of the day or the week, as at a market's opening, and not by chance."""
    if times.are_dates and abs(step / _DAY - 1) < _JITTER:
        weekdays = _weekdays(times)
        if weekdays.max() < 5 and (weekdays <= np.roll(weekdays, 1))[follows].any():
            return True
    local = times.local
    elapsed = local - local[0]
    slots = np.round((elapsed / np.timedelta64(1, "s") if elapsed.dtype.kind == "m" else elapsed)[follows] / step)
    # Numbers may count days, or seconds.
    for cycle in {7, round(_DAY / step), round(7 * _DAY / step)} - {0, 1}:
        if cycle < len(slots) * 10:
            phases = (slots % cycle).astype(int)
            n_skips = np.bincount(phases, is_skip)
            always = n_skips[n_skips >= 0.9 * np.bincount(phases)].max(initial=0)
            if always >= 2 and cycle * is_skip.mean() ** always < 0.01:
                return True
    return False


def _months_later(day: Array, months: Array) -> Array:
    """On the same day of the month, or on the last if it was the last."""
    month = day.astype("M8[M]")
    last_days = (month + months + _ONE_MONTH).astype("M8[D]") - _ONE_DAY
    if (day + _ONE_DAY).astype("M8[M]") != month:
        return last_days
    return np.minimum((month + months).astype("M8[D]") + (day - month), last_days)


def _in_zone(local: Times) -> Times:
    """From the wall clock to UTC."""
    if local.zone is None:
        return local
    is_summer = np.ones(len(local.values), bool)
    dates = pd.DatetimeIndex(local.values).tz_localize(local.zone, ambiguous=is_summer, nonexistent="shift_forward")
    return replace(local, values=dates.tz_convert(None).to_numpy())
