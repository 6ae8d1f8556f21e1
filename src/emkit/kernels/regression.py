"""Sums over the rows for regressions: weighted Gram matrices, and whole E-steps for Gaussian and Poisson experts."""

from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import kernel, part, reads, writes
from emkit.kernels.moments import add_counts
from emkit.kernels.posterior import RUNS, bayes_rule, for_runs, found
from emkit.kernels.simd.elementary import exp
from emkit.kernels.simd.tiles import TILE, load_columns, per_thread, tile
from emkit.kernels.simd.vectors import ROWS, if_greater, in_every_row, rows_at, store, total

WIDE = 64
"""From this many predictors, BLAS is faster."""

_STRIDED = reads(2, strided=True)


def _in_fours(n: int) -> int:
    return -(-n // 4) * 4


@per_thread
def _gram_scratch(p: int, n_lines: int) -> tuple[Array, Array]:
    return tile(p), tile(n_lines)


@per_thread
def _expert_scratch(p: int, k: int) -> tuple[Array, ...]:
    return tile(p), tile(2), tile(k), tile(k), tile(_in_fours(k)), tile(4)


def _mirrored(grams: Array) -> Array:
    return np.where(np.tri(grams.shape[1], dtype=bool), grams, grams.mT)


def weighted_grams(Z: Array, weights: Array) -> Array:
    """Z' diag(w) Z, for each line w of `weights`."""
    if (p := Z.shape[1]) >= WIDE:
        return np.array([(Z.T * own) @ Z for own in weights]).reshape(-1, p, p)
    grams = np.zeros((_in_fours(len(weights)), p, p))
    _weighted_grams(Z, weights, grams, *_gram_scratch(p, 4))
    return _mirrored(grams[: len(weights)])


def expect(
    Z: Array,
    responses: Array,
    notes: tuple[Array, Array],
    hard: bool,
    lines: Array,
    constants: Array,
    precisions: Array,
) -> tuple[Any, Array, Array, Array, Array]:
    """A mixture's E-step. `responses` has each row's response and offset. Without `precisions`, they are Poisson.

    Returns the log-likelihood and the counts. Then, weighted by the posterior: Z' times the residuals, the Grams,
    and the squared residuals. For the Poisson, the Gram matrices are weighted by the means too, and the last is theirs.
    """
    k, p = lines.shape
    totals = np.zeros(k), np.zeros((k, p)), np.zeros((_in_fours(k), p, p)), np.zeros(k)
    runs = constants.shape[:-1]
    by_run = for_runs(*notes, hard, runs)
    _expect(Z, responses, *by_run, lines, constants.ravel(), precisions, *totals, *_expert_scratch(p, k))
    return found(by_run[-1], runs), totals[0], totals[1], _mirrored(totals[2][:k]), totals[3]


@part
def _add_four_grams(z: Array, width: int, w: Array, top: int, grams: Array, c: int) -> None:
    """The lower triangles, for four lines of weights from `top`, so that each product is made once for them."""
    for a in range(len(z)):
        for b in range(a + 1):
            s0 = in_every_row(0.0)
            s1 = in_every_row(0.0)
            s2 = in_every_row(0.0)
            s3 = in_every_row(0.0)
            for i in range(0, width, ROWS):
                product = rows_at(z, (a, i)) * rows_at(z, (b, i))
                s0 += product * rows_at(w, (top, i))
                s1 += product * rows_at(w, (top + 1, i))
                s2 += product * rows_at(w, (top + 2, i))
                s3 += product * rows_at(w, (top + 3, i))
            grams[c, a, b] += total(s0)
            grams[c + 1, a, b] += total(s1)
            grams[c + 2, a, b] += total(s2)
            grams[c + 3, a, b] += total(s3)


@part
def _sum_of_products(a: Array, line_of_a: int, b: Array, line_of_b: int, width: int) -> float:
    products = in_every_row(0.0)
    for i in range(0, width, ROWS):
        products += rows_at(a, (line_of_a, i)) * rows_at(b, (line_of_b, i))
    return total(products)


@kernel(_STRIDED, _STRIDED, writes(3), writes(2), writes(2))
def _weighted_grams(Z: Array, weights: Array, grams: Array, z: Array, w: Array) -> None:
    for first in range(0, len(Z), TILE):
        n_rows, width = load_columns(Z, first, z)
        for c in range(0, len(weights), 4):
            for j in range(4):
                count = np.uintp(n_rows if c + j < len(weights) else 0)
                for i in range(count):
                    w[j, i] = weights[c + j, np.uintp(first) + i]
                for i in range(count, np.uintp(width)):
                    w[j, i] = 0.0
            _add_four_grams(z, width, w, 0, grams, c)


@kernel(
    _STRIDED, _STRIDED, *RUNS, reads(2), reads(1), reads(1),
    writes(1), writes(2), writes(3), writes(1), *[writes(2)] * 6,
)  # fmt: skip
def _expect(
    Z: Array, responses: Array, weights: Array, labels: Array, hard: bool, log_likelihoods: Array,
    lines: Array, constants: Array, precisions: Array, counts: Array, slopes: Array, grams: Array, spreads: Array,
    z: Array, y: Array, joint: Array, residuals: Array, bends: Array, notes: Array,
) -> None:  # fmt: skip
    poisson = len(precisions) == 0
    for first in range(0, len(Z), TILE):
        n_rows, width = load_columns(Z, first, z)
        load_columns(responses, first, y)
        for c in range(len(lines)):
            for i in range(0, width, ROWS):
                mean = rows_at(y, (1, i))
                response = rows_at(y, (0, i))
                for j in range(len(z)):
                    mean += lines[c, j] * rows_at(z, (j, i))
                if poisson:
                    eta = mean
                    mean = exp(if_greater(mean, 200.0, 200.0, if_greater(mean, -300.0, mean, -300.0)))
                    store(joint, (c, i), constants[c] + response * eta - mean)
                    store(bends, (c, i), mean)
                else:
                    store(joint, (c, i), constants[c] - precisions[c] / 2 * (response - mean) * (response - mean))
                store(residuals, (c, i), response - mean)
        bayes_rule(joint, first, n_rows, width, notes, weights, labels, hard, log_likelihoods)
        add_counts(joint, width, counts)
        for c in range(len(lines)):
            spread = in_every_row(0.0)
            for i in range(0, width, ROWS):
                responsibility = rows_at(joint, (c, i))
                residual = rows_at(residuals, (c, i))
                bend = responsibility * rows_at(bends, (c, i)) if poisson else responsibility
                spread += bend if poisson else responsibility * residual * residual
                store(bends, (c, i), bend)
                store(residuals, (c, i), responsibility * residual)
            spreads[c] += total(spread)
            for j in range(len(z)):
                slopes[c, j] += _sum_of_products(residuals, c, z, j, width)
        for c in range(0, len(lines), 4):
            _add_four_grams(z, width, bends, c, grams, c)
