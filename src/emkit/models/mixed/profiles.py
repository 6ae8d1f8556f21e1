"""Profile intervals at a singular fit, where a variance of zero must be free to rise.

The fit's own coordinates keep the rank of each covariance. These start a little inside the boundary instead.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from emkit.arrays import Array
from emkit.engine.differences import Function
from emkit.inference.analysis import Analysis, Errors, Interval, Quantity, normal_quantile
from emkit.inference.profile import profile_limits
from emkit.models.mixed.likelihoods.family import RandomEffects

_DROP = 0.15  # Of the log-likelihood. The start is then within every interval, even at a level of 50%.


def _holding(estimate: Array, ends: Interval) -> Interval:
    """From inside, a limit only comes near to an estimate that is on the boundary."""
    return Interval(np.minimum(ends.lower, estimate), np.maximum(ends.upper, estimate))


class FromInside(Analysis):
    """Only its profiles are those of the fit."""

    def __init__(self, fit: Analysis, family: RandomEffects) -> None:
        problem = fit.problem
        params = fit.state.params
        blocks = family.variances.blocks
        inwards = blocks.vectors(np.eye(blocks.basis.shape[1]))
        for length in 2.0 ** -np.arange(60):
            moved = family.variances.params(family.components(params) + length * inwards)
            state = problem.evaluate(problem.space.impose(params | moved))
            if state.objective > fit.state.objective - _DROP:
                break
        super().__init__(problem, replace(fit.result, state=state._replace(objective=fit.state.objective)), None)
        self.fit = fit

    @cached_property
    def _root(self) -> Array:
        return np.array([self.likelihood.short(direction, 1.0) for direction in self.likelihood.basis.T]).T

    def covariance_root(self, method: str, weight_power: int = 1) -> Array:
        self.fit.covariance_root(method)  # It refuses a fit that has no errors.
        return self._root

    def profile_of(self, quantity: Quantity, level: float) -> Interval:
        return _holding(quantity(self.fit.state.params), super().profile_of(quantity, level))

    def profile(self, level: float) -> dict[str, Interval]:
        return {name: _holding(self.fit.state.params[name], ends) for name, ends in super().profile(level).items()}

    def errors(self, root: Array) -> Errors:
        space = self.problem.space
        errors = np.where(space.free, self.likelihood.coordinates.spread(root), np.nan)
        return Errors(space.unflatten(errors), {})

    def _profile(self, function: Function, gradient: Callable[[Array], Array], level: float) -> tuple[float, float]:
        return profile_limits(self.likelihood, self._root, function, gradient, normal_quantile(level), afresh=True)
