"""What is particular to a mixture's fit: repeated rows, stray rows, and the noise's weight."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.repeats import counted
from emkit.data.rows import Rows
from emkit.data.table import Table
from emkit.engine.loop import Result
from emkit.engine.problem import Problem
from emkit.errors import InputError
from emkit.estimators.component_fitting import FittedComponents
from emkit.inference.verdict import Diagnosis, not_identified
from emkit.models.mixture.latent_classes import table_freedom
from emkit.models.mixture.model import Mixture
from emkit.models.mixture.strays import find_stray
from emkit.parameters.space import as_numbers


@dataclass(kw_only=True)
class FittedMixture(FittedComponents):
    model: Mixture
    shares: Array | None = None
    """Under a gate: each component's share of the rows."""

    def run(self, *arguments: Any) -> None:
        super().run(*arguments)
        if self.model.gate is not None and self.record is not None:
            counts = self.record.attached().state.stats.counts
            self.shares = counts / counts.sum()

    def require_suitable(self, rows: Rows, table: Table) -> None:
        super().require_suitable(rows, table)
        if rows.sequence_starts is None:
            return
        heads = np.flatnonzero(rows.sequence_starts)[which := np.cumsum(rows.sequence_starts) - 1]
        if rows.labels is not None:
            known = np.maximum.reduceat(rows.labels, np.flatnonzero(rows.sequence_starts))[which]
            if (differs := (rows.labels >= 0) & (rows.labels != known)).any():
                raise InputError(
                    f"A group has one component, but its labels differ at {table.place(differs.argmax())}."
                )
        if (gate := self.model.gate) is not None:
            inputs = gate.predictors.of(rows)
            if (changes := np.abs(inputs - inputs[heads]) > 1e-9 * (1 + np.abs(inputs))).any():
                row, j = np.argwhere(changes)[0]
                raise InputError(
                    f"The gate chooses once for each group, but its predictor {gate.predictors.names[j]!r} "
                    f"changes within one, at {table.place(row)}."
                )

    def problem(self, rows: Rows, whole: Any = None) -> Problem:
        return super().problem(rows if self.model.family.continuous else counted(rows), whole)

    def _finding(self, problem: Problem, result: Result, table: Table) -> Diagnosis | None:
        finding = super()._finding(problem, result, table)
        freedom = table_freedom(self.model)
        size = problem.space.size
        if self.model.variational or (finding is not None and finding.verdict != "degenerate"):
            return finding
        if (
            finding is None
            and freedom is not None
            and size > freedom
            and not self.model.family.has_prior
            and problem.data.labels is None
        ):
            return not_identified(
                f"The model has {size} parameters, but a table of these columns has {freedom:.0f} degrees of freedom."
            )
        if (
            not (self.model.family.continuous and self.model.independent)
            or problem.full_data
            or (stray := find_stray(self.model, result.state, problem.data)) is None
        ):
            return finding
        self.stray = True
        row = table.place(stray.row)
        advice = (
            "Check that row. If it is an outlier, remove it, "
            f"or use {'noise=True or ' * (not self.layout.design)}the t family."
        )
        if not stray.alone:
            return Diagnosis("degenerate", f"The spread of component {stray.component} is set by {row} alone.", advice)
        reason = f"Component {stray.component} holds {row} and nothing else."
        return Diagnosis("boundary" if finding is None else "degenerate", reason, advice)


def split_noise(values: Params, noisy: bool) -> Params:
    """Users see the weight of the noise apart from those of the components."""
    if "weights" not in values:
        return values
    weights = values["weights"].copy()
    return values | ({"weights": weights[:-1], "noise_weight": weights[-1]} if noisy else {"weights": weights})


def join_noise(given: Mapping[str, Any], k: int, noisy: bool, setting: str) -> dict[str, Any]:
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
