"""A homogeneous Markov chain: one transition matrix for all steps."""

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.models.hmm.transitions.base import ChainStats, Transitions
from emkit.models.hmm.transitions.chain import Chain, stationary, stationary_gradient
from emkit.parameters import Coordinates, Metric, Simplex


class ConstantTransitions(Transitions):
    """Moves are ruled out by fixed zeros in `transition`, which can rule out a stay too."""

    homogeneous = True

    def __init__(self, n_states: int, pseudocount: float = 0.0, runs: tuple[int, ...] = ()) -> None:
        self.runs = runs
        allowed = np.ones((n_states, n_states), bool)
        super().__init__(allowed, pseudocount, {"transition": Simplex((*runs, n_states, n_states))})

    def stacked(self, n_runs: int) -> Transitions:
        return type(self)(self.n_states, self.pseudocount, (n_runs,))

    @property
    def are_all_moves_free(self) -> bool:
        return self.parameters["transition"].fixed is None

    def chain(self, params: Params, rows: Rows | None = None) -> Chain:
        return Chain(self.initial(params), self.typical(params))

    def typical(self, params: Params) -> Array:
        return np.ascontiguousarray(params["transition"])

    def markov_tables(self) -> dict[str, Simplex]:
        return self.tables

    def loosest(self) -> Chain:
        return self.chain({name: c.impose(np.ones(c.shape)) for name, c in self.parameters.items()})

    def unused(self, stats: ChainStats) -> Array:
        return super().unused(stats) & (self.parameters["transition"].free.sum(axis=1) > 1)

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


class StationaryTransitions(ConstantTransitions):
    """Sequences start from the chain's stationary distribution, so `initial` is no parameter."""

    stationary = True
    exact_m_step = False

    def initial(self, params: Params) -> Array:
        return stationary(params["transition"])

    def maximize(self, params: Params, stats: ChainStats) -> Params:
        """The first states speak of the transitions too. Their pull acts as extra counts, damped until Q rises."""
        previous = params["transition"]
        moves = self._with_prior(stats.moves, previous)

        def q(transition: Array, initial: Array) -> Array:
            of_moves = np.sum(moves * np.log(transition + 1e-300), axis=(-2, -1))
            return (of_moves + np.vecdot(stats.firsts, np.log(initial + 1e-300)))[..., None, None]

        initial = stationary(previous)
        height = q(previous, initial)
        pull = stationary_gradient(previous, initial, stats.firsts)
        pull -= pull.min(axis=-1, keepdims=True)
        damping = 0 * height
        for _ in range(20):
            candidate = self.tables["transition"].maximize(moves + previous * (pull + damping), previous)
            if not (falls := q(candidate, stationary(candidate)) < height - 1e-14 * np.abs(height)).any():
                break
            damping = np.where(falls, 4 * damping + stats.firsts.sum(axis=-1)[..., None, None], damping)
        return {"transition": np.where(falls, previous, candidate)}

    def gradient(self, params: Params, stats: ChainStats) -> Params:
        of_moves = super().gradient(params, stats)["transition"]
        return {"transition": of_moves + stationary_gradient(params["transition"], self.initial(params), stats.firsts)}

    def _initial_derivatives(self, chain: Chain, changes: Params, firsts: Array) -> tuple[Array, Array]:
        """A change dA in the transitions moves the stationary p by p dA Z, where Z is the fundamental matrix."""
        fundamental = np.linalg.pinv(np.eye(self.n_states) - chain.transition + chain.initial)
        moved = chain.initial @ changes["transition"] @ fundamental
        cross = moved @ (changes["transition"] @ (fundamental @ (firsts / np.maximum(chain.initial, 1e-300)))).T
        return moved, cross + cross.T

    def step_metric(self, params: Params) -> Metric:
        return {}
