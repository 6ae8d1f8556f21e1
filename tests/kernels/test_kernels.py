"""Each kernel against a plain array version, at shapes that leave tiles and vectors part full."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import quick
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from emkit.kernels.gaussian import passes as gaussian
from emkit.kernels.gaussian.ldl import compose, factorize
from emkit.kernels.nearest import Centres
from emkit.kernels.posterior import NO_LABELS, NO_WEIGHTS, Outputs
from emkit.kernels.simd import elementary
from emkit.kernels.simd.vectors import ROWS, rows_at, store

HEIGHTS, WIDTHS = [1, 31, 33, 129], [*range(1, 38), 130]
both_forms = pytest.mark.parametrize("correlated", [True, False])
dense_and_sparse = pytest.mark.parametrize("apart", [0.05, 30.0])


class Scene:
    """Rows, components, and their joint log-densities by the textbook formula."""

    def __init__(self, n, d, correlated, apart=1.0, k=9, noise=False):
        self.rng = rng = np.random.default_rng([n, d])
        self.correlated, self.means = correlated, rng.normal(0, apart, (k, d))
        self.X = self.means[rng.integers(k, size=n)] + rng.normal(size=(n, d))
        roots = np.eye(d) + rng.normal(0, 0.2 / d, (k, d, d))
        covariances = roots @ roots.mT * (1 if correlated else np.eye(d))
        peaks = np.log(rng.dirichlet(np.full(k, 5))) - np.linalg.slogdet(2 * np.pi * covariances)[1] / 2
        deviations = self.X - self.means[:, None]
        self.joint = peaks - np.sum(deviations @ np.linalg.inv(covariances) * deviations, axis=2).T / 2
        if noise:
            peaks, self.joint = np.r_[peaks, -1.5 * d], np.c_[self.joint, np.full(n, -1.5 * d)]
        slopes, variances, _ = factorize(covariances, np.zeros(d))
        self.densities = gaussian.Densities(
            self.means, slopes if correlated else np.empty((0, 0, 0)), 1 / variances, peaks
        )

    def assert_moments(self, found, shares):
        deviations = self.X - self.means[:, None]
        weighted = shares.T[: len(self.means), :, None] * deviations
        squares = weighted.mT @ deviations if self.correlated else (weighted * deviations).sum(axis=1)
        for value, expected in zip(found, (shares.sum(axis=0), weighted.sum(axis=1), squares), strict=True):
            assert_allclose(value, expected, rtol=1e-10, atol=1e-10)

    def assert_e_step(self, X=None, weights=NO_WEIGHTS, labels=NO_LABELS, hard=False):
        joint, w = self.joint.copy(), weights if len(weights) else np.ones(len(self.X))
        if len(labels):
            joint[(labels[:, None] >= 0) & (labels[:, None] != np.arange(joint.shape[1]))] = -np.inf
        shares = np.eye(joint.shape[1])[joint.argmax(axis=1)] if hard else softmax(joint, axis=1)
        total, moments = gaussian.expect(self.X if X is None else X, weights, labels, self.densities, hard)
        assert_allclose(total, w @ (joint.max(axis=1) if hard else logsumexp(joint, axis=1)), rtol=1e-11)
        self.assert_moments(moments, shares * w[:, None])


@both_forms
@dense_and_sparse
@pytest.mark.parametrize("n", HEIGHTS)
def test_e_step(n, correlated, apart):
    for d in WIDTHS:
        Scene(n, d, correlated, apart).assert_e_step()


@both_forms
@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("noise", [False, True])
@quick
@given(n=st.integers(1, 300), d=st.integers(1, 20), k=st.integers(1, 9))
def test_e_step_with_weights_and_labels(correlated, hard, noise, n, d, k):
    scene = Scene(n, d, correlated, k=k, noise=noise)
    weights = scene.rng.exponential(size=n) * (scene.rng.random(n) < 0.8)
    labels = np.where(scene.rng.random(n) < 0.3, scene.rng.integers(k + noise, size=n), -1)
    scene.assert_e_step(weights=weights, labels=labels, hard=hard)


@both_forms
@pytest.mark.parametrize("d", [3, 17])
def test_any_layout(correlated, d):
    scene = Scene(161, d, correlated)
    frozen = scene.X.copy()
    frozen.flags.writeable = False
    spaced = scene.X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3]
    for X in (np.asfortranarray(scene.X), frozen, spaced, scene.X[::-1].copy()[::-1]):
        scene.assert_e_step(X, weights=np.linspace(1, 2, 322)[::2])


@both_forms
@dense_and_sparse
@pytest.mark.parametrize("n", HEIGHTS)
def test_outputs_for_each_row(n, correlated, apart):
    for d in WIDTHS:
        scene = Scene(n, d, correlated, apart, k=3, noise=d % 2)
        out = Outputs(np.empty(n), np.empty(n, np.int64), *np.empty((2, *scene.joint.shape)))
        gaussian.evaluate(scene.X, scene.densities, out)
        assert_allclose(out.log_joint, scene.joint, rtol=1e-11)
        assert_allclose(out.log_density, logsumexp(scene.joint, axis=1), rtol=1e-11)
        assert_allclose(out.probabilities, softmax(scene.joint, axis=1), rtol=1e-9, atol=1e-299)
        assert_array_equal(out.best, scene.joint.argmax(axis=1))


@both_forms
@pytest.mark.parametrize("filled", [0.05, 1.0])
@pytest.mark.parametrize("n", HEIGHTS)
def test_moments_for_given_shares(n, correlated, filled):
    for d in WIDTHS:
        scene = Scene(n, d, correlated, k=3)
        shares = scene.rng.random((n, 3)) * (scene.rng.random((n, 3)) < filled)
        scene.assert_moments(gaussian.weighted_moments(scene.X, shares.T, scene.means, correlated), shares)


@pytest.mark.parametrize("n", HEIGHTS)
@pytest.mark.parametrize("offset", [0, 1e8])
def test_nearest_centre_and_lloyd_sums(n, offset):
    rng = np.random.default_rng(n)
    for d in WIDTHS:
        X, points, weights = rng.normal(offset, 1, (n, d)), rng.normal(offset, 1, (1 + d % 7, d)), rng.random(n)
        squared = cdist(X, points, "sqeuclidean")
        labels, distances = np.empty(n, np.int64), np.empty(n)
        Centres(points).nearest(X, labels, distances)
        assert_array_equal(labels, squared.argmin(axis=1))
        assert_allclose(distances, squared.min(axis=1), rtol=1e-12)
        inertia, counts, sums = Centres(points).lloyd(X, weights)
        shares = np.eye(len(points))[labels].T * weights
        assert_allclose(inertia, weights @ distances, rtol=1e-12)
        assert_allclose(counts, shares.sum(axis=1), rtol=1e-12)
        assert_allclose(sums, shares @ (X - points[labels]), atol=1e-12)


@pytest.mark.parametrize("d", [1, 2, 7, 37])
def test_factors_are_cholesky_s(d):
    roots = np.random.default_rng(d).normal(size=(3, d, d + 3))
    covariances = roots @ roots.mT
    slopes, variances, floored = factorize(covariances, np.zeros(d))
    assert not floored
    assert_allclose((slopes + np.eye(d)) * np.sqrt(variances)[:, None], np.linalg.cholesky(covariances), atol=1e-10)
    assert_allclose(compose(slopes, variances), covariances, atol=1e-10)


def test_a_singular_matrix_is_floored():
    _, variances, floored = factorize(np.ones((1, 2, 2)), np.full(2, 1e-3))
    assert floored
    assert variances.tolist() == [[1, 1e-3]]


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("exp", np.r_[np.linspace(-707, 708, 4096), np.linspace(-1, 1, 4096)]),
        ("log", np.r_[np.geomspace(1e-300, 1e300, 4096), np.linspace(0.5, 2, 4096), 1 + np.arange(32) * 2.0**-52]),
    ],
)
def test_elementary_functions_to_a_few_last_places(name, x):
    function = getattr(elementary, name)

    @numba.njit
    def apply(values):
        for i in range(0, values.shape[1], ROWS):
            store(values, (0, i), function(rows_at(values, (0, i))))

    apply(found := x[None].copy())
    np.testing.assert_array_max_ulp(found[0], getattr(np, name)(x), maxulp=4)


NARROW_REGISTERS = """
import runpy, sys
tests = runpy.run_path(sys.argv[1])
assert tests["ROWS"] == 8
for correlated in (True, False):
    for apart in (0.05, 30.0):
        tests["test_e_step"](129, correlated, apart)
        tests["test_outputs_for_each_row"](33, correlated, apart)
tests["test_nearest_centre_and_lloyd_sums"](31, 0)
"""


def test_on_a_processor_with_narrow_registers(tmp_path):
    changes = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", NARROW_REGISTERS, __file__]
    done = subprocess.run(command, env=os.environ | changes, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("seed", range(5))
def test_rounding_in_a_singular_covariance_does_not_grow(seed):
    rng = np.random.default_rng(seed)
    rows, noise = rng.normal(size=(6, 20)), 1e-9 * rng.normal(size=(20, 20))
    covariance = rows.T @ rows + noise + noise.T
    slopes, variances, floored = factorize(covariance[None], np.full(20, 1e-12))
    assert floored
    np.testing.assert_allclose(compose(slopes, variances)[0], covariance, atol=1e-4)
