"""The linear-Gaussian state-space model, for any layout of its parameters."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.data.batches import add, add_in_order, batch_size
from emkit.engine import Model, Problem, Result, SearchBudget, Settings, State, begin, finish
from emkit.fitting import ReadyMade
from emkit.inference.local_likelihood import MOST_PARAMETERS
from emkit.models.components import sequences
from emkit.models.state_space.constraints import Covariance, reachable
from emkit.models.state_space.first_state import FirstState, NotStationaryError
from emkit.models.state_space.forms.form import Form
from emkit.models.state_space.maximization import ascent, m_step
from emkit.models.state_space.maximization.information import Information
from emkit.models.state_space.maximization.search import Search
from emkit.models.state_space.maximization.starts import Sketch, Starts
from emkit.models.state_space.recursions import residuals, simulation, smoothing
from emkit.models.state_space.recursions.passes import Series
from emkit.models.state_space.recursions.smoothing import Sums
from emkit.models.state_space.system import Layout, System
from emkit.parameters import Coordinates, Metric, Space

_EXACT = 1e11  # A cell's precision given all others, times the variance of its series' changes.
_FEWEST_MEMORIES = 5  # How many times a stationary state must have time to forget where it was.
_MOST_SMOOTHED = 20_000_000  # Entries of covariances.


@dataclass(frozen=True)
class Statistics:
    """The sums, and where they were taken."""

    sums: Sums
    system: System
    params: Params

    def __add__(self, other: Statistics) -> Statistics:
        return replace(self, sums=add(self.sums, other.sums))

    @cached_property
    def information(self) -> Information:
        return Information.complete(self.system, self.sums)


class LinearGaussian(Model, ReadyMade):
    trusted = True
    exact_m_step = False
    precision = 1e-7
    remedy = "Remove any series that follows from others, use fewer states, or fix the noise at a positive variance."

    def __init__(self, form: Form, names: list[str], spreads: Array, n_jobs: int | None) -> None:
        """`spreads` are typical changes in the series that have these `names`."""
        self.form = form
        self.names = names
        self.spreads = spreads
        self.n_jobs = n_jobs
        self.parameters = form.parameters
        self.space = Space(form.parameters)
        self.first = form.first
        self.layout = form.layout()
        if len(self.first.diffuse):
            self.layout = Layout(self.first.with_diffuse(self.layout.held, spreads), form.places, self.space)
        free = self.layout.free
        correlated = np.tril(free.disturbance | (self.layout.held.disturbance != 0), -1)
        self.with_states = bool(free.loadings.any() or free.transition.any() or correlated.any())
        """Whether the E-step must smooth the states, and not only the disturbances."""
        self.has_ascent = self.space.size <= MOST_PARAMETERS
        p, m = free.loadings.shape
        self.work_per_row = 10 * (m + 4) ** 2 * (p + 2 + (m if self.with_states else 0) / 2)

    def with_diffuse(self, states: Array, params: Params) -> Self:
        """The same model at these parameters, for sequences in which nothing is known of where some states begin."""
        other = copy.copy(self)
        diffuse = np.union1d(self.first.diffuse, states)
        other.first = FirstState(diffuse, np.setdiff1d(self.first.stationary, diffuse))
        constants = other.first.with_diffuse(self.layout.system(params), self.spreads)
        other.layout = Layout(constants, {}, self.space)
        return other

    def system(self, params: Params) -> System:
        return self.first.with_stationary(self.layout.system(params))

    def is_valid(self, params: Params) -> bool:
        try:
            self.system(params)
        except NotStationaryError:
            return False
        return True

    def n_observations(self, data: Rows) -> float:
        return data.n

    def n_informative(self, problem: Problem) -> float:
        return problem.total(_n_informative)

    # EM.

    def e_step(self, params: Params, data: Rows) -> tuple[Statistics | None, float]:
        """The log-likelihood is minus infinity if the parameters make no model, or leave a cell with no variance."""
        try:
            with np.errstate(all="ignore"):
                system = self.system(params)
                batches = sequences.batches(data, batch_size(len(data), len(self.names), self.work_per_row))
                sums, log_likelihood = add_in_order(partial(self._sums, system), batches, self.n_jobs)
        except NotStationaryError, np.linalg.LinAlgError:
            return None, -math.inf
        if not math.isfinite(log_likelihood):
            return None, -math.inf
        return Statistics(sums, system, params), log_likelihood

    def _sums(self, system: System, batch: Rows, _: slice) -> tuple[Sums, float]:
        series = Series.of(batch)
        sums, log_likelihoods = smoothing.expected_sums(system, self.first, series, self.with_states)
        return sums, float((log_likelihoods * series.weights).sum())

    def m_step(self, params: Params, stats: Statistics) -> Params:
        return self.layout.params(m_step.updated(stats.system, self.layout.free, stats.information))

    def n_coupled(self) -> int:
        """The most entries that the M-step solves for together, as it does where matrices are partly fixed."""
        free = self.layout.free
        correlated = reachable(free.disturbance | (self.layout.held.disturbance != 0))
        counts = [free.dynamics.sum()] if m_step.are_coupled(correlated, free.dynamics) else []
        counts += [
            own.free.sum()
            for own in self.parameters.values()
            if isinstance(own, Covariance) and (own.free & ~own.factored).any()
        ]
        return int(max(counts, default=0))

    def shorten(self, previous: Params, params: Params) -> Params:
        return {name: (value + previous[name]) / 2 for name, value in params.items()}

    def gradient(self, params: Params, stats: Statistics) -> Params:
        """The score where the statistics were taken. Elsewhere it is that of Q to first order."""
        layout = self.layout
        if params is stats.params:
            return layout.gradient(stats.sums.score)
        change = self.space.flatten(params) - self.space.flatten(stats.params)
        fall = stats.information.times(layout.placed(change))
        return layout.gradient(System(*map(np.subtract, stats.sums.score, fall, strict=True)))

    def complete_information(self, stats: Statistics, coordinates: Coordinates) -> Array:
        return stats.information.along(self.layout, coordinates)

    def ascended(self, problem: Problem, state: State) -> State | None:
        return ascent.ascended(self.layout, problem, state) if self.has_ascent else None

    def step_metric(self, params: Params) -> Metric:
        return {"offsets": self.spreads.__rtruediv__}

    # The search, and what is made of its result.

    def _starts(self, data: Rows, rng: np.random.Generator) -> Starts:
        return Starts(self.layout, Sketch.of(data, self.spreads), rng)

    def initial(self, data: Rows, rng: np.random.Generator) -> Params:
        return self._starts(data, rng).typical()

    def search(
        self, problem: Problem, settings: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
    ) -> Result:
        if given.keys() == self.parameters.keys():
            return finish(begin(problem, self.space.impose(given)), settings)
        starts = self._starts(problem.data, rng)
        # With one series and only its variances to find, the typical start lies between the others and adds nothing.
        is_between = budget.n_init is None and starts.sources and len(self.names) == 1 and not self.with_states
        firsts = filter(None, [budget.earlier, None if is_between else starts.typical()])
        proposals = (self.space.impose(start | given) for start in chain(firsts, starts))
        search = Search(problem, settings, self.layout if settings.accelerate and self.has_ascent else None)
        return search.best_of(proposals, budget, starts.n_needed - bool(is_between), self.work_per_row * problem.n_rows)

    def collapse(self, params: Params, stats: Statistics, data: Rows) -> str | None:
        is_exact = Information.approximate(stats.sums).noise * self.spreads**2 > _EXACT
        if not (is_exact & (self.layout.held.noise == 0)).any():
            return None
        return f"The model fits {self.names[is_exact.argmax()]} without error, so the likelihood has no maximum."

    def arranged(self, problem: Problem, result: Result, reorder: bool) -> Result:
        """Each state has the sign that makes its first loading positive."""
        params = result.state.params
        loadings = self.layout.system(params).loadings
        leading = loadings[(loadings != 0).argmax(axis=0), np.arange(loadings.shape[1])]
        signed = self._with_signs(params, leading) if reorder else params
        return result if signed is params else replace(result, state=problem.evaluate(signed))

    def align(self, params: Params, reference: Params) -> Params:
        own, other = (self.layout.system(each).loadings / self.spreads[:, None] for each in (params, reference))
        return self._with_signs(params, np.vecdot(own.T, other.T))

    def _with_signs(self, params: Params, signs: Array) -> Params:
        """With each state that has a negative sign reversed, if that leaves the fixed entries as they are."""
        held = self.layout.held
        links = (held.transition != 0) | (held.disturbance != 0)
        for tied in reachable(links | links.T)[signs < 0]:
            if all(map(np.array_equal, _reversed(held, tied), held, strict=True)):
                params = self.layout.params(_reversed(self.layout.system(params), tied))
        return params

    def cautions(self, problem: Problem, state: State) -> Iterator[str]:
        system = self.system(state.params)
        block = np.ix_(self.first.stationary, self.first.stationary)
        roots = np.abs(np.linalg.eigvals(system.transition[block]))
        if self.layout.free.transition[block].any() and problem.n * (1 - roots.max()) < _FEWEST_MEMORIES:
            yield (
                f"The transition has a root of {roots.max():.6g}, which these data cannot tell from 1, so its errors "
                "and the pull of forecasts to a mean are doubtful. Use random walks, or model the series' changes."
            )
        if (
            len(diffuse := self.first.diffuse)
            and smoothing.are_undetermined(system, diffuse, Series.of(problem.data)).all()
        ):
            yield (
                "The data cannot tell some of the states apart, as when one season is never observed. Those states "
                "are NaN, and so is any forecast or gap that depends on them."
            )
        yield from residuals.cautions(system, self.first.diffuse, problem.data, self.names)

    # Sequences are the independent units.

    def blocks(self, data: Rows, n_rows: int) -> Iterator[tuple[Rows, Array]]:
        for batch, _ in sequences.batches(data, n_rows):
            yield batch, Series.of(batch).weights

    def row_log_likelihoods(self, params: Params, data: Rows) -> Array:
        return smoothing.expected_sums(self.system(params), self.first, Series.of(data), False)[1]

    def n_units(self, data: Rows) -> float:
        weights = Series.of(data).weights
        return float(weights.sum() if data.frequencies else np.count_nonzero(weights))

    require_units = staticmethod(sequences.require_units)

    def resample(self, data: Rows, rng: np.random.Generator) -> Rows:
        self.require_units(n_units := self.n_units(data), 10)
        weights = Series.of(data).weights
        chances = weights if data.frequencies else np.sign(weights)
        times = rng.multinomial(round(n_units), chances / chances.sum()) * (1.0 if data.frequencies else weights)
        return data.weighted(times[sequences.numbers(data)], frequencies=data.frequencies)

    def head(self, data: Rows) -> Rows:
        """The first sequence, or as much of it as is quick to smooth."""
        return data[: min(Series.of(data).bounds[1], _MOST_SMOOTHED // len(self.form.state_names) ** 2)]

    def first_states(self, params: Params, data: Rows) -> Array:
        """Of each sequence, given its rows."""
        series = Series.of(data)
        return smoothing.smoothed_means(self.system(params), self.first, series)[series.bounds[:-1]]

    def simulate(self, params: Params, data: Rows, rng: np.random.Generator) -> Rows:
        like = sequences.repeated(data)
        values, _ = simulation.drawn(self.system(params), self.first, like, self.first_states(params, like), rng)
        return like.with_cells(np.where(np.isnan(like.values), np.nan, values))


def _n_informative(data: Rows) -> float:
    return float(data.weight_of_each @ data.informative) if np.isnan(data.values[:, 0]).any() else data.n


def _reversed(system: System, states: Array) -> System:
    """The same model with some states negated."""
    signs = np.where(states, -1, 1)
    of_regressors = np.append(signs, np.ones(system.observation.shape[1] - len(signs)))
    return System(
        system.observation * of_regressors + 0.0,
        system.noise,
        signs[:, None] * system.dynamics * of_regressors + 0.0,
        signs[:, None] * system.disturbance * signs + 0.0,
        signs * system.first_mean + 0.0,
        signs[:, None] * system.first_covariance * signs + 0.0,
    )
