"""The figures by which a paper chooses its number of classes, and the tests of each number against one fewer."""

import math
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.integrate import quad
lazy from scipy.linalg import block_diag

from emkit.arrays import Array
from emkit.engine import Problem
from emkit.errors import InferenceError
from emkit.estimator import Estimator
from emkit.inference import criteria
from emkit.inference.observed_information import unit_scores
from emkit.inference.sampling import variance_of_total
from emkit.selection.ratio_test import bootstrap_test


def class_figures(estimator: Estimator) -> dict[str, float]:
    """The criteria of a fit whose model is `Classifying`."""
    fitted = estimator._fitted
    log_likelihood, n = estimator._totals(None, {})
    size = estimator._size_in_criteria(None, {})
    problem: Problem = estimator._own_or_new(None, {})
    entropy = problem.total(partial(fitted.model.entropy, fitted.params))
    sizes = fitted.model.class_sizes(problem, estimator._result.attached().state)
    return {
        "log_likelihood": log_likelihood,
        "n_parameters": estimator.n_parameters_,
        "bic": criteria.bic(log_likelihood, size, n),
        "aic": criteria.aic(log_likelihood, size),
        "icl": criteria.bic(log_likelihood, size, n) + 2 * entropy,
        "entropy": entropy,
        "sabic": criteria.sabic(log_likelihood, size, n),
        "caic": criteria.caic(log_likelihood, size, n),
        "relative_entropy": criteria.relative_entropy(entropy, sizes.sum(), len(sizes)),
        "smallest_class": float(sizes[: fitted.model.n_components].min() / sizes.sum()),
    }


def tests_of(
    smaller: Estimator | None, larger: Estimator, n_resamples: int, rng: np.random.Generator
) -> dict[str, float]:
    """The p-values of a fit against that with one class fewer. One that does not exist is NaN."""
    found = {"lmr_p": math.nan, "blrt_p": math.nan}
    if smaller is None or smaller._result.degenerate or larger._result.degenerate:
        return found
    observed: list[Any] = [own._fitted.observed for own in (smaller, larger)]
    found["lmr_p"] = lo_mendell_rubin(smaller, larger)
    if n_resamples and observed[0].rows.frequencies:
        found["blrt_p"] = bootstrap_test((smaller, larger), observed, n_resamples, rng).p_value
    return found


def lo_mendell_rubin(smaller: Estimator, larger: Estimator) -> float:
    """The adjusted test of Lo, Mendell and Rubin (2001), against a weighted sum of chi-squared variables.

    The weights are eigenvalues from the two fits' scores. As in Mplus, sandwich covariances stand in them for the
    inverse information (Vermunt, 2024, Methodology, 20, 72-83), which rejects a true model less often.
    """
    try:
        (of_larger, weights), (of_smaller, _) = map(_standard_scores, (larger, smaller))
    except InferenceError:  # Such as a fit that is not identified.
        return math.nan
    observed: Any = larger._fitted.observed
    scores = np.vstack([of_larger, of_smaller])
    variance = variance_of_total(scores, weights, observed.rows.frequencies, observed.sampling)
    sandwiches = block_diag(of_larger * weights @ of_larger.T, -of_smaller * weights @ of_smaller.T)
    (high, n), (low, _) = (own._totals(None, {}) for own in (larger, smaller))
    adjusted = 2 * (high - low) / (1 + 1 / ((larger.n_parameters_ - smaller.n_parameters_) * math.log(n)))
    return weighted_chi_squared_tail(np.linalg.eigvals(variance @ sandwiches).real, adjusted)


def _standard_scores(estimator: Estimator) -> tuple[Array, Array]:
    """In coordinates in which the information is the identity, and the units' weights."""
    fitted = estimator._fitted
    observed: Any = fitted.observed
    analysis = estimator._result.attached()
    root = analysis.covariance_root("auto")
    blocks = unit_scores(analysis.likelihood, fitted.rows(observed.table, observed.rows))
    scores, weights = zip(*((root.T @ own, weights) for own, weights in blocks), strict=True)
    return np.hstack(scores), np.hstack(weights)


def weighted_chi_squared_tail(weights: Array, x: float) -> float:
    """The chance that the weighted sum of independent squared normals exceeds x, by Imhof's (1961) inversion."""
    unit = np.abs(weights).max()
    weights = weights / unit
    frequency = max(x / unit, 1e-4) / 2  # The quadrature needs some.

    def angle(u: float) -> float:
        return float(np.arctan(weights * u).sum() / 2)

    def envelope(u: float) -> float:
        return math.exp(-np.log1p((weights * u) ** 2).sum() / 4) / u

    # Beyond the first waves, the quadrature is told of their frequency.
    end = min(10 / frequency, 10.0)
    near = quad(lambda u: math.sin(angle(u) - frequency * u) * envelope(u), 0, end, limit=200, full_output=True)[0]
    far = partial(quad, a=end, b=np.inf, wvar=frequency, full_output=True)
    cosine = far(lambda u: math.sin(angle(u)) * envelope(u), weight="cos")[0]
    sine = far(lambda u: math.cos(angle(u)) * envelope(u), weight="sin")[0]
    return float(np.clip(0.5 + (near + cosine - sine) / math.pi, 0, 1))
