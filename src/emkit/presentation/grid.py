"""A table of results, which shows itself as text, HTML, Markdown or LaTeX, or gives its numbers as a frame."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

lazy import pandas as pd

from emkit.presentation.text import aligned, printable, ruled, wrapped

_IN_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as options of the line break before it.
    "[": "{[}",
    "*": "{*}",
} | {mark: f"\\{mark}" for mark in "&%$#_{}"}
_IN_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&$~]")


@dataclass(frozen=True, repr=False)
class Grid:
    """A table of results. It prints as text, and shows itself in a notebook.

    Parameters
    ----------
    header : sequence of str
    rows : sequence of sequence of str
        The cells, rounded for reading.
    n_labels : int
        How many of the first columns hold words.
    note : str
        Shown below.
    numbers : sequence of sequence, optional
        The header and the rows of the frame, if those are not the cells as they are shown.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_labels: int = 1
    note: str = ""
    numbers: Sequence[Sequence[Any]] | None = None

    def to_frame(self) -> pd.DataFrame:
        """Give the table with its numbers unrounded.

        Returns
        -------
        pandas.DataFrame
            The labels are its index.
        """
        header, *rows = self.numbers or [self.header, *self.rows]
        frame = pd.DataFrame(rows, columns=range(len(header))).set_index(list(range(self.n_labels)))
        return frame.rename_axis(list(header[: self.n_labels])).set_axis(list(header[self.n_labels :]), axis=1)

    def to_markdown(self) -> str:
        """Write the table for GitHub, Quarto or Pandoc.

        Returns
        -------
        str
        """
        header, *rows = self._escaped(_for_markdown)
        rule = [":--" if j < self.n_labels else "--:" for j in range(len(header))]
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        return "\n".join([*lines, "", _for_markdown(self.note)] if self.note else lines)

    def to_latex(self) -> str:
        """Write the table as a `tabular`, for a document that uses the package booktabs.

        Returns
        -------
        str
            Any note follows as a comment, from which to make a caption.
        """
        header, *rows = (rf"{' & '.join(row)} \\" for row in self._escaped(_for_latex))
        columns = "".join("l" if j < self.n_labels else "r" for j in range(len(self.header)))
        body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        note = [f"% {printable(self.note)}"] if self.note else []
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}", *note])

    def _escaped(self, escaping: Callable[[str], str]) -> list[list[str]]:
        return [[escaping(printable(cell)) for cell in row] for row in (self.header, *self.rows)]

    def _lines(self) -> list[str]:
        return ruled(aligned([self.header, *self.rows], range(self.n_labels))) + wrapped([self.note])

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        def line(cells: Sequence[str], heads: str) -> str:
            labels = (f'<th scope="{heads}" style="text-align: left">{cell}</th>' for cell in cells[: self.n_labels])
            form = '<th scope="col">{}</th>' if heads == "col" else "<td>{}</td>"
            return f"<tr>{''.join([*labels, *map(form.format, cells[self.n_labels :])])}</tr>"

        header, *rows = self._escaped(escape)
        body = "\n".join(line(row, "row") for row in rows)
        table = f"<table><thead>{line(header, 'col')}</thead><tbody>{body}</tbody></table>"
        note = f'<p class="note">{escape(self.note)}</p>' if self.note else ""
        return f'<div class="tex2jax_ignore mathjax_ignore"><div class="scroll">{table}</div>{note}</div>'


def _for_markdown(text: str) -> str:
    return _IN_MARKDOWN.sub(r"\\\g<0>", text)


def _for_latex(text: str) -> str:
    return text.translate(str.maketrans(_IN_LATEX))
