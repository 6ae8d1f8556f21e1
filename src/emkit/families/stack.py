"""Unlike components side by side, such as an exponential background under a Gaussian peak."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.families.composite import Composite
from emkit.families.expansions.base import Expansion
from emkit.families.family import Family, imputer, with_cells_set
from emkit.families.univariate.family import IMPOSSIBLE


class Stack(Composite):
    """Each family has the components listed for it in `places`. A value needs to be in the support of only one."""

    name = "stack"

    def __init__(self, families: Sequence[Family], places: Sequence[Sequence[int]]) -> None:
        if len({(f.continuous, f.categorical) for f in families}) > 1:
            raise InputError(
                f"The components {[f.name for f in families]} are not of one kind: a density cannot be weighed against "
                "a probability. For extra zeros, use a family such as 'zero_inflated_gamma'."
            )
        self.families = families
        self.places = places
        self.continuous = families[0].continuous
        self.categorical = families[0].categorical
        self.censorable = all(family.censorable for family in families)
        self.name = " or ".join(family.name for family in families)
        self.support = " or ".join(dict.fromkeys(family.support for family in families))

    def adapted(self, rows: Rows, columns: Sequence[Column], n_components: int, prior: Any) -> Family:
        return Stack([family.adapted(rows, columns, n_components, prior) for family in self.families], self.places)

    def make_parts(self) -> list[Family]:
        return [family.bound(len(own), self.columns) for family, own in zip(self.families, self.places, strict=True)]

    @property
    def kinds(self) -> Sequence[Family]:
        return self.families

    def components_of(self, part: int) -> Array:
        return np.array(self.places[part])

    def _possible(self, part: int, rows: Rows) -> tuple[Array, Rows]:
        """Which rows the part could not have made, and the rows with their offending cells hidden from it."""

        def hidden(whole: Rows) -> tuple[Array, Rows]:
            outside = self.parts[part].outside_support(whole)
            if not outside.any():
                return np.empty(0, int), whole.with_cells(whole.values, whole.upper)
            return np.flatnonzero(outside.any(axis=1)), with_cells_set(whole, outside, np.nan, gaps=True)

        return rows.derived(("possible", part, self.parts[part].name), hidden)

    def rows_for(self, part: int, rows: Rows) -> Rows:
        return self._possible(part, rows)[1]

    def outside_support(self, rows: Rows) -> Array:
        outside = np.array([part.outside_support(rows) for part in self.parts])
        return np.asarray(outside.any(axis=0) & outside.any(axis=2, keepdims=True).all(axis=0))

    def log_density(self, params: Params, rows: Rows) -> Array:
        densities = np.empty((self.n_components, len(rows)))
        for i, part, own in self.each(params):
            impossible, cells = self._possible(i, rows)
            found = part.log_density(own, cells)
            found[:, impossible] = IMPOSSIBLE
            densities[self.components_of(i)] = found
        return densities

    def expansion(self, params: Params) -> Expansion | None:
        return self._sum_of_parts(params)

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Any:
        return tuple(
            part.statistics(own, self.rows_for(i, rows), responsibilities[self.components_of(i)])
            for i, part, own in self.each(params)
        )

    def features(self, rows: Rows) -> Array:
        return Family.features(self, rows) if self.continuous else self.parts[0].features(rows)

    def feature_steps(self) -> Array | None:
        return self.parts[0].feature_steps() if self.continuous else None

    def _owner(self, component: int) -> tuple[int, int]:
        return next((i, list(own).index(component)) for i, own in enumerate(self.places) if component in own)

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        components = np.repeat(np.arange(self.n_components), counts)
        values = np.empty((len(components), len(self.columns)))
        for i, part, own in self.each(params):
            at = np.flatnonzero(np.isin(components, self.places[i]))
            values[at] = part.sample(own, counts[self.components_of(i)], rng, None if like is None else like[at])
        return values

    def completed(self, params: Params, rows: Rows, component: int, rng: np.random.Generator | None) -> Array:
        i, position = self._owner(component)
        return imputer(self.parts[i]).completed(self.inner(i, params), rows, position, rng)

    def estimates(self, component: int) -> bool:
        i, position = self._owner(component)
        return self.parts[i].estimates(position)

    def location(self, params: Params) -> Array:
        locations = np.empty((self.n_components, 1))
        for i, part, own in self.each(params):
            locations[self.components_of(i)] = part.location(own)[:, :1]
        return locations

    def stable_order(self, params: Params) -> Array:
        order = np.arange(self.n_components)
        for i, part, own in self.each(params):
            order[self.components_of(i)] = self.components_of(i)[part.stable_order(own)]
        return order

    def permuted(self, params: Params, order: Array) -> Params | None:
        if any(set(order[list(own)].tolist()) != set(own) for own in self.places):
            return None
        orders = [np.searchsorted(own, order[list(own)]) for own in self.places]
        return self.joined([part.permuted(own, orders[i]) or own for i, part, own in self.each(params)])
