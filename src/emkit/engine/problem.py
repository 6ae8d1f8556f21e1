"""A model with its data: the two steps as the engine takes them, checked and counted."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.generalized import raise_q
from emkit.engine.model import Model
from emkit.errors import InputError
from emkit.parameters import Space


class State(NamedTuple):
    """Parameters, with the statistics and the objective at those same parameters."""

    params: Params
    stats: Any
    log_likelihood: float
    objective: float
    """The log-likelihood plus the log-prior."""


class BrokenConstraintError(ValueError):
    """An M-step returned parameters that its model does not allow."""


class Problem:
    def __init__(self, model: Model, data: Any, space: Space | None = None) -> None:
        self.model, self.data, self.space = model, data, space or Space(model.parameters)
        self.n_passes = 0
        self.n = model.n_observations(data) if model.defines("n_observations") else 1.0
        self.has_prior = model.defines("log_prior")
        self.held_by_engine = not model.trusted and any(c.fixed is not None for c in self.space.constraints.values())
        self.steps = self._m_steps()

    def _m_steps(self) -> list[Callable[[Params, Any], Params]]:
        model = self.model
        written = [model.m_step] if model.defines("m_step") else []
        written = written or (list(model.conditional_steps()) if model.defines("conditional_steps") else [])
        self.numerical = model.defines("q") and (self.held_by_engine or not written)
        if self.numerical:
            return [lambda params, stats: raise_q(model, self.space, params, stats)]
        if not written:
            raise InputError(f"{type(model).__name__} needs an m_step, conditional_steps, or a q for emkit to raise.")
        return written

    def on(self, data: Any) -> "Problem":
        return Problem(self.model, data, self.space)

    def guarded(self, params: Params) -> Params:
        """A copy for a model that might write to what it is given."""
        return params if self.model.trusted else {name: value.copy() for name, value in params.items()}

    def evaluate(self, params: Params) -> State:
        """One pass over the data."""
        self.n_passes += 1
        result = self.model.e_step(self.guarded(params), self.data)
        if not self.model.trusted and not (isinstance(result, tuple | list) and len(result) == 2 and np.size(result[1]) == 1 and result[1] is not None):
            raise InputError("e_step must return a pair: the statistics, and the log-likelihood as one number.")
        log_likelihood = result[1] if type(result[1]) is float else float(np.asarray(result[1]).item())
        log_prior = float(self.model.log_prior(params)) if self.has_prior else 0.0
        return State(params, result[0], log_likelihood, log_likelihood + log_prior)

    def attempt(self, params: Params, *, check: bool = True) -> State | None:
        """Evaluate a point of the engine's own making, which the model may not allow."""
        try:
            with np.errstate(all="ignore"):
                state = self.evaluate(params) if not check or self.space.inside(params) else None
        except (ArithmeticError, ValueError):
            return None
        return state if state is not None and math.isfinite(state.objective) else None

    def update(self, state: State) -> Params:
        """The M-step."""
        params = state.params
        for step in self.steps:
            params = self.apply(step, params, state.stats)
        return params

    def apply(self, step: Callable[[Params, Any], Params], params: Params, stats: Any) -> Params:
        if self.model.trusted:
            return step(params, stats)
        changed = self.space.read(step(self.guarded(params), stats), "The M-step's result")
        if problem := self.space.violation(changed):
            raise BrokenConstraintError(problem)
        return self.space.impose(params | changed) if self.held_by_engine else params | changed

    def rounding(self, objective: float) -> float:
        """The noise in the objective. Its terms may cancel, so their number counts as well as their sum."""
        return 2e-15 * (abs(objective) + self.n)

    def ruler(self, params: Params) -> Callable[[Array], Array]:
        """A linear map from a change in the flattened parameters to one free of units, near `params`."""
        special = self.model.rulers(params)
        pieces = [
            (self.space.slices[name], c.shape, special.get(name) or c.scale(np.asarray(params[name])).__rtruediv__)
            for name, c in self.space.constraints.items()
        ]
        return lambda change: np.concatenate([rule(change[span].reshape(shape)) for span, shape, rule in pieces], axis=None)
