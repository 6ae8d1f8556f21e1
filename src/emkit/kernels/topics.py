"""A pass over sparse counts for topic models. Vectors run across the topics, which are padded to whole vectors."""

import math

import numpy as np
from numba import types

from emkit.arrays import Array
from emkit.kernels.compiler import flag, integer, kernel, part, reads, real, writes
from emkit.kernels.simd.elementary import digamma, exp, log, log_gamma
from emkit.kernels.simd.vectors import LANES, if_greater, in_every_lane, lanes_at, store, total

_LEAST_LOG = -340.0  # The product of two weights stays a normal number.
_SMALLEST = 1e-300

# The lines of a document's scratch space.
_COUNT, _WEIGHT, _LOG_WEIGHT = range(3)
_TOKENS, _CHANCE, _RATIO = range(3)


def in_whole_lanes(k: int) -> int:
    return -(-k // LANES) * LANES


@kernel(reads(2), real, reads(2), writes(2), writes(2))
def expected_topics(roots: Array, prior: float, shifts: Array, weights: Array, sums: Array) -> None:
    """Terms x topics: exp(digamma(prior + roots²) + shifts). The `sums` are of the three terms of a Dirichlet's KL."""
    for term in range(len(roots)):
        for c in range(0, roots.shape[1], LANES):
            count = lanes_at(roots, (term, c)) * lanes_at(roots, (term, c))
            logs = digamma(count + prior) + lanes_at(shifts, (0, c))
            store(weights, (term, c), lanes_at(shifts, (1, c)) * exp(if_greater(logs, _LEAST_LOG, logs, _LEAST_LOG)))
            store(sums, (0, c), lanes_at(sums, (0, c)) + log_gamma(count + prior))
            store(sums, (1, c), lanes_at(sums, (1, c)) + count * logs)
            store(sums, (2, c), lanes_at(sums, (2, c)) + logs)


@part
def _weigh(own: Array, priors: Array, variational: bool) -> float:
    """From a document's counts to the weights of its topics. Returns the total of the counts and the prior."""
    sizes = in_every_lane(0.0)
    for c in range(0, own.shape[1], LANES):
        sizes += lanes_at(own, (_COUNT, c)) + lanes_at(priors, (0, c)) * lanes_at(priors, (1, c))
    size = total(sizes) + _SMALLEST
    shift = digamma(in_every_lane(size))
    for c in range(0, own.shape[1], LANES):
        value = lanes_at(own, (_COUNT, c)) + lanes_at(priors, (0, c))
        if variational:
            logs = digamma(value) - shift
            store(own, (_LOG_WEIGHT, c), logs)
            store(own, (_WEIGHT, c), exp(if_greater(logs, _LEAST_LOG, logs, _LEAST_LOG)))
        else:
            store(own, (_WEIGHT, c), value / size)
    return size


@part
def _divergence(own: Array, priors: Array, size: float) -> float:
    """Of the document's Dirichlet from the prior, but for the prior's own constant."""
    terms = in_every_lane(0.0)
    for c in range(0, own.shape[1], LANES):
        count = lanes_at(own, (_COUNT, c))
        own_terms = count * lanes_at(own, (_LOG_WEIGHT, c)) - log_gamma(count + lanes_at(priors, (0, c)))
        terms += own_terms * lanes_at(priors, (1, c))
    return total(terms) + math.lgamma(size)


@part
def _chances(terms: Array, first: int, n: int, topics: Array, own: Array, cells: Array) -> None:
    for i in range(np.uintp(n)):
        products = in_every_lane(0.0)
        for c in range(0, own.shape[1], LANES):
            products += lanes_at(own, (_WEIGHT, c)) * lanes_at(topics, (terms[np.uintp(first) + i], c))
        cells[_CHANCE, i] = total(products) + _SMALLEST
    for i in range(0, n, LANES):
        store(cells, (_RATIO, i), lanes_at(cells, (_TOKENS, i)) / lanes_at(cells, (_CHANCE, i)))


@part
def _recount(terms: Array, first: int, n: int, topics: Array, own: Array, cells: Array) -> float:
    """The document's tokens, shared out among the topics. Returns the total change."""
    changes = in_every_lane(0.0)
    offset = np.uintp(first)
    for c in range(0, own.shape[1], LANES):
        even = in_every_lane(0.0)
        odd = in_every_lane(0.0)
        for pair in range(np.uintp(n // 2)):
            i = pair + pair
            even += cells[_RATIO, i] * lanes_at(topics, (terms[offset + i], c))
            odd += cells[_RATIO, i + np.uintp(1)] * lanes_at(topics, (terms[offset + i + np.uintp(1)], c))
        if n % 2:
            even += cells[_RATIO, n - 1] * lanes_at(topics, (terms[first + n - 1], c))
        count = (even + odd) * lanes_at(own, (_WEIGHT, c))
        count = if_greater(count, 1e-60, count, 0.0)  # Or it would dwindle into the subnormals, which are slow.
        change = count - lanes_at(own, (_COUNT, c))
        changes += if_greater(change, 0.0, change, 0.0 - change)
        store(own, (_COUNT, c), count)
    return total(changes)


@kernel(
    reads(1, integer), reads(1, types.uint32), reads(1), reads(1, strided=True), reads(2), reads(2), reads(2),
    flag, integer, real, writes(2), writes(1), *[writes(2)] * 4,
)  # fmt: skip
def sweep(
    ends: Array, terms: Array, tokens: Array, frequencies: Array, topics: Array, priors: Array, roots: Array,
    variational: bool, n_refinements: int, tolerance: float,
    counts: Array, scores: Array, ratios: Array, log_weights: Array, own: Array, cells: Array,
) -> None:  # fmt: skip
    """Refine each document's topics from `roots`², and write its `counts` and its score.

    `priors` has the prior, and 1 for each topic that is no padding. Unless it is empty, `ratios` times `topics` gives
    the expected counts of the terms, and `log_weights` the sum of the documents' expected log-weights.
    """
    for document in range(len(ends) - 1):
        first = ends[document]
        n = ends[document + 1] - ends[document]
        for i in range(np.uintp(n)):
            cells[_TOKENS, i] = tokens[np.uintp(first) + i]
        store(cells, (_TOKENS, n), in_every_lane(0.0))
        store(cells, (_CHANCE, n), in_every_lane(1.0))
        for c in range(0, own.shape[1], LANES):
            store(own, (_COUNT, c), lanes_at(roots, (document, c)) * lanes_at(roots, (document, c)))
        change = np.inf
        score = 0.0
        for step in range(n_refinements + 1):
            size = _weigh(own, priors, variational)
            last = step == n_refinements or change < tolerance * min(size, 1.0)  # Counts may be small fractions.
            score = -_divergence(own, priors, size) if last and variational else 0.0
            _chances(terms, first, n, topics, own, cells)
            change = _recount(terms, first, n, topics, own, cells)
            if last:
                break
        logs = in_every_lane(0.0)
        for i in range(0, n, LANES):
            logs += lanes_at(cells, (_TOKENS, i)) * log(lanes_at(cells, (_CHANCE, i)))
        scores[document] = score + total(logs)
        for c in range(0, own.shape[1], LANES):
            store(counts, (document, c), lanes_at(own, (_COUNT, c)))
        if len(ratios):
            for c in range(0, own.shape[1], LANES):
                weight = frequencies[document] * lanes_at(own, (_WEIGHT, c))
                log_weight = lanes_at(own, (_LOG_WEIGHT, c))
                store(log_weights, (0, c), lanes_at(log_weights, (0, c)) + frequencies[document] * log_weight)
                for i in range(np.uintp(n)):
                    place = (terms[np.uintp(first) + i], c)
                    store(ratios, place, lanes_at(ratios, place) + cells[_RATIO, i] * weight)
