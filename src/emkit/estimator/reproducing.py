"""The Python that makes a fit again, for its report."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from emkit.data.cells.missing import OTHER_COLUMNS
from emkit.encoding import Observations
from emkit.estimator.view import View
from emkit.families import Family
from emkit.tensors import to_host
lazy from emkit.estimator.base import Estimator

_MOST_SHOWN_VALUES = 200


def _written(value: Any) -> str:
    """As Python."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Family):
        return f"em.families.{value!r}".replace("family=", "family=em.families.")
    if isinstance(value, Estimator):  # A fitted prior, which its settings alone would not make.
        return "background"
    if hasattr(value, "__array__") or isinstance(value, list):
        cells = value if isinstance(value, list) else np.asarray(to_host(value)).tolist()
        if not isinstance(cells, list):
            return _written(cells)
        return "..." if len(cells) > _MOST_SHOWN_VALUES else f"[{', '.join(map(_written, cells))}]"
    if isinstance(value, np.random.Generator | np.random.RandomState) or callable(value):
        return "..."
    return f'float("{value}")' if isinstance(value, float) and not np.isfinite(value) else repr(value)


def _keywords(settings: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_written(value)}" for name, value in settings.items()]


def call_of(view: View, observed: Observations | None) -> str:
    fitted = view.fitted
    arguments = view.data_arguments()
    if not fitted.settings:  # A user's own model.
        made = f"{type(fitted.model).__name__}(), data, start={_written(view.public(fitted.params))}"
        return f"import emkit as em\n\nfit = em.fit({made})"
    kind = type(view.estimator)
    defaults = inspect.signature(kind).parameters
    grid = fitted.selection._asked if fitted.selection else {}
    changed = {
        name: value
        for name, value in fitted.settings.items()
        if name not in grid and _written(value) != _written(defaults[name].default)
    }
    if isinstance(codes := changed.get("missing_values"), Mapping) and arguments != ["data"]:
        passed = [OTHER_COLUMNS, *(fitted.encoding.names or ())]
        changed["missing_values"] = {name: own for name, own in codes.items() if name in passed}
    if observed is not None:
        rows = observed.rows
        if rows.weights is not None:
            arguments.append(f"sample_weight=em.{observed.survey}" if observed.survey else "sample_weight=weights")
        if rows.labels is not None:
            arguments.append("labels=labels")
        if rows.sequence_starts is not None and rows.sequence_starts.sum() > 1:
            arguments.append(f"groups={fitted.encoding.group!r}" if fitted.encoding.group else "groups=groups")
    if (timing := fitted.encoding.timing).as_given or timing.column:
        arguments.append(f"time={timing.column or False!r}")
    made = f"em.{kind.__name__}({', '.join(_keywords(changed))})"
    if fitted.selection is None:
        return f"import emkit as em\n\nmodel = {made}.fit({', '.join(arguments)})"
    call = fitted.selection._call
    if call == "cluster":  # It chooses the estimator.
        passed = [name for name in ("weight_type", "missing_values", "random_state", "n_jobs") if name in changed]
        arguments += _keywords({name: changed[name] for name in passed})
    else:
        arguments.insert(0, made)
    return f"import emkit as em\n\nmodel = em.{call}({', '.join([*arguments, *_keywords(grid)])}).best_estimator_"
