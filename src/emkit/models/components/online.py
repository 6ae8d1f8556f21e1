"""A filter's input: rows of one sequence as they arrive, singly or in batches, with or without their times."""

import datetime
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import Table
from emkit.data.intervals import Intervals
from emkit.encoding import Sequenced
from emkit.encoding.sequences import as_column
from emkit.encoding.time.frames import by_row
from emkit.encoding.time.ordering import steps_between
from emkit.encoding.time.times import Times
from emkit.errors import InputError
from emkit.estimator import Estimator


class SequenceFilter(ABC):
    def __init__(self, estimator: Estimator, states: Sequence[Any]) -> None:
        self._estimator = estimator
        self._fitted = estimator._fitted
        self._states = states
        self._last: Times | None = None
        self._calendar = self._fitted.encoding.timing.calendar
        self.log_likelihood = 0.0
        """Of all the rows so far."""

    @abstractmethod
    def _advance(self, sequenced: Sequenced, n_skipped: int) -> tuple[Array, float]:
        """Through some steps that were skipped, and then the rows. Return their states and log-likelihood."""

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
            The states after each, as `filter` gives them.
        """
        label = getattr(X, "name", None)  # A row of a pandas frame has its index as its name.
        X, one_row = self._as_rows(X)
        if one_row and time is None and isinstance(label, datetime.date) and not self._fitted.encoding.timing.as_given:
            time = label
        if one_row and time is not None and time is not False and not (isinstance(time, str) and time in X):
            time = [time] if np.ndim(time) == 0 else time
        sequenced = self._estimator._sequenced(X, time=time)
        filtered = self._follow(sequenced)
        return filtered[0] if one_row else by_row(filtered, sequenced, X, self._states)

    def _follow(self, sequenced: Sequenced) -> Array:
        """The same for rows that have been read and put in order."""
        if sequenced.sequence_starts is not None and (count := sequenced.sequence_starts.sum()) > 1:
            raise InputError(
                f"A filter or a forecast continues one sequence, but X holds {count}. Pass the rows of one."
            )
        calendar = self._calendar or sequenced.timing.calendar
        n_skipped = 0
        if self._last is not None and sequenced.times is not None:
            n_skipped = steps_between(self._last, sequenced.times[:1], calendar) - 1
        filtered, log_likelihood = self._advance(sequenced, n_skipped)
        self._calendar = calendar
        self._last = sequenced.times and sequenced.times[-1:]
        self.log_likelihood += log_likelihood
        return filtered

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
