"""Draws for the gaps of Gaussian rows, each given the rest of its row."""

import math

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import flag, integer, kernel, reads, writes


def draw_gaps(X: Array, unknown: Array, mean: Array, precision: Array, rng: np.random.Generator) -> None:
    """Overwrite the `unknown` cells of X."""
    d = len(mean)
    normals = rng.standard_normal(np.count_nonzero(unknown))
    _draw_gaps(X, unknown, mean, precision, normals, np.empty(d, np.int64), np.empty((2, d)), np.empty((d, d)))


@kernel(
    writes(2), reads(2, flag), reads(1), reads(2), reads(1), writes(1, integer), writes(2), writes(2), reorder_sums=True
)
def _draw_gaps(
    X: Array, unknown: Array, mean: Array, precision: Array, normals: Array, gaps: Array, lines: Array, root: Array
) -> None:
    """With L L' the precision among a row's gaps, they are L'^-1 (L^-1 pull + normals) from their mean."""
    deviations = lines[0]
    solved = lines[1]
    n_used = 0
    for i in range(len(X)):
        m = 0
        for a in range(len(mean)):
            gaps[m] = a
            m += unknown[i, a]
            deviations[a] = 0.0 if unknown[i, a] else X[i, a] - mean[a]
        for p in range(m):
            pull = 0.0
            for a in range(np.uintp(len(mean))):
                pull -= precision[gaps[p], a] * deviations[a]
            diagonal = precision[gaps[p], gaps[p]]
            pivot = diagonal
            for q in range(p):
                entry = precision[gaps[p], gaps[q]]
                for r in range(q):
                    entry -= root[p, r] * root[q, r]
                root[p, q] = entry / root[q, q]
                pivot -= root[p, q] ** 2
                pull -= root[p, q] * solved[q]
            root[p, p] = math.sqrt(max(pivot, 1e-14 * diagonal))
            solved[p] = pull / root[p, p]
        for p in range(m - 1, -1, -1):
            drawn = solved[p] + normals[n_used + p]
            for q in range(p + 1, m):
                drawn -= root[q, p] * solved[q]
            solved[p] = drawn / root[p, p]
            X[i, gaps[p]] = mean[gaps[p]] + solved[p]
        n_used += m
