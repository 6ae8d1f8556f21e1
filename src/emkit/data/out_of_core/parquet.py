"""A Parquet file, read a few row groups at a time."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from emkit.arrays import Array
from emkit.data.containers import read_column
from emkit.data.files.database import ScratchFolder
from emkit.data.out_of_core.chunks import Chunk, place_from
from emkit.data.table import Table
from emkit.errors import InputError

_LARGEST_GROUP = 1 << 24  # Cells.
COPY = "rows"


class ParquetFile:
    decimal = "."
    as_text: Collection[str] = ()
    """Of a text file: the columns that are not read as numbers."""

    def __init__(self, path: Path, copy: ScratchFolder | None = None) -> None:
        """If there is a `copy`, the rows are read from it, and it lasts as long as this object."""
        self.path = path
        self._copy = copy
        self._stored_at = path.absolute() if copy is None else copy.path / COPY
        try:
            with pq.ParquetFile(self._stored_at) as file:
                self._metadata = file.metadata
                schema = file.schema_arrow
        except pa.ArrowException as error:
            raise InputError(f"Cannot read {path}. {error}") from None
        self._keys = {name: value for name, value in self._folder_keys().items() if name not in schema.names}
        self.names: list[str] = [*schema.names, *self._keys]
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.on_request = {*self._keys, *(name for name in index if isinstance(name, str))}
        """The columns that a scan has only if it names them."""
        self._stamp = self._stamped()

    def _folder_keys(self) -> dict[str, str | None]:
        """Partitioned data keep some columns in the names of their folders, such as year=2020."""
        pairs = (folder.split("=", 1) for folder in self.path.parent.parts if "=" in folder[1:])
        return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}

    def _stamped(self) -> tuple[int, int]:
        return (status := self._stored_at.stat()).st_size, status.st_mtime_ns

    def _opened(self) -> Any:
        if self._stamped() != self._stamp:
            raise InputError(f"{self.path} has changed since it was first read. Scan it again.")
        return pq.ParquetFile(self._stored_at, metadata=self._metadata, pre_buffer=False)

    def refuse_totals(self, columns: Sequence[str]) -> None:
        """Only a text file may end in a row of them."""

    def has_words(self, name: str) -> bool:
        """Of a text file: whether a column has any cell that is no number."""
        return False

    def _own(self, name: str) -> str:
        return name if name in self.names else next(own for own in self.names if own.casefold() == name.casefold())

    def pieces(self, n_rows: int) -> Iterator[tuple[list[int], int, int]]:
        """Runs of row groups with about this many rows: the groups, the first row, and the count."""
        sizes = np.array([self._metadata.row_group(i).num_rows for i in range(self._metadata.num_row_groups)], int)
        firsts = sizes.cumsum() - sizes
        for run in np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(firsts // n_rows)) + 1):
            yield run.tolist(), int(firsts[run[:1]].sum()), int(sizes[run].sum())

    def in_small_groups(self) -> "ParquetFile":
        """A row group is read whole, so a file with huge ones is copied first."""
        largest = max((size for *_, size in self.pieces(1)), default=0)
        if largest <= 1 << 20 or largest * len(self.names) <= _LARGEST_GROUP:
            return self
        scratch = ScratchFolder()
        with (
            pq.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False) as file,
            pq.ParquetWriter(scratch.path / COPY, file.schema_arrow) as writer,
        ):
            for batch in file.iter_batches(max(_LARGEST_GROUP // 16 // len(self.names), 1024)):
                writer.write_batch(batch)
        return ParquetFile(self.path, scratch)

    def _read(self, groups: list[int], stored: Sequence[str]) -> Any:
        inside = [name for name in dict.fromkeys(stored) if name not in self._keys]
        try:
            with self._opened() as file:
                found = file.read_row_groups(groups, inside, use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {self.path}. {error}") from None
        for name, value in self._keys.items():
            if name in stored:
                found = found.append_column(name, pa.repeat(pa.scalar(value, pa.string()), found.num_rows))
        return found

    def as_written(self, groups: list[int], typed: bool = False) -> Any:
        """Every column, as an Arrow table. If it is to be `typed`, text becomes numbers where nothing is lost."""
        return self._read(groups, self.names)

    def _stored(self, name: str, role: str = "") -> str:
        return self._own(name)

    def _given(self, role: str, column: Any) -> Array:
        return column.to_numpy()

    def _place(self, first: int) -> Any:
        return partial(place_from, first, "row {} of " + self.path.name)

    def chunk(self, groups: list[int], first: int, columns: list[str], by_name: Mapping[str, str]) -> Chunk:
        stored = [self._stored(name) for name in columns]
        roles = {role: self._stored(name, role) for role, name in by_name.items()}
        found = self._read(groups, [*stored, *roles.values()])
        values = np.empty((found.num_rows, len(columns)), order="F")
        levels = {}
        for j, name in enumerate(stored):
            if (own := _fill(values[:, j], found[name], columns[j])) is not None:
                levels[j] = own
        given = {role: self._given(role, found[name]) for role, name in roles.items()}
        return Chunk(Table(values, columns, self._place(first), levels=levels), given)


def _fill(out: Array, column: Any, name: str) -> list[Any] | None:
    """With numbers, or else with positions among the levels that are returned."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        np.concatenate([piece.to_numpy(zero_copy_only=False) for piece in column.chunks], out=out)
        return None
    if pa.types.is_nested(column.type):
        raise InputError(f"Column {name!r} holds {column.type}, and not one value in each row. Leave it out.")
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        coded = column.combine_chunks().dictionary_encode()
        texts = coded.dictionary.to_pylist()
        order = sorted(range(len(texts)), key=texts.__getitem__)
        out[:] = np.r_[np.argsort(order), np.nan][coded.indices.fill_null(-1).to_numpy()]
        return [texts[i] for i in order]
    out[:], levels = read_column(
        (column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column).to_pandas(), name
    )
    return levels
