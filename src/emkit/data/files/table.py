"""A table read from a file.

The file is converted once, to the DuckDB table `numbers`, with NaN for a missing cell and infinity for one
that is no finite number. Text is never held in memory: the view `cells` goes back to the disk for it.
"""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

import duckdb
import numpy as np

from emkit.arrays import Array
from emkit.data.files import output, roles, sources, texts
from emkit.data.files.database import Database, literal
from emkit.data.files.spelling import LOSSY, MISSING, is_number, number_sql
from emkit.data.table import Table
from emkit.errors import InputError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " ", "comma": ",", "semicolon": ";"}
_STREAMING_MEGABYTES = 500


def read_table(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    decimal: str | None = None,
    skip: int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    prose: bool = False,
    n_rows: int | None = None,
) -> "TableFile":
    """Read delimited text, gzipped or not, or Parquet. The layout is worked out where it is not given.

    With `prose`, cells are expected to hold sentences, and so a space is never guessed to be the separator.
    With `n_rows`, only the head of the file is read, though all of it can be written out again.
    """
    if separator is not None:
        separator = _SEPARATOR_NAMES.get(separator.lower(), separator)
        if len(separator) != 1 or separator in '"\r\n\0':
            raise InputError(f"--separator takes one character, 'tab' or 'space', not {separator!r}.")
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal takes '.' or ',', not {decimal!r}.")
    if skip is not None and not 0 <= skip < 2**31:
        raise InputError(f"--skip takes a number of lines, not {skip}.")
    return _read(
        path,
        encoding,
        decimal is not None,
        lambda db: sources.open_cells(db, Path(path), separator, decimal, skip, header, encoding, prose),
        n_rows,
    )


def read_lines(path: str | os.PathLike[str], encoding: str | None = None) -> "TableFile":
    """Read text as a table of one column, with a row for each line."""
    return _read(path, encoding, False, lambda database: sources.open_lines(database, Path(path), encoding))


def _read(
    path: str | os.PathLike[str],
    encoding: str | None,
    decimal_stated: bool,
    opened: Callable[[Database], sources.Source],
    n_rows: int | None = None,
) -> "TableFile":
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"--encoding takes a name such as cp1252 or utf-16, not {encoding!r}.") from None
    try:
        database = Database()
        return TableFile(Path(path), database, opened(database), decimal_stated, n_rows)
    except sources.READ_ERRORS as error:
        raise InputError(f"Cannot read {path}. {sources.explain(error, encoding)}") from error


class TableFile:
    """The columns `names` and the `n_rows` rows of a file. Made by `read_table`."""

    def __init__(
        self, path: Path, database: Database, source: sources.Source, decimal_stated: bool, n_rows: int | None
    ) -> None:
        self.path, self._database, self._source, self.decimal = path, database, source, source.decimal
        self._spelling, self._all_cells = (source.decimal, decimal_stated), "cells"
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
        if self.n_rows == 0:
            raise InputError("It has a header but no rows.")

    def _number_sql(self, j: int) -> str:
        if self._source.stored_as_numbers[j]:
            return f"coalesce(c{j}::DOUBLE, 'NaN'::DOUBLE)"
        return number_sql(f"c{j}::VARCHAR", *self._spelling)

    def write_parsed(self, path: Path, as_text: Collection[str]) -> None:
        """All the rows as Parquet: each column as it was written (c0, c1, ...), and as it is read (n0, n1, ...)."""
        read = [
            texts.text_sql(self._database, j)[0]
            if name in as_text and np.isinf(self._column(j)).any()
            else self._number_sql(j)
            for name, j in self._index.items()
        ]
        columns = ", ".join(f"c{j}, {sql} AS n{j}" for j, sql in enumerate(read))
        options = f"FORMAT parquet, ROW_GROUP_SIZE {max(2048, min(122_880, 1_000_000 // len(read)))}"
        try:
            self._database.run("PRAGMA disable_optimizer")
            self._database.run(f"COPY (SELECT {columns} FROM all_cells) TO {literal(path)} ({options})")
        except duckdb.Error as error:
            raise InputError(f"Cannot read {self.path}. {sources.explain(error, None)}") from error

    def place(self, row_index: int) -> str:
        """Where a 0-based row is, counting from under the header and passing over empty rows."""
        return f"data row {row_index + 1}"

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

    def table(self, names: Sequence[str], as_text: Collection[str] = (), *, limits: bool = True) -> Table:
        """The named columns, with cells such as <0.6 as intervals. Those in `as_text` may hold any text."""
        values, upper, levels = np.empty((self.n_rows, len(names))), {}, {}
        for i, (name, own) in enumerate(zip(names, self.resolve(names), strict=True)):
            j = self._index[own]
            values[:, i] = column = self._column(j)
            if not (unreadable := np.isinf(column)).any():
                continue
            if name in as_text:
                values[:, i], levels[i] = texts.categories(self._database, j)
                continue
            below, limit = texts.limits(self._database, j, *self._spelling)
            if (wrong := unreadable & ~(limits & np.isfinite(limit))).any():
                raise self._unreadable(own, int(wrong.argmax()))
            values[:, i] = np.where(unreadable, np.where(below, -np.inf, limit), column)
            upper[i] = np.where(unreadable, np.where(below, limit, np.inf), column)
        numbers = [i for i in range(len(names)) if i not in levels and i not in upper]
        if (
            self._source.is_text
            and self._all_cells == "cells"
            and self._ends_with_totals([values[:, i] for i in numbers])
        ):
            place = self.place(self.n_rows - 1)
            raise InputError(f"The last row of {self.path} ({place}) holds totals, not data. Remove it.")
        ends = np.column_stack([upper.get(i, values[:, i]) for i in range(len(names))]) if upper else None
        return Table(values, list(names), self.place, ends, levels)

    def write_with(self, path: str | os.PathLike[str] | None, extra: Mapping[str, Array]) -> None:
        """Write every row with the `extra` columns added: as Parquet if the name says so, else as CSV."""
        if any(np.shape(values) != (self.n_rows,) for values in extra.values()):
            raise ValueError(f"Each extra column must have {self.n_rows} values.")
        target = None if path is None else Path(path)
        added = {f"e{i}": np.ascontiguousarray(values) for i, values in enumerate(extra.values())}
        names, tables = made_unique([*self.names, *extra]), self._all_cells
        if added:
            self._database.connection.register("extra", added)
            tables += " POSITIONAL JOIN extra"
        try:
            if target and target.exists() and self.path.exists() and target.samefile(self.path):
                raise InputError(f"{path} is the input file. Choose another name for the output.")
            if target and target.suffix.lower() == ".parquet":
                columns = dict(zip(names, [*self._parquet_columns(), *added], strict=True))
                output.write_parquet(self._database, target, columns, f"{tables} POSITIONAL JOIN numbers")
            else:
                own = [output.csv_text_sql(e, ".") if values.dtype.kind in "OU" else e for e, values in added.items()]
                columns = dict(zip(names, [*self._csv_columns(), *own], strict=True))
                output.write_csv(self._database, target, columns, tables)
        except BrokenPipeError:
            raise  # The reader has seen enough, which is no fault of the input.
        except (OSError, UnicodeError, duckdb.Error) as error:
            cause = getattr(error, "strerror", None) or str(error).removeprefix(f"Cannot write {path}: ")
            raise InputError(f"Cannot write {path or 'the output'}: {cause}") from error

    def _csv_columns(self) -> list[str]:
        return [
            f"c{j}" if stored else output.csv_text_sql(f"c{j}", self._source.decimal)
            for j, stored in enumerate(self._source.stored_as_numbers)
        ]

    def _parquet_columns(self) -> list[str]:
        """Text becomes numbers where nothing is lost by it."""
        if not self._source.is_text:
            return [f"c{j}" for j in self._index.values()]
        lossy = f"SELECT bool_or(regexp_full_match(COLUMNS(*), '{LOSSY}')) FROM cells"
        return [
            f"c{j}" if is_lossy or np.isinf(self._column(j)).any() else f"nullif(n{j}, 'NaN'::DOUBLE)"
            for j, is_lossy in enumerate(self._database.run(lossy).fetchall()[0])
        ]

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
        matches = [own for own in self.names if own.strip().casefold() == name.strip().casefold()]
        if len(matches) != 1:
            fault = "more than one column like" if matches else "no column"
            raise InputError(f"{self.path} has {fault} {name!r}. Its columns are: {', '.join(self.names)}.")
        return matches[0]

    def _unreadable(self, name: str, row_index: int) -> InputError:
        text = self._row(row_index)[self._index[name]]
        if is_number(text) and ("," in text or "." in text):
            advice = "Give the decimal mark (--decimal . or --decimal ,) and keep to it."
        elif row_index < 3 and self._source.is_text:
            advice = "Mend it or, if titles or units stand above the data, pass over them with --skip."
        else:
            advice = "Mend or empty the cell, or choose other --columns."
        place = f"{self.path}, column {name!r}, {self.place(row_index)}"
        return InputError(f"{place}: cannot read {text[:60]!r} as a finite number. {advice}")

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


def made_unique(names: list[str]) -> list[str]:
    """Number the repeats of a name: x, x_2, x_3."""
    given = set(names)
    unique: dict[str, None] = {}
    for name in names:
        candidate, number = name, 1
        while candidate in unique or (number > 1 and candidate in given):
            number += 1
            candidate = f"{name}_{number}"
        unique[candidate] = None
    return list(unique)
