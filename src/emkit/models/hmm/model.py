"""A hidden Markov model with emissions of any family, as a model for the engine."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.engine import Problem, Result
from emkit.errors import InferenceError
from emkit.families import Family
from emkit.fitting import Place
from emkit.inference.verdict import Diagnosis, not_identified
from emkit.kernels.chains import stepwise
from emkit.models.components import matching, sequences
from emkit.models.components.base import ComponentModel
from emkit.models.components.sequences import starts_of
from emkit.models.hmm.chain import Chain
from emkit.models.hmm.information import ChainForms
from emkit.models.hmm.recursions import Recursions, expected_by_run
from emkit.models.hmm.transitions import ChainStats, StationaryTransitions, Transitions
from emkit.models.mixture.model import Mixture
from emkit.models.mixture.weights import Weights
from emkit.parameters import Coordinates, Metric


class HiddenMarkov(ComponentModel):
    """The family gives the emissions, and `transitions` the chain of states.

    By default that is homogeneous. If it is `steady`, sequences start from the stationary distribution. A prior adds
    `pseudocount` to the count of every move and first state.
    """

    noun = "State"

    def __init__(
        self,
        family: Family,
        *,
        fixed: Mapping[str, Any] | None = None,
        steady: bool = False,
        pseudocount: float = 0.0,
        transitions: Transitions | None = None,
        n_jobs: int | None = None,
    ) -> None:
        kind = StationaryTransitions if steady else Transitions
        self.transitions = transitions or kind(family.n_components, pseudocount)
        self.steady = self.transitions.stationary
        self.pseudocount = self.transitions.pseudocount
        super().__init__(family, self.transitions, fixed, n_jobs)

    @cached_property
    def emissions(self) -> Mixture:
        """The same components without the chain, for all that does not depend on the order of the rows."""
        fixed = {name: c.fixed for name, c in self.family.parameters.items() if c.fixed is not None}
        weights = Weights(self.transitions.n_states, self.transitions.runs)
        return Mixture(self.family, fixed=fixed, weights=weights, n_jobs=self.n_jobs)

    def stacked(self, n_runs: int) -> HiddenMarkov | None:
        family = self._stacked_family(n_runs)
        transitions = self.transitions.stacked(n_runs)
        if family is None or transitions is None:
            return None
        return HiddenMarkov(family, transitions=transitions, n_jobs=self.n_jobs)

    def pooled(self, data_sets: Sequence[Rows]) -> None:
        """The recursions take one set of weights."""

    @cached_property
    def loosest_chain(self) -> Chain:
        return self.transitions.loosest()

    def chain(self, params: Params) -> Chain:
        return self.transitions.chain(params)

    def recursions(self, params: Params, data: Rows, chain: Chain | None = None) -> Recursions:
        chain = chain or self.chain(params)
        return Recursions(partial(self.log_densities, params), chain, data, self.family.work_per_row, self.n_jobs)

    def e_step(self, params: Params, data: Rows) -> tuple[ChainStats, float]:
        statistics = partial(self.family.statistics, params)
        log_likelihood: Any
        if self.transitions.runs:
            log_density = partial(self.family.log_density, params)
            log_likelihood, firsts, moves, stats = expected_by_run(log_density, statistics, self.chain(params), data)
        else:
            log_likelihood, firsts, moves, stats = self.recursions(params, data).expected(statistics)
        return ChainStats(firsts + moves.sum(axis=-2), stats, firsts, moves), log_likelihood

    def m_step(self, params: Params, stats: ChainStats) -> Params:
        return self.transitions.maximize(params, stats) | self.family.maximize(params, stats.components)

    def gradient(self, params: Params, stats: ChainStats) -> Params:
        return self.transitions.gradient(params, stats) | self.family.gradient(params, stats.components)

    def closed_forms(self, params: Params, stats: ChainStats, coordinates: Coordinates) -> ChainForms | None:
        expansion = self._family_expansion(params)
        return None if expansion is None else ChainForms(self, expansion, coordinates, stats)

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
        sample = sequences.sample(data, size, self.family.features, self.transitions.all_free, rng)
        return [] if sample is None else [sample]

    def nudges(self, params: Params, stats: ChainStats, data: Rows) -> Iterator[tuple[str, Params]]:
        if released := self.transitions.released(params, stats) | self._released(params, stats):
            yield "A probability is stuck at zero.", params | released
        if data.labels is None and self.parameters["transition"].fixed is None:
            yield from self._splits(params, data)

    def finding(self, problem: Problem, result: Result, place: Place) -> Diagnosis | None:
        stays = result.state.stats.moves.sum(axis=1)
        unused = np.flatnonzero((stays < 1e-3) & (self.parameters["transition"].free.sum(axis=1) > 1))
        finding = super().finding(problem, result, place)
        if finding is None and len(unused) and not self.pseudocount:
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

    def sample(
        self, params: Params, chain: Chain, sequence_starts: Array, rng: np.random.Generator, like: Rows | None = None
    ) -> Rows:
        """New sequences, labelled with their states."""
        states = np.empty(len(sequence_starts), np.int64)
        stepwise.draw_chain(sequence_starts, chain.initial, chain.transition, rng.random(len(states)), states)
        values = matching.drawn_from(self.family, params, states, rng, like)
        return Rows(values, labels=states, sequence_starts=sequence_starts)

    def simulate(self, params: Params, data: Rows, rng: np.random.Generator) -> Rows:
        like = sequences.repeated(data)
        return matching.observed_like(self.sample(params, self.chain(params), starts_of(like), rng, like), like)

    def resample(self, data: Rows, rng: np.random.Generator) -> Rows:
        self.require_units(self.n_units(data), 10)
        weights = self.emissions.resample(data[starts_of(data)], rng).weight_of_each
        return data.weighted(weights[sequences.numbers(data)], frequencies=data.frequencies)

    def n_units(self, data: Rows) -> float:
        firsts = data[starts_of(data)]
        return firsts.n if data.frequencies else len(firsts)

    def require_units(self, count: float, fewest: int) -> None:
        if count < fewest:
            raise InferenceError(
                f"This treats whole sequences as independent units, and needs at least {fewest}, but there "
                f"are {count:g}. The default errors, or method='parametric_bootstrap', need only one."
            )

    def row_log_likelihoods(self, params: Params, data: Rows) -> Array:
        """Of each sequence."""
        return np.bincount(sequences.numbers(data), self.recursions(params, data).predictive())

    def blocks(self, data: Rows, n_rows: int) -> Iterator[tuple[Rows, Array]]:
        yield data, data.weight_of_each[starts_of(data)]

    def log_likelihood(self, params: Params, data: Rows, chain: Chain | None = None) -> float:
        return self.recursions(params, data, chain).log_likelihood()

    def entropy(self, params: Params, data: Rows) -> float:
        """Of the whole hidden path given the data: the log-likelihood less its expected complete-data value."""
        recursions = self.recursions(params, data)

        def emitted(rows: Rows, responsibilities: Array) -> float:
            densities = np.where(responsibilities > 0, self.log_densities(params, rows), 0)
            return float(np.sum(responsibilities * densities))

        log_likelihood, firsts, moves, complete = recursions.expected(emitted)
        for counts, chances in ((firsts, recursions.chain.initial), (moves, recursions.chain.transition)):
            complete += np.sum(counts * np.log(chances + 1e-300))
        return float(max(log_likelihood - complete, 0))
