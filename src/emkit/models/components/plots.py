"""The pictures of a model with components. It is imported only when one is drawn."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.encoding.time.frames import ticks
from emkit.estimator import Plot, Request, positions
from emkit.families import Family
from emkit.presentation.plots import classes, marginals, scatter, states
from emkit.presentation.plots.canvas import Canvas
from emkit.presentation.plots.components import Components
from emkit.presentation.text import clipped

Drawing = Callable[[Canvas, Components, list[int]], None]

_LONGEST_NAME = 12
_KINDS: dict[str, tuple[Drawing, str]] = {
    "histogram": (marginals.histogram, "The data in grey, under each component's density times its weight."),
    "ellipses": (
        scatter.ellipses,
        "Rows by their most probable component. Ellipses, where there are any, hold 50% and 95% of a Gaussian.",
    ),
    "pairs": (
        scatter.pairs,
        "The first columns in pairs, with rows by their most probable component. Ellipses hold 95% of a Gaussian.",
    ),
    "profile": (classes.profiles, "How probable each answer is in each class."),
    "states": (states.states, "The data, over their most probable states."),
}


def _sequence_ticks(starts: Array, names: list[str], column: str | None, narrow: bool) -> tuple[Array, list[str], str]:
    """A name under the middle of each sequence, unless it would run into the one before."""
    edges = np.r_[np.flatnonzero(starts), len(starts)]
    middles = (edges[:-1] + edges[1:] - 1) / 2
    names = [clipped(name, _LONGEST_NAME) for name in names]
    room = (max(map(len, names)) + 1) * len(starts) / (30 if narrow else 72)  # So many letters go across.
    shown = [0]
    while (following := int(np.searchsorted(middles, middles[shown[-1]] + room))) < len(names):
        shown.append(following)
    return middles[shown], [names[i] for i in shown], column or "sequence"


def _of_model(request: Request, needs_data: bool) -> Components:
    view = request.view
    observed = request.observed(needs_data)
    rows = observed and view.fitted.rows(observed.table, observed.rows)
    shown = {
        "names": view.component_names(),
        "noun": view.noun,
        "rows": rows,
        "family": view.model.family,
        **view.drawn(rows),
    }
    arrangement = observed and observed.arrangement
    narrow = request.canvas.narrow
    if arrangement and (names := arrangement.names()):
        shown["time_labels"] = lambda _: _sequence_ticks(rows.sequence_starts, names, view.encoding.group, narrow)
    elif arrangement and arrangement.times:
        shown["time_labels"] = lambda steps: ticks(arrangement, steps[:: 2 if narrow else 1])
    return Components(view.encoding.columns, view.params, **shown).on_natural_scale()


def plots(kinds: Sequence[str], components_of: Callable[[Request, bool], Components] = _of_model) -> dict[str, Plot]:
    def draw(kind: str, request: Request) -> None:
        components = components_of(request, kind == "states")
        chosen = positions([column.name for column in components.columns], request.columns)
        _KINDS[kind][0](request.canvas, components, chosen)

    return {kind: Plot(partial(draw, kind), _KINDS[kind][1], needs_data=kind == "states") for kind in kinds}


def for_points(n_columns: int) -> list[str]:
    return [{1: "histogram", 2: "ellipses"}.get(n_columns, "pairs"), "histogram", "ellipses", "pairs"]


def of_family(family: Family, columns: Any) -> dict[str, Plot]:
    parts = [family.family_of(j) for j in positions([column.name for column in family.columns], columns)]
    kinds = [*for_points(len(parts) if all(part.continuous for part in parts) else 1), "profile"]
    answers = all(part.categorical or part.name == "multinomial" for part in parts)
    return plots(["profile", *kinds] if answers else kinds)
