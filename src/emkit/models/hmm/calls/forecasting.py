"""What is to come after a sequence, and how well each row could have been told from those before it."""

import copy
from typing import Any

from emkit.encoding.time.frames import by_row
from emkit.estimator import Estimator
from emkit.models.hmm.calls.decoding import recursions_on
from emkit.models.hmm.forecasts import residuals
from emkit.models.hmm.forecasts.marginals import Forecast
from emkit.models.hmm.forecasts.online_filter import OnlineFilter


def online_filter(self: Estimator, initial: Any = "auto") -> OnlineFilter:
    """Make a filter that takes one sequence as it arrives, at a constant cost for each row.

    Parameters
    ----------
    initial : str or array
        Where the sequence starts.

    Returns
    -------
    OnlineFilter
    """
    return OnlineFilter(copy.copy(self), initial)


def forecast(
    self: Estimator,
    X: Any,
    horizon: Any = None,
    *,
    level: float = 0.95,
    given: Any = None,
    time: Any = None,
    initial: Any = "auto",
) -> Forecast:
    """Forecast the steps after a sequence.

    Parameters
    ----------
    X : array or data frame
        One sequence.
    horizon : int or list of float, optional
        The number of steps: by default 1, or the rows of `given`. In continuous time, a step is one unit of time,
        and a list gives any times after the last row.
    level : float
        Of the intervals.
    given : data frame, optional
        For a model with a formula or a transition_formula: the covariates of the rows to come. If they have times,
        in the column of X or an index of dates, they are put in that order and must be the next steps. In continuous
        time, the forecast is for those times.
    time : str, array or False, optional
        As in `fit`.
    initial : str or array
        Where the sequence starts.

    Returns
    -------
    Forecast
        For each step, the probabilities of the `states`, and each column's `mean`, `lower` and `upper`. If X
        has times, these are frames with the times to come as their index.
    """
    online = online_filter(self, initial)
    online._follow(self._sequenced(X, time=time))
    return online.forecast(horizon, level=level, given=given)


def pseudo_residuals(
    self: Estimator,
    X: Any,
    *,
    random_state: Any = 0,
    lengths: Any = None,
    groups: Any = None,
    time: Any = None,
    initial: Any = "auto",
) -> Any:
    """Compute the normal quantile of each value in its distribution given the rows before it.

    If the model is right, each column's are independent and standard normal. `plot(kind="residuals")` shows them.

    Parameters
    ----------
    X, lengths, groups, time
        As in `fit`.
    random_state : int or generator
        A count, a category or an interval has a range of quantiles, and gets one drawn from that.
    initial : str or array
        Where the sequences start.

    Returns
    -------
    array or pandas.DataFrame, rows x the columns that the states emit
        If the rows have times, a frame with those as its index. A gap has NaN, and so has a row that an
        autoregression is conditioned on.
    """
    fitted = self._fitted
    recursions, sequenced = recursions_on(self, X, lengths, groups, time, initial)
    found = residuals.pseudo_residuals(fitted.model, fitted.params, recursions, self._generator(random_state))
    return by_row(found, sequenced, X, [column.name for column in fitted.encoding.columns])
