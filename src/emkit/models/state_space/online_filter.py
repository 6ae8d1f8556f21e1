"""Filtering and forecasting one sequence as it arrives."""

from typing import Any, NamedTuple

import numpy as np

from emkit import limits
from emkit.arrays import Array
from emkit.data import Rows
from emkit.encoding import Sequenced
from emkit.encoding.time.frames import framed
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.inference.analysis import normal_quantile
from emkit.models.components.online import Given, SequenceFilter
from emkit.models.state_space.recursions.filtering import Belief, advanced
from emkit.models.state_space.recursions.readout import Moments, Readout
from emkit.models.state_space.recursions.simulation import intercepts
from emkit.models.state_space.tracking import Tracker, bounds


class Forecast(NamedTuple):
    """Each has a row for every step ahead. After rows that have times, each is a frame with the times to come."""

    states: Any
    mean: Any
    lower: Any
    upper: Any


def unobserved(estimator: Estimator, n_rows: int | None, given: Any, name: str, most: float = np.inf) -> Rows:
    """Steps to forecast or to draw. With regressors, there is one for each row that is `given`."""
    fitted = estimator._fitted
    encoding = fitted.encoding
    if (given is None) == bool(encoding.covariate_names):
        raise InputError("given= has the regressors of the new steps. A model with regressors needs it, and no other.")
    table = None if given is None else estimator._covariates(given)
    if table is not None and n_rows not in (None, len(table.values)):
        raise InputError(f"{name} is {n_rows}, but given= has {len(table.values):,} rows.")
    asked = len(table.values) if table is not None else 1 if n_rows is None else n_rows
    per_step = len(fitted.model.form.state_names) + 3 * len(encoding.spreads)
    return encoding.blank(limits.count(name, asked, per_step, most=most), table)


class KalmanFilter(SequenceFilter):
    """Made by the `online_filter` of a state-space model."""

    def __init__(self, estimator: Estimator, initial: Any) -> None:
        self._initial = initial
        self._tracker = tracker = Tracker(estimator._fitted, initial, None)
        self._belief: Belief | None = None
        super().__init__(estimator, tracker.names)

    def _advance(self, sequenced: Sequenced, n_skipped: int) -> tuple[Array, float]:
        rows = self._fitted.rows(sequenced.table)
        tracker = self._tracker if self._belief else Tracker(self._fitted, self._initial, rows)
        tracker.require_room(max(n_skipped, len(rows)))
        belief = self._belief or Belief.at_first(tracker.system, tracker.first.diffuse)
        readout = Readout(tracker.components)
        if n_skipped:
            _, belief = advanced(tracker.system, belief, self._fitted.encoding.blank(n_skipped), readout)
        found, self._belief = advanced(tracker.system, belief, rows, readout)
        self._tracker = tracker
        return found.means + tracker.shifts, float(found.log_densities.sum())

    def forecast(self, horizon: int | None = None, *, level: float = 0.95, given: Any = None) -> Forecast:
        """Forecast the steps after the rows so far.

        Parameters
        ----------
        horizon, level, given
            As in the model's `forecast`.

        Returns
        -------
        Forecast
        """
        quantile = normal_quantile(level)
        tracker = self._tracker
        system = tracker.system
        given = self._given(given) if self._fitted.encoding.covariate_names else Given(given)
        rows = unobserved(self._estimator, horizon, given.rows, "horizon", limits.MOST_HORIZON)
        tracker.require_room(len(rows))
        belief = self._belief or Belief.at_first(system, tracker.first.diffuse)
        found, _ = advanced(system, belief, rows, Readout(np.vstack([tracker.components, system.loadings])))
        k = len(tracker.names)
        states = found.means[:, :k] + tracker.shifts
        series = Moments(found.means[:, k:] + intercepts(system, rows), found.variances[:, k:] + system.noise)
        columns = series.means, *bounds(series, quantile)
        if self._last is None:
            return Forecast(states, *columns)
        index = self._index(given, len(rows))
        names = self._fitted.encoding.series
        return Forecast(framed(states, index, self._states), *(framed(own, index, names) for own in columns))
