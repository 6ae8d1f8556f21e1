"""Small matrices, one for each subject. The subjects are the last axis, so each operation runs along all of them.

LAPACK would spend longer on calling a routine for a 2 x 2 matrix than these do on its arithmetic.
"""

import numpy as np

from emkit.arrays import Array


def product(left: Array, right: Array) -> Array:
    """A B."""
    return np.einsum("...ijn,...jkn->...ikn", left, right)


def crossproduct(left: Array, right: Array) -> Array:
    """A' B."""
    return np.einsum("...jin,...jkn->...ikn", left, right)


def times(matrices: Array, vectors: Array) -> Array:
    """A x."""
    return np.einsum("...ijn,...jn->...in", matrices, vectors)


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-3, -2)


def dot(left: Array, right: Array) -> Array:
    """x' y."""
    return np.einsum("...in,...in->...n", left, right)


def outer(left: Array, right: Array) -> Array:
    """x y'."""
    return left[..., :, None, :] * right[..., None, :, :]


def weighted_gram(vectors: Array, weights: Array) -> Array:
    """The sum of w x x' over the subjects."""
    return (vectors * weights[..., None, :]) @ vectors.mT


def inverse_root(matrices: Array, ridge: Array | float) -> tuple[Array, Array]:
    """For A + ridge I = L L', with L lower triangular: the inverse of L, and the log-determinant of L L'."""
    size = matrices.shape[-2]
    inverse = np.zeros(matrices.shape)
    log_determinant = np.zeros((*matrices.shape[:-3], matrices.shape[-1]))
    for a in range(size):
        pivot = matrices[..., a, a, :] + ridge
        if a:
            earlier = inverse[..., :a, :a, :]
            line = times(earlier, matrices[..., a, :a, :])
            pivot -= dot(line, line)
            inverse[..., a, :a, :] = -times(transposed(earlier), line)
        inverse[..., a, a, :] = 1
        inverse[..., a, : a + 1, :] /= np.sqrt(pivot)[..., None, :]
        log_determinant += np.log(pivot)
    return inverse, log_determinant
