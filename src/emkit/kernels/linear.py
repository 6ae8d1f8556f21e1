"""A mixture's E-step for an exponential family, whose log-density is linear in some terms of the data."""

from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import integer, kernel, reads, writes
from emkit.kernels.moments import add_counts
from emkit.kernels.posterior import RUNS, bayes_rule, for_runs, found
from emkit.kernels.simd.tiles import TILE, aligned, tile_and_notes
from emkit.kernels.simd.vectors import ROWS, in_every_row, rows_at, store, total


def tiled(terms: Array) -> Array:
    """From terms x rows to tiles x terms x TILE, once, so that no pass has to transpose."""
    m, n = terms.shape
    tiles = aligned(-(-n // TILE), m, TILE)
    n_whole = n // TILE
    tiles[:n_whole] = terms[:, : n_whole * TILE].reshape(m, n_whole, TILE).swapaxes(0, 1)
    tiles[n_whole:, :, : n % TILE] = terms[:, n_whole * TILE :]
    return tiles


def expect(
    tiles: Array, n_rows: int, weights: Array, labels: Array, hard: bool, slopes: Array, intercepts: Array
) -> tuple[Any, Array, Array]:
    """The log-likelihood under joint densities intercepts + slopes @ terms, the counts, and each term's sums."""
    counts = np.zeros(len(slopes))
    sums = np.zeros(slopes.shape)
    runs = intercepts.shape[:-1]
    notes = for_runs(weights, labels, hard, runs)
    _expect(tiles, n_rows, *notes, slopes, intercepts.ravel(), counts, sums, *tile_and_notes(len(sums)))
    return found(notes[-1], runs), counts, sums


@kernel(reads(3), integer, *RUNS, reads(2), reads(1), writes(1), *[writes(2)] * 3)
def _expect(
    tiles: Array, n: int, weights: Array, labels: Array, hard: bool, log_likelihoods: Array,
    slopes: Array, intercepts: Array, counts: Array, sums: Array, joint: Array, notes: Array,
) -> None:  # fmt: skip
    for t in range(len(tiles)):
        for c in range(len(slopes)):
            for i in range(0, TILE, ROWS):
                value = in_every_row(intercepts[c])
                for j in range(slopes.shape[1]):
                    value += slopes[c, j] * rows_at(tiles, (t, j, i))
                store(joint, (c, i), value)
        bayes_rule(joint, t * TILE, min(TILE, n - t * TILE), TILE, notes, weights, labels, hard, log_likelihoods)
        add_counts(joint, TILE, counts)
        for c in range(len(slopes)):
            for j in range(slopes.shape[1]):
                products = in_every_row(0.0)
                for i in range(0, TILE, ROWS):
                    products += rows_at(joint, (c, i)) * rows_at(tiles, (t, j, i))
                sums[c, j] += total(products)
