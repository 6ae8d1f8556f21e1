"""A stretch of a chain cut into strands that run side by side, one in each place of a vector.

A recursion waits on its last step, so one strand alone would leave the processor idle. But a strand needs
the message at the end of its neighbour. Chains forget, so we start each from a guess, and then run them
again from what their neighbours found, until nothing changes. That usually takes only a few steps more.

Arrays are steps x states x STRANDS. The first and last strands only serve their neighbours.
"""

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import flag, integer, kernel, part, reads, writes
from emkit.kernels.posterior import WEIGHTS_AND_LABELS
from emkit.kernels.simd.vectors import ROWS, if_equal, if_greater, in_every_row, rows_at, store

STRANDS = 32

# What is known of each step, as lines of one array.
RESTART, WEIGHT, LABEL = range(3)
DENSITIES = reads(2, strided=True)
NOTES = reads(3)
ROUNDS = integer


@kernel(integer, reads(1, flag), *WEIGHTS_AND_LABELS, writes(1, integer), writes(3))
def lay_out(start: int, sequence_starts: Array, weights: Array, labels: Array, rows: Array, notes: Array) -> None:
    """Write which row is at each step of each strand, and its notes. Beyond the data, every step is a restart."""
    n_steps = len(notes)
    for t in range(np.uintp(n_steps)):
        for s in range(np.uintp(STRANDS)):
            wanted = start + np.intp(s) * n_steps + np.intp(t)
            row = np.uintp(min(max(int(wanted), 0), len(sequence_starts) - 1))
            inside = np.intp(row) == wanted
            rows[t * np.uintp(STRANDS) + s] = row
            notes[t, RESTART, s] = sequence_starts[row] | (not inside)
            notes[t, WEIGHT, s] = inside * (weights[row] if len(weights) else 1.0)
            notes[t, LABEL, s] = labels[row] if len(labels) and inside else -1
        notes[t, WEIGHT, 0] = notes[t, WEIGHT, STRANDS - 1] = 0.0


@part
def load_relative(densities: Array, notes: Array, t: int, relative: Array, best: Array) -> None:
    """Write step t's log-densities less their `best`, with every state but a known one ruled out."""
    k = len(densities)
    first = np.uintp(t * STRANDS)
    for c in range(np.uintp(k)):
        for s in range(np.uintp(STRANDS)):
            relative[t, c, s] = densities[c, first + s]
    for s in range(0, STRANDS, ROWS):
        label = rows_at(notes, (t, LABEL, s))
        top = in_every_row(-1e300)
        for c in range(k):
            value = rows_at(relative, (t, c, s))
            value = if_greater(label, -1.0, if_equal(label, c, value, -np.inf), value)
            store(relative, (t, c, s), value)
            top = if_greater(value, top, value, top)
        store(best, (t, s), top)
        for c in range(k):
            store(relative, (t, c, s), rows_at(relative, (t, c, s)) - top)


@part
def fill(messages: Array, value: float) -> None:
    for c in range(len(messages)):
        for s in range(0, STRANDS, ROWS):
            store(messages, (c, s), in_every_row(value))


@part
def copy(source: Array, target: Array) -> None:
    for c in range(len(source)):
        for s in range(0, STRANDS, ROWS):
            store(target, (c, s), rows_at(source, (c, s)))


@part
def hand_on(leaving: Array, entering: Array, shift: int, relative: float, absolute: float) -> bool:
    """Give each strand's last message to the strand `shift` further on. Return whether they all had it already."""
    settled = True
    for c in range(len(leaving)):
        for s in range(max(0, -shift), STRANDS - max(0, shift)):
            new = leaving[c, s]
            old = entering[c, s + shift]
            settled &= new == old or abs(new - old) <= relative * new + absolute
            entering[c, s + shift] = new
    return settled
