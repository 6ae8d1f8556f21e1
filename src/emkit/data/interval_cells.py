"""The intervals among some rows, as families take them."""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data.repeats import row_codes
from emkit.data.rows import Rows


class IntervalCells(NamedTuple):
    """The cells of some rows that are intervals. Limits and bins repeat, so each different one is listed once."""

    rows: Array
    columns: Array
    kinds: Array
    """Which of the different intervals each cell is."""
    column_of_kind: Array
    lower: Array
    upper: Array

    @classmethod
    def of(cls, rows: Rows) -> IntervalCells:
        return rows.derived("intervals", cls._found)

    @classmethod
    def _found(cls, rows: Rows) -> IntervalCells:
        assert rows.upper is not None
        at = np.nonzero(rows.upper > rows.values)
        ends = np.column_stack([at[1], rows.values[at], rows.upper[at]])
        n_kinds, kinds = row_codes(Rows(ends))
        examples = np.empty((n_kinds, 3))
        examples[kinds] = ends
        return cls(at[0], at[1], kinds, examples[:, 0].astype(int), examples[:, 1], examples[:, 2])

    def counts(self, shares: Array) -> Array:
        """Components x kinds: the total of the `shares` (components x rows) of the cells of each kind."""
        return np.array([np.bincount(self.kinds, own[self.rows], len(self.lower)) for own in shares], float)

    def by_column(self, values: Array, n_columns: int) -> Array:
        """From components x kinds to components x columns."""
        return np.array([np.bincount(self.column_of_kind, own, n_columns) for own in values], float)
