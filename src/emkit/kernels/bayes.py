"""A mixture's E-step from log-densities that any family has worked out for a batch."""

from typing import Any

from emkit.arrays import Array
from emkit.kernels import posterior
from emkit.kernels.compiler import kernel, part, reads, writes
from emkit.kernels.moments import add_counts
from emkit.kernels.posterior import (
    OUTPUTS,
    RUNS,
    WEIGHTS_AND_LABELS,
    Outputs,
    bayes_rule,
    for_runs,
    found,
    note_rows,
    write_outputs,
)
from emkit.kernels.simd.tiles import TILE, load_columns, tile_and_notes, unload_columns
from emkit.kernels.simd.vectors import ROWS, rows_at, store


def to_responsibilities(
    log_densities: Array, log_weights: Array, weights: Array, labels: Array, hard: bool, counts: Array
) -> Any:
    """Turn log-densities (components x rows) into weighted responsibilities in place. Return the log-likelihood.

    If `log_weights` has a line for each of several runs, so has the result.
    """
    runs = log_weights.shape[:-1]
    notes = for_runs(weights, labels, hard, runs)
    _to_responsibilities(log_densities.T, log_weights.ravel(), *notes, counts, *tile_and_notes(len(counts)))
    return found(notes[-1], runs)


def to_outputs(log_densities: Array, log_weights: Array, outputs: Outputs) -> float:
    scratch = tile_and_notes(len(log_weights))
    return _to_outputs(log_densities.T, log_weights, posterior.NO_WEIGHTS, posterior.NO_LABELS, *outputs, *scratch)


@part
def _load_joint(log_densities: Array, first: int, log_weights: Array, joint: Array) -> tuple[int, int]:
    n_rows, width = load_columns(log_densities, first, joint)
    for c in range(len(joint)):
        for i in range(0, width, ROWS):
            store(joint, (c, i), rows_at(joint, (c, i)) + log_weights[c])
    return n_rows, width


@kernel(writes(2, strided=True), reads(1), *RUNS, writes(1), writes(2), writes(2))
def _to_responsibilities(
    table: Array, log_weights: Array, weights: Array, labels: Array, hard: bool, log_likelihoods: Array,
    counts: Array, joint: Array, notes: Array,
) -> None:  # fmt: skip
    for first in range(0, len(table), TILE):
        n_rows, width = _load_joint(table, first, log_weights, joint)
        bayes_rule(joint, first, n_rows, width, notes, weights, labels, hard, log_likelihoods)
        add_counts(joint, width, counts)
        unload_columns(joint, first, n_rows, table)


@kernel(reads(2, strided=True), reads(1), *WEIGHTS_AND_LABELS, *OUTPUTS, writes(2), writes(2))
def _to_outputs(
    table: Array, log_weights: Array, weights: Array, labels: Array,
    log_density: Array, best: Array, probabilities: Array, log_joint: Array, joint: Array, notes: Array,
) -> float:  # fmt: skip
    check = 0.0
    for first in range(0, len(table), TILE):
        n_rows, width = _load_joint(table, first, log_weights, joint)
        note_rows(weights, labels, first, n_rows, notes)
        check += write_outputs(joint, first, n_rows, width, notes, log_density, best, probabilities, log_joint)
    return check
