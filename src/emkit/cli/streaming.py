"""Files too large for memory: when the commands stream them, and on which cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from emkit.data.files import LocalFile, TableFile, read_table
from emkit.data.files.sources import is_text
from emkit.data.streams.scan import FileScan, matching_files
from emkit.data.table import Table
from emkit.errors import InputError

LARGE_TEXT, LARGE_PACKED = 500_000_000, 150_000_000  # Bytes.


class Files:
    """The files that a name or pattern stands for. If they are `streamed`, `source` has only the first rows."""

    def __init__(self, file: Path, layout: dict[str, Any], wanted: bool | None, obstacle: str | None = None) -> None:
        """`obstacle` is whatever needs the rows in memory."""
        self.paths, self.layout = paths_of(file), layout
        if len(self.paths) > 1 and wanted is False:
            raise InputError(f"{file} stands for {len(self.paths)} files, and several files are always streamed.")
        self._first = LocalFile(self.paths[0])
        self.streamed = len(self.paths) > 1 or (not obstacle and _is_large(self._first) if wanted is None else wanted)
        if self.streamed and obstacle:
            raise InputError(f"{obstacle} needs one file, whose rows are in memory. It cannot be streamed.")
        self.source: TableFile = read_table(self._first, **layout, n_rows=_head_rows() if self.streamed else None)

    def scan(self, head: Table, others: Sequence[str | None], on_cluster: bool = False) -> FileScan:
        """Of the columns of `head`, read as they are there, and of some others."""
        names = [*(head.names or ()), *filter(None, others)]
        paths = [self._first.stored_at, *self.paths[1:]]
        return FileScan(paths, names, self.layout, [names[j] for j in head.levels], self.source, on_cluster)


def paths_of(file: Path) -> list[Path]:
    if file.is_dir() and not any(file.glob("**/*.parquet")):
        raise InputError(f"{file} is a folder without Parquet files. Name a file, or a quoted pattern such as '*.csv'.")
    is_pattern = not file.exists() and any(mark in str(file) for mark in "*?[")
    return matching_files(file) if is_pattern or file.is_dir() else [file]


def _head_rows() -> int:
    from emkit.data.streams.parquet import HEAD_ROWS  # It brings in pyarrow.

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
        raise InputError("--scheduler needs Dask. Install it with: pip install 'emkit[dask]'") from None
    except (OSError, ValueError) as problem:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {problem}") from None
    with client:
        if not client.nthreads():
            raise InputError(f"The scheduler at {address} has no workers. Start some with: dask worker {address}")
        yield
