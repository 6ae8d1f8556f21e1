"""Several tables as one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array
from emkit.data.cells.reading import Declared, read_column
from emkit.data.matrices.sparse import concatenated
from emkit.data.table import DATES, Table


def stacked(tables: Sequence[Table]) -> Table:
    """The rows of tables that have the same columns, one after another."""
    tables = [table for table in tables if len(table.values)] or tables[:1]
    values = concatenated([table.values for table in tables])
    levels: dict[int, list[Any] | None] = {}
    for j in {j for table in tables for j in table.levels}:
        own = [table.levels.get(j) for table in tables if not np.isnan(table.values[:, j]).all()]
        if any(one is DATES for one in own):
            levels[j] = DATES
        elif all(one == own[0] for one in own):
            levels[j] = own[0] if own else []
        else:
            cells = np.concatenate([table.cells(j).astype(object) for table in tables])
            values[:, j], levels[j] = read_column(_as_declared(cells, own), j)
    ends = np.cumsum([len(table.values) for table in tables])
    place = partial(_place_in, [table.place for table in tables], np.r_[0, ends])
    whole = Table(values, tables[0].names, place, levels={j: own for j, own in sorted(levels.items()) if own})
    if all(table.upper is None for table in tables):
        return whole
    upper = np.concatenate([table.values if table.upper is None else table.upper for table in tables])
    upper[:, list(levels)] = values[:, list(levels)]
    return whole.with_ends(values, upper)


def _as_declared(cells: Array, levels: Sequence[Any]) -> Any:
    """Categorical again, if each piece was. If their categories differ, they are put in sorted order."""
    if not all(isinstance(own, Declared) for own in levels):
        return cells
    fullest = max(levels, key=lambda own: len(own.categories))
    if all(_is_among(own.categories, fullest.categories) for own in levels):
        return pd.Categorical(cells, fullest.categories, fullest.ordered)
    return pd.Categorical(cells)


def _is_among(some: Sequence[Any], others: Sequence[Any]) -> bool:
    """In the same order."""
    remaining = iter(others)
    return all(level in remaining for level in some)


def _place_in(places: Sequence[Callable[[int], str]], firsts: Array, row: int) -> str:
    which = int(np.searchsorted(firsts, row, "right")) - 1
    return places[which](row - int(firsts[which]))
