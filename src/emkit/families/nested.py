"""A mixture as a family: each component is itself a mixture of a few, as for the states of an HMM."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, cast

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.families.abilities import Collapse, Degeneracy, RowCounts, Ties
from emkit.families.composite import Composite
from emkit.families.defaults import Profile
from emkit.families.expansions.base import Branching, Constants, Expansion, Sum
from emkit.families.family import Family, chosen
from emkit.parameters import Constraint, Simplex
from emkit.protocols import supports


class Nested(Composite):
    """The inner family has `n_mix` components for the first outer one, then as many for the second, and so on."""

    name = "nested"

    def __init__(self, family: Family, n_mix: int) -> None:
        self.family = family
        self.n_mix = n_mix
        self.continuous = family.continuous
        self.support = family.support

    def adapted(self, rows: Rows, columns: Sequence[Column], n_components: int, prior: Any) -> Family:
        return Nested(self.family.adapted(rows, columns, n_components * self.n_mix, prior), self.n_mix)

    def make_parts(self) -> list[Family]:
        return [self.family.bound(self.n_components * self.n_mix, self.columns)]

    def components_of(self, part: int) -> Array:
        return np.repeat(np.arange(self.n_components), self.n_mix)

    def constraints(self) -> dict[str, Constraint]:
        return {"weights_within": Simplex((self.n_components, self.n_mix))} | super().constraints()

    def family_of(self, column: int) -> Family:
        return self.parts[0].family_of(column)

    @property
    def restricted(self) -> bool:
        return self.family.restricted

    def outside_support(self, rows: Rows) -> Array:
        return self.parts[0].outside_support(rows)

    def initial(self) -> Params:
        return {"weights_within": np.full((self.n_components, self.n_mix), 1 / self.n_mix)} | super().initial()

    def _posterior(self, params: Params, rows: Rows) -> tuple[Array, Array]:
        """Each outer component's log-density, and how its rows are shared within it: components x n_mix x rows."""
        joint = self.parts[0].log_density(self.inner(0, params), rows).reshape(self.n_components, self.n_mix, -1)
        joint += np.log(params["weights_within"] + 1e-300)[:, :, None]
        top = joint.max(axis=1, keepdims=True)
        odds = np.exp(joint - top)
        total = odds.sum(axis=1, keepdims=True)
        return (top + np.log(total))[:, 0], odds / total

    def log_density(self, params: Params, rows: Rows) -> Array:
        return self._posterior(params, rows)[0]

    def _within(self, params: Params, rows: Rows, responsibilities: Array) -> Array:
        return (responsibilities[:, None] * self._posterior(params, rows)[1]).reshape(-1, len(rows))

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Any:
        inner = self._within(params, rows, responsibilities)
        return *super().statistics(params, rows, inner), inner.sum(axis=1).reshape(-1, self.n_mix)

    def maximize(self, params: Params, stats: Any) -> Params:
        within = cast(Simplex, self.parameters["weights_within"]).maximize(stats[1], params["weights_within"])
        return {"weights_within": within} | super().maximize(params, stats)

    def gradient(self, params: Params, stats: Any) -> Params:
        return {"weights_within": stats[1] / (params["weights_within"] + 1e-300)} | super().gradient(params, stats)

    def expansion(self, params: Params) -> Expansion | None:
        if (inner := self._expansion_of(0, params)) is None:
            return None
        weights = Constants(params["weights_within"], itemgetter("weights_within"))
        branches = np.arange(self.n_components * self.n_mix)
        joint = Sum([weights, inner], [branches, branches], len(branches))
        return Branching(joint, self.n_mix, lambda rows: self._posterior(params, rows)[1])

    def hides_more(self, rows: Rows) -> bool:
        return True

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        if not supports(self.parts[0], Degeneracy):
            return None
        inner = stats[1].ravel()
        outer = self.components_of(0)
        found = self.parts[0].collapse(
            self.inner(0, params), stats[0], inner, lambda: inner * (count_rows() / (counts + 1e-300))[outer]
        )
        return found and (int(outer[found[0]]), f"has a part that {found[1]}")

    def gain_from_ties(self, params: Params, stats: Any, counts: Array) -> float:
        parts = self.each_with(Ties, params)
        return sum(part.gain_from_ties(own, stats[0], stats[1].ravel()) for _, part, own in parts)

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        inner = rng.multinomial(counts, params["weights_within"]).ravel()
        # Within a component the rows must come in random order, since a model puts them in time as they come.
        order = np.lexsort([rng.random(counts.sum()), np.repeat(np.arange(len(counts)), counts)])
        return self.parts[0].sample(self.inner(0, params), inner, rng, like and like[np.argsort(order)])[order]

    def impute(self, params: Params, rows: Rows, responsibilities: Array, rng: np.random.Generator | None) -> Array:
        inner = self._within(params, rows, responsibilities)
        if rng is not None:
            inner = np.eye(len(inner))[chosen(inner, rng, axis=0)].T
        return self.parts[0].impute(self.inner(0, params), rows, inner, rng)

    def estimates(self, component: int) -> bool:
        return any(self.parts[0].estimates(component * self.n_mix + j) for j in range(self.n_mix))

    def location(self, params: Params) -> Array:
        inner = super().location(params).reshape(self.n_components, self.n_mix, -1)
        return np.einsum("cm,cma->ca", params["weights_within"], inner)

    def permuted(self, params: Params, order: Array) -> Params | None:
        of_parts = (order[:, None] * self.n_mix + np.arange(self.n_mix)).ravel()
        inner = self.parts[0].permuted(self.inner(0, params), of_parts)
        return inner and {"weights_within": params["weights_within"][order]} | self.joined([inner])

    def entry_label(self, name: str, index: tuple[int, ...], components: Sequence[str]) -> str | None:
        labels = [f"{component}.{j}" for component in components for j in range(self.n_mix)]
        if name == "weights_within":
            return labels[index[0] * self.n_mix + index[1]]
        return self.parts[0].entry_label(name, index, labels)

    def profile(self, params: Params) -> Profile:
        for column, shown, values in self.parts[0].profile(self.inner(0, params)):
            for j in range(self.n_mix):
                yield column, f"{shown} of part {j}", values[j :: self.n_mix]
