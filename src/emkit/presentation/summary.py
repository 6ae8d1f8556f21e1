"""The summary of a fit, for a terminal and for a notebook."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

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

    def cells(self) -> list[str]:
        if math.isnan(self.error):
            return [self.name, f"{self.estimate:.6g}", self.mark, "", "", "", ""]
        # Enough digits to show the error, however far from zero the estimate is.
        digits = max(5, 3 + int(math.log10(min(2e12, abs(self.estimate) / self.error + 1))))
        z = self.estimate / self.error
        test = (
            [f"{z:.2f}" if abs(z) < 1e5 else f"{z:.1e}", f"{math.erfc(abs(z) / math.sqrt(2)):.3f}"]
            if self.signed
            else ["", ""]
        )
        estimate, lower, upper = (
            f"{value:#.{digits}g}".rstrip(".") for value in (self.estimate, self.lower, self.upper)
        )
        return [self.name, estimate, f"{self.error:#.4g}".rstrip("."), *test, lower, upper]


@dataclass(frozen=True)
class Summary:
    title: str
    facts: Sequence[tuple[str, str]]
    entries: Sequence[Entry]
    notes: Sequence[str]
    level: float
    heading: str = "estimate"

    def table(self) -> list[list[str]]:
        tail = (1 - self.level) / 2
        rows = [
            ["", "estimate", "std err", "z", "P>|z|", f"[{tail:.4g}", f"{1 - tail:.4g}]"],
            *(e.cells() for e in self.entries),
        ]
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
        return "\n".join(
            [self.title, "=" * width, *facts, "=" * width, header, "-" * width, *body, "=" * width, *notes]
        )

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def line(cells: Sequence[str], headings: Sequence[int]) -> str:
            tags = ["th" if j in headings else "td" for j in range(len(cells))]
            return (
                "<tr>"
                + "".join(f"<{tag}>{escape(cell)}</{tag}>" for tag, cell in zip(tags, cells, strict=True))
                + "</tr>"
            )

        header, *body = self.table()
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table><caption>{escape(self.title)}</caption>'
            f"{''.join(line(row, (0, 2)) for row in self._fact_rows())}</table>"
            f"<table><thead>{line(header, range(7))}</thead>"
            f"<tbody>{''.join(line(row, (0,)) for row in body)}</tbody></table>"
            f"{''.join(f'<p>{escape(note)}</p>' for note in self.notes)}</div>"
        )
