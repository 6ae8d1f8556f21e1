"""Filtering and forecasting one sequence as it arrives."""

from dataclasses import replace
from typing import Any

import numpy as np

from emkit import limits
from emkit.arrays import Array
from emkit.data import Rows
from emkit.encoding import Sequenced
from emkit.encoding.time.frames import framed
from emkit.encoding.time.times import in_units
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.inference.analysis import normal_quantile
from emkit.models.components.online import Given, SequenceFilter
from emkit.models.hmm.first_states import initial_for
from emkit.models.hmm.forecasts.marginals import Forecast
from emkit.models.hmm.forecasts.progress import Progress
from emkit.models.hmm.view import ChainView
from emkit.parameters import as_numbers


class OnlineFilter(SequenceFilter):
    """Made by `HMM.online_filter`."""

    def __init__(self, estimator: Estimator, initial: Any) -> None:
        super().__init__(estimator, ChainView(estimator).component_names())
        self._progress = Progress(self._fitted, initial_for(self._fitted, initial))

    def _advance(self, sequenced: Sequenced, n_skipped: int) -> tuple[Array, float]:
        elapsed = sequenced.elapsed()
        if elapsed is not None and self._last is not None and sequenced.times is not None:
            elapsed[0] = in_units(sequenced.times.values[0] - self._last.values[0])
        self._progress, states, predictive = self._progress.after(sequenced.table, elapsed, n_skipped)
        return np.exp(states), float(predictive.sum())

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
        encoding = fitted.encoding
        if given is None and encoding.design is not None and encoding.design.formulas.inputs:
            raise InputError("A forecast needs the covariates to come. Pass their rows as given=.")
        if given is not None and encoding.design is None:
            raise InputError("given= has the covariates to come, and this model has none.")
        given = self._given(given)
        ahead = self._to_come(horizon, given)
        found = self._progress.forecast(ahead, np.array([1 - level, 1 + level]) / 2)
        # Without the covariates, which a model with formulas has among its columns.
        shown = range(encoding.n_features) if encoding.design is None else sorted(encoding.schema.positions)
        lower, upper = np.sort([encoding.table_of(Rows(end)).values[:, shown] for end in found[2:]], axis=0)
        mean = encoding.as_data(Rows(found.mean))
        if self._last is None:
            return Forecast(found.states, mean if encoding.levels() else np.asarray(mean), lower, upper)
        if ahead.elapsed is None or given.times is not None:
            index = self._index(given, len(ahead))
        else:
            index = self._last.later(ahead.elapsed.cumsum()).index()
        names = encoding.names if encoding.design is None else list(mean.columns)
        columns = (framed(own, index, names) for own in (mean, lower, upper))
        return Forecast(framed(found.states, index, self._states), *columns)

    def _to_come(self, horizon: Any, given: Given) -> Rows:
        encoding = self._fitted.encoding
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
        rows = encoding.to_come(n_rows, given.rows)
        if horizon is not None and len(rows) != n_rows:
            raise InputError(f"given must have a row for each of the {n_rows} steps to come, but has {len(rows)}.")
        if encoding.interval is None:
            return rows
        if given.times is not None and given.elapsed is not None:
            if times is not None and (apart := ~np.isclose(times.cumsum(), given.elapsed.cumsum(), 1e-6, 0)).any():
                step = int(apart.argmax())
                raise InputError(
                    f"given= has a row for {given.times[step : step + 1].labels()[0]}, which is "
                    f"{given.elapsed.cumsum()[step]:g} after the last row, but horizon has {times.cumsum()[step]:g}. "
                    "Leave out horizon, or the times in given=."
                )
            times = given.elapsed
        return replace(rows, elapsed=np.ones(len(rows)) if times is None else times)
