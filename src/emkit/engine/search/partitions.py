"""Diverse first partitions of the rows, from distances that do not depend on the columns' units."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
lazy from scipy.cluster.hierarchy import ward

from emkit.arrays import Array

_LINKED_ROWS = 400  # Hierarchical clustering is quadratic.


class Cloud:
    """Weighted points in one space, such as the standardised or the whitened data."""

    def __init__(self, points: Array, weights: Array) -> None:
        self.points = points
        self.weights = weights
        self._norms = np.vecdot(points, points)
        self._slopes = np.multiply(points.T, -2, order="C")

    def draw(self, rng: np.random.Generator, odds: Array | float = 1.0, size: int = 1) -> Array:
        cumulative = (self.weights * odds + 1e-300).cumsum()
        return cumulative.searchsorted(rng.random(size) * cumulative[-1])

    def distances(self, centres: Array) -> Array:
        """Squared, centres x points. They are rounded, so that a change of units breaks ties in the same way."""
        squared = centres @ self._slopes
        squared += self._norms
        squared += np.vecdot(centres, centres)[:, None]
        return np.abs(squared, dtype=np.float32)

    def nearest(self, centres: Array) -> Array:
        return self.distances(centres).argmin(axis=0)

    @cached_property
    def _terms(self) -> Array:
        return np.column_stack([np.ones(len(self.points)), self._norms, self.points]) * self.weights[:, None]

    def _means(self, labels: Array, k: int) -> tuple[Array, Array]:
        """Each part's weight, and its means of the squared norm and of the points."""
        totals = (labels == np.arange(k)[:, None]).astype(float) @ self._terms
        return totals[:, 0], totals[:, 1:] / (totals[:, :1] + 1e-300)

    def centres(self, labels: Array, k: int) -> Array:
        return self._means(labels, k)[1][:, 1:]

    def centres_and_scatters(self, labels: Array, k: int) -> tuple[Array, Array]:
        """A part's scatter is the sum of its squared distances from its centre."""
        weights, means = self._means(labels, k)
        centres = means[:, 1:]
        return centres, weights * (means[:, 0] - np.vecdot(centres, centres))


def leading_axes(matrix: Any, n_axes: int) -> tuple[Array, Array]:
    """The largest singular values of a dense or sparse matrix, and their right vectors, by subspace iteration."""
    width = min(n_axes + 10, *matrix.shape)
    axes = matrix.T @ np.random.default_rng(0).normal(size=(matrix.shape[0], width))
    for _ in range(5 if width < min(matrix.shape) else 0):
        axes = matrix.T @ (matrix @ np.linalg.qr(axes)[0])
    axes = np.linalg.qr(axes)[0]
    _, values, turn = np.linalg.svd(matrix @ axes, full_matrices=False)
    return values[:n_axes], axes @ turn[:n_axes].T


def spread_seeds(cloud: Cloud, k: int, rng: np.random.Generator, n_tries: int | None = None) -> Array:
    """k-means++: each seed is drawn by its squared distance from the others, the best of `n_tries`. By position."""
    n_tries = n_tries or 2 + int(2 * math.log(k))
    seeds = [cloud.draw(rng)[0]]
    closest = cloud.distances(cloud.points[seeds])[0]
    for _ in range(k - 1):
        candidates = cloud.draw(rng, closest, n_tries)
        options = np.minimum(closest, cloud.distances(cloud.points[candidates]))
        best = (options @ cloud.weights).argmin()
        seeds.append(candidates[best])
        closest = options[best]
    return np.array(seeds)


def random_seeds(cloud: Cloud, k: int, rng: np.random.Generator) -> Array:
    keys = rng.exponential(size=len(cloud.points)) / (cloud.weights + 1e-300)
    return np.resize(keys.argpartition(min(k, len(keys)) - 1)[:k], k)


def k_means(cloud: Cloud, k: int, rng: np.random.Generator) -> Array:
    labels = cloud.nearest(cloud.points[spread_seeds(cloud, k, rng)])
    for _ in range(6):
        previous = labels
        labels = cloud.nearest(cloud.centres(labels, k))
        if (labels == previous).all():
            break
    return labels


def k_means_plus_plus(cloud: Cloud, k: int, rng: np.random.Generator) -> Array:
    return cloud.nearest(cloud.points[spread_seeds(cloud, k, rng, 1)])


def random_rows(cloud: Cloud, k: int, rng: np.random.Generator) -> Array:
    return cloud.nearest(cloud.points[random_seeds(cloud, k, rng)])


def random_labels(cloud: Cloud, k: int, rng: np.random.Generator) -> Array:
    return rng.permutation(len(cloud.points)) % k


def hierarchical(cloud: Cloud, k: int, rng: np.random.Generator) -> Array:
    linked = rng.permutation(len(cloud.points))[: max(min(50 * k, _LINKED_ROWS), 150, 4 * k)]
    if len(linked) <= k:
        return random_rows(cloud, k, rng)
    points = cloud.points[linked]
    clusters = _cut(ward(points.astype(np.float32)), k)
    labels = cloud.nearest(Cloud(points, np.ones(len(points))).centres(clusters, k))
    labels[linked] = clusters
    return labels


def _cut(linkage: Array, k: int) -> Array:
    """The k clusters before the last merges. SciPy's `fcluster` spends longer on its checks than `ward` on the tree."""
    n = len(linkage) + 1
    ancestors = np.arange(2 * n - k)
    ancestors[linkage[: n - k, :2].astype(int)] = np.arange(n, 2 * n - k)[:, None]
    for _ in range(n.bit_length()):
        ancestors = ancestors[ancestors]
    return np.flatnonzero(ancestors == np.arange(len(ancestors))).searchsorted(ancestors[:n])


Partitioner = Callable[[Cloud, int, np.random.Generator], Array]
STARTS: dict[str, Partitioner] = {
    "kmeans": k_means,
    "k-means++": k_means_plus_plus,
    "random_from_data": random_rows,
    "random": random_labels,
    "hierarchical": hierarchical,
}


class Views:
    """The same rows standardised and whitened. If their columns share a unit, the first view keeps it."""

    def __init__(self, features: Array, weights: Array, share_units: bool) -> None:
        self._weights = weights / weights.mean()
        centred = features - self._weights @ features / len(features)
        variances = self._weights @ centred**2 / len(features)
        self.units = np.sqrt(np.full_like(variances, variances.mean()) if share_units else variances) + 1e-300
        reach = 1e6 * self.units  # A row without weight may differ where no other does.
        self.standardised = Cloud(np.clip(centred, -reach, reach) / self.units, self._weights)

    @cached_property
    def whitened(self) -> Cloud:
        points = self.standardised.points
        if not 1 < points.shape[1] < min(len(points), 300):
            return self.standardised
        variances, axes = np.linalg.eigh((points.T * self._weights) @ points / len(points))
        root = axes / np.sqrt(np.maximum(variances, 1e-10)) @ axes.T  # Symmetric, so free of the axes' signs.
        return Cloud(points @ root, self._weights)

    def either(self, rng: np.random.Generator) -> Cloud:
        return self.whitened if rng.random() < 0.4 else self.standardised

    def partitions(self, k: int, rng: np.random.Generator, method: str | None) -> Iterator[Array]:
        """An endless series, with the most dependable first."""
        if method is None:
            yield k_means(self.standardised, k, rng)
            yield hierarchical(self.standardised, k, rng)
            yield k_means(self.whitened, k, rng)
            yield hierarchical(self.whitened, k, rng)
        rotation = [STARTS[method]] if method else [k_means_plus_plus, random_rows, k_means, random_rows, random_labels]
        for turn in count():
            cloud = self.whitened if turn % 2 else self.standardised
            yield rotation[turn % len(rotation)](cloud, k, rng)


class InSteps(Views):
    """Coarsely rounded rows, with each column's step as its unit.

    To standardise a pixel that is nearly always blank would let its rare exceptions decide every distance.
    """

    def __init__(self, features: Array, weights: Array) -> None:
        super().__init__(features, weights, share_units=True)
        spreads = self.standardised.points.std(axis=0)
        self.differs = bool(spreads.max() > 10 * spreads.min())
        """Whether it is far from the standardised view."""

    @cached_property
    def whitened(self) -> Cloud:
        return self.standardised

    def partitions(self, k: int, rng: np.random.Generator, method: str | None) -> Iterator[Array]:
        return super().partitions(k, rng, method or "kmeans")
