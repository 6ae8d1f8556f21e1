"""Rows that stay on disk."""

import glob
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from emkit.data.out_of_core.chunks import Chunk, place_from
from emkit.data.out_of_core.parts import DaskParts, Parts
from emkit.data.table import Table, positions
from emkit.errors import InputError

CHUNK_CELLS = 1 << 20
_CELLS_IN_FLIGHT = 1 << 24


class Scan:
    """Made by `emkit.scan`."""

    columns: list[str] | None
    n_columns: int

    def chunks_of(self, columns: list[str] | None, by_name: Mapping[str, str]) -> tuple[Parts, list[int]]:
        """With these columns, and those for some roles. Each part has its number of rows."""
        raise NotImplementedError


class _ArrayScan(Scan):
    def __init__(self, array: Any, columns: Sequence[str] | None) -> None:
        if (
            array.ndim != 2
            or array.dtype.kind not in "fiub"
            or (columns is not None and len(columns) != array.shape[1])
        ):
            named = "" if columns is None else f", for {len(columns)} columns"
            raise InputError(
                f"An array to scan must be numbers, rows x columns, but is {array.dtype} of shape {array.shape}{named}."
            )
        self.array = array
        self.columns = None if columns is None else list(columns)
        self.n_columns = array.shape[1]

    def __repr__(self) -> str:
        return f"scan(an array of shape {self.array.shape})"

    def chunks_of(self, columns: list[str] | None, by_name: Mapping[str, str]) -> tuple[Parts, list[int]]:
        size = max(CHUNK_CELLS // max(self.n_columns, 1), 1)
        n = len(self.array)

        def chunk(first: int) -> Chunk:
            table = Table(
                np.asarray(self.array[first : first + size]), self.columns, partial(place_from, first, "row {}")
            )
            given = {role: table.of_columns([name]).values[:, 0] for role, name in by_name.items()}
            return Chunk(table if columns is None else table.of_columns(columns), given)

        firsts = range(0, n, size) or [0]
        return Parts([partial(chunk, first) for first in firsts]), [min(size, n - first) for first in firsts]


@dataclass(repr=False, eq=False)
class FileScan(Scan):
    paths: list[Path]
    asked: Sequence[str] | None
    layout: Mapping[str, Any]
    as_text: Collection[str] = ()
    head: Any = None
    """That of the first file, if it has been read."""

    on_cluster: bool = False
    """Whether Dask's workers are to read the rows, and keep them."""

    def __repr__(self) -> str:
        return f"scan({str(self.paths[0])!r}{f' and {len(self.paths) - 1} more' * (len(self.paths) > 1)})"

    @cached_property
    def files(self) -> list[Any]:
        from emkit.data.out_of_core.parsed_text import open_files

        head = self.head
        self.head = None
        return open_files(self.paths, self.layout, self.as_text, head)

    @cached_property
    def columns(self) -> list[str]:  # type: ignore[override]
        first = self.files[0]
        usual = [name for name in first.names if name not in first.on_request]
        names = usual if self.asked is None else list(self.asked)
        for file in self.files:
            own = {name.casefold() for name in file.names}
            positions(file.names, [name for name in names if name.casefold() not in own], f"A scan of {file.path}")
        return names

    @property
    def n_columns(self) -> int:  # type: ignore[override]
        return len(self.columns)

    def chunks_of(self, columns: list[str] | None, by_name: Mapping[str, str]) -> tuple[Parts, list[int]]:
        columns = self.columns if columns is None else columns
        for file in self.files:
            file.refuse_totals(columns)
        pieces = self.pieces(len(columns))
        most_threads = max(2, _CELLS_IN_FLIGHT // max(max(size for *_, size in pieces) * len(columns), 1))
        parts = Parts(
            [partial(file.chunk, groups, first, columns, by_name) for file, groups, first, _ in pieces], most_threads
        )
        return DaskParts.of(parts) if self.on_cluster else parts, [size for *_, size in pieces]

    def pieces(self, n_columns: int) -> list[tuple[Any, list[int], int, int]]:
        """Each is a file, some of its row groups, its first row in the file, and its number of rows."""
        return [(file, *piece) for file in self.files for piece in file.pieces(CHUNK_CELLS // max(n_columns, 1))]


def matching_files(source: Any) -> list[Path]:
    paths: list[Path] = []
    for pattern in source if isinstance(source, list | tuple) else [source]:
        if not isinstance(pattern, str | os.PathLike):
            raise InputError(f"scan takes a path, a pattern, a list of them or an array, not {pattern!r:.60}.")
        paths += sorted(_matches(Path(pattern)), key=_in_natural_order)
    if not paths:
        raise InputError("scan was given an empty list of files.")
    return paths


def _matches(pattern: Path) -> list[Path]:
    if pattern.is_dir():
        # Writers keep their unfinished files under such names.
        found = [
            path
            for path in pattern.glob("**/*.parquet")
            if path.is_file() and not any(part.startswith((".", "_")) for part in path.relative_to(pattern).parts)
        ]
        if not found:
            raise InputError(f"The folder {pattern} has no .parquet file. For others, give a pattern such as *.csv.")
        return found
    if pattern.exists():
        return [pattern]
    if not (names := glob.glob(str(pattern), recursive=True)):
        raise InputError(f"No file matches {str(pattern)!r}.")
    return [path for name in names for path in _matches(Path(name))]


def _in_natural_order(path: Path) -> list[tuple[str, int]]:
    """So that part 10 follows part 9."""
    return [(text, int(number or -1)) for text, number in re.findall(r"(\D*)(\d*)", str(path))]


def scan(
    source: Any,
    columns: Sequence[str] | None = None,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    skip: int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> Scan:
    """Rows that stay on disk, to be passed as X. A fit reads them again at every pass, and gives the exact result.

    `source` is a Parquet, CSV or .npy file, a pattern such as "rows/*.parquet", a list of those, a folder of Parquet
    files, or a memory-mapped array. `columns` picks the columns of a table, or names those of an array. Weights and
    groups can be given as the names of columns. The other arguments are for CSV, as on the command line.
    """
    if isinstance(source, Scan):
        return source
    columns = [columns] if isinstance(columns, str) else columns
    if isinstance(source, np.ndarray):
        return _ArrayScan(source, columns)
    paths = matching_files(source)
    if any(path.suffix == ".npy" for path in paths):
        if len(paths) > 1:
            raise InputError(f"A .npy file is scanned on its own, but {len(paths)} files were given.")
        return _ArrayScan(np.load(paths[0], mmap_mode="r"), columns)
    return FileScan(
        paths,
        columns,
        {"separator": separator, "decimal": decimal, "skip": skip, "header": header, "encoding": encoding},
    )
