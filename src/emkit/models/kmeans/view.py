"""A fitted k-means as users see it."""

from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import Column
from emkit.estimator import Plot, Request, View, positions
lazy from emkit.models.components import plots
lazy from emkit.presentation.plots.components import Components


class CentresView(View):
    def title(self) -> str:
        return f"k-means: {self.model.n_components} clusters, inertia {self.estimator.inertia_:.8g}"

    def _keys(self) -> list[Any]:
        return list(self.encoding.names or range(self.encoding.n_features))

    def entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        return f"{index[0]}, {self.encoding.names[index[1]] if self.encoding.names else index[1]}"

    def details(self) -> dict[str, Any]:
        return {"inertia": self.estimator.inertia_}

    def prediction_columns(self, table: Any, groups: Array | None) -> dict[str, Array]:
        return {"component": self.estimator.predict(table)}

    def plots(self, columns: Any) -> dict[str, Plot]:
        return plots.plots(plots.for_points(len(positions(self._keys(), columns))), self._components)

    def _components(self, request: Request, needs_data: bool) -> Any:
        k = self.model.n_components
        observed = request.observed()
        rows = observed and self.fitted.rows(observed.table, observed.rows)
        labels: Any = rows and self.model.nearest(self.params, rows)
        sizes = np.ones(k) if rows is None else np.bincount(labels, rows.weights, k)
        columns = list(map(Column, self._keys()))
        return Components(columns, self.params, sizes / sizes.sum(), range(k), rows, lambda at: labels[at])
