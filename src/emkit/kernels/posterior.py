"""Bayes' rule on a tile: from joint log-densities (components x rows) to responsibilities."""

from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import flag, integer, part, reads, writes
from emkit.kernels.simd.elementary import exp, log
from emkit.kernels.simd.tiles import TILE, unload_columns
from emkit.kernels.simd.vectors import ROWS, if_equal, if_greater, in_every_row, rows_at, store, total

NEGLIGIBLE = -40.0
"""A log-odds against the best component that cannot change a sum. Such rows are skipped in a fit."""

SLIGHT = -7.0
"""A log-odds that a rough E-step skips."""

UNDERFLOW = -690.0
"""The log-odds under which a probability would be subnormal, and slow."""

# What is known or found about each row, as lines of one tile.
WEIGHT, LABEL, LOG_DENSITY, BEST = range(4)

NO_WEIGHTS = np.empty(0)
NO_LABELS = np.empty(0, np.int64)
WEIGHTS_AND_LABELS = (reads(1, strided=True), reads(1, integer, strided=True))


def weights_and_labels(weights: Array | None, labels: Array | None) -> tuple[Array, Array]:
    return NO_WEIGHTS if weights is None else weights, NO_LABELS if labels is None else labels


RUNS = (reads(2, strided=True), reads(2, integer, strided=True), flag, writes(1))


def for_runs(weights: Array, labels: Array, hard: bool, runs: tuple[int, ...]) -> tuple[Array, Array, bool, Array]:
    """What `bayes_rule` takes, ending with room for the log-likelihoods. `runs` is their shape: () for a single run.

    The weights and the labels have an entry for each row, or for each row and run.
    """
    return _by_run(weights), _by_run(labels), hard, np.zeros(runs or 1)


def _by_run(values: Array) -> Array:
    return values.T if values.ndim == 2 else values[None]


def found(log_likelihoods: Array, runs: tuple[int, ...]) -> Any:
    """A plain number for a single run."""
    return log_likelihoods if runs else log_likelihoods.item()


class Outputs(NamedTuple):
    """Where to write what is found for each row. What is left empty is not computed."""

    log_density: Array = np.empty(0)
    best: Array = np.empty(0, np.int64)
    probabilities: Array = np.empty((0, 0))
    log_joint: Array = np.empty((0, 0))

    def at(self, place: slice) -> Outputs:
        return Outputs(*(array[place] for array in self))


OUTPUTS = (writes(1), writes(1, integer), writes(2, strided=True), writes(2, strided=True))


@part
def note_rows(weights: Array, labels: Array, first: int, n_rows: int, notes: Array) -> None:
    """Note each row's WEIGHT, which is zero past the last row, and its LABEL."""
    for i in range(0, TILE, ROWS):
        store(notes, (WEIGHT, i), in_every_row(1.0))
    for i in range(n_rows, TILE):
        notes[WEIGHT, i] = 0.0
        notes[LABEL, i] = -1.0
    for i in range(n_rows if len(weights) else 0):
        notes[WEIGHT, i] = weights[first + i]
    for i in range(n_rows if len(labels) else 0):
        notes[LABEL, i] = labels[first + i]


@part
def keep_labelled(joint: Array, width: int, notes: Array) -> None:
    """Rule out every other component for the rows whose LABEL is not negative."""
    for c in range(len(joint)):
        for i in range(0, width, ROWS):
            label = rows_at(notes, (LABEL, i))
            value = rows_at(joint, (c, i))
            store(joint, (c, i), if_greater(label, -1.0, if_equal(label, c, value, -np.inf), value))


@part
def find_best(joint: Array, width: int, notes: Array) -> None:
    """Note each row's BEST component (the first, in a tie) and its joint LOG_DENSITY."""
    for i in range(0, width, ROWS):
        largest = in_every_row(-np.inf)
        best = in_every_row(0.0)
        for c in range(len(joint)):
            value = rows_at(joint, (c, i))
            best = if_greater(value, largest, c, best)
            largest = if_greater(value, largest, value, largest)
        store(notes, (LOG_DENSITY, i), largest)
        store(notes, (BEST, i), best)


@part
def assign(joint: Array, width: int, notes: Array) -> None:
    """After `find_best`, give each row's whole WEIGHT to its best component."""
    for c in range(len(joint)):
        for i in range(0, width, ROWS):
            store(joint, (c, i), if_equal(rows_at(notes, (BEST, i)), c, rows_at(notes, (WEIGHT, i)), 0.0))


@part
def normalise(joint: Array, width: int, notes: Array, cutoff: float) -> None:
    """After `find_best`, write each row's WEIGHT times its posterior, and note its marginal LOG_DENSITY."""
    for i in range(0, width, ROWS):
        largest = rows_at(notes, (LOG_DENSITY, i))
        odds_sum = in_every_row(0.0)
        for c in range(len(joint)):
            log_odds = rows_at(joint, (c, i)) - largest
            odds = if_greater(log_odds, cutoff, exp(if_greater(log_odds, cutoff, log_odds, cutoff)), 0.0)
            store(joint, (c, i), odds)
            odds_sum += odds
        store(notes, (LOG_DENSITY, i), largest + log(odds_sum))
        weight_per_odds = rows_at(notes, (WEIGHT, i)) / odds_sum
        for c in range(len(joint)):
            store(joint, (c, i), rows_at(joint, (c, i)) * weight_per_odds)


@part
def weighted_log_density(width: int, notes: Array) -> float:
    terms = in_every_row(0.0)
    for i in range(0, width, ROWS):
        terms += rows_at(notes, (WEIGHT, i)) * rows_at(notes, (LOG_DENSITY, i))
    return total(terms)


@part
def note_run(weights: Array, labels: Array, run: int, first: int, n_rows: int, notes: Array) -> None:
    """As `note_rows`, for one run after another. A single line of weights or labels serves them all."""
    if run < len(weights) or run < len(labels):
        note_rows(weights[run % len(weights)], labels[run % len(labels)], first, n_rows, notes)


@part
def is_weightless(weights: Array, run: int, first: int, n_rows: int) -> bool:
    """Whether a run that has weights of its own gives these rows none."""
    if len(weights) == 1:
        return False
    for i in range(np.uintp(first), np.uintp(first + n_rows)):  # noqa: SIM110
        if weights[np.uintp(run), i] != 0:
            return False
    return True


@part
def run_bayes_rule(joint: Array, width: int, notes: Array, labelled: bool, hard: bool) -> float:
    """The E-step of a mixture: turn `joint` into weighted responsibilities, and return the log-likelihood."""
    if labelled:
        keep_labelled(joint, width, notes)
    find_best(joint, width, notes)
    if hard:
        assign(joint, width, notes)
    else:
        normalise(joint, width, notes, NEGLIGIBLE)
    return weighted_log_density(width, notes)


@part
def bayes_rule(
    joint: Array, first: int, n_rows: int, width: int, notes: Array,
    weights: Array, labels: Array, hard: bool, log_likelihoods: Array,
) -> None:  # fmt: skip
    """The same where `joint` has the components of one run after another. It adds to their log-likelihoods."""
    k = len(joint) // len(log_likelihoods)
    for run in range(len(log_likelihoods)):
        note_run(weights, labels, run, first, n_rows, notes)
        log_likelihoods[run] += run_bayes_rule(joint[run * k : run * k + k], width, notes, labels.shape[1] > 0, hard)


@part
def write_outputs(
    joint: Array, first: int, n_rows: int, width: int, notes: Array,
    log_density: Array, best: Array, probabilities: Array, log_joint: Array,
) -> float:  # fmt: skip
    """Fill the `Outputs` for one tile. The result is finite only if every row has a positive density."""
    if len(log_joint):
        unload_columns(joint, first, n_rows, log_joint)
    find_best(joint, width, notes)
    if len(log_density) or len(probabilities):
        normalise(joint, width, notes, UNDERFLOW)
    offset = np.uintp(first)
    for i in range(np.uintp(n_rows if len(best) else 0)):
        best[offset + i] = np.int64(notes[BEST, i])
    for i in range(np.uintp(n_rows if len(log_density) else 0)):
        log_density[offset + i] = notes[LOG_DENSITY, i]
    if len(probabilities):
        unload_columns(joint, first, n_rows, probabilities)
    return weighted_log_density(width, notes)
