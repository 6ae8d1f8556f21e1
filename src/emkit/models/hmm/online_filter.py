"""Filtering and forecasting one sequence as it arrives."""

import datetime
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from emkit import limits
from emkit.arrays import Array
from emkit.data import Rows, Table
from emkit.data.intervals import Intervals
from emkit.encoding import Sequenced
from emkit.encoding.sequences import as_column
from emkit.encoding.time.frames import by_row, framed, index_ahead
from emkit.encoding.time.ordering import steps_between
from emkit.encoding.time.times import Times
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.inference.analysis import normal_quantile
from emkit.models.hmm.assembly import chain_for
from emkit.models.hmm.forecasting import Forecast, forecast
from emkit.models.hmm.view import ChainView


class OnlineFilter:
    """Made by `HMM.online_filter`."""

    def __init__(self, estimator: Estimator, initial: Any) -> None:
        self._estimator = estimator
        self._fitted = fitted = estimator._fitted
        self._states = ChainView(estimator).component_names()
        self._last: Times | None = None
        self._calendar = fitted.encoding.timing.calendar
        self._chain = chain_for(fitted, initial)
        self._log_next = self._chain.logs[0]
        self.log_likelihood = 0.0
        """Of all the rows so far."""

    def update(self, X: Any, *, time: Any = None) -> Any:
        """Take the next row, or rows.

        Parameters
        ----------
        X : number, list or dict for one row, or an array or data frame
        time : optional
            As in `fit`, or the time of a single row. Steps that were skipped since the last row are passed through.

        Returns
        -------
        array or pandas.DataFrame
            The states' probabilities after each, as `filter` gives them.
        """
        label = getattr(X, "name", None)  # A row of a pandas frame has its index as its name.
        X, one_row = self._as_rows(X)
        if one_row and time is None and isinstance(label, datetime.date) and not self._fitted.encoding.timing.as_given:
            time = label
        if one_row and time is not None and time is not False and not (isinstance(time, str) and time in X):
            time = [time] if np.ndim(time) == 0 else time
        sequenced = self._estimator._sequenced(X, time=time)
        filtered = self.follow(sequenced)
        return filtered[0] if one_row else by_row(filtered, sequenced, X, self._states)

    def follow(self, sequenced: Sequenced) -> Array:
        """The same for rows that have been read and put in order.

        Parameters
        ----------
        sequenced : Sequenced

        Returns
        -------
        array
        """
        fitted = self._fitted
        if sequenced.sequence_starts is not None and (count := sequenced.sequence_starts.sum()) > 1:
            raise InputError(
                f"A filter or a forecast continues one sequence, but X holds {count}. Pass the rows of one."
            )
        rows = fitted.rows(sequenced.table)
        calendar = self._calendar or sequenced.timing.calendar
        log_next = self._log_next
        if self._last is not None and sequenced.times is not None:
            log_next = self._after_skipping(steps_between(self._last, sequenced.times[:1], calendar) - 1)
        recursions = fitted.model.recursions(
            fitted.params, replace(rows, sequence_starts=np.zeros(len(rows), bool)), chain=self._chain
        )
        filtered, predictive, self._log_next = recursions.filtered(log_next=log_next)
        self._calendar = calendar
        self._last = sequenced.times and sequenced.times[-1:]
        self.log_likelihood += float(predictive.sum())
        return np.exp(filtered)

    def _after_skipping(self, n_steps: int) -> Array:
        if not n_steps:
            return self._log_next
        with np.errstate(divide="ignore"):
            later = np.log(np.exp(self._log_next) @ np.linalg.matrix_power(self._chain.transition, n_steps))
        return np.maximum(later, -1e300)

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
        mean = fitted.encoding.as_data(Rows(found.mean))
        if self._last is None:
            return Forecast(found.states, mean, lower, upper)
        index = index_ahead(self._last, self._calendar, horizon)
        columns = (framed(own, index, fitted.encoding.names) for own in (mean, lower, upper))
        return Forecast(framed(found.states, index, self._states), *columns)
