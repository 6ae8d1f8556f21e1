"""A hidden Markov model with emissions of any family, as a model for the engine."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.data.batches import add_in_order
from emkit.engine import Problem, Result
from emkit.engine.lockstep import Pool
from emkit.families import Family
from emkit.families.autoregression import Autoregression
from emkit.fitting import Place
from emkit.inference.verdict import Diagnosis, not_identified
from emkit.models.components import matching, sequences
from emkit.models.components.base import ComponentModel
from emkit.models.components.sequences import starts_of
from emkit.models.hmm import simulation
from emkit.models.hmm.information import ChainForms
from emkit.models.hmm.recursions import histories, homogeneous
from emkit.models.hmm.recursions.base import Expected, Recursions, Statistics
from emkit.models.hmm.recursions.general import GeneralRecursions
from emkit.models.hmm.recursions.homogeneous import HomogeneousRecursions
from emkit.models.hmm.transitions.base import ChainStats, Transitions
from emkit.models.hmm.transitions.chain import Chain
from emkit.models.mixture.model import Mixture
from emkit.models.mixture.weights import Weights
from emkit.parameters import Coordinates, Escape, Metric

_BATCH = 1 << 15  # Rows, in whole sequences.


class HiddenMarkov(ComponentModel):
    """The family gives the emissions, and `transitions` the chain of states.

    If the one column is a record of the state, `recordings` says whether each state may be recorded as each.
    """

    noun = "State"

    def __init__(
        self,
        family: Family,
        transitions: Transitions,
        *,
        fixed: Mapping[str, Any] | None = None,
        recordings: Array | None = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(family, transitions, fixed, n_jobs)
        self.transitions = transitions
        self.recordings = recordings
        self.steady = transitions.stationary
        self.autoregression = self.family.remembering() if isinstance(self.family, Autoregression) else None
        self.emitting = self.autoregression or self.family
        """The family, with a density for each history of states if it depends on them."""
        self.memory = self.autoregression.memory if self.autoregression else 0
        self.work_per_row = self.emitting.work_per_row + transitions.work_per_row
        self.is_plain = transitions.homogeneous and not self.memory
        n_histories = transitions.n_states ** (self.memory + 1)
        self.fits_strands = self.is_plain or (transitions.homogeneous and n_histories <= histories.FEW)
        self.silent = transitions.exactly_entered & (recordings is None)
        """Whether each state emits nothing."""

    @cached_property
    def emissions(self) -> Mixture:
        """The same components without the chain, for all that does not depend on the order of the rows."""
        fixed = {name: c.fixed for name, c in self.family.parameters.items() if c.fixed is not None}
        weights = Weights(self.transitions.n_states, self.transitions.runs)
        return Mixture(self.family, fixed=fixed, weights=weights, n_jobs=self.n_jobs)

    def stacked(self, n_runs: int) -> HiddenMarkov | None:
        family = self._stacked_family(n_runs)
        transitions = self.transitions.stacked(n_runs)
        if family is None or transitions is None or not self.fits_strands or type(self) is not HiddenMarkov:
            return None
        return HiddenMarkov(family, transitions, n_jobs=self.n_jobs)

    def pooled(self, data_sets: Sequence[Rows]) -> Pool | None:
        """Each run finds the densities of all the rows, but takes the recursions over its own alone."""
        if not self.is_plain or (found := homogeneous.pooled_blocks(data_sets)) is None:
            return None
        return Pool(*found, 1 + (len(data_sets) - 1) * self.family.work_per_row / self.work_per_row)

    def log_densities(self, params: Params, rows: Rows) -> Array:
        densities = self.emitting.log_density(params, rows)
        if rows.penalties is None:
            return densities
        by_run = densities.reshape(*self.transitions.runs, -1, len(rows))
        return (by_run - rows.penalties.T).reshape(densities.shape)

    def recursions(self, params: Params, data: Rows, initial: Array | None = None) -> Recursions:
        """For whole sequences, which may start from another distribution than that of the parameters."""
        chain = self.transitions.chain(params, data)
        return self.recursions_of(chain if initial is None else chain.starting_from(initial), params, data)

    def recursions_of(self, chain: Chain, params: Params, data: Rows) -> Recursions:
        log_density = partial(self.log_densities, params)
        if self.is_plain:
            return HomogeneousRecursions(log_density, chain, data, self.family.work_per_row, self.n_jobs)
        return GeneralRecursions(log_density, chain, data, self.memory)

    def e_step(self, params: Params, data: Rows) -> tuple[ChainStats, float]:
        if self.fits_strands:
            return self._e_step_on_strands(params, data)
        batches = [(params, rows) for rows, _ in sequences.batches(data, _BATCH)]
        return add_in_order(self._general_e_step, batches, self.n_jobs)

    def _e_step_on_strands(self, params: Params, data: Rows) -> tuple[ChainStats, float]:
        k = self.transitions.n_states
        chain = self.transitions.chain(params, data)
        if self.memory:
            chain = histories.chain_of(chain, self.memory)
            data = histories.rows_of(data, k, self.memory)
        log_density = partial(self.log_densities, params)
        statistics = partial(self.emitting.statistics, params)
        if self.transitions.runs:
            found = homogeneous.expected_by_run(log_density, statistics, chain, data)
        else:
            recursions = HomogeneousRecursions(log_density, chain, data, self.emitting.work_per_row, self.n_jobs)
            found = recursions.expected(statistics)
        counts = histories.by_state(found.counts, k) if self.memory else found.counts
        return ChainStats(counts.visits, found.components, counts.firsts, counts.moves), found.log_likelihood

    def _general_e_step(self, params: Params, data: Rows) -> tuple[ChainStats, float]:
        chain = self.transitions.chain(params, data)
        chain, found = self.expected(chain, params, data, partial(self.emitting.statistics, params))
        counts = found.counts
        moves = counts.moves if chain.kinds is None else counts.moves.sum(axis=2)
        of_transitions = self.transitions.statistics(params, data, chain, counts)
        return ChainStats(counts.visits, found.components, counts.firsts, moves, of_transitions), found.log_likelihood

    def expected(self, chain: Chain, params: Params, data: Rows, statistics: Statistics) -> tuple[Chain, Expected]:
        """With the chain that the counts are for."""
        return chain, self.recursions_of(chain, params, data).expected(statistics)

    def m_step(self, params: Params, stats: ChainStats) -> Params:
        return self.transitions.maximize(params, stats) | self.emitting.maximize(params, stats.components)

    def gradient(self, params: Params, stats: ChainStats) -> Params:
        return self.transitions.gradient(params, stats) | self.emitting.gradient(params, stats.components)

    def closed_forms(self, params: Params, stats: ChainStats, coordinates: Coordinates) -> ChainForms | None:
        expansion = self._family_expansion(params) if self.is_plain else None
        return None if expansion is None else ChainForms(self, expansion, coordinates, stats)

    def escapes(self, params: Params, stats: Any) -> Iterator[Escape]:
        yield from super().escapes(params, stats)
        yield from self.transitions.escapes(stats)

    def n_informative(self, problem: Problem) -> float:
        if self.autoregression is None:
            return super().n_informative(problem)
        return problem.total(self.autoregression.lags.count_modelled)

    def step_metric(self, params: Params) -> Metric:
        importance = np.full(self.n_components, self.n_components**-0.5)
        return self.transitions.step_metric(params) | self.family.step_metric(params, importance)

    def unremarkable_boundaries(self, data: Rows) -> tuple[str, ...]:
        """One sequence has one first state, so the best initial distribution is always certain of it."""
        return ("initial",) if starts_of(data).sum() == 1 else ()

    def features(self, data: Rows) -> tuple[Array, Array]:
        own = self.family.features(data)
        # A state may show only over several steps, as in how often a symbol occurs.
        return own if self.family.continuous else np.c_[own, sequences.moving_average(own)], data.weight_of_each

    def other_features(self, data: Rows) -> list[Array]:
        return [np.c_[own, sequences.moving_average(own)] for own in self.family.other_features(data)]

    def from_partition(self, data: Rows, labels: Array, near: Params | None = None) -> Params:
        k = self.transitions.n_states
        if data.labels is not None:
            labels = matching.for_each_run(partial(matching.agreeing_with, data.labels, k=k), labels)
        elif near is None:
            labels = self.transitions.arranged(labels, data)
        own = self.emissions.from_partition(data.labelled(None), labels, near and near | {"weights": np.full(k, 1 / k)})
        return self.transitions.from_partition(data, labels) | {name: own[name] for name in self.family.parameters}

    def from_records(self, data: Rows) -> Params:
        """A start that takes the recorded states nearly at their word."""
        chances = self.parameters["probabilities"].impose((0.1 + np.eye(self.n_components))[:, None])
        return self.transitions.from_partition(data, recorded_states(data)) | {"probabilities": chances}

    def completed(self, given: Params, data: Rows) -> Params:
        """A whole start from one that places the states."""
        if len(given) == len(self.parameters):
            return given
        near = self.emissions.provisional | given
        return self.from_partition(data, self.emissions.log_joint(near, data).argmax(axis=1), near) | given

    def log_joint(self, params: Params, data: Rows) -> Array:
        return np.log(self.recursions(params, data.weighted(None)).smoothed() + 1e-12)

    def samples_for_search(self, data: Rows, rng: np.random.Generator) -> list[Rows]:
        size = max(6000, 300 * self.n_components, 3 * self.space.size)
        sample = sequences.sample(data, size, self.family.features, self.transitions.forgets, rng)
        return [] if sample is None else [sample]

    def nudges(self, params: Params, stats: ChainStats, data: Rows) -> Iterator[tuple[str, Params]]:
        if released := self.transitions.released(params, stats) | self._released(params, stats):
            yield "A probability is stuck at zero.", params | released
        if data.labels is None and self.transitions.are_all_moves_free:
            yield from self._splits(params, data)

    def finding(self, problem: Problem, result: Result, place: Place) -> Diagnosis | None:
        unused = np.flatnonzero(self.transitions.unused(result.state.stats))
        finding = super().finding(problem, result, place)
        if finding is None and len(unused) and not self.transitions.has_prior:
            return not_identified(f"No step follows state {unused[0]}, so its transitions are only those of the start.")
        if finding is not None and finding.verdict != "degenerate":
            return finding
        return self.emissions.stray_finding(problem, result.state, place, finding)

    def with_one_component(self) -> Mixture | None:
        return self.emissions.with_one_component()

    def stable_order(self, params: Params) -> Array:
        return self.family.stable_order(params)

    def permuted(self, params: Params, order: Array) -> Params | None:
        def moved(values: Params) -> Params | None:
            own = self.family.permuted(values, order)
            return own and self.transitions.permuted(values, order) | own

        return matching.moved_unless_fixed(self.parameters, params, moved)

    def simulate(self, params: Params, data: Rows, rng: np.random.Generator) -> Rows:
        return simulation.replicate(self, params, data, rng)

    def resample(self, data: Rows, rng: np.random.Generator) -> Rows:
        self.require_units(self.n_units(data), 10)
        weights = self.emissions.resample(data[starts_of(data)], rng).weight_of_each
        return data.weighted(weights[sequences.numbers(data)], frequencies=data.frequencies)

    def n_units(self, data: Rows) -> float:
        firsts = data[starts_of(data)]
        return firsts.n if data.frequencies else len(firsts)

    require_units = staticmethod(sequences.require_units)

    def row_log_likelihoods(self, params: Params, data: Rows) -> Array:
        """Of each sequence."""
        return np.bincount(sequences.numbers(data), self.recursions(params, data).predictive())

    def blocks(self, data: Rows, n_rows: int) -> Iterator[tuple[Rows, Array]]:
        yield data, data.weight_of_each[starts_of(data)]

    def log_likelihood(self, params: Params, data: Rows, initial: Array | None = None) -> float:
        return self.recursions(params, data, initial).log_likelihood()

    def entropy(self, params: Params, data: Rows) -> float:
        """Of the whole hidden path given the data: the log-likelihood less its expected complete-data value."""
        recursions = self.recursions(params, data)

        def emitted(rows: Rows, responsibilities: Array) -> float:
            densities = np.where(responsibilities > 0, self.log_densities(params, rows), 0)
            return float(np.sum(responsibilities * densities))

        log_likelihood, counts, of_emissions = recursions.expected(emitted)
        return float(max(log_likelihood - of_emissions - counts.log_probability(recursions.chain), 0))


def recorded_states(rows: Rows) -> Array:
    """The state that each row records, or -1."""
    return np.nan_to_num(rows.numbers[:, 0], nan=-1).astype(int)
