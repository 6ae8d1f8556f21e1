"""A fitted mixture or HMM as numbers and names, and back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from emkit.data import fields
from emkit.data.columns import Column
from emkit.data.formulas import Design, Formulas
from emkit.data.schema import Schema
from emkit.data.table import LARGEST
from emkit.errors import InputError
from emkit.estimators import limits
from emkit.estimators.component_fitting import FittedComponents
from emkit.estimators.specification import Layout
from emkit.families import registry
from emkit.families.family import Family
from emkit.families.gaussian.redundancy import Redundancy
from emkit.models.components.noise import Box


def _with_plain_levels(owner: Any) -> Any:
    return replace(owner, levels=[x if isinstance(x, str | int | float | None) else str(x) for x in owner.levels])


def describe(fitted: FittedComponents) -> dict[str, Any]:
    layout = fitted.layout
    box = fitted.model.noise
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
        "design": layout.design and layout.design.described(),
        "grouped": layout.grouped,
        "extras": layout.extras,
        "group": fitted.group,
        "params": fitted.params,
    }


def _box(saved: Mapping[str, Any], d: int) -> Box:
    lower, upper = (np.array(saved[end], float).reshape(d) for end in ("lower", "upper"))
    if not ((lower >= -2 * LARGEST) & (lower <= upper) & (upper <= 2 * LARGEST)).all():
        raise InputError("the box of the noise is not valid")
    return Box(lower, upper)


def restore(
    saved: Mapping[str, Any],
    own: Sequence[Family],
    formulas: Formulas | None,
    assemble: Callable[..., FittedComponents],
) -> FittedComponents:
    columns = [Column.restored(column) for column in saved["columns"]]
    n_features = fields.whole(saved["n_features"], "n_features")
    d = len(columns)
    limits.require_columns(n_features)
    names = fields.names(saved["names"], n_features)
    design = None if formulas is None else Design.restored(formulas, saved["design"])
    if formulas and not {*formulas.inputs, *formulas.response_columns} <= set(names or ()):
        raise InputError("the formula has columns that the model does not")
    schema = Schema.restored(saved["schema"], n_features + bool(formulas and formulas.computed_response))
    redundancy = Redundancy.restored(saved["redundancy"], d)
    # The kernels check no bounds, so everything that indexes must agree.
    levels = [schema.sources[j].levels for j in redundancy.kept]
    if len(schema.sources) != redundancy.n_columns or levels != [c.levels for c in columns]:
        raise InputError("names and columns differ in number")
    box = None if saved["noise"] is None else _box(saved["noise"], d)
    layout = Layout(
        schema,
        redundancy,
        columns,
        registry.restored(saved["family"], own),
        design,
        bool(saved["grouped"]),
        saved.get("extras", {}),
    )
    fitted = assemble(names, n_features, layout, box)
    fitted.group = None if saved["group"] is None else fields.text(saved["group"], "group")
    family = fitted.model.family
    space = fitted.model.space
    if any(family.family_of(j).categorical != bool(column.levels) for j, column in enumerate(columns)):
        raise InputError("a column's levels do not suit its family")
    fitted.params = space.read_valid({name: saved["params"][name] for name in space.constraints}, "params")
    fitted.label_names = None if saved["label_names"] is None else list(saved["label_names"])
    fitted.left_out = dict(saved["left_out"])
    fitted.chosen = dict(saved["chosen"])
    return fitted
