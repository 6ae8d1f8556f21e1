"""A Markov chain in continuous time, which is seen at any times. Over a time t its moves follow expm(Q t).

EM takes the whole path between two rows as hidden. Its statistics are the expected number of each move, and the
expected time in each state. Both come from the derivative of the matrix exponential.

References
----------
Jackson, C. H., Sharples, L. D., Thompson, S. G., Duffy, S. W. and Couto, E. (2003). Multistate Markov models for
disease progression with classification error. The Statistician, 52, 193-209.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emkit import limits
from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.data.formulas import Predictors
from emkit.families.regression.linear import Quadratic
from emkit.kernels.regression import weighted_grams
from emkit.models.hmm.transitions.base import ChainStats, Transitions
from emkit.models.hmm.transitions.chain import Chain, PathCounts, stationary
from emkit.models.hmm.transitions.covariates import COEFFICIENTS, MoveRegressions
from emkit.models.hmm.transitions.exponential import exponential, pulled_back
from emkit.parameters import Escape, Metric, Positive
from emkit.parameters.constraint import EDGE

RATES = "transition_rates"
_LEAST_MOVES = 1e-13  # In a typical interval: enough to show whether the likelihood wants more.


class Clock(NamedTuple):
    typical_interval: float
    """Between two rows."""
    exact_absorption: bool
    """Whether the time of a move to a state that is never left is known. It has a row, labelled with that state."""


class _Intervals(NamedTuple):
    """The different steps among some rows."""

    rows: Rows
    """One that ends each."""
    lengths: Array
    absorbed: Array
    kinds: Array
    """Which of them each of all the rows ends."""


class ContinuousTransitions(Transitions, ABC):
    clock: Clock
    description = "continuous time"

    @abstractmethod
    def _rates(self, params: Params, rows: Rows | None) -> Array:
        """From x to x rows, or x 1, with zeros on the diagonal. Without rows, they are the typical ones."""

    def _generators(self, params: Params, rows: Rows | None) -> Array:
        rates = self._rates(params, rows)
        return rates - np.eye(self.n_states)[..., None] * rates.sum(axis=1, keepdims=True)

    def generator(self, params: Params) -> Array:
        return self._generators(params, None)[..., 0]

    def typical(self, params: Params) -> Array:
        """Over one unit of time."""
        return exponential(self._generators(params, None))[..., 0]

    def long_run(self, params: Params) -> Array:
        return stationary(self._rates(params, None)[..., 0] * self.clock.typical_interval)

    def expected_stays(self, params: Params) -> Array:
        with np.errstate(divide="ignore"):
            return 1 / self._rates(params, None).sum(axis=(1, 2))

    def _chances_of_ending(self, params: Params) -> Array:
        return -np.expm1(-1 / self.expected_stays(params))

    def _one_step(self) -> Array:
        reached = super()._one_step()
        for _ in range(self.n_states.bit_length()):
            reached = reached @ reached
        return reached

    @property
    def exactly_entered(self) -> Array:
        return self.absorbing & self.clock.exact_absorption

    def _intervals(self, rows: Rows) -> _Intervals:
        if "intervals" not in rows.kept:
            assert rows.elapsed is not None
            absorbed = self.absorbed(rows)
            keys = np.ascontiguousarray(np.column_stack([rows.elapsed, absorbed, self._covariates(rows)]))
            _, at, kinds = np.unique(keys.view(f"V{8 * keys.shape[1]}").ravel(), return_index=True, return_inverse=True)
            limits.require_cells("The different intervals times the states squared", len(at) * self.allowed.size)
            rows.kept["intervals"] = _Intervals(rows[at], rows.elapsed[at], absorbed[at], kinds)
        return rows.kept["intervals"]

    def _covariates(self, rows: Rows) -> Array:
        return np.empty((len(rows), 0))

    def chain_to_come(self, params: Params, rows: Rows) -> Chain:
        intervals = self._intervals(rows)
        matrices = exponential(self._generators(params, intervals.rows) * intervals.lengths)
        return Chain(self.initial(params), matrices, intervals.kinds)

    def _endings(self, params: Params, intervals: _Intervals) -> Array:
        """Under exact absorption, what happens at the very end of each interval: the move, or else nothing."""
        last_moves = self._rates(params, intervals.rows) * self.absorbing[:, None]
        return np.where(intervals.absorbed, last_moves, np.diag(~self.absorbing)[..., None])

    def chain(self, params: Params, rows: Rows) -> Chain:
        """An interval that ends in an exact absorption has a density in the place of a probability."""
        chain = self.chain_to_come(params, rows)
        if not self.clock.exact_absorption:
            return chain
        matrices = np.einsum("ijn,jln->iln", chain.transition, self._endings(params, self._intervals(rows)))
        matrices[self.absorbing, self.absorbing] = 1
        return Chain(chain.initial, matrices, chain.kinds)

    def _moves_and_times(self, params: Params, rows: Rows, chain: Chain, counts: PathCounts) -> tuple[Array, Array]:
        """In the intervals of each kind: the expected moves (from x to), and the expected time in each state."""
        intervals = self._intervals(rows)
        slopes = counts.moves / np.maximum(chain.transition, 1e-300)
        slopes[self.absorbing] = 0
        in_probabilities = slopes
        if self.clock.exact_absorption:
            endings = self._endings(params, intervals)
            in_probabilities = np.einsum("iln,jln->ijn", slopes, endings)
        generators = self._generators(params, intervals.rows) * intervals.lengths
        probabilities, pulls = pulled_back(generators, in_probabilities)
        moves = generators * pulls
        if self.clock.exact_absorption:
            moves += endings * np.einsum("ijn,iln->jln", probabilities, slopes)
        return moves * self.allowed[..., None], pulls.diagonal().T * intervals.lengths

    def _rough_rates(self, transition: Array) -> Array:
        return transition / self.clock.typical_interval


class _Rates(Positive):
    """They are small or large beside one move in a typical `interval`."""

    def __init__(self, shape: tuple[int, ...], interval: float) -> None:
        super().__init__(shape)
        self.interval_length = interval

    def on_edge(self, value: Array) -> Array:
        return value * self.interval_length < EDGE

    def scale(self, value: Array) -> Array:
        moves = value * self.interval_length
        return np.maximum(np.sqrt(moves + EDGE), moves) / self.interval_length


class ConstantRates(ContinuousTransitions):
    def __init__(self, allowed: Array, pseudocount: float, clock: Clock) -> None:
        super().__init__(allowed, pseudocount, {})
        self.clock = clock
        rates = _Rates(allowed.shape, clock.typical_interval).holding(np.where(self.allowed, np.nan, 0))
        self.parameters = {**self.parameters, RATES: rates}
        self.work_per_row += 200 * self.n_states**3

    def _rates(self, params: Params, rows: Rows | None) -> Array:
        return (params[RATES] * self.allowed)[..., None]

    def entry_label(self, name: str, index: tuple[int, ...], states: list[str]) -> str | None:
        return super().entry_label(name, index, states) if name != RATES or self.allowed[index] else None

    def statistics(self, params: Params, rows: Rows, chain: Chain, counts: PathCounts) -> tuple[Array, Array]:
        moves, times = self._moves_and_times(params, rows, chain, counts)
        return moves.sum(axis=2), times.sum(axis=1, keepdims=True)

    def maximize(self, params: Params, stats: ChainStats) -> Params:
        moves, times = stats.of_transitions
        rates = np.maximum(moves / (times + 1e-300), _LEAST_MOVES / self.clock.typical_interval)
        rates = self.parameters[RATES].impose(np.where(times > 1e-250, rates, params[RATES]))
        return super().maximize(params, stats) | {RATES: rates}

    def gradient(self, params: Params, stats: ChainStats) -> Params:
        moves, times = stats.of_transitions
        return super().gradient(params, stats) | {RATES: moves / np.maximum(params[RATES], 1e-300) - times}

    def released(self, params: Params, stats: ChainStats) -> Params:
        moves, times = stats.of_transitions
        constraint = self.parameters[RATES]
        rates = params[RATES]
        growing = constraint.on_edge(rates) & constraint.free & (moves > 1.01 * rates * times)
        raised = {RATES: np.where(growing, 1e-3 / self.clock.typical_interval, rates)} if growing.any() else {}
        return super().released(params, stats) | raised

    def _start(self, transition: Array) -> Params:
        return {RATES: self._rough_rates(transition)}


class ProportionalRates(ContinuousTransitions, MoveRegressions):
    """The linear predictors are the logarithms of the rates, all through the interval that a row ends."""

    description = "continuous time with covariates"

    def __init__(self, allowed: Array, pseudocount: float, clock: Clock, predictors: Predictors, ridge: float) -> None:
        super().__init__(allowed, pseudocount, predictors, ridge)
        self.clock = clock
        self.work_per_row += 200 * self.n_states**3

    def _rates(self, params: Params, rows: Rows | None) -> Array:
        most = 40 - np.log(self.clock.typical_interval)  # The chain has long forgotten where it was.
        return np.exp(np.minimum(self._linear_predictors(params, rows), most)) * self.allowed[..., None]

    def _covariates(self, rows: Rows) -> Array:
        return self.predictors.of(rows)

    def statistics(self, params: Params, rows: Rows, chain: Chain, counts: PathCounts) -> Quadratic:
        """Each move has a Poisson regression, whose exposure is the time in the state that it leaves."""
        moves, times = self._moves_and_times(params, rows, chain, counts)
        distinct = self._intervals(rows).rows
        Z = self.predictors.of(distinct)
        expected = (self._rates(params, distinct) * times[:, None]).reshape(-1, len(Z))
        slope = (moves.reshape(expected.shape) - expected) @ Z
        return Quadratic({COEFFICIENTS: params[COEFFICIENTS]}, slope, weighted_grams(Z, expected), expected.sum(axis=1))

    def step_metric(self, params: Params) -> Metric:
        """Few rows feel a change in a rate that is slow beside their intervals."""
        shares = np.minimum(self._rates(params, None).ravel() * self.clock.typical_interval, 1)
        return super().step_metric(params) | self.linear.metric(np.sqrt(shares / self.n_states))

    def escapes(self, stats: ChainStats) -> Iterator[Escape]:
        neutral = self._with_intercepts(-np.log(self.clock.typical_interval) * self.allowed)[COEFFICIENTS]
        return self.linear.escapes(stats.of_transitions, neutral)

    def _start(self, transition: Array) -> Params:
        return self._with_intercepts(np.log(self._rough_rates(transition)))
