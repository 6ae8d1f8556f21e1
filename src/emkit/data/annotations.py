"""Weights and known labels, checked against the rows they belong to."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.cells.reading import cells_of, library_of
from emkit.data.table import Table
from emkit.errors import InputError


def _one_per_row(values: Array, table: Table, setting: str) -> Array:
    if values.shape != (len(table.values),):
        raise InputError(
            f"{setting} must have one value for each of {len(table.values)} rows, but has shape {values.shape}."
        )
    return values


def require_same_order(X: Any, given: Mapping[str, Any]) -> None:
    """pandas pairs values with rows by label, and scikit-learn by position. Where the two differ, we do not guess."""
    for role, values in given.items() if _has_index(X) else ():
        if _has_index(values) and is_reordered(values.index, X.index):
            raise InputError(
                f"The index of {role} has the labels of X's rows in another order. "
                f"To pair them by label, pass {role}.loc[X.index], and by position, {role}.to_numpy()."
            )


def _has_index(container: Any) -> bool:
    return library_of(container) == "pandas" and hasattr(container, "index")


def is_reordered(index: Any, other: Any) -> bool:
    """Whether two pandas indexes have the same labels in different orders."""
    return len(index) == len(other) and not index.equals(other) and set(index) == set(other)


def read_weights(sample_weight: Any, table: Table, *, all_zero_allowed: bool = False) -> Array | None:
    if sample_weight is None:
        return None
    try:
        weights = cells_of(sample_weight, float)
    except (TypeError, ValueError) as problem:
        raise InputError(f"sample_weight must be numbers: {problem}.") from None
    weights = _one_per_row(
        np.full(len(table.values), weights) if weights.ndim == 0 else weights, table, "sample_weight"
    )
    if not (weights.min() >= 0 and weights.max() < np.inf):
        row = int(np.argmin((weights >= 0) & (weights < np.inf)))
        raise InputError(
            f"sample_weight must be finite and not negative, but is {weights[row]:g} in {table.place(row)}."
        )
    if not (all_zero_allowed or weights.any()):
        raise InputError("Every sample_weight is zero, so there is nothing to fit.")
    return weights


def read_labels(labels: Any, table: Table, k: int, setting: str) -> tuple[Array, list[Any] | None]:
    """Components from 0 to k - 1, or names, which are numbered in sorted order. -1, NaN or None is unknown.

    Returns the numbers, and the names if there were any.
    """
    cells = _one_per_row(cells_of(labels, object if isinstance(labels, list) else None), table, setting)
    names = None
    if cells.dtype.kind not in "fiub":
        known = [
            cell if isinstance(cell, str | int | float | np.number) and cell == cell and cell != -1 else None
            for cell in cells.tolist()
        ]
        if any(isinstance(cell, str) for cell in known):
            names = sorted({cell for cell in known if cell is not None}, key=str)
            if len(names) > k:
                raise InputError(
                    f"{setting} has {len(names)} different values, such as {names[:5]}, for {k} components."
                )
            number: dict[Any, int] = {name: position for position, name in enumerate(names)}
            known = [number.get(cell) for cell in known]
        cells = np.array(known, float)
    numbers = np.nan_to_num(cells.astype(float), nan=-1)
    if (wrong := (numbers != np.floor(numbers)) | (numbers < -1) | (numbers >= k)).any():
        row = int(wrong.argmax())
        raise InputError(
            f"{setting} must number the components from 0 to {k - 1}, or be -1 where unknown, "
            f"but is {cells[row]} in {table.place(row)}."
        )
    return numbers.astype(np.int64), names
