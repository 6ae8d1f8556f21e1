"""Between the parameters of factor analysers as users see them, with every column, and as the family has them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.errors import InputError
from emkit.families.factors.family import Factors
from emkit.families.gaussian.redundancy import Redundancy
from emkit.parameters import PositiveDefinite, as_numbers

NOISE_OF_STRUCTURE = {"factor": "diagonal", "factor_tied": "shared", "ppca": "isotropic"}
_BY_COLUMN = ("means", "loadings", "noise_variances")
_CORRELATIONS = "factor_correlations"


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


def of_one_analyser(given: Any, family: Factors, redundancy: Redundancy, setting: str) -> Params:
    """As `internal`, from arrays that have no axis for the components."""
    params = numbers(given, setting)
    d = redundancy.n_columns
    q = family.n_factors
    for name, shape in {"means": (d,), "loadings": (d, q), "noise_variances": (d,), _CORRELATIONS: (q, q)}.items():
        if name in params and params[name].shape != shape:
            raise InputError(f"{setting}[{name!r}] must have shape {shape}, but has shape {params[name].shape}.")
    params = internal({name: own[None] for name, own in params.items()}, redundancy, setting)
    if "loadings" not in params:
        return params
    correlations = params.pop(_CORRELATIONS, np.eye(q)[None])
    implied = {"pattern": params["loadings"], _CORRELATIONS: correlations} if family.is_oblique else {}
    if (correlations == np.eye(q)).all():
        return params | implied
    if not (PositiveDefinite((1, q, q)).contains(correlations) and np.allclose(correlations[0].diagonal(), 1)):
        raise InputError(f"In {setting}, {_CORRELATIONS} must be a positive definite matrix with 1 on its diagonal.")
    return params | implied | {"loadings": params["loadings"] @ np.linalg.cholesky(correlations)}


def with_pattern(values: Params) -> Params:
    """Under an oblique rotation, users' loadings are the pattern."""
    return {name: own for name, own in values.items() if name != "pattern"} | {
        "loadings": values.get("pattern", values["loadings"])
    }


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
