"""A fitted k-means as users see it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import Column
from emkit.estimator import Plot, Request, View, positions
from emkit.presentation.groups import Groups
from emkit.presentation.lines import Contrast, Line, column_name, located
from emkit.wording import counted
lazy from emkit.models.components import plots
lazy from emkit.presentation.plots.components import Components

_SPREAD_CELLS = 2_000_000


class CentresView(View):
    def title(self) -> str:
        return f"k-means: {counted(self.model.n_components, 'cluster')}"

    def found(self) -> list[str]:
        return ["Each row is in the cluster with the nearest centre, so the columns with the widest spread count most."]

    def facts(self) -> Iterator[tuple[str, str]]:
        yield from super().facts()
        yield "Inertia", f"{self.estimator.inertia_:.8g}"

    def groups(self) -> Groups:
        k = self.model.n_components
        counts = np.asarray(self.fitted.facts.get("counts", np.zeros(k)), float)
        shares = counts / counts.sum() if counts.any() else None
        sizes = [] if shares is None else [Line("", "share", shares, "share"), Line("", "size", counts, "count")]
        crossed = self.crossed(lambda rows: self.model.nearest(self.params, rows), k)
        return Groups("cluster", range(k), [*sizes, *self._lines_of_columns(), *crossed], shares)

    def _lines_of_columns(self) -> Iterator[Line]:
        centres = self.params["means"]
        names = list(map(column_name, self._keys()))
        if (spreads := self.spreads()) is None:
            unit = np.sqrt(self.estimator.inertia_ / (self.result.n or np.nan) / len(names)) / 2  # Half a typical sd.
            for name, own in zip(names, centres.T, strict=True):
                yield Line(name, "mean", own, contrast=Contrast(own, unit, name))
            return
        for name, own, deviations in zip(names, centres.T, spreads.T, strict=True):
            yield located(name, "mean", own, "sd", deviations)

    def spreads(self) -> Array | None:
        """Clusters x columns: the standard deviations in the data or a sample of them, or as they were saved."""
        centres = self.params["means"]
        observed = self.fitted.observed
        if observed is None or observed.rows.sparse is not None:
            return self.fitted.facts.get("spreads")
        rows = self.fitted.rows(observed.table, observed.rows).spaced(1 + _SPREAD_CELLS // centres.shape[1])
        labels = self.model.nearest(self.params, rows)
        weights = rows.weight_of_each
        sizes = np.bincount(labels, weights, len(centres))
        squares = [np.bincount(labels, weights * own**2, len(centres)) for own in (rows.numbers - centres[labels]).T]
        return np.sqrt(squares / np.where(sizes > 0, sizes, np.nan)).T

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
