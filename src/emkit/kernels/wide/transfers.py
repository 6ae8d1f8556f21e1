"""The passes of the search for a large codebook. Centres are in a `Frame`, in float32, and padded with zeros."""

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import index, kernel_of_rows, part, reads, real, single, writes
from emkit.kernels.simd.vectors import SINGLES, in_every_single, singles_at, store, total
from emkit.kernels.wide.products import FRAME, PANELS, TILE, multiply, note_maxima, place_row, take_best

_WEIGHTS = reads(1, strided=True)


@kernel_of_rows(*FRAME, *PANELS, writes(2, index), writes(2, single), writes(2, single), writes(2, single))
def shortlist(
    X: Array, origin: Array, scale: Array, slopes: Array, intercepts: Array,
    near: Array, distances: Array, features: Array, scores: Array,
) -> None:  # fmt: skip
    """Write each row's few nearest centres in order, and their squared distances. A score is 2 x . c - c . c."""
    d = X.shape[1]
    for first in range(0, len(X), TILE):
        n_rows = min(TILE, len(X) - first)
        for i in range(n_rows):
            place_row(X, first + i, origin, scale, features, i)
            for a in range(d, (d + SINGLES - 1) // SINGLES * SINGLES):
                features[i, a] = 0.0
        multiply(features, n_rows, slopes, intercepts, scores)
        for i in range(n_rows):
            note_maxima(scores, i, len(intercepts))
            squares = in_every_single(0.0)
            for a in range(0, d, SINGLES):
                squares += singles_at(features, (i, a)) * singles_at(features, (i, a))
            distances[first + i, -1] = total(squares)
        for j in range(near.shape[1]):  # Rows in turn, so that the processor overlaps their waits.
            for i in range(n_rows):
                near[first + i, j], score = take_best(scores, i, len(intercepts))
                distances[first + i, j] = distances[first + i, -1] - score


@part
def _distance(row: Array, centres: Array, c: int) -> float:
    squares = in_every_single(0.0)
    for a in range(0, centres.shape[1], SINGLES):
        deviation = singles_at(row, (0, a)) - singles_at(centres, (c, a))
        squares += deviation * deviation
    return total(squares)


@part
def _take_in(row: Array, weight: float, centres: Array, counts: Array, c: int) -> None:
    counts[c] += weight
    step = weight / counts[c]
    for a in range(0, centres.shape[1], SINGLES):
        centre = singles_at(centres, (c, a))
        store(centres, (c, a), centre + step * (singles_at(row, (0, a)) - centre))


@kernel_of_rows(
    _WEIGHTS, *FRAME, writes(2, single), writes(1), writes(2, index), writes(2, single), real, writes(2, single)
)
def transfer(
    X: Array, weights: Array, origin: Array, scale: Array, centres: Array, counts: Array,
    near: Array, due: Array, drift: float, row: Array,
) -> tuple[float, float]:  # fmt: skip
    """One sweep of Hartigan's method over the shortlists, which begin with each row's own centre.

    Another centre is looked at only once the `drift` so far has reached what is `due`: its handicap when it was last
    seen, plus the drift at that time. The first column has the least of those. Return the gain and the weight moved.
    """
    gain = moved = 0.0
    for i in range(np.uintp(len(X))):
        if due[i, 0] > drift:
            continue
        own = near[i, 0]
        weight = weights[i]
        if not 0 < weight < 0.999 * counts[own]:
            continue
        place_row(X, i, origin, scale, row, 0)
        least = saved = _distance(row, centres, own) * counts[own] / (counts[own] - weight)
        best = 0
        soonest = np.float32(np.inf)
        for j in range(1, near.shape[1]):
            if due[i, j] <= drift:
                c = near[i, j]
                cost = _distance(row, centres, c) * counts[c] / (counts[c] + weight)
                due[i, j] = drift + abs(cost - saved)
                if cost < least:
                    least = cost
                    best = j
            soonest = due[i, j] if due[i, j] < soonest else soonest
        due[i, 0] = soonest
        if best:
            near[i, 0] = near[i, best]
            near[i, best] = own
            _take_in(row, -weight, centres, counts, own)
            _take_in(row, weight, centres, counts, near[i, 0])
            gain += weight * (saved - least)
            moved += weight
    return gain, moved


@kernel_of_rows(
    _WEIGHTS, *FRAME, reads(1, index, strided=True), reads(2, single), reads(2, single), reads(1),
    writes(1), writes(2, single), writes(2, single),
)  # fmt: skip
def add_beyond(
    X: Array, weights: Array, origin: Array, scale: Array, labels: Array,
    centres: Array, directions: Array, cuts: Array, counts: Array, sums: Array, row: Array,
) -> None:  # fmt: skip
    """Add up the deviations from each centre that pass its cut, along its direction. Without cuts, add them all."""
    for i in range(np.uintp(len(X))):
        c = labels[i]
        place_row(X, i, origin, scale, row, 0)
        weight = weights[i]
        if len(cuts):
            along = in_every_single(0.0)
            for a in range(0, centres.shape[1], SINGLES):
                along += (singles_at(row, (0, a)) - singles_at(centres, (c, a))) * singles_at(directions, (c, a))
            weight *= total(along) > cuts[c]
        counts[c] += weight
        for a in range(0, centres.shape[1], SINGLES):
            deviation = singles_at(row, (0, a)) - singles_at(centres, (c, a))
            store(sums, (c, a), singles_at(sums, (c, a)) + weight * deviation)
