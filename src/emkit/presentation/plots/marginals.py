"""One column of a mixture: the data's histogram under the components."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from emkit.arrays import Array
from emkit.families import ZeroInflated
from emkit.presentation.histogram import bin_edges
from emkit.presentation.plots import canvas as drawing
from emkit.presentation.plots.canvas import GREY, PALE, Canvas, Key, colour, column_label, label, legend, marker
from emkit.presentation.plots.components import Components

_MOST_LEVELS = 30
_MOST_PANELS = 12


def histogram(canvas: Canvas, view: Components, columns: list[int]) -> None:
    """A panel for each column."""
    if len(columns) == 1 or canvas.single:
        legend(ax := canvas.axes(), draw_column(ax, view, columns[0]))
        return
    axes = canvas.panels(len(columns := columns[:_MOST_PANELS]), 3, (2.7, 2.3))
    for ax, j in zip(axes, columns, strict=True):
        draw_column(ax, view, j)
    key_for_figure(axes[0], view)


def key_for_figure(ax: Axes, view: Components) -> None:
    shown = view.shown[: drawing.MOST_IN_LEGEND]
    handles = [ax.plot([], [], color=colour(c), marker=marker(c), markersize=4)[0] for c in shown]
    place = "upper right" if ax.figure.get_layout_engine() is None else "outside upper center"
    captions = list(map(view.caption, shown))
    across = drawing.across(captions, ax.figure.bbox.width / ax.figure.dpi)
    key = ax.figure.legend(handles, captions, loc=place, ncols=across, **drawing.KEY_STYLE)
    for text in key.get_texts():
        drawing.as_written(text)


def draw_column(ax: Axes, view: Components, j: int) -> list[Key]:
    """Returns the entries for a legend."""
    column = view.columns[j]
    ax.set_xlabel(column_label(column.name))
    if column.levels:
        return _levels(ax, view, j)
    counted = view.family is not None and not view.family.family_of(j).continuous
    low, high = view.span(j)
    if counted:
        edges = bin_edges(low, high, 1e9 if high - low < 70 else len(view.rows or ()), 1.0)
        grid = np.unique(np.round(np.linspace(edges[0] + 0.5, edges[-1] - 0.5, 300)))
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    else:
        edges = _edges(view, j, low, high)
        margin = (edges[-1] - edges[0]) / 25
        grid = _grid(view, j, edges[0] - margin, edges[-1] + margin)
    entries, tallest = _bars(ax, view, j, edges) if view.rows is not None else ([], np.inf)
    ax.set_ylabel("probability" if counted else "density")
    if view.family is None:
        return view.keys(ax.axvline(view.params["means"][c, j], color=colour(c)) for c in view.shown) + entries
    curves = view.marginals(j, grid)
    dots = {"marker": "o", "markersize": 3.5} if counted and len(grid) < 50 else {}
    total = curves.sum(axis=0) + (view.noise[0] / (view.noise[2][j] - view.noise[1][j]) if view.noise else 0)
    keys = view.keys(ax.plot(grid, curves[c], color=colour(c), linewidth=1.8, **dots)[0] for c in view.shown)
    if len(keys) > 1 or view.noise:
        keys.append((ax.plot(grid, total, zorder=1.5, **drawing.OVERALL_STYLE)[0], "mixture"))
    ax.set_ylim(0, 1.06 * max(min(total.max(), 3 * tallest), tallest if tallest < np.inf else 0))
    return keys + entries


def _grid(view: Components, j: int, low: float, high: float) -> Array:
    """Dense around each component too, so that a narrow one is not stepped over."""
    grid = np.linspace(low, high, 400)
    if view.family is None or len(view.weights) > 30:
        return grid
    drawn = view.family.sample(view.params, np.full(len(view.weights), 25), np.random.default_rng(0))[:, j]
    return np.unique(np.r_[grid, drawn[(drawn > low) & (drawn < high) & (drawn != 0)]])


def _ends(view: Components, j: int) -> tuple[Array, Array, Array]:
    """Of the cells that are not missing, with their shares."""
    assert view.rows is not None
    lower = np.asarray(view.rows.values[:, j], float)
    upper = lower if view.rows.upper is None else view.rows.upper[:, j]
    known = ~np.isnan(lower)
    weights = view.rows.weight_of_each[known]
    return lower[known], upper[known], weights / (weights.sum() or 1)


def _edges(view: Components, j: int, low: float, high: float) -> Array:
    if view.rows is None:
        return np.array([low, high])
    lower, upper, _ = _ends(view, j)
    if (upper > lower).all() and len(own := np.unique(np.r_[lower, upper])) < 200:  # They came in bins.
        width = (high - low) / len(own)
        finite = own[np.isfinite(own)]
        return np.nan_to_num(own, neginf=finite[0] - width, posinf=finite[-1] + width)
    n_rows = view.rows.n if view.rows.frequencies else len(lower)
    edges = bin_edges(low, high, n_rows, view.columns[j].step if (upper == lower).all() else 0.0)
    below, above = (np.isinf(end).any() * max(2, len(edges) // 8) for end in (lower, upper))
    width = edges[1] - edges[0]
    edges = np.r_[edges[0] - width * np.arange(below, 0, -1), edges, edges[-1] + width * np.arange(1, above + 1)]
    positive = view.family is not None and view.family.family_of(j).restricted
    return np.unique(np.maximum(edges, 0)) if positive and low >= 0 else edges


def _bars(ax: Axes, view: Components, j: int, edges: Array) -> tuple[list[Key], float]:
    lower, upper, shares = _ends(view, j)
    widths = np.diff(edges)
    exact = lower == upper
    entries = []
    family = view.family and view.family.family_of(j)
    if isinstance(family, ZeroInflated) and family.continuous:
        zeros = exact & (lower == 0)
        entries.append((ax.plot([], [], " ")[0], f"zeros, not shown ({shares[zeros].sum():.0%})"))
        shares = shares * ~zeros
    open_ended = np.isinf(lower) | np.isinf(upper)
    heights = np.histogram(lower[exact], edges, weights=shares[exact])[0]
    heights = (heights + _spread(view, j, edges, *(a[~exact & ~open_ended] for a in (lower, upper, shares)))) / widths
    ax.stairs(heights, edges, fill=True, color=PALE, linewidth=0)
    if open_ended.any():
        stacked = heights + _spread(view, j, edges, lower[open_ended], upper[open_ended], shares[open_ended]) / widths
        hatched = {"facecolor": "none", "edgecolor": GREY, "hatch": "////", "linewidth": 0}
        patch = ax.stairs(stacked, edges, baseline=heights, fill=True, **hatched)
        entries.append((patch, f"censored ({100 * shares[open_ended].sum():.3g}%)"))
        heights = stacked
    return entries, float(heights.max())


def _spread(view: Components, j: int, edges: Array, lower: Array, upper: Array, shares: Array) -> Array:
    """Intervals are shared out over the bins: evenly, or if they start in many places, as the model expects."""
    if not len(lower):
        return np.zeros(len(edges) - 1)
    grid = np.linspace(edges[0], edges[-1], 2000)
    cumulative = grid - grid[0]
    total = grid[-1] - grid[0]
    if view.family is not None and np.isinf(lower + upper).all() and len(np.unique(np.r_[lower, upper])) > 6:
        cumulative = np.cumsum(view.marginals(j, grid).sum(axis=0) + 1e-300) * (grid[1] - grid[0])
        total = max(1.0, cumulative[-1])
    points = lower, upper, np.minimum(edges, grid[-1])
    starts, stops, marks = (np.interp(x, grid, cumulative, right=total) for x in points)
    rates = shares / np.maximum(stops - starts, 1e-9 * total)
    return np.diff([rates @ (np.clip(mark, starts, stops) - starts) for mark in marks])


def _levels(ax: Axes, view: Components, j: int) -> list[Key]:
    levels = view.columns[j].levels[:_MOST_LEVELS]
    shown = view.shown
    positions = np.arange(len(levels))
    width = 0.8 / len(shown)
    chances = view.marginals(j, positions.astype(float)) / (view.weights[:, None] + 1e-300)
    places = {c: positions - 0.4 + width * (i + 0.5) for i, c in enumerate(shown)}
    bars = [ax.bar(at, chances[c], width, color=colour(c)) for c, at in places.items()]
    names = [label(level)[:16] for level in levels]
    ax.set_xticks(positions, names, **{"rotation": 45, "ha": "right"} if sum(map(len, names)) > 24 else {})
    ax.set_ylabel("share of component")
    return view.keys(bars)
