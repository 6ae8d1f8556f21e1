"""Gauss-Hermite sums over each subject's random effects, with the nodes side by side in a vector.

A visit adds y e - m c(e) to the log-likelihood, where c(e) is log(1 + exp(e)) or exp(e). At the node z, its linear
predictor e is its centre plus its spreads times z.
"""

from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import flag, integer, kernel, part, reads, writes
from emkit.kernels.simd.elementary import exp, log
from emkit.kernels.simd.vectors import ROWS, greatest, if_greater, in_every_row, rows_at, store, total

_LARGEST_EXPONENT = 300.0


class NodeSums(NamedTuple):
    log_integrals: Array
    """Classes x subjects."""
    posteriors: Array
    """Classes x subjects x nodes."""
    means: Array
    """Classes x (effects + 1) x visits: the posterior mean of c'(e) z, and last of c'(e)."""
    cumulants: Array
    """Classes x visits: that of c(e)."""


def node_sums(
    ends: Array, y: Array, m: Array, centres: Array, spreads: Array, nodes: Array, log_priors: Array, logistic: bool
) -> NodeSums:
    """`nodes` is effects x nodes. `log_priors`, which is classes x subjects x nodes, becomes the posteriors."""
    k, n_effects, n_visits = spreads.shape
    sums = NodeSums(np.empty((k, len(ends))), log_priors, np.empty((k, n_effects + 1, n_visits)), np.empty(y.shape))
    at_nodes = np.empty((2, int(np.diff(ends, prepend=0).max()), nodes.shape[1]))
    with_ones = np.ones((n_effects + 1, nodes.shape[1]))
    with_ones[:-1] = nodes
    _node_sums(ends, y, m, centres, spreads, with_ones, logistic, *sums, at_nodes)
    return sums


@part
def _bounded_exp(x: Any) -> Any:
    return exp(if_greater(x, _LARGEST_EXPONENT, _LARGEST_EXPONENT, if_greater(-700.0 - x, 0.0, -700.0, x)))


@part
def _cumulant_and_mean(eta: Any, logistic: bool) -> tuple[Any, Any]:
    if not logistic:
        mean = _bounded_exp(eta)
        return mean, mean
    odds = _bounded_exp(if_greater(eta, 0.0, 0.0 - eta, eta))
    rounded = 1.0 + odds
    inverse = 1.0 / rounded
    log1p = log(rounded) + (odds - (rounded - 1.0)) * inverse
    return if_greater(eta, 0.0, eta + log1p, log1p), if_greater(eta, 0.0, inverse, odds * inverse)


@kernel(reads(1, integer), *[reads(2)] * 3, reads(3), reads(2), flag, writes(2), *[writes(3)] * 2, writes(2), writes(3))
def _node_sums(
    ends: Array, y: Array, m: Array, centres: Array, spreads: Array, nodes: Array, logistic: bool,
    log_integrals: Array, posteriors: Array, means: Array, cumulants: Array, at_nodes: Array,
) -> None:  # fmt: skip
    n_nodes = nodes.shape[1]
    for c in range(len(centres)):
        for subject in range(len(ends)):
            first = ends[subject - 1] if subject else 0
            highest = in_every_row(-np.inf)
            for j in range(0, n_nodes, ROWS):
                height = rows_at(posteriors, (c, subject, j))
                for i in range(first, ends[subject]):
                    eta = in_every_row(centres[c, i])
                    for a in range(spreads.shape[1]):
                        eta += spreads[c, a, i] * rows_at(nodes, (a, j))
                    cumulant, mean = _cumulant_and_mean(eta, logistic)
                    height += y[c, i] * eta - m[c, i] * cumulant
                    store(at_nodes, (0, i - first, j), cumulant)
                    store(at_nodes, (1, i - first, j), mean)
                store(posteriors, (c, subject, j), height)
                highest = if_greater(height, highest, height, highest)

            peak = greatest(highest)
            mass = in_every_row(0.0)
            for j in range(0, n_nodes, ROWS):
                relative = rows_at(posteriors, (c, subject, j)) - peak
                share = if_greater(-200.0 - relative, 0.0, 0.0, _bounded_exp(relative))
                store(posteriors, (c, subject, j), share)
                mass += share
            integral = total(mass)
            log_integrals[c, subject] = peak + np.log(integral)
            for j in range(0, n_nodes, ROWS):
                store(posteriors, (c, subject, j), rows_at(posteriors, (c, subject, j)) * (1.0 / integral))

            for i in range(first, ends[subject]):
                expected = in_every_row(0.0)
                for j in range(0, n_nodes, ROWS):
                    expected += rows_at(posteriors, (c, subject, j)) * rows_at(at_nodes, (0, i - first, j))
                cumulants[c, i] = total(expected)
                for a in range(len(nodes)):
                    expected = in_every_row(0.0)
                    for j in range(0, n_nodes, ROWS):
                        weighted = rows_at(posteriors, (c, subject, j)) * rows_at(nodes, (a, j))
                        expected += weighted * rows_at(at_nodes, (1, i - first, j))
                    means[c, a, i] = total(expected)
