"""Rows that stay on disk."""

import glob
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from emkit.data.cells.missing import UNDECLARED, MissingValues
from emkit.data.cells.reading import cells_of
from emkit.data.out_of_core.chunks import Chunk, place_from
from emkit.data.out_of_core.parts import DaskParts, Parts
from emkit.data.table import Table, positions
from emkit.errors import InputError
lazy from emkit.data.files import read_tables

if TYPE_CHECKING:  # They bring in PyArrow.
    from emkit.data.files import TableFile
    from emkit.data.files.parquet import Piece

CHUNK_CELLS = 1 << 20
TIME = "time:"
"""Begins the role of a column that may hold the rows' times."""
_CELLS_IN_FLIGHT = 1 << 24


class Scan:
    """Rows that stay on disk. Made by `emkit.scan`, to be passed as X.

    Attributes
    ----------
    columns : list of str or None
        The names of the columns, or None for an array that was given none.
    n_columns : int
        Their number.
    """

    columns: list[str] | None
    n_columns: int

    def chunks_of(self, columns: list[str] | None, by_name: Mapping[str, str]) -> tuple[Parts, list[int]]:
        """Cut the rows into chunks, which are read when they are needed.

        Parameters
        ----------
        columns : list of str or None
            The columns of each chunk's table. None is all of them.
        by_name : mapping of str to str
            For each role, such as "sample_weight" or "groups", the name of its column.

        Returns
        -------
        parts : Parts
            The chunks, in order.
        sizes : list of int
            The number of rows in each.
        """
        raise NotImplementedError


class _ArrayScan(Scan):
    def __init__(self, array: Any, columns: Sequence[str] | None) -> None:
        if array.ndim != 2 or array.dtype.kind not in "fiub" or (columns and len(columns) != array.shape[1]):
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
            table = Table(cells_of(self.array[first : first + size]), self.columns, partial(place_from, first))
            given = {role: table.of_columns([name]).values[:, 0] for role, name in by_name.items()}
            return Chunk(table if columns is None else table.of_columns(columns), given)

        firsts = range(0, n, size) or [0]
        return Parts([partial(chunk, first) for first in firsts]), [min(size, n - first) for first in firsts]


@dataclass(repr=False, eq=False)
class FileScan(Scan):
    paths: list[Path]
    asked: Sequence[str] | None
    layout: Mapping[str, Any]
    known_text: Collection[str] = ()
    known_numbers: Collection[str] = ()
    on_cluster: bool = False
    """Whether Dask's workers are to read the rows, and keep them."""
    source: Any = ()
    """The patterns and folders that gave the `paths`."""

    def __repr__(self) -> str:
        more = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return f"scan({str(self.paths[0])!r}{more})"

    @cached_property
    def files(self) -> list[TableFile]:
        return list(read_tables(self.paths, **self.layout))

    @cached_property
    def columns(self) -> list[str]:  # type: ignore[override]
        first = self.files[0]
        index = first.stored.index_names()
        names = [name for name in first.names if name not in index] if self.asked is None else list(self.asked)
        for file in self.files:
            absent = [name for name in set(names).difference(file.names) if not file.has(name)]
            positions(file.names, sorted(absent, key=names.index), f"A scan of {file.path}")
        return names

    @property
    def n_columns(self) -> int:  # type: ignore[override]
        return len(self.columns)

    def chunks_of(self, columns: list[str] | None, by_name: Mapping[str, str]) -> tuple[Parts, list[int]]:
        columns = self.columns if columns is None else columns
        width = max(len(columns), 1)
        known_text = {*self.known_text, *self._categories(self.files[0])}  # Text in the first file is text in all.
        makers = []
        sizes = []
        for file in self.files:
            text = known_text | self._categories(file)
            file.refuse_totals([name for name in columns if name not in text])
            for piece in file.pieces(CHUNK_CELLS // width):
                makers.append(partial(_file_chunk, file, piece, columns, text, by_name))
                sizes.append(piece.n_rows)
        parts = Parts(makers, most_threads=max(2, _CELLS_IN_FLIGHT // (max(sizes) * width)))
        return DaskParts.of(parts) if self.on_cluster else parts, sizes

    def _categories(self, file: TableFile) -> set[str]:
        if not file.is_text:
            return set(filter(file.holds_labels, self.columns)).difference(self.known_numbers)
        file.look_past_empty_head()
        return file.text_among(self.columns).difference(self.known_numbers)

    def with_columns(self, more: Sequence[str]) -> FileScan:
        scan = replace(self, asked=list(dict.fromkeys([*self.columns, *more])))
        scan.files = self.files
        return scan

    def declaring(self, missing: MissingValues) -> FileScan:
        if missing in (UNDECLARED, self.files[0].missing):
            return self
        scan = replace(self)
        scan.files = [replace(file, missing=missing) for file in self.files]
        return scan


def _is_label(role: str) -> bool:
    return role == "groups" or role.startswith(TIME)


def _file_chunk(
    file: TableFile, piece: Piece, columns: list[str], text: Collection[str], by_name: Mapping[str, str]
) -> Chunk:
    given = {role: file.cells(piece, name, _is_label(role) or name in text) for role, name in by_name.items()}
    return Chunk(file.chunk(piece, columns, text), given)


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
    value_labels: bool = True,
) -> Scan:
    """Rows that stay on disk, to be passed as X. A fit reads them again at every pass, and gives the exact result.

    Parameters
    ----------
    source : path, list of paths, or numpy.ndarray
        A file that `read` takes or a .npy file, a pattern such as ``"rows/*.parquet"``, a folder of Parquet files, a
        list of those, or a memory-mapped array.
    columns : sequence of str, optional
        Picks the columns of a table, or names those of an array. By default a table has all its columns but a pandas
        index and the keys of partition folders.
    separator : str, optional
        For CSV: one character, "tab" or "space". This and the next three are worked out from the file by default.
    decimal : {".", ","}, optional
        For CSV: the decimal mark.
    skip : int, optional
        For CSV: the number of lines above the table.
    header : bool, optional
        For CSV: whether the first row has the names of the columns.
    encoding : str, optional
        For CSV: the encoding, if it is neither UTF-8 nor announced by a byte-order mark.
    value_labels : bool
        For SPSS, Stata and SAS: whether a column with a label for each value holds those labels, or their codes.

    Returns
    -------
    Scan
        To be passed as X. With it, `sample_weight`, `groups`, `labels` and `y` may each be the name of a column.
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
    layout = {"separator": separator, "decimal": decimal, "skip": skip, "header": header, "encoding": encoding}
    return FileScan(paths, columns, layout | {"value_labels": value_labels}, source=source)
