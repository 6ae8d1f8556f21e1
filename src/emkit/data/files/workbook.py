"""One sheet of an xlsx workbook as delimited text, so that it is then read like any other table.

openpyxl is used for giving every cell as it is. The faster fastexcel reads #DIV/0! as empty, and rounds to nine
decimals the numbers of a column that also holds text, such as a title.
"""

import csv
import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

lazy import openpyxl  # type: ignore[import-untyped]

from emkit.data.files.layout import HEAD_LINES
from emkit.data.files.spelling import decimal_mark
from emkit.errors import InputError

SEPARATOR = "\t"
MOST_MEGABYTES = 250  # Unpacked.
MOST_CELLS = 5_000_000
_LAST_ROW = 1 << 20  # Excel's.
_ADVICE = "Save the table as CSV or Parquet."


def sheet_as_text(path: Path, sheet: str | None, decimal: str | None) -> tuple[io.StringIO, str]:
    """The text, with a line for each row, and its decimal mark: that of any numbers that are stored as text."""
    rows = _rows(path, sheet)
    filled = [row for row in rows if row]
    margin = min((next(j for j, value in enumerate(row) if value is not None) for row in filled), default=0)
    width = max(map(len, filled), default=0)
    _check_cells(len(filled) * (width - margin))
    texts = [[value.strip() if isinstance(value, str) else "" for value in row] for row in filled[:HEAD_LINES]]
    decimal = decimal or decimal_mark(texts, SEPARATOR)
    empty = [""] * (width - margin) if width - margin > 1 else []
    text = io.StringIO(newline=None)
    csv.writer(text, delimiter=SEPARATOR, lineterminator="\n").writerows(
        [_spelled(value, decimal) for value in row[margin:]] + [""] * (width - len(row)) if row else empty
        for row in rows
    )
    text.seek(0)
    return text, decimal


def _spelled(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _rows(path: Path, sheet: str | None) -> list[list[Any]]:
    with _opened(path, results=False) as book:
        title = _named(book, sheet) if sheet is not None else _only_sheet(book)
        rows = []
        formulas = []
        for i, cells in enumerate(_cells(book[title])):
            rows.append([cell.value for cell in cells])
            formulas += [(i, j) for j, cell in enumerate(cells) if cell.data_type == "f"]
    if formulas:
        _fill_in_results(path, title, rows, formulas)
    for row in rows:
        while row and row[-1] is None:
            row.pop()
    return rows


def _fill_in_results(path: Path, title: str, rows: list[list[Any]], formulas: list[tuple[int, int]]) -> None:
    """It takes a second reading, since one alone cannot tell an empty cell from a formula that was never run."""
    with _opened(path, results=True) as book:
        results = list(_cells(book[title]))
    for i, j in formulas:
        if (cell := results[i][j]).value is None and cell.data_type == "n":
            raise InputError(
                f"The formula in cell {cell.coordinate} has no saved result. Open the workbook and save it again."
            )
        rows[i][j] = cell.value


@contextmanager
def _opened(path: Path, results: bool) -> Iterator[Any]:
    # Given a name rather than a file, openpyxl would go by its suffix. Its warnings are about formatting.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            if (size := sum(part.file_size for part in zipfile.ZipFile(file).infolist()) / 1e6) > MOST_MEGABYTES:
                raise InputError(f"It unpacks to {size:,.0f} MB, and a workbook may have {MOST_MEGABYTES}. {_ADVICE}")
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)) as book:
                yield book
        except InputError:
            raise
        except Exception as error:  # openpyxl lets through whatever its parsers raise.
            raise InputError(
                "It is not an xlsx workbook, or is damaged. Save the table as xlsx or CSV, "
                "or unpack it if it is a zip archive."
            ) from error


def _cells(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # Some programs understate them, which would cut off rows.
    n_cells = 0
    for cells in islice(rows := sheet.iter_rows(), _LAST_ROW):
        _check_cells(n_cells := n_cells + len(cells))
        yield cells
    if next(rows, None) is not None:
        raise InputError(f"The sheet has more than {_LAST_ROW:,} rows. {_ADVICE}")


def _check_cells(n_cells: int) -> None:
    if n_cells > MOST_CELLS:
        raise InputError(f"The sheet spans more than the {MOST_CELLS:,} cells that one may have. {_ADVICE}")


def _named(book: Any, name: str) -> str:
    titles: list[str] = [sheet.title for sheet in book.worksheets]
    for title in titles:
        if title.casefold() == name.casefold():
            return title
    raise InputError(f"It has no sheet {name!r}. For --sheet, its sheets are: {', '.join(titles)}.")


def _only_sheet(book: Any) -> str:
    titles: list[str] = [
        sheet.title
        for sheet in book.worksheets
        if sheet.sheet_state == "visible" and any(cell.value is not None for row in _cells(sheet) for cell in row)
    ]
    if len(titles) > 1:
        raise InputError(f"It has several sheets with data: {', '.join(titles)}. Choose one with --sheet.")
    if not titles:
        raise InputError("No visible sheet has any rows.")
    return titles[0]
