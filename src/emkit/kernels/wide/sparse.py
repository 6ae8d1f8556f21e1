"""k-means on the rows of a sparse matrix."""

import numpy as np
lazy from scipy.sparse import csr_array

from emkit.arrays import Array
from emkit.kernels.compiler import index, integer, kernel, reads, single, writes
from emkit.kernels.simd.vectors import SINGLES, in_every_single, singles_at, store


def summed(matrix: csr_array, labels: Array, weights: Array, k: int) -> Array:
    """Clusters x columns: the weighted sum of each one's rows."""
    n_cells = np.diff(matrix.indptr)
    places = np.repeat(labels.astype(np.int64) * matrix.shape[1], n_cells) + matrix.indices
    sums = np.bincount(places, matrix.data * np.repeat(weights, n_cells), k * matrix.shape[1])
    return np.asarray(sums, float).reshape(k, -1)  # With no cells at all, they would be integers.


class SparseCentres:
    def __init__(self, points: Array) -> None:
        self._slopes = np.multiply(points.T, -2, order="C")
        self._lengths = np.vecdot(points, points)

    def distances(self, matrix: csr_array, squared_lengths: Array) -> Array:
        """Squared, rows x centres. What is only the rounding of the lengths is zero."""
        lengths = squared_lengths[:, None] + self._lengths
        distances = matrix @ self._slopes + lengths
        distances[distances < 16 * np.finfo(self._slopes.dtype).eps * lengths] = 0
        return distances


@kernel(
    reads(1, single), reads(1, index), reads(1, integer), reads(1), reads(1, strided=True),
    writes(2, single), writes(1), writes(1), writes(1, integer), writes(1), writes(1, single),
)  # fmt: skip
def transfer(
    values: Array, columns: Array, starts: Array, lengths: Array, weights: Array,
    sums: Array, sum_lengths: Array, counts: Array, labels: Array, distances: Array, products: Array,
) -> float:  # fmt: skip
    """One sweep of Hartigan's method over all the centres. Return its gain.

    It keeps each cluster's `sums` (columns x clusters), which a transfer changes only where the row has cells, and
    their squared lengths.
    """
    gain = 0.0
    for i in range(len(labels)):
        cells = range(np.uintp(starts[i]), np.uintp(starts[i + 1]))
        for c in range(0, sums.shape[1], SINGLES):
            product = in_every_single(0.0)
            for cell in cells:
                product += singles_at(sums, (columns[cell], c)) * values[cell]
            store(products, (c,), product)
        own = best = labels[i]
        weight = weights[i]
        if not 0 < weight < 0.999 * counts[own]:
            distances[i] = 0.0
            continue
        distances[i] = lengths[i] - (2 * products[own] - sum_lengths[own] / counts[own]) / counts[own]
        saved = distances[i] * counts[own] / (counts[own] - weight)
        least = saved - 1e-6 * lengths[i]
        for c in range(len(counts)):
            count = counts[c] + 1e-300
            cost = (lengths[i] * count - 2 * products[c] + sum_lengths[c] / count) / (count + weight)
            if cost < least and c != own:
                least = cost
                best = c
        if best != own:
            for c, change in ((own, -weight), (best, weight)):
                counts[c] += change
                sum_lengths[c] += change * (2 * products[c] + change * lengths[i])
                for cell in cells:
                    sums[columns[cell], c] += change * values[cell]
            labels[i] = best
            gain += weight * (saved - least)
    return gain
