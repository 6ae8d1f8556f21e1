"""Rotations in which the factors may be correlated, so that each column can rest on fewer of them.

They act on standardised loadings, without Kaiser's normalisation, as R's `factanal` does with `promax` or GPArotation.
A rotation is a matrix T with columns of length 1: the pattern is loadings @ inv(T)', and the correlations are T'T.
"""

from collections.abc import Callable

import numpy as np
lazy from scipy.optimize import minimize

from emkit.arrays import Array

Criterion = Callable[[Array], tuple[float, Array]]
"""From a pattern to its complexity, and the gradient of that."""

_PROMAX_POWER = 4
_GEOMIN_OFFSET = 0.01
_RANDOM_STARTS = 10


def _quartimin(pattern: Array) -> tuple[float, Array]:
    """Direct oblimin with gamma = 0 (Jennrich and Sampson, 1966)."""
    squares = pattern**2
    others = squares.sum(axis=1, keepdims=True) - squares
    return float(np.sum(squares * others)) / 4, pattern * others


def _geomin(pattern: Array) -> tuple[float, Array]:
    """The sum of the rows' geometric mean squares (Browne, 2001)."""
    squares = pattern**2 + _GEOMIN_OFFSET
    means = np.exp(np.log(squares).mean(axis=1, keepdims=True))
    return float(means.sum()), 2 / pattern.shape[1] * pattern / squares * means


_CRITERIA: dict[str, Criterion] = {"oblimin": _quartimin, "geomin": _geomin}
OBLIQUE = ("oblimin", "promax", "geomin")


def _unit(columns: Array) -> Array:
    return columns / np.linalg.norm(columns, axis=0)


def _descended(loadings: Array, criterion: Criterion, start: Array) -> tuple[float, Array]:
    """By BFGS, with the gradient of Jennrich (2002)."""

    def complexity(flat: Array) -> tuple[float, Array]:
        free = flat.reshape(start.shape)
        inverse = np.linalg.inv(turn := _unit(free))
        value, slope = criterion(pattern := loadings @ inverse.T)
        slope = -(pattern.T @ slope @ inverse).T
        return value, np.ravel((slope - turn * np.sum(turn * slope, axis=0)) / np.linalg.norm(free, axis=0))

    method = "BFGS" if start.size <= 400 else "L-BFGS-B"
    options = {"gtol": 1e-8} | ({} if method == "BFGS" else {"ftol": 1e-15})
    found = minimize(complexity, start.ravel(), jac=True, method=method, options=options)
    return found.fun, _unit(found.x.reshape(start.shape))


def rotation(varimax: Array, name: str, near: Array | None = None) -> Array:
    """From the standardised varimax loadings. Of several local optima it takes the best, or that `near` a pattern."""
    q = varimax.shape[1]
    if q < 2 or np.linalg.matrix_rank(varimax, 1e-6) < q:  # A factor without loadings has no direction.
        return np.eye(q)
    if name == "promax":  # Hendrickson and White (1964).
        target = varimax * np.abs(varimax) ** (_PROMAX_POWER - 1)
        return _unit(np.linalg.inv(np.linalg.lstsq(varimax, target)[0]).T)
    if near is not None and np.linalg.matrix_rank(near, 1e-6) == q:
        return _descended(varimax, _CRITERIA[name], _unit(np.linalg.lstsq(near, varimax)[0].T))[1]
    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(_RANDOM_STARTS, q, q)))[0]
    ends = [_descended(varimax, _CRITERIA[name], start) for start in (np.eye(q), *turns)]
    return min(ends, key=lambda end: end[0])[1]
