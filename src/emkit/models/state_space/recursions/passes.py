"""The kernels' passes over some sequences, with the arrays that they need."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.kernels.kalman import covariances, means
from emkit.kernels.kalman.algebra import padded
from emkit.models.components.sequences import starts_of
from emkit.models.state_space.system import System

_NONE = np.empty((0, 0, 0))


@dataclass(frozen=True)
class Series:
    """Rows as the kernels take them."""

    values: Array
    covariates: Array
    bounds: Array
    """Where each sequence starts, and where the last one ends."""
    weights: Array
    """Of each sequence."""
    same_gaps: Array
    """Whether a row lacks the same cells as the one before it."""
    counts: Array
    """The weighted numbers of cells in each series, of transitions, and of sequences."""

    @classmethod
    def of(cls, rows: Rows) -> Series:
        if "series" not in rows.kept:
            values = np.ascontiguousarray(rows.values, float)
            covariates = np.empty((len(rows), 0)) if rows.covariates is None else rows.covariates
            covariates = np.ascontiguousarray(np.nan_to_num(covariates))  # Only a row with no values may lack one.
            bounds = np.concatenate([[0], 1 + np.flatnonzero(starts_of(rows)[1:]), [len(rows)]])
            weights = np.array(rows.weight_of_each[bounds[:-1]], float)
            observed = ~np.isnan(values)
            same_gaps = np.append(False, (observed[1:] == observed[:-1]).all(axis=1))
            n_cells = weights @ np.add.reduceat(observed, bounds[:-1], dtype=int)
            counts = np.append(n_cells, [rows.n - weights.sum(), weights.sum()])
            rows.kept["series"] = cls(values, covariates, bounds, weights, same_gaps, counts)
        return rows.kept["series"]


class Totals(NamedTuple):
    """What the smoother adds to. `kernels.kalman.means.smooth_means` says what each is."""

    uu: Array
    D: Array
    rr: Array
    N: Array
    scores: Array
    moments: Array

    @classmethod
    def zeros(cls, system: System) -> Totals:
        p, size = system.observation.shape
        m = system.n_states
        by_state = m, padded(m)
        return cls(*map(np.zeros, [p, p, by_state, by_state, (p + m, padded(size)), (p + 2, size, padded(size))]))


def widened(array: Array) -> Array:
    """A copy, with the last axis padded for the kernels."""
    result = np.zeros((*array.shape[:-1], padded(array.shape[-1])))
    result[..., : array.shape[-1]] = array
    return result


def sparse(transition: Array) -> tuple[Array, Array, Array]:
    rows, columns = transition.nonzero()
    return rows.astype(np.uint64), columns.astype(np.uint64), transition[rows, columns]


class Passes:
    """It begins with the filter's covariances, which all the other passes use.

    Only `with_states` are those kept, and the states smoothed. The disturbances can be smoothed without them.
    """

    def __init__(self, system: System, series: Series, with_states: bool = True) -> None:
        self.series = series
        self.m = m = system.n_states
        n, p = series.values.shape
        self.values = series.values
        if system.coefficients.size:
            self.values = series.values - series.covariates @ system.coefficients.T
        self._loadings = widened(system.loadings)
        self._transition = sparse(system.transition)
        self._system = self._loadings, system.offsets.copy(), *self._transition, widened(system.drift)
        width = self._loadings.shape[1]

        # Rows in a steady state share a slot, and the memory of the slots that are left over is never touched.
        self.slots = np.empty(n, np.int64)
        self.precisions = np.empty((n, p))
        self._constants = np.empty(n)
        self._gains = self.slots, np.empty((n, p, width)), self.precisions
        self._filtered = np.empty((n, m, width)) if with_states else _NONE
        self._work = np.zeros((5, m, width))
        covariances.filter_covariances(
            *(self._loadings, system.noise, *self._transition, widened(system.disturbance)),
            *(widened(system.first_covariance), series.values, series.same_gaps, series.bounds),
            *(*self._gains, self._constants, self._filtered, self._work),
        )
        self.next_covariance = self._work[0, :, :m].copy()
        """That of the step after the last row."""
        self._squares = np.empty(n)

    @property
    def filtered_covariances(self) -> Array:
        """By slot."""
        return self._filtered[: self.slots[-1] + 1, :, : self.m]

    def log_densities(self) -> Array:
        """Of each row given those before it, from the latest run that had the values."""
        return -0.5 * (self._constants[self.slots] + self._squares)

    def filter_means(self, firsts: Array) -> tuple[Array, Array, Array]:
        """For each run: the prediction errors, the filtered means, and the mean of the step after each sequence."""
        n, p = self.values.shape
        ahead = widened(firsts)
        errors = np.zeros((len(firsts), n, p))
        states = np.zeros((len(firsts), n, ahead.shape[-1]))
        means.filter_means(
            *self._system, *self._gains, self.values, self.series.bounds, True, ahead, errors, states, self._squares
        )
        return errors, states[..., : self.m], ahead[..., : self.m]

    def smooth_covariances(self, totals: Totals, keep: bool = False) -> tuple[Array, Array, Array]:
        """N at each sequence's first state and, if they are to be kept, each row's slot and the covariances by slot."""
        series = self.series
        first = np.zeros((len(series.weights), *self._work.shape[1:]))
        slots = np.empty(len(self.slots) if keep else 0, np.int64)
        smoothed = np.empty_like(self._filtered) if keep else _NONE
        covariances.smooth_covariances(
            *(self._loadings, *self._transition, series.bounds, series.weights, *self._gains, self._filtered),
            *(totals.D, totals.N, totals.scores, totals.moments, first, slots, smoothed, self._work),
        )
        return first[..., : self.m], slots, smoothed[: slots.max(initial=-1) + 1, :, : self.m]

    def smooth_means(self, firsts: Array, totals: Totals, has_values: bool = True) -> tuple[Array, Array]:
        """r at each run's first states, and the smoothed means of the last run."""
        series = self.series
        r = widened(firsts)
        states = np.zeros((len(self.slots), r.shape[-1]))
        means.smooth_means(
            *(*self._system, *self._gains, self.values, series.bounds, has_values, self._filtered),
            *(series.covariates, series.weights, r, np.empty_like(self.values), states, self._squares),
            *(totals.uu, totals.rr, totals.scores, totals.moments, np.zeros((3, totals.scores.shape[1]))),
        )
        return r[..., : self.m], states[:, : self.m]
