"""One step after another, with each state's message kept as a logarithm, so that no path is ever lost.

`densities` is steps x states, and `sequence_starts` marks the first step of each sequence.
"""

import math

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import flag, integer, kernel, part, reads, writes

_SAFE = 1e-200  # A sum this large has lost nothing that matters to underflow.
_DENSITIES = reads(2, strided=True)
_RESTARTS = reads(1, flag)


@part
def scale(logs: Array, scaled: Array) -> float:
    """Write exp(logs - their maximum), and return that maximum."""
    top = -1e300
    for value in logs:
        top = value if value > top else top
    for i in range(len(logs)):
        scaled[i] = math.exp(logs[i] - top) if logs[i] - top > -700 else 0.0
    return top


@part
def _push(matrix: Array, log_matrix: Array, logs: Array, scaled: Array, top: float, result: Array) -> None:
    """result = log(matrix @ exp(logs)): by the scaled values where that is safe, and otherwise term by term."""
    for j in range(len(logs)):
        found = 0.0
        for i in range(len(logs)):
            found += matrix[j, i] * scaled[i]
        largest = top
        if found < _SAFE:
            found = 0.0
            largest = -1e300
            for i in range(len(logs)):
                largest = max(largest, log_matrix[j, i] + logs[i])
            for i in range(len(logs)):
                found += math.exp(log_matrix[j, i] + logs[i] - largest)
        result[j] = largest + math.log(found)


@kernel(_DENSITIES, _RESTARTS, reads(1), reads(2), reads(2), writes(2), *[writes(1)] * 3)
def forward(
    densities: Array, sequence_starts: Array, log_initial: Array, into: Array, log_into: Array,
    filtered: Array, predictive: Array, predicted: Array, scaled: Array,
) -> None:  # fmt: skip
    """Write each step's filtered log-probabilities of the states, and its log-density given the past.

    `into` is the transposed transition matrix. `predicted` is carried from one call to the next.
    """
    k = len(predicted)
    for t in range(len(densities)):
        best = -1e300
        for j in range(k):
            best = max(best, densities[t, j])
        for j in range(k):  # Less the best first, since a wild outlier's log-density would swallow the rest.
            filtered[t, j] = (log_initial[j] if sequence_starts[t] else predicted[j]) + (densities[t, j] - best)
        top = scale(filtered[t], scaled)
        mass = 0.0
        for j in range(k):
            mass += scaled[j]
        log_mass = math.log(mass)
        predictive[t] = best + top + log_mass
        for j in range(k):
            filtered[t, j] = filtered[t, j] - top - log_mass
        _push(into, log_into, filtered[t], scaled, -log_mass, predicted)


@kernel(_DENSITIES, _RESTARTS, reads(1, strided=True), reads(2), reads(2), writes(2), writes(2), *[writes(1)] * 5)
def backward(
    densities: Array, sequence_starts: Array, weights: Array, matrix: Array, log_matrix: Array,
    messages: Array, moves: Array, firsts: Array, future: Array, ahead: Array, scaled: Array, resp: Array,
) -> None:  # fmt: skip
    """Turn the `messages` of `forward` into weighted smoothed probabilities, and count the moves and first states."""
    k = len(future)
    for t in range(len(densities) - 1, -1, -1):
        last = t == len(densities) - 1 or sequence_starts[t + 1]
        for i in range(k):
            future[i] = 0.0 if last else future[i]
            messages[t, i] += future[i]
        scale(messages[t], resp)
        mass = 0.0
        best = -1e300
        for i in range(k):
            mass += resp[i]
            best = max(best, densities[t, i])
        for i in range(k):
            messages[t, i] = gamma = resp[i] * weights[t] / mass
            firsts[i] += gamma if sequence_starts[t] else 0.0
            if gamma > 0 and not last:  # It moves on as the next step's evidence has it.
                _add_moves(i, gamma, matrix, log_matrix, future[i], ahead, scaled, moves)
        for i in range(k):
            ahead[i] = future[i] + (densities[t, i] - best)
        top = scale(ahead, scaled)
        for i in range(k):
            ahead[i] -= top
        _push(matrix, log_matrix, ahead, scaled, 0.0, future)


@part
def _add_moves(
    i: int, gamma: float, matrix: Array, log_matrix: Array, log_mass: float, ahead: Array, scaled: Array, moves: Array
) -> None:
    if log_mass > -400:
        gamma *= math.exp(-log_mass)
        for j in range(len(ahead)):
            moves[i, j] += gamma * matrix[i, j] * scaled[j]
    else:
        for j in range(len(ahead)):
            moves[i, j] += gamma * math.exp(log_matrix[i, j] + ahead[j] - log_mass)


@kernel(_DENSITIES, _RESTARTS, reads(1), reads(2), writes(2), writes(1, integer))
def viterbi(
    densities: Array, sequence_starts: Array, log_initial: Array, log_matrix: Array, scores: Array, path: Array
) -> None:
    n, k = densities.shape
    for t in range(n):
        best = top = -1e300
        for j in range(k):
            best = max(best, densities[t, j])
            scores[t, j] = log_initial[j] if sequence_starts[t] else -np.inf
        for i in range(0 if sequence_starts[t] else k):
            before = scores[t - 1, i]
            for j in range(k):
                scores[t, j] = max(scores[t, j], before + log_matrix[i, j])
        for j in range(k):
            scores[t, j] += densities[t, j] - best
            top = max(top, scores[t, j])
        for j in range(k):
            scores[t, j] -= top
    for t in range(n - 1, -1, -1):
        path[t] = 0
        top = -np.inf
        for i in range(k):
            score = scores[t, i] + (0.0 if t == n - 1 or sequence_starts[t + 1] else log_matrix[i, path[t + 1]])
            if score > top:
                path[t] = i
                top = score


@part
def pick(chances: Array, lot: float) -> int:
    mass = 0.0
    chosen = 0
    for chance in chances:
        mass += chance
    left = lot * mass
    for i in range(len(chances)):
        chosen = i if chances[i] > 0 and left >= 0 else chosen
        left -= chances[i]
    return chosen


@kernel(_RESTARTS, reads(1), reads(2), reads(1), writes(1, integer))
def draw_chain(sequence_starts: Array, initial: Array, matrix: Array, lots: Array, path: Array) -> None:
    for t in range(len(path)):
        path[t] = pick(initial, lots[t]) if sequence_starts[t] else pick(matrix[path[t - 1]], lots[t])


@kernel(reads(2), _RESTARTS, reads(2), reads(1), writes(1, integer), writes(1), writes(1))
def draw_posterior(
    filtered: Array, sequence_starts: Array, log_matrix: Array, lots: Array, path: Array, logs: Array, scaled: Array
) -> None:
    """Backwards, from the log-probabilities of `forward`."""
    for t in range(len(path) - 1, -1, -1):
        last = t == len(path) - 1 or sequence_starts[t + 1]
        for i in range(len(logs)):
            logs[i] = filtered[t, i] + (0.0 if last else log_matrix[i, path[t + 1]])
        scale(logs, scaled)
        path[t] = pick(scaled, lots[t])
