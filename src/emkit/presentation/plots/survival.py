"""Kaplan and Meier's curves, under those of a model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.lines import Line2D

from emkit.arrays import Array
from emkit.presentation.plots.canvas import GREY, INK, Canvas, Key, colour, legend

_MOST_MARKS = 200


class Stratum(NamedTuple):
    name: str
    times: Array
    """From the first entry, each time at which a subject fails or is censored."""
    observed: Array
    """The estimate just after each."""
    is_censored: Array
    grid: Array
    fitted: Array


def kaplan_meier(entry: Array, times: Array, events: Array, weights: Array) -> tuple[Array, Array]:
    """The different times, and the estimate just after each. A subject is at risk after its entry, up to its time."""
    distinct, which = np.unique(times, return_inverse=True)
    n = len(distinct)
    leaving = np.bincount(which, weights, n)
    entering = np.bincount(np.searchsorted(distinct, entry, side="right"), weights, n + 1)[:n]
    at_risk = entering.cumsum() - leaving.cumsum() + leaving
    failing = np.bincount(which, weights * (events & (entry < times)), n)
    hazards = np.divide(failing, at_risk, out=np.zeros(n), where=failing > 0)
    return distinct, np.cumprod(1 - np.minimum(hazards, 1))


def survival(canvas: Canvas, strata: Sequence[Stratum], time_name: str) -> None:
    ax = canvas.axes()
    keys: list[Key] = []
    for i, own in enumerate(strata):
        ax.step(own.times, own.observed, where="post", color=colour(i), linewidth=1, alpha=0.65)
        if own.is_censored.sum() <= _MOST_MARKS:
            ax.plot(own.times[own.is_censored], own.observed[own.is_censored], "|", color=colour(i), markersize=5)
        (line,) = ax.plot(own.grid, own.fitted, color=colour(i), linewidth=2)
        keys.append((line, own.name))
    styles = [(Line2D([], [], color=INK, linewidth=2), "fitted")] if len(strata) > 1 else []
    ax.set(xlabel=time_name, ylabel="share surviving", ylim=(0, 1.02))
    legend(ax, [*keys, *styles, (Line2D([], [], color=GREY if styles else colour(0), linewidth=1), "Kaplan-Meier")])
