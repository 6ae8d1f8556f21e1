"""The kernels behind gaps, categories, exponential families and any other density, against plain arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import conditional
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from emkit.kernels import bayes, linear, lookup
from emkit.kernels.gaussian.incomplete import Incomplete
from emkit.kernels.posterior import NO_LABELS, NO_WEIGHTS, Outputs
from emkit.kernels.simd.tiles import in_lanes

shapes = pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (7, 3, 9), (129, 2, 8), (260, 5, 17), (20, 40, 2)])


@pytest.mark.parametrize("correlated", [True, False])
@pytest.mark.parametrize(("n", "d", "k"), [(2, 1, 1), (7, 3, 17), (130, 2, 3), (30, 5, 9), (12, 45, 2)])
def test_gaussian_rows_with_gaps(n, d, k, correlated):
    rng = np.random.default_rng(0)
    means, tilts = rng.normal(size=(k, d)), rng.normal(size=(k, d, d))
    covariances = (tilts @ tilts.mT + np.eye(d)) * (1 if correlated else np.eye(d))
    X = np.where(rng.random((n, d)) < np.linspace(1, 0, n)[:, None], np.nan, rng.normal(size=(n, d)))
    shares, gap_shares = rng.random((2, k, n))
    roots = np.linalg.cholesky(covariances)
    kernel = Incomplete(means, roots if correlated else roots.diagonal(axis1=1, axis2=2).copy())
    (densities, distances), (sums, squares) = kernel.densities(X, True), kernel.moments(X, shares, gap_shares)
    for c in range(k):
        filled, spreads = map(np.array, zip(*(conditional(x, means[c], covariances[c]) for x in X), strict=True))
        deviations = filled - means[c]
        expected = [
            multivariate_normal.logpdf(x[seen], means[c, seen], covariances[c][np.ix_(seen, seen)]) if seen.any() else 0
            for x, seen in zip(X, ~np.isnan(X), strict=True)
        ]
        scatter = deviations.T * shares[c] @ deviations + np.tensordot(gap_shares[c], spreads, 1)
        assert_allclose(densities[c], expected, atol=1e-9)
        assert_allclose(distances[c], (deviations @ np.linalg.inv(covariances[c]) * deviations).sum(1), atol=1e-9)
        assert_allclose(sums[c], shares[c] @ deviations, atol=1e-9)
        assert_allclose(squares[c], scatter if correlated else scatter.diagonal(), atol=1e-8)
        if c == 0:
            assert_allclose(kernel.conditionals(X), [deviations, spreads.diagonal(axis1=1, axis2=2)], atol=1e-9)


@shapes
def test_looking_up_and_tallying(n, d, k):
    rng = np.random.default_rng(1)
    lines, table, shares = rng.integers(11, size=(n, d), dtype=lookup.LINE), rng.random((k, 11)), rng.random((k, n))
    assert_allclose(lookup.look_up(lines, in_lanes(table), k), table[:, lines].sum(axis=2))
    assert_allclose(lookup.tally(lines, shares, 11), shares @ np.eye(11)[lines].sum(axis=1))


@shapes
@pytest.mark.parametrize("kind", ["plain", "annotated", "hard"])
def test_e_steps(n, d, k, kind):
    rng = np.random.default_rng(2)
    terms, slopes, intercepts = rng.normal(size=(d, n)), rng.normal(size=(k, d)), rng.normal(size=k) - 800
    weights, labels = (NO_WEIGHTS, NO_LABELS) if kind == "plain" else (rng.random(n), rng.integers(-3, k, n).clip(-1))
    joint, each = slopes @ terms + intercepts[:, None], weights if len(weights) else np.ones(n)
    if len(labels):
        joint[(labels >= 0) & (labels != np.arange(k)[:, None])] = -np.inf
    if hard := kind == "hard":
        joint[joint < joint.max(axis=0)] = -np.inf
    shares, total = softmax(joint, axis=0) * each, each @ logsumexp(joint, axis=0)

    found, counts, sums = linear.expect(linear.tiled(terms), n, weights, labels, hard, slopes, intercepts)
    assert found == pytest.approx(total, rel=1e-12)
    assert_allclose(np.c_[counts, sums], np.c_[shares.sum(axis=1), shares @ terms.T], atol=1e-9)

    table, counts = slopes @ terms, np.zeros(k)
    assert bayes.to_responsibilities(table, intercepts, weights, labels, hard, counts) == pytest.approx(
        total, rel=1e-12
    )
    assert_allclose(np.c_[counts, table], np.c_[shares.sum(axis=1), shares], atol=1e-9)


@shapes
def test_outputs(n, d, k):
    rng = np.random.default_rng(3)
    densities, log_weights = rng.normal(0, 10 * d, (k, n)), rng.normal(size=k)
    joint, outputs = densities.T + log_weights, Outputs(np.empty(n), np.empty(n, np.int64), np.empty((n, k)))
    bayes.to_outputs(densities, log_weights, outputs)
    assert_allclose(outputs.log_density, logsumexp(joint, axis=1))
    assert_array_equal(outputs.best, joint.argmax(axis=1))
    assert_allclose(outputs.probabilities, softmax(joint, axis=1), atol=1e-12)
