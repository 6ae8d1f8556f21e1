"""The course of a fit with components, from the start to the cheap checks."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Params
from emkit.data.containers import as_table
from emkit.data.formulas.design import with_response
from emkit.data.rows import Rows
from emkit.data.table import Table
from emkit.engine.loop import Result, Settings
from emkit.engine.problem import Problem
from emkit.engine.search import SearchBudget, search
from emkit.estimators import covariates
from emkit.estimators.estimator import Fitted
from emkit.estimators.observations import Observations
from emkit.estimators.record import Record
from emkit.estimators.specification import Layout
from emkit.families.nested import Nested
from emkit.inference.analysis import quick_finding
from emkit.inference.verdict import Diagnosis


@dataclass(kw_only=True)
class FittedComponents(Fitted):
    layout: Layout
    label_names: list[Any] | None = None
    left_out: dict[str | int, str] = field(default_factory=dict)
    """The columns that are not in the likelihood, each with the reason."""
    chosen: dict[str | int, str] = field(default_factory=dict)
    """The families that "auto" chose."""
    group: str | None = None
    """The column that marked the sequences or groups. New data that have it are split by it too."""

    named: bool = True
    """False if `names` were made up."""

    stray: bool = False
    """Whether one row has bent the fit to itself."""

    def rows(self, table: Table, annotated: Rows | None = None) -> Rows:
        table = as_table(table, self.names)
        if self.layout.design is not None:
            table = with_response(self.layout.design.formulas, replace(table, names=self.names))
        rows = self.layout.rows(table, annotated)
        self.require_suitable(rows, table)
        return rows

    def require_suitable(self, rows: Rows, table: Table) -> None:
        self.layout.require_support(self.model.family, rows, table)

    def problem(self, rows: Rows, whole: Any = None) -> Problem:
        return Problem(self.model, rows, self.model.space, whole and whole.bound(self))

    def run(
        self,
        rows: Rows,
        observed: Observations,
        given: Params,
        rules: Settings,
        budget: SearchBudget,
        rng: np.random.Generator,
    ) -> None:
        """Find the parameters, and keep the record."""
        model = self.model
        problem = self.problem(rows, observed.whole)
        result = self._search(problem, rules, budget, given, rng)
        if model.reported is not None and len(result.history) > 1:
            result = replace(result, state=problem.evaluate(model.reported(result.state.params, None)))
        if not given and rows.labels is None:
            order = model.stable_order(result.state.params)
            if (np.diff(order) != 1).any() and (ordered := model.permuted(result.state.params, order)):
                result = replace(result, state=problem.evaluate(ordered))
        self.params = result.state.params
        self.label_names = observed.label_names
        n_passes = problem.n_passes
        design = self.layout.design
        finding = self._finding(problem, result, observed.table)
        if design is not None and not self.settings.get("ridge") and (collinear := covariates.collinearity(design)):
            finding = finding if finding is not None and finding.rank < collinear.rank else collinear
        record = Record.of(problem, result, finding, n_passes)
        if not model.smooth:
            record.log_likelihood = problem.total(partial(model.log_likelihood, self.params))
        unit = observed.weight_unit
        record.weight_type = observed.weight_type
        record.log_likelihood, record.history, record.n = (
            unit * record.log_likelihood,
            unit * record.history,
            unit * problem.n,
        )
        record.notes = [
            f"Column {name!r} {why}, and is left out of the likelihood." for name, why in self.left_out.items()
        ]
        record.notes += [] if design is None else covariates.constant_predictors(design)
        # A computed response is made anew from the table as it came.
        table = (
            observed.table.of_columns(self.names) if self.names and self.layout.computed_response else observed.table
        )
        self.record = record
        record.observed = replace(observed, table=table)

    def _search(
        self, problem: Problem, rules: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
    ) -> Result:
        model = self.model
        if model.n_components == 1 and model.noise is None and not isinstance(model.family, Nested):
            budget = SearchBudget(n_init=1, method="random")
        return search(problem, rules, budget, given, rng)

    def _finding(self, problem: Problem, result: Result, table: Table) -> Diagnosis | None:
        boundary = self.model.family.on_boundary(result.state.params)
        advice = "It has no standard error. Fewer factors, or more columns for each, may avoid it."
        return quick_finding(problem, result) or (Diagnosis("boundary", boundary, advice) if boundary else None)
