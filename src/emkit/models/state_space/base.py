"""What the three state-space estimators share: all but their settings and their form."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from emkit import limits, settings
from emkit.arrays import Array, Params
from emkit.data import Rows, as_table, fields
from emkit.data.formulas import Formulas
from emkit.encoding import Observations, Sequenced
from emkit.encoding.sequences import as_column, is_list_of_sequences, read_lengths, starts_from
from emkit.encoding.time.frames import by_row
from emkit.errors import CannotFitError, InputError
from emkit.estimator import AnyFitted, Estimator, a_number, reading, row_by_row
from emkit.families import Family
from emkit.families.regression.linear import MOST_COUPLED
from emkit.inference.analysis import normal_quantile
from emkit.models.components.sequences import numbers
from emkit.models.state_space.encoding import SeriesEncoding, formulas_of
from emkit.models.state_space.forms.form import Form
from emkit.models.state_space.model import LinearGaussian
from emkit.models.state_space.online_filter import Forecast, KalmanFilter, unobserved
from emkit.models.state_space.recursions import residuals, simulation
from emkit.models.state_space.recursions.passes import Series
from emkit.models.state_space.recursions.readout import Moments
from emkit.models.state_space.tracking import Tracker, beginning, bounds, model_for, require_room
from emkit.wording import counted


class States(NamedTuple):
    """The first three are rows x states, and are frames if the rows have times."""

    mean: Any
    lower: Any
    upper: Any
    covariance: Array
    """Rows x states x states."""


def _by_state(estimator: Any, asked: Mapping[str, Any]) -> Array:
    return np.empty((0, len(estimator.state_names_)))


def _by_series(estimator: Any, asked: Mapping[str, Any]) -> Array:
    return np.empty((0, len(estimator._fitted.encoding.spreads)))


def _as_rows(X: Any) -> Any:
    """A flat array or list is one series."""
    is_flat = X.ndim == 1 if isinstance(X, np.ndarray) else isinstance(X, list | tuple) and X and np.ndim(X[0]) == 0
    return as_column(X) if is_flat and not isinstance(X[0] if len(X) else None, Mapping) else X


class StateSpaceEstimator(Estimator):
    formula: str | None

    @abstractmethod
    def _form(self, encoding: SeriesEncoding) -> Form: ...

    def _centres_covariates(self) -> bool:
        """Whether a shift of the covariates changes nothing that users see."""
        return False

    # The way of a fit.

    def _formulas(self, names: Sequence[str]) -> Formulas | None:
        return formulas_of(self.formula, names)

    def _columns_wanted(self, names: list[str]) -> list[str] | None:
        formulas = self._formulas(names)
        return (
            list(dict.fromkeys(formulas.response_columns + formulas.inputs)) if formulas and formulas.response else None
        )

    def _arranged(self, X: Any, given: Mapping[str, Any]) -> Sequenced:
        return super()._arranged(_as_rows(X), given)

    def _arranged_again(self, X: Any, given: Mapping[str, Any]) -> Sequenced:
        return super()._arranged_again(_as_rows(X), given)

    def _encode(self, observed: Observations) -> tuple[SeriesEncoding, Rows]:
        return SeriesEncoding.learned(observed, self._formulas(observed.table.names or []), self._centres_covariates())

    def _build(self, encoding: SeriesEncoding) -> LinearGaussian:
        return LinearGaussian(self._form(encoding), encoding.series_names, encoding.spreads, settings.jobs(self.n_jobs))

    def _check(self, fitted: AnyFitted, data: Rows, observed: Observations) -> None:
        model = fitted.model
        series = Series.of(data)
        require_room(int(np.diff(series.bounds).max()), len(model.names), model.layout.free.n_states, model.with_states)
        limits.require_cells("The number of entries that must be solved for at once", model.n_coupled(), MOST_COUPLED)
        if observed.out_of_core or not fitted.space.size:
            return
        if not series.counts[-2]:
            raise CannotFitError("No sequence has more than one row, so there are no dynamics to be seen.")
        n_cells = np.add.reduceat(~np.isnan(series.values.ravel()), len(model.names) * series.bounds[:-1], dtype=int)
        n_diffuse = len(model.first.diffuse)
        times = series.weights if data.frequencies else np.sign(series.weights)
        if (n_left := times @ (n_cells - n_diffuse).clip(0)) <= fitted.space.size:
            spent = f", after the {n_diffuse} that each sequence spends on its diffuse states" if n_diffuse else ""
            raise CannotFitError(
                f"The model has {counted(fitted.space.size, 'parameter')}, and the data only {n_left:g} values{spent}."
            )

    def _start(self, fitted: AnyFitted, data: Rows, observed: Observations, rng: np.random.Generator) -> Params:
        start = super()._start(fitted, data, observed, rng)
        model = fitted.model
        is_known = "transition" in start or not model.layout.free.transition.any()
        if is_known and not model.is_valid(fitted.space.impose(model.layout.params(model.layout.held) | start)):
            raise InputError(
                "The transition that is fixed or started from is not stationary, and so the first state cannot be. "
                "Let initial be 'diffuse' or 'estimated'."
            )
        return start

    def _conclude(self, fitted: AnyFitted) -> AnyFitted:
        assert fitted.result is not None
        model = fitted.model
        data = fitted.result.attached().problem.data
        facts: dict[str, Any] = {"beginning": beginning(data)} if len(model.form.estimated) else {}
        if len(model.first.diffuse):
            facts["first_state"] = model.first_states(fitted.params, model.head(data))[0]
        return replace(fitted, facts=facts)

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> AnyFitted:
        encoding = SeriesEncoding.restored(saved, self._formulas(saved["names"] or []), self._centres_covariates())
        fitted = self._rebuilt(encoding, saved["params"])
        model = fitted.model
        facts: dict[str, Any] = {}
        if len(model.form.estimated):
            facts["beginning"] = fields.whole(saved["beginning"], "beginning")
        if len(model.first.diffuse):
            facts["first_state"] = np.array(saved["first_state"], float).reshape(len(model.form.state_names))
        if not model.is_valid(fitted.params):
            raise InputError("the first state is stationary, and the transition is not")
        return replace(fitted, facts=facts)

    @classmethod
    def _from_saved(cls, saved: Mapping[str, Any], own: Sequence[Family]) -> Any:
        """JSON has null for the NaN of a free entry."""
        known = dict(saved["settings"])
        known["fixed"] = known["fixed"] and {name: np.array(own, float) for name, own in known["fixed"].items()}
        return super()._from_saved({**saved, "settings": known}, own)

    # Results.

    @property
    def state_names_(self) -> list[str]:
        """What the columns of `smooth` and `filter` are."""
        return list(self._fitted.model.form.components)

    def _tracked(self, X: Any, lengths: Any, groups: Any, time: Any, initial: Any) -> tuple[Tracker, Rows, Sequenced]:
        sequenced = self._sequenced(X, lengths=lengths, groups=groups, time=time)
        table = sequenced.table
        rows = self._fitted.rows(table, Rows(table.values, sequence_starts=sequenced.sequence_starts))
        return Tracker(self._fitted, initial, rows), rows, sequenced

    @row_by_row(_by_state)
    def smooth(
        self, X: Any, *, lengths: Any = None, groups: Any = None, time: Any = None, initial: Any = "auto"
    ) -> Any:
        """Compute the means of the states, given the whole of each sequence.

        Parameters
        ----------
        X, lengths, groups, time
            As in `fit`.
        initial : {"auto", "fitted", "diffuse"}
            Where the sequences start. "auto" is as fitted, but a first state that was estimated from one sequence is
            diffuse for any that begins with other values.

        Returns
        -------
        array or pandas.DataFrame, rows x states
            If the rows have times, a frame with those as its index.
        """
        tracker, rows, sequenced = self._tracked(X, lengths, groups, time, initial)
        return by_row(tracker.states(rows).means, sequenced, X, tracker.names)

    @row_by_row(_by_state)
    def filter(
        self, X: Any, *, lengths: Any = None, groups: Any = None, time: Any = None, initial: Any = "auto"
    ) -> Any:
        """Compute the means of the states, given each row and those before it.

        Parameters
        ----------
        X, lengths, groups, time, initial
            As in `smooth`.

        Returns
        -------
        array or pandas.DataFrame, rows x states
            A diffuse state is NaN until the rows have determined it.
        """
        tracker, rows, sequenced = self._tracked(X, lengths, groups, time, initial)
        return by_row(tracker.states(rows, filtered=True).means, sequenced, X, tracker.names)

    def states(
        self,
        X: Any,
        *,
        level: float = 0.95,
        filtered: bool = False,
        lengths: Any = None,
        groups: Any = None,
        time: Any = None,
        initial: Any = "auto",
    ) -> States:
        """Compute the states with their uncertainty.

        Parameters
        ----------
        X, lengths, groups, time, initial
            As in `smooth`.
        level : float
            Of the intervals, which take the parameters as known.
        filtered : bool
            Whether to use only the rows up to each, as `filter` does.

        Returns
        -------
        States
            Their `mean`, `lower`, `upper` and `covariance`.
        """
        quantile = normal_quantile(level)
        tracker, rows, sequenced = self._tracked(X, lengths, groups, time, initial)
        means, covariances = tracker.states(rows, filtered=settings.switch("filtered", filtered), joint=True)
        columns = means, *bounds(Moments(means, covariances.diagonal(0, 1, 2)), quantile)
        mean, lower, upper = (by_row(own, sequenced, X, tracker.names) for own in columns)
        return States(mean, lower, upper, sequenced.restored(covariances))

    @row_by_row(_by_series)
    def residuals(
        self, X: Any, *, lengths: Any = None, groups: Any = None, time: Any = None, initial: Any = "auto"
    ) -> Any:
        """Compute each value's distance from its prediction by the rows before, in standard deviations.

        Parameters
        ----------
        X, lengths, groups, time, initial
            As in `smooth`.

        Returns
        -------
        array or pandas.DataFrame, rows x series
            If the model is right, those of a series are independent and standard normal.
        """
        tracker, rows, sequenced = self._tracked(X, lengths, groups, time, initial)
        errors = residuals.standardised(tracker.system, tracker.first.diffuse, rows)
        return by_row(errors, sequenced, X, self._fitted.encoding.series)

    @row_by_row(a_number)
    def score_samples(
        self, X: Any, *, lengths: Any = None, groups: Any = None, time: Any = None, initial: Any = "auto"
    ) -> Array:
        """Compute the log-density of each row given those before it. They add up to the log-likelihood.

        Parameters
        ----------
        X, lengths, groups, time, initial
            As in `smooth`.

        Returns
        -------
        array
        """
        tracker, rows, sequenced = self._tracked(X, lengths, groups, time, initial)
        return sequenced.restored(tracker.filtered(rows).log_densities)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        lengths: Any = None,
        groups: Any = None,
        time: Any = None,
        initial: Any = "auto",
    ) -> float:
        """Compute the mean log-likelihood per row.

        Parameters
        ----------
        X, y, sample_weight, lengths, groups, time
            As in `fit`.
        initial : str
            As in `smooth`.

        Returns
        -------
        float
        """
        given = {"sample_weight": sample_weight, "lengths": lengths, "groups": groups, "time": time}
        observed = self._observe(X, given, again=True)
        rows = self._fitted.rows(observed.table, observed.rows)
        fitted = replace(self._fitted, model=model_for(self._fitted, initial, rows))
        problem = fitted.problem(rows, observed)
        return problem.evaluate(fitted.params).log_likelihood / problem.n

    def online_filter(self, initial: Any = "auto") -> KalmanFilter:
        """Make a filter that takes one sequence as it arrives, at a constant cost for each row.

        Parameters
        ----------
        initial : str
            As in `smooth`.

        Returns
        -------
        KalmanFilter
        """
        return KalmanFilter(copy.copy(self), initial)

    def forecast(
        self,
        X: Any,
        horizon: int | None = None,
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
        horizon : int, optional
            By default 1, or the number of rows that are `given`.
        level : float
            Of the intervals, which take the parameters as known.
        given : data frame, optional
            For a model with regressors: those of the steps to come. If they have times, in the column of X or an
            index of dates, they are put in that order and must be the next steps.
        time, initial
            As in `smooth`.

        Returns
        -------
        Forecast
            For each step, the means of the `states`, and each series' `mean`, `lower` and `upper`. If X has times,
            these are frames with the times to come as their index.
        """
        online = self.online_filter(initial)
        online._follow(self._sequenced(X, time=time))
        return online.forecast(horizon, level=level, given=given)

    def sample(
        self, n_samples: int | None = None, random_state: Any = None, *, lengths: Any = None, given: Any = None
    ) -> tuple[Any, Array]:
        """Draw a new sequence, or several. A diffuse state starts where it did in the first sequence of the fit.

        Parameters
        ----------
        n_samples : int, optional
            By default 1, or the number of rows that are `given`.
        random_state : int or generator, optional
        lengths : list of int, optional
            Of several sequences, in place of `n_samples`.
        given : data frame, optional
            For a model with regressors: those of each row.

        Returns
        -------
        rows : array, or a data frame for a model with a formula
        states : array
        """
        fitted = self._fitted
        if lengths is None:
            like = unobserved(self, n_samples, given, "n_samples")
        else:
            like = unobserved(self, int(read_lengths(lengths).sum(dtype=float)), given, "the sum of lengths")
            like = replace(like, sequence_starts=starts_from(lengths, len(like)))
        tracker = Tracker(fitted, "fitted", None)
        known = fitted.facts.get("first_state", tracker.system.first_mean)
        values, states = simulation.drawn(tracker.system, tracker.first, like, known, self._generator(random_state))
        rows = values if fitted.encoding.design is None else pd.DataFrame(values, columns=fitted.encoding.series)
        return rows, states @ tracker.components.T + tracker.shifts

    def sample_paths(
        self,
        X: Any,
        n_paths: int = 1,
        random_state: Any = None,
        *,
        lengths: Any = None,
        groups: Any = None,
        time: Any = None,
        initial: Any = "auto",
    ) -> Array:
        """Draw paths of the states from their joint distribution given the data.

        Parameters
        ----------
        X, lengths, groups, time, initial
            As in `smooth`.
        n_paths : int
        random_state : int or generator, optional

        Returns
        -------
        array, paths x rows x states
        """
        tracker, rows, sequenced = self._tracked(X, lengths, groups, time, initial)
        rng = self._generator(random_state)
        paths = np.empty(
            (limits.count("n_paths", n_paths, len(rows) * len(tracker.names)), sequenced.n_given, len(tracker.names))
        )
        where_known = 0 * tracker.states(rows).means
        for path in paths:
            _, states = simulation.drawn_given(tracker.system, tracker.first, rows, rng)
            path[:] = sequenced.restored(states @ tracker.components.T + tracker.shifts + where_known)
        return paths

    def impute(
        self,
        X: Any,
        *,
        draw: bool = False,
        random_state: Any = None,
        lengths: Any = None,
        groups: Any = None,
        time: Any = None,
        initial: Any = "auto",
    ) -> Any:
        """Replace each missing value, given the whole of its sequence.

        Parameters
        ----------
        X, lengths, groups, time, initial
            As in `smooth`.
        draw : bool
            Whether to draw at random, rather than take the mean. Each call then draws the parameters too.
        random_state : int or generator, optional

        Returns
        -------
        A copy of X, of the same type
            A cell stays missing if its row lacks a regressor, or if a diffuse state leaves it undetermined.
        """
        rng = self._generator(random_state) if settings.switch("draw", draw) else None
        tracker, rows, sequenced = self._at_drawn_parameters(rng)._tracked(X, lengths, groups, time, initial)
        values = tracker.signal(rows).means
        if rng is not None:
            values = 0 * values + simulation.drawn_given(tracker.system, tracker.first, rows, rng)[0]
        values = sequenced.restored(values)
        if not is_list_of_sequences(X):
            return self._filled(X, values, groups, time)
        owners = numbers(rows) if sequenced.owners is None else sequenced.owners
        pieces = np.split(values, 1 + np.flatnonzero(np.diff(owners)))
        return [self._filled(part, piece, None, time) for part, piece in zip(X, pieces, strict=True)]

    def _filled(self, part: Any, values: Array, groups: Any, time: Any) -> Any:
        encoding = self._fitted.encoding
        given = _as_rows(part)
        table = self._table(as_table(given, reading.measured_columns(encoding, given, groups, time)))
        result = encoding.filled(given, table, values)
        return result if given is part else result[:, 0]
