"""A fitted mixture as users see it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.estimator import Plot
from emkit.models.components.view import ComponentView
from emkit.models.mixture.findings import modes
from emkit.presentation.lines import Line, estimated
from emkit.presentation.text import joined
from emkit.wording import counted
lazy from emkit.models.survival import plots

_SURVIVAL = "Kaplan-Meier curves, with a tick at each censored time, under the model's for the same subjects."
_MOST_SUMMARISED = 100  # Components. The clusters of more take seconds, and so wait to be asked for.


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

    def shares(self) -> Array:
        return self.weights()

    def units(self) -> str:
        """What the components divide, with their number if that is known."""
        noun = "row"
        if self.encoding.grouped:
            noun = f"{self.encoding.group!r} group" if self.encoding.group else "group"
        return counted(round(self.result.n_of_bic), noun) if self._is_counted() else f"{noun}s"

    def _is_counted(self) -> bool:
        return bool(self.result.n) and self.result.weight_type == "frequency"

    def found(self) -> list[str]:
        shares = self.weights()
        if len(shares) == 1:
            told = [] if self.encoding.design else [f"The fit has the {self.units()} in one group."]
        else:
            told = [f"The fit divides the {self.units()} into {self.division()}."]
        return [*told, f"Noise takes {1 - shares.sum():.1%} of them."] if self.model.noisy else told

    def division(self) -> str:
        return counted(self.model.n_components, "component")

    def lines_of_components(self) -> list[Line]:
        shares = self.weights()
        sizes = [Line("", "expected size", shares * self.result.n_of_bic, "count")] if self._is_counted() else []
        return [Line("", "share", shares, "share"), *sizes]

    def lines_of_columns(self) -> list[Line]:
        return [*super().lines_of_columns(), *self._lines_of_gate()]

    def _lines_of_gate(self) -> Iterator[Line]:
        """In a tree, the coefficients are for branches and not for components."""
        gate = self.model.gate
        if gate is None or len(gate.branching) > 1:
            return
        (name,) = gate.parameters
        errors = self.result.inference.errors
        for j, term in enumerate(gate.predictors.names):
            own = errors.values[name][:, j] if errors else None
            told = f"likelier with higher {term}", f"likelier with lower {term}"
            line = estimated("log-odds of belonging", term, self.params[name][:, j], own, *told)
            yield line._replace(contrast=None) if term == "Intercept" else line

    def assigned(self, rows: Any, at: Array) -> Array:
        """The components of some of the rows, with -1 for noise."""
        model = self.model
        joint = model.log_joint(self.params, rows[at]) if model.independent else model.log_joint(self.params, rows)[at]
        return np.where((best := joint.argmax(axis=1)) < model.n_components, best, -1)

    def plots(self, columns: Any) -> dict[str, Plot]:
        return super().plots(columns) | self.survival_plot()

    def survival_plot(self) -> dict[str, Plot]:
        """For any model of one column that could be of times."""
        family = self.model.family
        if (
            len(family.columns) > 1
            or not family.family_of(0).censorable
            or self.model.variational
            or self.encoding.schema.limits
        ):
            return {}
        return {"survival": Plot(lambda request: plots.survival(request), _SURVIVAL, needs_data=True)}

    def drawn(self, rows: Rows | None) -> dict[str, Any]:
        limits = self.encoding.schema.limits
        return {
            "weights": np.exp(self.model.log_weights(self.params)) if limits else self.weights(),
            "assign": lambda at: self.assigned(rows, at),
            "limits": limits,
            "noise": self.encoding.noise and (float(self.params["weights"][-1]), *self.encoding.noise),
        }


class ClusteredView(MixtureView):
    """A mixture of rows, whose components may together form fewer clusters."""

    @cached_property
    def clusters(self) -> Array:
        """They follow from the parameters and the number of rows, so every saved model has them."""
        if self.encoding.grouped:  # A group's rows together tell components apart that overlap in a single row.
            return np.arange(self.model.n_components)
        n = self.fitted.result and self.fitted.result.n
        return modes.clusters(self.model.family, self.params, self.weights(), n or np.inf)

    def facts(self) -> Iterator[tuple[str, str]]:
        yield from super().facts()
        if 1 < self.model.n_components <= _MOST_SUMMARISED:
            yield "Clusters", str(self.clusters.max() + 1)

    def _has_joined_components(self) -> bool:
        return self.model.n_components <= _MOST_SUMMARISED and len(set(self.clusters)) < len(self.clusters)

    def division(self) -> str:
        if self.model.n_components > _MOST_SUMMARISED:
            return super().division()
        clusters = counted(int(self.clusters.max()) + 1, "cluster")
        members = [np.flatnonzero(self.clusters == cluster) for cluster in np.unique(self.clusters)]
        names = list(map(str, self.component_names()))
        sets = [joined([names[c] for c in own]) for own in members if len(own) > 1]
        return f"{clusters}. Components that form one mode are one cluster: {'; '.join(sets)}" if sets else clusters

    def lines_of_components(self) -> list[Line]:
        clusters = [Line("", "cluster", self.clusters, "count")] if self._has_joined_components() else []
        return [*clusters, *super().lines_of_components()]

    def details(self) -> dict[str, Any]:
        return super().details() | {"n_clusters": self.clusters.max() + 1, "clusters": self.clusters}

    def prediction_columns(self, table: Any, groups: Array | None) -> dict[str, Array]:
        columns = super().prediction_columns(table, groups)
        return columns | {"cluster": relabelled(columns[self.noun], self.clusters)}


def relabelled(components: Any, clusters: Array) -> Any:
    """By arithmetic alone, as the labels may be lazy or on a device. Noise stays -1."""
    shifts = enumerate((clusters - np.arange(len(clusters))).tolist())
    return sum(((components == component) * shift for component, shift in shifts if shift), components)
