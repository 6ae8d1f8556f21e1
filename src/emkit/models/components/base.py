"""A model of components from one family, with a distribution of the hidden component of each row."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows, Table
from emkit.engine import PartitionedModel, Problem, Result, Settings, State
from emkit.engine.search import SearchBudget, search, search_each
from emkit.families import Family
from emkit.families.abilities import (
    MovingFloor,
    NewtonSteps,
    Rotation,
    SecondOrder,
    Separation,
    Stacking,
    StickyBoundary,
    Ties,
)
from emkit.families.expansions.base import Expansion
from emkit.families.nested import Nested
from emkit.fitting import Classifying, Place, ReadyMade
from emkit.inference.analysis import quick_finding
from emkit.inference.verdict import Diagnosis
from emkit.models.components import cautions, matching
from emkit.parameters import Constraint, Escape, Space
from emkit.protocols import supports


class LatentDistribution:
    """The part of a model that says which component a row comes from: a mixture's weights, or a Markov chain."""

    parameters: Mapping[str, Constraint]
    exact_m_step = True
    takes_newton_steps = False
    has_prior = False
    work_per_row = 0.0

    def hold(self, constraints: Mapping[str, Constraint]) -> None:
        """Take on the model's constraints, which have the user's fixed values."""
        self.parameters = {name: constraints[name] for name in self.parameters}

    def log_prior(self, params: Params) -> float:
        return 0.0

    def prior_gradient(self, params: Params) -> Params:
        return {name: 0 * params[name] for name in self.parameters}

    def shorten(self, previous: Params, params: Params) -> Params:
        return {}


class ComponentStats(Protocol):
    @property
    def counts(self) -> Array: ...

    @property
    def components(self) -> Any: ...


class ComponentModel(PartitionedModel, ReadyMade, Classifying):
    trusted = True
    precision = 1e-7
    noun = "Component"
    unit_noun = "row"
    """What a component's members are."""
    noisy = False

    def __init__(
        self, family: Family, latent: LatentDistribution, fixed: Mapping[str, Any] | None, n_jobs: int | None
    ) -> None:
        self.n_components = family.n_components
        self.n_jobs = n_jobs
        self.space = Space({**latent.parameters, **family.parameters}).holding(fixed)
        self._has_fixed = bool(fixed)
        self.parameters = self.space.constraints
        self.family = family = family.holding(self.parameters)
        self.latent = latent
        latent.hold(self.parameters)
        self.ascends = family.ascends
        self.exact_m_step = family.exact_m_step and latent.exact_m_step
        self.takes_newton_steps = family.takes_newton_steps or latent.takes_newton_steps
        self.has_prior = family.has_prior or latent.has_prior
        self.work_per_row = family.work_per_row + latent.work_per_row
        self.features_share_units = family.shares_units
        self.feature_steps = family.feature_steps()
        self.remedy = family.remedy or self.remedy
        self.reported = family.reported if family.rotates and supports(family, Rotation) else None

    @abstractmethod
    def permuted(self, params: Params, order: Array) -> Params | None:
        """The components in another order, or None if that would move a fixed value or mix up unlike ones."""

    @abstractmethod
    def stable_order(self, params: Params) -> Array:
        """The order in which the components are shown."""

    @abstractmethod
    def stacked(self, n_runs: int) -> ComponentModel | None:
        """The model for that many runs at once, or None if it cannot keep them apart."""

    def _stacked_family(self, n_runs: int) -> Family | None:
        """The components of that many runs, unless they cannot be kept apart."""
        return self.family.stacked(n_runs) if supports(self.family, Stacking) and not self._has_fixed else None

    def require_suitable(self, rows: Rows, table: Table) -> None:
        """Refuse rows that the model cannot take, although its family can."""

    def n_informative(self, problem: Problem) -> float:
        # Rows beyond memory take a pass to count. Where their sample has no gap, too few are blank to move log n.
        return problem.total(self._count_observed) if problem.data.gaps else problem.n

    def _count_observed(self, rows: Rows) -> float:
        return float(rows.weight_of_each @ rows.informative)

    def search(
        self, problem: Problem, settings: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
    ) -> Result:
        return search(problem, settings, self._needed(budget), given, rng)

    def _needed(self, budget: SearchBudget) -> SearchBudget:
        """One component has one partition."""
        is_single = self.n_components == 1 and not self.noisy and not isinstance(self.family, Nested)
        return SearchBudget(n_init=1, method="random", width=1) if is_single else budget

    def search_each(
        self,
        problems: Sequence[Problem],
        settings: Settings,
        budget: SearchBudget,
        given: Params,
        rng: np.random.Generator,
    ) -> list[Result]:
        if len(problems) > 1 and self.stacked(2) is not None:
            return search_each(problems, settings, self._needed(budget), given, rng)
        return super().search_each(problems, settings, budget, given, rng)

    def arranged(self, problem: Problem, result: Result, reorder: bool) -> Result:
        if self.reported is not None and len(result.history) > 1:
            result = replace(result, state=problem.evaluate(self.reported(result.state.params, None)))
        if reorder and problem.data.labels is None:
            order = self.stable_order(result.state.params)
            if (np.diff(order) != 1).any() and (ordered := self.permuted(result.state.params, order)):
                return replace(result, state=problem.evaluate(ordered))
        return result

    def finding(self, problem: Problem, result: Result, place: Place) -> Diagnosis | None:
        boundary = self.family.on_boundary(result.state.params)
        advice = "It has no standard error. Fewer factors, or more columns for each, may avoid it."
        return quick_finding(problem, result) or (Diagnosis("boundary", boundary, advice) if boundary else None)

    @abstractmethod
    def with_one_component(self) -> ComponentModel | None:
        """The model that has no groups."""

    def cautions(self, problem: Problem, state: State) -> Iterator[str]:
        return cautions.of_components(problem, state)

    def log_densities(self, params: Params, rows: Rows) -> Array:
        """Components x rows."""
        densities = self.family.log_density(params, rows)
        return densities if rows.penalties is None else densities - rows.penalties.T

    def log_prior(self, params: Params) -> float:
        return self.latent.log_prior(params) + self.family.log_prior(params)

    def prior_gradient(self, params: Params) -> Params:
        return self.latent.prior_gradient(params) | self.family.prior_gradient(params)

    def _family_expansion(self, params: Params) -> Expansion | None:
        return self.family.expansion(params) if supports(self.family, SecondOrder) else None

    def shorten(self, previous: Params, params: Params) -> Params | None:
        if not self.takes_newton_steps:
            return None
        of_family = self.family.shorten(previous, params) if supports(self.family, NewtonSteps) else {}
        return params | of_family | self.latent.shorten(previous, params)

    def escapes(self, params: Params, stats: ComponentStats) -> Iterator[Escape]:
        return self.family.escapes(params, stats.components) if supports(self.family, Separation) else iter(())

    def collapse(self, params: Params, stats: ComponentStats, data: Rows) -> str | None:
        k = self.n_components

        def count_rows() -> Array:
            return (stats if data.frequencies else self.e_step(params, data.unweighted())[0]).counts[:k]

        found = matching.collapse(self.family, params, stats.components, stats.counts[:k], count_rows)
        return None if found is None else f"{self.noun} {found[0]} {found[1]}."

    def gain_from_ties(self, params: Params, stats: ComponentStats) -> float:
        counts = stats.counts[: self.n_components]
        return self.family.gain_from_ties(params, stats.components, counts) if supports(self.family, Ties) else 0.0

    def on_floor(self, params: Params) -> Params:
        return self.family.on_floor(params) if supports(self.family, MovingFloor) else {}

    def align(self, params: Params, reference: Params) -> Params:
        order = matching.matching_order(self.family, params, reference)
        if (order[1:] < order[:-1]).any():
            params = self.permuted(params, order) or params
        return self.reported(params, reference) if self.reported else params

    def _released(self, params: Params, stats: ComponentStats) -> Params:
        """New values for the family's parameters that are stuck on a boundary."""
        return (supports(self.family, StickyBoundary) and self.family.released(params, stats.components)) or {}

    def _splits(self, params: Params, data: Rows) -> Iterator[tuple[str, Params]]:
        """Starts in which components that coincide are pulled apart."""
        for a, b in matching.coinciding(self.family, params, data):
            for start in matching.pulled_apart(self, params, data, a, b):
                yield f"{self.noun}s {a} and {b} coincide.", start
