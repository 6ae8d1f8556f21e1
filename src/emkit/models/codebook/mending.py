"""One k-means fit, mended in many places at once.

Racing whole fits would take hundreds of them, since with many centres every one has a few wrong. So each round moves
single rows by Hartigan's method, and then merges the pairs of clusters that cost less to merge than others gain by a
split. With many columns, Hartigan's method ends far below Lloyd's, in which a row's own pull on its centre keeps it
there.
"""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.kernels.wide.products import Frame
from emkit.models.codebook.points import Partition, Points, nearest_centres

_SEEDING_ROUNDS = 8
_MOST_ROUNDS = 7
_MOST_SWEEPS = 6
_WORTH_A_ROUND = 3e-4  # Of the inertia.
_SPLITTING_STEPS = 3
_ROWS_PER_CENTRE = 256  # In the sample that most rounds run on.


def codebook(points: Points, k: int, fewest: float, rng: np.random.Generator) -> Partition:
    """A cluster of under the `fewest` rows is given up."""
    sample = points.spaced(_ROWS_PER_CENTRE * k) if len(points.rows) > 2 * _ROWS_PER_CENTRE * k else points
    partition = sample.settled(_seeds(sample, k, rng), 2)
    partition = _mended(sample, partition, _MOST_ROUNDS, fewest, rng)
    if sample is not points:
        partition = _mended(points, points.settled(partition.centres, _MOST_SWEEPS), 2, fewest, rng)
    return partition


def _seeds(points: Points, k: int, rng: np.random.Generator) -> Array:
    """As in k-means++, but many at a time, and from a sample."""
    sample = points.spaced(max(4 * k, 1024))
    centres = sample.blank(k)
    odds = sample.weights
    closest = np.full(len(odds), np.inf)
    for group in np.array_split(centres, _SEEDING_ROUNDS):
        keys = rng.exponential(size=len(odds)) / (odds + 1e-300)
        if len(group):
            group[:] = sample.as_centres(np.resize(np.argsort(keys), len(group)))
            closest = np.minimum(closest, sample.distances(group))
            odds = sample.weights * np.maximum(closest, 0)
    return centres


def _mended(points: Points, partition: Partition, n_rounds: int, fewest: float, rng: np.random.Generator) -> Partition:
    for _ in range(n_rounds):
        before = partition.inertia
        exchanges = _Exchanges(partition, _splits(points, partition, fewest, rng), points.n_jobs)
        exchanges.merge_and_split(fewest)
        exchanges.hand_over(0)
        exchanges.hand_over(1)
        if partition.is_settled and not exchanges.used.any():
            break
        partition = points.settled(exchanges.centres, _MOST_SWEEPS)
        if not before - partition.inertia > _WORTH_A_ROUND * abs(before) and partition.counts.min() >= fewest:
            break
    return partition


class _Splits(NamedTuple):
    """For each cluster, a division in two."""

    gains: Array
    means: Array
    """2 x clusters x columns."""
    sizes: Array


def _splits(points: Points, partition: Partition, fewest: float, rng: np.random.Generator) -> _Splits:
    """By steps of 2-means, which begin across the direction of a far row."""
    k = len(partition.counts)
    keys = partition.distances * np.sign(points.weights) * rng.random(len(points.weights)) ** 0.25
    far = np.zeros(k, int)
    highest = np.zeros(k)
    np.maximum.at(highest, partition.labels, keys)
    at = np.flatnonzero(keys == highest[partition.labels])
    far[partition.labels[at]] = at
    sums = points.as_centres(far) - partition.centres
    cuts = np.zeros(k)
    for _ in range(_SPLITTING_STEPS):
        counts, sums = points.beyond(partition, sums, cuts)
        sizes = np.array([counts, partition.counts - counts])
        per_row = 1 / np.where(sizes.min(axis=0) > max(fewest, 1e-9), sizes, np.inf)
        squares = np.vecdot(sums, sums)
        cuts = squares * (per_row[0] - per_row[1]) / 2
    steps = (per_row * [[1], [-1]]).astype(np.float32)
    return _Splits(squares * per_row.sum(axis=0), partition.centres + steps[:, :, None] * sums, sizes)


class _Merges(NamedTuple):
    """For each of some sets of rows, the other cluster that it could join at the least cost."""

    costs: Array
    partners: Array


def _merges(partition: Partition, means: Array, sizes: Array, n_jobs: int | None) -> _Merges:
    """Set c is all or part of cluster c."""
    centres, counts = partition[:2]
    k, width = centres.shape
    as_they_are = Frame(np.zeros(width), np.ones(width))
    near, distances = nearest_centres(Rows(means), as_they_are, centres, min(5, k), n_jobs)
    costs = distances * counts[near] * sizes[:, None] / (counts[near] + sizes[:, None] + 1e-300)
    costs[near == np.arange(k)[:, None]] = np.inf
    return _Merges(costs.min(axis=1), near[np.arange(k), costs.argmin(axis=1)])


class _Exchanges:
    """Changes to the centres, each of which lowers the inertia. No cluster takes part in two."""

    def __init__(self, partition: Partition, splits: _Splits, n_jobs: int | None) -> None:
        self.partition = partition
        self.splits = splits
        self.n_jobs = n_jobs
        self.centres = partition.centres.copy()
        self.used = np.zeros(len(self.centres), bool)

    def _join(self, partner: int, mean: Array, size: float) -> None:
        self.centres[partner] += (mean - self.centres[partner]) * (size / (size + self.partition.counts[partner]))

    def merge_and_split(self, fewest: float) -> None:
        """A merge frees a centre for a split."""
        centres, counts = self.partition[:2]
        costs, partners = _merges(self.partition, centres, counts, self.n_jobs)
        costs[counts < fewest] = 0
        to_split = iter(np.argsort(-self.splits.gains).tolist())
        for freed in np.argsort(costs).tolist():
            pair = [freed, partners[freed]]
            if self.used[pair].any():
                continue
            split = next((c for c in to_split if not (self.used[c] or c in pair)), None)
            if split is None or not self.splits.gains[split] > costs[freed]:
                return
            self.used[[*pair, split]] = True
            self._join(pair[1], centres[freed], counts[freed] + 1e-300)
            self.centres[[freed, split]] = self.splits.means[:, split]

    def hand_over(self, side: int) -> None:
        """One side of a split joins another cluster. Its rows, one at a time, would not."""
        gains, means, sizes = self.splits
        costs, partners = _merges(self.partition, means[side], sizes[side], self.n_jobs)
        for c in np.argsort(costs - gains)[: np.count_nonzero(costs < gains)].tolist():
            pair = [c, partners[c]]
            if not self.used[pair].any():
                self.used[pair] = True
                self._join(pair[1], means[side, c], sizes[side, c])
                self.centres[c] = means[1 - side, c]
