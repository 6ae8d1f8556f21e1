"""A table of the user's, whatever it came as: numbers, intervals and texts, with column names."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.cells.missing import SPELLINGS
from emkit.data.cells.reading import DATES as DATES
from emkit.data.intervals import bounds_of
from emkit.errors import InputError

LARGEST = 1e140  # Squares, and their sums, must stay finite.
_MOST_NUMBERED_LEVELS = 9


class NotANumberError(InputError, TypeError):
    pass


@dataclass(frozen=True)
class Table:
    values: Array
    """NaN is a missing value. In a column that has `levels`, a value is a position among them."""
    names: list[str] | None = None
    place: Callable[[int], str] = "row {}".format
    """Where a row is, in words that its owner can follow."""
    upper: Array | None = None
    """Where this is above `values`, the cell is an interval."""
    levels: Mapping[int, list[Any]] = field(default_factory=dict)
    """The different cells of each column that did not come as numbers."""

    @cached_property
    def keys(self) -> list[str] | list[int]:
        """The columns' names, or their positions if they have none."""
        return self.names or list(range(self.values.shape[1]))

    def cell(self, row: int, column: int) -> str:
        return f"{self.place(row)}, column {self.keys[column]!r}"

    def cells(self, j: int) -> Array:
        """A column as it came."""
        if j not in self.levels:
            return self.values[:, j]
        levels = self.levels[j]
        codes = np.nan_to_num(self.values[:, j], nan=-1).astype(int)
        plain = set(map(type, levels)) in ({int}, {float}, {bool}) and codes.min() >= 0
        return (np.array(levels) if plain else np.array([*levels, None], object))[codes]

    def of_columns(self, wanted: Sequence[str]) -> Table:
        at = positions(self.names or [], wanted)
        columns = slice(at[0], at[-1] + 1) if at and at == list(range(at[0], at[-1] + 1)) else at  # A view if it can.
        levels = {new: self.levels[old] for new, old in enumerate(at) if old in self.levels}
        values = self.values[:, columns]
        upper = None if self.upper is None else self.upper[:, columns]
        has_intervals = upper is not None and (upper > values).any()
        return Table(values, list(wanted), self.place, upper if has_intervals else None, levels)

    def beside(self, other: Table) -> Table:
        """With the other's columns after its own."""
        width = self.values.shape[1]
        tables = (self, other)
        values = np.empty((len(self.values), width + other.values.shape[1]), order="F")
        values[:, :width] = self.values
        values[:, width:] = other.values
        upper = None
        if self.upper is not None or other.upper is not None:
            upper = np.hstack([table.values if table.upper is None else table.upper for table in tables])
        levels = {**self.levels, **{width + j: own for j, own in other.levels.items()}}
        return Table(values, self.names and other.names and self.names + other.names, self.place, upper, levels)

    def reads_as_numbers(self, j: int) -> bool:
        """Whether a column of text is mostly numbers. The odd word is then an error, and no reason for categories."""

        def is_number(level: object) -> bool:
            try:
                return not isinstance(level, bool) and bool(bounds_of(level))
            except TypeError, ValueError, OverflowError:
                return False

        levels = self.levels[j]
        return (
            len(levels) > _MOST_NUMBERED_LEVELS
            and sum(map(is_number, levels)) > 0.8 * len(levels)
            and not all(isinstance(level, int) for level in levels)  # Only a categorical type has such levels.
            and not all(hasattr(level, "closed") for level in levels)
        )

    def numeric(self, spared: Collection[int] = ()) -> Table:
        """With the texts of all but the `spared` columns read as numbers, or as limits such as "<0.6"."""
        if not (columns := [j for j in self.levels if j not in spared]):
            return self
        lower = self.values.astype(float)
        upper = np.array(self.values if self.upper is None else self.upper, float)
        for j in columns:
            ends = np.array([*(self._bounds(j, position) for position in range(len(self.levels[j]))), (np.nan, np.nan)])
            lower[:, j], upper[:, j] = ends[np.nan_to_num(lower[:, j], nan=-1).astype(int)].T
        return replace(self, levels={j: self.levels[j] for j in self.levels if j in spared}).with_ends(lower, upper)

    def with_ends(self, lower: Array, upper: Array) -> Table:
        """Two open ends become a missing value."""
        unknown = np.isnan(lower) | ((lower == -np.inf) & (upper == np.inf))
        lower = np.where(unknown, np.nan, lower)
        upper = np.where(unknown, np.nan, upper)
        return replace(self, values=lower, upper=upper if (upper > lower).any() else None)

    def _bounds(self, j: int, position: int) -> tuple[float, float]:
        level = self.levels[j][position]
        try:
            return bounds_of(level)
        except (TypeError, ValueError, OverflowError) as problem:
            why = f" ({problem})" if isinstance(problem, TypeError) else ""
            place = self.place(int((self.values[:, j] == position).argmax()))
            raise NotANumberError(
                f"{place.capitalize()} of column {self.keys[j]!r} holds {level!r}, which is not a number{why}."
            ) from None

    def by_key(self, counts: Array) -> dict[str | int, int]:
        """From a count for each column, without those that are zero."""
        return {self.keys[j]: int(counts[j]) for j in np.flatnonzero(counts).tolist()}

    def count_gaps(self) -> Array:
        """In each column. A text such as NA is one if the column is otherwise numbers."""
        if self.values.dtype.kind != "f" or not (self.levels or np.isnan(self.values.min(initial=0))):
            return np.zeros(self.values.shape[1], int)
        counts = np.count_nonzero(np.isnan(self.values), axis=0)
        for j, own in self.levels.items():
            spelled = [i for i, level in enumerate(own) if isinstance(level, str) and level in SPELLINGS]
            if spelled and self.reads_as_numbers(j):
                counts[j] += np.isin(self.values[:, j], spelled).sum()
        return counts

    def complete_numbers(self) -> Table:
        """For a model that takes neither gaps nor intervals."""
        table = self.numeric()
        table.check_values(gaps_allowed=False)
        return table

    def check_values(self, *, gaps_allowed: bool = True) -> bool:
        """Refuse infinities, and return whether any value is missing."""
        values = self.values
        if values.dtype.kind != "f" or (
            float(values.min()) >= -LARGEST and float(values.max()) <= LARGEST and self.upper is None
        ):
            return False
        gaps = np.isnan(values)
        if not gaps_allowed and (gaps.any() or self.upper is not None):
            row, column = np.argwhere(gaps if self.upper is None else gaps | (self.upper > values))[0]
            raise InputError(
                f"This model takes no missing value (NaN) or interval, but there is one in {self.cell(row, column)}."
            )
        for ends in (values, self.upper) if self.upper is not None else (values,):
            wrong = (ends > np.float64(LARGEST)) | (ends < np.float64(-LARGEST))
            if self.upper is not None:
                wrong &= ~(np.isinf(ends) & (self.upper > values))
            if wrong.any():
                row, column = np.argwhere(wrong)[0]
                value = ends[row, column]
                found = "infinity" if np.isinf(value) else f"{value:g}, which is too large to square,"
                raise InputError(f"The data hold {found} in {self.cell(row, column)}.")
        return bool(gaps.any())


def positions(names: Sequence[Any], wanted: Sequence[str], who: str = "The model") -> list[int]:
    position = {name: j for j, name in enumerate(names)}
    if absent := [name for name in wanted if name not in position]:
        raise InputError(f"{who} needs the columns {absent}, which are not among {list(names)}.")
    return [position[name] for name in wanted]
