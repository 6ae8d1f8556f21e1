"""What a model asks of its transitions, and what all kinds share: their tables of probabilities."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.families.categories import floored_counts, released_table
from emkit.models.components import sequences
from emkit.models.components.base import LatentDistribution
from emkit.models.hmm.transitions.chain import Chain, PathCounts, best_by_swaps, stationary
from emkit.parameters import Constraint, Escape, Metric, Simplex


class ChainStats(NamedTuple):
    """The expected count of each state, the family's statistics, and the expected first states and transitions."""

    counts: Array
    components: Any
    firsts: Array
    moves: Array
    of_transitions: Any = None
    """Whatever else their M-step needs."""


def held[Own: Constraint](constraint: Own, fixed: Array) -> Own:
    """With the entries that are not NaN fixed, if there are any."""
    return constraint if np.isnan(fixed).all() else constraint.holding(fixed)


class Transitions(LatentDistribution, ABC):
    """Sequences start from `initial`, unless they are `stationary`. A prior adds `pseudocount` to every count.

    `allowed[i, j]` is whether state i may be left for state j. The parameters all have the states along their first
    axis and any second. For several runs at once, `runs` has their number, which is then an axis in front.
    """

    stationary = False
    homogeneous = False
    """Whether all steps have one matrix, and the next state depends on the present one alone."""
    runs: tuple[int, ...] = ()
    description = ""
    """For the title of a summary."""

    def __init__(self, allowed: Array, pseudocount: float, own: Mapping[str, Constraint]) -> None:
        self.n_states = k = len(allowed)
        self.allowed = allowed & ~np.eye(k, dtype=bool)
        self.pseudocount = pseudocount
        self.has_prior = bool(pseudocount)
        self.work_per_row = k * (100 + 4 * k)
        self.parameters = {**({} if self.stationary else {"initial": Simplex((*self.runs, k))}), **own}

    def hold(self, constraints: Mapping[str, Constraint]) -> None:
        super().hold(constraints)
        self.tables = {name: own for name, own in self.parameters.items() if isinstance(own, Simplex)}

    @abstractmethod
    def chain(self, params: Params, rows: Rows) -> Chain:
        """The probabilities that these rows' likelihood is made of."""

    def chain_to_come(self, params: Params, rows: Rows) -> Chain:
        """The same for rows of which nothing has been seen yet."""
        return self.chain(params, rows)

    @abstractmethod
    def typical(self, params: Params) -> Array:
        """One transition matrix to stand for all."""

    def standardised(self, params: Params) -> Params:
        """A given start in the form that the constraints hold, if it has others that mean the same."""
        return params

    def initial(self, params: Params) -> Array:
        return np.ascontiguousarray(params["initial"])

    def long_run(self, params: Params) -> Array:
        """The share of the time that each state takes."""
        return stationary(self.typical(params))

    def expected_stays(self, params: Params) -> Array:
        with np.errstate(divide="ignore"):
            return 1 / np.sum(self.typical(params) * (1 - np.eye(self.n_states)), axis=1)

    def duration_probabilities(self, params: Params, longest: int) -> Array:
        """States x lengths from 1."""
        ends = self._chances_of_ending(params)[:, None]
        return ends * (1 - ends) ** np.arange(longest)

    def _chances_of_ending(self, params: Params) -> Array:
        return 1 / self.expected_stays(params)

    def profile(self, params: Params) -> list[tuple[str, Array]]:
        """Lines for the table of the states."""
        return [("long-run share", self.long_run(params)), ("expected stay", self.expected_stays(params))]

    def entry_label(self, name: str, index: tuple[int, ...], states: list[str]) -> str | None:
        """None for an entry that means nothing."""
        return " to ".join(states[i] for i in index)

    def stacked(self, n_runs: int) -> Transitions | None:
        return None

    @property
    def absorbing(self) -> Array:
        """Whether each state is never left."""
        return ~self.allowed.any(axis=1)

    @property
    def are_all_moves_free(self) -> bool:
        return bool(self.allowed.sum() == self.allowed.size - self.n_states)

    @property
    def all_free(self) -> bool:
        """Whether nothing tells the states apart, or says where in a sequence they may be."""
        return self.are_all_moves_free and (self.stationary or self.parameters["initial"].fixed is None)

    @property
    def forgets(self) -> bool:
        """Whether a stretch from within a sequence is much like a sequence of its own."""
        return self.all_free

    def _one_step(self) -> Array:
        """Whether each state can follow each other in the next row."""
        return self.allowed | np.eye(self.n_states, dtype=bool)

    def markov_tables(self) -> dict[str, Simplex]:
        """The constraints on a homogeneous chain with the same possible paths."""
        moves = held(Simplex(self.allowed.shape), np.where(self._one_step(), np.nan, 0))
        return {"initial": self.tables["initial"], "transition": moves}

    def loosest(self) -> Chain:
        """A homogeneous chain with no zeros but those that are fixed."""
        tables = {name: c.impose(np.ones(c.shape)) for name, c in self.markov_tables().items()}
        return Chain(tables["initial"], tables["transition"])

    @property
    def exactly_entered(self) -> Array:
        """Whether each is a state that is never left, and whose entry has a row at its exact time."""
        return np.zeros(self.n_states, bool)

    def absorbed(self, rows: Rows) -> Array:
        """Whether each row is such an entry. Its label says so."""
        return np.zeros(len(rows), bool) if rows.labels is None else np.r_[self.exactly_entered, False][rows.labels]

    def statistics(self, params: Params, rows: Rows, chain: Chain, counts: PathCounts) -> Any:
        """For `ChainStats.of_transitions`. They add up over batches of sequences."""
        return None

    def _counts(self, firsts: Array, moves: Array) -> Params:
        return {name: firsts if name == "initial" else moves for name in self.tables}

    def _with_prior(self, counts: Array, table: Array) -> Array:
        """A zero stays a zero."""
        return floored_counts(counts, self.pseudocount) * (table > 0)

    def maximize(self, params: Params, stats: ChainStats) -> Params:
        return {
            name: self.tables[name].maximize(self._with_prior(counts, params[name]), params[name])
            for name, counts in self._counts(stats.firsts, stats.moves).items()
        }

    def gradient(self, params: Params, stats: ChainStats) -> Params:
        counts = self._counts(stats.firsts, stats.moves)
        return {name: own / np.maximum(params[name], 1e-300) for name, own in counts.items()}

    def escapes(self, stats: ChainStats) -> Iterator[Escape]:
        return iter(())

    def unused(self, stats: ChainStats) -> Array:
        """Whether each state has moves to estimate, and no step that follows it."""
        return (stats.moves.sum(axis=1) < 1e-3) & ~self.absorbing

    def log_prior(self, params: Params) -> float:
        logs = (np.log(params[name][c.free] + 1e-300).sum() for name, c in self.tables.items())
        return float(self.pseudocount and self.pseudocount * sum(logs))

    def prior_gradient(self, params: Params) -> Params:
        return super().prior_gradient(params) | {
            name: self.pseudocount / (params[name] + 1e-300) for name in self.tables
        }

    def step_metric(self, params: Params) -> Metric:
        """A few first states weigh little beside all the steps."""
        return {"initial": (0.02 / self.parameters["initial"].scale(params["initial"])).__mul__}

    def from_partition(self, data: Rows, states: Array) -> Params:
        """A start from the transitions that a labelling shows, smoothed away from zero."""
        k = self.n_states
        by_run = [sequences.counted(data, own, k)[1] for own in np.atleast_2d(states.T)]
        moves = np.reshape(by_run, (*self.runs, k, k))
        moves = moves + (1 + 0.03 * moves.sum(axis=-1, keepdims=True)) / k
        counts = self._counts(np.ones((*self.runs, k)), moves)
        tables = {name: self.tables[name].maximize(own, own) for name, own in counts.items()}
        others = self._start(moves / moves.sum(axis=-1, keepdims=True))
        return tables | {name: self.parameters[name].impose(value) for name, value in others.items()}

    def _start(self, transition: Array) -> Params:
        """The parameters that are no tables, such that the chain is near a homogeneous one with this matrix."""
        return {}

    def arranged(self, labels: Array, data: Rows) -> Array:
        """A chain with fixed entries tells the states apart, so the parts of a partition are numbered to suit it."""
        if self.all_free:
            return labels
        k = self.n_states
        known = labels >= 0
        sizes = np.maximum(np.bincount(labels[known], minlength=k), 1)
        when = np.bincount(labels[known], sequences.positions(data)[known], k) / sizes
        firsts, moves = sequences.counted(data, labels, k)
        tables = self.markov_tables()

        def suitability(order: Array) -> float:
            # A partition has stray rows, so a move that is ruled out only counts against an order.
            counts = {"initial": firsts[order], "transition": moves[np.ix_(order, order)]}
            return sum(
                float(np.sum(counts[name] * np.log(table.maximize(counts[name], np.ones(table.shape)) + 1e-4)))
                for name, table in tables.items()
            )

        order = best_by_swaps(suitability, when.argsort())  # By time, as suits a chain from left to right.
        return np.where(known, order.argsort()[labels], -1)

    def released(self, params: Params, stats: ChainStats) -> Params:
        """New values for the tables in which a probability is stuck at zero."""
        tables = {
            name: released_table(self.tables[name], params[name], counts, 0.3 if name == "initial" else 1e-3)
            for name, counts in self._counts(stats.firsts, stats.moves).items()
        }
        return {name: table for name, table in tables.items() if table is not None}

    def permuted(self, params: Params, order: Array) -> Params:
        return {name: params[name][np.ix_(*[order] * min(params[name].ndim, 2))] for name in self.parameters}
