"""Moves from a good fit to a partition that may lead to a better one.

A poor optimum usually spends two components on one cluster and one on two. So most moves free a
component, by merging it away, and use it again: to split another, or around a new seed.
"""

from collections.abc import Sequence

import numpy as np

from emkit.arrays import Array
from emkit.engine.search.partitions import Cloud, Views


def _favouring_first(order: Array, rng: np.random.Generator) -> int:
    return int(order[int(len(order) * rng.random() ** 2)])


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
        self.misfit_rank = (-best).astype(np.float32).argsort(kind="stable").argsort() / len(best)
        loss_without = -np.log(1 + 1e-9 - posterior[:k]) @ weights
        self.least_needed = np.argsort(loss_without.astype(np.float32), kind="stable")
        self.expendable = self.least_needed[loss_without[self.least_needed] > 0.5][:-1] if may_empty else np.empty(0)
        self.overlap = (posterior[:k] * weights) @ posterior[:k].T

    def propose(self, rng: np.random.Generator) -> Array:
        kind = rng.random()
        if len(self.expendable) and rng.random() < 0.6:
            labels = self._merge(_favouring_first(self.expendable, rng), rng)
        elif kind < 0.15 or self.k == 1:
            labels = self._assign(rng, temperature=2 ** rng.uniform(1, 4))
        elif kind > 0.8 and len(self.views) > 1:
            labels = self._tighten(rng)
        else:
            freed = _favouring_first(self.least_needed, rng)
            labels = self._merge(freed, rng)
            cloud = self.views[int(rng.integers(len(self.views)))].either(rng)
            labels[self._split(labels, cloud, rng) if kind < 0.55 else self._reseed(cloud, rng)] = freed
        return np.where(labels < self.k, labels, -1)

    def _assign(self, rng: np.random.Generator, temperature: float = 1.0, without: int | None = None) -> Array:
        """Labels drawn from the posterior, which keeps a narrow component inside a wide one."""
        log_odds = self.joint / temperature
        if without is not None:
            log_odds[without] = -np.inf
        cumulative = np.exp(np.maximum(log_odds - log_odds.max(axis=0), -40)).cumsum(axis=0)
        return (cumulative < rng.random(log_odds.shape[1]) * cumulative[-1]).sum(axis=0)

    def _tighten(self, rng: np.random.Generator) -> Array:
        """One component keeps only the rows that it fits best. A tight line is not a compact cloud in any view."""
        labels = self._assign(rng, without=(tight := int(rng.integers(self.k))))
        ranked = np.argsort(-self.joint[tight].astype(np.float32), kind="stable")
        labels[ranked[: int(np.sum(self.joint.argmax(axis=0) == tight) * rng.uniform(0.3, 1.5))]] = tight
        return labels

    def _merge(self, freed: int, rng: np.random.Generator) -> Array:
        if rng.random() < 0.7:
            return self._assign(rng, without=freed)
        labels = self._assign(rng)
        others = np.arange(self.k) != freed
        labels[labels == freed] = np.where(others, self.overlap[freed] + 1e-9 * rng.random(self.k), -1).argmax()
        return labels

    def _split(self, labels: Array, cloud: Cloud, rng: np.random.Generator) -> Array:
        """The rows on one side of a wide component, or in its core."""
        centres = cloud.centres(labels, len(self.joint))
        offsets = cloud.points - centres[labels]
        distances = np.einsum("ij,ij->i", offsets, offsets)
        scatter = np.bincount(labels, distances * cloud.weights, self.k)[: self.k]
        members = np.flatnonzero(labels == _favouring_first(np.argsort(-scatter)[: self.k - 1], rng))
        if len(members) < 2:
            return members
        offsets = offsets[members]
        direction = offsets[rng.integers(len(members))]
        for _ in range(rng.integers(4)):  # Towards the longest axis.
            direction = offsets.T @ (offsets @ direction)
            direction /= np.abs(direction).max() + 1e-300
        along = offsets @ direction if rng.random() < 0.8 else -distances[members]
        cut = int(len(members) * rng.uniform(0.3, 0.9))
        return members[np.argsort(along.astype(np.float32), kind="stable")[cut:]]

    def _reseed(self, cloud: Cloud, rng: np.random.Generator) -> Array:
        """A few or many rows around one, which is more often one that the fit explains badly."""
        n, d = cloud.points.shape
        seed = rng.integers(n) if rng.random() < 0.5 else int(np.abs(self.misfit_rank - 1 + rng.random() ** 4).argmin())
        fewest = min(d + 2, n // self.k)
        size = int(fewest * (n / self.k / max(fewest, 1)) ** rng.random())
        return np.argsort(cloud.distances(cloud.points[seed : seed + 1])[0], kind="stable")[: max(size, 1)]
