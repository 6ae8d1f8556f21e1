"""Plain-text tables."""

import math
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


def frame_text(frame: Any) -> str:
    """A frame of figures, with its index in front."""

    def cell(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        return "" if math.isnan(value) else f"{value:.2f}" if abs(value) >= 100 else f"{value:#.3g}"

    flat = frame.reset_index(names=[name or "of" for name in frame.index.names])
    lines = [list(map(cell, row)) for row in flat.itertuples(index=False)]
    return "\n".join(aligned([list(flat.columns), *lines], range(frame.index.nlevels)))
