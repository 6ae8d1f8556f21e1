"""How a fit converged, and how the candidates of a selection compare."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from emkit.arrays import Array
from emkit.presentation import words
from emkit.presentation.plots.canvas import (
    COLOURS,
    GREY,
    INK,
    OVERALL_STYLE,
    PALE,
    Canvas,
    colour,
    label,
    legend,
    marker,
)

_MOST_COLOURED = 5


def trace(canvas: Canvas, history: Array, objective: str) -> None:
    """The gain of each iteration. At a steady rate these lie on a line, and fall with the square of the rate."""
    ax = canvas.axes((6.4, 3.0))
    gains = np.diff(history)
    is_gain = gains > 1e-12 * (1 + np.abs(history[1:]))
    steps = np.flatnonzero(is_gain)
    ax.set(xlabel="iteration", ylabel=f"gain in {objective}")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    if not len(steps):
        ax.set(xticks=[], yticks=[])
        ax.text(0.5, 0.5, "Nothing was left to gain.", transform=ax.transAxes, ha="center", color=GREY)
        return
    dot = "o" if len(steps) < 80 else ""
    (line,) = ax.semilogy(steps + 1, gains[steps], color=COLOURS[0], marker=dot, markersize=4)
    entries = [(line, f"{objective} {history[-1]:,.3f}")]
    if len(late := steps[len(steps) // 2 :] if len(steps) > 5 else steps) > 2:
        slope, height = np.polyfit(late, np.log(gains[late]), 1)
        if slope < 0:
            fitted = ax.plot(late + 1, np.exp(height + slope * late), **OVERALL_STYLE)[0]
            entries.append((fitted, f"rate {np.exp(slope / 2):.3g}"))
    if len(idle := np.flatnonzero(~is_gain)):  # A logarithmic axis has no place for them, so they sit on its foot.
        hollow = {"color": COLOURS[0], "markerfacecolor": "white", "markersize": 4, "clip_on": False, "zorder": 3}
        (dots,) = ax.plot(idle + 1, np.zeros(len(idle)), "o", transform=ax.get_xaxis_transform(), **hollow)
        entries.append((dots, "no gain"))
    margin = max(0.5, len(gains) / 30)
    ax.set_xlim(1 - margin, len(gains) + margin)
    legend(ax, entries)


def criterion(canvas: Canvas, rows: Sequence[Mapping[str, Any]], settings: list[str], name: str) -> None:
    """`rows` come best first. There is a line for each combination of the other settings."""
    ax = canvas.axes((6.4, 3.5))
    kept = [row for row in rows if not row["left_out"]]
    along = "n_components" if "n_components" in settings else next(iter(settings), None)
    values = [row.get(along or "", "") for row in kept]
    numeric = all(isinstance(value, int | float | np.number) for value in values)
    places = values if numeric else [sorted(set(map(str, values))).index(str(value)) for value in values]
    lines: dict[str, list[tuple[float, float]]] = {}
    for place, row in zip(places, kept, strict=True):
        shown = (row[key] if key == "covariance_type" else f"{key}={row[key]}" for key in settings if key != along)
        lines.setdefault(", ".join(map(str, shown)), []).append((place, row[name]))
    entries = []
    for rank, (others, points) in enumerate(lines.items()):
        coloured = {"color": colour(rank), "marker": marker(rank), "markersize": 5, "zorder": 3 - rank / 1e4}
        style = coloured if rank < _MOST_COLOURED else {"color": PALE, "linewidth": 1, "zorder": 1}
        line = ax.plot(*np.array(sorted(points)).T, linestyle="-" if numeric else "none", **style)[0]
        if others and rank <= _MOST_COLOURED:
            entries.append((line, label(others) if rank < _MOST_COLOURED else "the others"))
    best = ax.plot(places[0], kept[0][name], "o", markersize=13, markerfacecolor="none", color=INK, zorder=4)[0]
    if not numeric:
        ax.set_xticks(range(len(set(places))), [label(value) for value in sorted(set(map(str, values)))])
    elif all(value == int(value) for value in values):
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.set_xlabel("number of components" if along == "n_components" else along or "")
    ax.set_ylabel(f"{words.FIGURES[name]} (smaller is better)")
    # The worst candidates would squeeze the contenders into a line.
    scores = np.array([row[name] for row in kept])
    if len(scores) > 7 and (reach := 3 * (np.median(scores) - scores[0])) > 0 and scores.max() > scores[0] + reach:
        ax.set_ylim(scores[0] - 0.07 * reach, scores[0] + reach)
    legend(ax, [*entries, (best, "chosen")])
