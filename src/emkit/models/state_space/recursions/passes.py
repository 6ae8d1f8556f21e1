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
_NO_SLOTS = np.empty(0, np.int64)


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
            gaps = np.isnan(values)
            p = values.shape[1]
            patterns = gaps.view(f"V{p}")[:, 0]
            same_gaps = np.append(False, patterns[1:] == patterns[:-1])
            gappy, series = np.divmod(np.flatnonzero(gaps), p)
            n_cells = rows.n - np.bincount(series, rows.weight_of_each[gappy], p)
            counts = np.append(n_cells, [rows.n - weights.sum(), weights.sum()])
            rows.kept["series"] = cls(values, covariates, bounds, weights, same_gaps, counts)
        return rows.kept["series"]


class Totals(NamedTuple):
    """What the smoother adds to. `kernels.kalman.means.smooth_means` says what each is."""

    of_noise: Array
    of_states: Array
    scores: Array
    moments: Array

    @classmethod
    def zeros(cls, system: System) -> Totals:
        p, size = system.observation.shape
        m = system.n_states
        wide = padded(size)
        return cls(
            np.zeros((2, p)), np.zeros((4, m, padded(m))), np.zeros((p + m + 1, wide)), np.zeros((p + 2, size, wide))
        )


def widened(array: Array) -> Array:
    """A copy, with the last axis padded for the kernels."""
    result = np.zeros((*array.shape[:-1], padded(array.shape[-1])))
    result[..., : array.shape[-1]] = array
    return result


def sparse(transition: Array) -> tuple[Array, Array, Array]:
    at = transition.nonzero()
    return at[0].astype(np.uint64), at[1].astype(np.uint64), transition[at]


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
        self._gains = self.slots, np.empty((n, p, width)), self.precisions, np.empty(n)
        self._filtered = np.empty((n, m, width)) if with_states else _NONE
        self._work = np.zeros((5, m, width))
        covariances.filter_covariances(
            *(self._loadings, system.noise, *self._transition, widened(system.disturbance)),
            *(widened(system.first_covariance), series.values, series.same_gaps, series.bounds),
            *(*self._gains, self._filtered, self._work),
        )
        self.log_densities = np.empty(n)
        """Of each row given those before it, from the latest run that had the values."""

    @property
    def next_covariance(self) -> Array:
        """That of the step after the last row, until the smoother has run."""
        return self._work[0, :, : self.m].copy()

    @property
    def filtered_covariances(self) -> Array:
        """By slot."""
        return self._filtered[: self.slots[-1] + 1, :, : self.m]

    def filter_means(self, firsts: Array) -> tuple[Array, Array, Array]:
        """For each run: the prediction errors, the filtered means, and the mean of the step after each sequence."""
        n, p = self.values.shape
        ahead = widened(firsts)
        errors = np.zeros((len(firsts), n, p))
        states = np.zeros((len(firsts), n, ahead.shape[-1]))
        means.filter_means(
            *self._system,
            *self._gains,
            self.values,
            self.series.bounds,
            ahead,
            errors,
            states,
            self.log_densities,
        )
        return errors, states[..., : self.m], ahead[..., : self.m]

    def smooth_covariances(self, totals: Totals, slots: Array = _NO_SLOTS, smoothed: Array = _NONE) -> Array:
        """N at each sequence's first state."""
        series = self.series
        first = np.zeros((len(series.weights), *self._work.shape[1:]))
        covariances.smooth_covariances(
            *(self._loadings, *self._transition, series.bounds, series.weights, *self._gains[:3], self._filtered),
            *(*totals, first, slots, smoothed, self._work),
        )
        return first[..., : self.m]

    def smoothed_covariances(self, totals: Totals) -> tuple[Array, Array, Array]:
        """The same, with the states' covariances by slot and each row's slot."""
        slots = np.empty_like(self.slots)
        smoothed = np.empty_like(self._filtered)
        first = self.smooth_covariances(totals, slots, smoothed)
        return first, smoothed[: slots.max() + 1, :, : self.m], slots

    def smooth_means(self, firsts: Array, totals: Totals, has_values: bool = True) -> tuple[Array, Array]:
        """r at each run's first states, and the smoothed means, if there is one run."""
        series = self.series
        r = widened(firsts)
        states = (np.empty if has_values else np.zeros)((len(self.slots), r.shape[-1]))
        means.smooth_means(
            *(*self._system, *self._gains, self.values, series.bounds, has_values, self._filtered),
            *(series.covariates, series.weights, r, np.empty_like(self.values), states, self.log_densities),
            *(*totals, np.zeros((3, totals.scores.shape[1]))),
        )
        return r[..., : self.m], states[:, : self.m]
