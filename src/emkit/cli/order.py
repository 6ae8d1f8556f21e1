"""The order of a file's rows, for a model of sequences: its times, and its empty rows."""

from typing import Any

import numpy as np

from emkit.cli.streaming import Files
from emkit.data.files import TableFile
from emkit.encoding.time.finding import TimeSource, Timing, dates_in_file
from emkit.errors import InputError


class Order:
    """If its empty rows are steps, the file is read again with them."""

    def __init__(self, files: Files, flag: str | None, group: str | None, timing: Timing) -> None:
        source = files.source
        is_ignored = flag is not None and flag.lower() == "none" and not source.has(flag)
        stated = None if is_ignored or flag is None else source.resolve([flag])[0]
        self.time: Any = False if is_ignored else stated
        remembered = source.resolve([timing.column])[0] if timing.column and source.has(timing.column) else None
        group = source.resolve([group])[0] if group and source.has(group) else None
        self.columns = dates_in_file(source, stated or remembered, [group])
        self._timing = timing
        self._files = files
        is_dated = self.columns and not self._source({}).timing.as_given
        if source.empty_rows and not (is_dated or files.streamed):
            _keep_steps(files, group)

    def _source(self, cells: dict[str | None, Any]) -> TimeSource:
        return TimeSource.among(cells, self.time, self._timing)

    def argument(self) -> Any:
        """As `time=` takes it."""
        if self._files.streamed:
            return self.time
        source = self._files.source
        return self._source(dict(zip(self.columns, source.columns(source.head, self.columns), strict=True)))


def _keep_steps(files: Files, group: str | None) -> None:
    source = files.source
    inner = np.array([row for row in source.empty_rows if 0 < row < source.n_rows], int)
    if group is not None:
        groups = source.identifiers(group)
        _refuse(source, inner[groups[inner - 1] == groups[inner]], f"write its {group} there")
    elif len(source.names) == 1 and source.stored.origin.kind != "workbook":
        _refuse(source, inner, "write NA there")  # An empty line, which people also leave for the look of it.
    elif len(inner):
        files.read_again(keep_empty_rows=True)


def _refuse(source: TableFile, rows: Any, remedy: str) -> None:
    if len(rows):
        raise InputError(
            f"{source.path} has an empty row before {source.place(rows[0])}, which may be a step that was not "
            f"observed. If it is, {remedy}. If not, remove it."
        )
