"""A Markov chain's own arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, cycle, islice
from typing import NamedTuple, Self

import numpy as np

from emkit.arrays import Array

_MOST_SWAPS = 200


@dataclass(frozen=True)
class Chain:
    initial: Array
    transition: Array
    """From x to. With `kinds`, there is one for each kind of step, along a last axis."""
    kinds: Array | None = None
    """That of the step into each row."""
    ages: tuple[Array, ...] | None = None
    """For each state, two lines: the chances that a stay of each age ends, and that it goes on. The last age stands
    for all later ones. `transition` then says where a stay that ends is followed by the next."""

    def starting_from(self, initial: Array) -> Chain:
        return Chain(initial, self.transition, self.kinds, self.ages)

    def of_rows(self, place: slice) -> Self:
        """With only the kinds of step that these rows have."""
        if self.kinds is None:
            return self
        used, kinds = np.unique(self.kinds[place], return_inverse=True)
        return replace(self, transition=self.transition[..., used], kinds=kinds)

    def for_stays_up_to(self, longest: int) -> Self:
        return self if self.ages is None else replace(self, ages=tuple(own[:, : longest + 1] for own in self.ages))

    @cached_property
    def logs(self) -> tuple[Array, Array]:
        with np.errstate(divide="ignore"):
            return np.log(self.initial), np.log(self.transition)


class PathCounts(NamedTuple):
    """How often the hidden path is expected to be in each state, and to use each entry of a `Chain`."""

    visits: Array
    firsts: Array
    moves: Array
    ages: tuple[Array, ...] | None = None

    @classmethod
    def of_markov(cls, firsts: Array, moves: Array) -> Self:
        return cls(firsts + moves.sum(axis=-2), firsts, moves)

    def log_probability(self, chain: Chain) -> float:
        """The expected one of the path."""
        counts = self.firsts, self.moves, *(self.ages or ())
        chances = chain.initial, chain.transition, *(chain.ages or ())
        return float(sum(np.sum(n * np.log(p + 1e-300)) for n, p in zip(counts, chances, strict=True)))


def stationary(transition: Array) -> Array:
    """By the elimination of Grassmann, Taksar and Heyman, which never subtracts. Of several, it gives one."""
    k = transition.shape[-1]
    reduced = transition + 1e-100  # Every state can then be reached.
    for last in range(k - 1, 0, -1):
        reduced[..., :last, last] /= np.add.reduce(reduced[..., last, None, :last], axis=-1)
        reduced[..., :last, :last] += reduced[..., :last, last, None] * reduced[..., last, None, :last]
    distribution = np.ones(transition.shape[:-1])
    for j in range(1, k):
        distribution[..., j] = np.vecdot(distribution[..., :j], reduced[..., :j, j])
        distribution[..., : j + 1] /= np.add.reduce(distribution[..., : j + 1], axis=-1, keepdims=True)
    return distribution


def stationary_gradient(transition: Array, distribution: Array, firsts: Array) -> Array:
    """Of sum(firsts * log stationary) in the transition matrix, up to a constant in each row (Schweitzer)."""
    # The excess over the identity keeps it regular if the chain falls apart.
    fundamental = (1 + 1e-14) * np.eye(transition.shape[-1]) - transition + distribution[..., None, :]
    pulls = np.linalg.solve(fundamental, (firsts / np.maximum(distribution, 1e-300))[..., None])
    return distribution[..., None] * pulls.mT


def best_by_swaps(score: Callable[[Array], float], order: Array) -> Array:
    """An order of the states that no swap of two improves, or the best that a bounded search finds."""
    pairs = sorted(combinations(range(len(order)), 2), key=lambda pair: pair[1] - pair[0])
    best = score(order)
    failures = 0
    for a, b in islice(cycle(pairs), _MOST_SWAPS):
        swapped = order.copy()
        swapped[[a, b]] = order[[b, a]]
        if (reached := score(swapped)) > best + 1e-9 * abs(best):
            order = swapped
            best = reached
            failures = 0
        elif (failures := failures + 1) == len(pairs):
            break
    return order
