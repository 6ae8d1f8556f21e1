"""The rows of a sparse matrix, for the search for a codebook."""

from functools import cached_property

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.data.matrices.sparse import SparseCells
from emkit.kernels.simd.tiles import aligned
from emkit.kernels.wide import sparse
from emkit.kernels.wide.products import Frame, in_singles
from emkit.models.codebook.points import SETTLED, Partition, Points

_SWEEPS_PER_ROUND = 2  # Times the dense rows', since here a round's other work is dearer.
_MOST_DISTANCES = 1 << 20  # That are held at once.


class SparsePoints(Points):
    """The frame has no origin. A row's products with all the centres cost little more than with a few."""

    @cached_property
    def _cells(self) -> SparseCells:
        assert self.rows.sparse is not None
        own = self.rows.sparse.matrix
        values = (own.data * self.frame.scale[0]).astype(np.float32)
        return SparseCells(type(own)((values, own.indices, own.indptr), own.shape))

    @cached_property
    def _lengths(self) -> Array:
        return self._cells.squared_lengths()

    def _nearest(self, centres: Array) -> tuple[Array, Array]:
        prepared = sparse.SparseCentres(centres[:, : self.d])
        labels = np.empty(len(self.rows), np.int64)
        least = np.empty(len(self.rows))
        size = 1 + _MOST_DISTANCES // len(centres)
        for first in range(0, len(labels), size):
            place = slice(first, first + size)
            distances = prepared.distances(self._cells.matrix[place], self._lengths[place])
            labels[place] = distances.argmin(axis=1)
            least[place] = distances.min(axis=1)
        return labels, least

    def distances(self, centres: Array) -> Array:
        return self._nearest(centres)[1]

    def settled(self, centres: Array, most_sweeps: int) -> Partition:
        k = len(centres)
        matrix = self._cells.matrix
        labels, distances = self._nearest(centres)
        counts = np.bincount(labels, self.weights, k)
        exact = sparse.summed(matrix, labels, self.weights, k)
        sum_lengths = np.vecdot(exact, exact)
        sums = aligned(self.d, in_singles(k), dtype=np.float32)
        sums[:, :k] = exact.T
        inertia = float(self.weights @ self._lengths - np.sum(sum_lengths / (counts + 1e-300)))
        rows = matrix.data, np.asarray(matrix.indices, np.int32), matrix.indptr.astype(np.int64), self._lengths
        state = sums, sum_lengths, counts, labels, distances, np.empty(in_singles(k), np.float32)
        for _ in range(_SWEEPS_PER_ROUND * most_sweeps):
            gain = sparse.transfer(*rows, self.weights, *state)
            inertia -= gain
            if is_settled := not gain > SETTLED * abs(inertia):
                break
        np.divide(sums.T[:k], counts[:, None], out=centres[:, : self.d], where=counts[:, None] > 0)
        return Partition(centres, counts, labels, np.maximum(distances, 0), inertia, is_settled)

    def beyond(self, partition: Partition, directions: Array, cuts: Array) -> tuple[Array, Array]:
        centres, _, labels = partition[:3]
        matrix = self._cells.matrix
        of_cell = np.repeat(np.arange(len(labels)), np.diff(matrix.indptr))
        along = np.bincount(of_cell, matrix.data * directions[labels[of_cell], matrix.indices], len(labels))
        weights = self.weights * (along > (cuts + np.vecdot(centres, directions))[labels])
        counts = np.bincount(labels, weights, len(centres))
        sums = centres * -counts[:, None].astype(np.float32)
        sums[:, : self.d] += sparse.summed(matrix, labels, weights, len(centres))
        return counts, sums

    def resolves(self, partition: Partition) -> bool:
        """There is no other search for these rows, and Lloyd's steps follow in float64."""
        return True


def sparse_points(rows: Rows, n_jobs: int | None) -> SparsePoints:
    d = rows.values.shape[1]
    largest = max(rows.values.max(), -rows.values.min()) or 1.0
    return SparsePoints(rows, Frame(np.zeros(d), np.full(d, 1 / largest)), n_jobs)
