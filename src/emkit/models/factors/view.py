"""A fitted factor analysis as users see it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.estimator import Plot, Request, numbered, positions
from emkit.inference.verdict import listing
from emkit.models.components.view import ComponentView
from emkit.models.factors import shapes
from emkit.presentation.groups import Groups
from emkit.presentation.lines import Line, column_name
from emkit.wording import counted
lazy from emkit.presentation.plots import tables

_SALIENT = 0.4  # A standardised loading that ties a column to a factor.


def _of_the_one(values: Params) -> Params:
    return {name: value[0].copy() for name, value in values.items() if name != "weights"}


def _marked_by(names: list[str], loadings: Array) -> str:
    salient = [j for j in np.argsort(-np.abs(loadings), kind="stable") if abs(loadings[j]) >= _SALIENT]
    told = [names[j] if loadings[j] > 0 else f"low {names[j]}" for j in salient]
    return listing(told, 5) or f"no loading reaches {_SALIENT}"


class FactorView(ComponentView):
    def title(self) -> str:
        family = self.model.family
        kind = "Probabilistic PCA" if family.noise == "isotropic" else "Factor analysis"
        return f"{kind}: {counted(family.n_factors, 'factor')}, {family.rotation or 'principal'} axes"

    def public(self, params: Params) -> Params:
        """Any but the fit's own, such as a step from them, are first rotated as those were."""
        params = params if params is self.params else self.model.family.reported(params, self.params)
        return _of_the_one(shapes.public(shapes.with_pattern(params), self.encoding.redundancy))

    def shaped(self, values: Params) -> Params:
        return _of_the_one(shapes.shaped(shapes.with_pattern(values), self.encoding.redundancy))

    def entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        return None if name == "weights" else str(super().entry_label(name, index)).partition(", ")[2]

    def labelled_entries(self, name: str) -> Iterator[tuple[str, tuple[int, ...]]]:
        for label, index in super().labelled_entries(name):
            yield label.replace("pattern", "loadings", 1) if name == "pattern" else label, index

    def _standardised(self) -> tuple[Array, Array]:
        """The loadings and the noise variances, for columns that are scaled to a variance of 1."""
        variances = self.model.family.variances(self.params)[0]
        loadings = shapes.with_pattern(self.params)["loadings"][0]
        return loadings / np.sqrt(variances)[:, None], self.params["noise_variances"][0] / variances

    def profile(self) -> Any:
        loadings, uniqueness = self._standardised()
        table = pd.DataFrame(loadings, [column.name for column in self.encoding.columns])
        return table.add_prefix("factor ").assign(uniqueness=uniqueness)

    def found(self) -> list[str]:
        uniqueness = self._standardised()[1]
        return [
            f"The factors account for {1 - uniqueness.mean():.0%} of the variance of the columns, each scaled to a "
            "variance of 1. A column's uniqueness is the share that they leave."
        ]

    def groups(self) -> Groups | None:
        loadings, uniqueness = self._standardised()
        d, q = loadings.shape
        names = [column_name(column.name) for column in self.encoding.columns]
        correlations = self.estimator.factor_correlations_
        shares = np.r_[np.sum(loadings @ correlations * loadings, axis=0) / d, uniqueness.mean()]
        lines = [Line("", "share of variance", shares, "share")]
        lines += [
            Line(name, "loading", own, scale=0.1) for name, own in zip(names, np.c_[loadings, uniqueness], strict=True)
        ]
        if self.model.family.is_oblique:
            lines += [
                Line("", f"correlation with {c}", np.r_[own, np.nan], scale=0.1) for c, own in enumerate(correlations)
            ]
        traits = [_marked_by(names, own) for own in loadings.T]
        return Groups("factor", [*range(q), "uniqueness"], lines, traits=[*traits, ""]) if q else None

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
