"""What a fitted mixture of Gaussians offers, whether it was fitted by maximum likelihood or is Bayesian."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import emkit
from emkit.arrays import Array, Params
from emkit.errors import InputError
from emkit.families.gaussian.moments import matrices
from emkit.models.gaussian import distribution, shapes
from emkit.models.survival import curves
from emkit.parameters import as_numbers


def means(self: Any) -> Array:
    """Components x columns."""
    return self._fitted.encoding.redundancy.restore(self._fitted.params["means"]).copy()


def covariances(self: Any) -> Array:
    """In scikit-learn's shape for its four structures, and components x columns x columns for the others."""
    values = self._view.covariances()
    name = self._fitted.settings["covariance_type"]
    if name != "spherical" and self.columns_left_out_:
        values = self._fitted.encoding.redundancy.restore_covariances(values)
    return shapes.as_scikit(values, name)


def precisions_cholesky(self: Any) -> Array:
    """As in scikit-learn: U, such that U @ U.T is a precision."""
    return _as_scikit(self._fitted, shapes.precision_roots(self._view.covariances()))


def precisions(self: Any) -> Array:
    """The inverse covariances, shaped like `covariances_`."""
    roots = shapes.precision_roots(self._view.covariances())
    return _as_scikit(self._fitted, roots @ roots.mT if roots.ndim == 3 else roots**2)


def marginal(self: Any, columns: Any) -> Any:
    """Integrate out all but some of the columns.

    Parameters
    ----------
    columns : name or position, or a list of them

    Returns
    -------
    GaussianMixture
    """
    params, keys = _distribution(self)
    wanted = _positions(self, columns if np.ndim(columns) else [columns], keys)
    return _of_columns(self, distribution.marginal(params, wanted), [keys[j] for j in wanted])


def conditional(self: Any, given: Mapping[Any, float]) -> Any:
    """Condition on the values of some of the columns.

    Parameters
    ----------
    given : dict
        From names or positions to values.

    Returns
    -------
    GaussianMixture
        Of the other columns.
    """
    params, keys = _distribution(self)
    if not hasattr(given, "keys"):  # A pandas series will do.
        raise InputError(f"given must be a dict from columns to their values, but is {given!r}.")
    given = dict(given)
    known = _positions(self, given, keys)
    values = as_numbers(list(given.values()), "given")
    rest = np.delete(np.arange(len(keys)), known)
    if not len(rest) or values.ndim != 1 or not np.isfinite(values).all():
        raise InputError("given must have one finite number for each of some, but not all, of the columns.")
    return _of_columns(self, distribution.conditional(params, known, values, rest), [keys[j] for j in rest])


def cdf(self: Any, x: Any, *, level: float | None = None, method: str = "wald") -> Any:
    """Compute the probability of a value up to x, for a model of one column.

    Parameters
    ----------
    x : float or array
    level, method
        For intervals, as in `Mixture.cdf`.

    Returns
    -------
    float or array, or with a level an Estimate
    """
    if level is not None or self._fitted.model.noisy:
        return curves.cdf(self, x, level=level, method=method)
    return distribution.cdf(_univariate(self), as_numbers(x, "x"))[()]


def quantile(self: Any, probabilities: Any, *, level: float | None = None, method: str = "wald") -> Any:
    """Invert `cdf`.

    Parameters
    ----------
    probabilities : float or array
    level, method
        For intervals, as in `Mixture.cdf`.

    Returns
    -------
    float or array, or with a level an Estimate
    """
    if level is not None or self._fitted.model.noisy:
        return curves.quantile(self, probabilities, level=level, method=method)
    levels = as_numbers(probabilities, "probabilities")
    if not ((levels >= 0) & (levels <= 1)).all():
        raise InputError("probabilities must lie between 0 and 1.")
    return distribution.quantile(_univariate(self), levels)[()]


def _as_scikit(fitted: Any, values: Array) -> Array:
    name = fitted.settings["covariance_type"]
    return shapes.as_scikit(values if name == "spherical" else fitted.encoding.redundancy.placed(values, 0.0), name)


def _distribution(estimator: Any) -> tuple[Params, list[Any]]:
    """The parameters, with covariance matrices, and the columns that they are for."""
    view = estimator._view
    if view.model.noisy:
        raise InputError("With noise=True the model is not a mixture of Gaussians alone, which this needs.")
    params = {"weights": view.weights(), "means": view.params["means"], "covariances": matrices(view.covariances())}
    return params, [column.name for column in view.encoding.columns]


def _of_columns(estimator: Any, params: Params, keys: list[Any]) -> Any:
    names = keys if estimator._fitted.encoding.names else None
    return emkit.GaussianMixture.from_params(params, names, covariance_type="full")


def _positions(estimator: Any, columns: Any, keys: list[Any]) -> Array:
    names = estimator._fitted.encoding.names
    wanted = [names[c] if names and isinstance(c, int | np.integer) and 0 <= c < len(names) else c for c in columns]
    if not wanted or len(set(wanted)) < len(wanted) or not set(wanted) <= set(keys):
        raise InputError(f"The columns must be some of {keys}, each once, but are {list(columns)}.")
    return np.array([keys.index(key) for key in wanted])


def _univariate(estimator: Any) -> Params:
    params, keys = _distribution(estimator)
    if len(keys) != 1:
        raise InputError(f"This needs a model of one column, and this one has {len(keys)}. Take a marginal first.")
    return params
