"""A finite mixture of any family, as a model for the engine."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows, add_up, serial_blas
from emkit.data.repeats import counted, pooled
from emkit.engine import EMRun, Problem, Result, SearchBudget, Settings, State
from emkit.engine.abilities import RunningOff
from emkit.engine.lockstep import Pool
from emkit.errors import InferenceError
from emkit.families import Family
from emkit.families.abilities import Evaluation, ExactFit, Expectation, FusedEStep, FusedPosterior, RoughEStep
from emkit.families.expansions.base import Expansion, Sum
from emkit.families.nested import Nested
from emkit.fitting import Place
from emkit.inference.verdict import Diagnosis, not_identified
from emkit.kernels.bayes import to_outputs, to_responsibilities
from emkit.kernels.posterior import Outputs, weights_and_labels
from emkit.models.components import matching
from emkit.models.components.base import ComponentModel, ComponentStats
from emkit.models.components.coreset import coresets
from emkit.models.components.noise import Box, without_extremes
from emkit.models.mixture import large
from emkit.models.mixture.classes.full_table import table_freedom
from emkit.models.mixture.findings.strays import find_stray
from emkit.models.mixture.information import MixtureForms
from emkit.models.mixture.weights import Gate, Weights
from emkit.parameters import Coordinates, Escape, Metric
from emkit.protocols import supports

_MOST_NEWTON_STEPS = 12
_SKIPPED = 0.15  # The share of its work that a row still costs a kernel which skips it.
_STEEPEST_CARRIED = 100.0


class MixtureStats(NamedTuple):
    counts: Array
    components: Any
    weights: Any


class Mixture(ComponentModel):
    """`weights` has an entry for each component of the family, and a last one for the noise, if there is any.

    Other `weights`, such as a gate, take their place. Noise is uniform on a box. With `hard` assignment, each row goes
    wholly to its most probable component, and the objective is the classification log-likelihood.
    """

    independent = True
    """Whether each row has its own component."""

    def __init__(
        self,
        family: Family,
        *,
        fixed: Mapping[str, Any] | None = None,
        weights: Weights | None = None,
        noise: Box | None = None,
        hard: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.hard = hard
        self.noise = noise
        self.noisy = noise is not None
        self.smooth = not hard
        self.weights = weights or Weights(family.n_components + self.noisy)
        self.gate = gate = weights if isinstance(weights, Gate) else None
        super().__init__(family, self.weights, fixed, n_jobs)
        plain = gate is None and self.independent
        self._fused = self.family if plain and supports(self.family, FusedEStep) else None
        if gate is not None:
            self.features_share_units = False
            self.feature_steps = None
            # By chance alone, an infinitely sharp gate gains a few units for each coefficient that places its edge.
            self.wanted_finite = tuple(gate.parameters)
            self.handicap = 10.0 + 2 * sum(constraint.size for constraint in gate.parameters.values())

    def stacked(self, n_runs: int) -> Mixture | None:
        """None for a subclass, which has steps of its own, unless it says how to stack them."""
        if type(self) is not Mixture or self.noisy:
            return None
        if (family := self._stacked_family(n_runs)) is None or (weights := self.weights.stacked(n_runs)) is None:
            return None
        return Mixture(family, weights=weights, hard=self.hard, n_jobs=self.n_jobs)

    def pooled(self, data_sets: Sequence[Rows]) -> Pool | None:
        if any(rows.penalties is not None for rows in data_sets):
            return None
        rows, weights = pooled(data_sets, may_repeat=not self.family.continuous)
        growth = len(rows) / max(map(len, data_sets))
        is_skipping = self._fused is not None and self.family.skips_weightless and rows.complete
        return Pool(rows, weights, 1 + (growth - 1) * (_SKIPPED if is_skipping else 1))

    def log_weights(self, params: Params) -> Array:
        log_weights = self.weights.log_weights(params)
        if self.noise is not None:
            log_weights[-1] += self.noise.log_density
        return log_weights

    def _add_up(self, function: Callable[[Rows, slice], Any], data: Rows, n_jobs: int | None) -> Any:
        if data.weights is not None and data.weights.ndim == 2:  # A pool is small, though it looks large.
            return function(data, slice(0, len(data)))
        return add_up(function, data, self.work_per_row, n_jobs, self.n_components * len(self.family.columns))

    def e_step(self, params: Params, data: Rows) -> tuple[MixtureStats, float]:
        log_weights = self.log_weights(params)
        if (
            self._fused
            and data.penalties is None
            and (fused := self._fused.expectation(params, log_weights, self.hard, data))
        ):
            return self.fused_e_step(fused, data)
        expect = partial(self._expect, params, log_weights)
        log_likelihood, *found = self._add_up(lambda rows, _: expect(rows), data, self.n_jobs)
        return MixtureStats(*found), log_likelihood

    def fused_e_step(self, expect: Expectation, data: Rows) -> tuple[MixtureStats, float]:
        log_likelihood, counts, stats = self._add_up(lambda batch, _: expect(batch), data, self.n_jobs)
        return MixtureStats(counts, stats, counts), log_likelihood

    def _log_densities(self, params: Params, batch: Rows) -> tuple[Array, Any]:
        """With the gate's part, and what the gate needs of that for its statistics."""
        densities = self.log_densities(params, batch)
        densities = densities if self.noise is None else np.r_[densities, self.noise.log_excess(batch)[None]]
        return densities, self.weights.add_log_gates(params, batch, densities)

    def _expect(self, params: Params, log_weights: Array, batch: Rows) -> tuple[float, Array, Any, Any]:
        responsibilities, log_gates = self._log_densities(params, batch)
        counts = np.zeros(log_weights.size)
        notes = weights_and_labels(batch.weights, batch.labels)
        found = to_responsibilities(responsibilities, log_weights, *notes, self.hard, counts)
        of_weights = self.weights.statistics(params, batch, log_gates, responsibilities, counts)
        return found, counts, self.family.statistics(params, batch, responsibilities[: self.n_components]), of_weights

    def independent_rows(self, data: Rows) -> bool:
        return self.independent and not self.family.hides_more(data)

    def m_step(self, params: Params, stats: MixtureStats) -> Params:
        return self.weights.maximize(params, stats.weights) | self.family.maximize(params, stats.components)

    def gradient(self, params: Params, stats: MixtureStats) -> Params:
        return self.weights.gradient(params, stats.weights) | self.family.gradient(params, stats.components)

    def closed_forms(self, params: Params, stats: MixtureStats, coordinates: Coordinates) -> MixtureForms | None:
        if (of_family := self._family_expansion(params)) is None:
            return None
        return MixtureForms(
            self, self._joint_expansion(self.weights.expansion(params), of_family), coordinates, stats.counts
        )

    def _joint_expansion(self, of_weights: Expansion, of_family: Expansion) -> Expansion:
        components = np.arange(self.weights.size)
        return Sum([of_weights, of_family], [components, components[: self.n_components]], len(components))

    def step_metric(self, params: Params) -> Metric:
        importance = self.weights.importance(params)[: self.n_components]
        return self.weights.step_metric(params) | self.family.step_metric(params, importance)

    def evaluation(self, params: Params, data: Rows) -> Evaluation:
        log_weights = self.log_weights(params)
        family = self.family
        plain = not self.gate and data.penalties is None
        fused = plain and supports(family, FusedPosterior) and family.evaluation(params, log_weights, data)
        return fused or (lambda batch, outputs: to_outputs(self._log_densities(params, batch)[0], log_weights, outputs))

    def prior_probabilities(self, params: Params, data: Rows) -> Array:
        """Components x rows: from the weights or the gate alone."""
        logs = np.repeat(self.weights.log_weights(params)[:, None], len(data), axis=1)
        self.weights.add_log_gates(params, data, logs)
        return np.exp(logs, out=logs)

    def fill(self, params: Params, data: Rows, outputs: Outputs, n_jobs: int | None = None) -> bool:
        """Fill the outputs for every row. Return whether all rows have a positive density."""
        evaluation = self.evaluation(params, data)

        def of_batch(batch: Rows, place: slice) -> float:
            return evaluation(batch, outputs if batch is data else outputs.at(place))

        return math.isfinite(self._add_up(of_batch, data, n_jobs or self.n_jobs))

    def _known_labels(self, data: Rows) -> Array | None:
        return data.labels

    def log_joint(self, params: Params, data: Rows) -> Array:
        joint = np.empty((self.weights.size, len(data))).T
        self.fill(params, data, Outputs(log_joint=joint))
        if (labels := self._known_labels(data)) is not None:
            known = labels[:, None]
            joint[(known >= 0) & (known != np.arange(joint.shape[1]))] = -np.inf
        return joint

    def row_log_likelihoods(self, params: Params, data: Rows) -> Array:
        if data.labels is not None:
            return np.logaddexp.reduce(self.log_joint(params, data), axis=1)
        log_density = np.empty(len(data))
        self.fill(params, data, Outputs(log_density=log_density))
        return log_density

    def log_likelihood(self, params: Params, data: Rows) -> float:
        return float(data.weight_of_each @ self.row_log_likelihoods(params, data))

    def posterior(self, params: Params, data: Rows) -> Array:
        joint = self.log_joint(params, data)
        return np.exp(joint - np.logaddexp.reduce(joint, axis=1, keepdims=True))

    def responsibilities(self, params: Params, batch: Rows) -> Array:
        """Components x rows, without the rows' weights."""
        if batch.labels is not None:
            return self.posterior(params, batch).T
        probabilities = np.empty((self.weights.size, len(batch)))
        self.evaluation(params, batch)(batch, Outputs(probabilities=probabilities.T))
        return probabilities

    def units(self, data: Rows) -> Array | slice:
        """Picks a row for each independent unit."""
        return slice(None)

    def entropy(self, params: Params, data: Rows) -> float:
        """Of the rows' components given the data."""
        entropy = 0.0
        for block, weights in self.blocks(data, 1 + 2**20 // self.n_components):
            responsibilities = self.posterior(params, block)[self.units(block)]
            entropy -= float(weights @ (responsibilities * np.log(np.maximum(responsibilities, 1e-300))).sum(axis=1))
        return entropy

    def _row_features(self, data: Rows) -> Array:
        own = self.family.features(data)
        return own if self.gate is None else np.c_[own, self.gate.predictors.varying(data)]

    def features(self, data: Rows) -> tuple[Array, Array]:
        return self._row_features(data), data.weight_of_each

    def other_features(self, data: Rows) -> list[Array]:
        spaces = self.family.other_features(data)
        if self.noisy:
            spaces = [*without_extremes(self.family.features(data)), *spaces]
        if self.gate is not None and (inputs := self.gate.predictors.varying(data)).size:
            spaces = [inputs, *spaces] if spaces else [self.family.features(data)]
        return spaces

    @cached_property
    def provisional(self) -> Params:
        return self.space.impose(self.weights.initial() | self.family.initial())

    def from_partition(self, data: Rows, labels: Array, near: Params | None = None) -> Params:
        params = near or self.provisional
        if self.noisy:
            labels = np.where(labels < 0, self.n_components, labels)
        if data.labels is not None:
            k = self.weights.size - self.noisy
            labels = matching.for_each_run(partial(matching.agreeing_with, data.labels, k=k), labels)
        elif self.gate is not None and near is None:
            labels = matching.for_each_run(partial(self.gate.arranged, rows=data), labels)
        if labels.min() < 0:
            data = data.weighted((data.weight_of_each * (labels.T >= 0)).T)
        data = data.labelled(labels)
        if isinstance(self.family, Nested) and near is None:
            params = params | self._within_components(self.family, data)
        if self.takes_newton_steps:  # One step is then only part of the way.
            run = EMRun(Problem(self, data, self.space, e_step=self._e_step_of_all_runs), params)
            while run.n_iter < _MOST_NEWTON_STEPS and run.plain_gain > 1e-2 * data.n * math.prod(self.weights.runs):
                run.step()
            params, stats = run.state[:2]
        else:
            stats, _ = self.e_step(params, data)
            params = self.m_step(params, stats)
        return params | self.family.interior(params) | self.weights.interior(params, stats.weights)

    def _e_step_of_all_runs(self, params: Params, data: Rows) -> tuple[MixtureStats, float]:
        stats, log_likelihoods = self.e_step(params, data)
        return stats, float(np.sum(log_likelihoods))

    def _within_components(self, family: Nested, data: Rows) -> Params:
        """Parts that start alike stay alike, so each component's rows are first dealt out along their longest axis."""
        parts = Mixture(family.parts[0], n_jobs=self.n_jobs)
        own = parts.from_partition(data.labelled(None), matching.dealt_out(family, data))
        return family.joined([{name: value for name, value in own.items() if name != "weights"}])

    def completed(self, given: Params, data: Rows) -> Params:
        """A whole start from one that places the components: the rest comes from the rows nearest to each."""
        if len(given) == len(self.parameters):
            return given
        near = self.provisional | given
        sample = self._some(data, 100_000)
        labels = self.log_joint(near, sample)[:, : self.n_components].argmax(axis=1)
        return self.from_partition(sample, labels, near) | given

    def search(
        self, problem: Problem, settings: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
    ) -> Result:
        family = self._fused
        if supports(family, RoughEStep) and not self.variational and large.suits(self, family, problem):
            return large.search_large(self, family, problem, settings, budget, given, rng)
        return super().search(problem, settings, budget, given, rng)

    def search_each(
        self,
        problems: Sequence[Problem],
        settings: Settings,
        budget: SearchBudget,
        given: Params,
        rng: np.random.Generator,
    ) -> list[Result]:
        if supports(self._fused, RoughEStep) and large.suits(self, self._fused, problems[0]):
            return [self.search(problem, settings, budget, given, rng) for problem in problems]
        return super().search_each(problems, settings, budget, given, rng)

    def _some(self, data: Rows, size: int) -> Rows:
        return data.spaced(size)

    def _coreset_size(self, data: Rows) -> int:
        k = self.n_components
        size = max(3000, 150 * k, min(4 * self.space.size, 30 * k * (len(self.family.columns) + 1)))
        return size if data.covariates is None else max(size, 30 * self.space.size)

    def samples_for_search(self, data: Rows, rng: np.random.Generator) -> list[Rows]:
        size = self._coreset_size(data)
        return coresets(data, size, self.n_components, self._row_features, self.features_share_units, rng, self.n_jobs)

    def carried_over(self, params: Params) -> Params:
        return params if self.gate is None else params | self.gate.softened(params, _STEEPEST_CARRIED)

    def escapes(self, params: Params, stats: Any) -> Iterator[Escape]:
        yield from self.weights.escapes(stats.weights)
        yield from super().escapes(params, stats)

    def has_run_off(self, params: Params) -> bool:
        return supports(self.family, RunningOff) and self.family.has_run_off(params)

    def gain_from_ties(self, params: Params, stats: ComponentStats) -> float:
        gain = super().gain_from_ties(params, stats)
        if self.noise is None:
            return gain
        steps = np.array([column.step for column in self.family.columns])
        return gain + float(stats.counts[-1]) * self.noise.gain_from_rounding(steps)

    def spurious(self, params: Params, stats: MixtureStats, data: Rows) -> bool:
        exact = supports(self.family, ExactFit) and self.family.fits_exactly(params, stats.counts)
        return not exact and super().spurious(params, stats, data)

    def nudges(self, params: Params, stats: MixtureStats, data: Rows) -> Iterator[tuple[str, Params]]:
        if self.hard or data.labels is not None:
            return
        if released := self._released(params, stats):
            yield "A probability is stuck at zero.", params | released
        yield from self._splits(params, data)

    def tallied(self, data: Rows) -> Rows:
        return data if self.family.continuous else counted(data)

    def finding(self, problem: Problem, result: Result, place: Place) -> Diagnosis | None:
        finding = super().finding(problem, result, place)
        if finding is not None and finding.verdict != "degenerate":
            return finding
        freedom = table_freedom(self)
        size = problem.space.size
        unaided = not self.family.has_prior and problem.data.labels is None
        if finding is None and freedom is not None and size > freedom and unaided:
            return not_identified(
                f"The model has {size} parameters, but a table of these columns has {freedom:.0f} degrees of freedom."
            )
        takes_noise = problem.data.covariates is None and self.independent and not (self.variational or self.noisy)
        return self.stray_finding(problem, result.state, place, finding, takes_noise)

    def stray_finding(
        self, problem: Problem, state: State, place: Place, collapse: Diagnosis | None, takes_noise: bool = False
    ) -> Diagnosis | None:
        """Stray rows, if there are any, explain a `collapse`."""
        if (strays := find_stray(self, problem, state)) is None:
            return collapse
        remedy = "noise=True or the t family" if takes_noise else "the t family"
        remedy = remedy if self.family.continuous and self.family.yields_to_t else ""
        noun = self.noun if problem.model is self else "State"
        return strays.diagnosis(problem.data, place, noun, remedy, collapse is not None)

    def row_by_row(self, state: State, data: Rows) -> tuple[Mixture, Params, Rows]:
        """The model, its parameters and the rows, as they would be if each row had its own component."""
        if data.sequence_starts is None:
            return self, state.params, data
        plain = Mixture(self.family, n_jobs=self.n_jobs)
        params = {name: state.params[name] for name in self.family.parameters}
        weights = state.stats.counts / state.stats.counts.sum()
        return plain, params | {"weights": weights}, replace(data, sequence_starts=None)

    def with_one_component(self) -> Mixture | None:
        """None if that has no meaning, as when the components are of unlike families."""
        if self.variational or any(len(self.family.family_of(j).kinds) > 1 for j in range(len(self.family.columns))):
            return None
        return Mixture(self.family.bound(1, self.family.columns), noise=self.noise, n_jobs=self.n_jobs)

    def stable_order(self, params: Params) -> Array:
        return self.weights.stable_order(self.family.stable_order(params))

    def permuted(self, params: Params, order: Array) -> Params | None:
        own = matching.moved_unless_fixed(self.family.parameters, params, partial(self.family.permuted, order=order))
        weights = self.weights.permuted(params, order)
        return weights and own and weights | own

    def _drawn_labels(self, params: Params, like: Rows, rng: np.random.Generator) -> Array:
        limits = self.prior_probabilities(params, like).cumsum(axis=0)
        return np.count_nonzero(limits[:-1] <= rng.random(len(like)), axis=0)

    def sample(self, params: Params, n_rows: int, rng: np.random.Generator, like: Rows | None = None) -> Rows:
        """New rows, labelled with their components. Any totals, covariates and groups are those of the rows `like`."""
        if like is not None and (like.covariates is not None or not self.independent):
            drawn = self._drawn_labels(params, like, rng)
            return Rows(matching.drawn_from(self.family, params, drawn, rng, like), labels=drawn)
        values = np.empty((n_rows, len(self.family.columns)))
        labels = np.empty(n_rows, np.int64)
        k = self.n_components
        seed = int(rng.integers(2**63))

        def draw(batch: Rows, place: slice) -> None:
            own = np.random.default_rng([seed, place.start])
            counts = own.multinomial(len(batch), params["weights"] / params["weights"].sum())
            order = own.permutation(len(batch))
            totals = None if like is None else like[place][np.argsort(order)[: counts[:k].sum()]]
            grouped = self.family.sample(params, counts[:k], own, totals)
            if self.noise is not None:
                grouped = np.r_[grouped, self.noise.sample(counts[k], own)]
            np.take(grouped, order, axis=0, out=values[place], mode="clip")
            np.take(np.repeat(np.arange(len(counts)), counts), order, out=labels[place], mode="clip")

        with serial_blas(values.size):
            add_up(draw, Rows(values), 200 + 200 * values.shape[1], self.n_jobs)
        return Rows(values, labels=labels)

    def _repeated(self, data: Rows) -> Rows:
        times = np.round(data.weight_of_each).astype(int)
        return data if data.weights is None else data[np.repeat(np.arange(len(data)), times)].weighted(None)

    def simulate(self, params: Params, data: Rows, rng: np.random.Generator) -> Rows:
        if not data.frequencies:
            raise InferenceError("The parametric bootstrap cannot make up sampling weights. Use method='bootstrap'.")
        like = self._repeated(data)
        return matching.observed_like(self.sample(params, len(like), rng, like), like)

    def resample(self, data: Rows, rng: np.random.Generator) -> Rows:
        if data.frequencies:
            return data.weighted(rng.multinomial(round(data.n), data.weight_of_each / data.n).astype(float))
        times = np.bincount(rng.integers(len(data), size=len(data)), minlength=len(data))
        return data.weighted(data.weight_of_each * times, frequencies=False)

    def blocks(self, data: Rows, n_rows: int) -> Iterator[tuple[Rows, Array]]:
        for first in range(0, len(data), n_rows):
            block = data[first : first + n_rows]
            yield block, block.weight_of_each
