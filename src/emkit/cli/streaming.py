"""Files too large for memory: when the commands stream them, and on which cluster."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

lazy from distributed import Client

from emkit.data.files import LocalFile, TableFile, read_table, read_tables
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
        self._first = first = LocalFile(self.paths[0])
        self.streamed = len(self.paths) > 1 or (not obstacle and _is_large(first) if wanted is None else wanted)
        if self.streamed and obstacle:
            raise InputError(f"{obstacle} needs one file, whose rows are in memory. It cannot be streamed.")
        self._later = read_tables([first, *self.paths[1:]], **layout)
        self.source = next(self._later) if self.streamed else read_table(first, **layout)

    def read_again(self, **options: Any) -> None:
        self.source = read_table(self._first, **self.layout, **options)

    @cached_property
    def _files(self) -> list[TableFile]:
        return [self.source, *self._later] if self.streamed else [self.source]

    def look_past_empty_heads(self) -> None:
        """A measurement may begin in a later file, or far down the first."""
        reasons = self.source.reasons
        for file in self._files if "empty" in reasons.values() else ():
            file.look_past_empty_head()
            reasons |= {name: own for name, own in file.reasons.items() if reasons.get(name) == "empty"}

    def scan(
        self, head: Table, others: Sequence[str | None], may_be_text: Collection[str] = (), on_cluster: bool = False
    ) -> FileScan:
        """Of the columns of `head`, read as they are there, and of some others."""
        names = list(dict.fromkeys([*(head.names or ()), *filter(None, others)]))
        text = {names[j] for j in head.levels}
        for name in set(names).intersection(may_be_text) - text:
            if any(file.holds_labels(name) for file in self._files):
                text.add(name)
        numbers = {name for name in head.names or () if self.source.reasons.get(name) != "empty"} - text
        scan = FileScan(self.paths, names, self.layout, text, numbers, on_cluster)
        scan.files = self._files
        return scan


def paths_of(file: Path) -> list[Path]:
    if file.is_dir() and not any(file.glob("**/*.parquet")):
        raise InputError(f"{file} is a folder without Parquet files. Name a file, or a quoted pattern such as '*.csv'.")
    is_pattern = not file.exists() and any(mark in str(file) for mark in "*?[")
    return matching_files(file) if is_pattern or file.is_dir() else [file]


def _is_large(file: LocalFile) -> bool:
    if not file.stored_at.is_file():
        return False
    return file.stored_at.stat().st_size > (LARGE_TEXT if file.kind == "text" else LARGE_PACKED)


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        client = Client(address, timeout=10)
    except ImportError:
        raise InputError("--scheduler needs Dask. Install it with: pip install 'dask[distributed]'") from None
    except (OSError, ValueError) as problem:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {problem}") from None
    with client:
        if not client.nthreads():
            raise InputError(f"The scheduler at {address} has no workers. Start some with: dask worker {address}")
        yield
