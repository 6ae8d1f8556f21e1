"""What the estimators with components of some family share: the course of a fit, criteria, and results by name."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.containers import as_table, like
from emkit.data.design import Design, Formulas
from emkit.data.rows import Rows
from emkit.data.schema import Source
from emkit.data.table import Table
from emkit.data.threads import serial_blas
from emkit.engine.loop import Iteration, Result
from emkit.engine.problem import Problem
from emkit.engine.search import Effort
from emkit.errors import DataWarning, InferenceError, InputError
from emkit.estimators import covariates, elsewhere, limits, settings
from emkit.estimators.component_files import describe, restore
from emkit.estimators.component_fitting import FittedComponents
from emkit.estimators.estimator import Estimator, FilePath
from emkit.estimators.gaussian_shapes import read_prior
from emkit.estimators.observations import Observations, start_labels
from emkit.estimators.record import require_declared, warn
from emkit.estimators.sequences import Sequenced, names_besides
from emkit.estimators.specification import Layout, lay_out
from emkit.families.family import Family
from emkit.inference import criteria
from emkit.inference.analysis import Analysis
from emkit.inference.verdict import NO_LIKELIHOOD
from emkit.models.noise import Box

Callback = Callable[[Iteration], object]


class ComponentEstimator(Estimator):
    n_components: Any
    n_init: int | str
    accelerate: bool
    start: Any
    fixed: Any
    prior: Any
    weight_type: str
    random_state: Any
    n_jobs: int | None

    @abstractmethod
    def _specify(self, observed: Observations) -> tuple[FittedComponents, Rows]:
        """The model for these data, with no parameters yet, and the rows as it takes them."""

    @abstractmethod
    def _internal(self, given: Any, family: Family, layout: Layout, setting: str) -> Params:
        """Some parameters, from the shapes that users give to the family's."""

    @abstractmethod
    def _given_start(self, fitted: FittedComponents, rows: Rows) -> Params:
        """As much of the start as the settings give."""

    @property
    def _branching(self) -> tuple[int, ...]:
        return (settings.whole("n_components", self.n_components, 1, settings.MOST_COMPONENTS),)

    @property
    def _k(self) -> int:
        return math.prod(self._branching)

    def _read(self, X: Any, groups: Any = None) -> Table:
        return as_table(X, names_besides(X, groups))

    def _formulas(self, names: Sequence[str]) -> Formulas | None:
        """For a table with these columns, if the settings ask for covariates."""
        return None

    def _bound(self, layout: Layout) -> Family:
        limits.require_family(layout.family, self._k, layout.columns)
        if layout.design is None or "experts" not in layout.design.predictors:
            return layout.family.bound(self._k, layout.columns)
        return covariates.regression(layout.family, layout.design, self._k, layout.columns, self.get_params(deep=False))

    def _specified(
        self,
        blocks: list[tuple[Family, list[Source]]],
        observed: Observations,
        truncation: tuple[float, float] | None = None,
        formulas: Formulas | None = None,
    ) -> tuple[FittedComponents, Rows]:
        """The table has the response, even if that is computed."""
        table, k = observed.table, self._k
        for family, sources in blocks:
            limits.require_family(self._wrapped(family), k, sources)
        n_features = len(table.keys) - bool(formulas and formulas.computed_response)
        design, inputs = (None, None) if formulas is None else Design.learned(formulas, table, observed.rows.weights)
        layout, rows = lay_out(blocks, observed, truncation, settings.jobs(self.n_jobs), evaluating=self.max_iter == 0)
        layout = replace(layout, design=design, grouped=rows.restarts is not None)
        if formulas is not None:
            rows = replace(rows, covariates=inputs)
            if formulas.response is not None:
                column = covariates.with_true_step(layout.columns[0], rows)
                if covariates.ridge(self.get_params(deep=False)):
                    column = covariates.with_weighted_spread(column, rows)
                layout = replace(layout, columns=[column])
        layout = replace(layout, family=self._wrapped(layout.family))
        prior = read_prior(self.prior, layout.redundancy)
        if rows.upper is not None:
            layout.require_censorable(layout.family.bound(k, layout.columns), rows, table)
        if prior is not None:  # A default prior takes logarithms and moments, which need values that it allows.
            layout.require_support(layout.family.bound(k, layout.columns), rows, table)
        layout = self._adapted(replace(layout, family=layout.family.adapted(rows, layout.columns, k, prior)), rows)
        fitted = self._assemble(table.names and table.names[:n_features], n_features, layout, self._noise_box(rows))
        fitted.group = observed.group
        if prior is not None and not fitted.model.has_prior:
            raise InputError("prior is for Gaussian, t, lognormal and categorical columns, and this model has none.")
        fitted.require_suitable(rows, table)
        if self.max_iter != 0:
            self._require_enough(fitted, rows)
        fitted.left_out = layout.redundancy.reasons([table.keys[j] for j in layout.schema.positions])
        return fitted, rows

    @abstractmethod
    def _assemble(self, names: list[str] | None, n_features: int, layout: Layout, box: Box | None) -> FittedComponents:
        """The model for a layout, with no parameters yet."""

    def _wrapped(self, family: Family) -> Family:
        return family

    def _adapted(self, layout: Layout, rows: Rows) -> Layout:
        """With whatever else the model takes from the data of the fit."""
        return layout

    def _require_enough(self, fitted: FittedComponents, rows: Rows) -> None:
        fitted.model.family.require_enough(rows)

    def _noise_box(self, rows: Rows) -> Box | None:
        return None

    @abstractmethod
    def _profile_heading(self) -> list[tuple[str, Array]]:
        """The first lines of the profile."""

    def _effort(self, effort: Effort) -> Effort:
        return replace(effort, n_init=settings.starts(self.n_init))

    @abstractmethod
    def _observe(self, X: Any, sample_weight: Any, labels: Any) -> Observations:
        """The data of a fit. A model may take their structure, such as `groups`, by keyword."""

    @abstractmethod
    def _observe_again(self, X: Any, sample_weight: Any, labels: Any = None) -> Observations:
        """Data for the fitted model."""

    def _annotated(self, table: Table, sample_weight: Any, labels: Any, known: Mapping[str, Any]) -> Observations:
        k = math.prod(settings.branching(known["n_components"]))
        rescale = not (settings.is_given(known.get("prior")) or covariates.ridge(known))
        return Observations.read(
            table, sample_weight, labels, k, known.get("weight_type", "frequency"), rescale=rescale
        )

    def _observed(
        self, sequenced: Sequenced, sample_weight: Any, labels: Any, known: Mapping[str, Any]
    ) -> Observations:
        observed = self._annotated(sequenced.table, sequenced.weights(sample_weight), sequenced.arranged(labels), known)
        return replace(observed, rows=replace(observed.rows, restarts=sequenced.restarts), order=sequenced.order)

    def _inputs(self, X: Any) -> Table:
        """The columns of X that the model conditions on."""
        layout, names = self._fitted.layout, self._fitted.names
        totals = [names[source.trials_at] for source in layout.schema.sources if names and source.trials_at is not None]
        wanted = [*(layout.design.formulas.inputs if layout.design else ()), *totals]
        return as_table(X, list(dict.fromkeys(wanted)) or None, dates_allowed=not wanted)

    def _unobserved(self, X: Any) -> tuple[Table, Rows]:
        """Rows with the covariates and trials of X, and no values."""
        fitted, table = self._fitted, self._inputs(X)
        return table, fitted.layout.unobserved(table, fitted.names)

    def _warn(self) -> None:
        for note in self._record.notes:
            warn(note, DataWarning)
        self._record.warn(self._loop_settings(False, None).stops_on_purpose(self.stop_reason_))

    def _fit_anywhere(self, X: Any, callback: Callback | None, checkpoint: FilePath | None, **given: Any) -> Self:
        self._fit(elsewhere.observe(self, X, given), Effort(), callback, checkpoint)
        self._warn()
        return self

    def _fit(
        self,
        observed: Observations,
        effort: Effort,
        callback: Callback | None = None,
        checkpoint: FilePath | None = None,
    ) -> Self:
        with serial_blas(observed.rows.values.size):
            self._state = self._run(observed, effort, callback, checkpoint)
        vars(self).pop("_sampler", None)
        return self

    def _run(
        self, observed: Observations, effort: Effort, callback: Callback | None, checkpoint: FilePath | None
    ) -> FittedComponents:
        accelerate = settings.switch("accelerate", self.accelerate)
        rules = self._loop_settings(
            accelerate, callback, settings.whole("verbose_interval", getattr(self, "verbose_interval", 10), 1)
        )
        effort = self._effort(effort)
        limits.require_columns(observed.table.values.shape[1])
        fitted, rows = self._specify(observed)
        rules, rng = self._resumable(rules, checkpoint, rows=observed.n_rows, columns=observed.table.keys)
        model, given = fitted.model, self._given_start(fitted, rows)
        if not given and not isinstance(self.start, Mapping | None):
            observed.require_held("A start from labels")
            labels = start_labels(self.start, observed.table, model.n_components)
            labels = labels if observed.order is None else labels[observed.order]
            given = model.from_partition(rows, labels, near=model.from_partition(rows.labelled(labels), labels))
        fitted.run(rows, observed, given, replace(rules, accelerate=accelerate and model.smooth), effort, rng)
        return fitted

    def _require_comparable(self, observed: Observations, other: FittedComponents | None) -> None:
        if other is None:
            return
        own, theirs = (set(fitted.model.family.measures()) for fitted in (self._specify(observed)[0], other))
        if own != theirs:
            raise InputError(
                "The candidates' likelihoods cannot be ranked, because they are not of the same things: "
                f"they differ in {', '.join(sorted(own ^ theirs))}."
            )

    def attach(self, X: Any, sample_weight: Any = None, *, labels: Any = None, **sequences: Any) -> Self:
        """Give a loaded or unpickled model the data of its fit again, for the inference that needs them."""
        fitted, record = self._fitted, self._record
        given = {"sample_weight": sample_weight, "labels": labels, **sequences}
        observed = elsewhere.observe(self, X, given, again=True)
        problem = fitted.problem(fitted.rows(observed.table, observed.rows), observed.whole)
        state = problem.evaluate(fitted.params)
        if not np.isclose(observed.weight_unit * state.objective, record.history[-1], rtol=1e-9, atol=1e-9 * problem.n):
            raise InputError(
                "These are not the data, weights and labels that the model was fitted to: the log-likelihood differs."
            )
        record.observed = observed
        record.analysis = Analysis(problem, Result(state, record.history, record.stop_reason), record.finding)
        return self

    def _new_problem(self, X: Any, **given: Any) -> tuple[Problem, Observations]:
        fitted, observed = self._fitted, elsewhere.observe(self, X, given, again=True)
        return FittedComponents.problem(fitted, fitted.rows(observed.table, observed.rows), observed.whole), observed

    def _own_or_new(self, X: Any, sample_weight: Any, **sequences: Any) -> Problem:
        if X is None:
            self._record.require_likelihood()
            return self._record.attached().problem
        problem, observed = self._new_problem(X, sample_weight=sample_weight, **sequences)
        require_declared(observed.weight_type)
        return problem

    def _log_likelihood(self, problem: Problem) -> float:
        model, params = self._fitted.model, self._fitted.params
        if problem.whole and model.smooth:  # This pass has a version for devices.
            return problem.evaluate(params).log_likelihood
        return problem.total(partial(model.log_likelihood, params))

    def _log_likelihood_of_new(self, problem: Problem) -> float:
        return self._log_likelihood(problem)

    def _totals(self, X: Any, sample_weight: Any, **sequences: Any) -> tuple[float, float]:
        """The log-likelihood and n: of X, or else of the fit's own data."""
        if self._fitted.model.variational:
            raise InferenceError(NO_LIKELIHOOD)
        if X is None and self._record.weight_type == "frequency":
            return self.log_likelihood_, self._record.n or 0
        problem = self._own_or_new(X, sample_weight, **sequences)
        return (self._log_likelihood if X is None else self._log_likelihood_of_new)(problem), problem.n

    def _entropy(self, X: Any, sample_weight: Any, **sequences: Any) -> float:
        entropy = partial(self._fitted.model.entropy, self._fitted.params)
        return self._own_or_new(X, sample_weight, **sequences).total(entropy)

    def aic(self, X: Any = None, sample_weight: Any = None, **sequences: Any) -> float:
        """Akaike's criterion, on X or else on the data of the fit. Smaller is better.

        An HMM also takes `lengths` or `groups`.
        """
        return criteria.aic(self._totals(X, sample_weight, **sequences)[0], self.n_parameters_)

    def bic(self, X: Any = None, sample_weight: Any = None, **sequences: Any) -> float:
        """The Bayesian information criterion, with the arguments of `aic`."""
        log_likelihood, n = self._totals(X, sample_weight, **sequences)
        return criteria.bic(log_likelihood, self.n_parameters_, n)

    def icl(self, X: Any = None, sample_weight: Any = None, **sequences: Any) -> float:
        """BIC plus twice the entropy of the posterior, which favours components that do not overlap."""
        return ComponentEstimator.bic(self, X, sample_weight, **sequences) + 2 * self._entropy(
            X, sample_weight, **sequences
        )

    def _as_data(self, rows: Rows) -> Any:
        """Rows that the model has made, as its methods take them: an array, or a frame if there are categories."""
        fitted = self._fitted
        if (design := fitted.layout.design) is not None:
            import pandas as pd

            table = fitted.layout.table_of(rows, None, fitted.n_features)
            names = [*fitted.names, design.formulas.response]
            return pd.DataFrame({names[j]: table.cells(j) for j in sorted(fitted.layout.schema.positions)})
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

    def _filled(self, X: Any, table: Table, filled: Array) -> Any:
        """A copy of X with its unknown cells taken from the model's rows `filled`."""
        fitted = self._fitted
        if fitted.layout.computed_response:
            raise InputError("The response is computed from other columns, and so there is no column to fill in.")
        schema = fitted.layout.schema
        given = schema.encode(table)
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
            *(("", *line) for line in self._profile_heading()),
            *sorted(fitted.model.family.profile(fitted.params), key=lambda line: order.get(line[0], 0)),
        ]
        index = pd.MultiIndex.from_tuples([line[:2] for line in lines], names=["column", ""])
        components = pd.Index(self._component_names(), name="component")
        return pd.DataFrame([line[2] for line in lines], index, components)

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
        return self._fitted.model.family.entry_label(name, index, list(map(str, self._component_names())))

    def _describe(self) -> dict[str, Any]:
        return describe(self._fitted)

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> FittedComponents:
        if self._k > sum(np.size(value) for value in saved["params"].values()):
            raise InputError("n_components is more than the parameters are for")
        return restore(saved, own, self._formulas(saved["names"] or []), self._assemble)
