"""What the estimators with components of some family share: the course of a fit."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from emkit.arrays import Params
from emkit.data.containers import as_table
from emkit.data.formulas import Design, Formulas
from emkit.data.rows import Rows
from emkit.data.schema import Source
from emkit.data.table import Table
from emkit.data.threads import serial_blas
from emkit.engine.loop import Iteration
from emkit.engine.search import SearchBudget
from emkit.errors import InputError
from emkit.estimators import covariates, elsewhere, limits, settings
from emkit.estimators.component_fitting import FittedComponents
from emkit.estimators.estimator import Estimator, FilePath
from emkit.estimators.gaussian_shapes import read_prior
from emkit.estimators.observations import Observations, start_labels
from emkit.estimators.sequences import Sequenced, names_besides
from emkit.estimators.specification import Layout, lay_out
from emkit.families.family import Family
from emkit.models.components.noise import Box

Callback = Callable[[Iteration], object]


class ComponentFitter(Estimator):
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
        table = observed.table
        k = self._k
        for family, sources in blocks:
            limits.require_family(self._wrapped(family), k, sources)
        n_features = len(table.keys) - bool(formulas and formulas.computed_response)
        design, inputs = (None, None) if formulas is None else Design.learned(formulas, table, observed.rows.weights)
        layout, rows = lay_out(blocks, observed, truncation, settings.jobs(self.n_jobs), evaluating=self.max_iter == 0)
        layout = replace(layout, design=design, grouped=rows.sequence_starts is not None)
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

    def _effort(self, budget: SearchBudget) -> SearchBudget:
        return replace(budget, n_init=settings.starts(self.n_init))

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
        return replace(
            observed, rows=replace(observed.rows, sequence_starts=sequenced.sequence_starts), order=sequenced.order
        )

    def _fit_anywhere(self, X: Any, callback: Callback | None, checkpoint: FilePath | None, **given: Any) -> Self:
        self._fit(elsewhere.observe(self, X, given), SearchBudget(), callback, checkpoint)
        self._warn()
        return self

    def _fit(
        self,
        observed: Observations,
        budget: SearchBudget,
        callback: Callback | None = None,
        checkpoint: FilePath | None = None,
    ) -> Self:
        with serial_blas(observed.rows.values.size):
            self._state = self._run(observed, budget, callback, checkpoint)
        vars(self).pop("_sampler", None)
        return self

    def _run(
        self, observed: Observations, budget: SearchBudget, callback: Callback | None, checkpoint: FilePath | None
    ) -> FittedComponents:
        accelerate = settings.switch("accelerate", self.accelerate)
        rules = self._loop_settings(
            accelerate, callback, settings.whole("verbose_interval", getattr(self, "verbose_interval", 10), 1)
        )
        budget = self._effort(budget)
        limits.require_columns(observed.table.values.shape[1])
        fitted, rows = self._specify(observed)
        rules, rng = self._resumable(rules, checkpoint, rows=observed.n_rows, columns=observed.table.keys)
        model = fitted.model
        given = self._given_start(fitted, rows)
        if not given and not isinstance(self.start, Mapping | None):
            observed.require_held("A start from labels")
            labels = start_labels(self.start, observed.table, model.n_components)
            labels = labels if observed.order is None else labels[observed.order]
            given = model.from_partition(rows, labels, near=model.from_partition(rows.labelled(labels), labels))
        fitted.run(rows, observed, given, replace(rules, accelerate=accelerate and model.smooth), budget, rng)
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
