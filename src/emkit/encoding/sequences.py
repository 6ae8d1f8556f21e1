"""From the ways in which users mark sequences to rows that know where each starts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array
from emkit.data import Table
from emkit.data.cells.reading import cells_of
from emkit.data.containers import as_table, column_of, columns_of
from emkit.data.stacking import stacked
from emkit.encoding.arrangement import Sequenced
from emkit.errors import InputError


def read_lengths(lengths: Any) -> Array:
    sizes = np.atleast_1d(cells_of(lengths))
    if (
        sizes.ndim != 1
        or sizes.dtype.kind not in "iuf"
        or not len(sizes)
        or not ((sizes >= 1) & np.isfinite(sizes) & (sizes == np.floor(sizes))).all()
    ):
        raise InputError(f"lengths must be whole numbers of at least 1, but are {sizes[:8].tolist()}.")
    return sizes


def starts_from(lengths: Any, n_rows: int) -> Array:
    sizes = read_lengths(lengths)
    if (total := sizes.sum(dtype=float)) != n_rows:
        raise InputError(f"lengths add up to {total:.15g}, but the data have {n_rows} rows.")
    sequence_starts = np.zeros(n_rows, bool)
    sequence_starts[(np.cumsum(sizes) - sizes).astype(int)] = True
    return sequence_starts


def read_sequences(
    X: Any, lengths: Any, groups: Any, wanted: Sequence[str] | None, *, dates_allowed: bool = False
) -> Sequenced:
    if is_list_of_sequences(X):
        if lengths is not None or groups is not None:
            raise InputError("X is a list of sequences, so it needs neither lengths nor groups.")
        X, lengths = _joined(X, wanted, dates_allowed)
    if lengths is not None and groups is not None:
        raise InputError("Give either lengths or groups, not both.")
    keys = group_values(X, groups)
    table = as_table(X, wanted or names_besides(X, groups), dates_allowed=dates_allowed)
    if keys is not None:
        return grouped(table, keys)._replace(groups=keys)
    return Sequenced(table, starts_from(len(table.values) if lengths is None else lengths, len(table.values)))


def group_values(X: Any, groups: Any) -> Any:
    """`groups` is a value for each row, or the name of a column that has them."""
    if not isinstance(groups, str):
        return groups
    if groups not in (names := columns_of(X)):
        found = f"is not among {names}" if names else "the data have no column names"
        raise InputError(f"groups={groups!r} names a column, but {found}.")
    return column_of(X, groups)


def names_besides(X: Any, groups: Any, times: Collection[str | None] = ()) -> list[str] | None:
    """None if all columns are to be read."""
    taken = {*times, *([groups] if isinstance(groups, str) else [])} - {None}
    return [name for name in columns_of(X) if name not in taken] or None if taken else None


def _keys(groups: Any, n_rows: int) -> Array:
    """A number for each different value, or NaN. As measurements, dates and long integers would run together."""
    cells = cells_of(groups, object if isinstance(groups, list) else None)
    if cells.shape != (n_rows,):
        raise InputError(f"groups must have a value for each of {n_rows} rows, but has shape {cells.shape}.")
    if cells.dtype.kind in "fiu":
        return cells
    try:
        codes = pd.factorize(cells)[0]
    except TypeError:
        raise InputError("groups must hold numbers, text or dates.") from None
    return np.where(codes < 0, np.nan, codes)


def grouped(table: Table, groups: Any) -> Sequenced:
    """Sequences are taken in the order in which they first appear, and each keeps the order of its rows."""
    if np.isnan(keys := _keys(groups, len(table.values))).any():
        raise InputError(f"The group of {table.place(int(np.isnan(keys).argmax()))} is missing.")
    sequence_starts = np.r_[True, keys[1:] != keys[:-1]]
    if len(np.unique(keys[sequence_starts])) == sequence_starts.sum():
        return Sequenced(table, sequence_starts)
    _, first_rows, which = np.unique(keys, return_index=True, return_inverse=True)
    owners = first_rows.argsort().argsort()[which]
    moved = Sequenced(table).taken(order := np.argsort(owners, kind="stable"))
    return moved._replace(sequence_starts=np.diff(owners[order], prepend=-1) != 0, owners=owners)


def is_list_of_sequences(X: Any) -> bool:
    """Rather than a list of rows, which are lists of one length."""
    if not isinstance(X, list | tuple) or not X:
        return False
    if isinstance(X[0], Mapping) or len(_shape(X[0])) == 2:
        return True
    if len(_shape(X[0])) != 1:
        return False
    if len({_shape(part) for part in X}) > 1:
        return True
    if hasattr(X[0], "shape") and len(X[0]) > 1:
        raise InputError(
            f"X is a list of {len(X)} arrays of {len(X[0])} values, which could be rows or sequences. "
            "For sequences, give each the shape (steps, 1). For rows, use np.array(X)."
        )
    return False


def _shape(part: Any) -> tuple[int, ...]:
    try:
        return np.shape(part)
    except ValueError:
        raise InputError("The rows of a sequence differ in length.") from None


def _joined(parts: Sequence[Any], wanted: Sequence[str] | None, dates_allowed: bool) -> tuple[Table, list[int]]:
    parts = [as_column(part) if len(_shape(part)) == 1 else part for part in parts]
    if all(type(part) is np.ndarray and part.size and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return as_table(np.concatenate(parts)), [len(part) for part in parts]
    tables: list[Table] = []
    for number, part in enumerate(parts):
        try:
            tables.append(as_table(part, tables[0].names if tables else wanted, dates_allowed=dates_allowed))
        except InputError as problem:
            raise InputError(f"In sequence {number}: {problem}") from None
        if tables[-1].keys != tables[0].keys:
            raise InputError(
                f"Sequence {number} has the columns {tables[-1].keys}, but the first has {tables[0].keys}."
            )
    return replace(stacked(tables), place="row {}".format), [len(table.values) for table in tables]


def as_column(part: Any) -> Any:
    """Frames' own columns and intervals are taken as they are, with their names and ends."""
    if isinstance(part, list | tuple):
        return [[cell] for cell in part]
    return part[:, None] if isinstance(part, np.ndarray) else part
