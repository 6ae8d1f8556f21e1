"""A text file to stream. It is copied to Parquet, and so is parsed only once."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emkit.arrays import Array
from emkit.data.containers import read_column
from emkit.data.files import TableFile, read_table
from emkit.data.files.database import ScratchFolder
from emkit.data.files.roles import TOTAL_LABEL, ends_with_sum
from emkit.data.files.sources import is_parquet
from emkit.data.files.spelling import LOSSY
from emkit.data.files.table import NoRowsError
from emkit.data.files.texts import MISSING_AMONG_WORDS, limits_in, unreadable
from emkit.data.out_of_core.chunks import Chunk, place_from
from emkit.data.out_of_core.parquet import COPY, ParquetFile
from emkit.errors import InputError

HEAD_ROWS = 50_000


def _only_numbers(read: Any) -> bool:
    """Whether each cell of a column, as it is read, is a number or missing."""
    return pa.types.is_floating(read.type) and not np.isinf(read).any()


class ParsedText(ParquetFile):
    """The copy has two columns for each of the file's: c as it was written, and n as it is read."""

    def __init__(self, head: TableFile, as_text: Collection[str]) -> None:
        copy = ScratchFolder()
        asked = {name.casefold() for name in as_text}
        self.as_text = {*head.categories(), *(name for name in head.names if name.casefold() in asked)}
        head.write_parsed(copy.path / COPY, self.as_text)
        super().__init__(head.path, copy)
        self.names = head.names
        self.decimal = head.decimal
        self._spelling = head.spelling
        self._late_texts = {f"n{j}" for j in range(len(self.names)) if self._is_late_text(j)}

    def _folder_keys(self) -> dict[str, str | None]:
        return {}

    def _is_late_text(self, j: int) -> bool:
        """Whether a column was taken for numbers because its head is empty, and then has none."""
        n_read = 0
        for group in range(self._metadata.num_row_groups):
            column = self._read([group], [f"n{j}"])[0]
            if not pa.types.is_floating(column.type) or np.isfinite(values := column.to_numpy()).any():
                return False
            if np.isinf(values[: max(HEAD_ROWS - n_read, 0)]).any():
                return False
            n_read += len(values)
        return True

    def has_words(self, name: str) -> bool:
        columns = (self._read([group], [self._stored(name)])[0] for group in range(self._metadata.num_row_groups))
        return not all(map(_only_numbers, columns))

    def refuse_totals(self, columns: Sequence[str]) -> None:
        """By a label in any column, or by a sum in each of these that ends in a number."""
        sums = [found for name in columns if (found := self._ends_with_sum(self._stored(name))) is not None]
        if (sums and all(sums)) or self._ends_with_label:
            raise InputError(f"The last row of {self.path} holds totals, not data. Remove it.")

    def _last_groups(self) -> list[int]:
        return list(range(self._metadata.num_row_groups))[-2:]

    @cached_property
    def _ends_with_label(self) -> bool:
        """A label that other rows share is a category."""
        columns = self._read(self._last_groups(), [f"c{j}" for j in range(len(self.names))]).columns
        labelled = (own for own in columns if TOTAL_LABEL.fullmatch((own[-1].as_py() or "").strip()))
        return any(own.to_pylist().count(own[-1].as_py()) == 1 for own in labelled)

    def _ends_with_sum(self, stored: str) -> bool | None:
        """None if it ends in no number. Only one that stands out is worth a pass."""
        read = self._read(last := self._last_groups(), [stored])[0]
        if not _only_numbers(read) or np.isnan((values := read.to_numpy())[-1]):
            return None
        if last[0] and not abs(values[-1]) > 2 * np.abs(np.nan_to_num(values[:-1])).max():
            return False
        return ends_with_sum(np.r_[[np.nansum(self._read([group], [stored])[0]) for group in range(last[0])], values])

    def _given(self, role: str, column: Any) -> Array:
        if role == "groups":
            column = pc.utf8_trim(column, " \t\u00a0")
            column = pc.if_else(pc.is_in(column, pa.array(MISSING_AMONG_WORDS)), None, column)
        return column.to_numpy()

    def _stored(self, name: str, role: str = "") -> str:
        return f"{'c' if role == 'groups' else 'n'}{self.names.index(self._own(name))}"

    def _place(self, first: int) -> Any:
        return partial(place_from, first + 1, "data row {} of " + self.path.name)

    def as_written(self, groups: list[int], typed: bool = False) -> Any:
        stored = [f"{'n' if typed and self._all_numbers[j] else 'c'}{j}" for j in range(len(self.names))]
        columns = zip(stored, self._read(groups, stored).columns, strict=True)
        return pa.table(
            [pc.if_else(pc.is_nan(own), None, own) if name[0] == "n" else own for name, own in columns], self.names
        )

    @cached_property
    def _all_numbers(self) -> list[bool]:
        def holds_numbers(j: int, group: int) -> bool:
            written, read = self._read([group], [f"c{j}", f"n{j}"]).columns
            lossy = pc.any(pc.match_substring_regex(written, f"^{LOSSY}$")).as_py()
            return _only_numbers(read) and not lossy

        groups = range(self._metadata.num_row_groups)
        return [all(holds_numbers(j, group) for group in groups) for j in range(len(self.names))]

    def chunk(self, groups: list[int], first: int, columns: list[str], by_name: Mapping[str, str]) -> Chunk:
        """A cell that is no number was read as infinity. It is a limit such as <0.6, or else an error."""
        chunk = super().chunk(groups, first, columns, by_name)
        table = chunk.table
        odd = np.isinf(chunk.table.values)
        if not odd.any():
            return chunk
        lower = table.values.copy()
        upper = table.values.copy()
        levels = dict(table.levels)
        for j in np.flatnonzero(odd.any(axis=0)).tolist():
            at = np.flatnonzero(odd[:, j])
            written = self._read(groups, [self._stored(columns[j], "groups")])[0]
            coded, cells = read_column([text.strip() for text in written.take(at).to_pylist()], columns[j])
            assert cells is not None
            if self._stored(columns[j]) in self._late_texts:
                lower[at, j] = coded
                upper[at, j] = coded
                levels[j] = cells
                continue
            lower[at, j], upper[at, j] = (ends[coded.astype(int)] for ends in limits_in(tuple(cells), *self._spelling))
            if (wrong := np.isnan(lower[at, j])).any():
                raise unreadable(table.cell(at[wrong.argmax()], j), cells[int(coded[wrong.argmax()])], False)
        return chunk._replace(table=replace(table, levels=levels).with_ends(lower, upper))


def open_files(
    paths: Sequence[Path], layout: Mapping[str, Any], as_text: Collection[str], head: TableFile | None
) -> list[ParquetFile]:
    """A column of text in the first file is text in all. A file with only a header adds no rows."""
    files: list[ParquetFile] = []
    for path in paths:
        try:
            files.append(_open_file(path, layout, as_text, head if path is paths[0] else None))
            as_text = {*as_text, *files[0].as_text}
        except NoRowsError:
            if not files and path is paths[-1]:
                raise
    return files


def _open_file(path: Path, layout: Mapping[str, Any], as_text: Collection[str], head: TableFile | None) -> ParquetFile:
    with path.open("rb") as file:
        if is_parquet(path, file.read(8)):
            return ParquetFile(path).in_small_groups()
    return ParsedText(head or read_head(path, layout), as_text)


def read_head(path: Path, layout: Mapping[str, Any]) -> TableFile:
    return read_table(path, **layout, n_rows=HEAD_ROWS)
