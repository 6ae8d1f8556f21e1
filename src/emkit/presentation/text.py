"""Plain-text tables."""

from collections.abc import Sequence
from typing import Any


def printable(text: str) -> str:
    """A column's name may hold anything; a terminal must not act on it."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def aligned(rows: Sequence[Sequence[str]], flush_left: Sequence[int] = (0,)) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    justify = [str.ljust if j in flush_left else str.rjust for j in range(len(widths))]
    return ["  ".join(justify[j](cell, widths[j]) for j, cell in enumerate(row)).rstrip() for row in cells]


def profile_text(profile: Any) -> str:
    """A frame of classes, as `profile()` returns it."""
    lines = [[*map(str, labels), *(f"{value:.4g}" for value in values)] for labels, values in profile.iterrows()]
    return "\n".join(aligned([["", "component", *map(str, profile.columns)], *lines], (0, 1)))
