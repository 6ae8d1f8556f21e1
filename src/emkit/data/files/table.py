"""A table read from a file.

The file is converted once, to the DuckDB table `numbers`, with NaN for a missing cell and infinity for one
that is no finite number. Text is never held in memory: the view `cells` goes back to the disk for it.
"""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from emkit.arrays import Array
from emkit.data.files import output, roles, sources, texts
from emkit.data.files.database import Database, literal
from emkit.data.files.layout import Stated, made_unique
from emkit.data.files.local import LocalFile
from emkit.data.files.spelling import MISSING, number_sql
from emkit.data.table import Table
from emkit.errors import InputError

_STREAMING_MEGABYTES = 500


def read_table(
    path: str | os.PathLike[str] | LocalFile,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    skip: int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    prose: bool = False,
    n_rows: int | None = None,
) -> "TableFile":
    """Read delimited text, gzipped or not, Parquet or xlsx, or "-" for standard input.

    The layout is worked out where it is not given.
    With `prose`, cells are expected to hold sentences, and so a space is never guessed to be the separator.
    With `n_rows`, only the head of the file is read, though all of it can be written out again.
    """
    stated = Stated(separator, decimal, skip, header, encoding, sheet, prose)
    return _read(path, stated, sources.open_cells, n_rows)


def read_lines(path: str | os.PathLike[str] | LocalFile, encoding: str | None = None) -> "TableFile":
    """Read text as a table of one column, with a row for each line."""
    return _read(path, Stated(encoding=encoding), sources.open_lines, None)


def _read(
    path: str | os.PathLike[str] | LocalFile,
    stated: Stated,
    opener: Callable[[Database, LocalFile, Stated], sources.Source],
    n_rows: int | None,
) -> "TableFile":
    file = path if isinstance(path, LocalFile) else LocalFile(path)
    try:
        database = Database()
        return TableFile(file, database, opener(database, file, stated), stated.decimal is not None, n_rows)
    except sources.READ_ERRORS as error:
        kind = NoRowsError if isinstance(error, NoRowsError) else InputError
        raise kind(f"Cannot read {file.path}. {sources.explain(error, stated.encoding)}") from error


class NoRowsError(InputError):
    pass


class TableFile:
    """The columns `names` and the `n_rows` rows of a file. Made by `read_table`."""

    def __init__(
        self, file: LocalFile, database: Database, source: sources.Source, decimal_stated: bool, n_rows: int | None
    ) -> None:
        self._file = file
        self._database = database
        self._source = source
        self.path = file.path
        self.decimal = source.decimal
        self.spelling = (source.decimal, decimal_stated)
        self._all_cells = "cells"
        self.names = made_unique(source.names)
        self._index = {name: j for j, name in enumerate(self.names)}
        if n_rows is not None:
            self._all_cells = "all_cells"
            database.run(f"SET memory_limit = '{_STREAMING_MEGABYTES + len(self.names)}MB'")
            database.run(f"ALTER VIEW cells RENAME TO all_cells; CREATE TABLE cells AS FROM all_cells LIMIT {n_rows}")
        conversions = [f"{self._number_sql(j)} AS n{j}" for j in self._index.values()]
        # The optimizer would lift the work on odd spellings out of its branch, and do it for every cell.
        database.run("PRAGMA disable_optimizer")
        created = database.run(f"CREATE TABLE numbers AS SELECT {', '.join(conversions)} FROM cells")
        self.n_rows: int = created.fetchall()[0][0]
        database.run("PRAGMA enable_optimizer")
        self._has_last_row = n_rows is None or self.n_rows < n_rows
        if self.n_rows == 0:
            raise NoRowsError("It has a header but no rows.")

    def _number_sql(self, j: int) -> str:
        if self._source.stored_as_numbers[j]:
            return f"coalesce(c{j}::DOUBLE, 'NaN'::DOUBLE)"
        return number_sql(f"c{j}::VARCHAR", *self.spelling)

    def write_parsed(self, path: Path, as_text: Collection[str]) -> None:
        """All the rows as Parquet: each column as it was written (c0, c1, ...), and as it is read (n0, n1, ...)."""
        read = [
            texts.text_sql(self._database, j)[0] if name in as_text else self._number_sql(j)
            for name, j in self._index.items()
        ]
        try:
            output.write_parsed(self._database, path, read)
        except duckdb.Error as error:
            raise InputError(f"Cannot read {self.path}. {sources.explain(error, None)}") from error

    def place(self, row_index: int) -> str:
        """Where a 0-based row is, counting from under the header and passing over empty rows."""
        return f"data row {row_index + 1}"

    def has(self, name: str) -> bool:
        return bool(self._like(name))

    def _like(self, name: str) -> list[str]:
        return [own for own in self.names if own.strip().casefold() == name.strip().casefold()]

    def resolve(self, names: Iterable[str]) -> list[str]:
        """The file's own spelling of each name."""
        return [name if name in self._index else self._loose_match(name) for name in names]

    def measurements(self) -> tuple[list[str], dict[str, str]]:
        """The columns to cluster by default, and the reason for leaving out each of the others."""
        left_out = {name: reason for name, reason in self._reasons.items() if reason}
        return [name for name in self.names if name not in left_out], left_out

    @cached_property
    def _reasons(self) -> dict[str, str | None]:
        return {
            name: roles.reason_to_leave_out(name, self._column(j), partial(self._sample, j))
            for name, j in self._index.items()
        }

    def reconsider(self, name: str, values: Array, levels: list[Any] | None) -> None:
        """Judge a column that is empty in the head by these of its later cells."""
        values = values if levels is None else np.where(np.isnan(values), np.nan, np.inf)
        self._reasons[name] = roles.reason_to_leave_out(name, values, lambda: list(map(str, levels or ()))[:200])

    def categories(self) -> list[str]:
        """The columns of text that may name categories: not dates, and not numbers with a stray word."""
        return [name for name, reason in self.measurements()[1].items() if reason in ("text", "true or false")]

    def identifiers(self, name: str) -> Array:
        """A number for each different text in a column, so that 1.10 is not 1.1, or NaN where it is empty."""
        return texts.categories(self._database, self._index[self.resolve([name])[0]])[0]

    def texts(self, name: str) -> list[str]:
        rows = self._database.run(f"SELECT coalesce(c{self._index[name]}::VARCHAR, '') FROM cells")
        return [text for (text,) in rows.fetchall()]

    def numbers(self, names: Sequence[str]) -> Array:
        """The named columns as float64, rows by columns, with NaN where a cell is missing."""
        return self.table(names, limits=False).values

    def table(
        self,
        names: Sequence[str],
        as_text: Collection[str] = (),
        *,
        known_text: Collection[str] = (),
        limits: bool = True,
    ) -> Table:
        """The named columns, with cells such as <0.6 as intervals.

        Those in `as_text` may hold any text. Those in `known_text` are text even if every cell reads as a number.
        """
        values = np.empty((self.n_rows, len(names)))
        upper = {}
        levels = {}
        for i, (name, own) in enumerate(zip(names, self.resolve(names), strict=True)):
            j = self._index[own]
            values[:, i] = column = self._column(j)
            unreadable = np.isinf(column)
            if name in known_text or (name in as_text and unreadable.any()):
                values[:, i], levels[i] = texts.categories(self._database, j)
            elif unreadable.any():
                low, high = texts.limits(self._database, j, *self.spelling)
                if (wrong := unreadable & (np.isnan(low) | (not limits))).any():
                    raise self._unreadable(own, int(wrong.argmax()))
                values[:, i] = np.where(unreadable, low, column)
                upper[i] = np.where(unreadable, high, column)
        numbers = [i for i in range(len(names)) if i not in levels and i not in upper]
        if self._source.is_text and self._has_last_row and self._ends_with_totals([values[:, i] for i in numbers]):
            place = self.place(self.n_rows - 1)
            raise InputError(f"The last row of {self.path} ({place}) holds totals, not data. Remove it.")
        ends = np.column_stack([upper.get(i, values[:, i]) for i in range(len(names))]) if upper else None
        return Table(values, list(names), self.place, ends, levels)

    def write_with(self, path: str | os.PathLike[str] | None, extra: Mapping[str, Array]) -> None:
        """Write every row with the `extra` columns added: as Parquet if the name says so, else as CSV."""
        if any(np.shape(values) != (self.n_rows,) for values in extra.values()):
            raise ValueError(f"Each extra column must have {self.n_rows} values.")
        rows = output.Rows(self._database, self._source, self._all_cells, self._file.stored_at)
        rows.write(None if path is None else Path(path), made_unique([*self.names, *extra]), list(extra.values()))

    def _column(self, j: int) -> Array:
        return np.asarray(self._database.run(f"SELECT n{j} FROM numbers").fetchnumpy()[f"n{j}"])

    @cached_property
    def _head(self) -> list[tuple[str | None, ...]]:
        return self._database.run("SELECT trim(COLUMNS(*)::VARCHAR) FROM cells LIMIT 200").fetchall()

    def _sample(self, j: int) -> list[str]:
        """Some of a column's text. Only a column that starts empty costs a search."""
        if found := [text for row in self._head if (text := row[j]) and text not in MISSING]:
            return found
        present = f"trim(c{j}::VARCHAR) NOT IN ({', '.join(map(literal, MISSING))})"
        rows = self._database.run(f"SELECT trim(c{j}::VARCHAR) FROM cells WHERE {present} LIMIT 200")
        return [text for (text,) in rows.fetchall()]

    def _row(self, row_index: int) -> list[str]:
        row = self._database.run(f"SELECT COLUMNS(*)::VARCHAR FROM cells LIMIT 1 OFFSET {row_index}")
        return [(text or "").strip() for text in row.fetchall()[0]]

    def _loose_match(self, name: str) -> str:
        if len(matches := self._like(name)) != 1:
            fault = "more than one column like" if matches else "no column"
            raise InputError(f"{self.path} has {fault} {name!r}. Its columns are: {', '.join(self.names)}.")
        return matches[0]

    def _unreadable(self, name: str, row_index: int) -> InputError:
        place = f"{self.path}, column {name!r}, {self.place(row_index)}"
        return texts.unreadable(place, self._row(row_index)[self._index[name]], row_index < 3 and self._source.is_text)

    def _ends_with_totals(self, numbers: list[Array]) -> bool:
        columns = [column for column in numbers if not np.isnan(column[-1])]
        if columns and all(map(roles.ends_with_sum, columns)):
            return True
        last = self._database.run(f"FROM numbers WHERE rowid = {self.n_rows - 1}").fetchall()[0]
        if self.n_rows < 3 or not np.isinf(last).any():
            return False
        labels = {j: text for j, text in enumerate(self._row(self.n_rows - 1)) if roles.TOTAL_LABEL.fullmatch(text)}
        # A label that other rows share is a category: a total eclipse, an average mark.
        counts = (f"SELECT count(*) FROM cells WHERE trim(c{j}) = {literal(text)}" for j, text in labels.items())
        return any(self._database.run(count).fetchall() == [(1,)] for count in counts)
