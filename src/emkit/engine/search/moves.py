"""Moves from a good fit to a partition that may lead to a better one.

A poor optimum usually spends two components on one cluster and one on two. So most moves free a
component, by merging it away, and use it again: to split another, or around a new seed.
"""

import math
from collections.abc import Sequence

import numpy as np

from emkit.arrays import Array
from emkit.engine.search.partitions import Cloud, Views

_MOST_KEPT = 50_000  # Cells of a posterior.


def _favouring_first(order: Array, rng: np.random.Generator) -> int:
    return int(order[int(len(order) * rng.random() ** 2)])


def _between(low: float, high: float, rng: np.random.Generator) -> float:
    """As `rng.uniform`, which takes five times as long."""
    return low + (high - low) * rng.random()


def _any_of(count: int, rng: np.random.Generator) -> int:
    return int(count * rng.random())


def _lowest(values: Array, count: int) -> Array:
    """Marks that many, and any that tie with them. They are rounded, so that the data's units break no tie."""
    rounded = values.astype(np.float32)
    last = min(max(count, 1), len(values)) - 1
    return rounded <= np.partition(rounded, last)[last]


class Moves:
    """The moves from one fit, given its joint log-densities (rows x components)."""

    def __init__(self, log_joint: Array, k: int, views: Sequence[Views], may_empty: bool = False) -> None:
        self.k = k
        self.views = views
        self.joint = np.maximum(log_joint.T, -1e30)  # They are ranked as float32.
        weights = views[0].standardised.weights
        best = self.joint.max(axis=0)
        odds = np.exp(np.maximum(self.joint - best, -40))
        posterior = odds / odds.sum(axis=0)
        self.worst_first = (best - best.max()).astype(np.float32).argsort(kind="stable")
        loss_without = -np.log(1 + 1e-9 - posterior[:k]) @ weights
        self.least_needed = np.argsort(loss_without.astype(np.float32), kind="stable")
        self.expendable = self.least_needed[loss_without[self.least_needed] > 0.5][:-1] if may_empty else np.empty(0)
        self.overlap = (posterior[:k] * weights) @ posterior[:k].T
        self._kept_limits: dict[int | None, Array] = {}

    def propose(self, rng: np.random.Generator) -> Array:
        kind = rng.random()
        if len(self.expendable) and rng.random() < 0.6:
            labels = self._merge(_favouring_first(self.expendable, rng), rng)
        elif kind < 0.15 or self.k == 1:
            labels = self._assign(rng, temperature=2 ** _between(1, 4, rng))
        elif kind > 0.8 and len(self.views) > 1:
            labels = self._tighten(rng)
        else:
            freed = _favouring_first(self.least_needed, rng)
            labels = self._merge(freed, rng)
            cloud = self.views[_any_of(len(self.views), rng)].either(rng)
            labels[self._split(labels, cloud, rng) if kind < 0.55 else self._reseed(cloud, rng)] = freed
        return labels if len(self.joint) == self.k else np.where(labels < self.k, labels, -1)

    def _assign(self, rng: np.random.Generator, temperature: float = 1.0, without: int | None = None) -> Array:
        """Labels drawn from the posterior, which keeps a narrow component inside a wide one."""
        limits = self._kept_limits.get(without) if temperature == 1 else None
        if limits is None:
            limits = self._limits(temperature, without)
            if temperature == 1 and self.joint.size < _MOST_KEPT:
                self._kept_limits[without] = limits
        return np.add.reduce(limits < rng.random(limits.shape[1]), axis=0)

    def _limits(self, temperature: float, without: int | None) -> Array:
        """The cumulative posterior of all components but the last."""
        log_odds = self.joint / temperature
        if without is not None:
            log_odds[without] = -np.inf
        cumulative = np.exp(np.maximum(log_odds - np.maximum.reduce(log_odds), -40)).cumsum(axis=0)
        return cumulative[:-1] / cumulative[-1]

    def _tighten(self, rng: np.random.Generator) -> Array:
        """One component keeps only the rows that it fits best. A tight line is not a compact cloud in any view."""
        labels = self._assign(rng, without=(tight := _any_of(self.k, rng)))
        size = np.count_nonzero(self.joint.argmax(axis=0) == tight) * _between(0.3, 1.5, rng)
        labels[_lowest(-self.joint[tight], int(size))] = tight
        return labels

    def _merge(self, freed: int, rng: np.random.Generator) -> Array:
        if rng.random() < 0.7:
            return self._assign(rng, without=freed)
        labels = self._assign(rng)
        overlaps = self.overlap[freed] + 1e-9 * rng.random(self.k)
        overlaps[freed] = -1
        labels[labels == freed] = overlaps.argmax()
        return labels

    def _split(self, labels: Array, cloud: Cloud, rng: np.random.Generator) -> Array:
        """The rows on one side of a wide component, or in its core."""
        centres, scatters = cloud.centres_and_scatters(labels, self.k)
        wide = _favouring_first((-scatters).round(6).argsort(kind="stable")[: self.k - 1], rng)
        (members,) = (labels == wide).nonzero()
        if len(members) < 2:
            return members
        offsets = cloud.points.take(members, axis=0) - centres[wide]
        if rng.random() < 0.8:
            along = offsets @ -offsets[_any_of(len(members), rng)]
            for _ in range(_any_of(4, rng)):  # Towards the longest axis.
                direction = along @ offsets
                along = offsets @ (direction / math.sqrt(direction @ direction + 1e-300))
        else:
            along = np.vecdot(offsets, offsets)
        return members[_lowest(along, int(len(members) * _between(0.1, 0.7, rng)))]

    def _reseed(self, cloud: Cloud, rng: np.random.Generator) -> Array:
        """A few or many rows around one, which is more often one that the fit explains badly."""
        n, d = cloud.points.shape
        seed = self.worst_first[int(n * rng.random() ** (1 if rng.random() < 0.5 else 4))]
        fewest = min(d + 2, n // self.k)
        size = int(fewest * (n / self.k / max(fewest, 1)) ** rng.random())
        return _lowest(cloud.distances(cloud.points[seed : seed + 1])[0], size)
