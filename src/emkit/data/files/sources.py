"""Opening a file of any format as a `TableFile`."""

import csv
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from emkit.data.batches import add_in_order
from emkit.data.cells import arrow
from emkit.data.files import statistical, workbook
from emkit.data.files.delimited import BLOCK_CHARACTERS, blocks_of_cells, without_empty_rows
from emkit.data.files.layout import HEAD_LINES, ReadOptions, find_layout, made_unique
from emkit.data.files.local import LocalFile
from emkit.data.files.parquet import NoRowsError, ParquetFile
from emkit.data.files.spelling import NumberFormat
from emkit.data.files.table import TableFile
from emkit.errors import InputError

_FEW_CELLS = 100_000  # They do not repay a second thread.


def read_table(path: str | os.PathLike[str] | LocalFile, *, streamed: bool = False, **given: Any) -> TableFile:
    """Read a file of any format, or "-" for standard input. `given` are `ReadOptions`."""
    file = path if isinstance(path, LocalFile) else LocalFile(path)
    options = ReadOptions(**given)
    stated = options.decimal is not None
    with _explained(file, options.encoding):
        if file.kind == "workbook":
            sheet, decimal = workbook.sheet_as_text(file.stored_at, options.sheet, options.decimal)
            options = replace(options, separator=workbook.SEPARATOR, decimal=decimal)
            return _read_delimited(file, sheet, options, stated, streamed)
        if options.sheet is not None:
            raise InputError("It is not a workbook, so leave out --sheet.")
        if file.is_text:
            with file.text(options.encoding) as text:
                return _read_delimited(file, text, options, stated, streamed)
        number_format = NumberFormat(options.decimal or ".", stated)
        if file.kind == "Parquet":
            stored = ParquetFile(file).in_small_groups() if streamed else ParquetFile(file)
            return TableFile(stored, made_unique(stored.names), number_format, streamed, options.missing)
        columns, labels = statistical.read_statistical(file.stored_at, file.kind, options.encoding)
        labels = labels if options.value_labels else {}
        both = [*(columns | labels).values(), *(columns[name] for name in labels)]
        stored = ParquetFile.copy_of(file, [_numbered(both)])
        return TableFile(stored, list(columns), number_format, streamed, options.missing, list(labels))


def read_tables(paths: Sequence[Path | LocalFile], **given: Any) -> Iterator[TableFile]:
    """Files to stream as one table, each opened when it is reached. One with only a header adds no rows."""
    has_rows = False
    for path in paths:
        try:
            yield read_table(path, streamed=True, **given)
            has_rows = True
        except NoRowsError:
            if not has_rows and path is paths[-1]:
                raise


def read_lines(file: LocalFile, encoding: str | None = None) -> TableFile:
    """Read text as a table of one column, with a row for each line."""
    with _explained(file, encoding), file.text(encoding) as text:
        tables = []
        while lines := text.readlines(BLOCK_CHARACTERS):
            tables.append(pa.Table.from_arrays([arrow.from_texts([line.rstrip("\n") for line in lines])], ["text"]))
        if not tables:
            raise InputError("It is empty.")
        return TableFile(ParquetFile.copy_of(file, tables), ["text"], NumberFormat())


def _read_delimited(file: LocalFile, text: TextIO, options: ReadOptions, stated: bool, streamed: bool) -> TableFile:
    """Text is parsed once, into a copy that has each column as it was written, and then each as numbers."""
    head = [line.lstrip("\ufeff") for line in islice(text, HEAD_LINES + (options.skip or 0))]
    layout = find_layout(head, options)
    number_format = NumberFormat(layout.decimal, stated)

    def with_numbers(cells: pa.Table) -> pa.Table:
        parts = [(column,) for column in cells.columns]
        n_jobs = None if len(parts) * len(cells) > _FEW_CELLS else 1
        numbers = add_in_order(lambda column: [number_format.numbers(column)], parts, n_jobs)
        return _numbered([*cells.columns, *map(arrow.from_numpy, numbers)])

    empty_rows: list[int] = []
    blocks = blocks_of_cells(head, text, layout)
    tables = map(with_numbers, blocks if options.keep_empty_rows else without_empty_rows(blocks, empty_rows))
    copy = ParquetFile.copy_of(file, tables, use_dictionary=False, compression="lz4" if streamed else None)
    names = made_unique(layout.names)
    return TableFile(copy, names, number_format, streamed, options.missing, names, is_text=True, empty_rows=empty_rows)


def _numbered(columns: Sequence[arrow.Column]) -> pa.Table:
    return pa.Table.from_arrays(columns, list(map(str, range(len(columns)))))


@contextmanager
def _explained(file: LocalFile, encoding: str | None) -> Iterator[None]:
    """Turn whatever goes wrong into an error that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"Cannot read {file.path}. It is not {encoding or 'UTF-8'} text. If it is text, give --encoding "
            "(cp1252, utf-16, ...)."
        ) from error
    except (OSError, EOFError, zlib.error, csv.Error, pa.ArrowException, InputError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else str(error).partition("\n")[0]
        kind = NoRowsError if isinstance(error, NoRowsError) else InputError
        raise kind(f"Cannot read {file.path}. {cause}") from error
