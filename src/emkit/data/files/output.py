"""Writing the input's rows, with results beside them, as CSV or Parquet."""

import csv
import io
import re
import shutil
import sys
from pathlib import Path

from emkit.data.atomic import replacing
from emkit.data.files.database import Database, identifier, literal
from emkit.data.files.spelling import NUMBER

_FORMULA = r"^(\s*[-+=@][\s\S]|[\t\r])"
_COMMA_NUMBER = r"\s*[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?\s*"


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
    # The header is written here because DuckDB would rename one of x and X.
    header = io.StringIO()
    names = ["'" + name if re.match(_FORMULA, name) else name for name in columns]
    csv.writer(header, lineterminator="\n").writerow(names)
    body = database.folder / "output.csv"
    select = f"SELECT {', '.join(columns.values())} FROM {tables}"
    database.run(f"COPY ({select}) TO {literal(body)} (FORMAT csv, HEADER false)")
    with body.open(encoding="utf-8", newline="") as rows:
        if path is None:
            sys.stdout.write(header.getvalue())
            shutil.copyfileobj(rows, sys.stdout)
            return
        with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as out:
            out.write(header.getvalue())
            shutil.copyfileobj(rows, out)


def write_parquet(database: Database, path: Path, columns: dict[str, str], tables: str) -> None:
    select = f"SELECT {', '.join(f'{sql} AS {identifier(name)}' for name, sql in columns.items())} FROM {tables}"
    with replacing(path) as scratch:
        database.run(f"COPY ({select}) TO {literal(scratch.absolute())} (FORMAT parquet, USE_TMP_FILE false)")
