"""Opening a file as the view `cells`, whose columns c0, c1, ... hold what the file holds, unconverted."""

import csv
import glob
import io
import re
import zlib
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import duckdb
import numpy as np

from emkit.data.files import workbook
from emkit.data.files.database import Database, literal
from emkit.data.files.layout import HEAD_LINES, Layout, Stated, find_layout
from emkit.data.files.local import LocalFile
from emkit.errors import InputError

BLOCK_CHARACTERS = 1 << 18
READ_ERRORS = (OSError, EOFError, zlib.error, csv.Error, UnicodeError, duckdb.Error, InputError)
_NUMBER_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")


@dataclass(frozen=True)
class Source:
    names: list[str]
    stored_as_numbers: list[bool]
    decimal: str
    is_text: bool


def is_parquet(path: Path, signature: bytes) -> bool:
    return signature.startswith(b"PAR1\x15") or path.suffix.lower() == ".parquet"


def is_text(file: LocalFile) -> bool:
    return not (file.is_workbook or is_parquet(file.path, file.signature))


def open_cells(database: Database, file: LocalFile, stated: Stated) -> Source:
    if file.is_workbook:
        sheet, decimal = workbook.sheet_as_text(file.stored_at, stated.sheet, stated.decimal)
        return _open_delimited(database, sheet, replace(stated, separator=workbook.SEPARATOR, decimal=decimal))
    if stated.sheet is not None:
        raise InputError("It is not a workbook, so leave out --sheet.")
    if is_parquet(file.path, file.signature):
        return _open_parquet(database, file.stored_at, stated.decimal or ".")
    with file.text(stated.encoding) as text:
        return _open_delimited(database, text, stated)


def _open_delimited(database: Database, text: io.TextIOBase, stated: Stated) -> Source:
    head = [line.lstrip("\ufeff") for line in islice(text, HEAD_LINES + (stated.skip or 0))]
    if any("\0" in line for line in head):
        raise UnicodeError
    layout = find_layout(head, stated)
    _open_text(database, head, text, layout)
    return Source(layout.names, [False] * len(layout.names), layout.decimal, is_text=True)


def open_lines(database: Database, file: LocalFile, stated: Stated) -> Source:
    with file.text(stated.encoding) as text:
        lines = [line.rstrip("\n") for line in text]
    if not lines:
        raise InputError("It is empty.")
    if any("\0" in line for line in lines[:HEAD_LINES]):
        raise UnicodeError
    database.connection.register("lines", {"c0": np.array(lines, object)})
    database.run("CREATE TABLE cells AS SELECT c0::VARCHAR AS c0 FROM lines")
    return Source(["text"], [False], ".", is_text=False)


def _open_parquet(database: Database, path: Path, decimal: str) -> Source:
    # Absolute and escaped, the path can be neither a URL nor a pattern.
    scan = f"read_parquet({literal(glob.escape(str(path.absolute())))}, hive_partitioning = false)"
    names, types, *_ = zip(*database.run(f"DESCRIBE FROM {scan}").fetchall(), strict=True)
    database.run(f"CREATE VIEW cells AS FROM {scan} t({', '.join(f'c{j}' for j in range(len(names)))})")
    return Source(list(names), [bool(_NUMBER_TYPE.fullmatch(t)) for t in types], decimal, is_text=False)


def _open_text(database: Database, head: list[str], rest: io.TextIOBase, layout: Layout) -> None:
    """Copy the rows to plain UTF-8 with one kind of line end, which DuckDB reads strictly and in parallel."""
    copy = database.folder / "rows.csv"
    empty_row = re.compile(f"\n[ \t{re.escape(layout.separator)}]+(?=\n|\\Z)")
    with copy.open("w", encoding="utf-8", newline="") as out:
        # Empty lines stand in for those above the data, so that DuckDB's line numbers are the file's.
        block = "\n" * layout.lines_above + "".join(head[layout.lines_above :])
        while block:
            block = empty_row.sub("\n", "\n" + block)
            out.write((_single_spaced(block) if layout.separator == " " else block)[1:])
            block = rest.read(BLOCK_CHARACTERS) + rest.readline()
    columns = [f"c{j}" for j in range(len(layout.names))]
    database.run(f"""
        CREATE VIEW cells AS FROM read_csv(
            {literal(glob.escape(str(copy)))}, columns = {{{", ".join(f"{c}: 'VARCHAR'" for c in columns)}}},
            auto_detect = false, header = false, hive_partitioning = false, strict_mode = true,
            delim = {literal(layout.separator)}, quote = '"', escape = '"',
            allow_quoted_nulls = {len(columns) > 1}  -- In a single column, "" is a missing value.
        ) WHERE coalesce({", ".join(columns)}) IS NOT NULL""")


def _single_spaced(block: str) -> str:
    """Leave one space between cells and none around a row. Quoted text is kept as it is."""
    parts = block.split('"')
    outside = '"'.join(parts[::2]).replace("\t", " ")
    while "  " in outside:
        outside = outside.replace("  ", " ")
    parts[::2] = outside.replace("\n ", "\n").replace(" \n", "\n").split('"')
    return '"'.join(parts)


def explain(error: Exception, encoding: str | None) -> str:
    """One of READ_ERRORS in a user's words."""
    if isinstance(error, UnicodeError):
        return (
            f"It is not {encoding or 'UTF-8'} text. If it is text, give --encoding (cp1252, utf-16, ...). "
            "If it is compressed, other than by gzip, unpack it."
        )
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}."
    if not (place := re.search(r"CSV Error on Line: (\d+)\nOriginal Line: \n*(.{0,80})", str(error))):
        return str(error).partition("\n")[0]
    if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", str(error)):
        expected, found = map(int, counts.groups())
        fault = f"has {'more' if found > expected else 'fewer'} cells than the table's {expected}"
    else:
        fault = "has a misplaced quote or is too long"
    return f"Line {place[1]} {fault}: {place[2]!r}. Mend or remove it, or check --separator and --skip."
