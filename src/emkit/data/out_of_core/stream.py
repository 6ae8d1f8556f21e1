"""Any streamed X as chunks in order, each of which holds whole groups."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.cells.missing import UNDECLARED, MissingValues
from emkit.data.cells.reading import cells_of
from emkit.data.out_of_core import dask_sources
from emkit.data.out_of_core.chunks import Chunk
from emkit.data.out_of_core.dask_sources import is_frame
from emkit.data.out_of_core.groups import in_whole_groups
from emkit.data.out_of_core.kinds import is_dask
from emkit.data.out_of_core.parts import DaskParts, Parts
from emkit.data.out_of_core.scan import FileScan, scan
from emkit.errors import InputError


def names_of(X: Any) -> list[str] | None:
    return dask_sources.names_of(X) if is_dask(X) else scan(X).columns


def all_names_of(X: Any) -> list[str]:
    """With those that a file has and its scan leaves out."""
    return X.files[0].names if isinstance(X, FileScan) else names_of(X) or []


@dataclass(frozen=True)
class Stream:
    parts: Parts
    sizes: list[int]
    n_columns: int
    """Of the source, whether or not they are read."""

    roles: Collection[str]
    """What its chunks are given."""

    @classmethod
    def of(
        cls, X: Any, wanted: Collection[str] | None, given: Mapping[str, Any], missing: MissingValues = UNDECLARED
    ) -> Stream:
        """Each of the `given` roles is None, a column's name, or a value for each row. "lengths" stands for groups."""
        given = {role: values for role, values in given.items() if values is not None}
        by_name = {role: name for role, name in given.items() if isinstance(name, str)}
        columns = _chosen(names_of(X), wanted, by_name)
        parts: Parts
        if is_dask(X):
            beside = {role: own for role, own in given.items() if is_frame(X) and is_frame(own)}
            parts, sizes = dask_sources.chunks_of(X, columns, by_name, beside)
            n_columns = dask_sources.width_of(X)
            by_name |= beside
        else:
            source = X.declaring(missing) if isinstance(X, FileScan) else scan(X)
            parts, sizes = source.chunks_of(columns, by_name)
            n_columns = source.n_columns
        if missing:
            parts = parts.then(partial(_with_gaps, missing))
        if not sum(sizes):
            raise InputError("The data are empty: they have no rows.")
        for role, values in given.items():
            if role not in by_name:
                parts = _with_role(parts, sizes, role, values)
        parts = parts.some(np.flatnonzero(sizes).tolist())
        sizes = [size for size in sizes if size]
        roles = {"groups" if role == "lengths" else role for role in given}
        if "groups" in roles:
            parts, sizes = in_whole_groups(parts, sizes)
        return cls(parts, sizes, n_columns, roles)

    @property
    def grouped(self) -> bool:
        return "groups" in self.roles

    @property
    def n_rows(self) -> int:
        return sum(self.sizes)

    def encoded(self, function: Callable[[Chunk], Any], work_per_row: float) -> Parts:
        return self.parts.then(function).kept([work_per_row * size for size in self.sizes])


def _chosen(names: list[str] | None, wanted: Collection[str] | None, by_name: Mapping[str, str]) -> list[str] | None:
    """The `wanted` columns, or else all that have no role."""
    for role, name in by_name.items():
        if name not in (names or ()):
            raise InputError(f"{role}={name!r} names a column, but the data have {names or 'no column names'}.")
    return names and [name for name in names if (name not in by_name.values() if wanted is None else name in wanted)]


def _with_role(parts: Parts, sizes: list[int], role: str, values: Any) -> Parts:
    if role == "lengths":
        return parts.then(_with_sequences, *_sequences(np.asarray(values), sizes))
    if is_dask(values) and isinstance(parts, DaskParts):
        return parts.then(partial(_with_given, role), dask_sources.aligned(values, sizes, role))
    values = cells_of(values)
    n_rows = sum(sizes)
    if role == "sample_weight" and values.ndim == 0:
        values = np.broadcast_to(values, n_rows)
    if values.shape != (n_rows,):
        raise InputError(
            f"{role} must be a column's name, or a value for each of {n_rows:,} rows, but has shape {values.shape}."
        )
    return parts.then(partial(_with_given, role), np.split(values, np.cumsum(sizes)[:-1]))


def _with_gaps(missing: MissingValues, chunk: Chunk) -> Chunk:
    return chunk._replace(table=missing.applied(chunk.table))


def _with_given(role: str, chunk: Chunk, values: Any) -> Chunk:
    return chunk.with_given({role: values})


def _sequences(lengths: Array, sizes: list[int]) -> tuple[list[int], list[Array]]:
    """For each part: the number of the sequence that it begins in, and its rows at which later ones start."""
    n_rows = sum(sizes)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or lengths.sum() != n_rows or lengths.min() < 1:
        raise InputError(f"lengths must be whole numbers that add up to the {n_rows:,} rows.")
    starts = lengths.cumsum(dtype=int)
    ends = np.cumsum(sizes)
    numbers = np.searchsorted(starts, ends - sizes, "right")
    lasts = np.searchsorted(starts, ends)
    within = [starts[number:last] - first for number, last, first in zip(numbers, lasts, ends - sizes, strict=True)]
    return numbers.tolist(), within


def _with_sequences(chunk: Chunk, first_number: int, starts: Array) -> Chunk:
    return chunk.with_given({"groups": first_number + np.searchsorted(starts, np.arange(chunk.n_rows), "right")})
