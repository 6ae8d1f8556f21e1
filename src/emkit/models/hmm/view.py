"""A fitted hidden Markov model as users see it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.estimator import Plot, numbered
from emkit.models.components.view import ComponentView
from emkit.wording import counted
lazy from emkit.models.components.plots import plots


class ChainView(ComponentView):
    noun = "state"

    def title(self) -> str:
        return f"Hidden Markov model: {counted(self.model.n_components, 'state')}; {self.family_names()}"

    def public(self, params: Params) -> Params:
        return {"initial": self.model.chain(params).initial.copy()} | super().public(params)

    def shaped(self, values: Params) -> Params:
        return {"initial": np.full(self.model.n_components, np.nan)} | super().shaped(values)

    def entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        if name in ("initial", "transition"):
            return " to ".join(str(self.component_names()[i]) for i in index)
        return super().entry_label(name, index)

    def profile_heading(self) -> list[tuple[str, Array]]:
        estimator = self.estimator
        return [("long-run share", estimator.stationary_distribution_), ("expected stay", estimator.expected_stays_)]

    def predictions(self, table: Any, given: Mapping[str, Any]) -> dict[str, Array]:
        marks = {role: given.get(role) for role in ("groups", "time")}
        probabilities = numbered("probability", self.estimator.predict_proba(table, **marks))
        return {self.noun: self.estimator.predict(table, **marks)} | probabilities

    def plots(self, columns: Any) -> dict[str, Plot]:
        return plots(["states"]) | ({} if self.encoding.design else super().plots(columns))

    def drawn(self, rows: Rows | None) -> dict[str, Any]:
        if rows is None:
            return {"weights": self.estimator.stationary_distribution_, "assign": np.asarray}
        path = self.model.recursions(self.params, rows).path()
        return {"weights": np.bincount(path, minlength=self.model.n_components) / len(path), "assign": path.__getitem__}
