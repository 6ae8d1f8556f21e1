"""A filter's input: rows of one sequence as they arrive, singly or in batches, with or without their times."""

import datetime
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array
from emkit.data import Table, columns_of
from emkit.data.intervals import Intervals
from emkit.encoding import Sequenced
from emkit.encoding.sequences import as_column
from emkit.encoding.time.calendar import Calendar
from emkit.encoding.time.finding import time_source
from emkit.encoding.time.frames import by_row, index_ahead
from emkit.encoding.time.ordering import in_time_order, joined_times, steps_between
from emkit.encoding.time.times import Times, in_units
from emkit.errors import InputError
from emkit.estimator import Estimator


class Given(NamedTuple):
    """The covariates of the steps to come."""

    rows: Any
    times: Times | None = None
    """If the rows had any. They are then in that order."""
    elapsed: Array | None = None
    """With times, in continuous time: that since the row before."""


class SequenceFilter(ABC):
    def __init__(self, estimator: Estimator, states: Sequence[Any]) -> None:
        self._estimator = estimator
        self._fitted = estimator._fitted
        self._states = states
        self._last: Times | None = None
        self._timing = self._fitted.encoding.timing
        self._calendar = self._timing.calendar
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
        self._timing = sequenced.timing
        self._calendar = calendar
        self._last = sequenced.times and sequenced.times[-1:]
        self.log_likelihood += log_likelihood
        return filtered

    def _given(self, given: Any) -> Given:
        """Its times are in the sequence's own column or, failing that, in an index of dates."""
        timing = self._timing
        name = timing.column or self._fitted.encoding.timing.column
        if given is None or timing.as_given:
            return Given(given)
        covariates = self._estimator._covariates(given)
        others = covariates.names or () if name is None else [own for own in columns_of(given) if own != name]
        # Continuous, so that no rows are added for steps that are skipped.
        source = time_source([given], None, None, replace(timing, column=name, continuous=True), others)
        if not source.columns:
            return Given(given)
        if not source.stated and None in source.columns:  # Or else an index whose dates are all one is passed over.
            source = replace(source, stated=[None])
        try:
            ordered = in_time_order(Sequenced(covariates, np.arange(len(covariates.values)) == 0), source)
            return Given(given) if ordered.times is None else self._as_next(ordered, ordered.times, name)
        except InputError as problem:
            raise InputError(f"In given=: {problem}") from None

    def _as_next(self, ordered: Sequenced, times: Times, name: str | None) -> Given:
        """Refuse rows that are not the steps to come."""
        last = self._last
        if last is not None and not (last.are_like(times) or self._timing.continuous or (name and times.name == name)):
            last = None  # The steps so far were numbered, and these dates cannot be set against them.
        both = times if last is None else joined_times(last, times)
        are_next = both.values[1:] > both.values[:-1]
        calendar = None if self._timing.continuous else self._calendar
        if not self._timing.continuous and len(are_next) and are_next.all():
            if calendar is None or not calendar.suits(both):
                calendar = Calendar.of(both, np.arange(len(both.values)) > 0)
            are_next = calendar.are_next(both)
        if not are_next.all():
            before = int(are_next.argmin())
            place = ordered.table.place(before + (last is None))
            earlier, found = both[before : before + 2].labels()
            expected = calendar and calendar.after(both[before : before + 1], 1)
            needed = f"the step after {earlier} is {expected.labels()[0]}" if expected else None
            raise InputError(
                f"{place} is for {found}, but {needed or f'it should come next after {earlier}'}. "
                "Give the rows of the steps to come, or leave out their times."
            )
        if not self._timing.continuous:
            return Given(ordered.table, times)
        elapsed = in_units(np.diff(both.values, prepend=both.values[:1]))
        return Given(ordered.table, times, elapsed[-len(times.values) :])

    def _index(self, given: Given, n_steps: int) -> pd.Index:
        """Of a forecast that follows rows with times. Those that are given know of holidays, and the calendar not."""
        assert self._last is not None
        if given.times is not None and given.times.are_like(self._last):
            return replace(given.times, name=self._last.name).index()
        return index_ahead(self._last, self._calendar, n_steps)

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
