"""Regressions of one column on all the others, for columns that a normal cannot describe.

Each belongs to one chain. It is fitted under one set of Rubin's Bayesian bootstrap weights, which makes its estimate a
draw of the parameters, and it is refitted from there whenever the other columns' gaps have been drawn anew.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy import special
lazy from scipy.optimize import minimize

from emkit.arrays import Array

_MOST_THRESHOLDS = 40
_MOST_NEWTON_STEPS = 50
_FAR = 1e9


class Conditional(ABC):
    """`values` are the column's known ones, in ascending order."""

    def __init__(self, values: Array, n_predictors: int, rng: np.random.Generator) -> None:
        self.values = values
        self.rng = rng
        self.weights = rng.standard_exponential(len(values))
        self.ridge = (n_predictors + 1) / len(values)
        """The precision of a prior on the standardised slopes, which keeps them finite under separation."""

    @abstractmethod
    def fit(self, X: Array) -> None:
        """To the predictors of the rows that have the `values`."""

    @abstractmethod
    def draw(self, X: Array) -> Array:
        """A value for each row of predictors."""


class OrdinalProbit(Conditional):
    """An unknown rising function of a linear predictor plus a normal error.

    The function is read off the thresholds. So a draw is a value that the column has, with its skew, its steps and its
    spikes, unless the predictors point beyond them all. With two values, this is a probit regression.
    """

    def __init__(self, values: Array, n_predictors: int, rng: np.random.Generator) -> None:
        super().__init__(values, n_predictors, rng)
        self.edges = np.r_[0, _cuts(values), len(values)]
        """Where each bin begins among the values, and where the last ends."""
        self.bins = np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges))
        counts = self._by_bin(self.weights)
        self.thresholds = special.ndtri(counts.cumsum()[:-1] / counts.sum())
        self.slopes = np.zeros(n_predictors)

    def _by_bin(self, terms: Array) -> Array:
        return np.add.reduceat(terms, self.edges[:-1])

    def _evaluate(self, X: Array, thresholds: Array, slopes: Array) -> tuple[float, Array, Array]:
        """The objective, the errors at the bottom and the top of each row's bin, and the probability between them."""
        limits = np.concatenate([[-_FAR], thresholds, [_FAR]])
        ends = np.array([limits[self.bins], limits[1:][self.bins]]) - X @ slopes
        below = special.ndtr(np.where(ends[0] > 0, -ends, ends))  # Mirrored, an upper tail keeps its digits.
        chances = np.maximum(np.abs(below[1] - below[0]), 1e-300)
        height = self.weights @ np.log(chances) - self.ridge * (slopes @ slopes) / 2
        return height if (np.diff(limits) > 0).all() else -np.inf, ends, chances

    def _derivatives(self, X: Array, ends: Array, chances: Array) -> tuple[Array, Array]:
        """The gradient and minus the Hessian, in the thresholds and then the slopes."""
        k = len(self.thresholds)
        ratios = np.exp(-np.minimum(ends * ends / 2, 700)) / (math.sqrt(2 * math.pi) * chances)
        downwards, upwards = self.weights * ratios
        of_thresholds = self._by_bin(upwards)[:-1] - self._by_bin(downwards)[1:]
        gradient = np.concatenate([of_thresholds, (downwards - upwards) @ X - self.ridge * self.slopes])
        bottom = downwards * (ratios[0] - ends[0])
        top = upwards * (ratios[1] + ends[1])
        both = upwards * ratios[0]
        at_bottom = X * (bottom - both)[:, None]
        at_top = X * (top - both)[:, None]
        curvature = np.zeros((len(gradient), len(gradient)))
        curvature[:k, k:] = -self._by_bin(at_top)[:-1] - self._by_bin(at_bottom)[1:]
        curvature[np.arange(k - 1), np.arange(1, k)] = -self._by_bin(both)[1:-1]
        curvature += curvature.T
        curvature[k:, k:] = (at_top + at_bottom).T @ X
        diagonal = self._by_bin(top)[:-1] + self._by_bin(bottom)[1:]
        return gradient, curvature + np.diag(np.concatenate([diagonal + 1e-9, np.full(X.shape[1], self.ridge)]))

    def fit(self, X: Array) -> None:
        """By Newton's method. The objective is concave."""
        k = len(self.thresholds)
        height, ends, chances = self._evaluate(X, self.thresholds, self.slopes)
        for _ in range(_MOST_NEWTON_STEPS):
            gradient, curvature = self._derivatives(X, ends, chances)
            step = np.linalg.solve(curvature, gradient)
            for length in 0.5 ** np.arange(40):
                moved = self.thresholds + length * step[:k], self.slopes + length * step[k:]
                if (found := self._evaluate(X, *moved))[0] >= height:
                    height, ends, chances = found
                    self.thresholds, self.slopes = moved
                    break
            if gradient @ step < 0.5:  # That step was under a standard error, and so the next is negligible.
                return

    def draw(self, X: Array) -> Array:
        latent = X @ self.slopes + self.rng.standard_normal(len(X))
        bins = np.searchsorted(self.thresholds, latent)
        ranks = np.interp(latent, self.thresholds, self.edges[1:-1]).astype(int)
        return self.values[np.clip(ranks, self.edges[bins], self.edges[bins + 1] - 1)] + self._beyond(latent)

    def _beyond(self, latent: Array) -> Array:
        """Past either extreme, the function goes on at its mean slope from the median to there."""
        middle = len(self.values) // 2
        centre = np.interp(middle, self.edges[1:-1], self.thresholds)
        beyond = np.zeros(len(latent))
        for end, sign in ((0, -1), (-1, 1)):
            extreme = self.thresholds[end] + sign / 2  # About where the extreme value itself lies.
            slope = (self.values[end] - self.values[middle]) / (extreme - centre)
            beyond += slope * sign * np.maximum(sign * (latent - extreme), 0)
        return beyond


def _cuts(values: Array) -> Array:
    """Where sorted values change. If that is often: at some of those places, closer together in the tails."""
    changes = np.flatnonzero(np.diff(values)) + 1
    if len(changes) <= _MOST_THRESHOLDS:
        return changes
    reach = math.log(len(values))
    ranks = len(values) * special.expit(np.linspace(-reach, reach, _MOST_THRESHOLDS))
    picked = values[np.r_[0, ranks.astype(int), -1]]
    first, past = (np.searchsorted(values, picked, side) for side in ("left", "right"))
    return np.intersect1d(changes, np.r_[first[past - first > 1], past, first[-1]])  # Ties get bins of their own.


class TwoPart(Conditional):
    """For amounts with a pile at their least value, such as zero: whether there is any, and if so how much."""

    def __init__(self, values: Array, n_predictors: int, rng: np.random.Generator) -> None:
        super().__init__(values, n_predictors, rng)
        self.above = values > values[0]
        self.whether = OrdinalProbit(self.above * 1.0, n_predictors, rng)
        self.how_much = OrdinalProbit(values[self.above], n_predictors, rng)

    def fit(self, X: Array) -> None:
        self.whether.fit(X)
        self.how_much.fit(X[self.above])

    def draw(self, X: Array) -> Array:
        amounts = np.maximum(self.how_much.draw(X), self.how_much.values[0])
        return np.where(self.whether.draw(X) > 0.5, amounts, self.values[0])


class MultinomialLogit(Conditional):
    """The values are positions among the levels. L-BFGS needs no Hessian, which many levels would make large."""

    def __init__(self, values: Array, n_predictors: int, rng: np.random.Generator) -> None:
        super().__init__(values, n_predictors, rng)
        self.codes = values.astype(int)
        self.coefficients = np.zeros((self.codes[-1] + 1, n_predictors + 1))
        self.coefficients[:, 0] = np.log(np.bincount(self.codes, self.weights))

    def fit(self, X: Array) -> None:
        X = np.c_[np.ones(len(X)), X]
        n_levels, p = self.coefficients.shape
        ridge = self.ridge * (np.arange(p) > 0)
        root = np.linalg.cholesky(X.T @ X / n_levels + np.diag(ridge))
        whitening = np.linalg.inv(root)  # A unit is then about a standard error.
        chosen = self.codes, np.arange(len(X))

        def objective(flat: Array) -> tuple[float, Array]:
            coefficients = flat.reshape(n_levels, p) @ whitening
            odds = coefficients @ X.T
            odds -= odds.max(axis=0)
            residuals = np.exp(odds)
            totals = residuals.sum(axis=0)
            residuals *= self.weights / totals
            residuals[chosen] -= self.weights
            loss = self.weights @ (np.log(totals) - odds[chosen]) + np.sum(ridge * coefficients**2) / 2
            return loss, ((residuals @ X + ridge * coefficients) @ whitening.T).ravel()

        start = (self.coefficients @ root).ravel()
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options={"gtol": 0.02, "ftol": 0})
        self.coefficients = found.x.reshape(n_levels, p) @ whitening

    def draw(self, X: Array) -> Array:
        odds = self.coefficients[:, 0] + X @ self.coefficients[:, 1:].T
        return (odds + self.rng.gumbel(size=odds.shape)).argmax(axis=1) * 1.0
