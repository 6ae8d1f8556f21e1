"""What the mixture estimators share: the course of a fit, and everything that is done with new rows."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.annotations import read_weights
from emkit.data.containers import as_table, like
from emkit.data.rows import Rows
from emkit.data.schema import Source
from emkit.data.table import Table
from emkit.data.threads import serial_blas
from emkit.engine.loop import Iteration, Result
from emkit.engine.search import Effort
from emkit.errors import DataWarning, InputError
from emkit.estimators import settings
from emkit.estimators.estimator import MOST_COMPONENTS, Estimator
from emkit.estimators.gaussian_shapes import read_prior
from emkit.estimators.mixture_files import describe_mixture, restore_mixture
from emkit.estimators.mixture_fitting import FittedMixture, join_noise
from emkit.estimators.observations import Observations, start_labels
from emkit.estimators.record import require_declared, warn
from emkit.estimators.specification import Layout, lay_out
from emkit.families.family import Family
from emkit.inference import criteria
from emkit.inference.analysis import Analysis
from emkit.kernels.posterior import Outputs
from emkit.models import bound as bounds
from emkit.models.cutoff import cutoff
from emkit.models.imputation import impute
from emkit.models.mixture import Mixture
from emkit.models.noise import Box
from emkit.models.truncated import TruncatedMixture
from emkit.parameters.space import as_numbers

Callback = Callable[[Iteration], object]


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

    noise: bool

    @abstractmethod
    def _specify(self, observed: Observations) -> tuple[FittedMixture, Rows]:
        """The model for these data, with no parameters yet, and the rows as it takes them."""

    @abstractmethod
    def _internal(self, given: Any, family: Family, layout: Layout, setting: str) -> Params:
        """Some parameters, from the shapes that users give to the family's."""

    @abstractmethod
    def _given_start(self, fitted: FittedMixture, rows: Rows) -> Params:
        """As much of the start as the settings give."""

    def _read(self, X: Any) -> Table:
        return as_table(X)

    def _specified(
        self,
        blocks: list[tuple[Family, list[Source]]],
        observed: Observations,
        limits: tuple[float, float] | None = None,
    ) -> tuple[FittedMixture, Rows]:
        table, k = observed.table, int(self.n_components)
        layout, rows = lay_out(blocks, observed, k, limits, settings.jobs(self.n_jobs))
        prior = read_prior(self.prior, layout.redundancy)
        if rows.upper is not None:
            layout.require_censorable(layout.family.bound(k, layout.columns), rows, table)
        if prior is not None:  # A default prior takes logarithms and moments, which need values that it allows.
            layout.require_support(layout.family.bound(k, layout.columns), rows, table)
        layout = replace(layout, family=layout.family.adapted(rows, layout.columns, k, prior))
        fitted = self._assemble(
            table.names, len(table.keys), layout, Box.around(rows) if settings.switch("noise", self.noise) else None
        )
        if prior is not None and not fitted.model.family.has_prior:
            raise InputError("prior is for Gaussian, t, lognormal and categorical columns, and this model has none.")
        layout.require_support(fitted.model.family, rows, table)
        fitted.model.family.require_enough(rows)
        fitted.left_out = layout.redundancy.reasons([table.keys[j] for j in layout.schema.positions])
        return fitted, rows

    def _assemble(self, names: list[str] | None, n_features: int, layout: Layout, box: Box | None) -> FittedMixture:
        k, limits = int(self.n_components), layout.schema.limits
        family = layout.family.bound(k, layout.columns)
        if box is not None and (limits or not all(family.family_of(j).continuous for j in range(len(family.columns)))):
            raise InputError("noise=True is for continuous columns without truncation.")
        fixed = join_noise(self._internal(self.fixed, family, layout, "fixed"), k, box is not None, "fixed")
        options: dict[str, Any] = {
            "fixed": fixed,
            "hard": self.assignment == "hard",
            "n_jobs": settings.jobs(self.n_jobs),
        }
        model = Mixture(family, noise=box, **options) if limits is None else TruncatedMixture(family, limits, **options)
        return FittedMixture(
            params={},
            names=names,
            n_features=n_features,
            settings=self.get_params(deep=False),
            model=model,
            layout=layout,
        )

    def _effort(self, effort: Effort) -> Effort:
        return replace(effort, n_init=settings.whole_or_auto("n_init", self.n_init, 1))

    def _observe(self, X: Any, sample_weight: Any, labels: Any) -> Observations:
        k = settings.whole("n_components", self.n_components, 1, MOST_COMPONENTS)
        rescale = not settings.is_given(self.prior)
        return Observations.read(self._read(X), sample_weight, labels, k, self.weight_type, rescale=rescale)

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
        for note in self._record.notes:
            warn(note, DataWarning)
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
        fitted, rows = self._specify(observed)
        model, given = fitted.model, self._given_start(fitted, rows)
        if not given and not isinstance(self.start, Mapping | None):
            labels = start_labels(self.start, observed.table, model.n_components)
            given = model.from_partition(rows, labels, near=model.from_partition(rows, labels))
        fitted.run(rows, observed, given, rules, effort, rng)
        return fitted

    def _require_comparable(self, observed: Observations, other: FittedMixture | None) -> None:
        if other is None:
            return
        own, theirs = (set(fitted.model.family.measures()) for fitted in (self._specify(observed)[0], other))
        if own != theirs:
            raise InputError(
                "The candidates' likelihoods cannot be ranked, because they are not of the same things: "
                f"they differ in {', '.join(sorted(own ^ theirs))}."
            )

    def attach(self, X: Any, sample_weight: Any = None, *, labels: Any = None) -> Self:
        """Give a loaded or unpickled model the data of its fit again, for the inference that needs them."""
        fitted, record = self._fitted, self._record
        known, k = fitted.settings, fitted.model.n_components
        rescale = not settings.is_given(known["prior"])
        observed = Observations.read(self._table(X), sample_weight, labels, k, known["weight_type"], rescale=rescale)
        problem = fitted.problem(fitted.rows(observed.table, observed.rows))
        state = problem.evaluate(fitted.params)
        if not np.isclose(observed.weight_unit * state.objective, record.history[-1], rtol=1e-9, atol=1e-9 * problem.n):
            raise InputError(
                "These are not the data, weights and labels that the model was fitted to: the log-likelihood differs."
            )
        record.analysis = Analysis(problem, Result(state, record.history, record.stop_reason), record.finding)
        return self

    def _evaluate(self, X: Any, make: Callable[[int, int], Outputs]) -> Outputs:
        fitted, table = self._fitted, self._table(X)
        rows = fitted.rows(table)
        outputs = make(len(rows), len(fitted.params["weights"]))
        if not fitted.model.fill(fitted.params, rows, outputs, settings.jobs(self.n_jobs)):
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

    def _own_or_new_rows(self, X: Any, sample_weight: Any) -> Rows:
        if X is None:
            self._record.require_weight_type()
            return self._record.attached().problem.data
        observed = Observations.read(self._table(X), sample_weight, None, 1, self._fitted.settings["weight_type"])
        require_declared(observed.weight_type)
        return self._fitted.rows(observed.table, observed.rows)

    def _totals(self, X: Any, sample_weight: Any, with_entropy: bool = False) -> tuple[float, float, float]:
        """The log-likelihood, n, and the entropy of the posterior: of X, or else of the fit's own data."""
        if X is None and self._record.weight_type == "frequency" and not with_entropy:
            return self._record.log_likelihood, self._record.n or 0, 0.0
        rows = self._own_or_new_rows(X, sample_weight)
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
        return self._as_data(rows), self._with_noise_as_minus_one(rows.labels)

    def _as_data(self, rows: Rows) -> Any:
        """Rows that the model has made, as its methods take them: an array, or a frame if there are categories."""
        fitted = self._fitted
        if np.array_equal(fitted.layout.schema.positions, range(fitted.n_features)) and not any(
            c.levels for c in fitted.layout.columns
        ):
            return fitted.layout.redundancy.restore(rows.values)
        table = fitted.layout.table_of(rows, fitted.names, fitted.n_features)
        columns = [table.cells(j) for j in range(fitted.n_features)]
        if not (fitted.names and table.levels):
            return like(None, [], columns, ())
        import pandas as pd

        return pd.DataFrame(dict(zip(fitted.names, columns, strict=True)))

    def impute(self, X: Any, *, draw: bool = False, random_state: Any = None) -> Any:
        """A copy of X in which each missing value or interval is replaced, given the rest of its row.

        The replacement is the conditional mean, or for a category the most probable level. With `draw` it is a
        random draw, which keeps the spread that means would lose. Values are taken to be missing at random.
        """
        fitted, table = self._fitted, self._table(X)
        schema, rng = fitted.layout.schema, settings.generator(random_state) if settings.switch("draw", draw) else None
        given, filled = schema.encode(table), impute(fitted.model, fitted.params, fitted.rows(table), rng)
        unknown = np.isnan(given.numbers) if given.upper is None else given.numbers != given.upper
        whole = fitted.layout.table_of(Rows(filled), fitted.names, fitted.n_features)
        whole.values[:, schema.positions] = np.where(unknown, whole.values[:, schema.positions], given.numbers)
        changed = set(schema.positions[unknown.any(axis=0)].tolist())
        return like(
            X, table.keys, [(whole if j in changed else table).cells(j) for j in range(fitted.n_features)], changed
        )

    def profile(self) -> Any:
        """A pandas frame with a column for each component: its weight, and what its rows are like."""
        import pandas as pd

        fitted = self._fitted
        order = {key: j for j, key in enumerate(fitted.names or range(fitted.n_features))}
        lines = [
            ("", "weight", self.weights_),
            *sorted(fitted.model.family.profile(fitted.params), key=lambda line: order[line[0]]),
        ]
        index = pd.MultiIndex.from_tuples([line[:2] for line in lines], names=["column", ""])
        components = pd.Index(self._component_names(), name="component")
        return pd.DataFrame([line[2] for line in lines], index, components)

    def _checked_rows(self, X: Any, sample_weight: Any) -> Rows:
        observed = Observations.read(self._table(X), sample_weight, None, 1, "frequency")
        return self._fitted.rows(observed.table, observed.rows)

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

    @property
    def columns_left_out_(self) -> dict[str | int, str]:
        """The columns that are not in the likelihood, such as a constant one, each with the reason."""
        return dict(self._fitted.left_out)

    def _component_names(self) -> list[Any]:
        names = self._fitted.label_names or []
        return [names[c] if c < len(names) else c for c in range(self._fitted.model.n_components)]

    def _entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        components = list(map(str, self._component_names()))
        return (
            [*components, "noise"][index[0]]
            if name == "weights"
            else self._fitted.model.family.entry_label(name, index, components)
        )

    def _describe(self) -> dict[str, Any]:
        return describe_mixture(self._fitted)

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> FittedMixture:
        settings.whole("n_components", self.n_components, 1, len(saved["params"]["weights"]))
        return restore_mixture(saved, own, self._assemble)
