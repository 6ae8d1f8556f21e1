"""Fits with components of some family, as users see them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.encoding import FamilyEncoding
from emkit.estimator import Plot, View, numbered
from emkit.families.gaussian.moments import matrices
from emkit.models.gaussian.shapes import on_diagonal
from emkit.presentation import lines, words
from emkit.presentation.groups import Groups
from emkit.presentation.lines import Line
from emkit.wording import counted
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

    def _profile_of(self, params: Params) -> list[tuple[Any, Any, Array]]:
        order = {key: j for j, key in enumerate(self.encoding.names or range(self.encoding.n_features))}
        return sorted(self.model.family.profile(params), key=lambda line: order.get(line[0], 0))

    def profile(self) -> Any:
        own = [*(("", *line) for line in self.profile_heading()), *self._profile_of(self.params)]
        index = pd.MultiIndex.from_tuples([line[:2] for line in own], names=["column", ""])
        return pd.DataFrame([line[2] for line in own], index, pd.Index(self.component_names(), name="component"))

    def shares(self) -> Array | None:
        """Of the rows, in each component."""
        return None

    def lines_of_components(self) -> list[Line]:
        """What is said of them as wholes, such as their sizes."""
        return [Line("", name, own, "share" if "share" in name else "number") for name, own in self.profile_heading()]

    def lines_of_columns(self) -> list[Line]:
        profile = self._profile_of(self.params)
        if not any(name.endswith("coefficients") for name in self.model.family.parameters):
            return list(lines.of_profile(profile, self.encoding.levels()))
        errors = self.result.inference.errors
        return list(lines.of_regression(profile, self._profile_of(errors.values) if errors else None))

    def groups(self) -> Groups | None:
        k = self.model.n_components
        if k == 1 and self.encoding.design:  # A single regression is best read in the table of estimates.
            return None
        crossed = self.crossed(lambda rows: self.drawn(rows)["assign"](np.arange(len(rows))), k)
        own = [*self.lines_of_components(), *self.lines_of_columns(), *crossed]
        return Groups(self.noun, self.component_names(), own, self.shares())

    def structure(self, changes: Mapping[str, Any]) -> str:
        """The covariances under these settings, in words and then by name."""
        known = self.fitted.settings | dict(changes)
        name = known["covariance_type"]
        if not isinstance(name, str) or name == "auto":
            return f"covariance_type={name}"
        n_columns = sum(kind in ("gaussian", "t", "lognormal") for kind in self.families().values())
        told = words.structure(name, int(np.prod(known["n_components"])), n_columns)
        return f"{told.replace('factors', counted(known.get('n_factors') or 1, 'factor'))} ({name})"

    def in_words(self, changes: Mapping[str, Any]) -> str:
        told = ("covariance_type", "n_factors", "noise") if "covariance_type" in changes else ("noise",)
        parts = [
            self.structure(changes) if "covariance_type" in changes else "",
            "noise" if changes.get("noise") else "",
            super().in_words({name: value for name, value in changes.items() if name not in told}),
        ]
        return ", ".join(filter(None, parts))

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
