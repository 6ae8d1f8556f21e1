"""From the ways in which users mark sequences to rows that know where each starts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data.containers import as_table, columns_of, from_columns
from emkit.data.table import Table
from emkit.errors import InputError


class Sequenced(NamedTuple):
    table: Table
    """With each sequence's rows together."""
    restarts: Array
    order: Array | None = None
    """Where each of these rows was, if they had to be moved."""

    def arranged(self, values: Any) -> Any:
        """Something with an entry for each of the user's rows, in our order."""
        if values is None or self.order is None or len(values) != len(self.order):
            return values
        return np.asarray(values, object if isinstance(values, list) else None)[self.order]

    def restored(self, values: Array) -> Array:
        if self.order is None:
            return values
        result = np.empty_like(values)
        result[self.order] = values
        return result

    def weights(self, sample_weight: Any) -> Any:
        """One for each row, from one for each sequence or one for each row."""
        if sample_weight is None or np.ndim(sample_weight) != 1:
            return sample_weight
        n_sequences, which = int(self.restarts.sum()), np.cumsum(self.restarts) - 1
        if len(sample_weight) not in (n_sequences, len(which)):
            raise InputError(
                f"sample_weight must have a value for each of {n_sequences} sequences, but has {len(sample_weight)}."
            )
        if len(sample_weight) == n_sequences:
            return np.asarray(sample_weight)[which]
        weights = np.asarray(self.arranged(sample_weight))
        if (changes := (weights[1:] != weights[:-1]) & ~self.restarts[1:]).any():
            raise InputError(
                "sample_weight is for whole sequences, "
                f"but changes within one at {self.table.place(int(changes.argmax()) + 1)}."
            )
        return weights


def restarts_from(lengths: Any, n_rows: int | None = None) -> Array:
    sizes = np.atleast_1d(np.asarray(lengths))
    if (
        sizes.ndim != 1
        or sizes.dtype.kind not in "iuf"
        or not len(sizes)
        or not ((sizes >= 1) & (sizes == np.floor(sizes))).all()
    ):
        raise InputError(f"lengths must be whole numbers of at least 1, but are {sizes[:8].tolist()}.")
    if n_rows is not None and sizes.sum() != n_rows:
        raise InputError(f"lengths add up to {sizes.sum():g}, but the data have {n_rows} rows.")
    restarts = np.zeros(int(sizes.sum()), bool)
    restarts[(np.cumsum(sizes) - sizes).astype(int)] = True
    return restarts


def read_sequences(X: Any, lengths: Any, groups: Any, wanted: Sequence[str] | None) -> Sequenced:
    if _is_list_of_sequences(X):
        if lengths is not None or groups is not None:
            raise InputError("X is a list of sequences, so it needs neither lengths nor groups.")
        X, lengths = _joined(X, wanted)
    if lengths is not None and groups is not None:
        raise InputError("Give either lengths or groups, not both.")
    own: Table | None
    if isinstance(groups, str):
        own = as_table(X, [groups])
        if own.names is None:
            raise InputError(f"groups={groups!r} names a column, but the data have no column names.")
        table = as_table(X, wanted or [name for name in columns_of(X) if name != groups])
    else:
        table, own = as_table(X, wanted), None if groups is None else from_columns([groups], ["groups"])
    n_rows = len(table.values)
    if own is None:
        return Sequenced(table, restarts_from(n_rows if lengths is None else lengths, n_rows))
    if len(own.values) != n_rows:
        raise InputError(f"groups must have a value for each of {n_rows} rows, but has {len(own.values)}.")
    return _grouped(table, own.values[:, 0])


def _grouped(table: Table, keys: Array) -> Sequenced:
    """Sequences are taken in the order in which they first appear, and each keeps the order of its rows."""
    if np.isnan(keys).any():
        raise InputError(f"The group of {table.place(int(np.isnan(keys).argmax()))} is missing.")
    restarts = np.r_[True, keys[1:] != keys[:-1]]
    if len(np.unique(keys[restarts])) == restarts.sum():
        return Sequenced(table, restarts)
    _, first_rows, which = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first_rows[which], kind="stable")
    upper = None if table.upper is None else table.upper[order]
    moved = replace(table, values=table.values[order], upper=upper, place=lambda row: table.place(int(order[row])))
    return Sequenced(moved, np.r_[True, np.diff(which[order]) != 0], order)


def _is_list_of_sequences(X: Any) -> bool:
    """Rather than a list of rows, which all have one length."""
    if not isinstance(X, list | tuple) or not X:
        return False
    return (
        isinstance(X[0], Mapping)
        or np.ndim(X[0]) == 2
        or (np.ndim(X[0]) == 1 and len({np.size(part) for part in X}) > 1)
    )


def _joined(parts: Sequence[Any], wanted: Sequence[str] | None) -> tuple[Table, list[int]]:
    parts = [np.asarray(part)[:, None] if np.ndim(part) == 1 else part for part in parts]
    if all(isinstance(part, np.ndarray) and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return as_table(np.concatenate(parts)), [len(part) for part in parts]
    first = as_table(parts[0], wanted)
    tables = [as_table(part, first.names) for part in parts]
    for number, table in enumerate(tables):
        if table.keys != first.keys:
            raise InputError(f"Sequence {number} has the columns {table.keys}, but the first has {first.keys}.")
    columns = [np.concatenate([table.cells(j) for table in tables]) for j in range(len(first.keys))]
    return from_columns(columns, first.keys), [len(table.values) for table in tables]


def given_sequences(estimator: Any, lengths: Any, groups: Any) -> dict[str, Any]:
    """As keywords for an estimator, which must take sequences if there are any."""
    given = {name: value for name, value in (("lengths", lengths), ("groups", groups)) if value is not None}
    if given and not hasattr(estimator, "filter"):
        raise InputError(
            f"{next(iter(given))} marks the sequences of an HMM; {type(estimator).__name__} takes rows as independent."
        )
    return given
