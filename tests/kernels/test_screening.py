"""Components are skipped by float32 products, and no result may show it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import quick
from scipy.special import logsumexp

from emkit.kernels.ordering import lexical_order
from emkit.kernels.posterior import NEGLIGIBLE, NO_LABELS, Outputs
from emkit.kernels.wide.screening import Screen, ScreenedCentres


@settings(quick, max_examples=60)
@given(
    st.integers(0, 999), st.integers(1, 70), st.integers(1, 70), st.booleans(), st.sampled_from([np.float32, float]),
    st.sampled_from([0, 1e4]), st.sampled_from([1e-30, 1, 1e25]), st.sampled_from([0.1, 2, 1e5]), st.booleans(),
)  # fmt: skip
def test_a_screened_pass_equals_a_plain_one(seed, k, d, is_round, dtype, offset, unit, apart, some_known):
    rng = np.random.default_rng(seed)
    means = (offset + rng.normal(size=(k, d)) + apart * rng.integers(3, size=(k, 1))) * unit
    precisions = np.exp(rng.normal(size=(k, 1 if is_round else d))) / unit**2
    peaks = rng.normal(size=k)
    X = (means[rng.integers(k, size=110)] + unit * rng.normal(size=(110, d))).astype(dtype)
    weights = rng.random(110)
    known = np.where(rng.random(110) < 0.5, rng.integers(k, size=110), -1)
    deviations = X[:, None].astype(float) - means
    joint = peaks - (precisions * deviations**2).sum(axis=2) / 2
    screen = Screen(means, precisions, peaks, NEGLIGIBLE)
    screen.fill(X, outputs := Outputs(np.empty(110), np.empty(110, np.int64)))
    assert_allclose(outputs.log_density, logsumexp(joint, axis=1), rtol=1e-12, atol=1e-12)
    assert_array_equal(outputs.best, joint.argmax(axis=1))

    if some_known:
        joint[(known[:, None] >= 0) & (known[:, None] != np.arange(k))] = -np.inf
    found = screen.totals(X, weights, known if some_known else NO_LABELS, with_squares=True)
    shares = weights[:, None] * np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    assert found.log_likelihood == pytest.approx(weights @ logsumexp(joint, axis=1), rel=1e-12)
    assert_allclose(found.counts, shares.sum(axis=0), atol=1e-11)
    assert_allclose(found.sums / unit, np.einsum("ic,ica->ca", shares, deviations / unit), atol=1e-9)
    assert_allclose(found.squares / unit**2, np.einsum("ic,ica->ca", shares, (deviations / unit) ** 2), atol=1e-9)


def test_the_nearest_centre_is_found_where_float32_cannot_tell():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(20, 50)).repeat(3, axis=0) + 1e-10 * rng.normal(size=(60, 50))
    X = np.r_[rng.normal(size=(200, 50)), np.full((1, 50), 1e60)]
    centres[-1] = 1e60
    ScreenedCentres(centres).nearest(X, labels := np.empty(201, np.int64), distances := np.empty(201))
    expected = ((X[:, None] - centres) ** 2).sum(axis=2)
    assert_array_equal(labels, expected.argmin(axis=1))
    assert_allclose(distances, expected.min(axis=1))


@pytest.mark.parametrize("wrong", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_reported(wrong):
    X = np.ones((5, 40))
    X[3, 7] = wrong
    centres = ScreenedCentres(np.eye(40)[:21])
    assert not np.isfinite(centres.nearest(X, labels := np.empty(5, np.int64), np.empty(0)))
    assert 0 <= labels.min() <= labels.max() < 21


@quick
@given(st.integers(0, 99), st.integers(1, 400), st.sampled_from([0.005, 0.5]))
def test_rows_are_sorted_as_by_all_their_columns(seed, d, share):
    keys = 1.0 * (np.random.default_rng(seed).random((30, d)) < share)
    assert_array_equal(lexical_order(keys), np.lexsort(keys.T[::-1]))
