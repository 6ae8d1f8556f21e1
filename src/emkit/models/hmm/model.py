"""A hidden Markov model with emissions of any family, as a model for the engine."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.engine.partitioned import PartitionedModel
from emkit.errors import InferenceError
from emkit.families.categories import floored_counts, released_table
from emkit.families.family import Family
from emkit.kernels.chains import stepwise
from emkit.models.components import matching, sequences
from emkit.models.components.sequences import starts_of
from emkit.models.hmm.chain import Chain, best_by_swaps, stationary, stationary_gradient, transition_under_stationarity
from emkit.models.hmm.recursions import Recursions
from emkit.models.mixture.model import Mixture
from emkit.parameters import Escape, Simplex, Space


class ChainStats(NamedTuple):
    counts: Array
    components: Any
    firsts: Array
    moves: Array


class HiddenMarkov(PartitionedModel):
    """If it is `steady`, sequences start from the stationary distribution, and `initial` is no parameter.

    A prior adds `pseudocount` to the count of every move and first state.
    """

    trusted = True
    precision = 1e-7
    noise = None

    def __init__(
        self,
        family: Family,
        *,
        fixed: Mapping[str, Any] | None = None,
        steady: bool = False,
        pseudocount: float = 0.0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = k = family.n_components
        self.steady = steady
        self.pseudocount = pseudocount
        self.n_jobs = n_jobs
        chain = ({} if steady else {"initial": Simplex(k)}) | {"transition": Simplex((k, k))}
        self.space = Space({**chain, **family.parameters}).holding(fixed)
        self.parameters = self.space.constraints
        self.family = family.holding(self.parameters)
        self.work_per_row = self.family.work_per_row + k * (100 + 4 * k)
        self.simplexes: dict[str, Any] = {name: self.parameters[name] for name in chain}
        self.ascends = self.family.ascends
        self.exact_m_step = self.family.exact_m_step and not steady
        self.has_prior = bool(pseudocount) or self.family.has_prior
        self.reported = self.family.reported if family.rotates else None
        self.features_share_units = self.family.shares_units
        self.remedy = self.family.remedy or self.remedy

    @cached_property
    def emissions(self) -> Mixture:
        """The same components without the chain, for all that does not depend on the order of the rows."""
        return Mixture(
            self.family,
            n_jobs=self.n_jobs,
            fixed={n: c.fixed for n, c in self.family.parameters.items() if c.fixed is not None},
        )

    @cached_property
    def loosest_chain(self) -> Chain:
        """With no zeros but those that are fixed."""
        return self.chain({name: c.impose(np.ones(c.shape)) for name, c in self.simplexes.items()})

    def chain(self, params: Params) -> Chain:
        transition = np.ascontiguousarray(params["transition"])
        return Chain(stationary(transition) if self.steady else np.ascontiguousarray(params["initial"]), transition)

    def recursions(self, params: Params, data: Rows, chain: Chain | None = None) -> Recursions:
        chain = chain or self.chain(params)
        return Recursions(partial(self.family.log_density, params), chain, data, self.family.work_per_row, self.n_jobs)

    def e_step(self, params: Params, data: Rows) -> tuple[ChainStats, float]:
        log_likelihood, firsts, moves, stats = self.recursions(params, data).expected(
            partial(self.family.statistics, params)
        )
        return ChainStats(firsts + moves.sum(axis=0), stats, firsts, moves), log_likelihood

    def m_step(self, params: Params, stats: ChainStats) -> Params:
        counts = {
            name: floored_counts(own, self.pseudocount) * (params[name] > 0)
            for name, own in (("initial", stats.firsts), ("transition", stats.moves))
            if name in self.simplexes
        }
        if self.steady:
            chain = {
                "transition": transition_under_stationarity(
                    self.simplexes["transition"], counts["transition"], stats.firsts, params["transition"]
                )
            }
        else:
            chain = {name: self.simplexes[name].maximize(own, params[name]) for name, own in counts.items()}
        return chain | self.family.maximize(params, stats.components)

    def gradient(self, params: Params, stats: ChainStats) -> Params:
        chain = {"transition": stats.moves / np.maximum(params["transition"], 1e-300)}
        if self.steady:
            chain["transition"] += stationary_gradient(params["transition"], stats.firsts)
        else:
            chain["initial"] = stats.firsts / np.maximum(params["initial"], 1e-300)
        return chain | self.family.gradient(params, stats.components)

    def log_prior(self, params: Params) -> float:
        own = self.pseudocount and sum(
            np.log(params[name][c.free] + 1e-300).sum() for name, c in self.simplexes.items()
        )
        return float(self.pseudocount * own) + self.family.log_prior(params)

    def prior_gradient(self, params: Params) -> Params:
        return {
            name: self.pseudocount / (params[name] + 1e-300) for name in self.simplexes
        } | self.family.prior_gradient(params)

    def shorten(self, previous: Params, params: Params) -> Params | None:
        return self.emissions.shorten(previous, params)

    def n_observations(self, data: Rows) -> float:
        return data.n

    def step_metric(self, params: Params) -> Mapping[str, Callable[[Array], Array]]:
        importance = np.full(self.n_components, self.n_components**-0.5)
        # A few first states weigh little beside all the steps.
        own = {} if self.steady else {"initial": (0.02 / self.simplexes["initial"].scale(params["initial"])).__mul__}
        return own | self.family.step_metric(params, importance)

    def unremarkable_boundaries(self, data: Any) -> tuple[str, ...]:
        """One sequence has one first state, so the best initial distribution is always certain of it."""
        return ("initial",) if starts_of(data).sum() == 1 else ()

    def features(self, data: Rows) -> tuple[Array, Array]:
        own = self.family.features(data)
        # A state may show only over several steps, as in how often a symbol occurs.
        return own if self.family.continuous else np.c_[own, sequences.moving_average(own)], data.weight_of_each

    def other_features(self, data: Rows) -> list[Array]:
        return [np.c_[own, sequences.moving_average(own)] for own in self.family.other_features(data)]

    def from_partition(self, data: Rows, labels: Array, near: Params | None = None) -> Params:
        k = self.n_components
        labels = labels if data.labels is None else matching.agreeing_with(data.labels, labels, k)
        labels = self._in_the_order_of_the_chain(data, labels) if near is None and data.labels is None else labels
        own = self.emissions.from_partition(data.labelled(None), labels, near and near | {"weights": np.full(k, 1 / k)})
        moves = sequences.counted(data, labels, k)[1]
        counts = {"initial": np.ones(k), "transition": moves + (1 + 0.03 * moves.sum(axis=1, keepdims=True)) / k}
        return {name: c.maximize(counts[name], counts[name]) for name, c in self.simplexes.items()} | {
            n: own[n] for n in self.family.parameters
        }

    def _in_the_order_of_the_chain(self, data: Rows, labels: Array) -> Array:
        """A chain with fixed entries tells the states apart, so the parts of a partition are numbered to suit it."""
        if all(constraint.fixed is None for constraint in self.simplexes.values()):
            return labels
        k = self.n_components
        known = labels >= 0
        sizes = np.maximum(np.bincount(labels[known], minlength=k), 1)
        when = np.bincount(labels[known], sequences.positions(data)[known], k) / sizes
        firsts, moves = sequences.counted(data, labels, k)

        def suitability(order: Array) -> float:
            counts = {"initial": firsts[order], "transition": moves[np.ix_(order, order)]}
            # A partition has stray rows, so a move that is ruled out only counts against an order.
            return sum(
                float(np.sum(counts[name] * np.log(c.maximize(counts[name], np.ones(c.shape)) + 1e-4)))
                for name, c in self.simplexes.items()
            )

        order = best_by_swaps(suitability, when.argsort())  # By time, as suits a chain from left to right.
        return np.where(known, order.argsort()[labels], -1)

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
        anywhere = all(constraint.fixed is None for constraint in self.simplexes.values())
        sample = sequences.sample(data, size, self.family.features, anywhere, rng)
        return [] if sample is None else [sample]

    def collapse(self, params: Params, stats: ChainStats, data: Rows) -> str | None:
        def count_rows() -> Array:
            return (stats if data.frequencies else self.e_step(params, data.unweighted())[0]).counts

        found = matching.collapse(self.family, params, stats.components, stats.counts, count_rows)
        return None if found is None else f"State {found[0]} {found[1]}."

    def escapes(self, params: Params, stats: ChainStats) -> Iterator[Escape]:
        return self.family.escapes(params, stats.components)

    def nudges(self, params: Params, stats: ChainStats, data: Rows) -> Iterator[tuple[str, Params]]:
        counts = {"initial": stats.firsts, "transition": stats.moves}
        tables = {
            name: released_table(c, params[name], counts[name], 0.3 if name == "initial" else 1e-3)
            for name, c in self.simplexes.items()
        }
        if moved := {name: table for name, table in tables.items() if table is not None} | (
            self.family.released(params, stats.components) or {}
        ):
            yield "A probability is stuck at zero.", params | moved
        if data.labels is None and self.parameters["transition"].fixed is None:
            for a, b in matching.coinciding(self.family, params, data):
                for nudged in matching.pulled_apart(self, params, data, a, b):
                    yield f"States {a} and {b} coincide.", nudged

    def stable_order(self, params: Params) -> Array:
        return self.family.stable_order(params)

    def permuted(self, params: Params, order: Array) -> Params | None:
        def moved(values: Params) -> Params | None:
            own = self.family.permuted(values, order)
            return own and {name: values[name][np.ix_(*[order] * values[name].ndim)] for name in self.simplexes} | own

        return matching.moved_unless_fixed(self.parameters, params, moved)

    def align(self, params: Params, reference: Params) -> Params:
        params = self.permuted(params, matching.matching_order(self.family, params, reference)) or params
        return self.family.reported(params, reference)

    def sample(
        self, params: Params, chain: Chain, sequence_starts: Array, rng: np.random.Generator, like: Rows | None = None
    ) -> Rows:
        """New sequences, labelled with their states."""
        states = np.empty(len(sequence_starts), np.int64)
        stepwise.draw_chain(sequence_starts, chain.initial, chain.transition, rng.random(len(states)), states)
        return Rows(
            matching.drawn_from(self.family, params, states, rng, like), labels=states, sequence_starts=sequence_starts
        )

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

        def emitted(rows: Rows, shares: Array) -> float:
            return float(np.sum(shares * np.where(shares > 0, self.family.log_density(params, rows), 0)))

        log_likelihood, firsts, moves, complete = recursions.expected(emitted)
        for counts, chances in ((firsts, recursions.chain.initial), (moves, recursions.chain.transition)):
            complete += np.sum(counts * np.log(chances + 1e-300))
        return float(max(log_likelihood - complete, 0))
