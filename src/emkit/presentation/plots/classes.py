"""Latent classes: how probable each answer is in each."""

from itertools import pairwise

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Patch

from emkit.arrays import Array
from emkit.data import Column
from emkit.presentation.plots.canvas import INK, PALE, Canvas, colour, column_label, label, legend, marker
from emkit.presentation.plots.components import Components
from emkit.presentation.plots.marginals import histogram
from emkit.presentation.text import clipped

_MOST_LINES = 60
_MOST_ITEMS = 30
_MOST_LEVELS = 12
_MOST_CLASSES = 10
_PITCH = 1.08  # From one class's bars to the next's.
_NUMBER_WIDTH = 0.2  # Inches.


def profiles(canvas: Canvas, view: Components, columns: list[int]) -> None:
    """Bars that are divided among the levels, or if no item has more than two, a line for each class."""
    assert view.family is not None
    wanted = {view.columns[j].name: view.columns[j] for j in columns}
    lines = [
        (wanted[name], level, values)
        for name, level, values in view.family.profile(view.params)
        if name in wanted and (level in wanted[name].levels or level == "probability")
    ]
    sizes = [len(column.levels) for column, _, _ in lines]
    if not lines:
        histogram(canvas, view, columns)
    elif min(sizes) > 0 and 2 < max(sizes) <= _MOST_LEVELS:
        items = list({column.name: column for column, _, _ in lines}.values())[:_MOST_ITEMS]
        _bars(canvas, view, items, [np.array([line[2] for line in lines if line[0] is item]) for item in items])
    else:
        shown = [line for line in lines if not (len(line[0].levels) == 2 and line[1] == line[0].levels[0])]
        _dots(canvas, view, shown[:_MOST_LINES])


def _shades(count: int) -> Array:
    """From light to dark, so that they keep their order in grey."""
    return colormaps["YlGnBu"](np.linspace(0.1, 0.92, count))


def _bars(canvas: Canvas, view: Components, items: list[Column], tables: list[Array]) -> None:
    """A row for each item and a block for each class. Each table is levels x classes."""
    shown = view.shown[:_MOST_CLASSES]
    is_one_scale = len({tuple(item.levels) for item in items}) == 1
    height = 1.1 + len(items) * (0.3 if is_one_scale else 0.46)
    ax = canvas.axes((min(1.6 + 1.75 * len(shown), 8.0), height))
    per_class = 0.85 * ax.bbox.width / ax.figure.dpi / len(shown)
    for row, table in enumerate(tables):
        shares = table[:, shown]
        starts = _PITCH * np.arange(len(shown)) + shares.cumsum(axis=0) - shares
        for shade, lefts, widths in zip(_shades(len(table)), starts, shares, strict=True):
            ax.barh(row, widths, 0.74, lefts, color=shade, edgecolor="white", linewidth=0.4)
            ink = "white" if shade[:3].mean() < 0.55 else INK
            for left, width in np.c_[lefts, widths][widths * per_class > _NUMBER_WIDTH]:
                ax.text(left + width / 2, row, f"{100 * width:.0f}", ha="center", va="center", size=7.5, color=ink)
    names = [column_label(item.name) for item in items]
    if not is_one_scale:
        scales = (clipped(" | ".join(map(label, item.levels)), 28 if canvas.narrow else 44) for item in items)
        names = [f"{name}\n{scale}" for name, scale in zip(names, scales, strict=True)]
    ax.set_yticks(range(len(items)), names, size="medium" if is_one_scale else "small")
    captions = [view.caption(c).replace(" (", "\n(") for c in shown]
    captions = captions if per_class > 0.85 else [caption.removeprefix(f"{view.noun} ") for caption in captions]
    ax.set_xticks(_PITCH * np.arange(len(shown)) + 0.5, captions, size="small")
    ax.set(xlim=(0, _PITCH * (len(shown) - 1) + 1), ylim=(len(items) - 0.5, -0.5))
    ax.set_xlabel("% of the class" if is_one_scale else "% by level, light to dark")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if is_one_scale:
        pairs = zip(_shades(len(tables[0])), items[0].levels, strict=True)
        legend(ax, [(Patch(color=shade), label(level)) for shade, level in pairs])


def _dots(canvas: Canvas, view: Components, lines: list[tuple[Column, object, Array]]) -> None:
    ax = canvas.axes((6.4, 1.3 + 0.24 * len(lines)))
    is_new = [first[0] is not second[0] for first, second in pairwise(lines)]
    heights = np.arange(len(lines)) + (0 if all(is_new) else 0.6 * np.cumsum([0, *is_new]))
    ax.hlines(heights, 0, 1, color=PALE, linewidth=0.7, zorder=0)
    table = np.array([line[2] for line in lines])
    style = {"markersize": 5.5, "linewidth": 1 if all(is_new) else 0, "clip_on": False}
    keys = view.keys(ax.plot(table[:, c], heights, color=colour(c), marker=marker(c), **style)[0] for c in view.shown)
    ax.set_yticks(heights, [label(f"{item.name} = {level}" if item.levels else item.name) for item, level, _ in lines])
    ax.set(xlim=(-0.02, 1.02), ylim=(heights[-1] + 0.7, -0.7), xlabel="probability in the class")
    legend(ax, keys)
