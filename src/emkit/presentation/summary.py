"""The summary of a fit: what was found, how the groups differ, whether to trust it, and then every estimate."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import NamedTuple

lazy from scipy.special import stdtr

from emkit.presentation.grid import Grid
from emkit.presentation.groups import Groups
from emkit.presentation.text import WIDTH, aligned, printable, rounded, ruled, wrapped
from emkit.wording import counted

_MINOR_FACTS = ("Converged", "Iterations", "AIC", "Clusters")  # The brief has them in other words, or does without.
_LONG_DECIMALS = re.compile(r"-?\d{2,}\.\d{2,}")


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

    def test(self, dof: int | None) -> tuple[float, float]:
        """The statistic and its p-value."""
        if not (self.signed and self.error > 0):
            return math.nan, math.nan
        z = self.estimate / self.error
        if self.p_value is not None:
            return z, self.p_value
        return z, math.erfc(abs(z) / math.sqrt(2)) if dof is None else 2 * stdtr(dof, -abs(z))

    def numbers(self, dof: int | None) -> list[str | float]:
        return [self.name, self.estimate, self.error, *self.test(dof), self.lower, self.upper]

    def cells(self, dof: int | None = None) -> list[str]:
        if not self.error > 0:
            return [self.name, f"{self.estimate:.6g}", self.mark, "", "", "", ""]
        z, p_value = self.test(dof)
        test = [f"{z:.2f}" if abs(z) < 1e5 else f"{z:.1e}", "<0.001" if p_value < 5e-4 else f"{p_value:.3f}"]
        # To the fourth digit of the error, however far from zero the estimate is.
        estimate, error = (rounded(own, self.error / 100) for own in (self.estimate, self.error))
        ends = (rounded(end, max(self.error, abs(end - self.estimate) / 10) / 100) for end in (self.lower, self.upper))
        return [self.name, estimate, error, *(test if self.signed else ["", ""]), *ends]


@dataclass(frozen=True)
class Summary:
    """What a fit found, with its verdict and its estimates. It shows itself as text or in a notebook.

    Parameters
    ----------
    title : str
        What was fitted.
    facts : sequence of tuple
        Pairs of a name and a value, shown above the estimates.
    entries : sequence of Entry
        The estimates, with any errors and intervals.
    notes : sequence of str
        The verdict, any cautions, and other remarks.
    level : float
        The share that the intervals cover.
    heading : str
        What the values are called when there are no errors.
    dof : int, optional
        If given, the tests are by Student's t.
    found : sequence of str
        Sentences that say what was found.
    side_by_side : Groups, optional
        What `groups` is made from.
    """

    title: str
    facts: Sequence[tuple[str, str]]
    entries: Sequence[Entry]
    notes: Sequence[str]
    level: float
    heading: str = "estimate"
    dof: int | None = None
    found: Sequence[str] = ()
    side_by_side: Groups | None = None

    @property
    def groups(self) -> Grid | None:
        """The table of the groups side by side, if the model has any."""
        return self.side_by_side.grid() if self.side_by_side else None

    @property
    def estimates(self) -> Grid:
        """The table of every estimate, with its error and interval, and a test if zero would mean something."""
        tail = (1 - self.level) / 2
        is_normal = self.dof is None and all(entry.p_value is None for entry in self.entries)
        test = ["z", "P>|z|"] if is_normal else ["t", "P>|t|"]
        header = ["", self.heading, "std err", *test, f"[{tail:.4g}", f"{1 - tail:.4g}]"]
        cells = [entry.cells(self.dof) for entry in self.entries]
        numbers: list[list[str | float]] = [["parameter", *header[1:5], "lower", "upper"]]
        numbers += [entry.numbers(self.dof) for entry in self.entries]
        if any(entry.error > 0 for entry in self.entries):
            kept = list(range(7)) if any(row[3] for row in cells) else [0, 1, 2, 5, 6]
        else:
            kept = [0, 1, 2] if any(entry.mark for entry in self.entries) else [0, 1]
            header[2] = ""
        header, *cells = ([row[j] for j in kept] for row in (header, *cells))
        return Grid(header, cells, numbers=[[row[j] for j in kept] for row in numbers])

    def brief(self, most: int = 40) -> str:
        """Write what fits one screen, as the command does.

        Parameters
        ----------
        most : int
            The lines to keep within. The tables are cut to fit, but the verdict and the cautions never are.

        Returns
        -------
        str
        """
        head = [*wrapped([self.title, " ".join(self.found)]), ""]
        foot = ["", *wrapped(self.notes, later="  "), *self._main_facts()]
        room = most - len(head) - len(foot)
        return "\n".join([*head, *(self.side_by_side.text(room) if self.side_by_side else self._first(room)), *foot])

    def _first(self, most: int) -> list[str]:
        """Of the estimates."""
        n_shown = len(self.entries) if len(self.entries) <= most - 2 else max(most - 3, 5)
        lines = replace(self, entries=self.entries[:n_shown]).estimates._lines() if self.entries else []
        n_more = len(self.entries) - n_shown
        return [*lines, f"Not shown: {counted(n_more, 'more estimate')}."] if n_more > 0 else lines

    def _rounded_facts(self) -> list[tuple[str, str]]:
        return [(name, f"{float(own):,.1f}" if _LONG_DECIMALS.fullmatch(own) else own) for name, own in self.facts]

    def _main_facts(self) -> list[str]:
        lines = [""]
        for name, value in self._rounded_facts():
            fact = printable(f"{name}: {value}.")
            if name not in _MINOR_FACTS:
                joined = f"{lines[-1]} {fact}".lstrip()
                lines[-1:] = [joined] if len(joined) <= WIDTH else [lines[-1], fact]
        return lines

    def _fact_rows(self) -> list[list[str]]:
        cells = [[f"{name}:", value] for name, value in self.facts] + [["", ""]]
        half = len(cells) // 2
        return [left + right for left, right in zip(cells[:half], cells[half:], strict=False)]

    def __str__(self) -> str:
        head = [*ruled([printable(self.title)], "="), *wrapped([" ".join(self.found)])]
        facts = aligned([[*row[:2], "", *row[2:]] for row in self._fact_rows()], (0, 3))
        estimates = self.estimates._lines() if self.entries else []
        notes = wrapped(self.notes, later="  ")
        parts = [self.side_by_side.text(), notes, facts, estimates] if self.side_by_side else [estimates, notes, facts]
        return "\n\n".join("\n".join(part) for part in (head, *parts) if part)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def paragraphs(texts: Sequence[str]) -> str:
            return "".join(f"<p>{escape(text)}</p>" for text in texts if text)

        head = f"<p><strong>{escape(self.title)}</strong></p>{paragraphs([' '.join(self.found)])}"
        rows = (
            "<tr><th>{}</th><td>{}</td><th>{}</th><td>{}</td></tr>".format(*map(escape, r)) for r in self._fact_rows()
        )
        facts = f"<table>{''.join(rows)}</table>"
        estimates = self.estimates._repr_html_() if self.entries else ""
        parts = [estimates, paragraphs(self.notes), facts]
        if groups := self.side_by_side:
            parts = [groups.grid()._repr_html_(), paragraphs(groups.described()), *parts[1:], estimates]
        return f'<div class="tex2jax_ignore mathjax_ignore">{head}{"".join(parts)}</div>'
