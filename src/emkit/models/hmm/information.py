"""A hidden Markov model's observed information, by Louis' formula.

It is what the data would tell if the states were known, less the covariance of that score given the data.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data.batches import add
from emkit.data.rows import Rows
from emkit.families.expansions.base import Expansion
from emkit.kernels.chains.scores import carry_scores
from emkit.kernels.simd.tiles import aligned, padded
from emkit.kernels.simd.vectors import COLUMNS
from emkit.models.components.projection import Projection
from emkit.models.components.sequences import numbers, starts_of
from emkit.models.hmm.transitions.base import ChainStats
from emkit.models.hmm.transitions.constant import ConstantTransitions
from emkit.parameters import Coordinates
lazy from emkit.models.hmm.model import HiddenMarkov

_CELLS = 1 << 18


class _Stretch(NamedTuple):
    """Some consecutive steps."""

    place: slice
    rows: Rows
    posterior: Array
    """States x steps."""
    scores: Array
    """Of the emissions: states x standard coordinates x steps."""
    collected: Array
    means: Array
    """These two are from `carry_scores`."""


class ChainForms:
    """For a homogeneous chain. `expansion` is that of the emissions."""

    def __init__(self, model: HiddenMarkov, expansion: Expansion, coordinates: Coordinates, stats: ChainStats) -> None:
        assert isinstance(model.transitions, ConstantTransitions)
        self.model = model
        self.params = coordinates.origin
        self.expansion = expansion
        self.projection = projection = Projection(expansion, coordinates)
        self.k = k = model.n_components
        self.size = coordinates.size
        self.maps = np.zeros((k, expansion.size, padded(self.size)))
        """States x standard coordinates x all the model's."""
        self.maps[np.arange(k)[:, None], :, projection.positions] = projection.maps
        of_moves, self.of_chain = model.transitions.derivatives(self.params, stats, coordinates)
        self.of_moves = aligned(k, k + 1, padded(self.size))
        self.of_moves[..., : self.size] = of_moves.T
        n = stats.counts.sum()
        self.yardstick = projection.yardstick(stats.counts / n) + np.abs(self.of_chain.diagonal()) / n

    def _stretches(self, data: Rows, move_sums: Array) -> Iterator[_Stretch]:
        k = self.k
        width = padded(self.size)
        recursions = self.model.recursions(self.params, data.weighted(None))
        log_filtered = recursions.filtered().states
        posterior = recursions.smoothed()
        firsts = starts_of(data)
        past = aligned(k + 1, width)
        n_steps = max(_CELLS // (k * width), 128)
        for first in range(0, len(data), n_steps):
            place = slice(first, first + n_steps)
            rows = data[place]
            before = log_filtered[np.arange(first, first + len(rows)) - 1].T
            sources = _sources(before, recursions.chain.logs[1], firsts[place])
            scores = self.expansion.scores(rows)
            collected = scores.mT @ self.maps
            means = np.empty((len(rows), width))
            known = sources, posterior[place], np.ascontiguousarray(rows.weight_of_each), self.of_moves
            carry_scores(*known, collected, past, move_sums, means, aligned(2, k, COLUMNS))
            yield _Stretch(place, rows, posterior[place].T, scores, collected, means)

    def sums(self, data: Rows) -> Any:
        move_sums = aligned(*self.of_moves.shape)
        total = None
        for _, rows, posterior, scores, collected, _ in self._stretches(data, move_sums):
            term = self.expansion.sums(rows, posterior * rows.weight_of_each), scores @ collected
            total = term if total is None else add(total, term)
        return total, move_sums

    def information(self, sums: Any) -> Array:
        (of_complete, of_emissions), move_sums = sums
        covariance = np.tensordot(self.maps, of_emissions, ((0, 1), (0, 1)))
        covariance += np.tensordot(self.of_moves, move_sums, ((0, 1), (0, 1)))
        complete = self.projection.along_diagonal(self.expansion.curvature(of_complete)) + self.of_chain
        return complete - (covariance + covariance.T)[: self.size, : self.size] / 2

    def unit_scores(self, data: Rows) -> Array:
        """A sequence's score is the sum of its steps' expected scores."""
        sequences = numbers(data)
        scores = np.zeros((sequences[-1] + 1, self.size))
        for stretch in self._stretches(data, aligned(*self.of_moves.shape)):
            own, firsts = np.unique(sequences[stretch.place], return_index=True)
            scores[own] += np.add.reduceat(stretch.means[:, : self.size], firsts)
        return scores.T

    def score_products(self, power: int, data: Rows) -> Array:
        scores = self.unit_scores(data)
        return scores * data.weight_of_each[starts_of(data)] ** power @ scores.T


def _sources(log_before: Array, log_transition: Array, firsts: Array) -> Array:
    """Steps x states x where each may have been entered from, given the filtered states x steps before it."""
    k = len(log_transition)
    odds = np.maximum(np.ascontiguousarray(log_before)[:, None] + log_transition[..., None], -1e300)
    odds = np.exp(np.maximum(odds - odds.max(axis=0), -300))
    sources = np.empty((len(firsts), k, k + 1))
    np.multiply(odds, ~firsts / odds.sum(axis=0), out=sources[..., :k].T)
    sources[..., k] = firsts[:, None]
    return sources
