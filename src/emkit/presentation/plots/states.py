"""A sequence over its most probable states, and its pseudo-residuals."""

from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from scipy.special import betaincinv, ndtri

from emkit.arrays import Array
from emkit.presentation.plots.canvas import GREY, INK, MOST_IN_LEGEND, PALE, Canvas, colour, column_label, label, legend
from emkit.presentation.plots.components import Components

_MOST_STEPS = 1500
_MOST_PANELS = 4
_DATES_SHOWN = 6
_MOST_POINTS = 3000
_MOST_LAGS = 20

TimeLabels = Callable[[Array], tuple[Array, list[str], str]]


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
    captions = {c: view.caption(c) for c in view.shown[:MOST_IN_LEGEND]}
    legend(axes[0], [(Patch(color=colour(c), alpha=0.45, linewidth=0), text) for c, text in captions.items()])


def _draw_series(ax: Axes, values: Array, firsts: Array, sequence_starts: Array) -> None:
    if len(firsts) < len(values):
        lowest = np.fmin.reduceat(values, firsts)
        ax.fill_between(firsts, lowest, np.fmax.reduceat(values, firsts), color=INK, alpha=0.6, linewidth=0.3)
    else:
        steps = np.insert(firsts, sequence_starts, sequence_starts)
        ax.plot(steps, np.insert(values, sequence_starts, np.nan), color=INK, linewidth=0.8)


def residuals(canvas: Canvas, by_column: Mapping[str | int, Array], sequences: Array, ticks: TimeLabels | None) -> None:
    """A line of panels for each column, or on one pair of axes the first column's quantiles. The bands hold 95%."""
    shown = list(by_column.items())[:_MOST_PANELS]
    if canvas.single:
        _draw_quantiles(canvas.axes(), shown[0][1])
        return
    for axes, (name, values) in zip(canvas.grid(len(shown), 3, (10.5, 0.4 + 2.5 * len(shown))), shown, strict=True):
        _draw_in_order(axes[0], values, ticks)
        _draw_quantiles(axes[1], values)
        _draw_autocorrelations(axes[2], values, sequences)
        axes[0].set_ylabel(f"pseudo-residual of {column_label(name)}")


def _draw_in_order(ax: Axes, values: Array, ticks: TimeLabels | None) -> None:
    steps = np.unique(np.linspace(0, len(values) - 1, _MOST_POINTS).astype(int))
    ax.axhspan(-1.96, 1.96, color=PALE, linewidth=0)
    ax.plot(steps, values[steps], ".", color=colour(0), markersize=3 if len(steps) < 500 else 1.5)
    ax.set_xlabel("step")
    if ticks is not None:
        steps, labels, name = ticks(np.unique(np.linspace(0, len(values) - 1, 3).astype(int)))
        ax.set_xticks(steps, [label(text).replace(" ", "\n") for text in labels])
        ax.set_xlabel(label(name))


def _draw_quantiles(ax: Axes, values: Array) -> None:
    values = np.sort(values[~np.isnan(values)])
    n = len(values)
    # Of many, all in the tails are shown, and fewer towards the middle.
    wanted = n * (1 - np.cos(np.linspace(0, np.pi, _MOST_POINTS))) / 2
    ranks = np.arange(n) if n <= _MOST_POINTS else np.unique(np.minimum(wanted.astype(int), n - 1))
    expected = ndtri((ranks + 0.5) / max(n, 1))
    lower, upper = (ndtri(betaincinv(ranks + 1, n - ranks, level)) for level in (0.025, 0.975))
    ax.fill_between(expected, lower, upper, color=PALE, linewidth=0)
    ax.plot(expected, expected, color=GREY, linewidth=0.8)
    ax.plot(expected, values[ranks], ".", color=colour(0), markersize=3)
    ax.set(xlabel="normal quantile", ylabel="pseudo-residual")


def _draw_autocorrelations(ax: Axes, values: Array, sequences: Array) -> None:
    """Only pairs within one sequence count."""
    known = values[~np.isnan(values)]
    standard = (values - known.mean()) / (known.std() or 1) if len(known) else values
    lags = []
    found = []
    for lag in range(1, min(_MOST_LAGS, len(values) - 1) + 1):
        products = (standard[lag:] * standard[:-lag])[sequences[lag:] == sequences[:-lag]]
        if (n_pairs := np.count_nonzero(~np.isnan(products))) >= 10:
            lags.append(lag)
            found.append((np.nanmean(products), 1.96 / np.sqrt(n_pairs)))
    correlations, margins = np.reshape(found, (-1, 2)).T
    ax.bar(lags, 2 * margins, 1, -margins, color=PALE, linewidth=0)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.vlines(lags, 0, correlations, color=colour(0), linewidth=2)
    ax.use_sticky_edges = False
    ax.locator_params("x", integer=True)
    ax.set(xlabel="lag", ylabel="autocorrelation")
