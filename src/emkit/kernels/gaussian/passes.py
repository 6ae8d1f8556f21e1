"""Whole passes of Gaussian components over a batch, put together from the density, posterior and moments."""

import math
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.kernels import posterior
from emkit.kernels.compiler import kernel, part, reads, real, writes
from emkit.kernels.gaussian.density import correlated_density, independent_density
from emkit.kernels.moments import add_counts, add_narrow_moments, add_wide_moments
from emkit.kernels.posterior import (
    OUTPUTS,
    RUNS,
    WEIGHTS_AND_LABELS,
    Outputs,
    for_runs,
    found,
    is_weightless,
    note_rows,
    note_run,
    run_bayes_rule,
    write_outputs,
)
from emkit.kernels.simd.tiles import TILE, aligned, load_columns, load_rows, padded, per_thread, tile
from emkit.kernels.simd.vectors import ROWS, in_every_row, store

_LOG_2_PI = math.log(2 * math.pi)
_WIDE = 8  # From this many columns, moments may be faster along the columns than along the rows.


class Densities(NamedTuple):
    means: Array
    slopes: Array
    """As from `factorize`; empty if the columns are independent."""
    precisions: Array
    """The reciprocals of the residual variances."""
    peaks: Array
    """Each component's log-density at its mean, plus its log-weight. Any further entries are flat components."""


def densities_of(means: Array, slopes: Array, variances: Array, log_weights: Array) -> Densities:
    """From the residual variances. `log_weights` has an entry for each component, and for any flat ones after them."""
    precisions = np.empty(variances.shape)
    peaks = log_weights.flatten()
    _add_peaks(variances, precisions, peaks)
    return Densities(np.ascontiguousarray(means), slopes, precisions, peaks)


@kernel(reads(2, strided=True), writes(2), writes(1))
def _add_peaks(variances: Array, precisions: Array, peaks: Array) -> None:
    for c in range(np.uintp(len(variances))):
        for a in range(np.uintp(variances.shape[1])):
            precisions[c, a] = 1 / variances[c, a]
            peaks[c] -= (math.log(variances[c, a]) + _LOG_2_PI) / 2


_X = reads(2, strided=True)
_DENSITIES = (reads(2), reads(3), reads(2), reads(1))
_TOTALS = (writes(1), writes(2), writes(3))


@per_thread
def _density_scratch(k: int, d: int) -> tuple[Array, ...]:
    return tile(d), aligned(d, ROWS), tile(k), tile(4)


@per_thread
def _moment_scratch(d: int) -> tuple[Array, ...]:
    if d < _WIDE:
        return aligned(0, 0), aligned(0, 0), tile(1)
    return tuple(aligned(TILE, padded(d) + 8) for _ in range(3))


class _Totals:
    """Running moments in the padded form that the kernels fill."""

    def __init__(self, centres: Array, n_counts: int, correlated: bool) -> None:
        k, d = centres.shape
        self.d = d
        self.correlated = correlated
        self.centres = centres
        self.sparse_below = 0.0
        height = width = d
        if d >= _WIDE:
            height = -(-d // 4) * 4
            width = padded(d)
            self.centres = np.zeros((k, width))
            self.centres[:, :d] = centres
            # The measured share of non-zero responsibilities at which the two ways take the same time.
            self.sparse_below = d / 28 if correlated else 0.15
        self.arrays = (np.zeros(n_counts), np.zeros((k, width)), np.zeros((k, height if correlated else 1, width)))

    def moments(self) -> tuple[Array, Array, Array]:
        counts, sums, squares = self.arrays
        d = self.d
        return counts, sums[:, :d], squares[:, :d, :d] if self.correlated else squares[:, 0, :d]


def expect(
    X: Array, weights: Array, labels: Array, densities: Densities, hard: bool, runs: tuple[int, ...] = ()
) -> tuple[Any, tuple[Array, Array, Array]]:
    """A mixture's log-likelihood, and its counts, sums and squares about the means."""
    k = len(densities.peaks)
    d = X.shape[1]
    totals = _Totals(densities.means, k, correlated=densities.slopes.size > 0)
    scratch = (*_density_scratch(k // math.prod(runs), d), *_moment_scratch(d))
    sums = totals.centres, totals.sparse_below, *totals.arrays
    notes = for_runs(weights, labels, hard, runs)
    _expect(X, *notes, *densities, *sums, *scratch)
    return found(notes[-1], runs), totals.moments()


def evaluate(X: Array, densities: Densities, outputs: Outputs) -> float:
    """Fill `outputs`. The result is finite only if every row has a positive density."""
    scratch = _density_scratch(len(densities.peaks), X.shape[1])
    return _evaluate(X, posterior.NO_WEIGHTS, posterior.NO_LABELS, *densities, *outputs, *scratch)


def weighted_moments(X: Array, resp: Array, centres: Array, correlated: bool) -> tuple[Array, Array, Array]:
    """Counts, sums and squares about `centres`, for responsibilities (components x rows) from any model."""
    k, d = centres.shape
    totals = _Totals(centres, k, correlated)
    columns, _, tile_of_resp, _ = _density_scratch(k, d)
    scratch = (columns, tile_of_resp, *_moment_scratch(d))
    _weighted_moments(X, resp.T, totals.centres, totals.sparse_below, *totals.arrays, *scratch)
    return totals.moments()


@part
def _log_joint(
    columns: Array,
    width: int,
    means: Array,
    slopes: Array,
    precisions: Array,
    peaks: Array,
    residuals: Array,
    joint: Array,
) -> None:
    if slopes.size:
        correlated_density(columns, width, means, slopes, precisions, peaks, residuals, joint)
    else:
        independent_density(columns, width, means, precisions, peaks, joint)
    for c in range(len(means), len(peaks)):
        for i in range(0, width, ROWS):
            store(joint, (c, i), in_every_row(peaks[c]))


@part
def _add_moments(
    X: Array, first: int, n_rows: int, width: int, columns: Array, resp: Array, centres: Array, sparse_below: float,
    counts: Array, sums: Array, squares: Array, rows: Array, deviations: Array, weighted: Array,
) -> None:  # fmt: skip
    if add_counts(resp, width, counts) < sparse_below * width * len(resp):
        load_rows(X, first, n_rows, rows)
        add_wide_moments(rows, width, resp, centres, deviations, weighted, sums, squares)
    else:
        add_narrow_moments(columns, width, resp, centres, weighted, sums, squares)


@part
def _mirror(squares: Array) -> None:
    for c in range(len(squares)):
        for a in range(squares.shape[1]):
            for b in range(a):
                squares[c, b, a] = squares[c, a, b]


@kernel(_X, *RUNS, *_DENSITIES, reads(2), real, *_TOTALS, *[writes(2)] * 7)
def _expect(
    X: Array, weights: Array, labels: Array, hard: bool, log_likelihoods: Array,
    means: Array, slopes: Array, precisions: Array, peaks: Array,
    centres: Array, sparse_below: float, counts: Array, sums: Array, squares: Array,
    columns: Array, residuals: Array, joint: Array, notes: Array, rows: Array, deviations: Array, weighted: Array,
) -> None:  # fmt: skip
    for first in range(0, len(X), TILE):
        n_rows, width = load_columns(X, first, columns)
        for run in range(len(log_likelihoods)):
            if is_weightless(weights, run, first, n_rows):
                continue
            own = slice(run * len(joint), (run + 1) * len(joint))
            note_run(weights, labels, run, first, n_rows, notes)
            _log_joint(columns, width, means[own], slopes[own], precisions[own], peaks[own], residuals, joint)
            log_likelihoods[run] += run_bayes_rule(joint, width, notes, labels.shape[1] > 0, hard)
            _add_moments(
                X, first, n_rows, width, columns, joint, centres[own], sparse_below,
                counts[own], sums[own], squares[own], rows, deviations, weighted,
            )  # fmt: skip
    _mirror(squares)


@kernel(_X, *WEIGHTS_AND_LABELS, *_DENSITIES, *OUTPUTS, *[writes(2)] * 4)
def _evaluate(
    X: Array, weights: Array, labels: Array,
    means: Array, slopes: Array, precisions: Array, peaks: Array,
    log_density: Array, best: Array, probabilities: Array, log_joint: Array,
    columns: Array, residuals: Array, joint: Array, notes: Array,
) -> float:  # fmt: skip
    check = 0.0
    for first in range(0, len(X), TILE):
        n_rows, width = load_columns(X, first, columns)
        note_rows(weights, labels, first, n_rows, notes)
        _log_joint(columns, width, means, slopes, precisions, peaks, residuals, joint)
        check += write_outputs(joint, first, n_rows, width, notes, log_density, best, probabilities, log_joint)
    return check


@kernel(_X, _X, reads(2), real, *_TOTALS, *[writes(2)] * 5)
def _weighted_moments(
    X: Array, all_resp: Array, centres: Array, sparse_below: float, counts: Array, sums: Array, squares: Array,
    columns: Array, resp: Array, rows: Array, deviations: Array, weighted: Array,
) -> None:  # fmt: skip
    for first in range(0, len(X), TILE):
        n_rows, width = load_columns(X, first, columns)
        load_columns(all_resp, first, resp)
        for c in range(len(resp)):
            for i in range(n_rows, width):
                resp[c, i] = 0.0
        _add_moments(
            X, first, n_rows, width, columns, resp, centres, sparse_below,
            counts, sums, squares, rows, deviations, weighted,
        )  # fmt: skip
    _mirror(squares)
