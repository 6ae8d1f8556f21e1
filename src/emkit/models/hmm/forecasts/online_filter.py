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
from emkit.encoding.time.times import Times, in_units
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.inference.analysis import normal_quantile
from emkit.models.hmm.first_states import initial_for
from emkit.models.hmm.forecasts.marginals import Forecast
from emkit.models.hmm.forecasts.progress import Progress
from emkit.models.hmm.view import ChainView
from emkit.parameters import as_numbers


class OnlineFilter:
    """Made by `HMM.online_filter`."""

    def __init__(self, estimator: Estimator, initial: Any) -> None:
        self._estimator = estimator
        self._fitted = fitted = estimator._fitted
        self._states = ChainView(estimator).component_names()
        self._last: Times | None = None
        self._calendar = fitted.encoding.timing.calendar
        self._progress = Progress(fitted, initial_for(fitted, initial))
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
        if sequenced.sequence_starts is not None and (count := sequenced.sequence_starts.sum()) > 1:
            raise InputError(
                f"A filter or a forecast continues one sequence, but X holds {count}. Pass the rows of one."
            )
        calendar = self._calendar or sequenced.timing.calendar
        elapsed = sequenced.elapsed()
        n_skipped = 0
        if self._last is not None and sequenced.times is not None:
            n_skipped = steps_between(self._last, sequenced.times[:1], calendar) - 1
            if elapsed is not None:
                elapsed[0] = in_units(sequenced.times.values[0] - self._last.values[0])
        self._progress, states, predictive = self._progress.after(sequenced.table, elapsed, n_skipped)
        self._calendar = calendar
        self._last = sequenced.times and sequenced.times[-1:]
        self.log_likelihood += float(predictive.sum())
        return np.exp(states)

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

    def forecast(self, horizon: Any = None, *, level: float = 0.95, given: Any = None) -> Forecast:
        """Forecast the steps after the rows so far.

        Parameters
        ----------
        horizon, level, given
            As in `HMM.forecast`.

        Returns
        -------
        Forecast
        """
        fitted = self._fitted
        normal_quantile(level)
        ahead = self._to_come(horizon, given)
        found = self._progress.forecast(ahead, np.array([1 - level, 1 + level]) / 2)
        encoding = fitted.encoding
        # Without the covariates, which a model with formulas has among its columns.
        shown = range(encoding.n_features) if encoding.design is None else sorted(encoding.schema.positions)
        lower, upper = np.sort([encoding.table_of(Rows(end)).values[:, shown] for end in found[2:]], axis=0)
        mean = encoding.as_data(Rows(found.mean))
        if self._last is None:
            return Forecast(found.states, mean if encoding.levels() else np.asarray(mean), lower, upper)
        if ahead.elapsed is None:
            index = index_ahead(self._last, self._calendar, len(ahead))
        else:
            index = self._last.later(ahead.elapsed.cumsum()).index()
        names = encoding.names if encoding.design is None else list(mean.columns)
        columns = (framed(own, index, names) for own in (mean, lower, upper))
        return Forecast(framed(found.states, index, self._states), *columns)

    def _to_come(self, horizon: Any, given: Any) -> Rows:
        encoding = self._fitted.encoding
        has_inputs = encoding.design is not None and bool(encoding.design.formulas.inputs)
        if given is None and has_inputs:
            raise InputError("A forecast needs the covariates to come. Pass their rows as given=.")
        if given is not None and encoding.design is None:
            raise InputError("given= has the covariates to come, and this model has none.")
        times = None
        if encoding.interval is not None and np.ndim(horizon) == 1:
            times = np.diff(as_numbers(horizon, "horizon"), prepend=0)
            if not (len(times) and 0 < times.min() <= times.max() < np.inf):
                raise InputError(
                    f"horizon, as times after the last row, must rise from above 0, but is {horizon!r:.60}."
                )
        per_step = self._fitted.model.n_components + 3 * encoding.n_features
        asked = (1 if horizon is None else horizon) if times is None else len(times)
        n_rows = limits.count("horizon", asked, per_step, most=limits.MOST_HORIZON)
        rows = encoding.to_come(n_rows, given)
        if horizon is not None and len(rows) != n_rows:
            raise InputError(f"given must have a row for each of the {n_rows} steps to come, but has {len(rows)}.")
        if encoding.interval is None:
            return rows
        return replace(rows, elapsed=np.ones(len(rows)) if times is None else times)
