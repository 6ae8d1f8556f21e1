"""The methods of the last step, as estimating equations.

Write R for the posterior of the classes, W for their assignment, and T[c, s] for the weighted sum of R[c] W[s]: the
expected number of units of class c that are assigned to s. With its rows scaled to sum to 1, T is the matrix D of
classification errors. Each method gives the terms of its equations, and their derivative in the logarithm of R, through
which the first step's error reaches them. The assignment counts as a given rule, because the equations are unbiased
under any rule.

References
----------
Bolck, A., Croon, M. and Hagenaars, J. (2004). Estimating latent structure models with categorical variables. Political
Analysis, 12, 3-27.

Vermunt, J. K. (2010). Latent class modeling with covariates: two improved three-step approaches. Political Analysis,
18, 450-469.

Bakk, Z. and Kuha, J. (2018). Two-step estimation of models between latent classes and external variables.
Psychometrika, 83, 871-892.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.errors import InferenceError
from emkit.latent_classes.measurement import Measurement
from emkit.latent_classes.solvers import Solution, by_likelihood, by_weighting
from emkit.latent_classes.structure import Structure

_TINY = 1e-300
_SINGULAR = 1e6  # The condition number of D.


class Equations(NamedTuple):
    solution: Solution
    terms: Array
    """Directions x the structure's rows. Their weighted sum is zero."""
    sensitivity: Array | None
    """Of that sum, as `Measurement.influence` takes it."""


def naive(first: Measurement, structure: Structure, assigned: Array) -> Equations:
    """The assignment is taken for the truth."""
    own = assigned[:, structure.kept]
    solution = by_weighting(structure, own, first.posterior[:, structure.kept])
    return Equations(solution, _mean(solution.scores(structure.rows), own), None)


def bch(first: Measurement, structure: Structure, assigned: Array) -> Equations:
    """Each unit counts in every class, with the weights W D⁻¹."""
    totals = _totals(first, assigned)
    sizes = totals.sum(axis=1, keepdims=True)
    errors = totals / sizes
    if np.linalg.cond(errors) > _SINGULAR:
        raise InferenceError("The assignment cannot tell the classes apart, so BCH has no weights. Use fewer classes.")
    inverse = np.linalg.inv(errors)
    factors = inverse.T @ assigned[:, structure.kept]
    solution = by_weighting(structure, factors, first.posterior[:, structure.kept])
    scores = solution.scores(structure.rows)
    crossed = scores @ (factors * structure.rows.weight_of_each).T
    in_errors = -np.einsum("sc,cqa->aqs", inverse, crossed)
    in_totals = (in_errors - np.vecdot(in_errors, errors[:, None])[..., None]) / sizes[..., None]
    return Equations(solution, _mean(scores, factors), first.posterior[:, None] * (in_totals @ assigned))


def ml(first: Measurement, structure: Structure, assigned: Array) -> Equations:
    """The assignment is an indicator of the class, whose errors D are known."""
    totals = _totals(first, assigned)
    sizes = totals.sum(axis=1, keepdims=True)
    free = _has_free_sizes(structure)
    offsets = np.log(np.maximum(totals / (sizes if free else sizes.sum()), _TINY))
    own = assigned[:, structure.kept]
    rows, classes = structure.weighted(own)
    solution = _fitted(first, structure, replace(rows, penalties=-offsets.T[classes]))
    scores = solution.scores(structure.rows)
    log_joint = solution.log_joint(structure.rows)
    terms = np.zeros(scores.shape[1:])
    in_offsets = np.empty((structure.k, len(terms), structure.k))
    for s, shares in enumerate(own):
        at = np.flatnonzero(shares)
        means, deviations = _hidden(scores[..., at], log_joint[:, at] + offsets[:, s, None])
        terms[:, at] += means * shares[at]
        in_offsets[..., s] = deviations @ (shares * structure.rows.weight_of_each)[at]
    in_totals = in_offsets / np.maximum(totals, _TINY)[:, None]
    if free:
        in_totals -= (in_offsets.sum(axis=2) / sizes)[..., None]
    return Equations(solution, terms, first.posterior[:, None] * (in_totals @ assigned))


def two_step(first: Measurement, structure: Structure, assigned: Array) -> Equations:
    """The likelihood of the items and the outcome together, with the items' parameters held. It assigns no one."""
    sizes = (first.posterior @ first.weights)[:, None]
    free = _has_free_sizes(structure)
    offsets = np.log(np.maximum(first.posterior[:, structure.kept] / (sizes / sizes.sum() if free else 1), _TINY))
    solution = _fitted(first, structure, replace(structure.rows, penalties=-offsets.T))
    terms, deviations = _hidden(solution.scores(structure.rows), solution.log_joint(structure.rows) + offsets)
    sensitivity = np.zeros((*deviations.shape[:2], len(first.weights)))
    sensitivity[..., structure.kept] = deviations
    if free:
        sensitivity -= first.posterior[:, None] * (deviations @ structure.rows.weight_of_each / sizes)[..., None]
    return Equations(solution, terms, sensitivity)


def _totals(first: Measurement, assigned: Array) -> Array:
    return first.posterior * first.weights @ assigned.T


def _has_free_sizes(structure: Structure) -> bool:
    """The first step's class sizes hold only for all the units: those who answered may be of other classes."""
    return structure.has_gate or structure.n_left_out > 0


def _fitted(first: Measurement, structure: Structure, rows: Rows) -> Solution:
    model = structure.model(free_weights=_has_free_sizes(structure))
    return by_likelihood(model, rows, structure.start(model, first.posterior[:, structure.kept]))


def _mean(scores: Array, of_classes: Array) -> Array:
    return np.einsum("cqi,ci->qi", scores, of_classes)


def _hidden(scores: Array, log_joint: Array) -> tuple[Array, Array]:
    """The score of a row whose class is hidden, and its derivative in the log-probability of each class."""
    posterior = np.exp(log_joint - np.logaddexp.reduce(log_joint, axis=0))
    means = _mean(scores, posterior)
    return means, (scores - means) * posterior[:, None]


METHODS = {"bch": bch, "ml": ml, "two_step": two_step, "naive": naive}
