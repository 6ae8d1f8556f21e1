"""Rows as the search for a codebook sees them: in float32, and in a frame where they are of order 1."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows, add_up
from emkit.kernels.simd.tiles import aligned
from emkit.kernels.wide import transfers
from emkit.kernels.wide.products import Frame, Panels, as_floats, in_singles

_SHORTLIST = 5
_DRIFT = 2.0  # How far a centre's cost is taken to move in a sweep, in mean gains of a transfer.
SETTLED = 1e-5
"""The share of the inertia that a sweep must gain to be followed by another."""


class Partition(NamedTuple):
    centres: Array
    """The means of the clusters."""
    counts: Array
    labels: Array
    distances: Array
    """Squared, from each row to its centre, when that was last measured."""
    inertia: float
    is_settled: bool
    """Whether the last sweep gained next to nothing."""


class Points(ABC):
    def __init__(self, rows: Rows, frame: Frame, n_jobs: int | None) -> None:
        self.rows = rows
        self.frame = frame
        self.n_jobs = n_jobs
        self.weights = rows.weight_of_each
        self.d = rows.values.shape[1]

    def blank(self, n_centres: int) -> Array:
        """Centres at the origin, padded to whole vectors."""
        return aligned(n_centres, in_singles(self.d), dtype=np.float32)

    def as_centres(self, positions: Array) -> Array:
        centres = self.blank(len(positions))
        centres[:, : self.d] = self.frame.placed(self.rows[positions].numbers)
        return centres

    def spaced(self, size: int) -> Points:
        return type(self)(self.rows.spaced(size), self.frame, self.n_jobs)

    def resolves(self, partition: Partition) -> bool:
        """Whether float32 had the digits to tell the clusters apart."""
        lengths = np.vecdot(partition.centres, partition.centres)
        blurred = 1e-5 * lengths > np.median(partition.distances)
        return bool(np.isfinite(lengths).all() and partition.counts @ blurred < partition.counts.mean())

    @abstractmethod
    def distances(self, centres: Array) -> Array:
        """Squared, from each row to the nearest."""

    @abstractmethod
    def settled(self, centres: Array, most_sweeps: int) -> Partition:
        """Give each row to its nearest centre, and then move single rows by Hartigan's method."""

    @abstractmethod
    def beyond(self, partition: Partition, directions: Array, cuts: Array) -> tuple[Array, Array]:
        """For each cluster, the weight and the sum of the deviations that pass its cut, along its direction."""


class DensePoints(Points):
    """A row is moved only among the few centres that were nearest when the sweeps began."""

    def distances(self, centres: Array) -> Array:
        return nearest_centres(self.rows, self.frame, centres, 1, self.n_jobs)[1][:, 0]

    def settled(self, centres: Array, most_sweeps: int) -> Partition:
        near, due = nearest_centres(self.rows, self.frame, centres, _SHORTLIST, self.n_jobs)
        distances = due[:, 0].copy()
        distances[distances < 1e-6 * np.vecdot(centres, centres)[near[:, 0]]] = 0  # Mere rounding.
        counts, sums = self._sums(near[:, 0], centres, centres, np.empty(0))
        shifts = sums / np.maximum(counts, 1e-30).astype(np.float32)[:, None]
        centres += shifts
        inertia = float(self.weights @ distances - np.vecdot(shifts, sums).sum())
        due[:] = drift = 0.0
        for _ in range(most_sweeps):
            arrays = *self.frame, centres, counts, near, due
            gain, moved = transfers.transfer(self.rows.values, self.weights, *arrays, drift, self.blank(1))
            inertia -= gain
            if is_settled := not gain > SETTLED * abs(inertia):
                break
            drift += _DRIFT * gain / moved
        return Partition(centres, counts, near[:, 0], distances, inertia, is_settled)

    def beyond(self, partition: Partition, directions: Array, cuts: Array) -> tuple[Array, Array]:
        return self._sums(partition.labels, partition.centres, directions, cuts)

    def _sums(self, labels: Array, centres: Array, directions: Array, cuts: Array) -> tuple[Array, Array]:
        counts = np.zeros(len(centres))
        sums = self.blank(len(centres))
        arrays = *self.frame, labels, centres, directions, cuts
        transfers.add_beyond(self.rows.values, self.weights, *arrays, counts, sums, self.blank(1))
        return counts, sums


def dense_points(rows: Rows, share_units: bool, n_jobs: int | None) -> DensePoints:
    rows = rows.with_cells(as_floats(rows.values))
    typical = rows.spaced(128).numbers
    frame = Frame.around(typical, None if share_units else _variances_within(rows.spaced(1024)))
    return DensePoints(rows, frame, n_jobs)


def _variances_within(sample: Rows) -> Array:
    """Of each column within clusters, but for a factor: from the differences between nearest neighbours."""
    values = sample.values
    variances = _mean_squares(values - np.median(values[:: 1 + len(values) // 64], axis=0))
    points = DensePoints(sample, Frame.around(sample.spaced(128).numbers, variances), 1)
    neighbours = nearest_centres(sample, points.frame, points.as_centres(np.arange(len(sample))), 2, 1)[0][:, 1]
    return _mean_squares(values - values[neighbours]) + variances / 100


def _mean_squares(deviations: Array) -> Array:
    squares = np.einsum("ia,ia->a", deviations, deviations, dtype=float) / len(deviations)
    return np.where(squares > 0, squares, squares.max() or 1.0)


def nearest_centres(rows: Rows, frame: Frame, centres: Array, count: int, n_jobs: int | None) -> tuple[Array, Array]:
    """Rows x count: the nearest centres in order, and their squared distances."""
    centres = centres[:, : rows.values.shape[1]]
    panels = Panels.of(2 * centres, -np.vecdot(centres, centres))
    near = np.empty((len(rows), count), np.int32)
    distances = np.empty((len(rows), count), np.float32)

    def fill(batch: Rows, place: slice) -> None:
        transfers.shortlist(batch.values, *frame, *panels, near[place], distances[place], *panels.scratch())

    add_up(fill, rows, centres.size / 8, n_jobs)
    return np.minimum(near, len(centres) - 1, out=near), distances  # A row that overflows may name the padding.
