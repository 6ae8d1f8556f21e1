"""The pictures of a mixed model: its subjects' lines under their classes' curves, and their effects."""

from dataclasses import replace

import numpy as np
lazy from matplotlib.collections import LineCollection

from emkit.arrays import Array
from emkit.data.rows import spaced_positions
from emkit.errors import InputError
from emkit.estimator import Request, positions
from emkit.models.mixed.encoding import MixedEncoding
from emkit.models.mixed.likelihoods.subjects import visits_of
from emkit.models.mixed.predicting import History
lazy from emkit.presentation.plots import canvas

LINES = "Each subject's responses in the colour of its most probable component, under the components' mean curves."
EFFECTS = "Each group's random effects in order, with 95% intervals."
_MOST_SUBJECTS = 250
_MOST_VISITS = 200  # Of one subject.
_MOST_NAMED = 30


def times_in(encoding: MixedEncoding) -> list[str]:
    """The inputs of the regression that are numbers. Those with a random slope come first."""
    sides = encoding.parsed.formulas.sides
    roles = [*(term.role for term in encoding.parsed.terms if term.role), "experts"]
    names = (name for role in roles for name in sides[role].uses.columns if name not in encoding.design.levels)
    return list(dict.fromkeys(names))


def lines(request: Request) -> None:
    """Along one input, with the others at their median or their commonest level."""
    view = request.view
    encoding: MixedEncoding = view.encoding
    observed = request.observed(needed=True)
    if not (names := encoding.input_names()):
        raise InputError("The model has no predictor to plot against. Use kind='effects'.")
    subjects = view.fitted.rows(observed.table, observed.rows)
    visits = visits_of(subjects)
    inputs = observed.table.of_columns(names)
    inputs = inputs.numeric([j for j in inputs.levels if not inputs.reads_as_numbers(j)])
    rows = np.flatnonzero(visits.observed)
    groups = max(view.model.family.group_numbers(visits), key=np.max)[rows]
    if request.columns is None:
        along = _most_like_time(positions(names, times_in(encoding) or names), inputs.values[rows], groups)
    else:
        along = positions(names, request.columns)[0]
    x = inputs.values[rows, along]
    classes = view.assigned(subjects)[rows]
    y = visits.y[rows] / visits.trials[rows]

    ax = request.canvas.axes()
    is_binary = encoding.response.name == "binomial" and visits.trials[rows].max() == 1
    if is_binary:
        _shares(ax, x, y, classes)
    else:
        _subjects(ax, x, y, groups, classes)
    is_coded = names[along] in encoding.design.levels
    grid = np.unique(x) if is_coded or len(np.unique(x)) < 3 else np.linspace(x.min(), x.max(), 200)
    new = np.tile([_typical(own) for own in inputs.values[rows].T], (len(grid), 1))
    new[:, along] = grid
    curves = view.estimator.predict_curves(replace(inputs, values=new))
    for c, (name, weight) in enumerate(zip(view.component_names(), view.weights(), strict=True)):
        whose = name if encoding.label_names else f"component {name}"
        caption = f"{canvas.label(whose)} ({weight:.0%})" if len(curves.T) > 1 else "mean of the population"
        ax.plot(grid, curves[:, c], color="white", linewidth=4.5, alpha=0.8)
        ax.plot(grid, curves[:, c], color=canvas.colour(c), linewidth=2.5, label=caption)
    if along in inputs.levels:
        ax.set_xticks(grid, [canvas.label(inputs.levels[along][int(code)]) for code in grid])
    others = len(encoding.parsed.formulas.sides["experts"].columns) > 1
    ax.set_xlabel(canvas.label(names[along]) + (" (curves: other predictors at typical values)" if others else ""))
    response = canvas.label(encoding.column.name)
    ax.set_ylabel(f"share of successes in {response}" if encoding.response.name == "binomial" else response)
    canvas.legend(ax)


def _most_like_time(candidates: list[int], inputs: Array, groups: Array) -> int:
    """The first that changes within a subject."""
    same = groups[1:] == groups[:-1]
    return next((j for j in candidates if np.diff(inputs[:, j])[same].any()), candidates[0])


def _typical(values: Array) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()] if len(distinct) < 20 else np.sort(values)[len(values) // 2])


def _subjects(ax: canvas.Axes, x: Array, y: Array, groups: Array, classes: Array) -> None:
    order = np.lexsort((x, groups))
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    members = [members[j] for j in spaced_positions(len(members), _MOST_SUBJECTS)]
    members = [own[spaced_positions(len(own), _MOST_VISITS)] for own in members]
    colours = [canvas.colour(classes[own[0]]) for own in members]
    opacity = float(np.clip(3 / np.sqrt(len(members)), 0.18, 0.55))
    ax.add_collection(
        LineCollection([np.c_[x[own], y[own]] for own in members], colors=colours, linewidths=0.7, alpha=opacity)
    )
    if alone := [own[0] for own in members if np.ptp(x[own]) == 0]:
        ax.scatter(x[alone], y[alone], s=4, c=[canvas.colour(c) for c in classes[alone]], alpha=opacity, linewidths=0)


def _shares(ax: canvas.Axes, x: Array, y: Array, classes: Array) -> None:
    """Lines between 0 and 1 would show nothing, so each class has its share of successes in some stretches of x."""
    edges = np.unique(np.quantile(x, np.linspace(0, 1, 12, endpoint=False), method="lower"))
    stretches = np.searchsorted(edges, x, "right")
    for c in np.unique(classes):
        own = np.unique(stretches[classes == c], return_inverse=True)[1]
        counts = np.bincount(own)
        means = (np.bincount(own, values[classes == c]) / counts for values in (x, y))
        ax.scatter(*means, s=22, color=canvas.colour(c), marker=canvas.marker(c), alpha=0.7, linewidths=0, zorder=3)


def effects(request: Request) -> None:
    view = request.view
    history = History.of(view.fitted, request.observed(needed=True))
    factors = view.model.family.design.factors
    tables = [history.effects(view.fitted, position) for position in range(len(factors))]
    shown = [(table, own.name, effect) for table, own in zip(tables, factors, strict=True) for effect in own.effects]
    shown = shown[:1] if request.canvas.single else shown
    for ax, (table, factor, effect) in zip(request.canvas.panels(len(shown), 3, (3.4, 4.0)), shown, strict=True):
        table = table.sort_values(("mean", effect))
        table = table.iloc[np.unique(np.linspace(0, len(table) - 1, _MOST_SUBJECTS).round().astype(int))]
        means = table["mean", effect].to_numpy()
        margins = 1.96 * table["sd", effect].to_numpy()
        places = np.arange(len(table))
        is_named = len(table) <= _MOST_NAMED
        ax.axvline(0, color=canvas.GREY, linewidth=0.8)
        ax.hlines(places, means - margins, means + margins, color=canvas.colour(0), linewidth=0.8, alpha=0.5)
        ax.plot(means, places, "o", color=canvas.colour(0), markersize=4 if is_named else 1.5)
        names = [canvas.label(":".join(map(str, own)) if isinstance(own, tuple) else own) for own in table.index]
        ax.set_yticks(places if is_named else [], names if is_named else [], fontsize="x-small")
        ax.set_xlabel(canvas.label(effect))
        ax.set_ylabel(canvas.label(factor))
