"""Covariance matrices as L D L', the form in which the density uses them."""

import math

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import flag, kernel, reads, writes

SINGULAR = 1e-12
"""The least share of a column's variance that the columns before it may leave unexplained."""


def factorize(covariances: Array, floors: Array) -> tuple[Array, Array, bool]:
    """Return the slopes L (below its unit diagonal), the residual variances D, and whether a floor was used.

    The likelihood is a product over the regressions of each column on those before it. So to raise
    a residual variance to its floor, and keep the slopes, is the exact maximum under that constraint.
    """
    k, d, _ = covariances.shape
    slopes = np.zeros((k, d, d))
    variances = np.empty((k, d))
    n_floored = _factorize(np.ascontiguousarray(covariances), floors, slopes, variances, np.empty(k, bool), np.empty(d))
    return slopes, variances, n_floored > 0


def positive_definite(matrices: Array) -> Array:
    """Whether each is, by more than rounding."""
    k, d, _ = matrices.shape
    clear = np.empty(k, bool)
    _factorize(np.ascontiguousarray(matrices), np.zeros(d), np.empty((k, d, d)), np.empty((k, d)), clear, np.empty(d))
    return clear


def compose(slopes: Array, variances: Array) -> Array:
    root = (slopes + np.eye(slopes.shape[-1])) * np.sqrt(variances)[:, None, :]
    return root @ root.mT


@kernel(reads(3), reads(1), writes(3), writes(2), writes(1, flag), writes(1), reorder_sums=True)
def _factorize(
    covariances: Array, floors: Array, slopes: Array, variances: Array, clear: Array, products: Array
) -> int:
    """Mark the matrices that are `clear` of the floors, and count the others."""
    n_floored = 0
    for c in range(np.uintp(len(covariances))):
        floored = False
        for a in range(np.uintp(len(floors))):
            left = covariances[c, a, a]
            for b in range(a):
                explained = 0.0
                for j in range(b):
                    explained += products[j] * slopes[c, b, j]
                products[b] = covariances[c, a, b] - explained
                slopes[c, a, b] = products[b] / variances[c, b]
                share = slopes[c, a, b] * products[b]
                if share > left:  # Only rounding does that. Over a floored variance, it would grow without bound.
                    shrink = math.sqrt(max(left, 0.0) / share) if share > 0 else 0.0
                    floored = True
                    products[b] *= shrink
                    slopes[c, a, b] *= shrink
                left -= min(share, left)
            least = SINGULAR * covariances[c, a, a]
            least = floors[a] if floors[a] > least else least
            floored |= left < least
            variances[c, a] = least if left < least else left
        clear[c] = not floored
        n_floored += floored
    return n_floored
