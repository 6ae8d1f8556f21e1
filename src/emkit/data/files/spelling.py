"""How missing values, numbers, limits and levels are spelled. The patterns suit both Python and Arrow."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emkit.arrays import Array
from emkit.data.cells import arrow
from emkit.data.cells.arrow import Column
from emkit.data.cells.levels import PADDING
from emkit.data.cells.missing import SPELLINGS
from emkit.errors import InputError

_MISSING_CELLS = arrow.from_texts(SPELLINGS)
_SIGNS = re.compile(r"\++|[1-4]\+|[(]?(\+/?-|±|\+)[)]?|--+")
_CAPITALS = re.compile(r"[A-Z]{2,5}")
NUMBER = re.compile("[-+\u2212]?" r"(\d+([.,]\d{3})*([.,]\d+|\.)?|[.,]\d+)([eE][-+]?\d+)?")
TWO_READINGS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a little over one, or over a thousand.
_COMMA_NUMBER = r"\s*[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?\s*"
LOSSY = r"\s*([0+]\d[\d ]*|\d{16,})\s*"  # As a number, it would lose the zeros of 007, or a 17th digit.
LIMIT_SIGN = r"[<>≤≥]=?\s*"
BOOLEAN = re.compile(r"true|false|yes|no|t|f|y|n", re.IGNORECASE)


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell not in SPELLINGS and not is_number(cell)


def _crosses_a_thousand(column: Sequence[str]) -> bool:
    """Such as 764, 981 and 1.830."""
    hundreds = {cell for cell in column if re.fullmatch(r"[-+]?[1-9]\d\d", cell)}
    return len(hundreds) > 1 and any(map(TWO_READINGS.fullmatch, column))


def decimal_mark(rows: Sequence[Sequence[str]], separator: str) -> str:
    """The mark used by most of the numbers that have only one reading."""
    marked = [cell for row in rows for cell in row if is_number(cell) and ("," in cell or "." in cell)]
    clear = [cell for cell in marked if not TWO_READINGS.fullmatch(cell)]
    columns = zip_longest(*rows, fillvalue="")
    # Semicolons come from places where 1.234 is 1234.
    if marked and not clear and (separator == ";" or any(map(_crosses_a_thousand, columns))):
        raise InputError(f"{marked[0]} has two readings. Give the decimal mark: --decimal . or --decimal ,")
    last_marks = [(max(".,", key=cell.rfind), cell) for cell in clear]
    votes = [mark for mark, cell in last_marks if cell.count(mark) == 1]
    return max(".,", key=votes.count)


def trimmed(cells: Column) -> Column:
    return pc.utf8_trim(cells, PADDING)


def is_among(cells: Column, texts: Sequence[str]) -> Array:
    return arrow.to_mask(pc.is_in(trimmed(cells), arrow.from_texts(texts)))


def is_present(cells: Column) -> Column:
    return pc.and_not(cells.is_valid(), pc.is_in(cells, _MISSING_CELLS))


@dataclass(frozen=True)
class NumberFormat:
    """How the numbers of one file are written."""

    decimal: str = "."
    stated: bool = False
    """Whether the user gave the mark. Only then is a lone other mark, as in 1,234, trusted to group thousands."""

    def numbers(self, cells: Column) -> Array:
        """With NaN where a cell is missing, and infinity where it is no finite number."""
        present = is_present(cells)
        values = np.full(len(cells), np.nan)
        cells = cells.filter(present)
        try:
            self._plain(cells[:20])  # Arrow is slow to refuse a whole column of words.
            values[arrow.to_mask(present)] = self._plain(cells)
        except pa.ArrowInvalid:
            distinct = cells.unique()  # Words repeat.
            at = arrow.to_floats(pc.index_in(cells, distinct)).astype(int)
            values[arrow.to_mask(present)] = self._untidy(distinct)[at]
        return values

    def _plain(self, cells: Column) -> Array:
        if self.decimal == ",":  # A point is then no part of a plain number, and must be refused.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        return arrow.to_floats(cells)

    def _untidy(self, cells: Column) -> Array:
        """Cells that may be padded, have a typographic minus, group their thousands, or be words."""
        cells = pc.replace_substring(trimmed(cells), "\u2212", "-")
        mark = re.escape(self.decimal)
        group = "[{} \u00a0\u202f']".format("," if self.decimal == "." else ".")
        plain = arrow.matches(cells, rf"[-+]?((\d+{mark}?\d*|{mark}\d+)([eE][-+]?\d+)?|(?i:nan))")
        grouped = arrow.matches(cells, rf"[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+({mark}\d+)?")
        if not self.stated and grouped.any():
            grouped &= ~arrow.matches(cells, TWO_READINGS.pattern)
        values = np.where(arrow.to_mask(is_present(cells)), np.inf, np.nan)
        values[plain] = self._plain(cells.filter(arrow.from_numpy(plain)))
        values[grouped] = self._plain(pc.replace_substring_regex(cells.filter(arrow.from_numpy(grouped)), group, ""))
        return values

    def limits(self, cells: Column) -> tuple[Array, Array]:
        """The ends of the intervals that cells such as <0.6 stand for. The lower is NaN for any other cell."""
        cells = trimmed(cells)
        limit = self.numbers(pc.replace_substring_regex(cells, f"^{LIMIT_SIGN}", ""))
        is_limit = arrow.matches(cells, f"{LIMIT_SIGN}.*") & np.isfinite(limit)
        below = arrow.matches(cells, "[<≤].*")
        return np.where(is_limit, np.where(below, -np.inf, limit), np.nan), np.where(below, limit, np.inf)

    def with_points(self, cells: Column) -> Column:
        """The same text, but for a decimal point in its numbers."""
        if self.decimal == "." or not arrow.holds_text(cells):
            return cells
        pointed = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
        return pc.if_else(arrow.from_numpy(arrow.matches(cells, _COMMA_NUMBER)), pointed, cells)


def read_levels(cells: Column, gaps: Collection[str]) -> tuple[Array, list[str]]:
    """Each cell's position among the levels, or NaN where it is missing, and the levels in sorted order."""
    codes, texts = arrow.factorize(trimmed(cells))
    texts = ["" if text in gaps else unicodedata.normalize("NFC", text) for text in texts]
    levels = sorted(set(texts) - {""})
    position = {level: i for i, level in enumerate(levels)}
    return np.array([*(position.get(text, np.nan) for text in texts), np.nan])[codes], levels


def gaps_among_words(texts: Collection[str | None]) -> tuple[set[str], bool]:
    """The spellings of missing in a column that has these texts, and whether its NA may as well be a level.

    None is an answer, as to "Which medication?", and so is - beside +. NA may be one among codes such as EU and APAC,
    and surely is if other cells are empty.
    """
    gaps = set(SPELLINGS) - {"None", "none", "NONE"}
    words = [text for text in texts if text and text not in gaps]
    if any(map(_SIGNS.fullmatch, words)):
        gaps.remove("-")
    codes = [word for word in words if _CAPITALS.fullmatch(word) and not BOOLEAN.fullmatch(word)]
    among_codes = "NA" in texts and 4 * len(codes) > 3 * len(words) and any(len(code) == 2 for code in codes)
    has_blanks = None in texts or "" in texts
    return gaps - {"NA"} if among_codes else gaps, among_codes and not has_blanks


def has_merging_codes(texts: Column, number_format: NumberFormat) -> bool:
    """Whether two of these texts, such as 1.1 and 1.10, or 01 and 1, would be one number. 1.0 is just 1."""
    plain = rf"^\+|{re.escape(number_format.decimal)}0*$"
    values = number_format.numbers(pc.replace_substring_regex(trimmed(texts), plain, "").unique())
    return len(np.unique(values[np.isfinite(values)])) < np.isfinite(values).sum()
