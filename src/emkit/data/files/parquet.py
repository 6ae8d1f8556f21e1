"""A Parquet file, read a few row groups at a time. Files of other formats are copied to one."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from emkit.data.cells.arrow import Column
from emkit.data.disk.scratch import ScratchFolder
from emkit.data.files.local import LocalFile
from emkit.errors import InputError

_LARGEST_GROUP = 1 << 24  # Cells.
_COPY = "rows.parquet"


class NoRowsError(InputError):
    pass


class Piece(NamedTuple):
    """Some rows that follow each other, from the start of a row group."""

    groups: list[int]
    first: int
    n_rows: int


def write_tables(tables: Iterable[pa.Table], path: Path, **options: object) -> None:
    if (first := next(tables := iter(tables), None)) is None:
        raise NoRowsError("It has a header but no rows.")
    # Looking for repeats among measurements takes as long as writing them.
    options = {"use_dictionary": [own.name for own in first.schema if not pa.types.is_floating(own.type)]} | options
    with pq.ParquetWriter(path, first.schema, **options) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))


class ParquetFile:
    """The rows of `origin`: where they are, or in the `copy`, which lasts as long as this object."""

    def __init__(self, origin: LocalFile, copy: ScratchFolder | None = None) -> None:
        self.origin = origin
        self._copy = copy
        self._stored_at = origin.stored_at.absolute() if copy is None else copy.path / _COPY
        self._version = self._current_version()
        with pq.ParquetFile(self._stored_at) as file:
            self._metadata = file.metadata
            self._schema = file.schema_arrow
        self.names: list[str] = self._schema.names
        self.is_from_pandas = bool(self._schema.pandas_metadata)
        self.n_rows: int = self._metadata.num_rows
        if self.n_rows == 0:
            raise NoRowsError("It has a header but no rows.")
        self._sizes = np.array([self._metadata.row_group(i).num_rows for i in range(self._metadata.num_row_groups)])

    @classmethod
    def copy_of(cls, origin: LocalFile, tables: Iterable[pa.Table], **options: object) -> Self:
        copy = ScratchFolder()
        write_tables(tables, copy.path / _COPY, write_statistics=False, **options)
        return cls(origin, copy)

    def in_small_groups(self) -> Self:
        """A row group is read whole, so a file with huge ones is copied before it is streamed."""
        if self._sizes.max() <= max(1 << 20, _LARGEST_GROUP / len(self.names)):
            return self
        with pq.ParquetFile(self._stored_at, buffer_size=1 << 20, pre_buffer=False) as file:
            batches = file.iter_batches(max(_LARGEST_GROUP // 16 // len(self.names), 1024))
            return self.copy_of(self.origin, (pa.Table.from_batches([batch]) for batch in batches))

    def index_names(self) -> list[str]:
        """The columns that were the index of a pandas frame."""
        return [name for name in (self._schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)]

    def partition_keys(self) -> dict[str, str | None]:
        """Partitioned data keep some columns in the names of their folders, such as year=2020."""
        pairs = (folder.split("=", 1) for folder in self.origin.path.parent.parts if "=" in folder[1:])
        keys = {name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}
        return {name: value for name, value in keys.items() if name not in self.names}

    def pieces(self, n_rows: int = 1) -> Iterator[Piece]:
        """Runs of row groups with about this many rows."""
        groups = np.flatnonzero(self._sizes)
        firsts = self._sizes.cumsum() - self._sizes
        for run in np.split(groups, np.flatnonzero(np.diff(firsts[groups] // max(n_rows, 1))) + 1):
            yield Piece(run.tolist(), int(firsts[run[0]]), int(self._sizes[run].sum()))

    def head(self, n_rows: int) -> Piece:
        return next(self.pieces(n_rows))._replace(n_rows=min(n_rows, self.n_rows))

    def read(self, piece: Piece, positions: Sequence[int], use_threads: bool = False) -> list[Column]:
        names = [self.names[j] for j in positions]
        try:
            if self._current_version() != self._version:
                raise InputError(f"{self.origin.path} has changed since it was first read. Scan it again.")
            with pq.ParquetFile(self._stored_at, metadata=self._metadata, pre_buffer=False) as file:
                found = file.read_row_groups(piece.groups, list(dict.fromkeys(names)), use_threads)[: piece.n_rows]
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {self.origin.path}. {error}") from None
        # Arrow picks columns by name, and several may have the same.
        repeats = [self._schema.get_all_field_indices(name).index(j) for name, j in zip(names, positions, strict=True)]
        return [found[found.schema.get_all_field_indices(name)[i]] for name, i in zip(names, repeats, strict=True)]

    def _current_version(self) -> tuple[int, int]:
        status = self._stored_at.stat()
        return status.st_size, status.st_mtime_ns
