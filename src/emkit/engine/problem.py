"""A model with its data: the two steps as the engine takes them, checked and counted."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.abilities import (
    ConditionalMaximization,
    Maximization,
    MStep,
    QFunction,
    SampledExpectation,
    SampleSize,
)
from emkit.engine.e_steps import EStep, FullData, FullDataEStep, SampledEStep, exact_e_step
from emkit.engine.model import Model
from emkit.engine.numerical.generalized import raise_q
from emkit.errors import InferenceError, InputError
from emkit.parameters import Space
from emkit.protocols import supports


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
    """With `full_data`, every pass goes over that, and `data` is a sample of it.

    Without an `e_step`, it takes the one that suits the model: sampled if the model can sample, or else exact.
    """

    def __init__(
        self,
        model: Model,
        data: Any,
        space: Space | None = None,
        full_data: FullData | None = None,
        e_step: EStep | None = None,
    ) -> None:
        self.model = model
        self.data = data
        self.space = space or Space(model.parameters)
        self.full_data = full_data
        self.n_passes = 0
        self.n = full_data.n if full_data else model.n_observations(data) if supports(model, SampleSize) else 1.0
        self.has_prior = model.defines("log_prior")
        self.must_ascend = model.ascends
        self.held_by_engine = not model.trusted and any(c.fixed is not None for c in self.space.constraints.values())
        closed_form = _closed_m_steps(model)
        self.numerical = (self.held_by_engine or closed_form is None) and supports(model, QFunction)
        if closed_form is None and not self.numerical:
            raise InputError(f"{type(model).__name__} needs an m_step, conditional_steps, or a q for emkit to raise.")
        self.steps: list[MStep] = [partial(raise_q, model, self.space)] if self.numerical else closed_form or []
        if e_step is None and full_data:
            e_step = FullDataEStep(full_data)
        sampling = SampledEStep(model) if supports(model, SampledExpectation) else None
        self.e_step: EStep = e_step or sampling or exact_e_step(model)
        self.sampled = isinstance(self.e_step, SampledEStep)
        """Whether the statistics carry Monte Carlo error."""

    def on(self, data: Any, e_step: EStep | None = None) -> Problem:
        """The same model on other data, which are in memory."""
        return Problem(self.model, data, self.space, e_step=e_step or (None if self.full_data else self.e_step))

    @property
    def n_rows(self) -> int:
        return self.full_data.n_rows if self.full_data else len(self.data)

    def total(self, function: Callable[[Any], Any]) -> Any:
        """The value over all the rows of a function that adds up over batches."""
        return self.full_data.add_up(function) if self.full_data else function(self.data)

    def held_data(self, purpose: str) -> Any:
        """All the rows, for a purpose that needs them in memory."""
        if self.full_data:
            raise InferenceError(f"{purpose} needs all the rows in memory, and these are streamed or on a device.")
        return self.data

    def guarded(self, params: Params) -> Params:
        """A copy for a model that might write to what it is given."""
        return params if self.model.trusted else {name: value.copy() for name, value in params.items()}

    def evaluate(self, params: Params, e_step: EStep | None = None) -> State:
        """One pass over the data, by the problem's own E-step unless another is given."""
        self.n_passes += 1
        result = (e_step or self.e_step)(self.guarded(params), self.data)
        stats, log_likelihood = result if self.model.trusted else self._checked(result)
        log_prior = float(self.model.log_prior(params)) if self.has_prior else 0.0
        return State(params, stats, log_likelihood, log_likelihood + log_prior)

    def _checked(self, result: Any) -> tuple[Any, float]:
        if isinstance(result, tuple | list) and len(result) == 2:
            if result[1] is None and self.sampled:
                return result[0], math.nan
            if result[1] is not None and np.size(result[1]) == 1:
                return result[0], float(np.asarray(result[1]).item())
        raise InputError("e_step must return a pair: the statistics, and the log-likelihood as one number.")

    def attempt(self, params: Params, e_step: EStep | None = None, *, check: bool = True) -> State | None:
        """Evaluate a point of the engine's own making, which the model may not allow."""
        try:
            with np.errstate(all="ignore"):
                state = self.evaluate(params, e_step) if not check or self.space.inside(params) else None
        except ArithmeticError, ValueError:
            return None
        return state if state is not None and (self.sampled or math.isfinite(state.objective)) else None

    def update(self, state: State) -> Params:
        """The M-step."""
        params = state.params
        for step in self.steps:
            params = self.apply(step, params, state.stats)
        return params

    def apply(self, step: MStep, params: Params, stats: Any) -> Params:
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
            (self.space.slices[name], c.shape, special.get(name) or c.scale(np.asarray(params[name])).__rtruediv__)
            for name, c in self.space.constraints.items()
        ]
        return lambda step: np.concatenate([rule(step[span].reshape(shape)) for span, shape, rule in pieces], axis=None)


def _closed_m_steps(model: Model) -> list[MStep] | None:
    if supports(model, Maximization):
        return [model.m_step]
    return list(model.conditional_steps()) if supports(model, ConditionalMaximization) else None
