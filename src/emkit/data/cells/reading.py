"""One column of any container, as numbers or as positions among its levels."""

import datetime
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array
from emkit.data.cells.levels import PADDING
from emkit.errors import InputError
from emkit.tensors import to_host
lazy from emkit.data.cells import arrow

DATES = ["dates or times"]
"""Stands for the levels of a column that no family takes."""
LABEL_CODES = "label_codes"
"""The key, in the `attrs` of a pandas frame, of each column's `Declared.codes`."""


class Declared(list[Any]):
    """The levels that occur in a column of a categorical type, which knows the order of the others too."""

    def __init__(self, levels: Iterable[Any], categories: list[Any], ordered: bool) -> None:
        super().__init__(levels)
        self.categories = categories
        self.ordered = ordered
        self.codes: Mapping[str, float] = {}
        """If the levels are the value labels of a file, the number that each stands for."""


def library_of(container: object) -> str:
    return type(container).__module__.partition(".")[0]


def unmasked(values: Any) -> Any:
    """With NaN for each masked number and None for any other masked cell, in an array or in a list of them."""
    if isinstance(values, list | tuple) and any(issubclass(own, np.ma.MaskedArray) for own in {*map(type, values)}):
        return [unmasked(own).tolist() if isinstance(own, np.ma.MaskedArray) else own for own in values]
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if not np.ma.is_masked(values):
        return values.data
    if values.dtype.kind in "mM":
        return np.where(values.mask, np.array("NaT", values.dtype), values.data)
    gap = np.array(np.nan if values.dtype.kind in "fiu" else None)
    return np.where(values.mask, gap, values.data.astype(gap.dtype))


def cells_of(values: Any, dtype: type | None = None) -> Array:
    """Like `np.asarray`, which would show what a mask hides, and make a category of a null in an Arrow dictionary."""
    if library_of(values) == "pyarrow" and hasattr(values, "type"):
        values = arrow.decoded(values)
    return np.asarray(unmasked(to_host(values)), dtype)


def as_in_pandas(column: Any) -> Any:
    """An Arrow column that pandas wrote. A categorical then lists its categories on purpose, even if not `ordered`."""
    return column.to_pandas() if getattr(column.type, "ordered", True) is False else column


def read_column(column: Any, name: object) -> tuple[Array, list[Any] | None]:
    """Numbers, or else positions among the column's different cells. A null or a blank is NaN."""
    if hasattr(getattr(column, "dtype", None), "pyarrow_dtype"):  # pandas, backed by Arrow.
        column = column.array.__arrow_array__()
    if library_of(column) == "pyarrow" and (found := _from_arrow(column)):
        return found
    dtype = getattr(column, "dtype", None)
    declared: Any = getattr(dtype, "categories", None)
    cells = cells_of(column, object if isinstance(column, list) or declared is not None else None)
    if cells.dtype.kind == "c":
        raise InputError(f"Complex data not supported: column {name!r}.")
    if cells.dtype.kind in "mM":
        return np.zeros(len(cells)), DATES
    if cells.dtype.kind in "fiu":
        return cells, None
    try:
        codes, distinct = pd.factorize(cells.astype(object))
    except TypeError:  # A cell such as a dict, which no family takes.
        return np.arange(len(cells)), cells.tolist()
    levels = [level.item() if isinstance(level, np.generic) else level for level in distinct.tolist()]
    # A Polars Enum lists its categories, in order. A Polars Categorical does not.
    categories = None if declared is None else declared.to_list() if hasattr(declared, "to_list") else []
    return in_order(codes, levels, categories, getattr(dtype, "ordered", True))


def _from_arrow(column: Any) -> tuple[Array, list[Any] | None] | None:
    if arrow.holds_numbers(column):
        return arrow.to_floats(column), None
    if arrow.holds_dates(column):
        return np.zeros(len(column)), DATES
    if arrow.is_nested(column):
        return None
    codes, levels = arrow.factorize(arrow.decoded(column))
    return in_order(codes, levels, arrow.categories(column), getattr(column.type, "ordered", False))


def in_order(
    codes: Array, levels: list[Any], categories: list[Any] | None = None, ordered: bool = True
) -> tuple[Array, list[Any] | None]:
    """From positions among `levels`, or -1. They are sorted, unless a categorical type has listed its `categories`."""
    kinds = {*map(type, levels)}
    if any(issubclass(kind, datetime.date | datetime.time | datetime.timedelta) for kind in kinds):
        return np.zeros(len(codes)), DATES
    if categories is None and all(issubclass(kind, int | float | Decimal) and kind is not bool for kind in kinds):
        return np.array([*levels, np.nan], float)[codes], None
    rank = {level: i for i, level in enumerate(categories or ())}
    present = [i for i, level in enumerate(levels) if not isinstance(level, str) or level.strip(PADDING)]
    order = sorted(present, key=lambda i: (rank.get(levels[i], 0), str(levels[i])))
    positions = np.full(len(levels) + 1, np.nan)
    positions[order] = range(len(order))
    levels = [levels[i] for i in order]
    return positions[codes], Declared(levels, categories, ordered) if categories else levels
