"""Which pictures each model has, and what they need of it. It is imported only when one is drawn."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.data.table import Table
from emkit.errors import InputError
from emkit.estimators import settings
from emkit.estimators.observations import Observations
from emkit.presentation.plots import experts, marginals, progress, scatter, states, tables
from emkit.presentation.plots.canvas import Canvas, label
from emkit.presentation.plots.components import Components

_OF_COMPONENTS: dict[str, Callable[[Canvas, Components, list[int]], None]] = {
    "histogram": marginals.histogram,
    "ellipses": scatter.ellipses,
    "pairs": scatter.pairs,
    "profile": marginals.profiles,
    "states": states.states,
}
CAPTIONS = {
    "histogram": "The data in grey, under each component's density times its weight.",
    "ellipses": "Rows by their most probable component. Ellipses, where there are any, hold 50% and 95% of a Gaussian.",
    "pairs": "The first columns in pairs, with rows by their most probable component. Ellipses hold 95% of a Gaussian.",
    "profile": "How probable each answer is in each class.",
    "states": "The data, over their most probable states.",
    "band": "Each regression, fading where it has little weight, and the range in which new responses are expected.",
    "words": "The most probable terms of each topic.",
    "loadings": "The loadings, for columns that are scaled to a variance of 1.",
    "trace": "What each iteration of the final run gained.",
}


def kinds_of(estimator: Any, columns: Any = None) -> list[str]:
    """The first is the default."""
    if not hasattr(estimator, "_fitted"):
        return ["trace"]
    if hasattr(estimator, "top_words"):
        return ["words", "trace"]
    if hasattr(estimator, "predict_experts"):
        return ["band", "trace"]
    if hasattr(estimator, "filter") and estimator._fitted.layout.design is not None:
        return ["states", "trace"]
    family, chosen = getattr(estimator._fitted.model, "family", None), _positions(_columns(estimator), columns)
    own = [] if family is None else [family.family_of(j) for j in chosen]
    if own and all(part.categorical or part.name == "multinomial" for part in own):
        usual = "profile"
    elif len(chosen) == 1 or not all(part.continuous for part in own):
        usual = "histogram"
    else:
        usual = "ellipses" if len(chosen) == 2 else "pairs"
    first = ["states"] * hasattr(estimator, "filter") + ["loadings"] * hasattr(estimator, "loadings_")
    return list(dict.fromkeys([*first, usual, "histogram", "ellipses", "pairs", *["profile"] * bool(own), "trace"]))


def draw(canvas: Canvas, estimator: Any, X: Any, kind: str, columns: Any, given: dict[str, Any]) -> Any:
    kinds = kinds_of(estimator, None if hasattr(estimator, "predict_experts") else columns)
    kind = kinds[0] if settings.choice("kind", kind, ["auto", *kinds]) == "auto" else kind
    if kind == "trace":
        record = estimator._record
        objective = (
            "lower bound"
            if record.variational
            else "log-likelihood"
            if record.history[-1] == record.log_likelihood
            else "objective"
        )
        progress.trace(canvas, record.history, objective)
    elif kind == "words":
        words = estimator.top_words(10, given.get("vocabulary"))
        tables.top_words(canvas, words, -np.sort(-estimator.topics_, axis=1)[:, : len(words[0])], estimator.weights_)
    elif kind == "loadings":
        profile = estimator.profile().iloc[_positions(_columns(estimator), columns), :-1]
        tables.loadings(canvas, profile.to_numpy(), profile.index)
    elif kind == "band":
        _band(canvas, estimator, _observed(estimator, X, given, needed=True), columns)
    else:
        view = _components(estimator, _observed(estimator, X, given, needed=kind == "states"))
        _OF_COMPONENTS[kind](canvas, view.on_natural_scale(), _positions(view.columns, columns))
    return canvas.finished()


def _observed(estimator: Any, X: Any, given: dict[str, Any], needed: bool) -> Any:
    if X is not None:
        return estimator._observe_again(X, given.pop("sample_weight", None), **given)
    observed = estimator._fitted.record and estimator._fitted.record.observed
    if observed is None and needed:
        raise InputError("This plot needs data, which a saved or pickled model does not hold. Pass X.")
    return observed


def _columns(estimator: Any) -> Any:
    fitted = estimator._fitted
    return (
        fitted.layout.columns
        if hasattr(fitted, "layout")
        else list(map(Column, fitted.names or range(fitted.n_features)))
    )


def _positions(columns: Any, wanted: Any) -> list[int]:
    names = [column.name for column in columns]
    asked: list[Any] = names if wanted is None else [wanted] if isinstance(wanted, str | int) else list(wanted)
    if not asked or not all(name in names or name in range(len(names)) for name in asked):
        raise InputError(f"columns must be some of {names[:30]}, but is {wanted!r}.")
    return (
        list(range(len(names))) if wanted is None else [names.index(name) if name in names else name for name in asked]
    )


def _components(estimator: Any, observed: Any) -> Components:
    fitted = estimator._fitted
    model, params, k = fitted.model, fitted.params, fitted.model.n_components
    if not hasattr(fitted, "layout"):
        points = observed and Rows(observed.table.complete_numbers().values, observed.rows.weights)
        sizes = np.ones(k) if points is None else np.bincount(model.nearest(params, points), points.weights, k)
        return Components(
            _columns(estimator),
            params,
            sizes / sizes.sum(),
            range(k),
            points,
            lambda at: model.nearest(params, points[at]),
        )
    rows = observed and fitted.rows(observed.table, observed.rows)
    view = Components(
        fitted.layout.columns, params, np.ones(k), estimator._component_names(), rows, np.asarray, model.family
    )
    if hasattr(estimator, "filter"):
        path: Any = None if rows is None else model.recursions(params, rows).path()
        weights = estimator.stationary_distribution_ if path is None else np.bincount(path, minlength=k) / len(path)
        return replace(view, weights=weights, assign=lambda at: path[at])

    def assign(at: Array) -> Array:
        joint = model.log_joint(params, rows[at]) if model.independent else model.log_joint(params, rows)[at]
        return np.where((best := joint.argmax(axis=1)) < k, best, -1)

    limits = fitted.layout.schema.limits
    weights = np.exp(model.log_weights(params)) if limits else estimator.weights_
    noise = model.noise and (float(params["weights"][-1]), model.noise.lower, model.noise.upper)
    return replace(view, weights=weights, assign=assign, limits=limits, noise=noise)


def _band(canvas: Canvas, estimator: Any, observed: Observations, columns: Any) -> None:
    """Along one input, with the others at their median or their commonest level."""
    fitted, names = estimator._fitted, estimator._input_names
    rows = fitted.rows(observed.table, observed.rows)
    design, response = fitted.layout.design, fitted.layout.columns[0]
    levels = {name for terms in design.terms.values() for name, own in terms.levels.items() if own}
    usual = sorted(design.terms["experts"].levels or names, key=lambda name: name in levels)[:1]
    if not names:
        raise InputError("The model has no predictor to plot against. Use kind='trace'.")
    along = _positions(list(map(Column, names)), usual if columns is None else columns)[0]
    at = Rows(np.arange(len(rows))[:, None], rows.weights).spaced(2000).values[:, 0]
    inputs = replace(observed.table, names=fitted.names).of_columns(names)
    inputs = Table(inputs.values[at], names, levels=inputs.levels)
    inputs = inputs.numeric(spared=[j for j in inputs.levels if not inputs.reads_as_numbers(j)])
    distinct, x = [np.unique(own, return_counts=True) for own in inputs.values.T], inputs.values[:, along]
    coded = [j in inputs.levels or name in levels for j, name in enumerate(names)]
    typical = [
        own[counts.argmax()] if is_coded else np.sort(inputs.values[:, j])[len(at) // 2]
        for j, ((own, counts), is_coded) in enumerate(zip(distinct, coded, strict=True))
    ]
    grid = (
        distinct[along][0]
        if coded[along] or names[along] in estimator._trials(names)
        else np.linspace(x.min(), x.max(), 240)
    )
    values = np.tile(np.array(typical, float), (len(grid), 1))
    values[:, along] = grid
    new, held = replace(inputs, values=values), " (other predictors at typical values)" * (len(names) > 1)
    axis_names, ticks = (label(names[along]) + held, label(response.name)), inputs.levels.get(along, ())
    if response.levels:
        chances = estimator.level_probabilities(new)
        curves = experts.Curves(grid, chances, np.ones(chances.shape), None)
        experts.band(
            canvas,
            curves,
            experts.Points(*np.empty((4, 0))),
            list(map(str, response.levels)),
            (axis_names[0], f"probability of {axis_names[1]}"),
            ticks,
        )
        return
    lower, upper = estimator.predict_quantiles(new, [(1 - experts.BAND) / 2, (1 + experts.BAND) / 2]).T
    overall = np.array([lower, estimator.predict(new), upper])
    curves = experts.Curves(grid, estimator.predict_experts(new), estimator.gate_probabilities(new), overall)
    some, model = rows[at], fitted.model
    joint = model.log_joint(fitted.params, some) if model.independent else model.log_joint(fitted.params, rows)[at]
    open_ends = (
        np.zeros(len(at)) if some.upper is None else np.isinf(some.upper[:, 0]) - 1.0 * np.isinf(some.values[:, 0])
    )
    points = experts.Points(x, some.points[:, 0], joint.argmax(axis=1), open_ends)
    captions = [name if isinstance(name, str) else f"expert {name}" for name in estimator._component_names()]
    experts.band(canvas, curves, points, captions if len(captions) > 1 else ["mean"], axis_names, ticks)
