"""Splitting delimited text into cells, a block of lines at a time.

Arrow is fast, but takes a stray quote to open a cell that runs over many rows, and cannot name the line of a fault.
So a block that is not plainly regular goes through the standard library's strict parser first.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from itertools import chain
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from emkit.data.cells import arrow
from emkit.data.files.layout import Layout
from emkit.errors import InputError

BLOCK_CHARACTERS = 1 << 23
_CHARACTERS_PER_COLUMN = 20_000  # So that a block of a wide table still has many rows.
_LONGEST_CELL = 1 << 21
_QUOTED = '"(?:[^"]|"")*"'


def blocks_of_cells(head: list[str], rest: TextIO, layout: Layout) -> Iterator[pa.Table]:
    """The rows under the header. `head` has the lines that were already read.

    An empty line is a row only in a single column. In others, an empty row has separators.
    """
    size = max(BLOCK_CHARACTERS, _CHARACTERS_PER_COLUMN * layout.n_cells)
    empty_row = re.compile(f"\n[ \t{re.escape(layout.separator)}]+(?=\n|\\Z)")
    n_lines = layout.lines_above
    start = "".join(head[n_lines:])
    while block := start + rest.read(size) + rest.readline():
        start = ""
        block = empty_row.sub(partial(_plainly_empty, layout), "\n" + block)
        block = (_single_spaced(block) if layout.separator == " " else block)[1:]
        if (cells := _regular_cells(block, layout)) is None:
            block, n_read = _made_regular(block, rest, layout, n_lines)
            cells = _parsed(block, layout, len(layout.names))
        else:
            n_read = block.count("\n")
        n_lines += n_read
        if cells.num_rows:
            yield cells


def _plainly_empty(layout: Layout, row: re.Match[str]) -> str:
    has_cells = layout.separator != " " and layout.separator in row[0]
    return "\n" + (layout.separator * (layout.n_cells - 1) if has_cells else "")


def without_empty_rows(blocks: Iterable[pa.Table], passed_over: list[int]) -> Iterator[pa.Table]:
    """For each empty row, the number of others above it is added to `passed_over`."""
    n_above = 0
    for cells in blocks:
        if all(column.null_count for column in cells.columns):
            is_filled = reduce(pc.or_, (column.is_valid() for column in cells.columns))
            filled = arrow.to_mask(is_filled)
            passed_over += (n_above + filled.cumsum()[~filled]).tolist()
            cells = cells.filter(is_filled)
        n_above += cells.num_rows
        if cells.num_rows:
            yield cells


def _single_spaced(block: str) -> str:
    """Leave one space between cells and none around a row. Quoted text is kept as it is."""
    parts = block.split('"')
    outside = '"'.join(parts[::2]).replace("\t", " ")
    while "  " in outside:
        outside = outside.replace("  ", " ")
    parts[::2] = outside.replace("\n ", "\n").replace(" \n", "\n").split('"')
    return '"'.join(parts)


def _parsed(block: str, layout: Layout, n_cells: int) -> pa.Table:
    names = list(map(str, range(n_cells)))
    is_single = n_cells == 1 and bool(block)
    data = (block if is_single else f"\n{block}\n").encode()  # Arrow refuses an empty input.
    return pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(column_names=names, block_size=len(data), use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True, ignore_empty_lines=not is_single),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            check_utf8=False,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=len(layout.names) > 1,  # In a single column, "" is a missing value.
        ),
    )


def _regular_cells(block: str, layout: Layout) -> pa.Table | None:
    """None unless quotes enclose whole cells, and every row has the same number of cells."""
    ends = rf"\x{{{ord(layout.separator):x}}}\n"
    cell = f'(?:{_QUOTED}|[^"{ends}]*)'
    if '"' in block and not arrow.matches(arrow.from_texts([block]), f"{cell}(?:[{ends}]{cell})*")[0]:
        return None
    try:
        cells = _parsed(block, layout, layout.n_cells)
    except pa.ArrowInvalid:
        return None
    width = len(layout.names)
    return None if any(own.null_count < len(own) for own in cells.columns[width:]) else cells.select(range(width))


def _made_regular(block: str, rest: TextIO, layout: Layout, n_lines_above: int) -> tuple[str, int]:
    """The block without trailing separators, and its number of lines. Its last row may run on into the `rest`."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    inside = f"[^{re.escape(layout.separator)}\n]"
    lines = list(io.StringIO(re.sub(f"(?<!{inside}) *({_QUOTED}) *(?!{inside})", r"\1", block)))
    reader = csv.reader(chain(lines, rest), delimiter=layout.separator, strict=True)
    width = len(layout.names)
    rows = []
    while (at := reader.line_num) < len(lines):
        try:
            cells = next(reader)
        except csv.Error:
            raise _bad_line(n_lines_above + at, lines[at], "has a misplaced quote or is too long") from None
        if 0 < len(cells) < width or "".join(cells[width:]).strip():
            amount = "fewer" if len(cells) < width else "more"
            raise _bad_line(n_lines_above + at, lines[at], f"has {amount} cells than the table's {width}")
        rows.append(cells[:width])
    csv.writer(regular := io.StringIO(), delimiter=layout.separator, lineterminator="\n").writerows(rows)
    return regular.getvalue(), reader.line_num


def _bad_line(index: int, line: str, fault: str) -> InputError:
    shown = line.removesuffix("\n")[:80]
    return InputError(f"Line {index + 1} {fault}: {shown!r}. Mend or remove it, or check --separator and --skip.")
