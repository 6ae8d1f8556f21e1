"""A family made of others, to each of which it hands some of its parameters, components and cells."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.families import abilities
from emkit.families.abilities import Collapse, RowCounts
from emkit.families.defaults import Profile
from emkit.families.expansions.base import Expansion, Seen, Sum
from emkit.families.family import Family, widened
from emkit.parameters import Constraint, Escape, Metric
from emkit.protocols import supports


class Composite(Family):
    """Its statistics are a tuple with those of each part. A subclass may add parameters of its own."""

    parts: list[Family]

    @abstractmethod
    def make_parts(self) -> list[Family]:
        """Make the families that this one is built from.

        Returns
        -------
        list of Family
            Each bound to its own components and columns.
        """

    def outer_name(self, part: int, name: str) -> str:
        """Name a part's parameter. It keeps its name, unless another part has one of the same.

        Parameters
        ----------
        part : int
            The position of a part.
        name : str
            The name of a parameter.

        Returns
        -------
        str
            Its name in this family.
        """
        rivals = [i for i, other in enumerate(self.parts) if name in other.parameters]
        namesakes = [i for i in rivals if self.parts[i].name == self.parts[part].name]
        number = f"_{namesakes.index(part) + 1}" if len(namesakes) > 1 else ""
        return name if len(rivals) == 1 else f"{self.parts[part].name}{number}.{name}"

    def components_of(self, part: int) -> Array:
        """Say which of this family's components a part's belong to.

        Parameters
        ----------
        part : int
            The position of a part.

        Returns
        -------
        ndarray of int
            One for each component of the part.
        """
        return np.arange(self.n_components)

    def rows_for(self, part: int, rows: Rows) -> Rows:
        """Give the rows as a part sees them.

        Parameters
        ----------
        part : int
            The position of a part.
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        Rows
            By default, the same.
        """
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
        """Pick out what belongs to a part.

        Parameters
        ----------
        part : int
            The position of a part.
        outer : dict
            Values under this family's names.

        Returns
        -------
        dict
            Under the part's own names.
        """
        return {name: outer[outer_name] for name, outer_name in self._names[part].items()}

    def joined(self, inner: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Undo `inner`, for all the parts.

        Parameters
        ----------
        inner : sequence of dict
            Values for each part, under its own names.

        Returns
        -------
        dict
            Under this family's names.
        """
        return {self._names[i][name]: value for i, own in enumerate(inner) for name, value in own.items()}

    def each(self, params: Params) -> Iterator[tuple[int, Family, Params]]:
        """Go through the parts.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Yields
        ------
        tuple
            A part's position, the part, and its parameters.
        """
        return ((i, part, self.inner(i, params)) for i, part in enumerate(self.parts))

    def each_with[Ability](
        self, ability: Callable[..., Ability], params: Params
    ) -> Iterator[tuple[int, Ability, Params]]:
        """Go through the parts that have an ability.

        Parameters
        ----------
        ability : protocol
            From `emkit.families.abilities`.
        params : dict
            The parameters, by name.

        Yields
        ------
        tuple
            A part's position, the part, and its parameters.
        """
        return ((i, part, self.inner(i, params)) for i, part in enumerate(self.parts) if supports(part, ability))

    def renamed(self, by_part: Mapping[int, Params]) -> Params:
        """Undo `inner`, for some of the parts.

        Parameters
        ----------
        by_part : dict
            By a part's position, values under its own names.

        Returns
        -------
        dict
            Under this family's names.
        """
        return self.joined([by_part.get(i, {}) for i in range(len(self.parts))])

    def holding(self, constraints: Mapping[str, Constraint]) -> Self:
        family = super().holding(constraints)
        family.parts = [part.holding(self.inner(i, constraints)) for i, part in enumerate(self.parts)]
        return family

    def _stacked_with_parts(self, n_runs: int) -> Self | None:
        """For a subclass whose parts all have its own components."""
        parts = [part.stacked(n_runs) if supports(part, abilities.Stacking) else None for part in self.parts]
        family = widened(self, n_runs) if all(parts) else None
        if family is not None:
            family.parts = [part for part in parts if part]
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

    def _expansion_of(self, part: int, params: Params) -> Expansion | None:
        family = self.parts[part]
        inner = family.expansion(self.inner(part, params)) if supports(family, abilities.SecondOrder) else None
        return inner and Seen(inner, self._names[part], partial(self.rows_for, part))

    def _sum_of_parts(self, params: Params) -> Expansion | None:
        parts = [found for i in range(len(self.parts)) if (found := self._expansion_of(i, params))]
        components = [self.components_of(i) for i in range(len(self.parts))]
        return Sum(parts, components, self.n_components) if len(parts) == len(self.parts) else None

    def log_prior(self, params: Params) -> float:
        return sum(part.log_prior(own) for _, part, own in self.each(params))

    def prior_gradient(self, params: Params) -> Params:
        of_parts = [part.prior_gradient(own) for _, part, own in self.each(params)]
        return super().prior_gradient(params) | self.joined(of_parts)

    def interior(self, params: Params) -> Params:
        return params | self.joined([part.interior(own) for _, part, own in self.each(params)])

    def released(self, params: Params, stats: Any) -> Params | None:
        """Look for a part that is stuck on a boundary although the score points away from it.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        stats : object
            The expected statistics, from the E-step.

        Returns
        -------
        dict or None
            A start that is off the boundary, or None if no part is stuck.
        """
        parts = self.each_with(abilities.StickyBoundary, params)
        moved = self.renamed({i: part.released(own, stats[i]) or {} for i, part, own in parts})
        return params | moved if moved else None

    def shorten(self, previous: Params, params: Params) -> Params:
        """Halve the parts' Newton steps, after they have overshot.

        Parameters
        ----------
        previous : dict
            The parameters before the step.
        params : dict
            The parameters, by name.

        Returns
        -------
        dict
            The parameters, with those steps half as long.
        """
        parts = self.each_with(abilities.NewtonSteps, params)
        return params | self.renamed({i: part.shorten(self.inner(i, previous), own) for i, part, own in parts})

    def step_metric(self, params: Params, importance: Array) -> Metric:
        metrics = [part.step_metric(own, importance[self.components_of(i)]) for i, part, own in self.each(params)]
        return self.joined(metrics)

    def features(self, rows: Rows) -> Array:
        return np.column_stack([part.features(self.rows_for(i, rows)) for i, part in enumerate(self.parts)])

    def feature_steps(self) -> Array | None:
        steps = [own for part in self.parts if (own := part.feature_steps()) is not None]
        return np.concatenate(steps) if len(steps) == len(self.parts) else None

    def hides_more(self, rows: Rows) -> bool:
        return any(part.hides_more(self.rows_for(i, rows)) for i, part in enumerate(self.parts))

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        """Look for a component whose density grows without bound.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        stats : object
            The expected statistics, from the E-step.
        counts : ndarray
            The weighted number of rows in each component.
        count_rows : function
            Gives the number of rows in each component, without their sampling weights.

        Returns
        -------
        tuple or None
            The first such component and what is wrong with it, or None.
        """
        for i, part, own in self.each_with(abilities.Degeneracy, params):
            at = self.components_of(i)
            if found := part.collapse(own, stats[i], counts[at], lambda at=at: count_rows()[at]):  # type: ignore[misc]
                return int(at[found[0]]), found[1]
        return None

    def gain_from_ties(self, params: Params, stats: Any, counts: Array) -> float:
        parts = self.each_with(abilities.Ties, params)
        return sum(part.gain_from_ties(own, stats[i], counts[self.components_of(i)]) for i, part, own in parts)

    def on_floor(self, params: Params) -> Params:
        return self.renamed({i: part.on_floor(own) for i, part, own in self.each_with(abilities.MovingFloor, params)})

    def escapes(self, params: Params, stats: Any) -> Iterator[Escape]:
        """Look for directions in which a part's coefficients may be diverging.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        stats : object
            The expected statistics, from the E-step.

        Yields
        ------
        Escape
            A parameter, and a direction in it to be tested.
        """
        for i, part, own in self.each_with(abilities.Separation, params):
            yield from (way._replace(name=self._names[i][way.name]) for way in part.escapes(own, stats[i]))

    def reported(self, params: Params, reference: Params | None = None) -> Params:
        """Of the parameters that give the same density, choose those to show.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        reference : dict, optional
            A fit to resemble, where there is a tie.

        Returns
        -------
        dict
            As each part chooses.
        """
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
