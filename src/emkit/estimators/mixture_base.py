"""What the mixture estimators share: the course of a fit, and everything that is done with new rows."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.annotations import read_weights
from emkit.data.rows import Rows
from emkit.data.table import Table, as_table
from emkit.data.threads import serial_blas
from emkit.engine.loop import Iteration, Result
from emkit.engine.problem import Problem
from emkit.engine.search import Effort, search
from emkit.errors import InputError
from emkit.estimators import settings
from emkit.estimators.estimator import MOST_COMPONENTS, Estimator, Fitted
from emkit.estimators.observations import Observations, start_labels
from emkit.estimators.record import Record, require_declared
from emkit.families.family import Evaluation
from emkit.inference import criteria
from emkit.inference.analysis import Analysis, quick_finding
from emkit.inference.verdict import Diagnosis
from emkit.kernels.posterior import Outputs
from emkit.models import bound as bounds
from emkit.models.cutoff import cutoff
from emkit.models.mixture import Mixture
from emkit.models.strays import find_stray
from emkit.parameters.space import as_numbers

Callback = Callable[[Iteration], object]


@dataclass
class FittedMixture(Fitted):
    model: Mixture
    label_names: list[Any] | None = None
    stray: bool = False
    """Whether one row has bent the fit to itself."""

    @cached_property
    def evaluation(self) -> Evaluation:
        """Kept, since for a single row the factorisations would be most of the work."""
        return self.model.evaluation(self.params)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "evaluation"}


class Cutoff(NamedTuple):
    value: float
    lower: float
    upper: float


class MixtureEstimator(Estimator):
    n_components: int
    n_init: int | str
    accelerate: bool
    start: Any
    fixed: Any
    prior: Any
    assignment: str
    weight_type: str
    random_state: Any
    n_jobs: int | None

    @abstractmethod
    def _specify(self, observed: Observations) -> FittedMixture:
        """The model for these data, with no parameters yet."""

    @abstractmethod
    def _rows(self, fitted: Any, rows: Rows) -> Rows:
        """Rows as the model takes them."""

    @abstractmethod
    def _values(self, rows: Rows) -> Any:
        """The reverse: rows that the model has made, as users see data."""

    @abstractmethod
    def _given_start(self, fitted: Any, rows: Rows) -> Params:
        """As much of the start as the settings give."""

    def _effort(self, effort: Effort) -> Effort:
        return replace(effort, n_init=settings.whole_or_auto("n_init", self.n_init, 1))

    def _observe(self, X: Any, sample_weight: Any, labels: Any, names: list[str] | None = None) -> Observations:
        k = settings.whole("n_components", self.n_components, 1, MOST_COMPONENTS)
        rescale = not settings.is_given(self.prior)
        return Observations.read(as_table(X, names), sample_weight, labels, k, self.weight_type, rescale=rescale)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        labels: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Fit the mixture to an array or a data frame. `y` is ignored.

        `sample_weight` is a frequency, unless `weight_type` says otherwise. `labels` gives the component of
        the rows for which it is known, and -1 or a missing value for the others. `callback` is shown each
        iteration of the final run, and stops it by returning True.
        """
        self._fit(self._observe(X, sample_weight, labels), Effort(), callback)
        self._warn()
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, *, labels: Any = None) -> Array:
        return self.fit(X, y, sample_weight, labels=labels).predict(X)

    def _warn(self) -> None:
        self._record.warn(self._loop_settings(False, None).stops_on_purpose(self.stop_reason_))

    def _fit(self, observed: Observations, effort: Effort, callback: Callback | None = None) -> Self:
        with serial_blas(observed.rows.values.size):
            self._state = self._run(observed, effort, callback)
        vars(self).pop("_sampler", None)
        return self

    def _run(self, observed: Observations, effort: Effort, callback: Callback | None) -> FittedMixture:
        hard = settings.choice("assignment", self.assignment, ("soft", "hard")) == "hard"
        accelerate = settings.switch("accelerate", self.accelerate) and not hard
        rules = self._loop_settings(
            accelerate, callback, settings.whole("verbose_interval", getattr(self, "verbose_interval", 10), 1)
        )
        effort, rng = self._effort(effort), settings.generator(self.random_state)
        fitted = self._specify(observed)
        model, rows = fitted.model, self._rows(fitted, observed.rows)
        given = self._given_start(fitted, rows)
        if not given and not isinstance(self.start, Mapping | None):
            labels = start_labels(self.start, observed.table, model.n_components)
            given = model.from_partition(rows, labels, near=model.from_partition(rows, labels))
        if model.n_components == 1 and not model.noisy:
            effort = Effort(n_init=1, method="random")

        problem = Problem(model, rows)
        result = search(problem, rules, effort, given, rng)
        if not given and rows.labels is None:
            result = self._in_stable_order(problem, result)
        n_passes = problem.n_passes
        fitted.params, fitted.label_names = result.state.params, observed.label_names
        record = Record.of(problem, result, self._finding(fitted, problem, result, observed.table), n_passes)
        if hard:
            record.log_likelihood = float(rows.weight_of_each @ model.row_log_likelihoods(fitted.params, rows))
        unit = observed.weight_unit
        fitted.record = replace(
            record,
            log_likelihood=unit * record.log_likelihood,
            history=unit * record.history,
            n=unit * rows.n,
            weight_type=observed.weight_type,
        )
        return fitted

    def _measure(self, fitted: Any) -> list[str]:
        """What the likelihood is a density, or a mass, of. Only likelihoods of the same thing can be compared."""
        return [str(column) for column in fitted.model.family.columns]

    def _require_comparable(self, observed: Observations, other: Any) -> None:
        if other is not None and (own := self._measure(self._specify(observed))) != (theirs := self._measure(other)):
            differing = sorted(set(own) ^ set(theirs))
            raise InputError(
                "The candidates' likelihoods cannot be ranked, because they are not of the same data: "
                f"they differ in {', '.join(differing)}."
            )

    @staticmethod
    def _in_stable_order(problem: Problem, result: Result) -> Result:
        model = problem.model
        assert isinstance(model, Mixture)
        order = np.lexsort(model.family.location(result.state.params).T[::-1])
        if (np.diff(order) == 1).all() or not model.allows_order(order):
            return result
        return replace(result, state=problem.evaluate(model.permuted(result.state.params, order)))

    @staticmethod
    def _finding(fitted: FittedMixture, problem: Problem, result: Result, table: Table) -> Diagnosis | None:
        finding = quick_finding(problem, result)
        if finding is not None and finding.verdict != "degenerate":
            return finding
        if (stray := find_stray(fitted.model, result.state, problem.data)) is None:
            return finding
        fitted.stray, row = True, table.place(stray.row)
        advice = "Check that row. If it is an outlier, remove it or use noise=True."
        if not stray.alone:
            return Diagnosis("degenerate", f"The spread of component {stray.component} is set by {row} alone.", advice)
        reason = f"Component {stray.component} holds {row} and nothing else."
        return Diagnosis("boundary" if finding is None else "degenerate", reason, advice)

    def attach(self, X: Any, sample_weight: Any = None, *, labels: Any = None) -> Self:
        """Give a loaded or unpickled model the data of its fit again, for the inference that needs them."""
        fitted, record = self._fitted, self._record
        observed = type(self)(**fitted.settings)._observe(self._table(X), sample_weight, labels)
        problem = Problem(fitted.model, self._rows(fitted, observed.rows))
        state = problem.evaluate(fitted.params)
        if not np.isclose(observed.weight_unit * state.objective, record.history[-1], rtol=1e-9, atol=1e-9 * problem.n):
            raise InputError(
                "These are not the data, weights and labels that the model was fitted to: the log-likelihood differs."
            )
        record.analysis = Analysis(problem, Result(state, record.history, record.stop_reason), record.finding)
        return self

    def _evaluate(self, X: Any, make: Callable[[int, int], Outputs]) -> Outputs:
        fitted, table = self._fitted, self._table(X)
        rows = self._rows(fitted, Rows(table.values))
        outputs = make(len(rows), len(fitted.params["weights"]))
        if fitted.model.noisy:  # The noise gives any row a density, so the pass would notice nothing.
            table.check_finite()
        if not fitted.model.fill(fitted.evaluation, rows, outputs, settings.jobs(self.n_jobs)):
            table.check_finite()
            impossible = ~np.isfinite(fitted.model.row_log_likelihoods(fitted.params, rows))
            if impossible.any():
                raise InputError(f"Every component gives {table.place(int(impossible.argmax()))} a density of zero.")
        return outputs

    def predict(self, X: Any) -> Array:
        """Each row's most probable component, or -1 for noise."""
        best = self._evaluate(X, lambda n, _: Outputs(best=np.empty(n, np.int64))).best
        return self._with_noise_as_minus_one(best)

    def _with_noise_as_minus_one(self, labels: Array) -> Array:
        if self._fitted.model.noisy:
            labels[labels == self._fitted.model.n_components] = -1
        return labels

    def predict_proba(self, X: Any) -> Array:
        """Rows x components, with a last column for the noise if there is any."""
        return self._evaluate(X, lambda n, k: Outputs(probabilities=np.empty((n, k)))).probabilities

    def score_samples(self, X: Any) -> Array:
        """The log-density of each row."""
        return self._evaluate(X, lambda n, _: Outputs(log_density=np.empty(n))).log_density

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood per row."""
        table = self._table(X)
        return float(np.average(self.score_samples(table), weights=read_weights(sample_weight, table)))

    def _totals(self, X: Any, sample_weight: Any, with_entropy: bool = False) -> tuple[float, float, float]:
        """The log-likelihood, n, and the entropy of the posterior: of X, or else of the fit's own data."""
        if X is None:
            record = self._record
            record.require_weight_type()
            if record.weight_type == "frequency" and not with_entropy:
                return record.log_likelihood, record.n or 0, 0.0
            rows = record.attached().problem.data
        else:
            observed = Observations.read(self._table(X), sample_weight, None, 1, self._fitted.settings["weight_type"])
            require_declared(observed.weight_type)
            rows = self._rows(self._fitted, observed.rows)
        log_likelihood, entropy = bounds.totals(self._fitted.model, self._fitted.params, rows, with_entropy)
        return log_likelihood, rows.n, entropy

    def aic(self, X: Any = None, sample_weight: Any = None) -> float:
        """Akaike's criterion, on X or else on the data of the fit. Smaller is better."""
        return criteria.aic(self._totals(X, sample_weight)[0], self.n_parameters_)

    def bic(self, X: Any = None, sample_weight: Any = None) -> float:
        """The Bayesian information criterion, on X or else on the data of the fit. Smaller is better."""
        log_likelihood, n, _ = self._totals(X, sample_weight)
        return criteria.bic(log_likelihood, self.n_parameters_, n)

    def icl(self, X: Any = None, sample_weight: Any = None) -> float:
        """BIC plus twice the entropy of the posterior, which favours clusters that do not overlap."""
        log_likelihood, n, entropy = self._totals(X, sample_weight, with_entropy=True)
        return criteria.bic(log_likelihood, self.n_parameters_, n) + 2 * entropy

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Any, Array]:
        """New rows in random order, and the component of each. Without its own seed, each call gives fresh ones."""
        fitted = self._fitted
        if random_state is None and "_sampler" not in vars(self):
            self._sampler = settings.generator(self.random_state)
        rng = self._sampler if random_state is None else settings.generator(random_state)
        rows = fitted.model.sample(fitted.params, settings.whole("n_samples", n_samples, 1), rng)
        return self._values(rows), self._with_noise_as_minus_one(rows.labels)

    def _checked_rows(self, X: Any, sample_weight: Any) -> Rows:
        return self._rows(self._fitted, Observations.read(self._table(X), sample_weight, None, 1, "frequency").rows)

    def bound(self, X: Any, responsibilities: Any = None, sample_weight: Any = None) -> bounds.Bound:
        """The log-likelihood as EM's lower bound plus a divergence, for any responsibilities (rows x components)."""
        fitted, rows = self._fitted, self._checked_rows(X, sample_weight)
        if responsibilities is None:
            responsibilities = bounds.posterior(fitted.model, fitted.params, rows)
        shares, shape = (
            as_numbers(responsibilities, "responsibilities"),
            (len(rows), len(fitted.params["weights"])),
        )
        if shares.shape != shape or not ((shares >= 0).all() and np.allclose(shares.sum(axis=1), 1, rtol=0, atol=1e-6)):
            raise InputError(f"responsibilities must have shape {shape}, with rows that are at least 0 and sum to 1.")
        return bounds.bound(fitted.model, fitted.params, rows, shares / shares.sum(axis=1, keepdims=True))

    def step_gain(self, X: Any, sample_weight: Any = None) -> bounds.StepGain:
        """What one more EM step would gain, split into the gain in Q and the KL divergence between the posteriors."""
        return bounds.step_gain(self._fitted.model, self._fitted.params, self._checked_rows(X, sample_weight))

    def cutoff(
        self, a: int = 0, b: int = 1, *, probability: float = 0.5, level: float = 0.95, method: str = "wald"
    ) -> Cutoff:
        """For one column: the value at which component b takes over from a, with its interval.

        There, b has this `probability` given that the row is from one of the two. `method` is as in `conf_int`.
        The interval is NaN for a model that does not hold its data.
        """
        fitted = self._fitted
        model, last = fitted.model, fitted.model.n_components - 1
        if len(model.family.columns) != 1 or not model.family.continuous or not 0 < probability < 1:
            raise InputError("A cut-off needs a model of one continuous column, and a probability between 0 and 1.")
        pair = settings.whole("a", a, 0, last), settings.whole("b", b, 0, last)
        value = cutoff(model, fitted.params, *pair, probability)
        if fitted.record is None or fitted.record.analysis is None:
            return Cutoff(value, np.nan, np.nan)
        ends = self._interval_of(
            lambda params: cutoff(model, params, *pair, probability), level, method, 1000, self.random_state
        )
        return Cutoff(value, *map(float, ends))

    @property
    def weights_(self) -> Array:
        return self._fitted.params["weights"][: self._fitted.model.n_components].copy()

    @property
    def label_names_(self) -> list[Any] | None:
        """If `labels` were names: that of each component, in order."""
        return self._fitted.label_names

    def _axis_labels(self, name: str) -> list[list[str]]:
        model, names = self._fitted.model, self._fitted.label_names or []
        components = [str(names[c] if c < len(names) else c) for c in range(model.n_components)]
        return (
            [components + ["noise"] * model.noisy]
            if name == "weights"
            else [components, *model.family.axis_labels(name)]
        )

    def _split_noise(self, values: Params) -> Params:
        """Users see the weight of the noise apart from those of the components."""
        weights = values["weights"].copy()
        return values | (
            {"weights": weights[:-1], "noise_weight": weights[-1]} if self._fitted.model.noisy else {"weights": weights}
        )

    @staticmethod
    def _join_noise(given: Mapping[str, Any], k: int, noisy: bool, setting: str) -> dict[str, Any]:
        joined = dict(given)
        if noisy and ("weights" in joined or "noise_weight" in joined):
            noise = as_numbers(joined.pop("noise_weight", np.nan), f"{setting}['noise_weight']")
            weights = as_numbers(joined.get("weights", [np.nan] * k), f"{setting}['weights']").ravel()
            if setting != "fixed" and np.isnan(noise).all():
                noise = np.maximum(1 - weights.sum(), 0.01 * (weights.sum() > 1 - 1e-9))
            if setting != "fixed" and len(weights) == k:
                weights = np.nan_to_num(weights, nan=1.0)
                weights *= (1 - noise) / weights.sum()
            joined["weights"] = np.r_[weights, noise] if len(weights) == k else weights
        return joined
