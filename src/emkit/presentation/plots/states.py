"""A sequence over its most probable states."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from emkit.arrays import Array
from emkit.presentation.plots.canvas import INK, MOST_IN_LEGEND, Canvas, colour, column_label, label, legend
from emkit.presentation.plots.components import Components

_MOST_STEPS = 1500
_MOST_PANELS = 4
_DATES_SHOWN = 6


def states(canvas: Canvas, view: Components, columns: list[int]) -> None:
    assert view.rows is not None
    n = len(view.rows)
    columns = columns[: 1 if canvas.single else _MOST_PANELS]
    axes = [canvas.axes((7.5, 3.2))] if len(columns) == 1 else canvas.panels(len(columns), 1, (7.5, 1.9))
    # In a long series each stretch of steps gets the blend of its states' colours, and its range of values.
    firsts = np.unique(np.linspace(0, n, _MOST_STEPS, endpoint=False).astype(int))
    path = view.assign(np.arange(n))
    palette = np.array([to_rgb(colour(c)) for c in range(len(view.weights))])
    blends = np.add.reduceat(palette[path], firsts) / np.diff(firsts, append=n)[:, None]
    sequence_starts = (
        np.flatnonzero(view.rows.sequence_starts)[1:] if view.rows.sequence_starts is not None else np.empty(0)
    )
    for ax, j in zip(axes, columns, strict=True):
        _draw_series(ax, view.rows.of_columns(np.array([j])).points[:, 0], firsts, sequence_starts)
        limits = ax.get_ylim()
        ax.imshow(blends[None], aspect="auto", extent=(-0.5, n - 0.5, *limits), alpha=0.33, interpolation="nearest")
        ax.vlines(sequence_starts[: 60 * (len(sequence_starts) <= 60)] - 0.5, *limits, color="white", linewidth=2.5)
        ax.set(xlim=(-0.5, n - 0.5), ylim=limits, ylabel=column_label(view.columns[j].name))
        if levels := view.columns[j].levels[:12]:
            ax.set_yticks(range(len(levels)), list(map(label, levels)))
        ax.tick_params(labelbottom=ax is axes[-1])
    n_sequences = len(sequence_starts) + 1
    name = "step"
    if view.time_labels is not None:
        steps, labels, name = view.time_labels(np.unique(np.linspace(0, n - 1, _DATES_SHOWN).astype(int)))
        for ax in axes:
            ax.set_xticks(steps, [label(text).replace(" ", "\n") for text in labels])
    axes[-1].set_xlabel(label(name) + ("" if n_sequences == 1 else f", through {n_sequences:,} sequences in turn"))
    captions = {c: view.caption(c).replace("component", "state", 1) for c in view.shown[:MOST_IN_LEGEND]}
    legend(axes[0], [(Patch(color=colour(c), alpha=0.45, linewidth=0), text) for c, text in captions.items()])


def _draw_series(ax: Axes, values: Array, firsts: Array, sequence_starts: Array) -> None:
    if len(firsts) < len(values):
        lowest = np.fmin.reduceat(values, firsts)
        ax.fill_between(firsts, lowest, np.fmax.reduceat(values, firsts), color=INK, alpha=0.6, linewidth=0.3)
    else:
        steps = np.insert(firsts, sequence_starts, sequence_starts)
        ax.plot(steps, np.insert(values, sequence_starts, np.nan), color=INK, linewidth=0.8)
