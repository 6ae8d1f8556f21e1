"""Between the shapes in which users give and see Gaussian parameters, and those of the family."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.errors import InputError
from emkit.families.gaussian import Gaussian
from emkit.families.gaussian.moments import diagonals, matrices
from emkit.families.gaussian.redundancy import Redundancy
from emkit.parameters import Positive, PositiveDefinite, as_numbers

SPREADS = ("covariances_", "precisions_", "precisions_cholesky_")


def as_scikit(values: Array, covariance_type: str) -> Array:
    """Covariances, or their like, in the shape that scikit-learn has for the structure."""
    if covariance_type in ("diag", "spherical"):
        return np.array(diagonals(values) if covariance_type == "diag" else values[:, 0])
    return np.array(matrices(values)[0] if covariance_type == "tied" else matrices(values))


def from_attributes(attributes: Mapping[str, Array], covariance_type: str) -> Params:
    """Of those that give the spread, the last counts."""
    params = {name.removesuffix("_"): value for name, value in attributes.items() if name not in SPREADS}
    for name in [name for name in attributes if name in SPREADS][-1:]:
        value = attributes[name]
        if name == "precisions_cholesky_":
            is_matrix = value.ndim == 3 or (value.ndim == 2 and covariance_type == "tied")
            value = value @ value.mT if is_matrix else value**2
        params["covariances" if name == "covariances_" else "precisions"] = value
    return params


def structure_of(covariances: Array, k: int, d: int) -> str:
    """The simplest of scikit-learn's that they have, by their shape or else by their values."""
    if covariances.shape == (k, d) == (d, d) and d > 1:
        could_be_tied = np.allclose(covariances, covariances.T) and np.linalg.eigvalsh(covariances)[0] > 0
        if could_be_tied and covariances.min() > 0:
            raise InputError("These covariances could be 'diag' or 'tied'. Say which, by covariance_type.")
        return "tied" if could_be_tied else "diag"
    if covariances.shape != (k, d, d):
        return {(k,): "spherical", (): "spherical", (d, d): "tied", (k, d): "diag"}.get(covariances.shape, "full")
    variances = diagonals(covariances)
    if d > 1 and np.count_nonzero(covariances) == np.count_nonzero(variances):
        return "spherical" if (variances == variances[:, :1]).all() else "diag"
    return "tied" if d > 1 and k > 1 and (covariances == covariances[0]).all() else "full"


def precision_roots(covariances: Array) -> Array:
    """Upper triangles U with U U' the precision."""
    return np.triu(np.linalg.inv(np.linalg.cholesky(covariances)).mT) if covariances.ndim == 3 else covariances**-0.5


def on_diagonal(values: Array) -> Array:
    """Errors, or their like, of covariances as k x d x d, with NaN for the entries that a structure makes zero."""
    return values.copy() if values.ndim == 3 else np.where(np.eye(values.shape[1]), values[:, :, None], np.nan)


def diagonal_only(given: Any, what: str) -> Array:
    values = as_numbers(given, what)
    if values.shape[1] != values.shape[2] or np.nan_to_num(values * (1 - np.eye(values.shape[1]))).any():
        raise InputError(f"{what} must be diagonal under this covariance_type.")
    return diagonals(values).copy()


def internal(given: Any, family: Gaussian, redundancy: Redundancy, setting: str) -> Params:
    """Some of the parameters, from `params_`' shapes or scikit-learn's."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"{setting} must be a dict with keys among weights, means and covariances.")
    params = dict(given or {})
    k = family.n_components
    d = redundancy.n_columns
    if "means" in params:
        means = as_numbers(params["means"], f"{setting}['means']")
        if means.shape != (k, d) and not (means.ndim == 1 and means.size == k * d and 1 in (k, d)):
            raise InputError(f"In {setting}, means must have shape {(k, d)}, but has shape {means.shape}.")
        params["means"] = redundancy.reduced(means.reshape(k, d))
    for name in {"covariances", "precisions"} & set(params):
        values = _per_component(
            as_numbers(params.pop(name), f"{setting}[{name!r}]"), family, d, f"In {setting}, {name}"
        )
        values = redundancy.reduced(values)
        if values.ndim == 3 and not family.structure.correlated:
            values = diagonal_only(values, f"In {setting}, {name}")
        if name == "precisions":
            _require_positive(values, f"In {setting}, precisions")
            values = 1 / values if values.ndim == 2 else np.linalg.inv(values)
        if (diagonals(values) <= 0).any():
            raise InputError(f"In {setting}, {name} must be positive definite.")
        params["covariances"] = values
    return params


def _per_component(values: Array, family: Gaussian, d: int, what: str) -> Array:
    k = family.n_components
    correlated = family.structure.correlated
    if values.shape == (k, d, d) or (values.shape == (k, d) and not correlated):
        return values
    if values.shape == (d, d) and (k == 1 or "V" not in family.structure.code):
        return np.broadcast_to(values, (k, d, d)).copy()
    if values.shape in ((k,), ()) and family.structure.shape == "I":
        return np.broadcast_to(values[..., None], (k, d)).copy()
    raise InputError(
        f"{what} must have shape {(k, d, d)}, or scikit-learn's for the structure, but has shape {values.shape}."
    )


def _require_positive(values: Array, what: str) -> None:
    constraint = PositiveDefinite(values.shape) if values.ndim == 3 else Positive(values.shape)
    if not constraint.contains(values) or constraint.on_edge(values).any():
        raise InputError(f"{what} must {constraint.requirement}.")


def in_structure(covariances: Array, family: Gaussian, setting: str, project: bool) -> Array:
    """Covariances that have the structure to the last digit. Unless `project`, they must nearly have it already."""
    _require_positive(covariances, f"In {setting}, covariances")
    if covariances.ndim == 3:
        covariances = (covariances + covariances.mT) / 2
    exact = family.structure.maximize(np.ones(len(covariances)), covariances, covariances)
    if not project and (np.abs(exact - covariances) > 1e-3 * family.parameters["covariances"].scale(exact)).any():
        raise InputError(f"In {setting}, covariances do not have the structure {family.covariance_type!r}.")
    return exact
