"""Results for a stream, written a chunk at a time."""

import os
from collections.abc import Iterable, Mapping

from emkit.arrays import Array
from emkit.data.files.output import write_rows
from emkit.data.out_of_core.scan import FileScan


def write_beside(X: object, results: Iterable[Mapping[str, Array]], path: str | os.PathLike[str] | None) -> None:
    """As Parquet if the name says so, and else as CSV. The rows of files keep all their own columns too."""
    write_rows(X.files if isinstance(X, FileScan) else [], results, path)
