"""Two or more columns of a mixture: the rows by component, with ellipses."""

import numpy as np
from matplotlib.axes import Axes

from emkit.errors import InputError
from emkit.presentation.histogram import outline
from emkit.presentation.plots.canvas import (
    INK,
    MOST_IN_LEGEND,
    Canvas,
    Key,
    colour,
    column_label,
    label,
    legend,
    marker,
)
from emkit.presentation.plots.components import Components
from emkit.presentation.plots.marginals import draw_column, key_for_figure

_MOST_PAIRED = 5


def ellipses(canvas: Canvas, view: Components, columns: list[int]) -> None:
    if len(columns) < 2:
        raise InputError("This plot needs two columns. For one, use kind='histogram'.")
    legend(ax := canvas.axes((6.0, 4.4)), _draw_pair(ax, view, columns[:2], 1.0))


def pairs(canvas: Canvas, view: Components, columns: list[int]) -> None:
    if canvas.single or len(columns) < 2:
        ellipses(canvas, view, columns)
        return
    d = len(columns := columns[:_MOST_PAIRED])
    if canvas.narrow:  # Two columns to a panel, and the panels under each other.
        panels = canvas.panels(-(-d // 2), 1, (6.0, 2.9))
        for first, ax in zip(range(0, d, 2), panels, strict=True):
            _draw_pair(ax, view, [columns[first], columns[(first + 1) % d]], 0.7)
        key_for_figure(panels[0], view)
        return
    axes = canvas.grid(d, d, (min(2.3 * d, 8.0),) * 2)
    for (row, column), ax in np.ndenumerate(axes):
        if row == column:
            draw_column(ax, view, columns[row])
            ax.set(yticks=[], ylabel="")
            ax.spines["left"].set_visible(False)
        elif row > column:
            _draw_pair(ax, view, [columns[column], columns[row]], 0.45)
            ax.sharex(axes[column, column])
        ax.set_visible(row >= column)
        ax.tick_params(labelbottom=row == d - 1, labelleft=column == 0, labelsize="small")
        ax.locator_params(nbins=4)
        ax.set(xlabel=ax.get_xlabel() if row == d - 1 else "", ylabel=ax.get_ylabel() if column == 0 else "")
    key_for_figure(axes[0, 0], view)


def _draw_pair(ax: Axes, view: Components, pair: list[int], size: float) -> list[Key]:
    points, owners = view.points
    covariances = view.covariances(pair)
    entries = []
    crowded = len(points) > 600
    for c in dict.fromkeys([*view.shown, *np.unique(owners).tolist()]):
        style = {"color": colour(c), "marker": marker(c), "linestyle": "none", "markeredgewidth": 0}
        markersize = (3.2 if crowded else 4.6) * size**0.5
        ax.plot(*points[owners == c][:, pair].T, markersize=markersize, alpha=0.6, rasterized=crowded, **style)
        entries.append((ax.plot([], [], markersize=6, **style)[0], "noise" if c < 0 else view.caption(c)))
    for c in view.shown if covariances is not None or view.family is None else ():
        centre = view.params["means"][c, pair]
        ax.plot(*centre, marker="+", color=INK, markersize=9 * size**0.5, markeredgewidth=1.3)
        if covariances is None:
            continue
        for share, width in ((0.5, 0.8), (0.95, 1.5))[size < 1 :]:
            ax.plot(*outline(centre, covariances[c], share).T, color=colour(c), linewidth=width * size**0.3)
    for j, axis in zip(pair, (ax.xaxis, ax.yaxis), strict=True):
        axis.set_label_text(column_label(view.columns[j].name))
        if levels := view.columns[j].levels[:30]:
            axis.set_ticks(range(len(levels)), list(map(label, levels)))
    return entries[:MOST_IN_LEGEND]
