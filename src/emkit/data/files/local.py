"""An input that can be read more than once, even if it came through a pipe."""

import gzip
import io
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

from emkit.data.scratch import ScratchFolder

STANDARD_INPUT = Path("-")


class LocalFile:
    """Messages call it `path`, and its bytes are `stored_at` for as long as this object lives."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._from_standard_input = Path(path) == STANDARD_INPUT
        self.path = Path("standard input" if self._from_standard_input else path)
        self.is_piped = self._from_standard_input or self.path.is_fifo()

    @cached_property
    def stored_at(self) -> Path:
        if not self.is_piped:
            return self.path
        self._scratch = ScratchFolder()
        copy = self._scratch.path / self.path.name
        opened = nullcontext(sys.stdin.buffer) if self._from_standard_input else self.path.open("rb")
        with opened as pipe, copy.open("wb") as out:
            shutil.copyfileobj(pipe, out)
        return copy

    @cached_property
    def signature(self) -> bytes:
        with self.stored_at.open("rb") as file:
            return file.read(8)

    @property
    def is_workbook(self) -> bool:
        return self.signature.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))

    @property
    def is_parquet(self) -> bool:
        return self.signature.startswith(b"PAR1\x15") or self.path.suffix.lower() == ".parquet"

    @property
    def is_text(self) -> bool:
        return not (self.is_workbook or self.is_parquet)

    @property
    def is_gzipped(self) -> bool:
        return self.signature.startswith(b"\x1f\x8b")

    @contextmanager
    def text(self, encoding: str | None) -> Iterator[io.TextIOWrapper]:
        """By default UTF-8, or the UTF-16 or UTF-32 that a byte-order mark announces."""
        with (
            gzip.open(self.stored_at) if self.is_gzipped else self.stored_at.open("rb") as file,
            io.TextIOWrapper(file, encoding or json.detect_encoding(file.peek(4))) as text,
        ):
            yield text
