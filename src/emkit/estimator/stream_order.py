"""Streams whose rows are put in order, or dropped, a chunk at a time, just as they would be in memory."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from emkit.data.out_of_core import is_dask
from emkit.data.out_of_core.chunks import Chunk, joined
from emkit.data.out_of_core.dask_sources import is_frame
from emkit.data.out_of_core.scan import TIME, FileScan
from emkit.data.out_of_core.stream import Stream
from emkit.encoding import Sequenced
from emkit.encoding.incomplete import NoCompleteRowError
from emkit.encoding.time.finding import TimeSource, Timing, dates_in, dates_in_file
from emkit.errors import InputError

Arranger = Callable[[Any, Mapping[str, Any]], Sequenced]
"""An estimator's way from rows in memory to those that its model takes."""
_CALENDAR_ROWS = 100_000


class Dated(NamedTuple):
    X: Any
    """With any index of dates among its columns."""
    roles: dict[str, Any]
    """For `Stream.of`: one for each column that may be the times."""
    source: TimeSource
    """Without the cells."""


def dated(X: Any, given: Mapping[str, Any], timing: Timing, measured: Collection[str]) -> Dated:
    time = given.get("time")
    named = time if isinstance(time, str) else timing.column
    passed_over = {*measured, *(name for role, name in given.items() if isinstance(name, str) and role != "time")}
    names: list[Any] = [named] if isinstance(time, str) else []
    if isinstance(X, FileScan):
        file = X.files[0]
        names += [
            own for own in dates_in_file(file, named, passed_over) if own in X.columns + file.stored.index_names()
        ]
        X = X.with_columns([name for name in names if name in file.names])
    elif is_dask(X) and is_frame(X) and X.ndim == 2:
        found = dates_in(X.partitions[0].compute(), named, passed_over)
        if in_index := [name for name in found if name not in X.columns]:
            X = X.map_partitions(_with_index_as, in_index[0] or "<index>")
        names += [name or "<index>" for name in found]
    source = TimeSource.among({name: name for name in names}, time, timing)
    return Dated(X, {f"{TIME}{name or ''}": own for name, own in source.columns.items()}, source)


def _with_index_as(partition: Any, name: str) -> Any:
    return partition.assign(**{name: partition.index})


def with_time_argument(source: TimeSource, chunk: Chunk) -> Chunk:
    """Its columns of times as the one argument that the estimator takes."""
    columns = {role.removeprefix(TIME) or None: own for role, own in chunk.given.items() if role.startswith(TIME)}
    given = _besides_times(chunk)
    given["time"] = replace(source, columns=columns)
    return Chunk(chunk.table, given)


def _besides_times(chunk: Chunk) -> dict[str, Any]:
    return {role: own for role, own in chunk.given.items() if not role.startswith(TIME)}


def require_no_lost_steps(X: Any) -> None:
    """For sequences without times. A file's empty rows are passed over, and so cannot be counted as steps."""
    for file in X.files if isinstance(X, FileScan) else ():
        if file.empty_rows and file.empty_rows[0] < file.stored.n_rows:
            raise InputError(
                f"{file.path} has an empty row before {file.place(file.empty_rows[0])}, which may be a step that was "
                "not observed. If it is, write its group there. If not, remove it."
            )


class Arranged(NamedTuple):
    stream: Stream
    timing: Timing | None
    n_dropped: int
    is_changed: bool


def arranged(stream: Stream, arrange: Arranger, source: TimeSource | None) -> Arranged:
    """`source` is None for independent rows. The first chunks settle the calendar of all."""
    if source is not None and source.timing.calendar is None:
        n_leading = 1 + sum(total < _CALENDAR_ROWS for total in accumulate(stream.sizes[:-1]))
        timing = _sequenced(arrange, source, joined(stream.parts.some(range(n_leading)).gathered())).timing
        source = replace(source, timing=timing, stated=[timing.column] if timing.column else source.stated)
    sizes, n_dropped, changed = zip(*stream.parts.then(partial(_counted, arrange, source)).gathered(), strict=True)
    if not any(sizes):
        raise NoCompleteRowError
    parts = stream.parts.some(np.flatnonzero(sizes).tolist()).then(partial(_arranged, arrange, source))
    stream = replace(stream, parts=parts, sizes=[size for size in sizes if size])
    return Arranged(stream, source.timing if source else None, sum(n_dropped), any(changed))


def _sequenced(arrange: Arranger, source: TimeSource | None, chunk: Chunk) -> Sequenced:
    return arrange(*(chunk if source is None else with_time_argument(source, chunk)))


def _counted(arrange: Arranger, source: TimeSource | None, chunk: Chunk) -> tuple[int, int, bool]:
    """The rows that it comes to, those that are dropped, and whether anything changes."""
    try:
        found = _sequenced(arrange, source, chunk)
    except NoCompleteRowError:
        return 0, chunk.n_rows, True
    return len(found.table.values), found.n_dropped, found.order is not None or found.n_dropped > 0


def _arranged(arrange: Arranger, source: TimeSource | None, chunk: Chunk) -> Chunk:
    found = _sequenced(arrange, source, chunk)
    moved = Chunk(chunk.table, _besides_times(chunk)).take(slice(None) if found.order is None else found.order)
    if source is None:
        return moved
    if found.skipped is not None and "labels" in moved.given:
        moved = moved.with_given({"labels": np.where(found.skipped, -1, moved.given["labels"])})
    return Chunk(found.table, moved.given)
