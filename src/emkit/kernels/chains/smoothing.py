"""The scaled forward and backward recursions, on strands.

Scaled messages underflow, and a path that is lost so can be the one that later data would prove right.
So no message is let fall under a floor. That can only add mass, and `_MARGIN` checks that it added none.
"""

from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.kernels.chains.strands import (
    DENSITIES,
    NOTES,
    RESTART,
    ROUNDS,
    STRANDS,
    WEIGHT,
    copy,
    fill,
    hand_on,
    load_relative,
)
from emkit.kernels.compiler import kernel, part, reads, real, writes
from emkit.kernels.simd.elementary import exp, log
from emkit.kernels.simd.tiles import aligned, per_thread
from emkit.kernels.simd.vectors import (
    LANES,
    ROWS,
    if_greater,
    in_every_lane,
    in_every_row,
    lanes_at,
    rows_at,
    store,
    total,
)

_FLOOR = 1e-140
_MARGIN = 1e-110
AGREEMENT = 3e-13
_CHECK_EVERY = 8


@per_thread
def _scratch(n_steps: int, k: int) -> tuple[Array, ...]:
    shapes = [(n_steps + 1, k)] * 3 + [(n_steps,)] * 2 + [(k,)] * 2
    return aligned(k, n_steps * STRANDS), *(aligned(*shape, STRANDS) for shape in shapes)


def smooth(
    densities: Array, notes: Array, initial: Array, matrix: Array, n_rounds: int, negligible: float
) -> tuple[Array, ...]:
    """Returns, in order: the weighted smoothed probabilities, each step's log-density given the past, the counts
    of moves and of first states, the messages that entered each strand from either side, and the log-likelihood.

    That is NaN if the strands did not settle, and minus infinity if the floor may have mattered.
    The thread's next call overwrites the smoothed probabilities.
    """
    k = len(initial)
    n_steps = len(notes)
    resp, *scratch = _scratch(n_steps, k)
    predictive = np.empty((n_steps, STRANDS))
    moves = np.zeros((k, k))
    firsts = np.zeros(k)
    entering = np.empty((2, k, STRANDS))
    chain = initial, matrix, np.ascontiguousarray(matrix.T)
    outputs = resp, predictive, moves, firsts, entering
    return *outputs, _smooth(densities, notes, *chain, n_rounds, negligible, *outputs, *scratch)


@part
def _multiply(matrix: Array, messages: Array, s: int, result: Array) -> None:
    """result = matrix @ messages for ROWS strands: four lines at a time, of which the last may repeat."""
    last = len(matrix) - 1
    for j0 in range(0, last + 1, 4):
        j1 = min(j0 + 1, last)
        j2 = min(j0 + 2, last)
        j3 = min(j0 + 3, last)
        m0 = m1 = m2 = m3 = in_every_row(0.0)
        for i in range(last + 1):
            message = rows_at(messages, (i, s))
            m0 = m0 + matrix[j0, i] * message
            m1 = m1 + matrix[j1, i] * message
            m2 = m2 + matrix[j2, i] * message
            m3 = m3 + matrix[j3, i] * message
        store(result, (j0, s), m0)
        store(result, (j1, s), m1)
        store(result, (j2, s), m2)
        store(result, (j3, s), m3)


@part
def _weigh(messages: Array, likelihoods: Array, s: int, result: Array) -> Any:
    """result = messages * likelihoods, floored and scaled to sum to 1. Return the sum before scaling."""
    mass = in_every_row(0.0)
    for c in range(len(messages)):
        mass += rows_at(messages, (c, s)) * rows_at(likelihoods, (c, s)) + _FLOOR
    per_mass = 1.0 / mass
    for c in range(len(messages)):
        store(result, (c, s), (rows_at(messages, (c, s)) * rows_at(likelihoods, (c, s)) + _FLOOR) * per_mass)
    return mass


@part
def _agree(new: Array, old: Array) -> bool:
    excess = in_every_row(0.0)
    for c in range(len(new)):
        for s in range(0, STRANDS, ROWS):
            a = rows_at(new, (c, s))
            b = rows_at(old, (c, s))
            excess += if_greater(a, b * (1 + AGREEMENT), 1.0, if_greater(b, a * (1 + AGREEMENT), 1.0, 0.0))
    return total(excess) == 0


@part
def _forward(
    again: bool,
    notes: Array,
    initial: Array,
    into: Array,
    likelihoods: Array,
    predicted: Array,
    message: Array,
    old: Array,
) -> bool:
    """From the filtered probabilities before the first step, in `message`. Return whether it rejoined the last run."""
    for t in range(len(notes)):
        if checking := again and t % _CHECK_EVERY == 0:
            copy(predicted[t], old)
        for s in range(0, STRANDS, ROWS):
            _multiply(into, message, s, predicted[t])
            restart = rows_at(notes, (t, RESTART, s))
            for c in range(len(initial)):
                store(predicted, (t, c, s), if_greater(restart, 0.0, initial[c], rows_at(predicted, (t, c, s))))
            _weigh(predicted[t], likelihoods[t], s, message)
        if checking and _agree(predicted[t], old):
            return True
    return False


@part
def _backward(
    again: bool,
    notes: Array,
    matrix: Array,
    likelihoods: Array,
    evidence: Array,
    masses: Array,
    message: Array,
    old: Array,
) -> bool:
    """`evidence` is what a step and those after it say of its state; `message` is what those after it say."""
    for t in range(len(notes) - 1, -1, -1):
        if checking := again and t % _CHECK_EVERY == 0:
            copy(evidence[t], old)
        for s in range(0, STRANDS, ROWS):
            store(masses, (t, s), _weigh(message, likelihoods[t], s, evidence[t]))
            _multiply(matrix, evidence[t], s, message)
            restart = rows_at(notes, (t, RESTART, s))
            for c in range(len(matrix)):
                store(message, (c, s), if_greater(restart, 0.0, 1.0, rows_at(message, (c, s))))
        if checking and _agree(evidence[t], old):
            return True
    return False


@part
def _with_products(sums: Any, a: Any, b: Any) -> Any:
    return sums[0] + a * b[0], sums[1] + a * b[1], sums[2] + a * b[2], sums[3] + a * b[3]


@part
def _count_moves(filtered: Array, evidence: Array, n_steps: int, moves: Array) -> None:
    """moves[i, j] = the sum of filtered[t - 1, i] * evidence[t, j], where the step before the first is stored last."""
    last = len(moves) - 1
    span = max(8, 128 // len(moves))  # Steps that stay in the fastest caches.
    for first in range(0, n_steps, span):
        for j in range(0, last + 1, 4):
            for i in range(0, last + 1, 2):
                nothing = in_every_lane(0.0)
                upper = lower = nothing, nothing, nothing, nothing
                for t in range(first, min(first + span, n_steps)):
                    before = t - 1 if t else n_steps
                    for s in range(0, STRANDS, LANES):
                        after = (
                            lanes_at(evidence, (t, j, s)),
                            lanes_at(evidence, (t, min(j + 1, last), s)),
                            lanes_at(evidence, (t, min(j + 2, last), s)),
                            lanes_at(evidence, (t, min(j + 3, last), s)),
                        )
                        upper = _with_products(upper, lanes_at(filtered, (before, i, s)), after)
                        lower = _with_products(lower, lanes_at(filtered, (before, min(i + 1, last), s)), after)
                for c in range(4):
                    if j + c <= last:
                        moves[i, j + c] += total(upper[c])
                        moves[min(i + 1, last), j + c] += total(lower[c]) if i < last else 0.0


@kernel(
    DENSITIES, NOTES, reads(1), reads(2), reads(2), ROUNDS, real,
    *[writes(2)] * 3, writes(1), *[writes(3)] * 4, *[writes(2)] * 4,
)  # fmt: skip
def _smooth(
    densities: Array, notes: Array, initial: Array, matrix: Array, into: Array, n_rounds: int, negligible: float,
    resp: Array, predictive: Array, moves: Array, firsts: Array, entering: Array,
    likelihoods: Array, predicted: Array, evidence: Array, best: Array, masses: Array, message: Array, old: Array,
) -> float:  # fmt: skip
    n_steps = len(notes)
    k = len(initial)
    for t in range(n_steps):
        load_relative(densities, notes, t, likelihoods, best)
        for c in range(k):
            for s in range(0, STRANDS, ROWS):
                value = rows_at(likelihoods, (t, c, s))
                store(
                    likelihoods, (t, c, s), if_greater(value, -350.0, exp(if_greater(value, -350.0, value, 0.0)), 0.0)
                )
    for direction in range(2):
        fill(entering[direction], 1 / k)
        for done in range(n_rounds + 1):
            copy(entering[direction], message)
            if direction == 0:
                rejoined = _forward(done > 0, notes, initial, into, likelihoods, predicted, message, old)
            else:
                rejoined = _backward(done > 0, notes, matrix, likelihoods, evidence, masses, message, old)
            if rejoined or (hand_on(message, entering[direction], 1 - 2 * direction, AGREEMENT, 0.0) and done):
                break
            if done == n_rounds:
                return np.nan

    log_likelihood = in_every_row(0.0)
    unsafe = in_every_row(0.0)
    for t in range(n_steps):
        for s in range(0, STRANDS, ROWS):
            weight = rows_at(notes, (t, WEIGHT, s))
            restart = rows_at(notes, (t, RESTART, s))
            overlap = in_every_row(0.0)
            for c in range(k):
                overlap += rows_at(predicted, (t, c, s)) * rows_at(evidence, (t, c, s))
            unsafe += if_greater(overlap * rows_at(masses, (t, s)), _MARGIN, 0.0, if_greater(weight, 0.0, 1.0, 0.0))
            per_overlap = 1.0 / overlap
            any_restart = total(restart * weight) > 0
            for c in range(k):
                scaled = rows_at(evidence, (t, c, s)) * per_overlap
                responsibility = rows_at(predicted, (t, c, s)) * scaled
                responsibility = if_greater(responsibility, negligible, responsibility * weight, 0.0)
                store(resp, (c, t * STRANDS + s), responsibility)
                store(evidence, (t, c, s), if_greater(restart, 0.0, 0.0, scaled * weight))
                if any_restart:
                    firsts[c] += total(responsibility * restart)
            own = rows_at(best, (t, s)) + log(_weigh(predicted[t], likelihoods[t], s, likelihoods[t]))
            store(predictive, (t, s), own)
            log_likelihood += weight * own
    copy(entering[0], likelihoods[n_steps])
    _count_moves(likelihoods, evidence, n_steps, moves)
    return total(log_likelihood) if total(unsafe) == 0 else -np.inf
