"""Viterbi's recursion, on strands."""

import numpy as np

from emkit.arrays import Array
from emkit.kernels.chains.strands import DENSITIES, NOTES, RESTART, ROUNDS, STRANDS, copy, fill, hand_on, load_relative
from emkit.kernels.compiler import integer, kernel, part, reads, writes
from emkit.kernels.simd.tiles import aligned, per_thread
from emkit.kernels.simd.vectors import ROWS, if_greater, in_every_row, rows_at, store

AGREEMENT = 1e-10
_RUN_UP = 64  # The first run is only over the steps next to the neighbour.


@per_thread
def _scratch(n_steps: int, k: int) -> tuple[Array, ...]:
    return (
        aligned(n_steps, k, STRANDS),
        aligned(n_steps, k, STRANDS),
        aligned(n_steps, STRANDS),
        aligned(k, STRANDS),
        aligned(k, STRANDS),
    )


def decode(
    densities: Array, notes: Array, log_initial: Array, log_into: Array, n_rounds: int
) -> tuple[Array, Array, Array, bool]:
    """The path (strands x steps), the scores and the last states that entered each strand, and whether they settled."""
    k = len(log_initial)
    n_steps = len(notes)
    outputs = np.empty((STRANDS, n_steps), np.int64), np.empty((k, STRANDS)), np.empty((1, STRANDS))
    return *outputs, _decode(densities, notes, log_initial, log_into, n_rounds, *outputs, *_scratch(n_steps, k))


@part
def _advance(
    first: int,
    notes: Array,
    log_initial: Array,
    log_into: Array,
    relative: Array,
    sources: Array,
    scores: Array,
    new: Array,
) -> None:
    """Note each state's best predecessor. At a restart, that is the best last state of the sequence before."""
    k = len(log_initial)
    for t in range(first, len(notes)):
        for s in range(0, STRANDS, ROWS):
            going_on = 1.0 - rows_at(notes, (t, RESTART, s))
            top = in_every_row(-1e300)
            for j in range(k):
                best = in_every_row(-np.inf)
                source = in_every_row(0.0)
                for i in range(k):
                    score = rows_at(scores, (i, s)) + going_on * log_into[j, i]
                    source = if_greater(score, best, i, source)
                    best = if_greater(score, best, score, best)
                best = if_greater(going_on, 0.0, best, log_initial[j]) + rows_at(relative, (t, j, s))
                store(sources, (t, j, s), source)
                store(new, (j, s), best)
                top = if_greater(best, top, best, top)
            for j in range(k):
                store(scores, (j, s), rows_at(new, (j, s)) - top)


@kernel(
    DENSITIES,
    NOTES,
    reads(1),
    reads(2),
    ROUNDS,
    writes(2, integer),
    writes(2),
    writes(2),
    writes(3),
    writes(3),
    *[writes(2)] * 3,
)
def _decode(
    densities: Array, notes: Array, log_initial: Array, log_into: Array, n_rounds: int, path: Array,
    entering: Array, last_states: Array, relative: Array, sources: Array, best: Array, scores: Array, new: Array,
) -> bool:  # fmt: skip
    n_steps = len(notes)
    states = new[:1]
    for t in range(n_steps):
        load_relative(densities, notes, t, relative, best)
    fill(entering, 0.0)
    for done in range(n_rounds + 1):
        copy(entering, scores)
        _advance(0 if done else max(n_steps - _RUN_UP, 0), notes, log_initial, log_into, relative, sources, scores, new)
        if hand_on(scores, entering, 1, 0.0, AGREEMENT) and done:
            break
        if done == n_rounds:
            return False
    fill(last_states, 0.0)
    for done in range(STRANDS + 1):
        copy(last_states, states)
        for t in range((n_steps if done else min(_RUN_UP, n_steps)) - 1, -1, -1):
            for s in range(np.uintp(STRANDS)):
                state = np.uintp(states[0, s])
                path[s, np.uintp(t)] = state
                states[0, s] = sources[np.uintp(t), state, s]
        if hand_on(states, last_states, -1, 0.0, 0.0) and done:
            break
    return True
