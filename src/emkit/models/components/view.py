"""Fits with components of some family, as users see them."""

from typing import Any

lazy import pandas as pd

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.encoding import FamilyEncoding
from emkit.estimator import Plot, View, numbered
from emkit.families.gaussian.moments import matrices
from emkit.models.gaussian.shapes import on_diagonal
from emkit.presentation.text import profile_text
lazy from emkit.models.components import plots

MATRICES = ("covariances", "scale_matrices")


class ComponentView(View):
    encoding: FamilyEncoding
    noun = "component"

    def component_names(self) -> list[Any]:
        names = self.encoding.label_names or []
        return [names[c] if c < len(names) else c for c in range(self.model.n_components)]

    def families(self) -> dict[str | int, str]:
        """The name of each column's family."""
        family = self.model.family
        kinds = (family.family_of(j).kinds for j in range(len(family.columns)))
        return {c.name: " + ".join(kind.name for kind in own) for c, own in zip(family.columns, kinds, strict=True)}

    def family_names(self) -> str:
        return ", ".join(dict.fromkeys(self.families().values()))

    def columns_by_parameter(self) -> dict[str, list[str | int]]:
        return {name: self.model.family.columns_of(name) for name in self.model.family.parameters}

    def public(self, params: Params) -> Params:
        return {name: (matrices(value) if name.endswith(MATRICES) else value).copy() for name, value in params.items()}

    def shaped(self, values: Params) -> Params:
        return {name: on_diagonal(own) if name.endswith(MATRICES) else own.copy() for name, own in values.items()}

    def entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        return self.model.family.entry_label(name, index, list(map(str, self.component_names())))

    def profile_heading(self) -> list[tuple[str, Array]]:
        """The first lines of the profile."""
        return []

    def profile(self) -> Any:
        order = {key: j for j, key in enumerate(self.encoding.names or range(self.encoding.n_features))}
        lines = [("", *line) for line in self.profile_heading()]
        lines += sorted(self.model.family.profile(self.params), key=lambda line: order.get(line[0], 0))
        index = pd.MultiIndex.from_tuples([line[:2] for line in lines], names=["column", ""])
        return pd.DataFrame([line[2] for line in lines], index, pd.Index(self.component_names(), name="component"))

    def overview(self) -> list[str]:
        """With categories, the estimates are too many to take in one by one."""
        return [profile_text(self.profile())] if self.encoding.levels() else []

    def details(self) -> dict[str, Any]:
        if "family" not in self.fitted.settings:
            return {}
        predictors = {"predictors": self.columns_by_parameter()} if self.encoding.design else {}
        structure = self.fitted.settings.get("covariance_type", "auto")
        return {"covariance_type": structure, **predictors, "family": self.families(), "levels": self.encoding.levels()}

    def role(self, column: str | int) -> str:
        if self.encoding.design and column in self.encoding.design.formulas.inputs:
            return "predictor"
        return self.families().get(column, "measurement") if "family" in self.fitted.settings else "measurement"

    def prediction_columns(self, table: Any, groups: Array | None) -> dict[str, Array]:
        best = self.estimator.predict(table, groups=groups)
        probabilities = self.estimator.predict_proba(table, groups=groups)
        return {self.noun: best} | numbered("probability", probabilities, [*range(self.model.n_components), "noise"])

    def plots(self, columns: Any) -> dict[str, Plot]:
        return plots.of_family(self.model.family, columns)

    def drawn(self, rows: Rows | None) -> dict[str, Any]:
        """For the plots' `Components`: their weights, how rows are assigned to them, and whatever else there is."""
        raise NotImplementedError
