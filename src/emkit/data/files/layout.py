"""Finding the table in the first lines of a text file: its separator, where it starts, and its header."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import dropwhile, pairwise
from typing import NamedTuple

from emkit.data.cells.missing import MissingSetting, MissingValues
from emkit.data.files.spelling import decimal_mark, is_number, is_word
from emkit.errors import InputError

HEAD_LINES = 200
ONE_COLUMN = "\x1f"  # A separator that no text holds.
SEPARATORS = ("\t", ";", "|", ",", " ", ONE_COLUMN)  # Those least likely to be inside a cell come first.
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " ", "comma": ",", "semicolon": ";"}
_IMPORT_KEY = re.compile(r"""{\s*["']ImportId["']""")
_QUALTRICS_WORDING = {("StartDate", "Start Date"), ("RecordedDate", "Recorded Date"), ("ResponseId", "Response ID")}


@dataclass
class ReadOptions:
    """What the user said of a file. None is left to be worked out."""

    separator: str | None = None
    decimal: str | None = None
    skip: int | None = None
    header: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing_values: MissingSetting = None
    value_labels: bool = True
    keep_empty_rows: bool = False
    prose: bool = False
    """Whether cells are expected to hold sentences, so that a space is never guessed to be the separator."""

    def __post_init__(self) -> None:
        self.missing = MissingValues.read(self.missing_values)
        if self.separator is not None:
            self.separator = _SEPARATOR_NAMES.get(self.separator.lower(), self.separator)
            if len(self.separator) != 1 or self.separator in '"\r\n\0':
                raise InputError(f"--separator takes one character, 'tab' or 'space', not {self.separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes '.' or ',', not {self.decimal!r}.")
        if self.skip is not None and not 0 <= self.skip < 2**31:
            raise InputError(f"--skip takes a number of lines, not {self.skip}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"--encoding takes a name such as cp1252 or utf-16, not {self.encoding!r}.") from None


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str
    names: list[str]
    lines_above: int
    """The lines before the first row of data, the header's among them."""
    n_cells: int
    """In a typical row. A trailing separator makes it more than there are names."""


class Row(NamedTuple):
    above: int  # Lines of the file before this row,
    through: int  # and up to its end.
    cells: list[str]

    @property
    def extent(self) -> int:
        return max(i + 1 for i, cell in enumerate(self.cells) if cell)

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#") and is_word(self.cells[0])


class Candidate:
    """The lines as one separator would split them."""

    def __init__(self, lines: list[str], separator: str, skip: int | None) -> None:
        self.separator = separator
        rows = _under_one_header(_split(lines, separator, skip or 0))
        body = list(dropwhile(lambda row: row.is_comment, rows)) or rows
        lengths = Counter(len(row.cells) for row in body)
        self.length = max(lengths, key=lambda length: (lengths[length], length), default=0)
        self.typical = [row for row in body if len(row.cells) == self.length]
        self.width = max((row.extent for row in self.typical), default=0)
        self.number_columns = [j for j in range(self.width) if self._holds_numbers(j)]
        start = 0 if skip is not None else self._start(rows)
        self.titles = [row for row in rows[:start] if not row.is_comment]
        self.rows = rows[start:]
        # R's write.table quotes its text, and gives the column of row names no name at all.
        last = self.titles[-1] if self.titles else None
        if last and len(last.cells) == self.length - 1 and not self.words_in(self.rows[0]):
            quoted = all(lines[row.above].startswith('"') for row in (last, self.rows[0]))
            self.rows[:0] = [last._replace(cells=["", *last.cells])] if quoted else []

    def _holds_numbers(self, j: int) -> bool:
        cells = [row.cells[j] for row in self.typical[1:] or self.typical]
        return sum(map(is_number, cells)) >= max(1, sum(map(is_word, cells)))

    def _fits(self, row: Row) -> bool:
        padded_title = 2 * row.extent <= self.width and is_word(row.cells[0])
        return self.width <= len(row.cells) and row.extent <= self.length and not padded_title

    def _start(self, rows: list[Row]) -> int:
        """The first row as wide as the table, unless it is a heading over the real header."""
        fitting = [i for i, row in enumerate(rows) if self._fits(row)] or [0]
        start = fitting[0]
        for previous, i in pairwise(fitting):
            if not (rows[previous].is_comment or self.words_in(rows[previous])):
                break  # The data have begun.
            set_apart = rows[previous].is_comment or rows[i].above > rows[previous].through
            spans_columns = "" in rows[previous].cells[1 : self.width] and all(rows[i].cells[: self.width])
            if (set_apart or spans_columns) and self.words_in(rows[i]) == len(self.number_columns) > 0:
                start = i
        return start

    def words_in(self, row: Row) -> int:
        """How many of the row's cells hold a word where the other rows hold numbers."""
        return sum(is_word(row.cells[j]) for j in self.number_columns if j < len(row.cells))

    @property
    def starts_abruptly(self) -> bool:
        """Whether data follow a line of another width, which may be a title, a header or a broken row."""
        return bool(self.titles and self.number_columns) and not self.words_in(self.rows[0])

    @property
    def plausibility(self) -> tuple[bool, ...]:
        splits = self.length > 1 or self.separator == ONE_COLUMN
        return splits, bool(self.number_columns), not self.starts_abruptly, len(self.number_columns) == self.width

    def has_header(self) -> bool:
        first = self.rows[0]
        numbers = [cell for j, cell in enumerate(first.cells) if j in self.number_columns and is_number(cell)]
        if first.cells == ["", *map(str, range(self.width - 1))]:  # As pandas writes.
            return True
        words = self.words_in(first)
        if (words and numbers) or self._could_name_columns(numbers) or self._first_row_recurs():
            raise InputError(f"Line {first.above + 1} may be names or data. Say --header or --no-header.")
        return words > 0 or not self.number_columns

    def _first_row_recurs(self) -> bool:
        """Whether, in a table of words alone, each would-be name is also a value in its column."""
        columns = zip(*(row.cells[: self.width] for row in self.rows), strict=False)
        return not self.number_columns and all(first in below for first, *below in columns)

    @property
    def header_is_underlined(self) -> bool:
        """Whether the second row is dashes, as a rule or for "no unit", in a table that has no others."""
        if self.width < 2 or len(self.rows) < 3:
            return False
        dashes_only = not "".join(self.rows[1].cells).strip("-")
        return dashes_only and not any("-" in row.cells for row in self.rows[2:])

    def _could_name_columns(self, numbers: list[str]) -> bool:
        """Whether these are rising whole numbers unlike the data under them, such as years or wavelengths."""
        if len(numbers) < 2 or not all(cell.isdecimal() for cell in numbers):
            return False
        below = [row.cells[j] for row in self.typical[1:] for j in self.number_columns]
        fractional = 2 * sum("." in cell or "," in cell for cell in below) > len(below)
        years = all(1900 <= float(cell) <= 2100 for cell in numbers)
        return (fractional or years) and all(float(a) < float(b) for a, b in pairwise(numbers))


def find_layout(lines: list[str], options: ReadOptions) -> Layout:
    separator = options.separator
    decimal = options.decimal
    skip = options.skip
    unlikely = (decimal, " ") if options.prose else (decimal,)
    candidates = [separator] if separator else [s for s in SEPARATORS if s not in unlikely]
    best = max((Candidate(lines, s, skip) for s in candidates), key=lambda own: own.plausibility)
    if not best.rows:
        raise InputError("There are no rows" + (f" after --skip {skip}." if skip else "."))
    first = best.rows[0]
    if best.starts_abruptly:
        raise InputError(
            f"Line {best.titles[-1].above + 1} does not have the {best.width} cells of the rows below. "
            f"Mend it or, if it is a title, give --skip {first.above}."
        )
    header = best.has_header() if options.header is None else options.header
    pairs = best.separator == "," and best.length == 2 and not (header or separator or decimal)
    if pairs and all(is_number(",".join(row.cells)) for row in best.typical):
        raise InputError(f"{','.join(first.cells)} may be two columns or one number. Say --separator , or --decimal ,")
    width = max(best.width, first.extent)
    given = [*first.cells, *[""] * width][:width]
    names = [(name or f"unnamed{j}") if header else f"column{j}" for j, name in enumerate(given, 1)]
    decimal = decimal or decimal_mark([row.cells for row in best.rows[header:]], best.separator)
    lines_above = best.rows[best.header_is_underlined].through if header else first.above
    return Layout(best.separator, decimal, names, lines_above, max(width, best.length))


def _split(lines: list[str], separator: str, skip: int) -> list[Row]:
    """The rows that are not empty."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines[skip:], delimiter=separator, skipinitialspace=True)
    rows = []
    above = skip
    for cells in reader:
        rows.append(Row(above, skip + reader.line_num, [cell.strip() for cell in cells]))
        above = rows[-1].through
    return [row for row in rows if any(row.cells)]


def _under_one_header(rows: list[Row]) -> list[Row]:
    """Under its header, Qualtrics puts the wording of each question and, except in a workbook, a row of import keys."""
    for i, header in enumerate(rows[:-1][:10]):
        below = rows[i + 1 : i + 3]
        keys = [n for n, row in enumerate(below, 1) if all(map(_IMPORT_KEY.match, filter(None, row.cells)))]
        is_worded = not _QUALTRICS_WORDING.isdisjoint(zip(header.cells, below[0].cells, strict=False))
        if (keys or is_worded) and len(header.cells) == len(below[0].cells):
            last = i + max(keys, default=1)
            return [*rows[:i], header._replace(through=rows[last].through), *rows[last + 1 :]]
    return rows


def made_unique(names: list[str]) -> list[str]:
    """Number the repeats of a name: x, x_2, x_3."""
    given = set(names)
    unique: dict[str, None] = {}
    for name in names:
        candidate = name
        number = 1
        while candidate in unique or (number > 1 and candidate in given):
            number += 1
            candidate = f"{name}_{number}"
        unique[candidate] = None
    return list(unique)
