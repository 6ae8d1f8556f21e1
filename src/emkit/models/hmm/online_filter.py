"""Filtering and forecasting one sequence as it arrives."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from emkit import limits
from emkit.arrays import Array
from emkit.data import Rows, Table
from emkit.data.intervals import Intervals
from emkit.encoding.sequences import as_column
from emkit.errors import InputError
from emkit.estimator.reading import matched
from emkit.inference.analysis import normal_quantile
from emkit.models.components.estimation import FittedComponents
from emkit.models.hmm.assembly import chain_for
from emkit.models.hmm.forecasting import Forecast, forecast


class OnlineFilter:
    """Made by `HMM.online_filter`."""

    def __init__(self, fitted: FittedComponents, initial: Any) -> None:
        self._fitted = fitted
        self._chain = chain_for(fitted, initial)
        self._log_next = self._chain.logs[0]
        self.log_likelihood = 0.0
        """Of all the rows so far."""

    def update(self, X: Any) -> Array:
        """Take the next row, or rows.

        Parameters
        ----------
        X : number, list or dict for one row, or an array or data frame

        Returns
        -------
        array
            The states' probabilities after each.
        """
        fitted = self._fitted
        X, one_row = self._as_rows(X)
        rows = fitted.rows(matched(X, fitted.encoding.names, fitted.encoding.n_features, "HMM"))
        recursions = fitted.model.recursions(
            fitted.params, replace(rows, sequence_starts=np.zeros(len(rows), bool)), chain=self._chain
        )
        filtered, predictive, self._log_next = recursions.filtered(log_next=self._log_next)
        self.log_likelihood += float(predictive.sum())
        return np.exp(filtered[0] if one_row else filtered)

    def _as_rows(self, X: Any) -> tuple[Any, bool]:
        """X as a table, and whether it was given as a single row."""
        names = self._fitted.encoding.names
        width = self._fitted.encoding.n_features
        if isinstance(X, Mapping):
            if np.ndim(next(iter(X.values()), 0)):
                return X, False
            return {name: [value] for name, value in X.items()}, True
        if isinstance(X, Table | Intervals) or (isinstance(X, list | tuple) and any(np.ndim(row) for row in X)):
            return X, False
        if np.ndim(X) != 1:
            return (X, False) if np.ndim(X) else ([[X]], True)
        if names and hasattr(X, "items") and all(isinstance(key, str) for key in X.index) and X.name not in names:
            return self._as_rows(dict(X.items()))  # A row of a pandas frame.
        if width == 1 and len(X) != 1:
            return as_column(X), False
        return [list(X)], True

    def forecast(self, horizon: int = 1, *, level: float = 0.95) -> Forecast:
        """Forecast the steps after the rows so far.

        Parameters
        ----------
        horizon, level
            As in `HMM.forecast`.

        Returns
        -------
        Forecast
        """
        fitted = self._fitted
        normal_quantile(level)
        if fitted.encoding.design is not None:
            raise InputError(
                "A forecast needs the covariates to come. Add their rows with no response, and call impute."
            )
        per_step = fitted.model.n_components + 3 * fitted.encoding.n_features
        horizon = limits.count("horizon", horizon, per_step, most=limits.MOST_HORIZON)
        found = forecast(fitted.model.family, fitted.params, np.exp(self._log_next), horizon, level)
        ends = [fitted.encoding.table_of(Rows(end)).values for end in (found.lower, found.upper)]
        lower, upper = np.sort(ends, axis=0)
        return Forecast(found.states, fitted.encoding.as_data(Rows(found.mean)), lower, upper)
