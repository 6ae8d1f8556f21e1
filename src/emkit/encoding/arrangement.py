"""Rows as a model takes them, and the way back to the order in which they came."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data import Table
from emkit.data.cells.reading import cells_of
from emkit.encoding.time.finding import Timing
from emkit.encoding.time.times import Times, in_units
from emkit.errors import InputError
from emkit.wording import counted


class Sequenced(NamedTuple):
    table: Table
    """With each sequence's rows together."""
    sequence_starts: Array | None = None
    """None if the rows are independent."""
    order: Array | None = None
    """Which of the user's rows each of these is, if any was moved, added or dropped."""
    owners: Array | None = None
    """With an `order`: for each of the user's rows, the number of its sequence."""
    skipped: Array | None = None
    """The rows that were added for steps that the times skip. Each has the `order` and the time of the row before."""
    times: Times | None = None
    timing: Timing = Timing()
    n_dropped: int = 0
    """The rows that were left out for a missing covariate or response."""
    groups: Any = None
    """For a model of sequences: the `groups` as they were given, for their names."""

    @property
    def n_given(self) -> int:
        return len(self.table.values if self.owners is None else self.owners)

    def elapsed(self) -> Array | None:
        """In continuous time: the time since the row before, or 0 at the start of a sequence. Dates count in days."""
        if not self.timing.continuous or self.times is None or self.sequence_starts is None:
            return None
        gaps = np.diff(self.times.values, prepend=self.times.values[:1])
        return np.where(self.sequence_starts, 0.0, in_units(gaps))

    def span(self) -> str:
        """For a sentence about the times."""
        if self.times is None:
            return ""
        first, last = self.times[np.array([self.times.values.argmin(), self.times.values.argmax()])].labels()
        gaps = "" if self.skipped is None else f", with {counted(int(self.skipped.sum()), 'skipped step')} as gaps"
        return f", from {first} to {last}{gaps}"

    def names(self) -> list[str] | None:
        """Of the sequences, in our order, if groups marked several."""
        if self.groups is None or self.sequence_starts is None or self.sequence_starts.sum() < 2:
            return None
        firsts = np.flatnonzero(self.sequence_starts)
        cells = cells_of(self.groups, object if isinstance(self.groups, list) else None)
        return [str(cell).strip() for cell in cells[firsts if self.order is None else self.order[firsts]]]

    def taken(self, at: Array, skipped: Array | None = None) -> Sequenced:
        """These rows, among which each sequence's are still together. The `skipped` ones are emptied."""
        table = self.table
        starts = self.sequence_starts
        numbers = np.zeros(len(table.values), int) if starts is None else np.cumsum(starts) - 1
        upper = None if table.upper is None else table.upper[at]
        moved = replace(table, values=table.values[at], upper=upper, place=partial(_place, table.place, at, skipped))
        return self._replace(
            table=moved if skipped is None else emptied(moved, skipped),
            sequence_starts=None if starts is None else np.diff(numbers[at], prepend=-1) != 0,
            order=at if self.order is None else self.order[at],
            owners=numbers if self.owners is None else self.owners,
            skipped=skipped,
            times=self.times and self.times[at],
        )

    def arranged(self, values: Any, setting: str) -> Any:
        """Something with an entry for each of the user's rows, in our order."""
        if self.order is None:
            return values
        cells = cells_of(values, object if isinstance(values, list) else None)
        if cells.shape != (self.n_given,):
            raise InputError(
                f"{setting} must have one value for each of {self.n_given} rows, but has shape {cells.shape}."
            )
        return cells[self.order]

    def restored(self, values: Array) -> Array:
        """In the user's order. A row that was dropped gets NaN, or among whole numbers -1."""
        if self.order is None:
            return values
        real = slice(None) if self.skipped is None else ~self.skipped
        fill = {"i": -1, "O": None, "M": "NaT", "m": "NaT"}.get(values.dtype.kind, np.nan)
        result = np.full((self.n_given, *values.shape[1:]), fill, values.dtype)
        result[self.order[real]] = values[real]
        return result

    def weights(self, sample_weight: Any) -> Any:
        """One for each row, from one for each sequence or one for each row."""
        if sample_weight is None or (self.order is None and self.sequence_starts is None):
            return sample_weight
        if cells_of(sample_weight).ndim != 1:
            return sample_weight
        if self.sequence_starts is None:
            return self.arranged(sample_weight, "sample_weight")
        owners = np.cumsum(self.sequence_starts) - 1 if self.owners is None else self.owners
        n_sequences = int(owners.max()) + 1
        if len(sample_weight) not in (n_sequences, len(owners)):
            raise InputError(
                f"sample_weight must have a value for each of {n_sequences} sequences, but has {len(sample_weight)}."
            )
        if len(sample_weight) == n_sequences:
            return self.arranged(cells_of(sample_weight)[owners], "sample_weight")
        weights = cells_of(self.arranged(sample_weight, "sample_weight"))
        if (changes := (weights[1:] != weights[:-1]) & ~self.sequence_starts[1:]).any():
            raise InputError(
                "sample_weight is for whole sequences, "
                f"but changes within one at {self.table.place(int(changes.argmax()) + 1)}."
            )
        return weights


def emptied(table: Table, rows: Array) -> Table:
    """A copy with gaps in every cell of these rows."""
    upper = None if table.upper is None else np.where(rows[:, None], np.nan, table.upper)
    return replace(table, values=np.where(rows[:, None], np.nan, table.values), upper=upper)


def _place(place: Callable[[int], str], at: Array, skipped: Array | None, row: int) -> str:
    own = place(int(at[row]))
    return f"a step that is skipped after {own}" if skipped is not None and skipped[row] else own
