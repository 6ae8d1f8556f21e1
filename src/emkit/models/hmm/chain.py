"""A Markov chain's own arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, cycle, islice

import numpy as np

from emkit.arrays import Array
from emkit.parameters import Simplex

_MOST_SWAPS = 200


@dataclass(frozen=True)
class Chain:
    initial: Array
    transition: Array

    @cached_property
    def logs(self) -> tuple[Array, Array]:
        with np.errstate(divide="ignore"):
            return np.log(self.initial), np.log(self.transition)


def stationary(transition: Array) -> Array:
    """By the elimination of Grassmann, Taksar and Heyman, which never subtracts. Of several, it gives one."""
    k = len(transition)
    reduced = transition + 1e-100  # Every state can then be reached.
    for last in range(k - 1, 0, -1):
        reduced[:last, last] /= reduced[last, :last].sum()
        reduced[:last, :last] += np.outer(reduced[:last, last], reduced[last, :last])
    distribution = np.ones(k)
    for j in range(1, k):
        distribution[j] = distribution[:j] @ reduced[:j, j]
        distribution[: j + 1] /= distribution[: j + 1].sum()
    return distribution


def stationary_gradient(transition: Array, firsts: Array) -> Array:
    """Of sum(firsts * log stationary) in the transition matrix, up to a constant in each row (Schweitzer)."""
    distribution = stationary(transition)
    fundamental = np.eye(len(distribution)) - transition + distribution
    pulls = np.linalg.lstsq(fundamental, firsts / np.maximum(distribution, 1e-300), rcond=None)[0]
    return np.outer(distribution, pulls)


def transition_under_stationarity(constraint: Simplex, moves: Array, firsts: Array, transition: Array) -> Array:
    """The first states then speak of the transitions too. Their pull acts as extra counts, damped until Q rises."""

    def q(candidate: Array) -> float:
        return float(np.sum(moves * np.log(candidate + 1e-300)) + firsts @ np.log(stationary(candidate) + 1e-300))

    height = q(transition)
    damping = 0.0
    for _ in range(20):
        pull = stationary_gradient(transition, firsts)
        counts = moves + transition * (pull - pull.min(axis=1, keepdims=True) + damping)
        candidate = constraint.maximize(counts, transition)
        if (reached := q(candidate)) < height - 1e-14 * abs(height):
            damping = 4 * damping + firsts.sum()
            continue
        settled = np.abs(candidate - transition).max() < 1e-10
        transition = candidate
        height = reached
        if settled:
            break
    return transition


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
