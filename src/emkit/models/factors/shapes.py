"""Between the parameters of factor analysers as users see them, with every column, and as the family has them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.errors import InputError
from emkit.families import Family
from emkit.families.gaussian.redundancy import Redundancy
from emkit.parameters import as_numbers

NOISE_OF_STRUCTURE = {"factor": "diagonal", "factor_tied": "shared", "ppca": "isotropic"}
_BY_COLUMN = ("means", "loadings", "noise_variances")


def numbers(given: Any, setting: str) -> Params:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{setting} must be a dict with keys among {list(_BY_COLUMN)}.")
    return {name: as_numbers(value, f"{setting}[{name!r}]") for name, value in (given or {}).items()}


def internal(given: Any, redundancy: Redundancy, setting: str) -> Params:
    params = numbers(given, setting)
    whole = [name for name in _BY_COLUMN if name in params and params[name].shape[1:2] == (redundancy.n_columns,)]
    params |= {name: params[name][:, redundancy.kept] for name in whole}
    if np.any(params.get("noise_variances", 1) <= 0):
        raise InputError(f"In {setting}, noise_variances must be above 0.")
    return params


def of_one_analyser(given: Any, family: Family, redundancy: Redundancy, setting: str) -> Params:
    """As `internal`, from arrays that have no axis for the components."""
    params = numbers(given, setting)
    for name, constraint in family.parameters.items():
        shape = (redundancy.n_columns, *constraint.shape[2:])
        if name in params and params[name].shape != shape:
            raise InputError(f"{setting}[{name!r}] must have shape {shape}, but has shape {params[name].shape}.")
    return internal({name: own[None] for name, own in params.items()}, redundancy, setting)


def shaped(values: Params, redundancy: Redundancy, fill: float = np.nan) -> Params:
    placed = {
        name: np.full((len(values[name]), redundancy.n_columns, *values[name].shape[2:]), fill) for name in _BY_COLUMN
    }
    for name, own in placed.items():
        own[:, redundancy.kept] = values[name]
    return values | placed


def public(params: Params, redundancy: Redundancy) -> Params:
    """Only constant columns are ever left out."""
    return shaped(params, redundancy, 0.0) | {"means": redundancy.restore(params["means"]).copy()}


def covariances(params: Params) -> Array:
    noise = params["noise_variances"]
    return params["loadings"] @ params["loadings"].mT + noise[..., None] * np.eye(noise.shape[-1])
