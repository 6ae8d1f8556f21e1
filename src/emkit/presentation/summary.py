"""The summary of a fit, for a terminal and for a notebook."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

lazy from scipy.special import stdtr

from emkit.presentation.text import aligned, printable


class Entry(NamedTuple):
    name: str
    estimate: float
    error: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    signed: bool = False
    """Whether zero is a value worth testing against."""
    mark: str = ""
    p_value: float | None = None
    """If the entry has a t test of its own."""

    def cells(self, dof: int | None = None) -> list[str]:
        if math.isnan(self.error):
            return [self.name, f"{self.estimate:.6g}", self.mark, "", "", "", ""]
        # Enough digits to show the error, however far from zero the estimate is.
        digits = max(5, 3 + int(math.log10(min(2e12, abs(self.estimate) / self.error + 1))))
        z = self.estimate / self.error
        p_value = math.erfc(abs(z) / math.sqrt(2)) if dof is None else 2 * stdtr(dof, -abs(z))
        p_value = p_value if self.p_value is None else self.p_value
        test = [f"{z:.2f}" if abs(z) < 1e5 else f"{z:.1e}", f"{p_value:.3f}"]
        estimate, *ends = (f"{value:#.{digits}g}".rstrip(".") for value in (self.estimate, self.lower, self.upper))
        return [self.name, estimate, f"{self.error:#.4g}".rstrip("."), *(test if self.signed else ["", ""]), *ends]


@dataclass(frozen=True)
class Summary:
    """A table of a fit's estimates, which shows itself as text or in a notebook.

    Parameters
    ----------
    title : str
        What was fitted.
    facts : sequence of tuple
        Pairs of a name and a value, shown above the estimates.
    entries : sequence of Entry
        The estimates, with any errors and intervals.
    notes : sequence of str
        Shown below.
    level : float
        The share that the intervals cover.
    heading : str
        What the values are called when there are no errors.
    dof : int, optional
        If given, the tests are by Student's t.
    """

    title: str
    facts: Sequence[tuple[str, str]]
    entries: Sequence[Entry]
    notes: Sequence[str]
    level: float
    heading: str = "estimate"
    dof: int | None = None

    def table(self) -> list[list[str]]:
        """Lay the estimates out as text.

        Returns
        -------
        list of list of str
            The header, and a row for each entry.
        """
        tail = (1 - self.level) / 2
        is_normal = self.dof is None and all(entry.p_value is None for entry in self.entries)
        test = ["z", "P>|z|"] if is_normal else ["t", "P>|t|"]
        header = ["", "estimate", "std err", *test, f"[{tail:.4g}", f"{1 - tail:.4g}]"]
        rows = [header, *(entry.cells(self.dof) for entry in self.entries)]
        if all(math.isnan(entry.error) for entry in self.entries):
            return [["", self.heading, ""], *(row[:3] for row in rows[1:])]
        return rows if any(entry.signed for entry in self.entries) else [row[:3] + row[5:] for row in rows]

    def _fact_rows(self) -> list[list[str]]:
        cells = [[f"{name}:", value] for name, value in self.facts] + [["", ""]]
        half = len(cells) // 2
        return [left + right for left, right in zip(cells[:half], cells[half:], strict=False)]

    def __str__(self) -> str:
        facts = aligned([[*row[:2], "", *row[2:]] for row in self._fact_rows()], (0, 3))
        header, *body = aligned(self.table())
        width = max(map(len, [header, *body, *facts, self.title]))
        notes = [line for note in self.notes for line in textwrap.wrap(printable(note), max(width, 72))]
        double, single = ("".ljust(width, mark) for mark in "=-")
        return "\n".join([self.title, double, *facts, double, header, single, *body, double, *notes])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def line(cells: Sequence[str], headings: Sequence[int]) -> str:
            tags = ["th" if j in headings else "td" for j in range(len(cells))]
            marked = (f"<{tag}>{escape(cell)}</{tag}>" for tag, cell in zip(tags, cells, strict=True))
            return f"<tr>{''.join(marked)}</tr>"

        header, *body = self.table()
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table><caption>{escape(self.title)}</caption>'
            f"{''.join(line(row, (0, 2)) for row in self._fact_rows())}</table>"
            f"<table><thead>{line(header, range(7))}</thead>"
            f"<tbody>{''.join(line(row, (0,)) for row in body)}</tbody></table>"
            f"{''.join(f'<p>{escape(note)}</p>' for note in self.notes)}</div>"
        )
