"""The one reader of a file's rows. In memory they are one piece, and in a stream they are many."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from emkit.arrays import Array
from emkit.data.cells import arrow
from emkit.data.cells.arrow import Column
from emkit.data.cells.missing import UNDECLARED, MissingValues
from emkit.data.cells.reading import Declared, as_in_pandas, cells_of, read_column
from emkit.data.files import roles, spelling
from emkit.data.files.parquet import ParquetFile, Piece
from emkit.data.table import Table
from emkit.errors import InputError
lazy from emkit.data.files.output import write_rows

HEAD_ROWS = 50_000
_SAMPLE_CELLS = 200
_GLANCE = 4000


@dataclass(eq=False, repr=False)
class TableFile:
    """The columns `names` of a file. Made by `read_table`.

    The roles of the columns are judged by its `head` of `n_rows` rows, which `table` returns. That is all the rows,
    unless the file is `streamed`. Then `chunk` returns any of its `pieces`.
    """

    stored: ParquetFile
    names: list[str]
    number_format: spelling.NumberFormat
    streamed: bool = False
    missing: MissingValues = UNDECLARED
    """Its words are gaps here. Its numbers are left to the estimator, since 99 may be a weight or a group."""
    stored_twice: Sequence[str] = ()
    """These are stored again after the others, as numbers: the columns of a text, and those with value labels."""
    is_text: bool = False
    """If so, the columns have no types, and nothing but spelling marks a gap."""

    empty_rows: Sequence[int] = ()
    """For each that was passed over, the number of rows above it. In a sequence they may be steps."""

    def __post_init__(self) -> None:
        self.path = self.stored.origin.path
        self.partition_keys = self.stored.partition_keys() if self.streamed and not self.is_text else {}
        self.pieces = self.stored.pieces
        self.head = self.stored.head(HEAD_ROWS if self.streamed else self.stored.n_rows)
        self.n_rows = self.head.n_rows
        self._index = {name: j for j, name in enumerate(self.names)}
        self._parsed_index = self._index | {name: j for j, name in enumerate(self.stored_twice, len(self.names))}
        self._gap_spellings: dict[str, set[str]] = {}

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
        """As the file has them or, if they are `stored_twice` and to be `parsed`, as numbers."""
        own = [name for name in names if name in self._index]
        index = self._parsed_index if parsed else self._index
        read = self.stored.read(piece, [index[name] for name in own], piece is self.head)
        found = dict(zip(own, read, strict=True))
        for key in self.partition_keys.keys() & names:
            found[key] = pa.chunked_array([pa.repeat(pa.scalar(self.partition_keys[key], pa.string()), piece.n_rows)])
        return [found[name] for name in names]

    def _text(self, piece: Piece, name: str) -> Column:
        return arrow.to_text(self.columns(piece, [name])[0])

    def _numbers(self, piece: Piece, names: Sequence[str]) -> Iterator[Array]:
        """Of each column, with NaN for a missing cell, and infinity for one that is no finite number."""
        for name, column in zip(names, self.columns(piece, names, parsed=True), strict=True):
            yield self._parsed(piece, name, column)

    def _parsed(self, piece: Piece, name: str, column: Column) -> Array:
        is_stored = arrow.holds_numbers(column)
        values = arrow.to_floats(column) if is_stored else self.number_format.numbers(arrow.to_text(column))
        if (words := self.missing.of(name).words) and np.isinf(values).any():
            values[spelling.is_among(self._text(piece, name), words)] = np.nan
        return values

    def gap_spellings(self, name: str) -> set[str]:
        """In a column of words. One that has a type has nulls for its gaps."""
        if self.is_text and name not in self._gap_spellings:
            texts = set(spelling.trimmed(self._text(self.head, name).unique()).to_pylist())
            gaps, in_doubt = spelling.gaps_among_words(texts)
            if in_doubt and not self.missing.covers(name):
                other = min(text for text in texts - {"NA"} if text.isupper())
                raise InputError(
                    f"In column {name!r} of {self.path}, NA may be a gap, or a level like {other!r}. For a gap, give "
                    f"--missing {name}=NA, or missing_values={{{name!r}: ['NA']}} in Python. For a level, give "
                    f"--missing {name}= with nothing after it, or missing_values={{{name!r}: []}}."
                )
            is_stated = name in self.missing.by_column
            self._gap_spellings[name] = {"", *(() if is_stated else gaps), *self.missing.of(name).words}
        return self._gap_spellings.get(name, set())

    def _levels(self, piece: Piece, name: str) -> tuple[Array, list[Any] | None]:
        """A column that has a type is read as it would be in a data frame."""
        column = self.columns(piece, [name])[0]
        if self.is_text or arrow.holds_numbers(column):
            return spelling.read_levels(arrow.to_text(column), self.gap_spellings(name))
        if arrow.is_nested(column):
            raise InputError(f"Column {name!r} holds {column.type}, and not one value in each row. Leave it out.")
        if name in self.stored_twice and (codes := self.missing.of(name).numbers):
            is_code = np.isin(next(self._numbers(piece, [name])), codes)
            column = column.take(pa.array(np.arange(len(column)), mask=is_code))
        at, levels = read_column(as_in_pandas(column) if self.stored.is_from_pandas else column, name)
        if name in self.stored_twice and isinstance(levels, Declared):
            numbers = next(self._numbers(piece, [name]))
            firsts = zip(*np.unique(at, return_index=True), strict=True)
            levels.codes = {levels[int(i)]: float(numbers[row]) for i, row in firsts if np.isfinite(i + numbers[row])}
        return at, levels

    def place(self, row_index: int) -> str:
        """Where a 0-based row is, counting from under the header and passing over empty rows."""
        return f"data row {row_index + 1}"

    def _place_in_stream(self, first: int, row: int) -> str:
        return f"{self.place(first + row) if self.is_text else f'row {first + row}'} of {self.path.name}"

    # Tables

    def texts(self, name: str) -> list[str]:
        return [text or "" for text in self._text(self.head, name).to_pylist()]

    def identifiers(self, name: str) -> Array:
        """A number for each different text in a column, so that 1.10 is not 1.1, or NaN where it is empty."""
        return self._identified(name)[0]

    def labels(self, name: str) -> Array:
        """The same as the texts themselves, or None."""
        numbers, texts = self._identified(name)
        return Table(numbers[:, None], levels={0: texts}).cells(0)

    def _identified(self, name: str) -> tuple[Array, list[Any]]:
        own = self.resolve([name])[0]
        return spelling.read_levels(self._text(self.head, own), self.gap_spellings(own))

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
        known_text = {*known_text, *(name for name in names if name in as_text and self.holds_labels(name))}
        table = self._table(self.head, names, known_text, self.place, limits)
        self.refuse_totals([name for name in names if name not in known_text])
        return table

    def chunk(self, piece: Piece, names: Sequence[str], known_text: Collection[str], limits: bool = True) -> Table:
        """The same for a piece of a stream."""
        return self._table(piece, names, known_text, partial(self._place_in_stream, piece.first), limits)

    def cells(self, piece: Piece, name: str, is_text: bool) -> Array:
        """One column of a piece, such as its weights or its groups."""
        if self.is_text:
            return self.chunk(piece, [name], [name] if is_text else [], limits=False).cells(0)
        return cells_of(self.columns(piece, self.resolve([name]), parsed=not is_text)[0])

    def _table(
        self, piece: Piece, names: Sequence[str], known_text: Collection[str], place: Callable[[int], str], limits: bool
    ) -> Table:
        own = self.resolve(names)
        values = np.empty((piece.n_rows, len(names)), order="F")
        levels: dict[int, list[Any]] = {}
        upper = {}
        measured = [name for name, given in zip(own, names, strict=True) if given not in known_text]
        stored = dict(zip(measured, self.columns(piece, measured, parsed=True), strict=True))
        for j, name in enumerate(own):
            column = values[:, j]
            if names[j] in known_text:
                column[:], found = self._levels(piece, name)
                levels |= {} if found is None else {j: found}
            elif not self.is_text and (arrow.holds_numbers(stored[name]) or pa.types.is_boolean(stored[name].type)):
                arrow.to_floats(stored[name], column)
            else:
                column[:] = self._parsed(piece, name, stored[name])
                if np.isinf(column).any():
                    column[:], upper[j] = self._with_limits(piece, name, column, limits)
        ends = np.column_stack([upper.get(j, values[:, j]) for j in range(len(names))]) if upper else None
        return Table(values, list(names), place, ends, levels)

    def _with_limits(self, piece: Piece, name: str, values: Array, allowed: bool) -> tuple[Array, Array]:
        """The lower and upper ends of a column. Each cell that is no number must be a limit."""
        at = np.flatnonzero(np.isinf(values))
        lower, upper = np.array([values, values])
        lower[at], upper[at] = self.number_format.limits(self._text(piece, name).take(arrow.from_numpy(at)))
        if (wrong := np.isnan(lower[at]) | (not allowed)).any():
            raise self._unreadable(piece, name, int(at[wrong.argmax()]))
        return lower, upper

    def _unreadable(self, piece: Piece, name: str, row: int) -> InputError:
        text = self._text(piece, name)[row].as_py().strip()
        if spelling.is_number(text) and ("," in text or "." in text):
            advice = "Give the decimal mark (--decimal . or --decimal ,) and keep to it."
        elif self.is_text and piece.first + row < 3:
            advice = "Mend it, or name it in --missing. Delete a row of units; pass over titles with --skip."
        else:
            advice = "Mend the cell, name it in --missing if it marks a gap, or choose other --columns."
        if piece is self.head:
            cell = f"{self.path}, column {name!r}, {self.place(row)}"
        else:
            cell = f"{self._place_in_stream(piece.first, row)}, column {name!r}"
        return InputError(f"{cell}: cannot read {text[:60]!r} as a finite number. {advice}")

    def write_with(self, path: str | os.PathLike[str] | None, extra: Mapping[str, Array]) -> None:
        """Write every row with the `extra` columns added: as Parquet if the name says so, else as CSV."""
        if any(np.shape(values) != (self.n_rows,) for values in extra.values()):
            raise ValueError(f"Each extra column must have {self.n_rows} values.")
        write_rows([self], [extra], path)

    # Roles

    @cached_property
    def reasons(self) -> dict[str, str | None]:
        """For each column, why it is no measurement, if it is not."""
        first = self.columns(self.stored.head(_SAMPLE_CELLS), self.names)
        columns = zip(self.names, self._numbers(self.head, self.names), first, strict=True)
        reasons = {name: self._reason(self.head, name, values, cells) for name, values, cells in columns}
        if not self.is_text:
            reasons |= dict.fromkeys(self.stored_twice, "value labels")
            reasons |= dict.fromkeys(self.stored.index_names(), "the index")
            dates = [name for name, cells in zip(self.names, first, strict=True) if arrow.holds_dates(cells)]
            reasons |= dict.fromkeys(dates, "dates or times")
        return reasons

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
        """The columns that may name categories: not dates, and not numbers with a stray word."""
        labels = ("text", "true or false", "value labels")
        return [name for name, reason in self.reasons.items() if reason in labels or name in self._codes]

    @cached_property
    def _codes(self) -> set[str]:
        """The measurements that may as well be codes. They are passed on as text, and the family decides."""
        names = self.measurements()[0] if self.number_format.decimal == "." else []
        if not self.is_text:
            return self._typed_labels.intersection(names)
        first = zip(names, self.columns(self.stored.head(_GLANCE), names), strict=True)
        few = [name for name, cells in first if len(cells.unique()) <= max(len(cells) / 10, 9)]
        return {name for name in few if self._has_merging_codes(name, [self.head])}

    @cached_property
    def _typed_labels(self) -> set[str]:
        """The columns whose type is no number."""
        names = [*self.names, *self.partition_keys]
        columns = zip(names, self.columns(Piece([], 0, 0), names), strict=True)
        return {name for name, column in columns if not arrow.holds_numbers(column)}

    def text_among(self, names: Sequence[str]) -> set[str]:
        """Those of these names that stand for `categories`."""
        text = set(self.categories() if names else ())
        return {name for name, own in zip(names, self.resolve(names), strict=True) if own in text}

    def holds_labels(self, name: str) -> bool:
        """Whether a column of categories would lose something as numbers, anywhere in the file."""
        own = self.resolve([name])[0]
        if not self.is_text:
            return own in self._typed_labels
        has_words = any(np.isinf(values).any() for piece in self.pieces() for values in self._numbers(piece, [own]))
        return has_words or self._has_merging_codes(own, self.pieces())

    def _has_merging_codes(self, name: str, pieces: Iterable[Piece]) -> bool:
        texts = pa.chunked_array([self._text(piece, name).unique() for piece in pieces])
        return spelling.has_merging_codes(texts, self.number_format)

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
        return bool(numbers) and all(map(ends_with_sum, numbers, numbers.values(), strict=True))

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
