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
    slopes, variances, floored = _factors(covariances, floors)
    return slopes, variances, bool(np.count_nonzero(floored))


def positive_definite(matrices: Array) -> Array:
    """Whether each is, by more than rounding."""
    return ~_factors(matrices, np.zeros(matrices.shape[1]))[2]


def _factors(covariances: Array, floors: Array) -> tuple[Array, Array, Array]:
    found = np.zeros(covariances.shape), np.empty(covariances.shape[:2]), np.zeros(len(covariances), bool)
    _factorize(np.ascontiguousarray(covariances), floors, *found, np.empty(len(floors)))
    return found


def compose(slopes: Array, variances: Array) -> Array:
    root = (slopes + np.eye(slopes.shape[-1])) * np.sqrt(variances)[:, None, :]
    return root @ root.mT


@kernel(reads(3), reads(1), writes(3), writes(2), writes(1, flag), writes(1), reorder_sums=True)
def _factorize(
    covariances: Array, floors: Array, slopes: Array, variances: Array, floored: Array, products: Array
) -> None:
    for c in range(np.uintp(len(covariances))):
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
                    floored[c] = True
                    products[b] *= shrink
                    slopes[c, a, b] *= shrink
                left -= min(share, left)
            least = SINGULAR * covariances[c, a, a]
            least = floors[a] if floors[a] > least else least
            floored[c] |= left < least
            variances[c, a] = least if left < least else left
