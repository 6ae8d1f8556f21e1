"""Each row beside those before it.

A row's *window* is a constant, then its series, then those of each earlier row, and last any predictors of the same
rows. Every residual is linear in it. Neighbouring values are nearly collinear, so windows are kept in a standard form
whose columns are uncorrelated.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from emkit.arrays import Array
from emkit.data.formulas import Predictors
from emkit.data.rows import Rows
from emkit.errors import CannotFitError


@dataclass(frozen=True)
class Lags:
    order: int
    hold_back: int
    """A row is modelled if it and so many before it in its sequence are complete. The others are conditioned on."""
    n_series: int
    predictors: Predictors | None = None
    """Those of a formula. Without one, the constant is the only predictor."""
    about_means: bool = False
    """Whether the lags act on deviations from the earlier rows' means, which then need their predictors too."""
    root: Array | None = None
    """A window is its standard form times this."""

    @property
    def size(self) -> int:
        of_predictors = len(self.predictors or ()) * (1 + self.order * self.about_means)
        return 1 + (self.order + 1) * self.n_series + of_predictors

    @cached_property
    def of_series(self) -> Array:
        """Lags from 0 x series x window: where each value is."""
        n_values = (self.order + 1) * self.n_series
        return np.eye(n_values, self.size, 1).reshape(self.order + 1, self.n_series, self.size)

    @cached_property
    def of_predictors(self) -> Array:
        """The same for the predictors."""
        n_lags = 1 + self.order * self.about_means
        if self.predictors is None:
            return np.eye(1, self.size)[None].repeat(n_lags, axis=0)
        n_values = n_lags * len(self.predictors)
        return np.eye(n_values, self.size, self.size - n_values).reshape(n_lags, -1, self.size)

    def predictors_of(self, rows: Rows) -> Array:
        """Rows x predictors, in the user's units."""
        if self.predictors is None:
            return np.ones((len(rows), 1))
        return self.predictors.of(rows) @ self.predictors.to_standard

    def _windows(self, rows: Rows) -> tuple[Array, Array]:
        """The positions of the rows that are modelled, and their windows."""
        values = rows.numbers
        positions = np.arange(len(rows))
        # The first row of the run of complete rows that each is in.
        firsts = np.where(np.isnan(values).any(axis=1), positions + 1, 0)
        if rows.sequence_starts is not None:
            firsts = np.maximum(firsts, positions * rows.sequence_starts)
        at = np.flatnonzero(positions - np.maximum.accumulate(firsts) >= self.hold_back)
        parts = [np.ones((len(at), 1)), *(values[at - lag] for lag in range(self.order + 1))]
        if self.predictors is not None:
            predictors = self.predictors_of(rows)
            parts += [predictors[at - lag] for lag in range(len(self.of_predictors))]
        return at, np.hstack(parts)

    @property
    def fewest_rows(self) -> int:
        """That could estimate one state."""
        return (self.order + 1) * self.n_series + self.of_predictors.shape[1]

    def shortage(self, needed: int, found: int) -> str:
        return (
            f"An autoregression of order {self.order} needs at least {needed} complete rows that each follow "
            f"{self.hold_back} others in their sequence, but the data have {found}."
        )

    def measured(self, rows: Rows) -> Self:
        """With the standard form that suits these rows."""
        at, windows = self._windows(rows)
        if not rows.weight_of_each[at].any():
            raise CannotFitError(self.shortage(self.fewest_rows, 0))
        names = list(map(str, range(self.size)))
        weights = None if rows.weights is None else rows.weights[at]
        return replace(self, root=Predictors.measured(windows.T, names, names, True, weights).to_standard)

    def attached(self, rows: Rows, again: bool = False) -> Rows:
        """With the standard windows as their last covariates, or zeros if they are not modelled.

        `again` is for rows that have windows already, which no longer suit their values.
        """
        assert self.root is not None
        at, windows = self._windows(rows)
        others = np.empty((len(rows), 0)) if rows.covariates is None else rows.covariates
        others = others[:, : -self.size] if again else others
        covariates = np.zeros((len(rows), others.shape[1] + self.size), order="F")
        covariates[:, : -self.size] = others
        covariates[at, -self.size] = 1
        centred = windows[:, 1:] - self.root[0, 1:]
        covariates[at, others.shape[1] + 1 :] = centred @ np.linalg.inv(self.root[1:, 1:])
        return replace(rows, covariates=covariates, _derived={})

    def count_modelled(self, rows: Rows) -> float:
        return float(rows.weight_of_each @ self.standard(rows)[:, 0])

    def standard(self, rows: Rows) -> Array:
        """Rows x window. The first column says which rows are modelled."""
        assert rows.covariates is not None
        return rows.covariates[:, -self.size :]
