"""The rows that the explorer shows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows, Table
from emkit.data.columns import Column, describe_columns
from emkit.errors import InputError
from emkit.presentation.histogram import bin_edges

MOST_ROWS = 20_000
_FEWEST_ROWS = 10
_MOST_DRAWN = 1000


@dataclass(frozen=True, eq=False)
class Sample:
    title: str
    rows: Rows
    columns: list[Column]

    @classmethod
    def built_in(cls) -> Sample:
        rng = np.random.default_rng(6)
        values = np.r_[rng.normal(2.0, 0.9, 125), rng.normal(5.4, 1.1, 75)]
        return cls.of(Table(rng.permutation(values)[:, None], ["value"]), "Simulated, with two peaks")

    @classmethod
    def of(cls, table: Table, title: str) -> Sample:
        """The complete rows of one or two columns, and of very many only some."""
        table.check_values()
        whole = Rows(table.values, upper=table.upper).exact().numbers
        rows = Rows(np.array(Rows(whole[~np.isnan(whole).any(axis=1)]).spaced(MOST_ROWS).numbers))
        if len(rows) < _FEWEST_ROWS:
            raise InputError(f"The explorer needs {_FEWEST_ROWS} complete rows, but there are {len(rows)}.")
        columns = describe_columns(rows, table.keys)
        if constant := [column for column in columns if not column.spread]:
            raise InputError(f"There is nothing to explore in {constant[0]}, which is constant.")
        count = f"{len(rows):,} of {len(whole):,}" if len(rows) < len(whole) else f"{len(rows):,}"
        return cls(f"{title}: {count} rows", rows, columns)

    @cached_property
    def drawn(self) -> Rows:
        return self.rows.spaced(_MOST_DRAWN)

    @cached_property
    def ranges(self) -> Array:
        """Columns x 2."""
        low = self.rows.values.min(axis=0)
        high = self.rows.values.max(axis=0)
        return np.c_[low, high] + np.outer(high - low, [-0.08, 0.08])

    def described(self) -> dict[str, Any]:
        values = self.rows.values[:, 0]
        edges = bin_edges(values.min(), values.max(), len(values), self.columns[0].step)
        return {
            "title": self.title,
            "columns": [str(column.name) for column in self.columns],
            "ranges": self.ranges,
            "points": self.drawn.values,
            "edges": edges,
            "heights": np.histogram(values, edges, density=True)[0],
        }
