"""Writing the rows of files, with results beside them, as CSV or Parquet. It goes a piece at a time."""

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from emkit.arrays import Array
from emkit.data.cells import arrow
from emkit.data.cells.arrow import Column
from emkit.data.disk.atomic import replacing, require_replaceable
from emkit.data.files.layout import made_unique
from emkit.data.files.local import LocalFile
from emkit.data.files.parquet import Piece, write_tables
from emkit.data.files.spelling import NUMBER
from emkit.data.files.table import TableFile
from emkit.errors import InputError

_FORMULA = r"(?s)(\s*[-+=@].|[\t\r]).*"
_PLAIN = r"^(-?\d+(\.\d+)?([eE][-+]?\d+)?|\w+)$"
_RESULT = re.compile(
    r"(^|[,\t])((probability_0|(level|state_0|factor_0)_lower)\b"
    r"|(component|prediction|imputation|log_density_error|(probability|factor|share|gate)_\d+)(_\d+)?$)"
)
"""In a header: a column that only a model adds, or the last one that it does."""
_PIECE_CELLS = 1 << 20


def require_target(path: Path) -> None:
    """Only an earlier table of results is replaced."""
    if path.suffix.lower() in (".xlsx", ".xls"):
        raise InputError(f"Cannot write {path}: workbooks are only read. Rows are written as .csv or .parquet.")
    require_replaceable(path, "a table of emkit's results", lambda _: _has_results(LocalFile(path)))


def _has_results(file: LocalFile) -> bool:
    try:
        if file.kind == "Parquet":
            return bool(_RESULT.search(",".join(pq.read_schema(file.path).names)))
        with file.text("utf-8") as text:
            return bool(_RESULT.search(text.readline().rstrip()))
    except OSError, EOFError, ValueError, zlib.error, pa.ArrowException:
        return False


def write_rows(
    files: Sequence[TableFile], results: Iterable[Mapping[str, Array]], path: str | os.PathLike[str] | None
) -> None:
    """As Parquet if the name says so, and else as CSV. `results` has columns for some rows at a time."""
    tables = (pa.Table.from_arrays(list(map(arrow.from_numpy, own.values())), list(own)) for own in results)
    _write(_beside(_own_rows(files, _is_parquet(path)), tables) if files else tables, files, path)


class Filling(NamedTuple):
    """What takes the place of a column's gaps."""

    numbers: Array
    """The whole column, unless it has donors."""
    gaps: Array
    donors: Array | None
    """For categories: for each row, a row that has the cell it is to get."""


def write_copies(file: TableFile, copies: Iterable[Mapping[str, Filling]], path: str | os.PathLike[str] | None) -> None:
    """The rows of a file, once for each copy, with that copy's number from 1 in a last column."""
    is_parquet = _is_parquet(path)

    def tables() -> Iterator[pa.Table]:
        own = pa.concat_tables(_own_rows([file], is_parquet))
        for number, fillings in enumerate(copies, 1):
            columns = [
                _filled(own[name], fillings[name], is_parquet) if name in fillings else own[name]
                for name in own.column_names
            ]
            numbers = arrow.from_numpy(np.full(len(own), number))
            yield pa.Table.from_arrays([*columns, numbers], made_unique([*own.column_names, "imputation"]))

    _write(tables(), [file], path)


def _filled(column: Column, filling: Filling, is_parquet: bool) -> Column:
    """In text, the known cells keep their spelling."""
    if filling.donors is not None:
        return column.take(arrow.from_numpy(filling.donors))
    numbers = filling.numbers
    is_whole = (
        not pa.types.is_floating(column.type) and (numbers == np.floor(numbers)).all() and np.abs(numbers).max() < 2**53
    )
    cells = arrow.from_numpy(numbers.astype(np.int64) if is_whole else numbers)
    if is_parquet:
        return cells
    is_gap = arrow.from_numpy(np.isin(np.arange(len(numbers)), filling.gaps))
    return pc.if_else(is_gap, arrow.to_text(cells), arrow.to_text(column))


def _is_parquet(path: str | os.PathLike[str] | None) -> bool:
    return path is not None and Path(path).suffix.lower() == ".parquet"


def _write(rows: Iterable[pa.Table], files: Sequence[TableFile], path: str | os.PathLike[str] | None) -> None:
    target = None if path is None else Path(path)
    is_parquet = _is_parquet(path)
    try:
        if target is None:
            return _write_csv(rows, sys.stdout, ",")
        inputs = [file.stored.origin.stored_at for file in files]
        if target.exists() and any(own.exists() and target.samefile(own) for own in inputs):
            raise InputError(f"{path} is one of the input files. Choose another name for the output.")
        require_target(target)
        with replacing(target) as scratch:
            return write_tables(rows, scratch) if is_parquet else _write_csv_file(rows, scratch, target.name)
    except BrokenPipeError:
        raise  # The reader has seen enough, which is no fault of the input.
    except (OSError, UnicodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).removeprefix(f"Cannot write {path}: ")
        raise InputError(f"Cannot write {path or 'the output'}: {cause}") from error


def _own_columns(file: TableFile, piece: Piece, is_parquet: bool) -> dict[str, Column]:
    """For Parquet, text becomes numbers where nothing is lost by it. For CSV, decimal commas become points."""
    names = [*file.names, *file.partition_keys]
    columns = dict(zip(names, file.columns(piece, names), strict=True))
    if not is_parquet:
        return {name: file.number_format.with_points(column) for name, column in columns.items()}
    numbers = file.lossless_numbers
    return columns | dict(zip(numbers, file.columns(piece, numbers, parsed=True), strict=True))


def _own_rows(files: Sequence[TableFile], is_parquet: bool) -> Iterator[pa.Table]:
    """With every column that any of the files has, in a type that holds them all."""
    types: dict[str, pa.DataType] = {}
    for file in files:
        for name, column in _own_columns(file, Piece([], 0, 0), is_parquet).items():
            types[name] = _common_type(types.get(name, column.type), column.type)
    for file in files:
        for piece in file.pieces(_PIECE_CELLS // len(types)):
            own = _own_columns(file, piece, is_parquet)
            columns = [own.get(name, pa.nulls(piece.n_rows)).cast(types[name]) for name in types]
            yield pa.Table.from_arrays(columns, list(types))


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    try:
        both = pa.unify_schemas([pa.schema({"": own}) for own in (first, second)], promote_options="permissive")
    except pa.ArrowException:
        return pa.string()
    return both.types[0]


def _beside(inputs: Iterable[pa.Table], results: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The two may be cut in different places."""
    waiting = next(results)
    for table in inputs:
        while waiting.num_columns and len(waiting) < len(table):
            waiting = pa.concat_tables([waiting, next(results)])
        columns = [*table.columns, *waiting[: len(table)].columns]
        yield pa.Table.from_arrays(columns, made_unique(table.column_names + waiting.column_names))
        waiting = waiting[len(table) :]


def _write_csv_file(tables: Iterable[pa.Table], path: Path, name: str) -> None:
    """The `name` that it is to have says whether it has tabs, and whether it is gzipped."""
    separator = "\t" if name.lower().removesuffix(".gz").endswith(".tsv") else ","
    with path.open("wb") as file:
        binary = gzip.GzipFile(name, "wb", 6, file) if name.lower().endswith(".gz") else file
        with io.TextIOWrapper(binary, "utf-8", newline="") as out:
            _write_csv(tables, out, separator)


def _write_csv(tables: Iterable[pa.Table], out: TextIO, separator: str) -> None:
    """Arrow's own writer would put every text in quotes, numbers from a text file among them."""
    for i, table in enumerate(tables):
        if i == 0:
            names = _csv_cells(arrow.from_texts(table.column_names), separator)
            out.write(separator.join(names.to_pylist()) + "\n")
        lines = arrow.joined([_csv_cells(column, separator) for column in table.columns], separator)
        out.write("\n".join([*lines.to_pylist(), ""]))


def _csv_cells(column: Column, separator: str) -> Column:
    """In quotes where they are needed, and behind an apostrophe if a spreadsheet would run them."""
    text = arrow.to_text(column)
    # Numbers need neither, and one look at a column of them is enough.
    if not arrow.holds_numbers(column) and not pc.all(pc.match_substring_regex(text, _PLAIN)).as_py():
        formulas = arrow.matches(text, _FORMULA) & ~arrow.matches(text, f" *(?:{NUMBER.pattern}) *")
        text = pc.if_else(arrow.from_numpy(formulas), arrow.joined([arrow.scalar("'"), text]), text)
        quote = arrow.scalar('"')
        quoted = arrow.joined([quote, pc.replace_substring(text, '"', '""'), quote])
        text = pc.if_else(pc.match_substring_regex(text, f'^$|["#\r\n{separator}]'), quoted, text)
    return pc.coalesce(text, arrow.scalar(""))
