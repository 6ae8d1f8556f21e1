"""Writing the input's rows, with results beside them, as CSV or Parquet."""

import csv
import gzip
import io
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np

from emkit.arrays import Array
from emkit.data.atomic import replacing
from emkit.data.files.database import Database, identifier, literal
from emkit.data.files.sources import Source
from emkit.data.files.spelling import LOSSY, NUMBER
from emkit.errors import InputError

_FORMULA = r"^(\s*[-+=@][\s\S]|[\t\r])"
_COMMA_NUMBER = r"\s*[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?\s*"


@dataclass(frozen=True)
class Rows:
    """The rows of the file `origin`, which are in the view `cells` of the database."""

    database: Database
    source: Source
    cells: str
    origin: Path

    def write(self, path: Path | None, names: list[str], extra: list[Array]) -> None:
        """`names` are those of the file's columns and then of the `extra` ones."""
        added = {f"e{i}": np.ascontiguousarray(values) for i, values in enumerate(extra)}
        tables = self.cells
        if added:
            self.database.connection.register("extra", added)
            tables += " POSITIONAL JOIN extra"
        try:
            if path and path.exists() and self.origin.exists() and path.samefile(self.origin):
                raise InputError(f"{path} is the input file. Choose another name for the output.")
            if path and path.suffix.lower() == ".parquet":
                columns = dict(zip(names, [*self._parquet_columns(), *added], strict=True))
                write_parquet(self.database, path, columns, f"{tables} POSITIONAL JOIN numbers")
            else:
                own = [csv_text_sql(e, ".") if values.dtype.kind in "OU" else e for e, values in added.items()]
                write_csv(self.database, path, dict(zip(names, [*self._csv_columns(), *own], strict=True)), tables)
        except BrokenPipeError:
            raise  # The reader has seen enough, which is no fault of the input.
        except (OSError, UnicodeError, duckdb.Error) as error:
            cause = getattr(error, "strerror", None) or str(error).removeprefix(f"Cannot write {path}: ")
            raise InputError(f"Cannot write {path or 'the output'}: {cause}") from error

    def _csv_columns(self) -> list[str]:
        return [
            f"c{j}" if stored else csv_text_sql(f"c{j}", self.source.decimal)
            for j, stored in enumerate(self.source.stored_as_numbers)
        ]

    def _parquet_columns(self) -> list[str]:
        """Text becomes numbers where nothing is lost by it."""
        if not self.source.is_text:
            return [f"c{j}" for j in range(len(self.source.names))]
        lossy = self.database.run(f"SELECT bool_or(regexp_full_match(COLUMNS(*), '{LOSSY}')) FROM cells").fetchall()
        unreadable = self.database.run("SELECT bool_or(isinf(COLUMNS(*))) FROM numbers").fetchall()
        return [
            f"c{j}" if any(faults) else f"nullif(n{j}, 'NaN'::DOUBLE)"
            for j, faults in enumerate(zip(*lossy, *unreadable, strict=True))
        ]


def write_parsed(database: Database, path: Path, read: list[str]) -> None:
    """Write each column of `all_cells` as Parquet, and beside it what its SQL in `read` makes of it."""
    columns = ", ".join(f"c{j}, {sql} AS n{j}" for j, sql in enumerate(read))
    options = f"FORMAT parquet, ROW_GROUP_SIZE {max(2048, min(122_880, 1_000_000 // len(read)))}"
    database.run("PRAGMA disable_optimizer")
    database.run(f"COPY (SELECT {columns} FROM all_cells) TO {literal(path)} ({options})")


def csv_text_sql(cell: str, decimal: str) -> str:
    """SQL for a cell's text, with a decimal point, and behind an apostrophe if a spreadsheet would run it."""
    text = f"CAST({cell} AS VARCHAR)"
    number = f"regexp_full_match(trim({text}), {literal(NUMBER.pattern)})"
    comma_number = f"regexp_full_match({text}, {literal(_COMMA_NUMBER)})" if decimal == "," else "false"
    pointed = f"replace(replace({text}, '.', ''), ',', '.')"
    return f"""CASE WHEN {comma_number} THEN {pointed}
                    WHEN regexp_matches({text}, {literal(_FORMULA)}) AND NOT {number} THEN '''' || {text}
                    ELSE {text} END"""


def write_csv(database: Database, path: Path | None, columns: dict[str, str], tables: str) -> None:
    """Write `columns`, which maps names to SQL, to `path` or else to standard output."""
    name = path.name.lower() if path else ""
    separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    # The header is written here because DuckDB would rename one of x and X.
    header = io.StringIO()
    names = ["'" + own if re.match(_FORMULA, own) else own for own in columns]
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names)
    body = database.folder / "output.csv"
    select = f"SELECT {', '.join(columns.values())} FROM {tables}"
    database.run(f"COPY ({select}) TO {literal(body)} (FORMAT csv, HEADER false, DELIMITER {literal(separator)})")
    with body.open(encoding="utf-8", newline="") as rows:
        if path is None:
            sys.stdout.write(header.getvalue())
            shutil.copyfileobj(rows, sys.stdout)
            return
        with (
            replacing(path) as scratch,
            scratch.open("wb") as file,
            io.TextIOWrapper(
                gzip.GzipFile(path.name, "wb", 6, file) if name.endswith(".gz") else file, "utf-8", newline=""
            ) as out,
        ):
            out.write(header.getvalue())
            shutil.copyfileobj(rows, out)


def write_parquet(database: Database, path: Path, columns: dict[str, str], tables: str) -> None:
    select = f"SELECT {', '.join(f'{sql} AS {identifier(name)}' for name, sql in columns.items())} FROM {tables}"
    with replacing(path) as scratch:
        database.run(f"COPY ({select}) TO {literal(scratch.absolute())} (FORMAT parquet, USE_TMP_FILE false)")
