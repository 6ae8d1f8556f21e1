"""The objective around a fit, in local coordinates: its height, its score, and the curvature of Q."""

import math
from functools import cached_property

import numpy as np

from emkit.arrays import Array
from emkit.engine.abilities import ClosedForms, CompleteInformation, Gradient, MovingBoundary
from emkit.engine.differences import fitted_steps, longest_log_step, slope, steps_for_bend
from emkit.engine.e_steps import EStep
from emkit.engine.escapes import escaped
from emkit.engine.numerical.curvature import closed_forms
from emkit.engine.numerical.generalized import LocalQ, has_q, in_coordinates
from emkit.engine.problem import Problem, State
from emkit.errors import InferenceError
from emkit.parameters import Coordinates
from emkit.protocols import supports

MOST_PARAMETERS = 3000


class LocalLikelihood:
    def __init__(self, problem: Problem, state: State, coordinates: Coordinates | None = None) -> None:
        if not problem.model.smooth:
            raise InferenceError(
                "Hard assignment does not maximise the likelihood, so its information and errors do not exist."
            )
        if (size := problem.space.size) > MOST_PARAMETERS:
            raise InferenceError(
                f"The model has {size:,} parameters; information is computed for at most {MOST_PARAMETERS:,}."
            )
        if not problem.model.trusted:  # Its M-step may have written to the statistics.
            state = state._replace(stats=problem.evaluate(state.params).stats)
        self.problem = problem
        self.state = state
        on_floor = problem.model.on_floor(state.params) if supports(problem.model, MovingBoundary) else {}
        self.held = {name: marked for name, marked in on_floor.items() if marked.any()} | escaped(problem, state)
        """The entries that are on a moving floor, or have run off to infinity. They are held where they are."""
        held = {name: np.where(marked, state.params[name], np.nan) for name, marked in self.held.items()}
        self.coordinates = coordinates or Coordinates(problem.space.holding(held), state.params)
        self.size = self.coordinates.size
        self.zero = np.zeros(self.size)
        self.height = in_coordinates(lambda params: problem.evaluate(params).objective, self.coordinates)
        self.q = LocalQ(problem.model, self.coordinates, state.stats)
        self.has_q = has_q(problem.model)
        # Differences span a bend of this size: small for an exact gradient, large to rise above noise.
        self.bend = 0.1 if problem.sampled else 1e-6 if supports(problem.model, Gradient) else 1e-5

    def state_at(self, z: Array, e_step: EStep | None = None) -> State:
        state = self.problem.attempt(self.coordinates.params(z), e_step)
        if state is None:
            raise InferenceError(
                "The model cannot be evaluated just beside the fit. Is a constraint missing from `parameters`?"
            )
        return state

    def score(self, z: Array, e_step: EStep | None = None) -> Array:
        """The gradient of the objective: that of Q, with the statistics collected at z (Fisher)."""
        if self.has_q:
            state = self.state_at(z, e_step) if z.any() else self.state
            return self.q.slope(z, state.stats, state.params)
        return slope(self.height, z, self.value_steps / 300)

    @cached_property
    def closed_forms(self) -> ClosedForms | None:
        return closed_forms(self.problem, self.state, self.coordinates)

    @cached_property
    def value_bend(self) -> float:
        return max(1e-2, 1e9 * self.problem.rounding(self.state.objective))

    @cached_property
    def value_steps(self) -> Array:
        """Steps for second differences of the objective itself."""
        return fitted_steps(self.height, self.coordinates, self.value_bend)

    def _q_slope_change(self, step: Array) -> Array:
        return (self.q.slope(-step, self.state.stats) - self.q.slope(step, self.state.stats)) / 2

    @cached_property
    def _q_steps(self) -> Array:
        def bend_over(step: Array) -> float:
            inside = not loose or all(space.inside(self.coordinates.params(z)) for z in (step, -step))
            try:
                return float(self._q_slope_change(step) @ step) if inside else math.inf
            except np.linalg.LinAlgError:  # Inside by rounding alone.
                return math.inf

        space = self.problem.space
        loose = not self.problem.model.trusted or any(c.fixed is not None for c in space.constraints.values())
        with np.errstate(all="ignore"):
            return steps_for_bend(bend_over, self.coordinates.logarithmic, min(self.bend, 1e-5))

    @cached_property
    def complete(self) -> Array:
        """Minus the Hessian of Q, which takes no pass over the data."""
        if supports(self.problem.model, CompleteInformation):
            return self.problem.model.complete_information(self.state.stats, self.coordinates)
        steps = [self.coordinates.rounded(step) for step in np.diag(self._q_steps)]
        columns = np.reshape([self._q_slope_change(step) / step.sum() for step in steps], (self.size, self.size))
        return (columns + columns.T) / 2

    @cached_property
    def basis(self) -> Array:
        """Directions (columns) of about one standard error: for complete data, or without Q, conditional."""
        if not self.has_q:
            return np.diag(self.value_steps / math.sqrt(self.value_bend))
        if supports(self.problem.model, CompleteInformation):
            units = 1 / np.sqrt(np.where(self.complete.diagonal() > 0, self.complete.diagonal(), 1))
        else:
            units = self._q_steps / math.sqrt(min(self.bend, 1e-5))
        curvatures, axes = np.linalg.eigh(self.complete * np.outer(units, units))
        return units[:, None] * axes / np.sqrt(np.maximum(np.abs(curvatures), 1e-10))

    def short(self, direction: Array, longest: float) -> Array:
        """The direction, shortened until no coordinate of log type moves by more than `longest`."""
        return direction / max(1.0, np.abs(direction[self.coordinates.logarithmic]).max(initial=0) / longest)

    @cached_property
    def probes(self) -> Array:
        """Small steps (rows) that span the coordinates, for first differences."""
        # At a large offset the parameters have few digits to spare, and steps must exceed their rounding.
        errors = np.linalg.norm(self.coordinates.jacobian() @ self.basis, axis=1)
        spacing = np.spacing(np.abs(self.problem.space.flatten(self.state.params)))
        coarseness = np.max(spacing[errors > 0] / errors[errors > 0], initial=0)
        if self.problem.model.trusted:  # An intercept may be far better known given the slopes than on its own.
            measured = self.problem.metric(self.state.params)(spacing)
            coarseness = max(coarseness, math.sqrt(self.problem.n * (measured @ measured)))
        bend = max(self.bend, min(coarseness ** (2 / 3), 0.1))
        steps = [self.short(d * math.sqrt(bend), longest_log_step(bend)) for d in self.basis.T]
        return np.reshape([self.coordinates.rounded(step) for step in steps], (self.size, self.size))

    def derivative(self, changes: Array) -> Array:
        """From a vector's change over each probe (rows) to its derivative in each coordinate (rows)."""
        units = np.abs(self.probes).max(axis=0, initial=0)
        return np.linalg.solve(self.probes / units, changes) / units[:, None]
