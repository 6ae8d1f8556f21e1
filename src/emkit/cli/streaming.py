"""Files too large for memory: when the commands stream them, and on which cluster."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from emkit.data.files import LocalFile, TableFile, read_table
from emkit.data.files.sources import is_text
from emkit.data.files.table import NoRowsError
from emkit.data.out_of_core.scan import FileScan, matching_files
from emkit.data.table import Table
from emkit.errors import InputError

LARGE_TEXT = 500_000_000
LARGE_PACKED = 150_000_000  # Bytes.


class Files:
    """The files that a name or pattern stands for. If they are `streamed`, `source` has only the first rows."""

    def __init__(self, file: Path, layout: dict[str, Any], wanted: bool | None, obstacle: str | None = None) -> None:
        """`obstacle` is whatever needs the rows in memory."""
        self.paths = paths_of(file)
        self.layout = layout
        if len(self.paths) > 1 and wanted is False:
            raise InputError(f"{file} stands for {len(self.paths)} files, and several files are always streamed.")
        first = LocalFile(self.paths[0])
        self.streamed = len(self.paths) > 1 or (not obstacle and _is_large(first) if wanted is None else wanted)
        if self.streamed and obstacle:
            raise InputError(f"{obstacle} needs one file, whose rows are in memory. It cannot be streamed.")
        later = self.paths[1:]
        n_rows = _head_rows() if self.streamed else None
        while True:
            try:
                self.source: TableFile = read_table(first, **layout, n_rows=n_rows)
                break
            except NoRowsError:
                if not later:
                    raise
                first = LocalFile(later.pop(0))
        self._stored_at = [first.stored_at, *later]
        self._whole: FileScan | None = None

    def look_past_empty_heads(self) -> None:
        """A measurement may begin in a later file, or far down the first."""
        left_out = self.source.measurements()[1] if self.streamed else {}
        for name in (name for name, reason in left_out.items() if reason == "empty"):
            self._whole = self._whole or FileScan(self._stored_at, None, self.layout, (), self.source)
            for file, groups, first, _ in self._whole.pieces(1):
                if (
                    name in file.names
                    and not np.isnan((table := file.chunk(groups, first, [name], {}).table).values).all()
                ):
                    self.source.reconsider(name, table.values[:, 0], table.levels.get(0))
                    break

    def scan(
        self, head: Table, others: Sequence[str | None], may_be_text: Collection[str] = (), on_cluster: bool = False
    ) -> FileScan:
        """Of the columns of `head`, read as they are there, and of some others."""
        names = [*(head.names or ()), *filter(None, others)]
        as_text = {names[j] for j in head.levels}
        scan = FileScan(self._stored_at, names, self.layout, as_text, self.source, on_cluster)
        if self._whole is not None and as_text <= set(self.source.categories()):
            scan.files = self._whole.files  # They are parsed already.
        doubtful = [name for name in scan.columns if name in may_be_text and name not in as_text]
        if late := {name for name in doubtful if any(file.has_words(name) for file in scan.files)}:
            return replace(scan, as_text=as_text | late, head=None)
        return scan


def paths_of(file: Path) -> list[Path]:
    if file.is_dir() and not any(file.glob("**/*.parquet")):
        raise InputError(f"{file} is a folder without Parquet files. Name a file, or a quoted pattern such as '*.csv'.")
    is_pattern = not file.exists() and any(mark in str(file) for mark in "*?[")
    return matching_files(file) if is_pattern or file.is_dir() else [file]


def _head_rows() -> int:
    from emkit.data.out_of_core.parsed_text import HEAD_ROWS  # It brings in pyarrow.

    return HEAD_ROWS


def _is_large(file: LocalFile) -> bool:
    if not file.stored_at.is_file():
        return False
    return file.stored_at.stat().st_size > (LARGE_PACKED if file.is_gzipped or not is_text(file) else LARGE_TEXT)


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        from distributed import Client

        client = Client(address, timeout=10)
    except ImportError:
        raise InputError("--scheduler needs Dask. Install it with: pip install 'dask[distributed]'") from None
    except (OSError, ValueError) as problem:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {problem}") from None
    with client:
        if not client.nthreads():
            raise InputError(f"The scheduler at {address} has no workers. Start some with: dask worker {address}")
        yield
