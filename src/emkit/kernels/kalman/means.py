"""The part of the filter and the smoother that is linear in the values.

Each takes several `firsts`, which are runs x sequences x states. The first run is usually that of the data.
Any other shows how the results change with the first state: it has no values and no intercepts, and ends once it has
died away.
"""

from emkit.arrays import Array
from emkit.kernels.compiler import flag, integer, kernel, part, reads, writes
from emkit.kernels.kalman.algebra import SPARSE, add, add_outer, add_product, add_sparse_product, assign, clear, dot
from emkit.kernels.simd.vectors import LANES, lanes_at, store

_FADED = 1e-36  # Of the first state's squared length.
_SYSTEM = reads(2), reads(1), *SPARSE, reads(1)
_GAINS = reads(1, integer), reads(3), reads(2), reads(1)


@part
def _filter(
    Z: Array,
    d: Array,
    rows: Array,
    columns: Array,
    entries: Array,
    c: Array,
    slots: Array,
    gains: Array,
    precisions: Array,
    constants: Array,
    values: Array,
    start: int,
    end: int,
    has_values: bool,
    a: Array,
    errors: Array,
    states: Array,
    log_densities: Array,
) -> int:
    """From the mean `a` of row `start`, which is left as that of the row after the last. Return where it ended."""
    p, width = Z.shape
    faded = _FADED * dot(a, a, width)
    for t in range(start, end):
        slot = slots[t]
        square = 0.0
        for j in range(p):
            if precisions[slot, j] != 0:
                v = (values[t, j] - d[j] if has_values else 0.0) - dot(Z[j], a, width)
                add(a, v, gains[slot, j], width)
                errors[t, j] = v
                square += v * v * precisions[slot, j]
        assign(states[t], 1.0, a, width)
        assign(a, 1.0 if has_values else 0.0, c, width)
        add_sparse_product(a, rows, columns, entries, states[t])
        if has_values:
            log_densities[t] = constants[slot] - square / 2
        elif dot(a, a, width) <= faded:
            return t + 1
    return end


@kernel(*_SYSTEM, *_GAINS, reads(2), reads(1, integer), writes(3), writes(3), writes(3), writes(1))
def filter_means(
    Z: Array,
    d: Array,
    rows: Array,
    columns: Array,
    entries: Array,
    c: Array,
    slots: Array,
    gains: Array,
    precisions: Array,
    constants: Array,
    values: Array,
    bounds: Array,
    firsts: Array,
    errors: Array,
    states: Array,
    log_densities: Array,
) -> None:
    """Each run's prediction errors and filtered means, and each row's log-density. `firsts` move past the end."""
    for run in range(len(firsts)):
        for sequence in range(len(bounds) - 1):
            _filter(
                Z, d, rows, columns, entries, c, slots, gains, precisions, constants, values, bounds[sequence],
                bounds[sequence + 1], run == 0, firsts[run, sequence], errors[run], states[run], log_densities,
            )  # fmt: skip


@kernel(
    *(*_SYSTEM, *_GAINS, reads(2), reads(1, integer), flag, reads(3), reads(2), reads(1)),
    *(writes(3), writes(2), writes(2), writes(1), writes(2), writes(3), writes(2), writes(3), writes(2)),
)
def smooth_means(
    Z: Array,
    d: Array,
    rows: Array,
    columns: Array,
    entries: Array,
    c: Array,
    slots: Array,
    gains: Array,
    precisions: Array,
    constants: Array,
    values: Array,
    bounds: Array,
    has_values: bool,
    filtered: Array,
    covariates: Array,
    weights: Array,
    firsts: Array,
    errors: Array,
    states: Array,
    log_densities: Array,
    of_noise: Array,
    of_states: Array,
    scores: Array,
    moments: Array,
    work: Array,
) -> None:
    """Filter, then smooth, and add to the sums. `firsts` become each run's r at the first state.

    The smoothed disturbances are H u and Q r, and both equations are regressions on s = (state, 1, covariates).

    - `of_noise` has the score of H, which sums (u² - D) / 2, and the sum of D.
    - `of_states` has the score of Q, which sums (r r' - N) / 2, and the sum of N. Then both again, for the first state.
    - `scores` has those of the regressions, u s' for each series and r s' for each state, and of the first mean.
    - `moments` sums s s' over the gaps of each series, over the last rows, and over all rows.

    Without `filtered` covariances, the states are not smoothed and are left out of s, and only the diagonal of r r' is
    summed.
    """
    p, width = Z.shape
    m = of_states.shape[1]
    size, wide = moments.shape[1:]
    lowest = 0 if len(filtered) else m
    r = work[0]
    ahead = work[1]
    s = work[2]
    for run in range(len(firsts)):
        of_data = has_values and run == 0
        for sequence in range(len(bounds) - 1):
            weight = weights[sequence]
            end = _filter(
                Z, d, rows, columns, entries, c, slots, gains, precisions, constants, values, bounds[sequence],
                bounds[sequence + 1], of_data, firsts[run, sequence], errors, states, log_densities,
            )  # fmt: skip
            clear(r, width)
            for t in range(end - 1, bounds[sequence] - 1, -1):
                slot = slots[t]
                assign(ahead, 1.0, r, width)
                clear(r, width)
                add_sparse_product(r, columns, rows, entries, ahead)
                if len(filtered):
                    add_product(states[t], 1.0, r, filtered[slot], m, width)
                    assign(s, 1.0, states[t], width)
                    add_outer(of_states[0], weight / 2, ahead, ahead, m, width)
                else:
                    for i in range(m):
                        of_states[0, i, i] += weight / 2 * ahead[i] * ahead[i]
                s[m] = 1.0 if of_data else 0.0
                for k in range(covariates.shape[1]):
                    s[m + 1 + k] = covariates[t, k] if of_data else 0.0
                is_regressed = of_data or lowest == 0
                if is_regressed:
                    _add_moments(scores[p:], weight, ahead, s, 0, m, lowest, wide)
                    _add_moments(moments[p + 1], weight, s, s, lowest, size, lowest, wide)
                    if t == bounds[sequence + 1] - 1:
                        _add_moments(moments[p], weight, s, s, lowest, size, lowest, wide)
                for j in range(p - 1, -1, -1):
                    if precisions[slot, j] != 0:
                        u = errors[t, j] * precisions[slot, j] - dot(gains[slot, j], r, width)
                        add(r, u, Z[j], width)
                        of_noise[0, j] += weight / 2 * u * u
                        if is_regressed:
                            add(scores[j], weight * u, s, wide)
                    elif is_regressed:
                        _add_moments(moments[j], weight, s, s, lowest, size, lowest, wide)
            assign(firsts[run, sequence], 1.0, r, width)
            add_outer(of_states[2], weight / 2, r, r, m, width)
            add(scores[p + m], weight if of_data else 0.0, r, width)


@part
def _add_moments(
    target: Array, weight: float, a: Array, b: Array, top: int, bottom: int, left: int, right: int
) -> None:
    """A block of target += weight a b'."""
    for c in range(left - left % LANES, right, LANES):
        scaled = weight * lanes_at(b, (c,))
        for i in range(top, bottom):
            store(target, (i, c), lanes_at(target, (i, c)) + a[i] * scaled)


@kernel(*SPARSE, reads(1, integer), writes(2))
def propagate(rows: Array, columns: Array, entries: Array, bounds: Array, states: Array) -> None:
    """From each sequence's first state and the disturbances of the others, to the states."""
    for sequence in range(len(bounds) - 1):
        for t in range(bounds[sequence] + 1, bounds[sequence + 1]):
            add_sparse_product(states[t], rows, columns, entries, states[t - 1])
