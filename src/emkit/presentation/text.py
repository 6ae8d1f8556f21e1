"""Plain text: tables, paragraphs and rounded numbers."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

WIDTH = 100


def printable(text: str) -> str:
    """A column's name may hold anything; a terminal must not act on it."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def aligned(rows: Sequence[Sequence[str]], flush_left: Sequence[int] = (0,)) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    justify = [str.ljust if j in flush_left else str.rjust for j in range(len(widths))]
    return ["  ".join(justify[j](cell, widths[j]) for j, cell in enumerate(row)).rstrip() for row in cells]


def ruled(lines: list[str], mark: str = "-") -> list[str]:
    """With a rule under the first."""
    return [lines[0], "".ljust(max(map(len, lines)), mark), *lines[1:]]


def wrapped(paragraphs: Iterable[str], first: str = "", later: str = "") -> list[str]:
    """With these indents."""
    wrapper = textwrap.TextWrapper(WIDTH, first, later, break_on_hyphens=False)
    return [line for text in paragraphs for line in wrapper.wrap(printable(text))]


def joined(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def rounded(value: float, scale: float) -> str:
    """To the place of the second digit of `scale`, which is a difference that matters."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    if value == 0 or not 0 < scale < math.inf:
        return f"{value:.3g}"
    decimals = 1 - math.floor(math.log10(scale))
    if -7 < decimals < 9:
        return f"{value:z,.{max(decimals, 0)}f}"
    return f"{value:.{min(max(decimals + math.floor(math.log10(abs(value))), 1), 12)}e}"


def percent(share: float) -> str:
    """What is rare but not absent is told from what is absent."""
    return "" if math.isnan(share) else "<1%" if 5e-4 < share <= 0.005 else f"{share:.0%}"


def frame_text(frame: Any) -> str:
    """A frame of figures, with its index in front."""

    def cell(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        return "" if math.isnan(value) else f"{value:.2f}" if abs(value) >= 100 else f"{value:#.3g}"

    flat = frame.reset_index(names=[name or "of" for name in frame.index.names])
    lines = [list(map(cell, row)) for row in flat.itertuples(index=False)]
    return "\n".join(aligned([list(flat.columns), *lines], range(frame.index.nlevels)))
