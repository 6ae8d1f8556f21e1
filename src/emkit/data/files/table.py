"""The one reader of a file's rows. In memory they are one piece, and in a stream they are many."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain

import numpy as np
import pyarrow as pa

from emkit.arrays import Array
from emkit.data.containers import read_column
from emkit.data.files import arrow, roles, spelling
from emkit.data.files.arrow import Column
from emkit.data.files.layout import made_unique
from emkit.data.files.parquet import ParquetFile, Piece
from emkit.data.table import Table
from emkit.errors import InputError

HEAD_ROWS = 50_000
_SAMPLE_CELLS = 200


class TableFile:
    """The columns `names` of a file. Made by `read_table`.

    The roles of the columns are judged by its head of `n_rows` rows, which `table` returns. That is all the rows,
    unless the file is streamed. Then `chunk` returns any of its `pieces`.
    """

    def __init__(
        self, stored: ParquetFile, number_format: spelling.NumberFormat, streamed: bool, header: list[str] | None = None
    ) -> None:
        """A file of text has a `header`, and each of its columns is stored twice: as written, and as numbers."""
        self.stored = stored
        self.number_format = number_format
        self.path = stored.origin.path
        self.is_text = header is not None
        self.names = made_unique(header or stored.names)
        self.partition_keys = stored.partition_keys() if streamed and not self.is_text else {}
        self.pieces = stored.pieces
        self._index = {name: j for j, name in enumerate(self.names)}
        self._head = stored.head(HEAD_ROWS if streamed else stored.n_rows)
        self.n_rows = self._head.n_rows
        self._ignores_case: dict[str, bool] = {}

    # Names

    def has(self, name: str) -> bool:
        return bool(self._like(name))

    def resolve(self, names: Iterable[str]) -> list[str]:
        """The file's own spelling of each name."""
        return [name if name in self._index else self._loose_match(name) for name in names]

    def _like(self, name: str) -> list[str]:
        return [own for own in chain(self.names, self.partition_keys) if _folded(own) == _folded(name)]

    def _loose_match(self, name: str) -> str:
        if len(matches := self._like(name)) != 1:
            fault = "more than one column like" if matches else "no column"
            raise InputError(f"{self.path} has {fault} {name!r}. Its columns are: {', '.join(self.names)}.")
        return matches[0]

    # Cells

    def columns(self, piece: Piece, names: Sequence[str], parsed: bool = False) -> list[Column]:
        """As the file has them or, if it is text and they are to be `parsed`, as numbers."""
        own = [name for name in names if name in self._index]
        offset = len(self.names) if parsed and self.is_text else 0
        read = self.stored.read(piece, [offset + self._index[name] for name in own], piece is self._head)
        found = dict(zip(own, read, strict=True))
        for key in self.partition_keys.keys() & names:
            found[key] = pa.chunked_array([pa.repeat(pa.scalar(self.partition_keys[key], pa.string()), piece.n_rows)])
        return [found[name] for name in names]

    def _text(self, piece: Piece, name: str) -> Column:
        return arrow.to_text(self.columns(piece, [name])[0])

    def _numbers(self, piece: Piece, names: Sequence[str]) -> Iterator[Array]:
        """Of each column, with NaN for a missing cell, and infinity for one that is no finite number."""
        for column in self.columns(piece, names, parsed=True):
            is_stored = arrow.holds_numbers(column)
            yield arrow.to_floats(column) if is_stored else self.number_format.numbers(arrow.to_text(column))

    def _levels(self, piece: Piece, name: str) -> tuple[Array, list[str]]:
        if name not in self._ignores_case:
            levels = spelling.read_levels(self._text(self._head, name))[1]
            self._ignores_case[name] = spelling.is_yes_or_no_in_mixed_case(levels)
        return spelling.read_levels(self._text(piece, name), self._ignores_case[name])

    def place(self, row_index: int) -> str:
        """Where a 0-based row is, counting from under the header and passing over empty rows."""
        return f"data row {row_index + 1}"

    def _place_in_stream(self, first: int, row: int) -> str:
        return f"{self.place(first + row) if self.is_text else f'row {first + row}'} of {self.path.name}"

    # Tables

    def texts(self, name: str) -> list[str]:
        return [text or "" for text in self._text(self._head, name).to_pylist()]

    def identifiers(self, name: str) -> Array:
        """A number for each different text in a column, so that 1.10 is not 1.1, or NaN where it is empty."""
        return self._levels(self._head, self.resolve([name])[0])[0]

    def numbers(self, names: Sequence[str]) -> Array:
        """The named columns as float64, rows by columns, with NaN where a cell is missing."""
        return self.table(names, limits=False).values

    def table(
        self,
        names: Sequence[str],
        as_text: Collection[str] = (),
        *,
        known_text: Collection[str] = (),
        limits: bool = True,
    ) -> Table:
        """The named columns, with cells such as <0.6 as intervals.

        Those in `as_text` may hold any text. Those in `known_text` are text even if every cell reads as a number.
        """
        known_text = {*known_text, *(name for name in names if name in as_text and self.has_words(name))}
        table = self._table(self._head, names, known_text, self.place, limits)
        self.refuse_totals([name for name in names if name not in known_text])
        return table

    def chunk(self, piece: Piece, names: Sequence[str], known_text: Collection[str], limits: bool = True) -> Table:
        """The same for a piece of a stream. Parquet keeps its types there, as it would in a data frame."""
        place = partial(self._place_in_stream, piece.first)
        if self.is_text:
            return self._table(piece, names, known_text, place, limits)
        values = np.empty((piece.n_rows, len(names)), order="F")
        columns = self.columns(piece, self.resolve(names))
        levels = {j: _fill(values[:, j], columns[j], name) for j, name in enumerate(names)}
        return Table(values, list(names), place, levels={j: own for j, own in levels.items() if own is not None})

    def cells(self, piece: Piece, name: str, is_text: bool) -> Array:
        """One column of a piece, such as its weights or its groups."""
        if self.is_text:
            return self.chunk(piece, [name], [name] if is_text else [], limits=False).cells(0)
        return self.columns(piece, self.resolve([name]))[0].to_numpy()

    def _table(
        self, piece: Piece, names: Sequence[str], known_text: Collection[str], place: Callable[[int], str], limits: bool
    ) -> Table:
        own = self.resolve(names)
        values = np.empty((piece.n_rows, len(names)), order="F")
        levels = {}
        upper = {}
        for j, (name, column) in enumerate(zip(own, self._numbers(piece, own), strict=True)):
            if names[j] in known_text:
                column, levels[j] = self._levels(piece, name)
            elif (at := np.flatnonzero(np.isinf(column))).size:
                upper[j] = column.copy()
                cells = self._text(piece, name).take(arrow.from_numpy(at))
                column[at], upper[j][at] = self.number_format.limits(cells)
                if (wrong := np.isnan(column[at]) | (not limits)).any():
                    raise self._unreadable(piece, name, int(at[wrong.argmax()]))
            values[:, j] = column
        ends = np.column_stack([upper.get(j, values[:, j]) for j in range(len(names))]) if upper else None
        return Table(values, list(names), place, ends, levels)

    def _unreadable(self, piece: Piece, name: str, row: int) -> InputError:
        text = self._text(piece, name)[row].as_py().strip()
        if spelling.is_number(text) and ("," in text or "." in text):
            advice = "Give the decimal mark (--decimal . or --decimal ,) and keep to it."
        elif self.is_text and piece.first + row < 3:
            advice = "Mend it. Delete a row of units; pass over titles above the header with --skip."
        else:
            advice = "Mend or empty the cell, or choose other --columns."
        if piece is self._head:
            cell = f"{self.path}, column {name!r}, {self.place(row)}"
        else:
            cell = f"{self._place_in_stream(piece.first, row)}, column {name!r}"
        return InputError(f"{cell}: cannot read {text[:60]!r} as a finite number. {advice}")

    def write_with(self, path: str | os.PathLike[str] | None, extra: Mapping[str, Array]) -> None:
        """Write every row with the `extra` columns added: as Parquet if the name says so, else as CSV."""
        from emkit.data.files.output import write_rows

        if any(np.shape(values) != (self.n_rows,) for values in extra.values()):
            raise ValueError(f"Each extra column must have {self.n_rows} values.")
        write_rows([self], [extra], path)

    # Roles

    @cached_property
    def reasons(self) -> dict[str, str | None]:
        """For each column, why it is no measurement, if it is not."""
        first = self.columns(self.stored.head(_SAMPLE_CELLS), self.names)
        columns = zip(self.names, self._numbers(self._head, self.names), first, strict=True)
        return {name: self._reason(self._head, name, values, cells) for name, values, cells in columns}

    def _reason(self, piece: Piece, name: str, values: Array, first_cells: Column | None = None) -> str | None:
        def sample() -> list[str]:
            found = [] if first_cells is None else _some_present(arrow.to_text(first_cells))
            return found or _some_present(self._text(piece, name))

        return roles.reason_to_leave_out(name, values, sample)

    def look_past_empty_head(self) -> None:
        """Judge each column that is empty in the head by the first piece in which it is not."""
        for piece in self.pieces() if self.n_rows < self.stored.n_rows else ():
            if not (empty := [name for name, reason in self.reasons.items() if reason == "empty"]):
                break
            for name, values in zip(empty, self._numbers(piece, empty), strict=True):
                self.reasons[name] = self._reason(piece, name, values)

    def measurements(self) -> tuple[list[str], dict[str, str]]:
        """The columns to cluster by default, and the reason for leaving out each of the others."""
        left_out = {name: reason for name, reason in self.reasons.items() if reason}
        return [name for name in self.names if name not in left_out], left_out

    def categories(self) -> list[str]:
        """The columns of text that may name categories: not dates, and not numbers with a stray word."""
        return [name for name, reason in self.reasons.items() if reason in ("text", "true or false")]

    def text_among(self, names: Sequence[str]) -> set[str]:
        """Those of these names that stand for `categories`."""
        text = set(self.categories() if names else ())
        return {name for name, own in zip(names, self.resolve(names), strict=True) if own in text}

    def has_words(self, name: str) -> bool:
        """Whether any cell of a column, in the whole file, is neither a number nor missing."""
        own = self.resolve([name])
        return any(np.isinf(values).any() for piece in self.pieces() for values in self._numbers(piece, own))

    @cached_property
    def lossless_numbers(self) -> list[str]:
        """The columns of a text file that can be written as numbers with nothing lost."""
        names = self.names if self.is_text else []
        for piece in self.pieces():
            columns = zip(names, self._numbers(piece, names), self.columns(piece, names), strict=True)
            names = [
                name
                for name, values, cells in columns
                if not np.isinf(values).any() and not arrow.matches(cells, spelling.LOSSY).any()
            ]
        return names

    def refuse_totals(self, names: Sequence[str]) -> None:
        """A text file may end in a row of them: known by its label, or by a sum in each of these columns."""
        if self.is_text and (self._ends_with_sums(self.resolve(names)) or self._ends_with_label):
            place = self.place(self.stored.n_rows - 1)
            raise InputError(f"The last row of {self.path} ({place}) holds totals, not data. Remove it.")

    def _ends_with_sums(self, names: list[str]) -> bool:
        *earlier, last = self.pieces()

        def ends_with_sum(name: str, tail: Array) -> bool:
            above = (values for piece in earlier for values in self._numbers(piece, [name]))
            return roles.is_sum(tail[-1], chain([tail[:-1]], above))

        tails = zip(names, self._numbers(last, names), strict=True)
        numbers = {name: tail for name, tail in tails if not np.isnan(tail[-1]) and not np.isinf(tail).any()}
        return bool(numbers) and all(map(ends_with_sum, numbers, numbers.values()))

    @cached_property
    def _ends_with_label(self) -> bool:
        """A label that other rows share is a category: a total eclipse, an average mark."""
        pieces = list(self.pieces())
        for name, cells in zip(self.names, self.columns(pieces[-1], self.names), strict=True):
            if self.stored.n_rows >= 3 and roles.TOTAL_LABEL.fullmatch(label := (cells[-1].as_py() or "").strip()):
                columns = (spelling.trimmed(self._text(piece, name)) for piece in pieces)
                if sum(arrow.matches(own, label).sum() for own in columns) == 1:
                    return True
        return False


def _folded(name: str) -> str:
    return name.strip().casefold()


def _some_present(cells: Column) -> list[str]:
    cells = spelling.trimmed(cells)
    return cells.filter(spelling.is_present(cells))[:_SAMPLE_CELLS].to_pylist()


def _fill(out: Array, column: Column, name: str) -> list[object] | None:
    """From a typed column: with its numbers, or else with positions among the levels that are returned."""
    if pa.types.is_nested(column.type):
        raise InputError(f"Column {name!r} holds {column.type}, and not one value in each row. Leave it out.")
    if arrow.holds_numbers(column):
        arrow.to_floats(column, out)
        return None
    if arrow.holds_text(column):
        codes, texts = arrow.factorize(column)
        positions, levels = read_column([*texts, None], name)
        out[:] = positions[codes]
        return levels or []
    out[:], levels = read_column(column.to_pandas(), name)
    return levels
