"""The curvature of the objective from a model's closed forms, in local coordinates."""

from contextlib import suppress

import numpy as np

from emkit.arrays import Array
from emkit.engine.abilities import ClosedForms, Differentiable, Gradient, PriorGradient
from emkit.engine.problem import Problem, State
from emkit.parameters import Coordinates
from emkit.protocols import supports

_BLOCK = 48


def closed_forms(problem: Problem, state: State, coordinates: Coordinates) -> ClosedForms | None:
    model = problem.model
    if not (coordinates.size and model.smooth and supports(model, Differentiable)) or model.variational:
        return None
    if problem.full_data and problem.full_data.on_device:  # The closed forms would copy every row to the host.
        return None
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        return model.closed_forms(state.params, state.stats, coordinates)
    return None


def information(problem: Problem, state: State, coordinates: Coordinates, forms: ClosedForms) -> Array:
    """Minus the Hessian of the objective: that of the model, the bending of the coordinates, and that of any prior."""
    model = problem.model
    assert supports(model, Gradient)
    with np.errstate(all="ignore"):
        result = forms.information(problem.total(forms.sums))
    for span, block in coordinates.second_order(model.gradient(state.params, state.stats)):
        result[span, span] -= block
    if problem.has_prior and supports(model, PriorGradient):
        gradient = model.prior_gradient(state.params)
        if any(np.any(own) for own in gradient.values()) or model.log_prior(state.params):
            result -= _prior_hessian(model, coordinates, np.minimum(1e-5 / np.sqrt(forms.yardstick + 1e-300), 1e90))
    return result


def _prior_hessian(model: PriorGradient, coordinates: Coordinates, lengths: Array) -> Array:
    """By differences, which take no pass over the data."""

    def slope(z: Array) -> Array:
        return coordinates.pullback(z, model.prior_gradient(coordinates.params(z)))

    lengths = coordinates.rounded(np.where(coordinates.logarithmic, np.minimum(lengths, 1e-4), lengths))
    columns = np.array([slope(step) - slope(-step) for step in np.diag(lengths)]) / (2 * lengths[:, None])
    return (columns + columns.T) / 2


def inverse_root(matrix: Array) -> Array | None:
    """R, such that R R' is the inverse of the matrix. It is upper triangular. None unless that is positive definite."""
    root = matrix.copy()
    try:
        _to_inverse_factor(root)
    except np.linalg.LinAlgError:
        return None
    return root.T if np.isfinite(root.diagonal()).all() else None


def _to_inverse_factor(matrix: Array) -> None:
    """In place, by halves. NumPy has no triangular inverse, and its general one takes four times the arithmetic."""
    if len(matrix) <= _BLOCK:
        lower = np.linalg.cholesky(matrix)
        matrix[:] = np.tril(np.linalg.inv(lower / lower.diagonal()[:, None]) / lower.diagonal())
        return
    half = len(matrix) // 2
    _to_inverse_factor(first := matrix[:half, :half])
    below = matrix[half:, :half] @ first.T
    matrix[half:, half:] -= below @ below.T
    _to_inverse_factor(second := matrix[half:, half:])
    matrix[half:, :half] = -second @ (below @ first)
    matrix[:half, half:] = 0
