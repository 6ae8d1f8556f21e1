"""The steps of a fit that all estimators with components of some family take alike."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Params
from emkit.data import Rows
from emkit.data.formulas import Formulas
from emkit.encoding import FamilyEncoding, Observations
from emkit.errors import InputError
from emkit.families import Family
from emkit.fitting import Fitted
from emkit.models.components.view import MATRICES
from emkit.models.gaussian.shapes import diagonal_only
from emkit.parameters import as_numbers

FittedComponents = Fitted[Any, FamilyEncoding]
_UNPLACING = (*MATRICES, "df", "sizes", "concentrations", "weights", "initial", "transition")


def size(n_components: Any) -> int:
    return settings.whole("n_components", n_components, 1, settings.MOST_COMPONENTS)


def check(fitted: FittedComponents, rows: Rows, observed: Observations) -> None:
    model = fitted.model
    if settings.is_given(fitted.settings.get("prior")) and not model.has_prior:
        raise InputError("prior is for Gaussian, t, lognormal and categorical columns, and this model has none.")
    fitted.encoding.require_suitable(model, rows, observed.table)
    if fitted.settings["max_iter"] != 0 and not model.variational:  # Its priors make up for too few rows.
        model.family.require_enough(rows)


def restored_encoding(
    saved: Mapping[str, Any], own: Sequence[Family], n_components: Any, formulas: Formulas | None = None
) -> FamilyEncoding:
    if math.prod(settings.branching(n_components)) > sum(np.size(value) for value in saved["params"].values()):
        raise InputError("n_components is more than the parameters are for")
    return FamilyEncoding.restored(saved, own, formulas)


def family_params(given: Any, family: Family, setting: str) -> Params:
    """Some parameters, from the shapes that users give to the family's."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"{setting} must be a dict with keys among {list(family.parameters)}, and the model's own.")
    params = dict(given or {})
    for name in params.keys() & family.parameters.keys():
        diagonal = name.endswith(MATRICES) and len(family.parameters[name].shape) == 2
        if diagonal and as_numbers(params[name], f"{setting}[{name!r}]").ndim == 3:
            params[name] = diagonal_only(params[name], f"In {setting}, {name}")
    return params


def start_params(start: Any, family: Family) -> Params:
    if isinstance(start, str):
        raise InputError(f"start must be a dict of parameters or a label for each row, but is {start!r}.")
    return family_params(start if isinstance(start, Mapping) else None, family, "start")


def completed_start(fitted: FittedComponents, given: Params, rows: Rows, observed: Observations) -> Params:
    """A start that places the components is made whole. Without one, the setting `start` may hold labels."""
    model = fitted.model
    start = fitted.space.read_valid(given, "start")
    held = {name: c.fixed for name, c in model.parameters.items() if c.fixed is not None and not c.free.any()}
    placed = any(not name.endswith(_UNPLACING) for name in start)
    if placed and ("coefficients" in start or "coefficients" not in model.parameters):
        return model.completed(held | start, rows)
    return start or start_from_labels(fitted, rows, observed)


def start_from_labels(fitted: FittedComponents, rows: Rows, observed: Observations) -> Params:
    if isinstance(start := fitted.settings["start"], Mapping | None):
        return {}
    model = fitted.model
    labels = observed.start_labels(start, model.n_components)
    return model.from_partition(rows, labels, near=model.from_partition(rows.labelled(labels), labels))
