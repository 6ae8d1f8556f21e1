"""Where a hidden Markov model's states come from: the first state's distribution, and the transition matrix."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.families.categories import floored_counts, released_table
from emkit.models.components import sequences
from emkit.models.components.base import LatentDistribution
from emkit.models.hmm.chain import Chain, best_by_swaps, stationary, stationary_gradient, transition_under_stationarity
from emkit.parameters import Coordinates, Metric, Simplex


class ChainStats(NamedTuple):
    """The expected count of each state, the family's statistics, and the expected first states and transitions."""

    counts: Array
    components: Any
    firsts: Array
    moves: Array


class Transitions(LatentDistribution):
    """A homogeneous chain with a free `initial` distribution. A Dirichlet prior adds `pseudocount` to every count.

    For several runs at once, `runs` has their number, and the parameters have that axis in front.
    """

    parameters: Mapping[str, Simplex]
    stationary = False

    def __init__(self, n_states: int, pseudocount: float = 0.0, runs: tuple[int, ...] = ()) -> None:
        self.runs = runs
        self.n_states = n_states
        self.pseudocount = pseudocount
        self.has_prior = bool(pseudocount)
        self.work_per_row = n_states * (100 + 4 * n_states)
        first = {} if self.stationary else {"initial": Simplex((*runs, n_states))}
        self.parameters = first | {"transition": Simplex((*runs, n_states, n_states))}

    def stacked(self, n_runs: int) -> Transitions | None:
        return Transitions(self.n_states, self.pseudocount, (n_runs,))

    @property
    def all_free(self) -> bool:
        return all(constraint.fixed is None for constraint in self.parameters.values())

    def chain(self, params: Params) -> Chain:
        return Chain(np.ascontiguousarray(params["initial"]), np.ascontiguousarray(params["transition"]))

    def loosest(self) -> Chain:
        """With no zeros but those that are fixed."""
        return self.chain({name: c.impose(np.ones(c.shape)) for name, c in self.parameters.items()})

    def _counts(self, firsts: Array, moves: Array) -> Params:
        return {name: firsts if name == "initial" else moves for name in self.parameters}

    def _with_prior(self, counts: Array, table: Array) -> Array:
        """A zero stays a zero."""
        return floored_counts(counts, self.pseudocount) * (table > 0)

    def maximize(self, params: Params, stats: ChainStats) -> Params:
        return {
            name: self.parameters[name].maximize(self._with_prior(counts, params[name]), params[name])
            for name, counts in self._counts(stats.firsts, stats.moves).items()
        }

    def gradient(self, params: Params, stats: ChainStats) -> Params:
        counts = self._counts(stats.firsts, stats.moves)
        return {name: own / np.maximum(params[name], 1e-300) for name, own in counts.items()}

    def derivatives(self, params: Params, stats: ChainStats, coordinates: Coordinates) -> tuple[Array, Array]:
        """The score of each move, and minus the Hessian of the chain's part of Q.

        The scores are coordinates x from x to, and a last move comes from the start of a sequence.
        """
        chain = self.chain(params)
        changes = coordinates.pushforward(np.eye(coordinates.size))
        of_firsts, bending = self._initial_derivatives(chain, changes, stats.firsts)
        scores = np.concatenate([changes["transition"], of_firsts[:, None]], axis=1)
        scores /= np.maximum(np.r_[chain.transition, chain.initial[None]], 1e-300)
        weighted = scores * np.r_[stats.moves, stats.firsts[None]]
        return scores, np.tensordot(weighted, scores, ((1, 2), (1, 2))) - bending

    def _initial_derivatives(self, chain: Chain, changes: Params, firsts: Array) -> tuple[Array, Array | float]:
        """The change in the initial distribution along each coordinate, and what its bending adds to Q's Hessian."""
        return changes["initial"], 0.0

    def log_prior(self, params: Params) -> float:
        logs = (np.log(params[name][c.free] + 1e-300).sum() for name, c in self.parameters.items())
        return float(self.pseudocount and self.pseudocount * sum(logs))

    def prior_gradient(self, params: Params) -> Params:
        return {name: self.pseudocount / (params[name] + 1e-300) for name in self.parameters}

    def step_metric(self, params: Params) -> Metric:
        """A few first states weigh little beside all the steps."""
        return {"initial": (0.02 / self.parameters["initial"].scale(params["initial"])).__mul__}

    def from_partition(self, data: Rows, states: Array) -> Params:
        """A start from the transitions that a labelling shows, smoothed away from zero."""
        k = self.n_states
        by_run = [sequences.counted(data, own, k)[1] for own in np.atleast_2d(states.T)]
        moves = np.reshape(by_run, (*self.runs, k, k))
        counts = self._counts(np.ones((*self.runs, k)), moves + (1 + 0.03 * moves.sum(axis=-1, keepdims=True)) / k)
        return {name: self.parameters[name].maximize(own, own) for name, own in counts.items()}

    def arranged(self, labels: Array, data: Rows) -> Array:
        """A chain with fixed entries tells the states apart, so the parts of a partition are numbered to suit it."""
        if self.all_free:
            return labels
        k = self.n_states
        known = labels >= 0
        sizes = np.maximum(np.bincount(labels[known], minlength=k), 1)
        when = np.bincount(labels[known], sequences.positions(data)[known], k) / sizes
        firsts, moves = sequences.counted(data, labels, k)

        def suitability(order: Array) -> float:
            # A partition has stray rows, so a move that is ruled out only counts against an order.
            return sum(
                float(np.sum(own * np.log(self.parameters[name].maximize(own, np.ones(own.shape)) + 1e-4)))
                for name, own in self._counts(firsts[order], moves[np.ix_(order, order)]).items()
            )

        order = best_by_swaps(suitability, when.argsort())  # By time, as suits a chain from left to right.
        return np.where(known, order.argsort()[labels], -1)

    def released(self, params: Params, stats: ChainStats) -> Params:
        """New values for the tables in which a probability is stuck at zero."""
        tables = {
            name: released_table(self.parameters[name], params[name], counts, 0.3 if name == "initial" else 1e-3)
            for name, counts in self._counts(stats.firsts, stats.moves).items()
        }
        return {name: table for name, table in tables.items() if table is not None}

    def permuted(self, params: Params, order: Array) -> Params:
        return {name: params[name][np.ix_(*[order] * params[name].ndim)] for name in self.parameters}


class StationaryTransitions(Transitions):
    """Sequences start from the chain's stationary distribution, so `initial` is no parameter."""

    stationary = True
    exact_m_step = False

    def stacked(self, n_runs: int) -> None:
        """Its M-step is for one run."""

    def chain(self, params: Params) -> Chain:
        transition = np.ascontiguousarray(params["transition"])
        return Chain(stationary(transition), transition)

    def maximize(self, params: Params, stats: ChainStats) -> Params:
        previous = params["transition"]
        moves = self._with_prior(stats.moves, previous)
        constraint = self.parameters["transition"]
        return {"transition": transition_under_stationarity(constraint, moves, stats.firsts, previous)}

    def gradient(self, params: Params, stats: ChainStats) -> Params:
        of_moves = super().gradient(params, stats)["transition"]
        return {"transition": of_moves + stationary_gradient(params["transition"], stats.firsts)}

    def _initial_derivatives(self, chain: Chain, changes: Params, firsts: Array) -> tuple[Array, Array]:
        """A change dA in the transitions moves the stationary p by p dA Z, where Z is the fundamental matrix."""
        fundamental = np.linalg.pinv(np.eye(self.n_states) - chain.transition + chain.initial)
        moved = chain.initial @ changes["transition"] @ fundamental
        cross = moved @ (changes["transition"] @ (fundamental @ (firsts / np.maximum(chain.initial, 1e-300)))).T
        return moved, cross + cross.T

    def step_metric(self, params: Params) -> Metric:
        return {}
