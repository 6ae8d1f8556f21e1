"""A model with components, as the pictures of it need it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Column, Rows
from emkit.families import Family
from emkit.families.gaussian.moments import matrices
from emkit.families.lognormal import Lognormal
from emkit.presentation.plots.canvas import MOST_IN_LEGEND, Key, label

_MOST_POINTS = 2000


@dataclass
class Components:
    columns: Sequence[Column]
    params: Params
    weights: Array
    """What each density is multiplied by."""

    names: Sequence[object]
    rows: Rows | None
    assign: Callable[[Array], Array]
    """From the positions of some rows to their components."""

    family: Family | None = None
    """None for k-means, which has centres and no densities."""

    time_labels: Callable[[Array], tuple[Array, list[str], str]] | None = None
    """For rows that have times: from some steps to those near them that have one, their labels, and the times' name."""

    noun: str = "component"
    limits: tuple[float, float] | None = None
    noise: tuple[float, Array, Array] | None = None
    """Its weight, and the corners of its box."""

    @property
    def shown(self) -> list[int]:
        """All but those that have emptied out."""
        return np.flatnonzero(self.weights > 2e-3 * self.weights.max()).tolist()

    def on_natural_scale(self) -> Components:
        """Lognormal components are seen best as the Gaussians of the logarithms."""
        if not isinstance(family := self.family, Lognormal) or self.limits or self.noise:
            return self
        gaussian = family.parts[0]
        rows = self.rows and family.rows_for(0, self.rows)
        columns = [replace(column, name=f"log({column.name})", step=0.0) for column in gaussian.columns]
        return replace(self, columns=columns, params=family.inner(0, self.params), rows=rows, family=gaussian)

    def caption(self, component: int) -> str:
        name = self.names[component]
        share = self.weights[component] / (self.weights.sum() + (self.noise[0] if self.noise else 0))
        return f"{label(name) if isinstance(name, str) else f'{self.noun} {name}'} ({share:.0%})"

    def keys(self, handles: Iterable[Any]) -> list[Key]:
        """Entries for a legend, from what was drawn for each component that is shown."""
        return list(zip(handles, map(self.caption, self.shown), strict=True))[:MOST_IN_LEGEND]

    @cached_property
    def points(self) -> tuple[Array, Array]:
        """Some exact rows from all over the data, and their components."""
        if self.rows is None:
            return np.empty((0, len(self.columns))), np.empty(0, int)
        at = self.rows.spaced_at(_MOST_POINTS)
        return self.rows[at].exact().numbers, self.assign(at)

    def marginals(self, j: int, values: Array) -> Array:
        """Components x values: the weighted densities of one column, with the others taken as missing."""
        assert self.family is not None
        cells = np.full((len(values), len(self.columns)), np.nan)
        cells[:, j] = values
        if self.family.restricted:
            cells[self.family.outside_support(Rows(cells, gaps=True))[:, j], j] = np.nan
        lower, upper = self.limits or (-np.inf, np.inf)
        densities = np.exp(self.family.log_density(self.params, Rows(cells, gaps=True)))
        return self.weights[:, None] * densities * ((cells[:, j] >= lower) & (cells[:, j] <= upper))

    def span(self, j: int) -> tuple[float, float]:
        """The range worth showing of a column: that of the data or of draws, short of wild values."""
        if self.rows is not None:
            rows = self.rows.spaced(100_000)
            values = rows.numbers[:, j] if rows.upper is None else np.r_[rows.numbers[:, j], rows.upper[:, j]]
        elif self.family is not None:
            counts = np.ceil(4000 * self.weights / self.weights.sum()).astype(int)
            values = self.family.sample(self.params, counts, np.random.default_rng(0))[:, j]
        else:
            values = self.params["means"][:, j]
        values = values[np.isfinite(values)]
        least, low, high, most = np.quantile(values, [0, 0.005, 0.995, 1]) if len(values) else np.zeros(4)
        margin = (high - low) / 3
        low, high = np.clip([low - margin, high + margin], least, most)
        return (float(low), float(high)) if high > low else (float(low) - 1, float(high) + 1)

    def covariances(self, pair: list[int]) -> Array | None:
        """Of two columns, if the components are elliptical."""
        params = self.params
        if params.get("means", np.empty((0, 0))).shape[1] != len(self.columns):
            return None
        if "loadings" in params:
            own = params["loadings"][:, pair]
            return own @ own.mT + matrices(params["noise_variances"][:, pair])
        whole = params.get("covariances", params.get("scale_matrices"))
        return None if whole is None else whole[:, pair][:, :, pair] if whole.ndim == 3 else matrices(whole[:, pair])
