"""A fitted mixture or HMM as numbers and names, and back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from emkit.data.columns import Column
from emkit.data.schema import Schema
from emkit.errors import InputError
from emkit.estimators.component_fitting import FittedComponents
from emkit.estimators.specification import Layout
from emkit.families import registry
from emkit.families.family import Family
from emkit.families.gaussian.redundancy import Redundancy
from emkit.models.noise import Box


def _with_plain_levels(owner: Any) -> Any:
    return replace(owner, levels=[x if isinstance(x, str | int | float | None) else str(x) for x in owner.levels])


def describe(fitted: FittedComponents) -> dict[str, Any]:
    layout, box = fitted.layout, fitted.model.noise
    return {
        "names": fitted.names,
        "n_features": fitted.n_features,
        "schema": asdict(replace(layout.schema, sources=list(map(_with_plain_levels, layout.schema.sources)))),
        "redundancy": asdict(layout.redundancy),
        "columns": [asdict(_with_plain_levels(column)) for column in layout.columns],
        "family": registry.described(layout.family),
        "noise": box and asdict(box),
        "label_names": fitted.label_names,
        "left_out": list(fitted.left_out.items()),
        "chosen": list(fitted.chosen.items()),
        "params": fitted.params,
    }


def restore(
    saved: Mapping[str, Any], own: Sequence[Family], assemble: Callable[..., FittedComponents]
) -> FittedComponents:
    columns, names = (
        [Column.restored(column) for column in saved["columns"]],
        saved["names"] and list(map(str, saved["names"])),
    )
    n_features, d = int(saved["n_features"]), len(columns)
    schema, redundancy = Schema.restored(saved["schema"], n_features), Redundancy.restored(saved["redundancy"], d)
    # The kernels check no bounds, so everything that indexes must agree.
    levels = [schema.sources[j].levels for j in redundancy.kept]
    if (
        len(names or range(n_features)) != n_features
        or len(schema.sources) != redundancy.n_columns
        or levels != [c.levels for c in columns]
    ):
        raise InputError("names and columns differ in number")
    box = saved["noise"] and Box(*(np.array(saved["noise"][end], float).reshape(d) for end in ("lower", "upper")))
    fitted = assemble(
        names, n_features, Layout(schema, redundancy, columns, registry.restored(saved["family"], own)), box
    )
    family, space = fitted.model.family, fitted.model.space
    if any(family.family_of(j).categorical != bool(column.levels) for j, column in enumerate(columns)):
        raise InputError("a column's levels do not suit its family")
    fitted.params = space.read_valid({name: saved["params"][name] for name in space.constraints}, "params")
    fitted.label_names = saved["label_names"] and list(saved["label_names"])
    fitted.left_out, fitted.chosen = dict(saved["left_out"]), dict(saved["chosen"])
    return fitted
