"""Some rows of a stream, with whatever was given for each: its weight, label, group or response."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data.cells.reading import cells_of
from emkit.data.stacking import stacked
from emkit.data.table import Table
from emkit.errors import InputError


class Chunk(NamedTuple):
    table: Table
    given: Mapping[str, Array]

    @property
    def n_rows(self) -> int:
        return len(self.table.values)

    def take(self, which: slice | Array) -> Chunk:
        table = self.table
        numbers = range(self.n_rows)[which] if isinstance(which, slice) else which
        upper = None if table.upper is None else table.upper[which]
        place = partial(_place_among, table.place, numbers)
        given = {role: values[which] for role, values in self.given.items()}
        return Chunk(replace(table, values=table.values[which], upper=upper, place=place), given)

    def with_given(self, given: Mapping[str, Any]) -> Chunk:
        for role, values in given.items():
            if np.shape(values) != (self.n_rows,):
                raise InputError(f"{role} must have a value for each row of X, in the same partitions.")
        return Chunk(self.table, {**self.given, **{role: cells_of(values) for role, values in given.items()}})


def _place_among(place: Any, numbers: Any, row: int) -> str:
    return place(int(numbers[row]))


def place_from(first: int, row: int) -> str:
    return f"row {first + row}"


def joined(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    given = {role: np.concatenate([chunk.given[role] for chunk in chunks]) for role in chunks[0].given}
    return Chunk(stacked([chunk.table for chunk in chunks]), given)
