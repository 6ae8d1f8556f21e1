"""Pictures of a network's fit: its latent space, its draws beside the data, and its training."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from emkit.arrays import Array
from emkit.data import Column
from emkit.presentation.plots.canvas import COLOURS, GREY, INK, KEY_STYLE, Canvas, column_label, label, legend

_MOST_PAIRED = 4
_DOTS = {"marker": "o", "linestyle": "none", "markeredgewidth": 0, "alpha": 0.45, "rasterized": True}


def _name(axis: Axis, column: Column) -> None:
    axis.set_label_text(column_label(column.name))
    if levels := column.levels[:12]:
        axis.set_ticks(range(len(levels)), list(map(label, levels)))


def latent(canvas: Canvas, points: Array, dimensions: Sequence[int]) -> None:
    """Beside the prior: its density, or the circle that holds 95% of it."""
    ax = canvas.axes((5.2, 4.6))
    ax.set_xlabel(f"dimension {dimensions[0]}")
    if len(dimensions) == 1:
        grid = np.linspace(-3.5, 3.5, 200)
        ax.hist(points[:, dimensions[0]], 40, density=True, color=COLOURS[0], alpha=0.7, label="rows")
        ax.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color=INK, linewidth=1, label="prior")
    else:
        circle = np.sqrt(-2 * np.log(0.05)) * np.exp(2j * np.pi * np.linspace(0, 1, 200))
        ax.plot(*points[:, dimensions].T, markersize=3.5, color=COLOURS[0], label="rows", **_DOTS)
        ax.plot(circle.real, circle.imag, color=INK, linewidth=1, label="95% of the prior")
        ax.set(ylabel=f"dimension {dimensions[1]}", aspect="equal")
    legend(ax)


def samples(canvas: Canvas, data: Array | None, drawn: Array, columns: Sequence[Column], at: Sequence[int]) -> None:
    """Each pair of some columns, or the histogram of one."""
    at = at[: 2 if canvas.single or canvas.narrow else _MOST_PAIRED]
    sets = [*([] if data is None else [(data, GREY, "data")]), (drawn, COLOURS[0], "drawn from the model")]
    if len(at) == 1:
        ax = canvas.axes()
        pooled = np.concatenate([rows[:, at[0]] for rows, _, _ in sets])
        edges = np.histogram_bin_edges(pooled[~np.isnan(pooled)], 40)
        for rows, colour, name in sets:
            ax.hist(rows[:, at[0]], edges, density=True, color=colour, alpha=0.5, label=name)
        _name(ax.xaxis, columns[at[0]])
        legend(ax)
        return
    d = len(at) - 1
    axes = canvas.grid(d, d, (5.6, 4.6) if d == 1 else (2.5 * d, 2.4 * d))
    spreads = np.array([0.3 if column.levels else 0 for column in columns])  # So that categories do not pile up.
    for rows, colour, name in sets:
        points = rows + spreads * np.random.default_rng(0).uniform(-1, 1, rows.shape)
        for row, column in np.argwhere(np.tri(d)).tolist():
            pair = points[:, [at[column], at[row + 1]]].T
            axes[row, column].plot(*pair, markersize=4 / d**0.5, color=colour, label=name, **_DOTS)
    for (row, column), ax in np.ndenumerate(axes):
        _name(ax.xaxis, columns[at[column]])
        _name(ax.yaxis, columns[at[row + 1]])
        ax.set(visible=row >= column, xlabel=ax.get_xlabel() if row == d - 1 else "")
        ax.set_ylabel("" if column else ax.get_ylabel())
    if d == 1:
        legend(axes[0, 0])
    else:
        axes[0, 0].figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="upper right", markerscale=3, **KEY_STYLE)


def training(canvas: Canvas, trace: Array, has_held_out: bool) -> None:
    ax = canvas.axes((6.4, 3.2))
    ax.plot(trace[:, 0], color=COLOURS[0], label="rows trained on")
    if has_held_out:
        ax.plot(trace[:, 1], color=COLOURS[1], label="held-out rows")
    ax.set(xlabel="iteration", ylabel="lower bound per row")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(ax)
