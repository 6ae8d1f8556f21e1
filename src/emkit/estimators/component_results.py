"""What the estimators with components of some family offer once fitted: criteria, and results by name."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from emkit.arrays import Array
from emkit.data.containers import as_table, like
from emkit.data.rows import Rows
from emkit.data.table import Table
from emkit.engine.loop import Result
from emkit.engine.problem import Problem
from emkit.errors import InferenceError, InputError
from emkit.estimators import elsewhere
from emkit.estimators.component_base import ComponentFitter
from emkit.estimators.component_files import describe, restore
from emkit.estimators.component_fitting import FittedComponents
from emkit.estimators.observations import Observations
from emkit.estimators.record import require_declared
from emkit.families.family import Family
from emkit.inference import criteria
from emkit.inference.analysis import Analysis
from emkit.inference.verdict import NO_LIKELIHOOD


class ComponentEstimator(ComponentFitter):
    @abstractmethod
    def _profile_heading(self) -> list[tuple[str, Array]]:
        """The first lines of the profile."""

    def _inputs(self, X: Any) -> Table:
        """The columns of X that the model conditions on."""
        layout = self._fitted.layout
        names = self._fitted.names
        totals = [names[source.trials_at] for source in layout.schema.sources if names and source.trials_at is not None]
        wanted = [*(layout.design.formulas.inputs if layout.design else ()), *totals]
        return as_table(X, list(dict.fromkeys(wanted)) or None, dates_allowed=not wanted)

    def _unobserved(self, X: Any) -> tuple[Table, Rows]:
        """Rows with the covariates and trials of X, and no values."""
        fitted = self._fitted
        table = self._inputs(X)
        return table, fitted.layout.unobserved(table, fitted.names)

    def attach(self, X: Any, sample_weight: Any = None, *, labels: Any = None, **sequences: Any) -> Self:
        """Give a loaded or unpickled model the data of its fit again, for the inference that needs them."""
        fitted = self._fitted
        record = self._record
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
        fitted = self._fitted
        observed = elsewhere.observe(self, X, given, again=True)
        return FittedComponents.problem(fitted, fitted.rows(observed.table, observed.rows), observed.whole), observed

    def _own_or_new(self, X: Any, sample_weight: Any, **sequences: Any) -> Problem:
        if X is None:
            self._record.require_likelihood()
            return self._record.attached().problem
        problem, observed = self._new_problem(X, sample_weight=sample_weight, **sequences)
        require_declared(observed.weight_type)
        return problem

    def _log_likelihood(self, problem: Problem) -> float:
        model = self._fitted.model
        params = self._fitted.params
        if problem.full_data and model.smooth:  # This pass has a version for devices.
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
