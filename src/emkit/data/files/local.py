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

from emkit.data.disk.scratch import ScratchFolder
from emkit.data.files import formats
from emkit.errors import InputError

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
    def kind(self) -> str:
        """Its format: "text", "gzip", "Parquet", "workbook", or that of a statistical package."""
        with self.stored_at.open("rb") as file:
            kind = formats.format_of(file.read(formats.SIGNATURE_BYTES))
        return "Parquet" if self.path.suffix.lower() == ".parquet" else kind

    @property
    def is_text(self) -> bool:
        return self.kind in ("text", "gzip")

    @contextmanager
    def text(self, encoding: str | None) -> Iterator[io.TextIOWrapper]:
        """By default UTF-8, or the UTF-16 or UTF-32 that a byte-order mark announces."""
        with gzip.open(self.stored_at) if self.kind == "gzip" else self.stored_at.open("rb") as file:
            if refusal := formats.why_refused(signature := file.peek(formats.SIGNATURE_BYTES)):
                raise InputError(refusal)
            with io.TextIOWrapper(file, encoding or json.detect_encoding(signature)) as text:
                yield text
