"""The phases of a chain, which are all that it remembers, and the ways between them. See `kernels.chains.phases`."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.kernels.chains import phases
from emkit.kernels.chains.phases import ENDS, GOES_ON, NEVER, SCALED
from emkit.models.hmm.recursions import histories
from emkit.models.hmm.transitions.chain import Chain, PathCounts

_NO_AGES = np.empty((2, 0))


class Steps(NamedTuple):
    """Some consecutive rows."""

    kinds: Array
    starts: Array
    likelihoods: Array
    """Histories x rows, relative to each row's best, in the arithmetic of the lattice."""
    weights: Array


class Forward(NamedTuple):
    messages: Array
    """The filtered phases before the first row, and after each."""
    predicted: Array
    masses: Array


class Lattice:
    """A history has the present state, and `memory` earlier ones. `rule` is the kind of arithmetic."""

    def __init__(self, chain: Chain, memory: int, rule: int) -> None:
        self.rule = rule
        self.k = k = len(chain.initial)
        self.states, self.following, beginnings = histories.numbered(k, memory)
        self.bounds = np.arange(len(self.states) + 1)
        ages = _NO_AGES
        if chain.ages is not None:
            self.bounds = np.cumsum([0, *(chain.ages[state].shape[1] for state in self.states)])
            ages = np.concatenate([chain.ages[state] for state in self.states], axis=1)
        self.size = int(self.bounds[-1])
        initial = np.zeros(self.size)
        initial[self.bounds[beginnings]] = chain.initial
        self.initial = self.of(initial)
        self.ages = self.of(ages)
        self.matrices = self.of(np.ascontiguousarray(chain.transition).reshape(k, k, -1))
        self._graph = self.states, self.following, self.bounds, self.ages, self.matrices

    def of(self, probabilities: Array) -> Array:
        """In the lattice's arithmetic."""
        if self.rule == SCALED:
            return probabilities
        with np.errstate(divide="ignore"):
            return np.maximum(np.log(probabilities), NEVER)

    @cached_property
    def histories(self) -> Array:
        """That of each phase."""
        return np.arange(len(self.states)).repeat(np.diff(self.bounds))

    def by_state(self, of_histories: Array) -> Array:
        """Sums along the first axis."""
        return np.add.reduce(of_histories.reshape(self.k, -1, *of_histories.shape[1:]), axis=1)

    def forward(self, steps: Steps, before: Array) -> Forward:
        n = len(steps.starts)
        found = Forward(np.empty((n + 1, self.size)), np.empty((n, len(self.states))), np.empty(n))
        found.messages[0] = before
        phases.forward(self.rule, *self._graph, *steps[:3], self.initial, *found)
        return found

    def backward(self, steps: Steps, found: Forward, future: Array, moves: Array, stays: Array) -> Array | None:
        """The weighted posterior, histories x rows, or None if it is not sure. The last three are updated."""
        posterior = np.empty(steps.likelihoods.shape)
        outputs = future, np.empty(self.size), posterior, moves, stays
        is_sure = phases.backward(self.rule, *self._graph, *steps, found.messages, found.masses, *outputs)
        return posterior if is_sure else None

    def trace_back(self, next_kinds: Array, next_starts: Array, messages: Array, lots: Array, after: int) -> Array:
        """The phase of each row."""
        path = np.empty(len(messages), np.int64)
        scratch = np.empty((2, self.size))
        phases.trace_back(after, *self._graph, next_kinds, next_starts, messages, lots, self.histories, path, *scratch)
        return path

    def counts(self, visits: Array, firsts: Array, moves: Array, stays: Array) -> PathCounts:
        """From those of the histories and phases."""
        by_age = None
        if stays.size:
            of_histories = np.split(stays, self.bounds[1:-1], axis=1)
            each = len(self.states) // self.k
            by_age = tuple(np.sum(of_histories[state * each : (state + 1) * each], axis=0) for state in range(self.k))
        return PathCounts(self.by_state(visits), self.by_state(firsts), moves, by_age)

    def successors(self, kind: int) -> tuple[Array, Array]:
        """Phases x ways: where a step may lead, and with what probability. The arithmetic must be SCALED."""
        own = self.histories
        states = self.states[own]
        targets = self.bounds[self.following[own]]
        chances = self.matrices[states, :, kind]
        if self.ages.size:
            same = self.following[own, states]
            older = self.bounds[same] + np.arange(self.size) - self.bounds[own] + 1
            targets = np.c_[targets, np.minimum(older, self.bounds[same + 1] - 1)]
            chances = np.c_[chances * self.ages[ENDS, :, None], self.ages[GOES_ON]]
        return targets, chances
