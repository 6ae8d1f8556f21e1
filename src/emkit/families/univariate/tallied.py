"""Counts take few different values, so a density is worked out once for each, and then looked up."""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data.repeats import factorize
from emkit.data.rows import Rows
from emkit.kernels import lookup
from emkit.kernels.simd.tiles import in_lanes


class Tallied(NamedTuple):
    values: Rows
    """A row for each different value, which it has in every column."""

    lines: Array
    """Each cell's place in a table of columns x values."""

    @classmethod
    def of(cls, rows: Rows) -> Tallied | None:
        """None if it would save little."""
        n_rows, d = rows.values.shape
        plain = rows.upper is None and rows.trials is None
        if not plain or n_rows < 50:
            return None
        distinct, positions = factorize(rows.numbers.ravel())
        if len(distinct) > n_rows / 2:
            return None
        lines = (positions.reshape(n_rows, d) + len(distinct) * np.arange(d)).astype(lookup.LINE)
        return cls(Rows(np.repeat(distinct[:, None], d, axis=1), gaps=rows.gaps), lines)

    def summed(self, table: Array) -> Array:
        """Components x rows, from components x columns x values."""
        return lookup.look_up(self.lines, in_lanes(table.reshape(len(table), -1)), len(table))

    def weights(self, of_rows: Array) -> Array:
        """Components x columns x values, from components x rows."""
        n_values, d = self.values.values.shape
        return lookup.tally(self.lines, of_rows, d * n_values).reshape(len(of_rows), d, n_values)
