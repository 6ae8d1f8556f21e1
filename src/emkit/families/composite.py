"""A family made of others, to each of which it hands some of its parameters, components and cells."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.families import abilities
from emkit.families.abilities import Collapse, Refit, RowCounts
from emkit.families.defaults import Profile
from emkit.families.family import Family
from emkit.parameters import Constraint, Escape, Metric
from emkit.protocols import Ability, supports


class Composite(Family):
    """Its statistics are a tuple with those of each part. A subclass may add parameters of its own."""

    parts: list[Family]

    @abstractmethod
    def make_parts(self) -> list[Family]:
        """Bound, each to its own components and columns."""

    def outer_name(self, part: int, name: str) -> str:
        """A parameter keeps its name, unless another part has one of the same."""
        rivals = [i for i, other in enumerate(self.parts) if name in other.parameters]
        namesakes = [i for i in rivals if self.parts[i].name == self.parts[part].name]
        number = f"_{namesakes.index(part) + 1}" if len(namesakes) > 1 else ""
        return name if len(rivals) == 1 else f"{self.parts[part].name}{number}.{name}"

    def components_of(self, part: int) -> Array:
        return np.arange(self.n_components)

    def rows_for(self, part: int, rows: Rows) -> Rows:
        return rows

    def constraints(self) -> dict[str, Constraint]:
        self.parts = parts = self.make_parts()
        self._names = [{name: self.outer_name(i, name) for name in part.parameters} for i, part in enumerate(parts)]
        self.takes_newton_steps = type(self).takes_newton_steps or any(part.takes_newton_steps for part in parts)
        self.rotates = any(part.rotates for part in parts)
        self.shares_units = len(parts) == 1 and parts[0].shares_units
        self.equivariance = tuple(m for m in parts[0].equivariance if all(m in part.equivariance for part in parts))
        return self.joined([part.parameters for part in parts])

    def inner(self, part: int, outer: Mapping[str, Any]) -> dict[str, Any]:
        return {name: outer[outer_name] for name, outer_name in self._names[part].items()}

    def joined(self, inner: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        return {self._names[i][name]: value for i, own in enumerate(inner) for name, value in own.items()}

    def each(self, params: Params) -> Iterator[tuple[int, Family, Params]]:
        return ((i, part, self.inner(i, params)) for i, part in enumerate(self.parts))

    def each_with(self, ability: Callable[..., Ability], params: Params) -> Iterator[tuple[int, Ability, Params]]:
        """As `each`, for the parts that have an ability."""
        return ((i, part, self.inner(i, params)) for i, part in enumerate(self.parts) if supports(part, ability))

    def renamed(self, by_part: Mapping[int, Params]) -> Params:
        """As `joined`, for some of the parts."""
        return self.joined([by_part.get(i, {}) for i in range(len(self.parts))])

    def holding(self, constraints: Mapping[str, Constraint]) -> Self:
        family = super().holding(constraints)
        family.parts = [part.holding(self.inner(i, constraints)) for i, part in enumerate(self.parts)]
        return family

    def require_enough(self, rows: Rows) -> None:
        if len(self.parts) == 1:
            self.parts[0].require_enough(self.rows_for(0, rows))

    @property
    def has_prior(self) -> bool:
        return any(part.has_prior for part in self.parts)

    @property
    def exact_m_step(self) -> bool:
        return all(part.exact_m_step for part in self.parts)

    @property
    def work_per_row(self) -> float:
        return sum(part.work_per_row + 100 * part.n_components for part in self.parts)

    def initial(self) -> Params:
        return self.joined([part.initial() for part in self.parts])

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Any:
        return tuple(
            part.statistics(own, self.rows_for(i, rows), responsibilities) for i, part, own in self.each(params)
        )

    def maximize(self, params: Params, stats: Any) -> Params:
        return self.joined([part.maximize(own, stats[i]) for i, part, own in self.each(params)])

    def gradient(self, params: Params, stats: Any) -> Params:
        return self.joined([part.gradient(own, stats[i]) for i, part, own in self.each(params)])

    def log_prior(self, params: Params) -> float:
        return sum(part.log_prior(own) for _, part, own in self.each(params))

    def prior_gradient(self, params: Params) -> Params:
        of_parts = [part.prior_gradient(own) for _, part, own in self.each(params)]
        return super().prior_gradient(params) | self.joined(of_parts)

    def interior(self, params: Params) -> Params:
        return params | self.joined([part.interior(own) for _, part, own in self.each(params)])

    def released(self, params: Params, stats: Any) -> Params | None:
        parts = self.each_with(abilities.StickyBoundary, params)
        moved = self.renamed({i: part.released(own, stats[i]) or {} for i, part, own in parts})
        return params | moved if moved else None

    def shorten(self, previous: Params, params: Params) -> Params:
        parts = self.each_with(abilities.NewtonSteps, params)
        return params | self.renamed({i: part.shorten(self.inner(i, previous), own) for i, part, own in parts})

    def step_metric(self, params: Params, importance: Array) -> Metric:
        metrics = [part.step_metric(own, importance[self.components_of(i)]) for i, part, own in self.each(params)]
        return self.joined(metrics)

    def features(self, rows: Rows) -> Array:
        return np.column_stack([part.features(self.rows_for(i, rows)) for i, part in enumerate(self.parts)])

    def hides_more(self, rows: Rows) -> bool:
        return any(part.hides_more(self.rows_for(i, rows)) for i, part in enumerate(self.parts))

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        for i, part, own in self.each_with(abilities.Degeneracy, params):
            at = self.components_of(i)
            if found := part.collapse(own, stats[i], counts[at], lambda at=at: count_rows()[at]):  # type: ignore[misc]
                return int(at[found[0]]), found[1]
        return None

    def escapes(self, params: Params, stats: Any) -> Iterator[Escape]:
        for i, part, own in self.each_with(abilities.Separation, params):
            yield from (way._replace(name=self._names[i][way.name]) for way in part.escapes(own, stats[i]))

    def influence(self, params: Params, row: Rows, component: int, counts: Array, without: Refit) -> bool:
        def in_part(i: int, part: abilities.Influence, own: Params) -> bool:
            at = self.components_of(i).tolist()
            return component in at and part.influence(
                own, self.rows_for(i, row), at.index(component), counts[at], lambda: self.inner(i, without())
            )

        return any(in_part(*each) for each in self.each_with(abilities.Influence, params))

    def reported(self, params: Params, reference: Params | None = None) -> Params:
        parts = self.each_with(abilities.Rotation, params)
        rotated = {i: part.reported(own, reference and self.inner(i, reference)) for i, part, own in parts}
        return params | self.renamed(rotated)

    def location(self, params: Params) -> Array:
        return np.column_stack([part.location(own) for _, part, own in self.each(params)])

    def _home(self, name: str) -> tuple[int, str] | None:
        """The part that a parameter belongs to, and its name there."""
        return {outer: (i, own) for i, names in enumerate(self._names) for own, outer in names.items()}.get(name)

    def entry_label(self, name: str, index: tuple[int, ...], components: Sequence[str]) -> str | None:
        if (home := self._home(name)) is None:
            return super().entry_label(name, index, components)
        return self.parts[home[0]].entry_label(home[1], index, [components[c] for c in self.components_of(home[0])])

    def columns_of(self, name: str) -> list[str | int]:
        home = self._home(name)
        return super().columns_of(name) if home is None else self.parts[home[0]].columns_of(home[1])

    def profile(self, params: Params) -> Profile:
        for i, part, own in self.each(params):
            for column, shown, values in part.profile(own):
                line = np.full(self.n_components, np.nan)
                line[self.components_of(i)] = values
                yield column, shown, line

    def measures(self) -> list[str]:
        return sorted({measure for part in self.parts for measure in part.measures()})
