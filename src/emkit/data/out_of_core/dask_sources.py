"""Dask's arrays and data frames as chunks, and results as Dask's collections."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy import dask.array as da
lazy import pandas as pd

from emkit.arrays import Array
from emkit.data.annotations import is_reordered
from emkit.data.containers import as_table
from emkit.data.out_of_core.chunks import Chunk, place_from
from emkit.data.out_of_core.parts import DaskParts
from emkit.data.table import Table
from emkit.errors import InputError


def is_frame(X: Any) -> bool:
    return hasattr(type(X), "map_partitions")


def _as_rows(X: Any) -> Any:
    """With all the columns of a row in one partition."""
    if is_frame(X):
        return X if X.ndim == 2 else X.to_frame()
    if getattr(X, "ndim", 0) != 2:
        raise InputError(f"A Dask X must be a data frame, or an array of rows x columns, but is {X!r:.80}.")
    return X.rechunk({1: -1})


def names_of(X: Any) -> list[str] | None:
    names = list(_as_rows(X).columns) if is_frame(X) else []
    return names if names and all(isinstance(name, str) for name in names) else None


def width_of(X: Any) -> int:
    return int(_as_rows(X).shape[1])


def _partitions(X: Any) -> list[Any]:
    return list(np.ravel(np.asarray(X.to_delayed()))) if not is_frame(X) else X.to_delayed()


def chunks_of(
    X: Any, columns: list[str] | None, by_name: Mapping[str, str], beside: Mapping[str, Any]
) -> tuple[DaskParts, list[int]]:
    """The roles are columns of X `by_name`, or series `beside` it."""
    X = _as_rows(X)
    X = X if columns is None else X[list(dict.fromkeys([*columns, *by_name.values()]))]
    for role, values in beside.items():
        if values.ndim != 1 or values.npartitions != X.npartitions:
            raise _misaligned(role)
    if beside:
        # Dask optimises each graph as a whole. In two, the same rows may be partitioned or shuffled differently.
        attach = partial(_with_series, list(beside))
        meta = attach(X._meta, *(values._meta for values in beside.values()))
        X = X.map_partitions(attach, *beside.values(), meta=meta, align_dataframes=False, enforce_metadata=False)
    parts = DaskParts(_partitions(X))
    sizes = parts.then(len).gathered() if is_frame(X) or np.isnan(X.shape[0]) else list(X.chunks[0])
    labels = {**by_name, **{role: f"<{role}>" for role in beside}}
    return parts.then(partial(_chunk, columns, labels), np.cumsum([0, *sizes[:-1]]).tolist()), sizes


def _misaligned(role: str) -> InputError:
    return InputError(f"{role} must have a value for each row of X, in the same partitions and order.")


def _with_series(roles: list[str], partition: Any, *series: Any) -> Any:
    for role, own in zip(roles, series, strict=True):
        if len(own) != len(partition) or is_reordered(own.index, partition.index):
            raise _misaligned(role)
    return partition.assign(**{f"<{role}>": own.array for role, own in zip(roles, series, strict=True)})


def _chunk(columns: list[str] | None, labels: Mapping[str, str], partition: Any, first_row: int) -> Chunk:
    given = {role: partition[name].to_numpy() for role, name in labels.items()}
    if given and columns is None:
        partition = partition.drop(columns=list(labels.values()))
    empty = Table(np.empty((len(partition), 0)), [])
    table = empty if columns == [] else as_table(partition, columns, dates_allowed=True)
    return Chunk(replace(table, place=partial(place_from, first_row)), given)


def aligned(values: Any, sizes: list[int], role: str) -> list[Any]:
    """A lazy column, in partitions of these sizes."""
    if not is_frame(values) and values.shape == (sum(sizes),):
        values = values.rechunk((tuple(sizes),))
    if len(partitions := _partitions(values)) != len(sizes):
        raise _misaligned(role)
    return partitions


def mapped(X: Any, function: Callable[[Any], Array], like: Array) -> Any:
    """Lazily, with the rows of X: an array for an array, and for a frame a series or a frame. `like` has no rows."""
    X = _as_rows(X)
    apply = partial(_unless_empty, function, like)
    if is_frame(X):
        return X.map_partitions(partial(_with_index, apply), meta=_with_index(apply, X._meta))
    if like.ndim == 1:
        return X.map_blocks(apply, drop_axis=1, meta=like, dtype=like.dtype)
    chunks = (X.chunks[0], *like.shape[1:])
    return X.map_blocks(apply, chunks=chunks, new_axis=list(range(2, like.ndim)) or None, meta=like, dtype=like.dtype)


def _unless_empty(function: Callable[[Any], Array], like: Array, partition: Any) -> Array:
    return function(partition) if len(partition) else like


def _with_index(function: Callable[[Any], Array], partition: Any) -> Any:
    values = function(partition)
    if values.ndim == 1:
        return pd.Series(values, partition.index)
    return pd.DataFrame(values.reshape(len(values), int(np.prod(values.shape[1:]))), partition.index)


def as_array(parts: Any, sizes: list[int], like: Array) -> Any:
    blocks = zip(parts.items, sizes, strict=True)
    return da.concatenate([da.from_delayed(part, (size, *like.shape[1:]), like.dtype) for part, size in blocks])
