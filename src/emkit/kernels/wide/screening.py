"""The E-step of uncorrelated Gaussians, and of k-means, with far components skipped.

A log-density is linear in a row's values and their squares, so one product in float32 gives them all. A last feature,
the length of the others, adds the most that rounding can have taken off: each score is then an upper bound. Only the
components whose bound comes near the best are computed in float64, and so float32 never shows in a result.
"""

import math
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import index, integer, kernel_of_rows, part, reads, real, single, writes
from emkit.kernels.posterior import NO_LABELS, NO_WEIGHTS, WEIGHTS_AND_LABELS, Outputs
from emkit.kernels.simd.tiles import aligned, padded, per_thread
from emkit.kernels.simd.vectors import (
    COLUMNS,
    SINGLES,
    columns_at,
    if_greater,
    in_every_column,
    in_every_single,
    lowest_bit,
    positive_mask,
    singles_at,
    store,
    total,
)
from emkit.kernels.wide.products import (
    FRAME,
    PANELS,
    TILE,
    Frame,
    Panels,
    as_floats,
    multiply,
    note_maxima,
    place_row,
    take_best,
)

_ROUNDING = 2.0**-24
_STEEPEST = 1e18  # With a steeper slope a product might overflow, so that component is never skipped.
_UNWANTED = np.empty((0, 0))
_NO_OUTPUTS = Outputs()


class Totals(NamedTuple):
    log_likelihood: float
    counts: Array
    sums: Array
    """Of the deviations from the means."""
    squares: Array


class Screen:
    """Components whose log-joint is peak - sum(precision * (x - mean)²) / 2.

    `precisions` is components x columns or, for round components, components x 1. A component is skipped where its
    log-odds against the best are under `cutoff`. With a cutoff of 0, each row goes wholly to the first of the best.
    """

    def __init__(self, means: Array, precisions: Array, peaks: Array, cutoff: float) -> None:
        self.shape = means.shape
        is_round = precisions.shape[1] == 1
        with np.errstate(all="ignore"):
            frame = Frame.around(means[:: 1 + len(means) // 64]) if is_round else _by_precision(means, precisions)
            curvatures = precisions / frame.scale[: precisions.shape[1]] ** 2
            self._panels = _upper_bounds((means - frame.origin) * frame.scale, curvatures, peaks)
        exact = _in_columns(means), np.ascontiguousarray(precisions) if is_round else _in_columns(precisions)
        self._arrays = *frame, *self._panels, *exact, np.ascontiguousarray(peaks), cutoff

    def totals(self, X: Array, weights: Array, labels: Array, with_squares: bool) -> Totals:
        """A row whose label is not negative goes to that component."""
        k, d = self.shape
        counts = np.zeros(k)
        sums = aligned(k, padded(d))
        squares = aligned(k, padded(d)) if with_squares else _UNWANTED
        found = self._pass(X, weights, labels, _NO_OUTPUTS, counts, sums, squares)
        return Totals(found, counts, sums[:, :d], squares[:, :d])

    def fill(self, X: Array, outputs: Outputs) -> float:
        """Write each row's log-density and best component. The result is finite only if every log-density is."""
        return self._pass(X, NO_WEIGHTS, NO_LABELS, outputs, np.empty(0), _UNWANTED, _UNWANTED)

    def _pass(self, X: Array, weights: Array, labels: Array, outputs: Outputs, *totals: Array) -> float:
        scratch = *self._panels.scratch(), *_row_scratch(*self.shape)
        written = outputs.log_density, outputs.best, *totals
        return _screened(as_floats(X), weights, labels, *self._arrays, *written, *scratch)


class ScreenedCentres:
    """As `Centres`. With a precision of 2 and no peak, a log-density is minus the squared distance."""

    def __init__(self, points: Array) -> None:
        self._screen = Screen(points, np.full((len(points), 1), 2.0), np.zeros(len(points)), cutoff=0.0)

    def lloyd(self, X: Array, weights: Array) -> tuple[float, Array, Array]:
        found, counts, sums, _ = self._screen.totals(X, weights, NO_LABELS, with_squares=False)
        return abs(found), counts, sums

    def nearest(self, X: Array, labels: Array, distances: Array) -> float:
        check = self._screen.fill(X, Outputs(distances, labels))
        np.abs(distances, out=distances)
        return check


def is_wide(n_rows: int, k: int, d: int) -> bool:
    """Whether the product can take most of a pass's work, and the rows repay its preparation."""
    return n_rows >= 256 and k >= 12 and d >= 32 and k * d >= 1536


def near_share(means: Array, precisions: Array, peaks: Array, cutoff: float) -> float:
    """Roughly, the share of the components that a row could not skip. Some of the means stand in for the rows."""
    rows = means[:: 1 + len(means) // 8]
    centres = means - rows[0]
    rows = rows - rows[0]
    with np.errstate(all="ignore"):
        slopes = centres * precisions
        curvatures = np.broadcast_to(precisions, means.shape)
        joint = peaks + rows @ slopes.T - (np.vecdot(slopes, centres) + rows**2 @ curvatures.T) / 2
        return float(np.mean(joint - joint.max(axis=1, keepdims=True) > cutoff))


def _by_precision(means: Array, precisions: Array) -> Frame:
    some = slice(None, None, 1 + len(means) // 16)
    return Frame(np.median(means[some], axis=0), np.sqrt(np.median(precisions[some], axis=0) / means.shape[1]))


def _upper_bounds(centres: Array, curvatures: Array, peaks: Array) -> Panels:
    """By Cauchy and Schwarz, a sum of m products is off by at most m roundings of the product of two lengths."""
    k, d = centres.shape
    slopes = np.empty((k, d + curvatures.shape[1] + 1))
    np.multiply(centres, curvatures, out=slopes[:, :d])
    np.multiply(curvatures, -0.5, out=slopes[:, d:-1])
    error = 2 * _ROUNDING * (slopes.shape[1] + 8)
    lengths = np.sqrt(np.vecdot(slopes[:, :-1], slopes[:, :-1]))
    slopes[:, -1] = error * lengths
    at_origin = np.vecdot(slopes[:, :d], centres) / 2
    intercepts = peaks - at_origin
    intercepts *= 1 + error * np.sign(intercepts)
    intercepts += 1e-30  # For what underflows.
    unsafe = ~((lengths < _STEEPEST) & (at_origin < _STEEPEST**2))
    slopes[unsafe] = 0
    intercepts[unsafe] = np.inf
    return Panels.of(slopes, intercepts)


def _in_columns(values: Array) -> Array:
    result = aligned(len(values), padded(values.shape[1]))
    result[:, : values.shape[1]] = values
    return result


@per_thread
def _row_scratch(k: int, d: int) -> tuple[Array, Array, Array]:
    return aligned(1, padded(d)), np.empty(k, np.int32), np.empty(k)


@part
def _add_squares(features: Array, i: int, d: int, depth: int) -> None:
    """After a row's d values, write their squares or the sum of those, and then the length of all that."""
    row = np.uintp(i)
    for a in range(d, (d + SINGLES - 1) // SINGLES * SINGLES):
        features[row, np.uintp(a)] = 0.0
    second = in_every_single(0.0)
    fourth = in_every_single(0.0)
    for a in range(0, d, SINGLES):
        squares = singles_at(features, (i, a)) * singles_at(features, (i, a))
        second += squares
        fourth += squares * squares
    length = total(second)
    if depth == d + 2:
        features[row, np.uintp(d)] = length
        length += length * length
    else:
        for a in range(np.uintp(d)):
            features[row, np.uintp(d) + a] = features[row, a] * features[row, a]
        length += total(fourth)
    features[row, np.uintp(depth - 1)] = math.sqrt(length) + 1e-18


@part
def _log_joint(row: Array, c: int, means: Array, precisions: Array, peaks: Array) -> float:
    distance = in_every_column(0.0)
    if precisions.shape[1] == 1:
        for a in range(0, row.shape[1], COLUMNS):
            deviation = columns_at(row, (0, a)) - columns_at(means, (c, a))
            distance += deviation * deviation
        return peaks[c] - 0.5 * precisions[c, 0] * total(distance)
    for a in range(0, row.shape[1], COLUMNS):
        deviation = columns_at(row, (0, a)) - columns_at(means, (c, a))
        distance += deviation * columns_at(precisions, (c, a)) * deviation
    return peaks[c] - 0.5 * total(distance)


@part
def _add_row(row: Array, c: int, weight: float, means: Array, sums: Array, squares: Array) -> None:
    for a in range(0, row.shape[1], COLUMNS):
        deviation = columns_at(row, (0, a)) - columns_at(means, (c, a))
        store(sums, (c, a), columns_at(sums, (c, a)) + weight * deviation)
        if len(squares):
            store(squares, (c, a), columns_at(squares, (c, a)) + weight * deviation * deviation)


@part
def _near_components(
    row: Array, scores: Array, i: int, width: int, means: Array, precisions: Array, peaks: Array, cutoff: float,
    near: Array, joint: Array,
) -> tuple[int, int, float]:  # fmt: skip
    """List the components that the bounds leave in doubt. Return their number, the best, and its log-joint."""
    k = len(peaks)
    note_maxima(scores, i, width)
    first = best = min(take_best(scores, i, width)[0], k - 1)
    near[0] = best
    joint[0] = top = _log_joint(row, best, means, precisions, peaks)
    n_near = 1
    for group in range(0, width, SINGLES):
        least = top + cutoff - 2 * _ROUNDING * abs(top + cutoff)
        remaining = positive_mask(if_greater(in_every_single(least), singles_at(scores, (i, group)), 0.0, 1.0))
        while remaining:
            c = group + lowest_bit(remaining)
            remaining &= remaining - 1
            if c < k and c != first:
                near[n_near] = c
                joint[n_near] = own = _log_joint(row, c, means, precisions, peaks)
                n_near += 1
                if own > top or (own == top and c < best):
                    best = c
                    top = own
    return n_near, best, top


@kernel_of_rows(
    *WEIGHTS_AND_LABELS, *FRAME, *PANELS, reads(2), reads(2), reads(1), real,
    writes(1), writes(1, integer), writes(1), writes(2), writes(2),
    writes(2, single), writes(2, single), writes(2), writes(1, index), writes(1),
)  # fmt: skip
def _screened(
    X: Array, weights: Array, known: Array, origin: Array, scale: Array, slopes: Array, intercepts: Array,
    means: Array, precisions: Array, peaks: Array, cutoff: float,
    log_density: Array, labels: Array, counts: Array, sums: Array, squares: Array,
    features: Array, scores: Array, row: Array, near: Array, joint: Array,
) -> float:  # fmt: skip
    log_likelihood = 0.0
    for first in range(0, len(X), TILE):
        n_rows = min(TILE, len(X) - first)
        n_scored = 0 if len(known) else n_rows
        for i in range(n_rows if len(known) else 0):
            n_scored = i + 1 if known[first + i] < 0 else n_scored
        for i in range(n_scored):
            place_row(X, first + i, origin, scale, features, i)
            _add_squares(features, i, X.shape[1], slopes.shape[1])
        multiply(features, n_scored, slopes, intercepts, scores)
        for i in range(n_rows):
            at = np.uintp(first + i)
            for a in range(np.uintp(X.shape[1])):
                row[0, a] = X[at, a]
            if len(known) and known[at] >= 0:
                n_near = 1
                near[0] = best = known[at]
                joint[0] = top = _log_joint(row, best, means, precisions, peaks)
            else:
                n_near, best, top = _near_components(
                    row, scores, i, len(intercepts), means, precisions, peaks, cutoff, near, joint
                )
            odds = 1.0
            for j in range(n_near):  # From here on, `joint` holds the odds against the best.
                counted = near[j] != best and joint[j] - top > cutoff
                joint[j] = math.exp(joint[j] - top) if counted else 1.0 * (near[j] == best)
                odds += joint[j] * counted
            own = top + math.log(odds) if odds > 1 else top
            weight = weights[at] if len(weights) else 1.0
            log_likelihood += weight * own
            if len(log_density):
                log_density[at] = own
            if len(labels):
                labels[at] = best
            for j in range(n_near if len(counts) else 0):
                if joint[j]:
                    counts[near[j]] += weight * joint[j] / odds
                    _add_row(row, near[j], weight * joint[j] / odds, means, sums, squares)
    return log_likelihood
