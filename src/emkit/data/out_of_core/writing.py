"""Results for a stream, written a chunk at a time."""

import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from emkit.arrays import Array
from emkit.data.files.output import write_rows
from emkit.data.out_of_core.scan import FileScan
from emkit.errors import InputError


def write_beside(X: object, results: Iterable[Mapping[str, Array]], path: str | os.PathLike[str] | None) -> None:
    """As Parquet if the name says so, and else as CSV. The rows of files keep all their own columns too."""
    if isinstance(X, FileScan) and path is not None:
        require_outside(Path(path), X.source)
    write_rows(X.files if isinstance(X, FileScan) else [], results, path)


def require_outside(path: Path, source: Any) -> None:
    """Refuse an output that the next reading of `source` would take for more input."""
    for pattern in map(Path, source if isinstance(source, list | tuple) else [source]):
        if pattern.is_file():
            continue
        # A folder that the pattern matches is read with all its Parquet files.
        places = [path.absolute(), path.resolve()]
        if path.suffix == ".parquet":
            places += [
                folder
                for own in places
                for folder in own.parents
                if not any(part.startswith((".", "_")) for part in own.relative_to(folder).parts)
            ]
        wanted = Path(glob.escape(str(pattern.resolve()))) if pattern.is_dir() else _anchored(pattern)
        if any(_fits(place.parts, wanted.parts) for place in places):
            raise InputError(f"{path} would become part of the input, {pattern}. Write it somewhere else.")


def _anchored(pattern: Path) -> Path:
    """From the root, with the links before its first wildcard followed."""
    n_plain = next((i for i, part in enumerate(pattern.parts) if glob.has_magic(part)), len(pattern.parts))
    return Path(glob.escape(str(Path(*pattern.parts[:n_plain]).resolve())), *pattern.parts[n_plain:])


def _fits(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether `glob` would find this path, did it exist."""
    if not (parts and pattern):
        return not (parts or pattern)
    visible = not parts[0].startswith(".") or pattern[0].startswith(".")
    if pattern[0] == "**":
        return _fits(parts, pattern[1:]) or (visible and (_fits(parts[1:], pattern) or _fits(parts[1:], pattern[1:])))
    return visible and fnmatch(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])
