"""A fitted factor analysis as users see it."""

from typing import Any

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.estimator import Plot, Request, numbered, positions
from emkit.models.components.view import ComponentView
from emkit.models.factors import shapes
from emkit.wording import counted
lazy from emkit.presentation.plots import tables


def _of_the_one(values: Params) -> Params:
    return {name: value[0].copy() for name, value in values.items() if name != "weights"}


class FactorView(ComponentView):
    def title(self) -> str:
        family = self.model.family
        kind = "Probabilistic PCA" if family.noise == "isotropic" else "Factor analysis"
        return f"{kind}: {counted(family.n_factors, 'factor')}, {family.rotation or 'principal'} axes"

    def public(self, params: Params) -> Params:
        return _of_the_one(shapes.public(params, self.encoding.redundancy))

    def shaped(self, values: Params) -> Params:
        return _of_the_one(shapes.shaped(values, self.encoding.redundancy))

    def entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        return None if name == "weights" else str(super().entry_label(name, index)).partition(", ")[2]

    def profile(self) -> Any:
        variances = self.model.family.variances(self.params)[0]
        names = [column.name for column in self.encoding.columns]
        table = pd.DataFrame(self.params["loadings"][0] / np.sqrt(variances)[:, None], names)
        return table.add_prefix("factor ").assign(uniqueness=self.params["noise_variances"][0] / variances)

    def prediction_columns(self, table: Any, groups: Array | None) -> dict[str, Array]:
        return numbered("factor", self.estimator.transform(table))

    def plots(self, columns: Any) -> dict[str, Plot]:
        loadings = Plot(self._draw_loadings, "The loadings, for columns that are scaled to a variance of 1.")
        return ({"loadings": loadings} if self.model.family.n_factors else {}) | super().plots(columns)

    def _draw_loadings(self, request: Request) -> None:
        profile = self.profile()
        chosen = profile.iloc[positions(list(profile.index), request.columns), :-1]
        tables.loadings(request.canvas, chosen.to_numpy(), chosen.index)

    def drawn(self, rows: Rows | None) -> dict[str, Any]:
        return {"weights": np.ones(1), "assign": np.zeros_like}
