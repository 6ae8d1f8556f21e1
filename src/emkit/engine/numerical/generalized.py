"""Q in local coordinates, and generalised EM, which raises it numerically."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.abilities import Gradient, PriorGradient, QFunction
from emkit.engine.differences import Function, slope, slope_steps
from emkit.engine.model import Model
from emkit.engine.numerical.bfgs import bfgs
from emkit.parameters import Coordinates, Space
from emkit.protocols import supports


def in_coordinates(function: Callable[[Params], float], coordinates: Coordinates) -> Function:
    """The function of z, which is minus infinity wherever the model does not allow the parameters."""

    def at(z: Array) -> float:
        try:
            with np.errstate(all="ignore"):
                params = coordinates.params(z)
                value = float(function(params)) if coordinates.space.inside(params) else math.nan
        except ArithmeticError, ValueError:
            return -math.inf
        return value if math.isfinite(value) else -math.inf

    return at


class LocalQ:
    """Q plus the log-prior, and its gradient, by whichever of `q` and `gradient` the model has."""

    def __init__(self, model: Model, coordinates: Coordinates, stats: Any) -> None:
        self.model = model
        self.coordinates = coordinates
        self.stats = stats

    def height(self, stats: Any) -> Function:
        model = self.model
        assert supports(model, QFunction)
        return in_coordinates(lambda params: model.q(params, stats) + model.log_prior(params), self.coordinates)

    @cached_property
    def steps_and_bend(self) -> tuple[Array, float]:
        return slope_steps(self.height(self.stats), self.coordinates)

    def slope(self, z: Array, stats: Any, params: Params | None = None) -> Array:
        """`params` are those at z, if they are at hand."""
        model = self.model
        coordinates = self.coordinates
        if not supports(model, Gradient):
            return slope(self.height(stats), z, self.steps_and_bend[0])
        params = params or coordinates.params(z)
        result = coordinates.pullback(z, model.gradient(params, stats))
        if supports(model, PriorGradient):
            return result + coordinates.pullback(z, model.prior_gradient(params))
        if model.defines("log_prior"):
            return result + slope(in_coordinates(model.log_prior, coordinates), z, np.full(len(z), 1e-5))
        return result


def has_q(model: Model) -> bool:
    """Whether the gradient of Q can be had, in closed form or by differences."""
    return supports(model, QFunction) or supports(model, Gradient)


def raise_q(model: Model, space: Space, params: Params, stats: Any) -> Params:
    """The M-step of generalised EM, by BFGS."""
    q = LocalQ(model, Coordinates(space, params), stats)
    steps, bend = q.steps_and_bend
    z, _ = bfgs(q.height(stats), lambda z: q.slope(z, stats), 0 * steps, np.diag(steps**2 / bend), tol=1e-20)
    return q.coordinates.params(z)
    return q.coordinates.params(z)
