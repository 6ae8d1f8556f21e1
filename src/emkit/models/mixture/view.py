"""A fitted mixture as users see it."""

from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.models.components.view import ComponentView
from emkit.wording import counted


class MixtureView(ComponentView):
    def size_in_words(self) -> str:
        components = counted(self.model.n_components, "component")
        return f"{components} and noise" if self.model.noisy else components

    def title(self) -> str:
        return f"Mixture: {self.size_in_words()}; {self.family_names()}"

    def weights(self) -> Array:
        return np.array(self.params.get("weights", self.fitted.facts.get("shares"))[: self.model.n_components])

    def with_noise_apart(self, values: Params) -> Params:
        if not self.model.noisy:
            return values
        return values | {"weights": values["weights"][:-1], "noise_weight": values["weights"][-1]}

    def public(self, params: Params) -> Params:
        return self.with_noise_apart(super().public(params))

    def shaped(self, values: Params) -> Params:
        return self.with_noise_apart(super().shaped(values))

    def entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        names = list(map(str, self.component_names()))
        gate = self.model.gate
        if gate is not None and name in gate.parameters:
            return gate.entry_label(index, names)
        return [*names, "noise"][index[0]] if name == "weights" else super().entry_label(name, index)

    def columns_by_parameter(self) -> dict[str, list[str | int]]:
        gate = self.model.gate
        gating = {name: list(gate.predictors.names) for name in gate.parameters} if gate else {}
        return gating | super().columns_by_parameter()

    def profile_heading(self) -> list[tuple[str, Array]]:
        return [("weight", self.weights())]

    def assigned(self, rows: Any, at: Array) -> Array:
        """The components of some of the rows, with -1 for noise."""
        model = self.model
        joint = model.log_joint(self.params, rows[at]) if model.independent else model.log_joint(self.params, rows)[at]
        return np.where((best := joint.argmax(axis=1)) < model.n_components, best, -1)

    def drawn(self, rows: Rows | None) -> dict[str, Any]:
        limits = self.encoding.schema.limits
        return {
            "weights": np.exp(self.model.log_weights(self.params)) if limits else self.weights(),
            "assign": lambda at: self.assigned(rows, at),
            "limits": limits,
            "noise": self.encoding.noise and (float(self.params["weights"][-1]), *self.encoding.noise),
        }
