"""Which pictures each model has, and what they need of it. It is imported only when one is drawn."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.estimators import settings
from emkit.estimators.expert_band import draw_band, usual_input
from emkit.presentation.plots import marginals, progress, scatter, states, tables
from emkit.presentation.plots.canvas import Canvas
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
    family = getattr(estimator._fitted.model, "family", None)
    chosen = _positions(_columns(estimator), columns)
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
        observed = _observed(estimator, X, given, needed=True)
        usual = usual_input(estimator)
        along = _positions(list(map(Column, estimator._input_names)), usual if columns is None else columns)[0]
        draw_band(canvas, estimator, observed, along)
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
    model = fitted.model
    params = fitted.params
    k = fitted.model.n_components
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
