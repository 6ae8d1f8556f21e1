"""Lloyd's step: each row's nearest centre, and the sums that move the centres."""

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import integer, kernel, part, reads, writes
from emkit.kernels.posterior import BEST, LOG_DENSITY, NO_LABELS, WEIGHT, note_rows, weighted_log_density
from emkit.kernels.tiles import TILE, load_columns, per_thread, tile
from emkit.kernels.vectors import ROWS, if_greater, in_every_row, rows_at, store

_DISTANCE = LOG_DENSITY  # The same line of the notes.


@per_thread
def _scratch(d: int) -> tuple[Array, Array]:
    return tile(d), tile(4)


def lloyd(X: Array, weights: Array, centres: Array) -> tuple[float, Array, Array]:
    """The weighted sum of squared distances, and each centre's count and sum of deviations."""
    counts, sums = np.zeros(len(centres)), np.zeros(centres.shape)
    X = np.ascontiguousarray(X)
    return _lloyd(X, weights, NO_LABELS, centres, counts, sums, *_scratch(X.shape[1])), counts, sums


def nearest(X: Array, centres: Array, labels: Array, distances: Array) -> None:
    """Write each row's nearest centre, and its squared distance from it."""
    _nearest(X, centres, labels, distances, *_scratch(X.shape[1]))


@part
def _note_nearest(columns: Array, width: int, centres: Array, notes: Array) -> None:
    last = len(centres) - 1
    for i in range(0, width, ROWS):
        least, best = in_every_row(np.inf), in_every_row(0.0)
        # Four centres at a time, so that each value is loaded once for four. Past the end, the last is repeated.
        for c0 in range(0, last + 1, 4):
            c1, c2, c3 = min(c0 + 1, last), min(c0 + 2, last), min(c0 + 3, last)
            d0 = d1 = d2 = d3 = in_every_row(0.0)
            for a in range(len(columns)):
                x = rows_at(columns, (a, i))
                e0, e1, e2, e3 = x - centres[c0, a], x - centres[c1, a], x - centres[c2, a], x - centres[c3, a]
                d0, d1, d2, d3 = d0 + e0 * e0, d1 + e1 * e1, d2 + e2 * e2, d3 + e3 * e3
            best, least = if_greater(least, d0, c0, best), if_greater(least, d0, d0, least)
            best, least = if_greater(least, d1, c1, best), if_greater(least, d1, d1, least)
            best, least = if_greater(least, d2, c2, best), if_greater(least, d2, d2, least)
            best, least = if_greater(least, d3, c3, best), if_greater(least, d3, d3, least)
        store(notes, (_DISTANCE, i), least)
        store(notes, (BEST, i), best)


@kernel(reads(2), reads(1, strided=True), reads(1, integer), reads(2), writes(1), *[writes(2)] * 3)
def _lloyd(
    X: Array, weights: Array, labels: Array, centres: Array, counts: Array, sums: Array, columns: Array, notes: Array
) -> float:
    inertia = 0.0
    for first in range(0, len(X), TILE):
        n_rows, width = load_columns(X, first, columns)
        note_rows(weights, labels, first, n_rows, notes)
        _note_nearest(columns, width, centres, notes)
        inertia += weighted_log_density(width, notes)
        for i in range(np.uintp(n_rows)):
            row, c, weight = np.uintp(first) + i, np.uintp(notes[BEST, i]), notes[WEIGHT, i]
            counts[c] += weight
            for a in range(np.uintp(X.shape[1])):
                sums[c, a] += weight * (X[row, a] - centres[c, a])
    return inertia


@kernel(reads(2, strided=True), reads(2), writes(1, integer), writes(1), writes(2), writes(2))
def _nearest(X: Array, centres: Array, labels: Array, distances: Array, columns: Array, notes: Array) -> None:
    for first in range(0, len(X), TILE):
        n_rows, width = load_columns(X, first, columns)
        _note_nearest(columns, width, centres, notes)
        for i in range(np.uintp(n_rows)):
            labels[np.uintp(first) + i] = np.int64(notes[BEST, i])
            distances[np.uintp(first) + i] = notes[_DISTANCE, i]
