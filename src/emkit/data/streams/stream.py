"""Any streamed X as chunks in order, each of which holds whole groups."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data.streams import dask_sources
from emkit.data.streams.chunks import Chunk, joined
from emkit.data.streams.kinds import is_dask
from emkit.data.streams.parts import Parts
from emkit.data.streams.scan import scan
from emkit.errors import InputError

LONGEST_GROUP = 5_000_000


def names_of(X: Any) -> list[str] | None:
    return dask_sources.names_of(X) if is_dask(X) else scan(X).columns


@dataclass(frozen=True)
class Stream:
    parts: Parts
    sizes: list[int]
    grouped: bool = False

    @classmethod
    def of(cls, X: Any, wanted: Collection[str] | None, given: Mapping[str, Any]) -> "Stream":
        """Each of the `given` roles is None, a column's name, or a value for each row. "lengths" stands for groups."""
        given, names = {role: values for role, values in given.items() if values is not None}, names_of(X)
        by_name = {role: name for role, name in given.items() if isinstance(name, str)}
        for role, name in by_name.items():
            if name not in (names or ()):
                raise InputError(f"{role}={name!r} names a column, but the data have {names or 'no column names'}.")
        columns = names and [
            name for name in names if (name not in by_name.values() if wanted is None else name in wanted)
        ]
        parts, sizes = (
            dask_sources.chunks_of(X, columns, by_name) if is_dask(X) else scan(X).chunks_of(columns, by_name)
        )
        for role, values in given.items():
            if role not in by_name:
                pieces = dask_sources.aligned(values, sizes, role) if is_dask(values) else _sliced(values, sizes, role)
                parts = parts.then(partial(_with_given, role), pieces, np.cumsum([0, *sizes[:-1]]).tolist())
        if not sum(sizes):
            raise InputError("The data are empty: they have no rows.")
        stream = cls(parts.some(np.flatnonzero(sizes).tolist()), [size for size in sizes if size])
        return stream._in_whole_groups() if given.keys() & {"groups", "lengths"} else stream

    @property
    def n_rows(self) -> int:
        return sum(self.sizes)

    def _in_whole_groups(self) -> "Stream":
        """A group that runs on into the next parts is handed to the part in which it starts."""
        runs = self.parts.then(_runs).gathered()
        kept: list[int] = []
        skipped, added, sizes, marks = [], [], [], []  # type: ignore[var-annotated]
        for i, (own, size) in enumerate(zip(runs, self.sizes, strict=True)):
            n_continuing = own.n_leading if i and own.marks[0] == runs[i - 1].marks[-1] else 0
            marks.append(own.marks[bool(n_continuing) :])
            if n_continuing:
                added[-1].append((i, n_continuing))
                sizes[-1] += n_continuing
                if sum(count for _, count in added[-1]) > LONGEST_GROUP:
                    raise InputError(f"A streamed group may have about {LONGEST_GROUP:,} rows, and one has more.")
            if n_continuing < size:
                kept.append(i), skipped.append(n_continuing), added.append([]), sizes.append(size - n_continuing)  # type: ignore[func-returns-value]
        _require_together(np.concatenate(marks))
        counts = dict(pair for own in added for pair in own)
        heads = dict(
            zip(
                counts,
                self.parts.some(list(counts)).then(_head, list(counts.values())).gathered() if counts else [],
                strict=True,
            )
        )
        return Stream(
            self.parts.some(kept).then(_regrouped, skipped, [[heads[i] for i, _ in own] for own in added]),
            sizes,
            grouped=True,
        )

    def encoded(self, function: Callable[[Chunk], Any]) -> Parts:
        return self.parts.then(function).kept()


def _sliced(values: Any, sizes: list[int], role: str) -> list[Any]:
    values, ends = values if isinstance(values, np.ndarray) else np.asarray(values), np.cumsum(sizes)
    if role == "lengths":
        if values.ndim != 1 or values.dtype.kind not in "iu" or values.min() < 1 or values.sum() != ends[-1]:
            raise InputError(f"lengths must be whole numbers that add up to the {ends[-1]:,} rows.")
        starts = values.cumsum()
        return [
            (first := np.searchsorted(starts, end - size, "right"), starts[first : np.searchsorted(starts, end)])
            for size, end in zip(sizes, ends, strict=True)
        ]
    if values.shape != (ends[-1],):
        raise InputError(
            f"{role} must be a column's name, or a value for each of {ends[-1]:,} rows, but has shape {values.shape}."
        )
    return np.split(values, ends[:-1])


def _with_given(role: str, chunk: Chunk, values: Any, first_row: int) -> Chunk:
    if role == "lengths":
        role, values = "groups", values[0] + np.searchsorted(values[1], first_row + np.arange(chunk.n_rows), "right")
    return chunk.with_given({role: values})


class _Runs(NamedTuple):
    n_leading: int
    """The rows of the first group."""

    marks: Array
    """A hash of each group's value, in order."""


def _runs(chunk: Chunk) -> _Runs:
    import pandas as pd

    keys = chunk.given["groups"]
    if (missing := pd.isna(keys)).any():
        raise InputError(f"The group of {chunk.table.place(int(missing.argmax()))} is missing.")
    firsts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
    _require_together(marks := pd.util.hash_array(keys[firsts].astype(str).astype(object)))
    return _Runs(int(np.r_[firsts, len(keys)][1]), marks)


def _require_together(marks: Array) -> None:
    if len(np.unique(marks)) < len(marks):
        raise InputError(
            "In streamed data each group's rows must follow each other, and some do not. Sort by the group, "
            "or read them into memory."
        )


def _head(chunk: Chunk, n_rows: int) -> Chunk:
    return chunk.take(np.arange(n_rows))


def _regrouped(chunk: Chunk, n_skipped: int, heads: list[Chunk]) -> Chunk:
    own = chunk.take(slice(n_skipped, None))
    whole = joined([own, *heads])
    return whole._replace(table=replace(whole.table, place=own.table.place))
