"""The one base class. A model declares a `spec`, lists its settings as dataclass fields, and writes `_build`."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, ClassVar, Self

import numpy as np
lazy from sklearn.exceptions import NotFittedError

from emkit import persistence, progress, settings
from emkit.arrays import Array, FilePath, Params
from emkit.data import Table, serial_blas
from emkit.data.annotations import require_same_order
from emkit.data.cells.missing import MissingSetting, missing_in
from emkit.data.formulas import Formulas
from emkit.data.matrices.sparse import is_sparse_matrix
from emkit.encoding import Encoding, Observations, Sequenced, incomplete
from emkit.encoding.survey import SurveyDesign
from emkit.encoding.time.finding import Timing
from emkit.engine import Iteration, Model, Problem, Result, SearchBudget, Settings
from emkit.engine.stopping import GainLeftRule, LastGainRule, StopReason
from emkit.errors import InferenceError, InputError, NoFitError
from emkit.estimator import inferences, out_of_core, reading, stopping
from emkit.estimator.assignment import Assigned
from emkit.estimator.refusals import Absent
from emkit.estimator.spec import ModelSpec
from emkit.estimator.stopping import Callback
from emkit.estimator.view import View
from emkit.families import Family, registry
from emkit.fitting import Classifying, FitOptions, FitResult, Fitted, as_ready_made, require_declared, run_each, run_em
from emkit.fitting.draws import drawn_parameters
from emkit.fitting.warm import continued, remembered, warm_start
from emkit.inference import criteria
from emkit.inference.analysis import Analysis
from emkit.inference.verdict import NO_LIKELIHOOD
from emkit.parameters import Space
from emkit.persistence import results

AnyFitted = Fitted[Any, Any]


@cache
def _setting_names(kind: type) -> list[str]:
    return list(inspect.signature(kind).parameters)


class Estimator(ABC):
    spec: ClassVar[ModelSpec]

    # What a model that lacks one of these settings goes by.
    n_init: int | str = "auto"
    start: Any = None
    warm_start: bool = False
    family: Any = None
    missing_values: MissingSetting = None
    random_state: Any = None
    n_jobs: int | None = None

    _state: AnyFitted | None = None
    _assigned: Assigned | None = None
    _sampler: np.random.Generator | None = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        for name, reason in cls.spec.lacks.items() if "spec" in vars(cls) else ():
            setattr(cls, name, Absent(reason))
        super().__init_subclass__(**keywords)

    # The way of a fit.

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        labels: Any = None,
        lengths: Any = None,
        time: Any = None,
        callback: Callback | None = None,
        checkpoint: FilePath | None = None,
    ) -> Self:
        """Fit the model. One that has no use for `groups`, `labels`, `lengths` or `time` refuses them.

        Parameters
        ----------
        X : array, data frame, `scan` or Dask collection
        y : array or Intervals, optional
            A regression's response, unless its formula names a column of X. Other models ignore it.
        sample_weight : array or SurveyDesign, optional
            Frequencies, unless `weight_type` says otherwise. They are for whole groups or sequences, if there are any.
        groups : str or array, optional
            A column's name, or a value for each row. A group's rows share one component, or form one sequence.
        labels : array, optional
            The component of each row for which it is known, and -1 or a missing value for the others.
        lengths : list of int, optional
            Of sequences that follow one another in X.
        time : str, array or False, optional
            For sequences: a column's name, or a date or number for each row. It puts the rows in order, and steps that
            a regular series skips become gaps. By default, an index or column of dates does. False keeps the rows as
            they are.
        callback : function, optional
            It is shown each iteration of the final run, and stops it by returning True.
        checkpoint : str or path, optional
            A file that keeps the progress. The same call goes on from it.

        Returns
        -------
        self
        """
        given = {"y": y, "sample_weight": sample_weight, "groups": groups, "labels": labels, "lengths": lengths}
        return self._fit_as_asked(self._observe(X, given | {"time": time}), callback, checkpoint)

    def _fit_as_asked(self, observed: Observations, callback: Callback | None, checkpoint: FilePath | None) -> Self:
        is_warm = settings.switch("warm_start", self.warm_start) and self._state is not None
        with progress.task("Fitting"):
            self._fit(observed, SearchBudget(), callback, checkpoint, is_warm)
        if self.get_params().get("verbose"):
            print(f"{self.stop_reason_.explanation} There were {self.n_iter_} in the final run.")
        return self._warn()

    def _fit(
        self,
        observed: Observations,
        budget: SearchBudget,
        callback: Callback | None = None,
        checkpoint: FilePath | None = None,
        is_warm: bool = False,
    ) -> Self:
        known = self.get_params(deep=False)
        rules = stopping.loop_settings(known, callback)
        budget = self._budget(replace(budget, n_init=settings.starts(self.n_init)))
        with serial_blas(observed.n_cells):
            fitted, data = self._specify(observed)
            rules = self._rules(rules, fitted.model, data)
            if known.get("verbose"):
                rules = stopping.narrated(rules, known, partial(self._in_words, observed.weight_unit))
            rules, rng = stopping.resumable(rules, checkpoint, self.spec.name, known, observed)
            start = (self._earlier if is_warm else self._start)(fitted, data, observed, rng)
            options = FitOptions(rules, budget, rng, observed, fitted.encoding.fault(known), fitted.encoding.notes())
            problem = fitted.problem(as_ready_made(fitted.model).tallied(data), observed)
            if is_warm:
                start = warm_start(problem, options, self._fitted, start)
                options = replace(options, settings=continued(rules, self._fitted, observed.weight_unit))
                fitted = replace(fitted, ancestors=remembered(self._fitted))
            result = run_em(problem, options, start)
            self._state = self._conclude(replace(fitted, params=result.params, result=result, observed=observed))
        vars(self).pop("_sampler", None)
        vars(self).pop("_assigned", None)
        return self

    def _refits(
        self, resamples: Sequence[Observations], budget: SearchBudget, rng: np.random.Generator, tolerance: float
    ) -> list[FitResult]:
        """Search other data as `_fit` would, but with this fit's model, and only to a `tolerance` in the objective."""
        fitted = self._fitted
        analysis = self._result.attached()
        assert fitted.observed is not None
        rules = self._rules(stopping.loop_settings(fitted.settings), fitted.model, analysis.problem.data)
        rules = replace(rules, own_rule=rules.own_rule or GainLeftRule(tolerance))
        budget = self._budget(replace(budget, n_init=settings.starts(self.n_init)))
        start = self._start(fitted, fitted.rows(fitted.observed.table, fitted.observed.rows), fitted.observed, rng)
        tallied = as_ready_made(fitted.model).tallied
        problems = [fitted.problem(tallied(fitted.rows(own.table, own.rows)), own) for own in resamples]
        with serial_blas(fitted.observed.n_cells):
            return run_each(problems, FitOptions(rules, budget, rng), start)

    def _specify(self, observed: Observations) -> tuple[AnyFitted, Any]:
        """The model for these data, with no parameters yet, and the data as it takes them."""
        encoding, data = self._encode(observed)
        fitted = self._assemble(encoding.arranged_as(observed), self._build(encoding))
        self._check(fitted, data, observed)
        return fitted, data

    def _assemble(self, encoding: Encoding, model: Model) -> AnyFitted:
        return Fitted(self.get_params(deep=False), encoding, model, Space(model.parameters), {})

    def _warn(self) -> Self:
        on_purpose = stopping.loop_settings(self._fitted.settings).stops_on_purpose(self.stop_reason_)
        self._result.warn(on_purpose, self._view.labelled)
        return self

    # The steps that a kind of model may take in its own way, in their order.

    def _formulas(self, names: Sequence[str]) -> Formulas | None:
        """Those of the settings, for data with these columns."""
        return None

    def _columns_wanted(self, names: list[str]) -> list[str] | None:
        """Which of these columns to read, if the settings say."""
        return None

    def _timing(self) -> Timing:
        """What the settings say of the times of sequences."""
        return Timing()

    def _takes_sparse(self, known: Mapping[str, Any]) -> bool:
        return "sparse" in self.spec.scikit_tags

    def _readable(self, X: Any, known: Mapping[str, Any]) -> Any:
        return reading.sparse_as_table(X, known) if is_sparse_matrix(X) and self._takes_sparse(known) else X

    def _arranged(self, X: Any, given: Mapping[str, Any]) -> Sequenced:
        """The rows of a fit, in memory, in their order."""
        X = self._readable(X, self.get_params(deep=False))
        dates = settings.is_auto(self.family)
        return self._complete(reading.for_fit(X, given, self.spec.unit, self._columns_wanted, dates, self._timing()))

    def _read(self, X: Any, given: Mapping[str, Any]) -> Observations:
        """The same, with their weights and labels."""
        return Observations.read(self._arranged(X, given), given, self.get_params(deep=False))

    def _complete(self, sequenced: Sequenced, again: bool = False) -> Sequenced:
        """Without the rows that `missing="drop"` leaves out."""
        known = self._fitted.settings if again else self.get_params(deep=False)
        if not incomplete.drops(known):
            return sequenced
        formulas = self._formulas((self._fitted.encoding if again else sequenced.table).names or [])
        return sequenced if formulas is None else incomplete.without_incomplete(sequenced, formulas, known)

    def _encode(self, observed: Observations) -> tuple[Any, Any]:
        """The encoding, and the data under it."""
        encoding = Encoding.of(observed)
        return encoding, encoding.rows(None, observed.table, observed.rows)

    @abstractmethod
    def _build(self, encoding: Any) -> Model: ...

    def _check(self, fitted: AnyFitted, data: Any, observed: Observations) -> None:  # noqa: B027
        """Refuse data that the model cannot be fitted to."""

    def _budget(self, budget: SearchBudget) -> SearchBudget:
        return budget

    def _rules(self, rules: Settings, model: Any, data: Any) -> Settings:
        """As in scikit-learn's mixtures, a `tol` bounds the last gain per row."""
        own_rule = LastGainRule(rules.tol) if rules.tol else None
        return replace(rules, accelerate=rules.accelerate and model.smooth, own_rule=own_rule)

    def _in_words(self, weight_unit: float, iteration: Iteration) -> str:
        """For `verbose`."""
        return f"objective {weight_unit * iteration.objective:.6f}"

    def _start(self, fitted: AnyFitted, data: Any, observed: Observations, rng: np.random.Generator) -> Params:
        """As much of the start as the settings give."""
        return fitted.space.read_valid(self.start or {}, "start")

    def _as_start(self) -> dict[str, Any]:
        """The settings under which a fit starts from this one, and from nothing else."""
        others = [name for name in self.get_params() if name.endswith("_init") and name != "n_init"]
        return dict.fromkeys(others) | {"start": self.params_}

    def _earlier(self, fitted: AnyFitted, data: Any, observed: Observations, rng: np.random.Generator) -> Params:
        """In place of `_start`, under `warm_start`."""
        fitted.encoding.require_like(self._fitted.encoding)
        twin = self._with(**self._as_start())
        try:
            return twin._start(replace(fitted, settings=twin.get_params()), data, observed, rng)
        except InputError as mismatch:
            raise InputError(f"warm_start cannot take the earlier fit as its start. {mismatch}") from mismatch

    def _conclude(self, fitted: AnyFitted) -> AnyFitted:
        """With whatever else the model keeps of its fit."""
        return fitted

    def _describe(self) -> dict[str, Any]:
        """The fitted state in numbers and names, apart from its settings and its result."""
        return {**self._fitted.encoding.described(), "params": self._fitted.params, **self._fitted.facts}

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> AnyFitted:
        """The reverse of `_describe`, which checks all that it reads."""
        return self._rebuilt(Encoding.restored(saved), saved["params"])

    def _rebuilt(self, encoding: Encoding, params: Mapping[str, Any]) -> AnyFitted:
        fitted = self._assemble(encoding, self._build(encoding))
        encoding.require_matching(fitted.model)
        params = {name: params[name] for name in fitted.space.constraints}
        return replace(fitted, params=fitted.space.read_valid(params, "params"))

    # New data.

    def _observe(self, X: Any, given: Mapping[str, Any], again: bool = False) -> Observations:
        """The data of a fit, or `again` data for the fitted model, wherever they are."""
        return out_of_core.observe(self, X, self.spec.accepted(given), again)

    def _read_again(self, X: Any, given: Mapping[str, Any]) -> Observations:
        return Observations.read(self._arranged_again(X, given), given, self._fitted.settings)

    def _arranged_again(self, X: Any, given: Mapping[str, Any]) -> Sequenced:
        encoding = self._fitted.encoding
        if self.spec.unit == "sequence":
            return self._complete(reading.in_sequences_again(encoding, X, given, self._table), again=True)
        return self._complete(reading.in_groups_again(encoding, X, self._table(X), given.get("groups")), again=True)

    def _table(self, X: Any) -> Table:
        encoding = self._fitted.encoding
        X = self._readable(X, self._fitted.settings)
        table = reading.matched(X, encoding.names, encoding.n_features, type(self).__name__)
        return missing_in(self._fitted.settings).applied(table)

    def _covariates(self, given: Any) -> Table:
        """The columns of new data that the model is conditional on."""
        return missing_in(self._fitted.settings).applied(self._fitted.encoding.conditioned_on(given))

    def _sequenced(self, X: Any, **given: Any) -> Sequenced:
        require_same_order(X, given)
        return self._arranged_again(X, given)

    def _new_problem(self, X: Any, given: Mapping[str, Any]) -> tuple[Problem, Observations]:
        observed = self._observe(X, given, again=True)
        return self._fitted.problem(self._fitted.rows(observed.table, observed.rows), observed), observed

    def _own_or_new(self, X: Any, given: Mapping[str, Any]) -> Problem:
        if X is None:
            self._result.require_likelihood()
            return self._result.attached().problem
        problem, observed = self._new_problem(X, given)
        require_declared(observed.weight_type)
        return problem

    def _log_likelihood(self, problem: Problem, new: bool = True) -> float:
        """Of `new` data, or else of those of the fit."""
        model = self._fitted.model
        if not (problem.full_data and model.smooth) and isinstance(model, Classifying):
            return problem.total(partial(model.log_likelihood, self._fitted.params))
        return problem.evaluate(self._fitted.params).log_likelihood  # This pass has a version for devices.

    def _totals(self, X: Any, given: Mapping[str, Any]) -> tuple[float, float]:
        """The log-likelihood and the n of BIC: of X, or else of the fit's own data."""
        if self._fitted.model.variational:
            raise InferenceError(NO_LIKELIHOOD)
        if X is None and self._result.weight_type == "frequency":
            return self.log_likelihood_, self._result.n_of_bic
        problem = self._own_or_new(X, given)
        return self._log_likelihood(problem, new=X is not None), as_ready_made(problem.model).n_informative(problem)

    def _size_in_criteria(self, X: Any, given: Mapping[str, Any]) -> float:
        """The number of parameters. Under a survey design, each counts as many times as the design effect."""
        if X is None:
            return self.n_parameters_ * (self._result.attached().design_effect if self._result.design_dof else 1)
        if not isinstance(given.get("sample_weight"), SurveyDesign):
            return self.n_parameters_
        problem, observed = self._new_problem(X, given)
        ended = Result(problem.evaluate(self._fitted.params), np.empty(0), StopReason.CONVERGED)
        return self.n_parameters_ * Analysis(problem, ended, None, observed.sampling).design_effect

    def _generator(self, random_state: Any) -> np.random.Generator:
        """Without a seed of its own, each call goes on with the model's, and so draws afresh."""
        if random_state is not None:
            return settings.generator(random_state)
        self._sampler = self._sampler or settings.generator(self.random_state)
        return self._sampler

    def _at_drawn_parameters(self, rng: np.random.Generator | None) -> Self:
        """A copy whose parameters are a draw from their uncertainty. Without a generator, the model itself."""
        if rng is None:
            return self
        twin = self._with()
        twin._state = replace(self._fitted, params=drawn_parameters(self._fitted, rng))
        return twin

    # What every fitted model can do.

    diagnose = inferences.diagnose
    information = inferences.information
    standard_errors = inferences.standard_errors
    conf_int = inferences.conf_int
    wald_test = inferences.wald_test
    summary = inferences.summary
    plot = inferences.plot
    report = inferences.report

    def aic(self, X: Any = None, sample_weight: Any = None, **given: Any) -> float:
        """Compute Akaike's information criterion.

        Parameters
        ----------
        X : array or data frame, optional
            By default, the data of the fit.
        sample_weight, **given
            What goes with X, such as `groups` or `lengths`, as in `fit`.

        Returns
        -------
        float
            Smaller is better.
        """
        given["sample_weight"] = sample_weight
        return criteria.aic(self._totals(X, given)[0], self._size_in_criteria(X, given))

    def bic(self, X: Any = None, sample_weight: Any = None, **given: Any) -> float:
        """Compute the Bayesian information criterion.

        Parameters
        ----------
        X, sample_weight, **given
            As in `aic`.

        Returns
        -------
        float
            Smaller is better.
        """
        given["sample_weight"] = sample_weight
        log_likelihood, n = self._totals(X, given)
        return criteria.bic(log_likelihood, self._size_in_criteria(X, given), n)

    def attach(self, X: Any, sample_weight: Any = None, **given: Any) -> Self:
        """Give a loaded or unpickled model the data of its fit again, for the inference that needs them.

        Parameters
        ----------
        X, sample_weight, **given
            As they were given to `fit`.

        Returns
        -------
        self
        """
        fitted = self._fitted
        result = self._result
        observed = self._observe(X, given | {"sample_weight": sample_weight}, again=True)
        data = as_ready_made(fitted.model).tallied(fitted.rows(observed.table, observed.rows))
        problem = fitted.problem(data, observed)
        state = problem.evaluate(fitted.params)
        if not np.isclose(observed.weight_unit * state.objective, result.history[-1], rtol=1e-9, atol=1e-9 * problem.n):
            raise InputError(
                "These are not the data, weights and labels that the model was fitted to: the log-likelihood differs."
            )
        if result.design_dof != (observed.sampling and observed.sampling.dof):
            raise InputError("This is not the SurveyDesign that the model was fitted with. Pass that as sample_weight.")
        ended = Result(state, result.history, result.stop_reason)
        analysis = Analysis(problem, ended, result.finding, observed.sampling)
        self._state = replace(fitted, result=result.with_analysis(analysis), observed=observed)
        return self

    def write_predictions(self, X: Any, path: FilePath, *, groups: Any = None, time: Any = None) -> None:
        """Write what the model says of each row, such as its component and probabilities, a batch at a time.

        Parameters
        ----------
        X : `scan` or Dask collection
            A scan's own columns are written too.
        path : str or path
            A CSV or Parquet file.
        groups, time : str or array, optional
            As in `fit`.
        """
        out_of_core.write_predictions(self, X, path, groups, time)

    def save(self, path: FilePath) -> None:
        """Write the model as JSON, for `emkit.load`. The file holds none of the data.

        Parameters
        ----------
        path : str or path
        """
        fitted = self._fitted
        record = fitted.result and results.described(fitted.result)
        known = stopping.described(fitted.settings)
        persistence.write(path, {"kind": self.spec.name, "settings": known, **self._describe(), "record": record})

    @classmethod
    def _from_saved(cls, saved: Mapping[str, Any], own: Sequence[Family]) -> Self:
        known = dict(saved["settings"])
        if "family" in known:
            known["family"] = registry.restored(known["family"], own)
        estimator = cls(**known)
        fitted = estimator._restore(saved, own)
        record = saved["record"]
        result = None if record is None else results.restored(record, fitted.space, fitted.params)
        estimator._state = replace(fitted, result=result)
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        """A pickle, like a saved file, leaves the data behind."""
        return vars(self) | ({"_state": self._state.detached()} if self._state else {})

    # Settings and results by name.

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the settings.

        Parameters
        ----------
        deep : bool
            For scikit-learn. No setting is itself an estimator.

        Returns
        -------
        dict
        """
        return {name: getattr(self, name) for name in _setting_names(type(self))}

    def _with(self, **changes: Any) -> Self:
        """An unfitted copy with some other settings."""
        known = self.get_params(deep=False)
        if unknown := sorted(set(changes) - set(known)):
            raise InputError(f"{type(self).__name__} has no setting {unknown[0]!r}; it has {list(known)}.")
        return type(self)(**known | changes)

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    @property
    def _fitted(self) -> AnyFitted:
        if self._state is None and self._assigned and self._assigned.refusal:
            raise NotFittedError(f"The attributes that were assigned make no model yet. {self._assigned.refusal}")
        if self._state is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._state

    @property
    def _result(self) -> FitResult:
        if (result := self._fitted.result) is None:
            raise NoFitError("This model was made from parameters, and has not been fitted to any data.")
        return result

    @property
    def _view(self) -> View:
        return self.spec.view(self)

    @property
    def params_(self) -> Params:
        """A dict of the estimates, in the shapes that `start` and `fixed` take."""
        return self._view.public(self._fitted.params)

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters, as AIC and BIC count them."""
        return self._view.n_parameters()

    @property
    def n_features_in_(self) -> int:
        """The number of columns that new data need."""
        encoding = self._fitted.encoding
        return len(encoding.input_names()) if encoding.names else int(encoding.n_features)

    @property
    def feature_names_in_(self) -> Array:
        """Their names."""
        encoding = self._fitted.encoding
        if encoding.names is None or not encoding.named:
            raise AttributeError("The data of the fit had no column names.")
        return np.array(encoding.input_names(), dtype=object)

    @property
    def columns_left_out_(self) -> dict[str | int, str]:
        """The columns that are not in the likelihood, such as a constant one, each with the reason."""
        return dict(self._fitted.encoding.left_out)

    @property
    def n_dropped_(self) -> int:
        """The number of rows that `missing="drop"` left out of the fit."""
        return self._fitted.encoding.n_dropped

    @property
    def log_likelihood_(self) -> float:
        """The total over all observations at `params_`, with every constant, and without any prior."""
        if self._result.variational:
            raise NoFitError("A variational fit has a lower_bound_, and no log-likelihood.")
        self._result.require_whole_pass()
        return self._result.log_likelihood

    @property
    def history_(self) -> Array:
        """The objective at the start of the final run and after each of its iterations."""
        return self._result.history.copy()

    @property
    def stop_reason_(self) -> StopReason:
        """Why the final run ended."""
        return self._result.stop_reason

    @property
    def converged_(self) -> bool:
        """Whether the iterations reached their limit. `diagnose` says what kind of point that is."""
        return self._result.stop_reason is StopReason.CONVERGED

    @property
    def n_iter_(self) -> int:
        """The iterations of the final run."""
        return len(self._result.history) - 1

    @property
    def n_passes_(self) -> int:
        """Passes over the data, including those of the search."""
        return self._result.n_passes

    @property
    def n_starts_(self) -> int:
        """How many starts and moves the search tried."""
        return self._result.n_starts

    @property
    def n_best_(self) -> int:
        """How many of them reached the optimum that was returned."""
        return self._result.n_best
