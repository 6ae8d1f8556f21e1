"""What is missing: a null, a blank, a usual spelling among numbers, and whatever the user declares."""

import numbers
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from emkit.arrays import Array
from emkit.errors import InputError
lazy from emkit.data.cells.reading import Declared
lazy from emkit.data.table import Table

_SPELLINGS = r"NA na N/A n/a N/a #N/A <NA> NaN nan Nan NAN NULL Null null None none NONE missing Missing \N . - ?"
SPELLINGS = ("", *_SPELLINGS.split())
"""Among numbers. Case counts, since Na is sodium."""
OTHER_COLUMNS = "*"

Code = float | str
MissingSetting = Code | Iterable[Code] | Mapping[str | int, Code | Iterable[Code]] | None


@dataclass(frozen=True)
class Codes:
    """The values that stand for a gap in one column."""

    numbers: tuple[float, ...] = ()
    words: tuple[str, ...] = ()

    @classmethod
    def read(cls, given: object) -> Self:
        codes = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not all(isinstance(code, str | numbers.Real) and not isinstance(code, bool) for code in codes):
            raise InputError(f"missing_values takes numbers or texts, or a dict of them by column, not {given!r:.60}.")
        values = [value for value in map(_as_number, codes) if value is not None]
        words = tuple(code.strip() for code in codes if isinstance(code, str) and _as_number(code) is None)
        return cls(tuple(with_single_precision(values)), words)

    def holds(self, level: object) -> bool:
        return _as_number(level) in self.numbers or (isinstance(level, str) and level.strip() in self.words)

    def among(self, levels: list[object] | None) -> Self:
        """With the value labels of these numbers."""
        labelled = levels.codes if isinstance(levels, Declared) else {}
        return replace(self, words=(*self.words, *(label for label, code in labelled.items() if code in self.numbers)))


@dataclass(frozen=True)
class MissingValues:
    """The setting `missing_values`. Of a column that it does not cover, nothing has been said."""

    by_column: Mapping[str, Codes] = field(default_factory=dict)

    @classmethod
    def read(cls, setting: MissingSetting) -> Self:
        if setting is None:
            return cls()
        given = setting if isinstance(setting, Mapping) else {OTHER_COLUMNS: setting}
        return cls({str(name): Codes.read(codes) for name, codes in given.items()})

    def __bool__(self) -> bool:
        """Whether any value is to become a gap."""
        return any(codes != Codes() for codes in self.by_column.values())

    def covers(self, name: str | int) -> bool:
        return str(name) in self.by_column or OTHER_COLUMNS in self.by_column

    def require_among(self, names: Iterable[str | int]) -> None:
        """Under a misspelt name, the codes would be fitted as values."""
        known = list(dict.fromkeys(map(str, names)))
        if absent := [name for name in self.by_column if name != OTHER_COLUMNS and name not in known]:
            raise InputError(f"missing_values names the columns {absent}, which are not among {known[:30]}.")

    def of(self, name: str | int) -> Codes:
        return self.by_column.get(str(name), self.by_column.get(OTHER_COLUMNS, Codes()))

    def applied(self, table: Table) -> Table:
        """With gaps in place of the codes. It is copied only if it has any."""
        codes = [self.of(table.keys[j]).among(table.levels.get(j)) for j in range(len(table.keys) if self else 0)]
        found = {j: _is_code(table, j, own) for j, own in enumerate(codes)}
        if not (found := {j: where for j, where in found.items() if where.any()}):
            return table
        values = table.values.astype(float)
        upper = None if table.upper is None else table.upper.copy()
        levels = dict(table.levels)
        for j, where in found.items():
            values[where, j] = np.nan
            if j in levels:
                values[:, j], own = _remaining(values[:, j], levels.pop(j), codes[j])
                levels |= {} if own is None else {j: own}
            if upper is not None:
                upper[:, j] = np.where(where | (j in table.levels), values[:, j], upper[:, j])
        return replace(table, values=values, upper=upper, levels=dict(sorted(levels.items())))


UNDECLARED = MissingValues()


def missing_in(settings: Mapping[str, Any]) -> MissingValues:
    """Of an estimator."""
    return MissingValues.read(settings.get("missing_values"))


def with_single_precision(values: Iterable[float]) -> list[float]:
    """Each, and what float32 makes of it: -999.9 is then -999.9000244."""
    with np.errstate(over="ignore"):
        return [own for value in values for own in dict.fromkeys([float(value), float(np.float32(value))])]


def _as_number(cell: object) -> float | None:
    if isinstance(cell, str | numbers.Real) and not isinstance(cell, bool):
        with suppress(ValueError, OverflowError):
            return float(cell)
    return None


def _is_code(table: Table, j: int, codes: Codes) -> Array:
    column = table.values[:, j]
    if j in table.levels:
        return np.isin(column, [i for i, level in enumerate(table.levels[j]) if codes.holds(level)])
    is_code = np.isin(column, codes.numbers)
    return is_code if table.upper is None else is_code & (table.upper[:, j] == column)


def _remaining(positions: Array, levels: list[object], codes: Codes) -> tuple[Array, list[object] | None]:
    """A column without some of its levels. If those alone made it text, it is numbers again."""
    at = np.nan_to_num(positions, nan=-1).astype(int)
    kept = np.array([not codes.holds(level) for level in levels])
    remaining = [level for level, is_kept in zip(levels, kept, strict=True) if is_kept]
    values = [_as_number(level) for level in levels]
    had_words = any(value is None for value, is_kept in zip(values, kept, strict=True) if not is_kept)
    if isinstance(levels, Declared):
        remaining = Declared(remaining, levels.categories, levels.ordered)
    elif had_words and len(set(map(_as_number, remaining)) - {None}) == len(remaining):
        return np.array([*values, None], float)[at], None
    return np.r_[kept.cumsum() - 1, np.nan][at], remaining
