"""The recursions of a chain whose moves change from step to step, or that remembers more than its state.

What it remembers is a *phase*: a history of the latest states, and the age of the present stay. History h ends in
`states[h]`, becomes `following[h, j]` on a step to state j, and has the phases from `bounds[h]` to `bounds[h + 1]`, one
for each age. If stays have no ages, phases are histories. Otherwise `ages[ENDS]` and `ages[GOES_ON]` are the chances
that a stay does so in each phase, the matrix says where it goes when it ends, and the last age stands for all later.

Step t is entered by `matrices[:, :, kinds[t]]`, and `likelihoods` is histories x steps, relative to each step's best.

Each recursion is written once, for three kinds of arithmetic. As on strands, SCALED messages are floored rather than
let underflow, and `backward` says whether the floor carried any mass. LOGS lose no path. BEST is Viterbi's.
"""

import math

from emkit.arrays import Array
from emkit.kernels.chains.stepwise import pick, scale
from emkit.kernels.compiler import flag, integer, kernel, part, reads, summing_part, writes
from emkit.kernels.simd.elementary import exp
from emkit.kernels.simd.vectors import ROWS, if_greater, rows_at, store

SCALED, LOGS, BEST = range(3)
ENDS, GOES_ON = range(2)
NEVER = -1e300
"""The logarithm of zero."""
_FLOOR = 1e-140
_MARGIN = 1e110
_LEAST_LOG = -345.0  # A likelihood this small adds less than the floor does.

_GRAPH = reads(1, integer), reads(2, integer), reads(1, integer), reads(2)
_STEPS = reads(3), reads(1, integer), reads(1, flag)


@kernel(writes(1))
def exponentiate(logs: Array) -> None:
    """In place, for logarithms up to 0. No result is so small that a product of two would be slow."""
    n_whole = len(logs) - len(logs) % ROWS
    for first in range(0, n_whole, ROWS):
        value = rows_at(logs, (first,))
        store(logs, (first,), exp(if_greater(value, _LEAST_LOG, value, _LEAST_LOG)))
    for i in range(n_whole, len(logs)):
        logs[i] = math.exp(logs[i] if logs[i] > _LEAST_LOG else _LEAST_LOG)


@part
def _nothing(rule: int) -> float:
    return 0.0 if rule == SCALED else NEVER


@part
def _times(a: float, b: float, rule: int) -> float:
    return a * b if rule == SCALED else a + b


@part
def _inverse(a: float, rule: int) -> float:
    return 1 / a if rule == SCALED else -a


@part
def _plus(a: float, b: float, rule: int) -> float:
    if rule == SCALED:
        return a + b
    high = a if a > b else b
    gap = abs(a - b)
    return high + math.log1p(math.exp(-gap)) if rule == LOGS and gap < 40 else high


@part
def _floored(a: float, rule: int) -> float:
    return a + _FLOOR if rule == SCALED else a if a > NEVER else NEVER


@part
def _probability(a: float, rule: int) -> float:
    return a if rule == SCALED else math.exp(a)


@summing_part
def _total(a: Array, rule: int) -> float:
    total = _nothing(rule)
    for i in range(len(a)):
        total = total + a[i] if rule == SCALED else _plus(total, a[i], rule)
    return total


@summing_part
def _dot(a: Array, b: Array, rule: int) -> float:
    total = _nothing(rule)
    for i in range(len(a)):
        total = total + a[i] * b[i] if rule == SCALED else _plus(total, a[i] + b[i], rule)
    return total


@part
def _forward(
    rule: int, aged: bool, states: Array, following: Array, bounds: Array, ages: Array, matrices: Array, kinds: Array,
    starts: Array, likelihoods: Array, initial: Array, messages: Array, predicted: Array, masses: Array,
) -> None:  # fmt: skip
    n_histories, k = following.shape
    for t in range(len(starts)):
        old = messages[t]
        new = messages[t + 1]
        for phase in range(len(new)):
            new[phase] = initial[phase] if starts[t] else _nothing(rule)
        for h in range(0 if starts[t] else n_histories):
            own = old[bounds[h] : bounds[h + 1]]
            leaving = _dot(own, ages[ENDS, bounds[h] :], rule) if aged else old[h]
            for j in range(k):
                entry = bounds[following[h, j]] if aged else following[h, j]
                new[entry] = _plus(new[entry], _times(leaving, matrices[states[h], j, kinds[t]], rule), rule)
            if aged:
                older = new[bounds[following[h, states[h]]] + 1 :]
                goes_on = ages[GOES_ON, bounds[h] :]
                last = len(own) - 1
                for age in range(last):
                    older[age] = _plus(older[age], _times(own[age], goes_on[age], rule), rule)
                older[last - 1] = _plus(older[last - 1], _times(own[last], goes_on[last], rule), rule)
        mass = _nothing(rule)
        for h in range(n_histories):
            predicted[t, h] = _total(new[bounds[h] : bounds[h + 1]], rule) if aged else new[h]
            mass = _plus(mass, _times(predicted[t, h], likelihoods[h, t], rule), rule)
        masses[t] = mass = _floored(mass, rule)
        per_mass = _inverse(mass, rule)
        for h in range(n_histories):
            own = new[bounds[h] : bounds[h + 1]] if aged else new[h : h + 1]
            likelihood = likelihoods[h, t]
            for age in range(len(own) if aged else 1):
                own[age] = _times(_floored(_times(own[age], likelihood, rule), rule), per_mass, rule)


@part
def _backward(
    rule: int, aged: bool, states: Array, following: Array, bounds: Array, ages: Array, matrices: Array, kinds: Array,
    starts: Array, likelihoods: Array, weights: Array, messages: Array, masses: Array,
    future: Array, evidence: Array, posterior: Array, moves: Array, stays: Array,
) -> bool:  # fmt: skip
    n_histories, k = following.shape
    is_safe = True
    for t in range(len(starts) - 1, -1, -1):
        weight = weights[t]
        per_mass = _inverse(masses[t], rule)
        exposure = 0.0
        for h in range(n_histories):
            first = bounds[h] if aged else h
            own = future[first : bounds[h + 1] if aged else h + 1]
            overlap = _dot(own, messages[t + 1, first:], rule) if aged else _times(own[0], messages[t + 1, h], rule)
            posterior[h, t] = weight * _probability(overlap, rule)
            exposure += _total(own, SCALED) if aged else own[0]
            likelihood = likelihoods[h, t]
            seen = evidence[first:]
            for age in range(len(own) if aged else 1):
                seen[age] = _times(_floored(_times(own[age], likelihood, rule), rule), per_mass, rule)
        is_safe &= rule != SCALED or exposure * per_mass < _MARGIN
        for phase in range(len(future) if starts[t] else 0):
            future[phase] = 1.0 if rule == SCALED else 0.0
        for h in range(0 if starts[t] else n_histories):
            old = messages[t, bounds[h] : bounds[h + 1]]
            leaving = _dot(old, ages[ENDS, bounds[h] :], rule) if aged else messages[t, h]
            onward = _nothing(rule)
            for j in range(k):
                entry = bounds[following[h, j]] if aged else following[h, j]
                term = _times(matrices[states[h], j, kinds[t]], evidence[entry], rule)
                moves[states[h], j, kinds[t]] += weight * _probability(_times(leaving, term, rule), rule)
                onward = _plus(onward, term, rule)
            if aged:
                older = evidence[bounds[following[h, states[h]]] + 1 :]
                _step_back(rule, weight, onward, old, older, ages, stays, future, bounds[h])
            else:
                future[h] = onward
    return is_safe


@part
def _step_back(
    rule: int, weight: float, onward: float, old: Array, older: Array, ages: Array, stays: Array, future: Array,
    first: int,
) -> None:  # fmt: skip
    """For each age of one history: what follows if the stay ends or goes on, and the expected count of either."""
    last = len(old) - 1
    own = future[first:]
    for age in range(last):
        own[age] = older[age]
    own[last] = older[last - 1]
    goes_on = ages[GOES_ON, first:]
    counts = stays[GOES_ON, first:]
    for age in range(last + 1):
        own[age] = _times(own[age], goes_on[age], rule)
        counts[age] += weight * _probability(_times(old[age], own[age], rule), rule)
    ends = ages[ENDS, first:]
    counts = stays[ENDS, first:]
    for age in range(last + 1):
        ending = _times(ends[age], onward, rule)
        own[age] = _plus(own[age], ending, rule)
        counts[age] += weight * _probability(_times(old[age], ending, rule), rule)


_FORWARD = integer, *_GRAPH, *_STEPS, reads(2), reads(1), writes(2), writes(2), writes(1)
_BACKWARD = integer, *_GRAPH, *_STEPS, reads(2), reads(1, strided=True), reads(2), reads(1)


@kernel(*_FORWARD)
def forward(
    rule: int, states: Array, following: Array, bounds: Array, ages: Array, matrices: Array, kinds: Array,
    starts: Array, likelihoods: Array, initial: Array, messages: Array, predicted: Array, masses: Array,
) -> None:  # fmt: skip
    """From `messages[0]`, write each step's filtered phases, its predicted histories, and its likelihood."""
    arguments = states, following, bounds, ages, matrices, kinds, starts, likelihoods, initial, messages, predicted
    aged = ages.shape[1] > 0
    # With constants in their places, the compiler leaves out all that the usual cases do not need.
    if rule == SCALED and aged:
        _forward(SCALED, True, *arguments, masses)
    elif rule == SCALED:
        _forward(SCALED, False, *arguments, masses)
    else:
        _forward(rule, aged, *arguments, masses)


@kernel(*_BACKWARD, writes(1), writes(1), writes(2), writes(3), writes(2))
def backward(
    rule: int, states: Array, following: Array, bounds: Array, ages: Array, matrices: Array, kinds: Array,
    starts: Array, likelihoods: Array, weights: Array, messages: Array, masses: Array,
    future: Array, evidence: Array, posterior: Array, moves: Array, stays: Array,
) -> bool:  # fmt: skip
    """Write the weighted posterior of the histories, and count the moves and stays. Return whether they are sure.

    `future` is what the later steps say of the last step's phase, and is left for the steps before the first.
    """
    given = states, following, bounds, ages, matrices, kinds, starts, likelihoods, weights, messages, masses
    found = future, evidence, posterior, moves, stays
    aged = ages.shape[1] > 0
    if rule == SCALED and aged:
        return _backward(SCALED, True, *given, *found)
    if rule == SCALED:
        return _backward(SCALED, False, *given, *found)
    return _backward(rule, aged, *given, *found)


@kernel(integer, *_GRAPH, *_STEPS, reads(2), reads(1), reads(1, integer), writes(1, integer), writes(1), writes(1))
def trace_back(
    after: int, states: Array, following: Array, bounds: Array, ages: Array, matrices: Array, kinds: Array,
    starts: Array, messages: Array, lots: Array, histories: Array, path: Array, scores: Array, scaled: Array,
) -> None:  # fmt: skip
    """Choose each step's phase given the next, by `lots` or else the best. All is in logarithms.

    `kinds` and `starts` are those of each step's successor, and the last step's is in the phase `after`.
    """
    aged = ages.shape[1] > 0
    for t in range(len(path) - 1, -1, -1):
        target = histories[after]
        state = states[target]
        age = after - bounds[target]
        for phase in range(len(scores)):
            scores[phase] = messages[t, phase] if starts[t] else -math.inf
        for h in range(0 if starts[t] else len(states)):
            if following[h, state] != target:
                continue
            for phase in range(bounds[h], bounds[h + 1]):
                if age == 0:
                    ends = ages[ENDS, phase] if aged else 0.0
                    scores[phase] = messages[t, phase] + ends + matrices[states[h], state, kinds[t]]
                elif states[h] == state and min(phase + 1, bounds[h + 1] - 1) - bounds[h] == age:
                    scores[phase] = messages[t, phase] + ages[GOES_ON, phase]
        if len(lots):
            scale(scores, scaled)
            after = pick(scaled, lots[t])
        else:
            for phase in range(len(scores)):
                after = phase if scores[phase] > scores[after] else after
        path[t] = after
