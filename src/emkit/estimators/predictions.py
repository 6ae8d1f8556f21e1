"""What a model says of each row, as columns to write beside it."""

import os
from collections.abc import Sequence
from typing import Any

from emkit.arrays import Array
from emkit.data.out_of_core import is_streamed
from emkit.data.table import Table
from emkit.errors import InputError
from emkit.estimators.elsewhere import new_stream


def write(model: Any, X: Any, path: str | os.PathLike[str] | None, groups: Any = None) -> None:
    from emkit.data.out_of_core.writing import write_beside

    if not is_streamed(X) or hasattr(model, "top_words"):
        raise InputError("write_predictions is for a scan or a Dask collection. For rows in memory, use predict.")
    chunks = new_stream(model, X, {"groups": groups}).parts
    write_beside(X, (columns(model, chunk.table, chunk.given.get("groups")) for chunk in chunks), path)


def columns(model: Any, table: Any, groups: Array | None) -> dict[str, Array]:
    if hasattr(model, "predict_experts"):
        return _of_experts(model, table, groups)
    if hasattr(model, "top_words"):
        return {"topic": (shares := model.transform(table)).argmax(axis=1)} | _numbered("share", shares)
    if hasattr(model, "loadings_"):
        return _numbered("factor", model.transform(table))
    given = {} if groups is None else {"groups": groups}
    found = {"state" if hasattr(model, "transition_") else "component": model.predict(table, **given)}
    if hasattr(model, "predict_proba"):
        found |= _numbered("probability", model.predict_proba(table, **given), [*range(model.n_components), "noise"])
    return found


def _numbered(prefix: str, values: Array, names: Sequence[Any] = ()) -> dict[str, Array]:
    return {f"{prefix}_{name}": own for name, own in zip(names or range(values.shape[1]), values.T, strict=False)}


def _of_experts(model: Any, table: Table, groups: Array | None) -> dict[str, Array]:
    """The posterior is given too if the table has the response."""
    found = {"prediction": model.predict(table)}
    fitted = model._fitted
    if found["prediction"].dtype == object:
        found["prediction"] = found["prediction"].astype(str)
    if fitted.model.gate is not None:
        found |= _numbered("gate", model.gate_probabilities(table))
    if fitted.model.n_components > 1 and set(fitted.names) <= set(table.keys):
        posterior = model.posterior_probabilities(table, groups=groups)
        found |= {"component": posterior.argmax(axis=1)} | _numbered("probability", posterior)
    return found
