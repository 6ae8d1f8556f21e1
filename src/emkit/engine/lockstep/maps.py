"""The EM map at many points at once. A point is all the parameters, flattened, and `points` has one in each line."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.linalg import LinAlgError

from emkit.arrays import Array, Params
from emkit.engine.partitioned import PartitionedModel
from emkit.engine.problem import BrokenConstraintError, Problem, State
from emkit.protocols import supports

_OVERHEAD = 2e7  # Multiplications in a pass of all the runs, beside which its Python no longer matters.
_SPARE = 3e5  # Those that it is quicker to waste in each pass than to build a smaller model.
_MOST_STACKED = 48
_MOST_IN_TURN = 8
_NEAREST = 0.1  # A jump leaves at least this share of the way to a limit.


class Stackable(Protocol):
    has_prior: bool

    def stacked(self, n_runs: int) -> PartitionedModel | None:
        """The model for that many runs, or None if it cannot keep them apart.

        Its parameters are those of one run after another, along the first axis. The log-likelihood has an entry for
        each run, and the rows' labels and weights may have a column for each.
        """


class Images(NamedTuple):
    objectives: list[float]
    """At each point, or NaN if a step failed there."""
    ends: Array
    """Where the M-step leads."""
    states: Sequence[State | None]
    """Those that have been kept."""


class EMMap:
    """One point after another, which any model can do."""

    most_runs = _MOST_IN_TURN
    keeps_constraints = False
    """Whether `from_partitions` is sure to."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.space = problem.space
        self.last_error: Exception | None = None
        work = problem.model.work_per_pass(problem.data) if isinstance(problem.model, PartitionedModel) else 0.0
        self.work = work + 100 * self.space.n_entries + 1
        self.width = int(min(max(_OVERHEAD / self.work, 1), self.most_runs))
        """How many runs it pays to take together."""

    def __call__(self, points: Array, jumped: Sequence[bool]) -> Images:
        """A pass and an M-step at each point. The model need not allow one that was `jumped` to."""
        problem = self.problem
        states: list[State | None] = [None] * len(points)
        images = Images([math.nan] * len(points), np.full(points.shape, np.nan), states)
        for i, point in enumerate(points):
            params = self.space.unflatten(point)
            try:
                state = problem.attempt(params) if jumped[i] else problem.evaluate(params)
                if state is not None and math.isfinite(state.objective):
                    images.ends[i] = self.space.flatten(problem.update(state))
                    images.objectives[i] = state.objective
                    states[i] = state
            except (BrokenConstraintError, ArithmeticError, LinAlgError) as error:
                self.last_error = self.last_error if jumped[i] else error
        return images

    def metric(self, points: Sequence[Array], changes: Array) -> Callable[[Array], Array]:
        """For changes near these points, with the runs first and the entries last. `changes` has some recent ones."""
        metrics = [self.problem.metric(self.space.unflatten(point)) for point in points]

        def of_run(metric: Callable[[Array], Array], own: Array) -> Array | list[Array]:
            return metric(own) if own.ndim == 1 else [metric(change) for change in own]

        return lambda changes: np.array(list(map(of_run, metrics, changes, strict=True)))

    def landing(self, points: Array, jumps: Array) -> Array:
        return points + jumps

    def from_partitions(self, partitions: Sequence[Array]) -> list[Array]:
        model = self.problem.model
        assert isinstance(model, PartitionedModel)
        self.problem.n_passes += len(partitions)
        return [self.space.flatten(model.from_partition(self.problem.data, labels)) for labels in partitions]


class Stacked(EMMap):
    """All the points in one E-step and one M-step, of a model whose components are those of all the runs."""

    most_runs = _MOST_STACKED
    keeps_constraints = True

    def __init__(self, problem: Problem, model: Stackable) -> None:
        super().__init__(problem)
        self._stacked = model.stacked
        self._has_prior = model.has_prior
        self._models: dict[int, PartitionedModel | None] = {}
        limits = np.array([constraint.limits for constraint in self.space.constraints.values()])
        sizes = [span.stop - span.start for span in self.space.slices.values()]
        self._per_unit: Array | None = None
        self._lower, self._upper = limits.repeat(sizes, axis=0).T

    def model_for(self, n_runs: int) -> Any:
        if n_runs not in self._models:
            self._models[n_runs] = self._stacked(n_runs)
        return self._models[n_runs]

    def _filled_up(self, lines: Array) -> Array:
        """A model takes a while to build, so there are few sizes, and the last line repeats to fill one."""
        n_lines = len(lines)
        least = -n_lines % (1 << max((n_lines - 1).bit_length() - 2, 1))
        spares = (size - n_lines for size in self._models)
        spare = min((spare for spare in spares if 0 <= spare <= _SPARE / self.work), default=least)
        return np.concatenate([lines, lines[-1:].repeat(spare, axis=0)]) if spare else lines

    def _params(self, model: PartitionedModel, points: Array) -> Params:
        spans = self.space.slices
        return {name: points[:, spans[name]].copy().reshape(c.shape) for name, c in model.parameters.items()}

    def _points(self, params: Params, n_runs: int) -> Array:
        return np.concatenate([params[name].reshape(n_runs, -1) for name in self.space.constraints], axis=1)

    def __call__(self, points: Array, jumped: Sequence[bool]) -> Images:
        if (n_runs := len(points)) > 1:
            with suppress(ArithmeticError, LinAlgError), np.errstate(all="ignore"):  # In turn, only one run fails.
                objectives, ends = self._images(self._filled_up(points))
                self.problem.n_passes += n_runs
                return Images(objectives[:n_runs].tolist(), ends[:n_runs], [None] * n_runs)
        return super().__call__(points, jumped)

    def _images(self, points: Array) -> tuple[Array, Array]:
        model = self.model_for(len(points))
        params = self._params(model, points)
        stats, objectives = model.e_step(params, self.problem.data)
        ends = self._points(model.m_step(params, stats), len(points))
        if self._has_prior:
            objectives = objectives + [self.problem.model.log_prior(self.space.unflatten(point)) for point in points]
        return objectives + 0 * np.add.reduce(ends, axis=1), ends  # NaN if the M-step failed.

    def metric(self, points: Sequence[Array], changes: Array) -> Callable[[Array], Array]:
        """Each entry in units of the first steps seen, in any component. It jumps as well as the model's own."""
        if self._per_unit is None:
            squares = self.space.unflatten(np.nansum(changes**2, axis=(0, 1)))
            units = np.sqrt(self.space.flatten({name: own * 0 + own.mean(axis=0) for name, own in squares.items()}))
            self._per_unit = np.where(units > 1e-13 * np.abs(points[0]), 1 / units, 0.0)
        return self._per_unit.__mul__

    def landing(self, points: Array, jumps: Array) -> Array:
        """Each entry stays within its limits. The M-step that follows restores any other constraint."""
        down = (1 - _NEAREST) * (self._lower - points)
        up = (1 - _NEAREST) * (self._upper - points)
        return points + np.minimum(np.maximum(jumps, down), up)

    def from_partitions(self, partitions: Sequence[Array]) -> list[Array]:
        if len(partitions) < 2:
            return super().from_partitions(partitions)
        labels = self._filled_up(np.array(partitions))
        self.problem.n_passes += len(partitions)
        params = self.model_for(len(labels)).from_partition(self.problem.data, labels.T)
        return list(self._points(params, len(labels))[: len(partitions)])


def em_map(problem: Problem) -> EMMap:
    """The quickest that suits the problem."""
    if supports(problem.model, Stackable) and not problem.full_data:
        stacked = Stacked(problem, problem.model)
        if stacked.width > 1 and stacked.model_for(min(stacked.width, 8)) is not None:
            return stacked
    return EMMap(problem)
