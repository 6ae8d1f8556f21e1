"""A mixed model for the engine: a mixture whose rows are subjects, and which may have a single class."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows, add_up
from emkit.engine import Problem, Result, SearchBudget, Settings, State
from emkit.errors import InferenceError
from emkit.fitting import Place
from emkit.fitting.abilities import Profiled
from emkit.inference.analysis import quick_finding
from emkit.inference.verdict import Diagnosis, listing
from emkit.kernels.bayes import to_responsibilities
from emkit.kernels.posterior import weights_and_labels
from emkit.models.mixed import findings
from emkit.models.mixed.information import LinearForms
from emkit.models.mixed.likelihoods.family import RandomEffects
from emkit.models.mixed.likelihoods.subjects import Subjects, visits_of
from emkit.models.mixed.search import from_several_starts
from emkit.models.mixture.model import Mixture, MixtureStats
from emkit.parameters import Coordinates

_FEWEST_RESAMPLED = 5
_LARGER_BATCHES = 8  # A batch here costs more Python than one that a kernel takes whole.


class GrowthMixture(Mixture):
    family: RandomEffects
    overshoots = True
    unit_noun = "subject"

    def stacked(self, n_runs: int) -> GrowthMixture | None:
        if (family := self._stacked_family(n_runs)) is None or (weights := self.weights.stacked(n_runs)) is None:
            return None
        return GrowthMixture(family, weights=weights, n_jobs=self.n_jobs)

    def pooled(self, data_sets: Sequence[Rows]) -> None:
        """Each resample takes its own passes."""

    def with_one_component(self) -> GrowthMixture:
        return GrowthMixture(self.family.rebound(1), n_jobs=self.n_jobs)

    def search(
        self, problem: Problem, settings: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
    ) -> Result:
        """With one class, variances that were given are the only start."""
        if self.n_components == 1:
            usual = self.provisional
            start = usual | given
            if all(np.array_equal(start[name], usual[name]) for name in self.family.variances.names):
                return from_several_starts(self.family, problem, settings, budget, start, rng)
        return super().search(problem, settings, budget, given, rng)

    def tallied(self, data: Rows) -> Rows:
        return data

    def n_observations(self, data: Rows) -> float:
        return float(data.weight_of_each @ visits_of(data).n_observed)

    def n_informative(self, problem: Problem) -> float:
        """The subjects. With several grouping factors there are no such units, and so the visits count."""
        return problem.n if len(self.family.design.factors) > 1 else problem.total(self.n_units)

    def n_units(self, data: Rows) -> float:
        return self._count_observed(data)

    def require_units(self, count: float, fewest: int) -> None:
        if count < fewest:
            found = "several grouping factors leave none" if count == 1 else f"there are {count:,.0f}"
            raise InferenceError(
                f"This method needs {fewest:,} independent groups, and {found}. Use method='parametric_bootstrap'."
            )

    def _add_up(self, function: Callable[[Rows, slice], Any], data: Rows, n_jobs: int | None) -> Any:
        return add_up(function, data, self.work_per_row / _LARGER_BATCHES, n_jobs)

    def _expect(self, params: Params, log_weights: Array, batch: Rows) -> tuple[float, Array, Any, Any]:
        integrals = self.family.integrals(params, batch)
        responsibilities = integrals.log_densities
        log_gates = self.weights.add_log_gates(params, batch, responsibilities)
        counts = np.zeros(log_weights.size)
        notes = weights_and_labels(batch.weights, batch.labels)
        found = to_responsibilities(responsibilities, log_weights, *notes, False, counts)
        of_weights = self.weights.statistics(params, batch, log_gates, responsibilities, counts)
        return found, counts, self.family.collected(params, integrals, responsibilities), of_weights

    def with_family_settings(self, **changes: object) -> Self:
        twin = copy.copy(self)
        twin.family = copy.copy(self.family)
        vars(twin.family).update(changes)
        return twin

    def sensitive_sums(self, params: Params, data: Rows) -> tuple[MixtureStats, float]:
        """An E-step whose statistics have their sensitivities too."""
        return Mixture.e_step(self.with_family_settings(with_sensitivities=True), params, data)

    def sums(self, params: Params, data: Rows) -> tuple[MixtureStats, float]:
        """What adds up over the subjects. Under maximum likelihood, that is the whole E-step."""
        return Mixture.e_step(self, params, data)

    def with_objective(self, stats: tuple[MixtureStats, float], n: float) -> tuple[MixtureStats, float]:
        return stats

    def closed_forms(  # type: ignore[override]
        self, params: Params, stats: MixtureStats, coordinates: Coordinates
    ) -> LinearForms | None:
        return LinearForms(self, stats, coordinates) if self.n_components == 1 and self.family.continuous else None

    @cached_property
    def free_coefficients(self) -> Array:
        """Components x predictors x directions: orthonormal ways in which the standard coefficients can change."""
        linear = self.family.linear
        chart = linear.coefficients.chart(np.zeros(linear.coefficients.shape))
        return np.moveaxis(chart.pushforward(np.eye(len(chart.entries))) @ linear.to_standard.T, 0, -1)

    def along_free(self, matrices: Array) -> Array:
        """From components x any x predictors x predictors to any x directions x directions."""
        basis = self.free_coefficients.reshape(self.n_components, *[1] * (matrices.ndim - 3), matrices.shape[-1], -1)
        return (basis.mT @ matrices @ basis).sum(axis=0)

    def finding(self, problem: Problem, result: Result, place: Place) -> Diagnosis | None:
        found = quick_finding(problem, result) or findings.runaway_variance(self.family, result.state.params)
        if found is None and (singular := list(findings.singularities(self.family, result.state.params))):
            advice = "The fit is valid, but the data do not show all the variation that the model allows."
            found = Diagnosis("boundary", f"At the maximum, {listing(singular)}.", advice)
        if found is None or found.verdict == "boundary":
            return findings.stray_subjects(self, problem, result.state, place) or found
        return found

    def cautions(self, problem: Problem, state: State) -> Iterator[str]:
        yield from findings.few_groups(self.family, problem)
        if coarse := findings.coarse_quadrature(self, problem, state):
            n_nodes, error = coarse
            yield f"The integrals are coarse: with n_nodes={n_nodes}, the log-likelihood differs by {error:.2g}."
        yield from super().cautions(problem, state)

    def resample(self, data: Rows, rng: np.random.Generator) -> Rows:
        self.require_units(self.n_units(data), _FEWEST_RESAMPLED)
        return super().resample(data, rng)

    def simulate(self, params: Params, data: Rows, rng: np.random.Generator) -> Rows:
        if not data.frequencies:
            raise InferenceError("The parametric bootstrap cannot make up sampling weights. Use method='bootstrap'.")
        like = self._repeated(data)
        assert isinstance(like, Subjects)
        classes = self._drawn_labels(params, like, rng)
        drawn = self.family.drawn(params, like.visits, classes, rng)
        drawn = replace(drawn, y=np.where(like.visits.observed, drawn.y, np.nan))
        labels = None if like.labels is None else np.where(like.labels < 0, -1, classes)
        return like.with_visits(drawn, self.family.summary(drawn)).labelled(labels)


class RestrictedLikelihood(GrowthMixture, Profiled):
    """REML: the coefficients are integrated out under a flat prior.

    That takes half of log |X' V⁻¹ X| from the log-likelihood at their best values. So they can stay among the
    parameters, and are stepped as ever.
    """

    sums = GrowthMixture.sensitive_sums

    def e_step(self, params: Params, data: Rows) -> tuple[MixtureStats, float]:
        return self.with_objective(self.sums(params, data), data.n)

    def with_objective(self, stats: tuple[MixtureStats, float], n: float) -> tuple[MixtureStats, float]:
        whole, log_likelihood = stats
        own = whole.components
        curvature = self.along_free(own.coefficients.curvature)
        sign, log_determinant = np.linalg.slogdet(curvature)
        if sign <= 0:
            return whole, math.nan
        slope = own.variances.slope + np.tensordot(self.along_free(own.sensitivities), np.linalg.inv(curvature)) / 2
        own = own._replace(variances=own.variances._replace(slope=slope))
        volume = len(curvature) * math.log(2 * math.pi) - log_determinant + 2 * self._log_jacobian
        return whole._replace(components=own), float(log_likelihood + volume / 2)

    @cached_property
    def _log_jacobian(self) -> float:
        """The prior is flat in the user's own coefficients."""
        coefficients = self.family.linear.coefficients
        raw = coefficients.directions.raw[0][:, coefficients.directions.live[0]]
        return float(np.linalg.slogdet(raw[coefficients.free[0]])[1])
