"""What mixtures and mixtures of experts share: their weights or gate, their groups, and Bayes' rule on new rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.annotations import read_weights
from emkit.data.containers import columns_of
from emkit.data.rows import Rows
from emkit.data.table import Table
from emkit.errors import InputError
from emkit.estimators import covariates, settings
from emkit.estimators.component_fitting import FittedComponents
from emkit.estimators.component_results import ComponentEstimator
from emkit.estimators.elsewhere import is_elsewhere
from emkit.estimators.mixture_fitting import FittedMixture, join_noise
from emkit.estimators.observations import Observations
from emkit.estimators.sequences import Sequenced, group_values, grouped
from emkit.estimators.specification import Layout
from emkit.families.family import Family
from emkit.kernels.posterior import Outputs
from emkit.models.components.noise import Box
from emkit.models.mixture.grouped import GroupedMixture
from emkit.models.mixture.model import Mixture
from emkit.models.mixture.truncated import TruncatedMixture
from emkit.models.mixture.weights import Gate


class MixtureCore(ComponentEstimator):
    assignment: str

    def _assemble(self, names: list[str] | None, n_features: int, layout: Layout, box: Box | None) -> FittedMixture:
        k = self._k
        limits = layout.schema.limits
        known = self.get_params(deep=False)
        family = self._bound(layout)
        gate = None
        if layout.design is not None and "gate" in layout.design.predictors:
            gate = Gate(self._branching, layout.design.predictors["gate"], covariates.ridge(known)) if k > 1 else None
        if box is not None and (limits or not all(family.family_of(j).continuous for j in range(len(family.columns)))):
            raise InputError("noise=True is for continuous columns without truncation.")
        if (box or limits) and (layout.design or layout.grouped):
            raise InputError("noise and truncation cannot be used with a gate or with groups.")
        options: dict[str, Any] = {
            "fixed": join_noise(self._internal(self.fixed, family, layout, "fixed"), k, box is not None, "fixed"),
            "hard": settings.choice("assignment", self.assignment, ("soft", "hard")) == "hard",
            "n_jobs": settings.jobs(self.n_jobs),
        }
        if limits is not None:
            model: Mixture = TruncatedMixture(family, limits, **options)
        else:
            model = (GroupedMixture if layout.grouped else Mixture)(family, weights=gate, noise=box, **options)
        return FittedMixture(params={}, names=names, n_features=n_features, settings=known, model=model, layout=layout)

    def _observe(self, X: Any, sample_weight: Any, labels: Any, *, groups: Any = None) -> Observations:
        return self._in_groups(X, self._read(X, groups), sample_weight, labels, groups)

    def _in_groups(self, X: Any, table: Table, sample_weight: Any, labels: Any, groups: Any) -> Observations:
        known = self.get_params(deep=False)
        if groups is None:
            return self._annotated(table, sample_weight, labels, known)
        observed = self._observed(grouped(table, group_values(X, groups)), sample_weight, labels, known)
        return replace(observed, group=groups if isinstance(groups, str) else None)

    def _grouped_again(self, X: Any, table: Table, groups: Any) -> Sequenced | None:
        fitted = self._fitted
        if not fitted.layout.grouped:
            if groups is not None:
                raise InputError("This model was fitted without groups, and takes its rows as independent.")
            return None
        if groups is None and fitted.group not in columns_of(X):
            wanted = f"the column {fitted.group!r}, or " if fitted.group else ""
            raise InputError(f"This model was fitted to groups of rows, so it needs {wanted}groups=...")
        return grouped(table, group_values(X, fitted.group if groups is None else groups))

    def _observe_again(self, X: Any, sample_weight: Any, labels: Any = None, groups: Any = None) -> Observations:
        return self._observed_again(X, self._table(X), sample_weight, labels, groups)

    def _observed_again(self, X: Any, table: Table, sample_weight: Any, labels: Any, groups: Any) -> Observations:
        if (sequenced := self._grouped_again(X, table, groups)) is None:
            return self._annotated(table, sample_weight, labels, self._fitted.settings)
        return self._observed(sequenced, sample_weight, labels, self._fitted.settings)

    def _evaluate(self, X: Any, table: Table, groups: Any, make: Callable[[int, int], Outputs]) -> Outputs:
        fitted = self._fitted
        sequenced = self._grouped_again(X, table, groups)
        table = table if sequenced is None else sequenced.table
        rows = fitted.rows(table, sequenced and Rows(table.values, sequence_starts=sequenced.sequence_starts))
        outputs = make(len(rows), fitted.model.weights.size)
        if not fitted.model.fill(fitted.params, rows, outputs, settings.jobs(self.n_jobs)):
            impossible = ~np.isfinite(fitted.model.log_joint(fitted.params, rows).max(axis=1))
            if impossible.any():
                raise InputError(f"Every component gives {table.place(int(impossible.argmax()))} a density of zero.")
        return outputs if sequenced is None else Outputs(*(sequenced.restored(o) if len(o) else o for o in outputs))

    def _components(self, X: Any, table: Table, groups: Any) -> Array:
        return self._evaluate(X, table, groups, lambda n, _: Outputs(best=np.empty(n, np.int64))).best

    def _posterior(self, X: Any, table: Table, groups: Any) -> Array:
        return self._evaluate(X, table, groups, lambda n, k: Outputs(probabilities=np.empty((n, k)))).probabilities

    def _log_densities(self, X: Any, table: Table, groups: Any) -> Array:
        return self._evaluate(X, table, groups, lambda n, _: Outputs(log_density=np.empty(n))).log_density

    def _mean_log_density(self, X: Any, sample_weight: Any, groups: Any) -> float:
        if is_elsewhere(X):
            problem = self._new_problem(X, sample_weight=sample_weight, groups=groups)[0]
            return self._log_likelihood(problem) / problem.n
        table = self._table(X)
        if np.ndim(sample_weight) == 1 and (sequenced := self._grouped_again(X, table, groups)):
            sample_weight = sequenced.restored(sequenced.weights(sample_weight))
        return float(np.average(self._log_densities(X, table, groups), weights=read_weights(sample_weight, table)))

    def _drawn_for(self, X: Any, groups: Any, random_state: Any) -> Rows:
        """For the covariates and groups of X, in its order."""
        fitted = self._fitted
        table, like = self._unobserved(X)
        if (sequenced := self._grouped_again(X, table, groups)) is not None:
            like = replace(
                like if sequenced.order is None else like[sequenced.order], sequence_starts=sequenced.sequence_starts
            )
        drawn = fitted.model.sample(fitted.params, len(like), self._generator(random_state), like)
        return drawn if sequenced is None or sequenced.order is None else drawn[sequenced.order.argsort()]

    @property
    def weights_(self) -> Array:
        """Under a gate: each component's share of the rows of the fit."""
        fitted = self._fitted
        return np.array(fitted.params.get("weights", fitted.shares)[: fitted.model.n_components])

    def _profile_heading(self) -> list[tuple[str, Array]]:
        return [("weight", self.weights_)]

    def _entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        names = list(map(str, self._component_names()))
        gate = self._fitted.model.gate
        if gate is not None and name in gate.parameters:
            return gate.entry_label(index, names)
        return [*names, "noise"][index[0]] if name == "weights" else super()._entry_label(name, index)

    def _describe(self) -> dict[str, Any]:
        return super()._describe() | {"shares": self._fitted.shares}

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> FittedComponents:
        fitted: Any = super()._restore(saved, own)
        if fitted.model.gate is not None:
            fitted.shares = np.array(saved["shares"], float).reshape(self._k)
        return fitted
