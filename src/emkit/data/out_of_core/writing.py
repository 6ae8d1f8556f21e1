"""Results for a stream, written a chunk at a time."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from emkit.arrays import Array
from emkit.data.atomic import replacing
from emkit.data.files import read_table
from emkit.data.files.database import ScratchFolder
from emkit.data.files.table import made_unique
from emkit.data.out_of_core.scan import FileScan
from emkit.errors import InputError


def write_beside(X: Any, results: Iterable[Mapping[str, Array]], path: str | os.PathLike[str] | None) -> None:
    """As Parquet if the name says so, and else as CSV. The rows of files keep all their own columns too."""
    tables: Iterable[Any] = (pa.table(dict(own)) for own in results)
    typed = path is not None and Path(path).suffix.lower() == ".parquet"
    if isinstance(X, FileScan):
        if path is not None and any(Path(path).exists() and Path(path).samefile(own) for own in X.paths):
            raise InputError(f"{path} is one of the input files. Choose another name for the output.")
        tables = _beside(_own_rows(X, typed), iter(tables))
    if path is not None and typed:
        with replacing(path) as scratch:
            _write(tables, scratch)
        return
    _write(tables, (folder := ScratchFolder()).path / "rows.parquet")
    decimal = X.files[0].decimal if isinstance(X, FileScan) else None
    read_table(folder.path / "rows.parquet", decimal=decimal, n_rows=1).write_with(path, {})


def _own_rows(X: FileScan, typed: bool) -> Iterator[Any]:
    """With every column that any of the files has, in a type that holds them all."""
    types: dict[str, Any] = {}
    for file in X.files:
        for field in file.as_written([], typed).schema:
            types[field.name] = _common_type(types.get(field.name, field.type), field.type)
    for file, groups, _, size in X.pieces(X.n_columns):
        if size:
            own = file.as_written(groups, typed)
            try:
                columns = [(own[name] if name in file.names else pa.nulls(size)).cast(types[name]) for name in types]
            except pa.ArrowException as error:
                raise InputError(f"The rows of {file.path} cannot be written with the others: {error}") from None
            yield pa.table(columns, list(types))


def _common_type(first: Any, second: Any) -> Any:
    try:
        both = pa.unify_schemas([pa.schema({"": own}) for own in (first, second)], promote_options="permissive")
    except pa.ArrowException:
        return pa.string()
    return both.types[0]


def _beside(inputs: Iterable[Any], results: Iterator[Any]) -> Iterator[Any]:
    """The two may be cut in different places."""
    waiting = next(results)
    for table in inputs:
        while len(waiting) < len(table):
            waiting = pa.concat_tables([waiting, next(results)])
        own = waiting.slice(0, len(table))
        waiting = waiting.slice(len(table))
        yield pa.table([*table.columns, *own.columns], made_unique(table.column_names + own.column_names))


def _write(tables: Iterable[Any], path: Path) -> None:
    first = next(tables := iter(tables))
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))
