"""A model with its data: the two steps as the engine takes them, checked and counted."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.generalized import raise_q
from emkit.engine.model import Model
from emkit.errors import InferenceError, InputError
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


class FullData(Protocol):
    """Data that are elsewhere, with a model's passes over them."""

    @property
    def n(self) -> float: ...

    @property
    def n_rows(self) -> int: ...

    def e_step(self, params: Params) -> tuple[Any, float]: ...

    def add_up(self, function: Callable[[Any], Any]) -> Any: ...


class Problem:
    """With `whole`, every pass goes over that, and `data` is a sample of it."""

    def __init__(self, model: Model, data: Any, space: Space | None = None, whole: FullData | None = None) -> None:
        self.model = model
        self.data = data
        self.space = space or Space(model.parameters)
        self.whole = whole
        self.n_passes = 0
        self.n = whole.n if whole else model.n_observations(data) if model.defines("n_observations") else 1.0
        self.has_prior = model.defines("log_prior")
        self.must_ascend = model.ascends
        self.held_by_engine = not model.trusted and any(c.fixed is not None for c in self.space.constraints.values())
        closed_form = model.defines("m_step") or model.defines("conditional_steps")
        self.numerical = model.defines("q") and (self.held_by_engine or not closed_form)
        self.steps = self._m_steps()
        self.sampling: tuple[int, int] | None = None
        """For a Monte Carlo E-step: the number of draws, and their seed."""

    def _m_steps(self) -> list[Callable[[Params, Any], Params]]:
        model = self.model
        if self.numerical:
            return [partial(raise_q, model, self.space)]
        if model.defines("m_step"):
            return [model.m_step]
        if model.defines("conditional_steps"):
            return list(model.conditional_steps())
        raise InputError(f"{type(model).__name__} needs an m_step, conditional_steps, or a q for emkit to raise.")

    def on(self, data: Any) -> "Problem":
        return Problem(self.model, data, self.space)

    @property
    def n_rows(self) -> int:
        return self.whole.n_rows if self.whole else len(self.data)

    def total(self, function: Callable[[Any], Any]) -> Any:
        """Of something that adds up over the rows."""
        return self.whole.add_up(function) if self.whole else function(self.data)

    def held_data(self, purpose: str) -> Any:
        if self.whole:
            raise InferenceError(f"{purpose} needs all the rows in memory, and these are streamed or on a device.")
        return self.data

    def guarded(self, params: Params) -> Params:
        """A copy for a model that might write to what it is given."""
        return params if self.model.trusted else {name: value.copy() for name, value in params.items()}

    def evaluate(self, params: Params) -> State:
        """One pass over the data."""
        self.n_passes += 1
        result: Any
        if self.whole:
            result = self.whole.e_step(params)
        elif self.sampling is None:
            result = self.model.e_step(self.guarded(params), self.data)
        else:
            n_draws, seed = self.sampling
            result = self.model.sampled_e_step(self.guarded(params), self.data, n_draws, np.random.default_rng(seed))
        stats, log_likelihood = result if self.model.trusted else self._checked(result)
        log_prior = float(self.model.log_prior(params)) if self.has_prior else 0.0
        return State(params, stats, log_likelihood, log_likelihood + log_prior)

    def _checked(self, result: Any) -> tuple[Any, float]:
        if isinstance(result, tuple | list) and len(result) == 2:
            if result[1] is None and self.sampling:
                return result[0], math.nan
            if result[1] is not None and np.size(result[1]) == 1:
                return result[0], float(np.asarray(result[1]).item())
        raise InputError("e_step must return a pair: the statistics, and the log-likelihood as one number.")

    def attempt(self, params: Params, *, check: bool = True) -> State | None:
        """Evaluate a point of the engine's own making, which the model may not allow."""
        try:
            with np.errstate(all="ignore"):
                state = self.evaluate(params) if not check or self.space.inside(params) else None
        except (ArithmeticError, ValueError):
            return None
        return state if state is not None and (self.sampling or math.isfinite(state.objective)) else None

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

    def metric(self, params: Params) -> Callable[[Array], Array]:
        """A linear map from a change in the flattened parameters to one free of units, near `params`."""
        special = self.model.step_metric(params)
        pieces = [
            (
                self.space.slices[name],
                c.shape,
                special.get(name) or c.scale(np.asarray(params[name])).__rtruediv__,
            )
            for name, c in self.space.constraints.items()
        ]
        return lambda change: np.concatenate(
            [rule(change[span].reshape(shape)) for span, shape, rule in pieces], axis=None
        )
