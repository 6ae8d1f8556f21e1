"""Lloyd's step: each row's nearest centre, and the sums that move the centres.

The nearest centre is the one with the highest score x . slope + intercept, which takes half the work of a
distance. The scores are taken about the median of the centres, so an offset in the data costs no digits.
"""

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import integer, kernel, part, reads, writes
from emkit.kernels.posterior import BEST
from emkit.kernels.simd.tiles import TILE, load_columns, tile_and_notes
from emkit.kernels.simd.vectors import ROWS, if_greater, in_every_row, rows_at, store, total


class Centres:
    def __init__(self, points: Array) -> None:
        points = np.ascontiguousarray(points)
        origin = np.sort(points, axis=0)[len(points) // 2]
        slopes = points - origin
        self._arrays = points, slopes, -np.einsum("ca,ca->c", slopes, slopes / 2 + origin)

    def lloyd(self, X: Array, weights: Array) -> tuple[float, Array, Array]:
        """The weighted sum of squared distances, and each centre's count and sum of deviations."""
        k, d = self._arrays[0].shape
        counts = np.zeros(k)
        sums = np.zeros((k, d))
        squares = np.zeros((k, d))
        _lloyd(np.ascontiguousarray(X, float), weights, *self._arrays, counts, sums, squares, *tile_and_notes(d))
        return float(squares.sum()), counts, sums

    def nearest(self, X: Array, labels: Array, distances: Array) -> float:
        """Write each row's nearest centre and, unless that array is empty, its squared distance.

        The result is finite only if all of X is.
        """
        return _nearest(np.asarray(X, float), *self._arrays, labels, distances, *tile_and_notes(X.shape[1]))


@part
def _note_best(columns: Array, width: int, slopes: Array, intercepts: Array, notes: Array) -> float:
    last = len(slopes) - 1
    check = in_every_row(0.0)
    for i in range(0, width, ROWS):
        top = in_every_row(-np.inf)
        best = in_every_row(0.0)
        # Four centres at a time, so that each value is loaded once for four. Past the end, the last repeats.
        for c0 in range(0, last + 1, 4):
            c1 = min(c0 + 1, last)
            c2 = min(c0 + 2, last)
            c3 = min(c0 + 3, last)
            s0 = in_every_row(intercepts[c0])
            s1 = in_every_row(intercepts[c1])
            s2 = in_every_row(intercepts[c2])
            s3 = in_every_row(intercepts[c3])
            for a in range(len(columns)):
                x = rows_at(columns, (a, i))
                s0 = s0 + x * slopes[c0, a]
                s1 = s1 + x * slopes[c1, a]
                s2 = s2 + x * slopes[c2, a]
                s3 = s3 + x * slopes[c3, a]
            best = if_greater(s0, top, c0, best)
            top = if_greater(s0, top, s0, top)
            best = if_greater(s1, top, c1, best)
            top = if_greater(s1, top, s1, top)
            best = if_greater(s2, top, c2, best)
            top = if_greater(s2, top, s2, top)
            best = if_greater(s3, top, c3, best)
            top = if_greater(s3, top, s3, top)
        store(notes, (BEST, i), best)
        check += top
    return total(check)


_CENTRES = (reads(2), reads(2), reads(1))


@kernel(reads(2), reads(1, strided=True), *_CENTRES, writes(1), *[writes(2)] * 4)
def _lloyd(
    X: Array, weights: Array, centres: Array, slopes: Array, intercepts: Array,
    counts: Array, sums: Array, squares: Array, columns: Array, notes: Array,
) -> None:  # fmt: skip
    for first in range(0, len(X), TILE):
        n_rows, width = load_columns(X, first, columns)
        _note_best(columns, width, slopes, intercepts, notes)
        for i in range(np.uintp(n_rows)):
            row = np.uintp(first) + i
            c = np.uintp(notes[BEST, i])
            weight = weights[row] if len(weights) else 1.0
            counts[c] += weight
            for a in range(np.uintp(X.shape[1])):
                deviation = X[row, a] - centres[c, a]
                sums[c, a] += weight * deviation
                squares[c, a] += weight * deviation * deviation


@kernel(reads(2, strided=True), *_CENTRES, writes(1, integer), writes(1), writes(2), writes(2))
def _nearest(
    X: Array, centres: Array, slopes: Array, intercepts: Array,
    labels: Array, distances: Array, columns: Array, notes: Array,
) -> float:  # fmt: skip
    check = 0.0
    for first in range(0, len(X), TILE):
        n_rows, width = load_columns(X, first, columns)
        check += _note_best(columns, width, slopes, intercepts, notes)
        for i in range(np.uintp(n_rows)):
            labels[np.uintp(first) + i] = np.int64(notes[BEST, i])
        for i in range(np.uintp(n_rows if len(distances) else 0)):
            c = np.uintp(notes[BEST, i])
            distance = 0.0
            for a in range(np.uintp(len(columns))):
                distance += (columns[a, i] - centres[c, a]) * (columns[a, i] - centres[c, a])
            distances[np.uintp(first) + i] = distance
    return check
