"""The states of a switching autoregression, given also the rows that its likelihood conditions on because of a gap.

A *stretch* of such rows begins after enough complete ones, and lasts until there are enough again. It is filtered with
a branch for each path through it. That gives each row a density for each history, given the rows before it, and the
recursions that look back take those densities as they are, as in Kim's smoother.

References
----------
Kim, C.-J. (1994). Dynamic linear models with Markov-switching. Journal of Econometrics, 60, 1-22.
"""

from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.families.autoregression import Lags
from emkit.kernels.chains.phases import NEVER
from emkit.models.components.sequences import positions
from emkit.models.hmm.model import HiddenMarkov
from emkit.models.hmm.recursions.base import Recursions
from emkit.models.hmm.recursions.branches import Branches, Branching
from emkit.models.hmm.recursions.general import GeneralRecursions
from emkit.models.hmm.transitions.chain import Chain

_MOST_BRANCHES = 512
_MOST_HISTORIES = 32
_LEAST_WEIGHT = 1e-150


class Belief(NamedTuple):
    """After some row."""

    phases: Array
    """Their log-probabilities."""
    branches: Branches | None = None
    """If the row is in a stretch."""


class Followed(NamedTuple):
    states: Array
    """Rows x states: the log-probabilities, given each row and those before it."""
    last: Belief
    densities: Array
    """Histories x the rows of the stretches."""


class Stretches(NamedTuple):
    """Each has an entry for every row."""

    within: Array
    begins: Array

    @classmethod
    def of(cls, lags: Lags, rows: Rows) -> Stretches:
        has_gap = np.isnan(rows.numbers).any(axis=1)
        at = np.arange(len(rows))
        firsts = at - positions(rows)
        last_gaps = np.r_[-1, np.maximum.accumulate(np.where(has_gap, at, -1))[:-1]]
        has_lags = (at - np.maximum(firsts, last_gaps + 1) >= lags.hold_back) & (at > firsts)
        had_lags = np.maximum.accumulate(np.where(has_lags, at, -1)) >= firsts
        return cls(had_lags & (has_gap | ~has_lags), has_lags & has_gap)


class Follower:
    """Filters the rows from the `first` on, which `chain` is for. The earlier ones are only their lags."""

    def __init__(
        self, model: HiddenMarkov, params: Params, chain: Chain, rows: Rows, memory: int, first: int = 0
    ) -> None:
        assert model.autoregression is not None
        self.family = model.autoregression
        self.params = params
        self.chain = chain
        self.rows = replace(rows, sequence_starts=positions(rows) == 0)
        self.memory = memory
        self.first = first
        self.stretches = Stretches.of(self.family.lags, rows)
        self._log_density = partial(model.log_densities, params)

    def log_density(self, rows: Rows) -> Array:
        """For each history. It is 0 in a stretch."""
        return self._log_density(rows).repeat(len(self.chain.initial) ** (self.memory - self.family.memory), axis=0)

    def followed(self, belief: Belief | None = None) -> Followed:
        within, begins = (own[self.first :] for own in self.stretches)
        cuts = np.flatnonzero((within != np.r_[~within[0], within[:-1]]) | begins)
        states = []
        densities = [np.empty((len(self.chain.initial) ** (self.memory + 1), 0))]
        for start, end in pairwise([*cuts, len(within)]):
            chain = self.chain.of_rows(slice(start, end))
            if within[start]:
                assert belief is not None
                found = self._through(chain, self.first + start, self.first + end, belief)
                belief = found.last
                states.append(found.states)
                densities.append(found.densities)
            else:
                rows = self.rows[self.first + start : self.first + end]
                recursions = GeneralRecursions(self.log_density, chain, rows, self.memory)
                filtered = recursions.filtered(None if belief is None else belief.phases)
                belief = Belief(filtered.last)
                states.append(filtered.states)
        assert belief is not None
        return Followed(np.concatenate(states), belief, np.hstack(densities))

    def _through(self, chain: Chain, start: int, end: int, belief: Belief) -> Followed:
        """One stretch, or what is left of one."""
        n_before = self.family.lags.hold_back
        rows = self.rows[start - n_before : end]
        branching = Branching(self.family, self.params, chain, self.memory, rows, n_before)
        lattice = branching.lattice
        branches = belief.branches
        if branches is None or self.stretches.begins[start]:
            branches = branching.first(np.exp(belief.phases), 1e-300)
        states = np.empty((end - start, lattice.k))
        densities = np.zeros((len(lattice.states), end - start))
        for t, row in enumerate(rows.numbers[n_before:]):
            branches = branches.merged() if len(branches.weights) > _MOST_BRANCHES else branches
            branches, logs = branching.stepped(branches, t, 0.0).given(row)
            histories = lattice.histories[branches.phases]
            if not np.isnan(row).all():
                densities[:, t] = _by_history(logs, branches.weights, histories, len(densities))
            logs += np.log(branches.weights)
            if rows.labels is not None and (label := rows.labels[n_before + t]) >= 0:
                logs[lattice.states[histories] != label] = NEVER
            weights = np.maximum(np.exp(logs - logs.max()), _LEAST_WEIGHT)
            branches = branches._replace(weights=weights / weights.sum())
            states[t] = np.bincount(lattice.states[histories], branches.weights, lattice.k)
        with np.errstate(divide="ignore"):
            phases = np.maximum(np.log(np.bincount(branches.phases, branches.weights, lattice.size)), NEVER)
            return Followed(np.log(states), Belief(phases, branches), densities)


def _by_history(log_densities: Array, weights: Array, histories: Array, n_histories: int) -> Array:
    """The logarithms of the densities' means over the branches of each. One with no branch gets the least."""
    best = np.full(n_histories, log_densities.min())
    np.maximum.at(best, histories, log_densities)
    masses = np.bincount(histories, weights, n_histories)
    sums = np.bincount(histories, weights * np.exp(log_densities - best[histories]), n_histories)
    return best + np.log(np.divide(sums, masses, out=np.ones(n_histories), where=masses > 0))


class _RecursionsWithGaps(GeneralRecursions):
    """For the states alone: its log-densities are not those of the likelihood."""

    def __init__(self, model: HiddenMarkov, params: Params, chain: Chain, rows: Rows) -> None:
        assert model.autoregression is not None
        # A row after a gap tells of the state in the gap, even in the intercept form. So the histories reach back.
        k = len(chain.initial)
        longest = min(model.autoregression.lags.order, _MOST_HISTORIES.bit_length() if chain.ages is None else 1)
        affordable = [memory for memory in range(longest + 1) if k ** (memory + 1) <= _MOST_HISTORIES]
        self._follower = partial(Follower, model, params, chain, rows)
        self._least_memory = model.memory
        self._far_back = self._follower(max([model.memory, *affordable]))
        super().__init__(self._far_back.log_density, chain, rows, self._far_back.memory)

    @cached_property
    def _in_stretches(self) -> tuple[Array, Array]:
        return np.flatnonzero(self._far_back.stretches.within), self._far_back.followed().densities

    def _log_densities(self, rows: Rows, place: slice) -> Array:
        densities = super()._log_densities(rows, place)
        at, own = self._in_stretches
        here = slice(*np.searchsorted(at, [place.start, place.start + len(rows)]))
        densities[:, at[here] - place.start] += own[:, here]
        return densities

    def filtered_states(self) -> Array:
        return self._follower(self._least_memory).followed().states


def given_every_row(model: HiddenMarkov, params: Params, recursions: Recursions) -> Recursions:
    """Recursions for the states, from those of the likelihood. They differ only for an autoregression with gaps."""
    rows = recursions.data
    if model.autoregression is None or rows.complete:
        return recursions
    within = Stretches.of(model.autoregression.lags, rows).within
    return (
        recursions
        if np.isnan(rows.numbers[within]).all()
        else _RecursionsWithGaps(model, params, recursions.chain, rows)
    )
