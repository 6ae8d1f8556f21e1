"""Sequences put in the order of their times, with an empty row for each step that they skip."""

from dataclasses import replace

import numpy as np

from emkit.arrays import Array
from emkit.encoding.arrangement import Sequenced
from emkit.encoding.time.calendar import Calendar
from emkit.encoding.time.finding import TimeSource
from emkit.encoding.time.times import AS_GIVEN, Times, read_times
from emkit.errors import InputError

MOST_SKIPPED = 1_000_000
MOST_SKIPPED_PER_ROW = 10


def in_time_order(sequenced: Sequenced, source: TimeSource) -> Sequenced:
    sequenced = sequenced._replace(timing=source.timing)
    if source.timing.as_given or (times := _chosen(sequenced, source)) is None:
        return sequenced
    sequenced = _without_undated(sequenced._replace(times=times))
    sequenced = _sorted(sequenced)
    times, follows = _times_of(sequenced)
    if (repeats := follows & (times.values == np.roll(times.values, 1))).any():
        raise _repeated(sequenced, int(repeats.argmax()))
    if source.timing.continuous:
        source.timing.require_same_unit(times)
        return sequenced._replace(timing=replace(source.timing, column=times.name, in_days=times.in_days))
    calendar = source.timing.calendar
    if calendar is None or not calendar.suits(times):
        calendar = Calendar.of(times, follows, source.timing.seasonal) if follows.any() else None
    sequenced = sequenced._replace(timing=replace(source.timing, column=times.name, calendar=calendar))
    return sequenced if calendar is None else _with_skipped(sequenced, calendar.moves(times, follows))


def joined_times(earlier: Times, later: Times) -> Times:
    if not earlier.are_like(later):
        raise InputError(f"The times were such as {earlier.labels()[0]}, and now one is {later[:1].labels()[0]}.")
    return replace(later, values=np.r_[earlier.values, later.values])


def steps_between(earlier: Times, later: Times, calendar: Calendar | None) -> int:
    """From one time to another, for rows that arrive apart."""
    both = joined_times(earlier, later)
    if both.values[1] <= both.values[0]:
        raise InputError(f"Rows must come in order of time, but {' is followed by '.join(both.labels())}. {AS_GIVEN}")
    return int(calendar.moves(both, np.array([False, True]))[1]) if calendar and calendar.suits(both) else 1


def _times_of(sequenced: Sequenced) -> tuple[Times, Array]:
    """With which rows follow another in their sequence."""
    assert sequenced.times is not None
    assert sequenced.sequence_starts is not None
    return sequenced.times, ~sequenced.sequence_starts


def _chosen(sequenced: Sequenced, source: TimeSource) -> Times | None:
    """The times that were stated, or else those dates of the data that vary within a sequence."""
    assert sequenced.sequence_starts is not None
    follows = ~sequenced.sequence_starts
    stated = [_read(sequenced, source, name) for name in source.stated]
    if stated and not (stated[0].are_dates and _ties(stated[0], follows).any()):
        return stated[0]
    found = stated + [_read(sequenced, source, name) for name in source.columns if name not in source.stated]
    found = [own for own in found if own.missing.mean() <= 0.5]
    clocks = [own for own in found if own.values.dtype.kind == "m"]
    dates = stated or [own for own in found if own.are_dates]
    if len(dates) == len(clocks) == 1 and _ties(dates[0], follows).any():  # The day and its time have a column each.
        return replace(dates[0], values=dates[0].values + clocks[0].values)
    if stated:
        return stated[0]
    # A column of durations may be anything, such as the lengths of calls. An index of them is the time.
    others = [
        own
        for own in found
        if own.values.dtype.kind != "m" or type(source.columns[own.name]).__name__.endswith("Index")
    ]
    varying = [own for own in others if not follows.any() or (follows & (own.values != np.roll(own.values, 1))).any()]
    # Years that repeat and never fall only say that the steps are shorter, as months are.
    varying = [own for own in varying if own.are_dates or _falls(own, follows) or not _ties(own, follows).any()]
    varying = [own for own in varying if own.are_dates] or varying
    distinct = [own for own in varying if not _ties(own, follows).any()] or varying[:1]
    orders = [_order(own, follows) for own in distinct] if len(distinct) > 1 else []
    if any((order != orders[0]).any() for order in orders):
        raise InputError(
            f"The rows are in one order by {distinct[0]}, and in another by other dates. "
            f"Name one of {[own.name for own in distinct]} in time= or --time. {AS_GIVEN}"
        )
    return distinct[0] if distinct else None


def _read(sequenced: Sequenced, source: TimeSource, name: str | None) -> Times:
    times = read_times(source.columns[name], name)
    if times.values.shape != (sequenced.n_given,):
        raise InputError(f"time must have a value for each of {sequenced.n_given} rows, but has {len(times.values)}.")
    return times if sequenced.order is None else times[sequenced.order]


def _falls(times: Times, follows: Array) -> bool:
    return bool((follows[1:] & ~(times.values[1:] >= times.values[:-1])).any())


def _order(times: Times, follows: Array) -> Array:
    return np.lexsort([times.values, np.cumsum(~follows)]) if _falls(times, follows) else np.arange(len(follows))


def _ties(times: Times, follows: Array) -> Array:
    values = times.values[_order(times, follows)] if _falls(times, follows) else times.values
    return follows[1:] & (values[1:] == values[:-1])


def _without_undated(sequenced: Sequenced) -> Sequenced:
    """An empty row is passed over, as the times around it say whether it was a step."""
    times, _ = _times_of(sequenced)
    if not (undated := times.missing).any():
        return sequenced
    if (unplaced := undated & ~np.isnan(sequenced.table.values).all(axis=1)).any() or undated.all():
        place = sequenced.table.place(int(unplaced.argmax()))
        raise InputError(f"The rows are put in order by {times}, which is missing in {place}. {AS_GIVEN}")
    return sequenced.taken(np.flatnonzero(~undated))


def _sorted(sequenced: Sequenced) -> Sequenced:
    times, follows = _times_of(sequenced)
    return sequenced.taken(_order(times, follows)) if _falls(times, follows) else sequenced


def _repeated(sequenced: Sequenced, row: int) -> InputError:
    times, _ = _times_of(sequenced)
    place = sequenced.table.place
    return InputError(
        f"In one sequence, {place(row - 1)} and {place(row)} both have {times} at {times[row : row + 1].labels()[0]}. "
        "If the rows are of several series, name the column that tells them apart in groups= or --group. "
        f"Otherwise remove the repeat, or name finer times in time= or --time. {AS_GIVEN}"
    )


def _with_skipped(sequenced: Sequenced, moves: Array) -> Sequenced:
    if not (n_skipped := moves.sum() - len(moves)):
        return sequenced
    if n_skipped > max(MOST_SKIPPED, MOST_SKIPPED_PER_ROW * len(moves)):
        times, _ = _times_of(sequenced)
        earlier, later = times[np.array([-1, 0]) + moves.argmax()].labels()
        raise InputError(
            f"By {times}, {len(moves):,} rows skip {n_skipped:,.0f} steps, the most from {earlier} to {later}. Mend "
            f"that time, or mark the stretches as separate sequences with groups= or --group. {AS_GIVEN}"
        )
    at = np.repeat(np.arange(len(moves)), np.r_[moves[1:], 1].astype(int))
    return sequenced.taken(at, skipped=np.r_[False, at[1:] == at[:-1]])
