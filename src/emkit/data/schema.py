"""From the user's table to the rows that a family sees, in the same way for the fit and for new data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import fields
from emkit.data.batches import add_up
from emkit.data.cells.levels import folded, spellings_of_one
from emkit.data.cells.reading import Declared
from emkit.data.repeats import factorize
from emkit.data.rows import Rows
from emkit.data.table import Table
from emkit.errors import InputError


@dataclass(frozen=True)
class Source:
    """Where one column of the rows comes from."""

    position: int
    levels: tuple[Any, ...] = ()
    """The categories, if its cells are to be numbered."""
    trials_at: int | None = None
    """The position of the column that has its numbers of trials."""


@dataclass(frozen=True)
class Schema:
    sources: Sequence[Source]
    limits: tuple[float, float] | None = None
    """The range to which the data are known to be truncated."""

    @classmethod
    def restored(cls, saved: Mapping[str, Any], n_features: int) -> Schema:
        sources = [
            Source(
                fields.whole(source["position"], "a column", n_features),
                tuple(fields.listed(source["levels"], "levels")),
                None if source["trials_at"] is None else fields.whole(source["trials_at"], "a column", n_features),
            )
            for source in saved["sources"]
        ]
        return cls(sources, None if saved["limits"] is None else read_limits(saved["limits"]))

    @cached_property
    def positions(self) -> Array:
        return np.array([source.position for source in self.sources], int)

    @cached_property
    def _categorical(self) -> list[int]:
        return [j for j, source in enumerate(self.sources) if source.levels]

    @cached_property
    def _trials_at(self) -> list[int]:
        if all(source.trials_at is None for source in self.sources):
            return []
        return [source.position if source.trials_at is None else source.trials_at for source in self.sources]

    def encode(self, table: Table) -> Rows:
        if table.levels:
            numeric = {source.position for source in self.sources if not source.levels} | set(self._trials_at)
            numeric -= set(self.positions[self._categorical].tolist())
            table = table.numeric(spared=set(table.levels) - numeric)
        rows = Rows(table.values, gaps=table.check_values(), upper=table.upper).of_columns(self.positions)
        values = rows.values
        upper = rows.upper
        if self._categorical and not self._all_codes(table, rows):
            intervals = None if upper is None else upper > values
            values = np.array(values, float, order="F")
            for j in self._categorical:
                if intervals is not None and intervals[:, j].any():
                    cell = table.cell(int(intervals[:, j].argmax()), self.sources[j].position)
                    raise InputError(f"There is an interval in {cell}, which holds categories.")
                values[:, j] = _codes(table, self.sources[j], values[:, j])
            upper = None if intervals is None else np.where(intervals, rows.upper, values)  # type: ignore[arg-type]
        trials = table.values[:, self._trials_at].astype(float) if self._trials_at else None
        rows = Rows(values, gaps=rows.gaps, upper=upper, trials=trials)
        return rows if self.limits is None else self._within_limits(rows, table)

    @cached_property
    def _numbered(self) -> bool:
        return all(list(source.levels) == list(range(len(source.levels))) != [] for source in self.sources)

    def _all_codes(self, table: Table, rows: Rows) -> bool:
        """Whether every cell is the position of its level already, as 0, 1, 2 ... often are."""
        if not (self._numbered and rows.complete) or table.levels:
            return False
        sizes = np.array([len(source.levels) for source in self.sources])
        code = np.min_scalar_type(sizes.max())

        def n_unsound(batch: Rows, _: slice) -> int:
            with np.errstate(invalid="ignore"):
                codes = batch.values.astype(code)
            return not ((codes == batch.values).all() and (codes.max() < sizes.min() or (codes < sizes).all()))

        return not add_up(n_unsound, rows, 20 * len(sizes), 1)

    def _within_limits(self, rows: Rows, table: Table) -> Rows:
        assert self.limits is not None
        lower = np.maximum(rows.numbers, self.limits[0])
        upper = np.minimum(rows.numbers if rows.upper is None else rows.upper, self.limits[1])
        if (outside := lower > upper).any():
            cell = table.cell(int(outside.argmax()), self.sources[0].position)
            raise InputError(f"The value in {cell} is outside truncation={self.limits}.")
        if rows.gaps:  # Even a missing value is known to lie inside.
            lower = np.where(np.isnan(lower), self.limits[0], lower)
            upper = np.where(np.isnan(upper), self.limits[1], upper)
        return rows.with_cells(lower, upper if (upper > lower).any() else None, gaps=False)


def without_gaps(table: Table, advice: str) -> Table:
    """As numbers, for a model that takes neither gaps nor intervals. The `advice` follows a refusal of those."""
    table = table.numeric()
    try:
        return table.complete_numbers()
    except InputError as refusal:
        if table.upper is None and not np.isnan(table.values).any():
            raise
        raise InputError(f"{refusal} {advice}") from None


def read_limits(limits: Any, setting: str = "truncation") -> tuple[float, float]:
    try:
        lower, upper = (float(side * np.inf if end is None else end) for end, side in zip(limits, (-1, 1), strict=True))
    except TypeError, ValueError, OverflowError:
        lower = upper = np.nan
    if not lower < upper:
        raise InputError(f"{setting} must be (lower, upper), with None for an open end, but is {limits!r}.")
    return lower, upper


def _cells(table: Table, position: int, column: Array) -> tuple[list[Any], Array]:
    """The different cells of a column, in order, and which of them each row has. A gap comes after the last."""
    distinct, which = factorize(column)
    distinct = distinct[~np.isnan(distinct)]
    if position in table.levels:
        return [table.levels[position][int(code)] for code in distinct], which
    return [int(value) if value.is_integer() else value for value in distinct.tolist()], which


def spellings_in(table: Table, position: int) -> list[list[Any]]:
    """For each level of a column, in order, the ways in which it is spelled. The most frequent comes first."""
    cells, which = _cells(table, position, np.ascontiguousarray(table.values[:, position]))
    own = table.levels.get(position)
    if own is None or (isinstance(own, Declared) and own.ordered):
        return [[cell] for cell in cells]
    groups = spellings_of_one(cells, np.bincount(which).tolist(), table.keys[position])
    return [[cells[i] for i in group] for group in groups]


def levels_in(table: Table, position: int) -> list[Any]:
    return [spellings[0] for spellings in spellings_in(table, position)]


def _codes(table: Table, source: Source, column: Array) -> Array:
    cells, which = _cells(table, source.position, column)
    code = {level: i for i, level in enumerate(source.levels)}
    codes = [code.get(cell) for cell in cells]
    if None in codes and len(alike := {folded(level): i for level, i in code.items()}) == len(code):
        codes = [code.get(cell, alike.get(folded(cell))) for cell in cells]
    if None in codes:
        at = codes.index(None)
        cell = table.cell(int((which == at).argmax()), source.position)
        raise InputError(f"The level {cells[at]!r} in {cell} is not one of the model's: {list(source.levels[:10])}.")
    return np.array([*codes, np.nan])[which]
