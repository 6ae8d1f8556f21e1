"""The Python that makes a fit again, for its report."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

import emkit

_MOST_COLUMNS = 100
_MOST_SHOWN_VALUES = 200


def _written(value: Any) -> str:
    """As Python."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, emkit.Family):
        return f"em.families.{value!r}".replace("family=", "family=em.families.")
    if hasattr(value, "__array__") or isinstance(value, list):
        cells = value if isinstance(value, list) else np.asarray(value).tolist()
        if not isinstance(cells, list):
            return _written(cells)
        return "..." if len(cells) > _MOST_SHOWN_VALUES else f"[{', '.join(map(_written, cells))}]"
    if isinstance(value, np.random.Generator | np.random.RandomState) or callable(value):
        return "..."
    return f'float("{value}")' if isinstance(value, float) and not np.isfinite(value) else repr(value)


def _keywords(settings: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_written(value)}" for name, value in settings.items()]


def call_of(estimator: Any, observed: Any, selection: Any) -> str:
    if not hasattr(estimator, "_fitted"):
        return (
            f"import emkit as em\n\nfit = em.fit({type(estimator.model).__name__}(), data, "
            f"start={_written(estimator.params)})"
        )
    kind = type(estimator)
    fitted = estimator._fitted
    defaults = inspect.signature(kind).parameters
    grid = selection._asked if selection else {}
    changed = {
        name: value
        for name, value in fitted.settings.items()
        if name not in grid and _written(value) != _written(defaults[name].default)
    }
    arguments = ["data"]
    if hasattr(estimator, "predict_experts") and not fitted.settings["formula"]:
        arguments = ["X", "y"]
    elif fitted.names and len(fitted.names) <= _MOST_COLUMNS and not getattr(estimator, "formula", None):
        arguments = [
            f"data[{fitted.names + [getattr(fitted, 'group', None)] * bool(getattr(fitted, 'group', None))!r}]"
        ]
    if observed is not None:
        rows = observed.rows
        arguments += ["sample_weight=weights"] * (rows.weights is not None) + ["labels=labels"] * (
            rows.labels is not None
        )
        if rows.sequence_starts is not None and rows.sequence_starts.sum() > 1:
            arguments.append(f"groups={fitted.group!r}" if fitted.group else "groups=groups")
    made = f"em.{kind.__name__}({', '.join(_keywords(changed))})"
    if selection is None:
        return f"import emkit as em\n\nmodel = {made}.fit({', '.join(arguments)})"
    return f"import emkit as em\n\nmodel = em.select({', '.join([made, *arguments, *_keywords(grid)])}).best_estimator_"
