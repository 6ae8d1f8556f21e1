"""The part of the filter and the smoother that depends only on which cells are observed.

Where rows have the same gaps, the recursions soon reach a steady state. Each row therefore has a slot, and the rows of
a steady stretch share one.
"""

import math

from emkit.arrays import Array
from emkit.kernels.compiler import flag, integer, kernel, part, reads, writes
from emkit.kernels.kalman.algebra import (
    SPARSE,
    add,
    add_matrix,
    add_outer,
    add_product,
    assign,
    assign_matrix,
    clear,
    dot,
    sparse_product,
    symmetrise,
    transpose,
)

_STEADY = 1e-14  # The change in a covariance, relative to the two standard deviations.
_SHARP = 1e-4  # A cell whose noise is a smaller share of its variance takes Joseph's form of the update.


@part
def _is_steady(now: Array, before: Array, m: int) -> bool:
    for i in range(m):
        for j in range(i + 1):
            if not abs(now[i, j] - before[i, j]) <= _STEADY * math.sqrt(abs(now[i, i])) * math.sqrt(abs(now[j, j])):
                return False
    return True


@part
def _observe(P: Array, z: Array, noise: float, gain: Array, M: Array, m: int, width: int) -> float:
    """Condition P on one cell, and return the variance F of its prediction error."""
    clear(M, width)
    add_product(M, 1.0, z, P, m, width)
    F = dot(z, M, width) + noise
    assign(gain, 1 / F, M, width)
    add_outer(P, -1.0, M, gain, m, width)
    if noise < _SHARP * F:  # What is left of P is then mostly rounding, which this takes out again.
        assign(M, -noise, gain, width)
        add_product(M, 1.0, z, P, m, width)
        add_outer(P, -1.0, gain, M, m, width)
        symmetrise(P, m)
    return F


@kernel(
    *(reads(2), reads(1), *SPARSE, reads(2), reads(2), reads(2), reads(1, flag), reads(1, integer)),
    *(writes(1, integer), writes(3), writes(2), writes(1), writes(3), writes(3)),
)
def filter_covariances(
    Z: Array,
    H: Array,
    rows: Array,
    columns: Array,
    entries: Array,
    Q: Array,
    first: Array,
    values: Array,
    same_gaps: Array,
    bounds: Array,
    slots: Array,
    gains: Array,
    precisions: Array,
    constants: Array,
    filtered: Array,
    work: Array,
) -> None:
    """By slot: each cell's gain and 1 / F (0 for a gap), the row's constant in log L, and the filtered covariance.

    That last is kept only if `filtered` has room. `work[0]` is left with the covariance of the step after the last.
    """
    m, width = Q.shape
    P = work[0]
    before = work[1]
    half = work[2]
    M = work[3, 0]
    slot = -1
    for sequence in range(len(bounds) - 1):
        assign_matrix(P, 1.0, first, m, width)
        steady = False
        for t in range(bounds[sequence], bounds[sequence + 1]):
            if same_gaps[t] and (steady or (t > bounds[sequence] and _is_steady(P, before, m))):
                steady = True
                slots[t] = slot
                continue
            steady = False
            slot += 1
            slots[t] = slot
            assign_matrix(before, 1.0, P, m, width)
            constant = 0.0
            product = 1.0  # One logarithm serves many cells.
            for j in range(len(H)):
                precisions[slot, j] = 0.0
                if not math.isnan(values[t, j]):
                    F = _observe(P, Z[j], H[j], gains[slot, j], M, m, width)
                    precisions[slot, j] = 1 / F
                    product *= 2 * math.pi * F
                    if not 1e-20 < product < 1e20:
                        constant -= math.log(product) / 2
                        product = 1.0
            constants[slot] = constant - math.log(product) / 2
            if len(filtered):
                assign_matrix(filtered[slot], 1.0, P, m, width)
            sparse_product(half, rows, columns, entries, P, width)
            transpose(half, m)
            sparse_product(P, rows, columns, entries, half, width)
            add_matrix(P, 1.0, Q, m, width)
            symmetrise(P, m)


@kernel(
    *(reads(2), *SPARSE, reads(1, integer), reads(1), reads(1, integer), reads(3), reads(2), reads(3)),
    *(writes(2), writes(3), writes(2), writes(3), writes(3), writes(1, integer), writes(3), writes(3)),
)
def smooth_covariances(
    Z: Array,
    rows: Array,
    columns: Array,
    entries: Array,
    bounds: Array,
    weights: Array,
    slots: Array,
    gains: Array,
    precisions: Array,
    filtered: Array,
    of_noise: Array,
    of_states: Array,
    scores: Array,
    moments: Array,
    first_N: Array,
    smoothed_slots: Array,
    smoothed: Array,
    work: Array,
) -> None:
    """Add what the variances contribute to the sums that `smooth_means` describes.

    D and N are the variances of u and r. Without `filtered` covariances, only they are summed. The smoothed
    covariances are kept only if `smoothed` has room.
    """
    p, width = Z.shape
    m = of_states.shape[1]
    before = work[0]
    half = work[1]
    P = work[2]
    V = work[3]
    NK = work[4, 0]
    n_smoothed = 0
    for sequence in range(len(bounds) - 1):
        N = first_N[sequence]
        t = last = bounds[sequence + 1] - 1
        while t >= bounds[sequence]:
            slot = slots[t]
            n_steps = 1
            if t < last and slots[t + 1] == slot and _is_steady(N, before, m):
                while t - n_steps >= bounds[sequence] and slots[t - n_steps] == slot:
                    n_steps += 1
            weight = n_steps * weights[sequence]
            assign_matrix(before, 1.0, N, m, width)
            add_matrix(of_states[0], -weight / 2, N, m, width)
            add_matrix(of_states[1], weight, N, m, width)

            # Back through the transition: N becomes T' N T.
            sparse_product(half, columns, rows, entries, N, width)
            transpose(half, m)
            sparse_product(N, columns, rows, entries, half, width)
            symmetrise(N, m)
            if len(filtered):
                assign_matrix(P, 1.0, filtered[slot], m, width)
                assign_matrix(V, 1.0, P, m, width)
                for i in range(m):
                    add_product(scores[p + i], -weight, half[i], P, m, width)
                    clear(NK, width)
                    add_product(NK, 1.0, P[i], N, m, width)
                    add_product(V[i], -1.0, NK, P, m, width)
                add_matrix(moments[p + 1], weight, V, m, width)
                if t == last:
                    add_matrix(moments[p], weight, V, m, width)
                if len(smoothed):
                    assign_matrix(smoothed[n_smoothed], 1.0, V, m, width)
                    for step in range(t, t - n_steps, -1):
                        smoothed_slots[step] = n_smoothed
                    n_smoothed += 1

            # Back through each cell: N becomes z z' / F + L' N L, with L = I - K z'.
            for j in range(p - 1, -1, -1):
                if precisions[slot, j] == 0:
                    if len(filtered):
                        add_matrix(moments[j], weight, V, m, width)
                    continue
                K = gains[slot, j]
                clear(NK, width)
                add_product(NK, 1.0, K, N, m, width)
                D = precisions[slot, j] + dot(K, NK, width)
                of_noise[0, j] -= weight * D / 2
                of_noise[1, j] += weight * D
                if len(filtered):
                    add(scores[j], -weight, K, width)
                    add_product(scores[j], weight, NK, P, m, width)
                    add_outer(P, 1 / precisions[slot, j], K, K, m, width)
                add_outer(N, -1.0, NK, Z[j], m, width)
                add(NK, -D, Z[j], width)
                add_outer(N, -1.0, Z[j], NK, m, width)
            t -= n_steps
        add_matrix(of_states[2], -weights[sequence] / 2, N, m, width)
        add_matrix(of_states[3], weights[sequence], N, m, width)
