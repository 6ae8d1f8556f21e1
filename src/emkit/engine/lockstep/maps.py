"""The EM map at many points at once. A point is all the parameters, flattened, and `points` has one in each line."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import batched, chain, islice
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.linalg import LinAlgError

from emkit.arrays import Array, Params
from emkit.engine.partitioned import PartitionedModel
from emkit.engine.problem import BrokenConstraintError, Problem, State
from emkit.protocols import supports

# Costs are in multiplications.
_PYTHON = 2.5e6  # That of a pass and a jump, for any number of runs.
_ENOUGH = 8 * _PYTHON  # A pass beside which that no longer matters.
_SPARE = _PYTHON / 8  # What it is quicker to waste in each pass than to build a smaller model.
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

    def pooled(self, data_sets: Sequence[Any]) -> Pool | None:
        """The rows of all the data sets together, or None if the runs of a stacked model cannot each take their own."""


class Pool(NamedTuple):
    rows: Any
    weights: Array
    """Data sets x rows. A row has no weight in a data set that lacks it."""
    growth: float
    """How many times the work of a run on its own data it takes to run over the pool."""


class Images(NamedTuple):
    objectives: list[float]
    """At each point, or NaN if a step failed there."""
    ends: Array
    """Where the M-step leads."""
    states: Sequence[State | None]
    """Those that have been kept."""


def _work(problem: Problem) -> float:
    model = problem.model
    of_rows = model.work_per_pass(problem.data) if isinstance(model, PartitionedModel) else 0.0
    return of_rows + 100 * problem.space.n_entries + 1


class EMMap:
    """One point after another, which any model can do. The problems differ only in their data."""

    most_runs = _MOST_IN_TURN
    is_stacked = False

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = problems
        self.space = problems[0].space
        self.last_error: Exception | None = None
        self.work = _work(problems[0])
        self.width = int(min(max(_ENOUGH / self.work, 1), self.most_runs))
        """How many runs of a problem it pays to take together."""

    def __call__(self, points: Array, problems: Sequence[Problem], jumped: Sequence[bool]) -> Images:
        """A pass and an M-step at each point, for its problem. The model need not allow one that a jump has led to."""
        states: list[State | None] = [None] * len(points)
        images = Images([math.nan] * len(points), np.full(points.shape, np.nan), states)
        for i, (point, problem) in enumerate(zip(points, problems, strict=True)):
            params = self.space.unflatten(point)
            try:
                state = problem.attempt(params) if jumped[i] else problem.evaluate(params)
                if state is not None and math.isfinite(state.objective):
                    images.ends[i] = self.space.flatten(problem.update(state))
                    images.objectives[i] = state.objective
                    states[i] = state if problem.model.trusted else None  # Another may write to the statistics.
            except (BrokenConstraintError, ArithmeticError, LinAlgError) as error:
                self.last_error = self.last_error if jumped[i] else error
        return images

    def metric(self, points: Sequence[Array], changes: Array) -> Callable[[Array], Array]:
        """For changes near these points, with the runs first and the entries last. `changes` has some recent ones."""
        metrics = [self.problems[0].metric(self.space.unflatten(point)) for point in points]

        def of_run(metric: Callable[[Array], Array], own: Array) -> Array | list[Array]:
            return metric(own) if own.ndim == 1 else [metric(change) for change in own]

        return lambda changes: np.array(list(map(of_run, metrics, changes, strict=True)))

    def landing(self, points: Array, jumps: Array) -> Array:
        return points + jumps

    def from_partitions(self, problem: Problem, partitions: Sequence[Array]) -> list[Array]:
        model = problem.model
        assert isinstance(model, PartitionedModel)
        problem.n_passes += len(partitions)
        return [self.space.flatten(model.from_partition(problem.data, labels)) for labels in partitions]


class StackedModels:
    """They take a while to build, so there are few sizes, and the last run repeats to fill one."""

    def __init__(self, model: Stackable, work: float) -> None:
        self.has_prior = model.has_prior
        self.of_size: Callable[[int], Any] = cache(model.stacked)
        self._most_spare = _SPARE / work
        self._sizes: list[int] = []

    def size_for(self, n_runs: int) -> int:
        for size in self._sizes:
            if n_runs <= size <= n_runs + self._most_spare:
                return size
        size = n_runs + -n_runs % (1 << max((n_runs - 1).bit_length() - 2, 1))
        self._sizes = sorted({*self._sizes, size})
        return size


def _filled_up[Line](lines: Sequence[Line], size: int) -> list[Line]:
    return [*lines, *[lines[-1]] * (size - len(lines))]


class Stacked(EMMap):
    """All the points in one E-step and one M-step, of a model whose components are those of all the runs."""

    most_runs = _MOST_STACKED
    is_stacked = True

    def __init__(self, problems: Sequence[Problem], models: StackedModels, pool: Pool | None = None) -> None:
        super().__init__(problems)
        self._models = models
        self._pool = pool
        self._places = {problem: place for place, problem in enumerate(problems)}
        self._latest: tuple[Sequence[Problem], Any] = (), None
        limits = np.array([constraint.limits for constraint in self.space.constraints.values()])
        sizes = [span.stop - span.start for span in self.space.slices.values()]
        self._lower, self._upper = limits.T.repeat(sizes, axis=1)
        self._per_unit: Array | None = None

    def _params(self, model: PartitionedModel, points: Array) -> Params:
        spans = self.space.slices
        return {name: points[:, spans[name]].copy().reshape(c.shape) for name, c in model.parameters.items()}

    def _points(self, params: Params, n_runs: int) -> Array:
        return np.concatenate([params[name].reshape(n_runs, -1) for name in self.space.constraints], axis=1)

    def _data(self, problems: Sequence[Problem], size: int) -> Any:
        if self._pool is None:
            return problems[0].data
        if (problems := _filled_up(problems, size)) != self._latest[0]:
            weights = self._pool.weights[[self._places[problem] for problem in problems]]
            self._latest = problems, self._pool.rows.weighted(weights.T)
        return self._latest[1]

    def __call__(self, points: Array, problems: Sequence[Problem], jumped: Sequence[bool]) -> Images:
        images = None
        if len(points) > 1:
            with suppress(ArithmeticError, LinAlgError), np.errstate(all="ignore"):  # In turn, only one run fails.
                images = self._images(points, problems, jumped)
        if images is None:
            return super().__call__(points, problems, jumped)
        if not math.isfinite(sum(images.objectives)):  # Alone, a model may have slower and safer arithmetic.
            for i in np.flatnonzero(~(np.isfinite(images.objectives) | jumped)).tolist():
                (images.objectives[i],), images.ends[i], _ = super().__call__(points[i : i + 1], [problems[i]], [False])
        return images

    def _images(self, points: Array, problems: Sequence[Problem], jumped: Sequence[bool]) -> Images:
        n_runs = len(points)
        size = self._models.size_for(n_runs)
        model = self._models.of_size(size)
        params = self._params(model, points if size == n_runs else points.take(_positions(size), axis=0, mode="clip"))
        stats, objectives = model.e_step(params, self._data(problems, size))
        ends = self._points(model.m_step(params, stats), size)[:n_runs]
        objectives = objectives[:n_runs] + 0 * np.add.reduce(ends, axis=1)  # NaN if the M-step failed.
        if any(jumped):  # One that empties a component, which never comes back, has left what the model allows.
            objectives[np.logical_or.reduce((ends == self._lower) & (points != ends), axis=1) & jumped] = np.nan
        if self._models.has_prior:
            objectives += [problems[0].model.log_prior(self.space.unflatten(point)) for point in points]
        for problem in problems:
            problem.n_passes += 1
        return Images(objectives.tolist(), ends, [None] * n_runs)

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

    def from_partitions(self, problem: Problem, partitions: Sequence[Array]) -> list[Array]:
        if len(partitions) < 2:
            return super().from_partitions(problem, partitions)
        size = self._models.size_for(len(partitions))
        problem.n_passes += len(partitions)
        params = self._models.of_size(size).from_partition(problem.data, np.array(_filled_up(partitions, size)).T)
        return list(self._points(params, size)[: len(partitions)])


_positions = cache(np.arange)


def em_maps(problems: Iterable[Problem], runs_each: int) -> Iterator[EMMap]:
    """For problems that differ only in their data: the quickest maps, each for as many of them as it pays to pool.

    Each problem is expected to have about `runs_each` runs at a time. They are drawn from `problems` only as needed.
    """
    problems = iter(problems)
    firsts = list(islice(problems, 2))
    first = firsts[0]
    model = first.model
    work = _work(first)
    if supports(model, Stackable) and not first.full_data and 2 * work <= _ENOUGH:
        models = StackedModels(model, work)
        if models.of_size(models.size_for(16 if 10 * work < _SPARE else min(int(_ENOUGH / work), 6))) is not None:
            pair = model.pooled([problem.data for problem in firsts]) if len(firsts) > 1 else None
            size = 1 if pair is None else _pool_size(work * runs_each, pair.growth - 1, 2 * _MOST_STACKED // runs_each)
            for group in batched(chain(firsts, problems), size, strict=False):
                pool = model.pooled([problem.data for problem in group]) if len(group) > 1 else None
                yield from [Stacked(group, models, pool)] if pool else (Stacked([own], models) for own in group)
            return
    for problem in chain(firsts, problems):
        yield EMMap([problem])


def _pool_size(work: float, growth: float, most: int) -> int:
    """A further problem shares the Python of a pass, but adds `growth` times their own work to that of the others."""
    return int(max(min(math.sqrt(_PYTHON / (work * max(growth, 1e-3))), _ENOUGH / work, most), 1))


def em_map(problem: Problem) -> EMMap:
    return next(em_maps([problem], 1))
