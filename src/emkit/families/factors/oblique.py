"""Rotations in which the factors may be correlated, so that each column can rest on fewer of them.

They act on standardised loadings, without Kaiser's normalisation, as R's `factanal` does with `promax` or GPArotation.
A rotation is a matrix T with columns of length 1: the pattern is loadings @ inv(T)', and the correlations are T'T.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
lazy from scipy.optimize import minimize

from emkit.arrays import Array

Criterion = Callable[[Array], tuple[float, Array]]
"""From a pattern to its complexity, and the gradient of that."""

_PROMAX_POWER = 4
_GEOMIN_OFFSET = 0.01
_RANDOM_STARTS = 10
_NEWTON_STEPS = 8
_FLAT = 1e-8  # A gradient.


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


def _complexity(flat: Array, loadings: Array, criterion: Criterion) -> tuple[float, Array]:
    """Of a rotation whose columns may have any length, with the gradient of Jennrich (2002)."""
    free = flat.reshape(loadings.shape[1], -1)
    inverse = np.linalg.inv(turn := _unit(free))
    value, slope = criterion(pattern := loadings @ inverse.T)
    slope = -(pattern.T @ slope @ inverse).T
    return value, np.ravel((slope - turn * np.sum(turn * slope, axis=0)) / np.linalg.norm(free, axis=0))


def _descended(loadings: Array, criterion: Criterion, start: Array) -> tuple[float, Array]:
    method = "BFGS" if start.size <= 400 else "L-BFGS-B"
    options = {"gtol": _FLAT} | ({} if method == "BFGS" else {"ftol": 1e-15})
    found = minimize(_complexity, start.ravel(), (loadings, criterion), jac=True, method=method, options=options)
    return found.fun, _unit(found.x.reshape(start.shape))


def _has_directions(loadings: Array) -> bool:
    """A factor without loadings has none, and a single one cannot turn."""
    return 1 < loadings.shape[1] <= np.linalg.matrix_rank(loadings, 1e-6)


def _onto(pattern: Array, loadings: Array) -> Array:
    return _unit(np.linalg.lstsq(pattern, loadings)[0].T)


def _promax(varimax: Array) -> Array:
    """Hendrickson and White (1964)."""
    target = varimax * np.abs(varimax) ** (_PROMAX_POWER - 1)
    return _unit(np.linalg.inv(np.linalg.lstsq(varimax, target)[0]).T)


def best_rotation(varimax: Array, name: str) -> Array:
    """From the standardised varimax loadings."""
    q = varimax.shape[1]
    if not _has_directions(varimax):
        return np.eye(q)
    if name == "promax":
        return _promax(varimax)
    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(_RANDOM_STARTS, q, q)))[0]
    ends = [_descended(varimax, _CRITERIA[name], start) for start in (np.eye(q), *turns)]
    return min(ends, key=lambda end: end[0])[1]


class Reference:
    """A fit's rotation. Errors need it again for many nearby loadings, at the same one of its local optima."""

    def __init__(self, varimax: Array, pattern: Array, name: str) -> None:
        self.varimax = varimax
        self.pattern = pattern
        self.name = name

    @cached_property
    def _inverse_curvature(self) -> Array:
        """In the directions in which the complexity curves up."""
        at = _onto(self.pattern, self.varimax).ravel()
        slope = partial(_complexity, loadings=self.varimax, criterion=_CRITERIA[self.name])
        curvature = np.array([slope(at + step)[1] - slope(at - step)[1] for step in 1e-5 * np.eye(len(at))]) / 2e-5
        values, axes = np.linalg.eigh((curvature + curvature.T) / 2)
        kept = values > 1e-5 * values.max()
        return axes[:, kept] / values[kept] @ axes[:, kept].T

    def rotation(self, varimax: Array) -> Array:
        """By a few Newton steps with the reference's curvature or, from too far for those, by descent."""
        if self.name == "promax" or not (_has_directions(varimax) and _has_directions(self.pattern)):
            return best_rotation(varimax, self.name)
        criterion = _CRITERIA[self.name]
        turn = start = _onto(self.pattern, varimax)
        for _ in range(_NEWTON_STEPS):
            if np.abs(slope := _complexity(turn.ravel(), varimax, criterion)[1]).max() < _FLAT:
                return _unit(turn)
            turn = turn - (self._inverse_curvature @ slope).reshape(turn.shape)
            if np.abs(turn - start).max() > 0.1:
                break
        return _descended(varimax, criterion, start)[1]
