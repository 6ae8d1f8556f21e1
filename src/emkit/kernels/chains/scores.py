"""The covariance of a chain's complete-data score given the data, by one recursion forwards.

The score is a sum of steps, each a transition's part plus an emission's. The past depends on the future only through
the present state. So it is enough to carry, for each state, how far the past's expected score then lies from its mean.
Vectors run across the coordinates.
"""

from emkit.arrays import Array
from emkit.kernels.compiler import kernel, reads, writes
from emkit.kernels.simd.vectors import COLUMNS, columns_at, in_every_column, store


@kernel(reads(3), reads(2), reads(1), reads(3), writes(3), writes(2), writes(3), writes(2), writes(3))
def carry_scores(
    sources: Array, posterior: Array, weights: Array, of_moves: Array,
    of_states: Array, past: Array, move_sums: Array, means: Array, scratch: Array,
) -> None:  # fmt: skip
    """Write each step's expected score to `means`, and collect twice the past plus the step, less their means.

    `sources[t, j, i]` is the probability that state j was entered from i, where a last i is the start of a sequence.
    `of_moves[j, i]` is that move's score, and `of_states[j, t]` the emission's. The second is replaced by what is
    collected in that state, times its probability. What is collected on each move is added to `move_sums`.
    """
    k = posterior.shape[1]
    for t in range(len(posterior)):
        for a in range(0, means.shape[1], COLUMNS):
            mean = in_every_column(0.0)
            for j in range(k):
                before = in_every_column(0.0)
                step = columns_at(of_states, (j, t, a))
                for i in range(k + 1):
                    before += sources[t, j, i] * columns_at(past, (i, a))
                    step += sources[t, j, i] * columns_at(of_moves, (j, i, a))
                store(scratch, (0, j, 0), before)
                store(scratch, (1, j, 0), step)
                mean += posterior[t, j] * step
            store(means, (t, a), mean)
            for j in range(k):
                count = weights[t] * posterior[t, j]
                emitted = columns_at(of_states, (j, t, a)) - mean
                for i in range(k + 1):
                    collected = 2.0 * columns_at(past, (i, a)) + columns_at(of_moves, (j, i, a)) + emitted
                    store(move_sums, (j, i, a), columns_at(move_sums, (j, i, a)) + count * sources[t, j, i] * collected)
            for j in range(k):
                before = columns_at(scratch, (0, j, 0))
                after = before + columns_at(scratch, (1, j, 0)) - mean
                store(of_states, (j, t, a), weights[t] * posterior[t, j] * (before + after))
                store(past, (j, a), after)
