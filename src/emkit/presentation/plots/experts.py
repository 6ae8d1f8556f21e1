"""Regressions against one predictor, with the predictive band."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array

from emkit.arrays import Array
from emkit.presentation.plots.canvas import (
    INK,
    MOST_IN_LEGEND,
    OVERALL_STYLE,
    PALE,
    Canvas,
    colour,
    label,
    legend,
    marker,
)

BAND = 0.9


class Curves(NamedTuple):
    grid: Array
    means: Array
    """Grid x experts, or for a categorical response grid x levels."""

    gates: Array
    overall: Array | None
    """The lower end of the band, the mean, and the upper end."""


class Points(NamedTuple):
    x: Array
    y: Array
    owners: Array
    open_ends: Array
    """1 where the response is only known to be above y, and -1 where below."""


def band(
    canvas: Canvas,
    curves: Curves,
    points: Points,
    names: Sequence[str],
    axis_names: tuple[str, str],
    levels: Sequence[object],
) -> None:
    ax = canvas.axes((6.4, 4.2))
    entries = []
    for c, name in enumerate(names):
        for side, shape in ((0, marker(c)), (1, "^"), (-1, "v")):
            own = (points.owners == c) & (points.open_ends == side)
            edge = {"markerfacecolor": "none", "markeredgewidth": 0.7} if side else {"markeredgewidth": 0}
            style = {"color": colour(c), "markersize": 4, "alpha": 0.6, "rasterized": own.sum() > 400}
            ax.plot(points.x[own], points.y[own], shape, **style, **edge)
        entries.append((ax.plot([], [], color=colour(c), linewidth=2)[0], label(name)))
    if curves.overall is not None:
        lower, overall, upper = curves.overall
        fill = ax.fill_between(curves.grid, lower, upper, color=PALE, alpha=0.7, linewidth=0, zorder=0)
        entries = [*entries[:MOST_IN_LEGEND], (fill, f"{BAND:.0%} of responses")]
        if len(names) > 1:
            entries.insert(-1, (ax.plot(curves.grid, overall, zorder=2.5, **OVERALL_STYLE)[0], "mean"))
    if points.open_ends.any():
        shape = "^" if points.open_ends.max() > 0 else "v"
        entries.append((ax.plot([], [], shape, color=INK, markerfacecolor="none", markersize=4)[0], "censored"))
    for c, (mean, gate) in enumerate(zip(curves.means.T, curves.gates.T, strict=True)):
        # An expert fades where the gate has little use for it.
        ends = np.c_[curves.grid, mean]
        strength = np.clip(gate[1:] / gate.max() * 2, 0, 1)
        colours = to_rgba_array(colour(c), alpha=strength)
        line = LineCollection(np.stack([ends[:-1], ends[1:]], axis=1), colors=colours, linewidths=2, zorder=3)
        ax.add_collection(line, autolim=curves.overall is None)
    ax.autoscale_view()
    ax.set(xlabel=axis_names[0], ylabel=axis_names[1])
    if levels:
        ax.set_xticks(range(len(levels)), list(map(label, levels)))
    legend(ax, entries)
