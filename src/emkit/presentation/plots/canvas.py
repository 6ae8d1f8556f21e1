"""Where pictures are drawn, and what they all share: colours, a quiet frame, and users' text shown as it is."""

import textwrap
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager, ft2font
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.dates import AutoDateLocator
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import ScalarFormatter
lazy from matplotlib import pyplot

from emkit.errors import InputError
from emkit.presentation.text import clipped, printable

# Okabe and Ito's, and then some of Tol's: each pair can be told apart with any common colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#999933", "#882255", "#44AA99")
MARKERS = "os^DvP<X>"
INK = "#222222"
GREY = "#8a8a8a"
PALE = "#dcdcdc"
MOST_IN_LEGEND = 12
KEY_STYLE = {"frameon": False, "fontsize": "small"}
OVERALL_STYLE = {"color": INK, "linewidth": 1.1, "linestyle": (0, (4, 2))}
_LONGEST_LABEL = 48
_PHONE = 3.7  # Inches: 355 px, so that text keeps its size on a screen of 390.
_LETTERS_PER_INCH = 15
_LONGEST_ON_PHONE = 36
_MOST_DATES = 4  # On a phone.
Key = tuple[Artist | BarContainer, str]
"""An entry of a legend."""


def colour(component: int) -> str:
    """Noise, which is -1, is grey."""
    return GREY if component < 0 else COLOURS[component % len(COLOURS)]


def marker(component: int) -> str:
    return MARKERS[component % len(MARKERS)]


def column_label(name: object) -> str:
    return label(name) if isinstance(name, str) else f"column {name}"


def label(name: object) -> str:
    return clipped(printable(str(name)), _LONGEST_LABEL)


class Canvas:
    """Gives the user's axes, or new ones: on a pyplot figure, or for a report on one that no window shows."""

    def __init__(self, given: Any = None, *, hidden: bool = False, narrow: bool = False) -> None:
        self.given = None if given is None else np.ravel(given)
        self.hidden = hidden
        self.narrow = narrow
        """Whether it is for a phone."""
        if self.given is not None and not all(isinstance(ax, Axes) for ax in self.given):
            raise InputError(f"ax must be Matplotlib axes, or an array of them, but is {given!r:.60}.")
        self.used: Any = None

    @property
    def single(self) -> bool:
        """Whether there is room for only one panel."""
        return self.given is not None and len(self.given) == 1

    def axes(self, size: tuple[float, float] = (6.4, 3.8)) -> Axes:
        self.used = self.grid(1, 1, size)[0, 0]
        return self.used

    def grid(self, n_rows: int, n_columns: int, size: tuple[float, float]) -> Any:
        if self.given is None:
            size = (_PHONE, size[1]) if self.narrow else size
            figure = (Figure if self.hidden else pyplot.figure)(figsize=size, layout="constrained")
            self.used = figure.subplots(n_rows, n_columns, squeeze=False)
        elif len(self.given) == n_rows * n_columns:
            self.used = self.given.reshape(n_rows, n_columns)
        else:
            raise InputError(f"This plot needs {n_rows} x {n_columns} axes, but ax has {len(self.given)}.")
        return self.used

    def panels(self, count: int, most_across: int, size: tuple[float, float]) -> list[Axes]:
        """`size` is that of each."""
        most_across = min(most_across, max(1, round(_PHONE / size[0]))) if self.narrow else most_across
        across = count if self.given is not None and len(self.given) == count else min(count, most_across)
        down = -(-count // across)
        axes = list(self.grid(down, across, (size[0] * across, size[1] * down)).flat)
        for spare in axes[count:]:
            spare.set_visible(False)
        return axes[:count]

    def finished(self) -> Any:
        for ax in np.ravel(self.used):
            ax.spines[["top", "right"]].set_visible(False)
            _clear_of_the_offset(ax)
            if self.narrow:
                _thin_ticks(ax)
                ax.xaxis.label.set_text(textwrap.fill(ax.get_xlabel(), _LONGEST_ON_PHONE))
            for text in ax.findobj(Text):
                as_written(text)
        return self.used


def legend(ax: Axes, entries: Sequence[Key] | None = None, **placing: Any) -> None:
    """Above the axes by default, where it hides nothing."""
    handles, names = zip(*entries, strict=True) if entries else ax.get_legend_handles_labels()
    if handles:
        # On a phone it may need the room above the labels of the y-axis too.
        side, x, room = ("right", 1, 1.15) if ax.figure.bbox.width <= _PHONE * ax.figure.dpi else ("left", 0, 1)
        placing = placing or {"loc": f"lower {side}", "bbox_to_anchor": (x, 1), "borderaxespad": 0.2}
        n_columns = across(names, room * ax.bbox.width / ax.figure.dpi) if "bbox_to_anchor" in placing else 1
        ax.legend(handles, names, ncols=n_columns, handlelength=1.5, columnspacing=1.4, **KEY_STYLE, **placing)


def across(names: Sequence[str], inches: float) -> int:
    """How many entries of a legend go in a row."""
    room = int(_LETTERS_PER_INCH * inches)
    return len(names) if sum(len(name) + 5 for name in names) <= room else max(1, room // (max(map(len, names)) + 5))


def _clear_of_the_offset(ax: Axes) -> None:
    """Matplotlib writes a factor such as 1e6 above the axis, where the legend is."""
    formatter = ax.yaxis.get_major_formatter()
    if (key := ax.get_legend()) and isinstance(formatter, ScalarFormatter):
        formatter.set_locs(ax.get_yticks().tolist())
        if formatter.get_offset():
            key.borderaxespad = 1.6


def _thin_ticks(ax: Axes) -> None:
    """Matplotlib takes as many dates for a narrow axis as for a wide one."""
    if isinstance(ax.xaxis.get_major_locator(), AutoDateLocator):
        low, high = ax.get_xlim()
        ticks = [tick for tick in ax.get_xticks() if low <= tick <= high]
        ax.set_xticks(ticks[:: -(-len(ticks) // _MOST_DATES) or 1])


def as_written(text: Text) -> None:
    words = text.get_text()
    if words and not words.startswith("$\\mathdefault"):  # That is how Matplotlib writes its own powers of ten.
        text.set_parse_math(False)
        text.set_usetex(False)
    if not words.isascii():
        known = text.get_fontfamily()
        text.set_fontfamily([*known, *sorted({font for letter in words if (font := _font_with(letter))} - set(known))])


@cache
def _font_with(letter: str) -> str | None:
    """An installed font for a letter, such as a Korean one, that the default font lacks."""
    if ft2font.FT2Font(font_manager.findfont("DejaVu Sans")).get_char_index(ord(letter)):
        return None
    return next((name for name, font in _fonts() if font.get_char_index(ord(letter))), None)


@cache
def _fonts() -> list[tuple[str, ft2font.FT2Font]]:
    plain = (entry for entry in font_manager.fontManager.ttflist if (entry.style, entry.weight) == ("normal", 400))
    files = {entry.name: entry.fname for entry in plain if "Last Resort" not in entry.name}
    ranked = sorted(files, key=lambda name: ("Sans" not in name, "Mono" in name, name))
    return [(name, ft2font.FT2Font(files[name])) for name in ranked]
