"""A finite mixture of any family, as a model for the engine."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.batches import add_up
from emkit.data.rows import Rows
from emkit.data.threads import serial_blas
from emkit.engine.partitioned import PartitionedModel
from emkit.engine.problem import Problem
from emkit.engine.walk import Walk
from emkit.errors import InferenceError
from emkit.families.family import Evaluation, Family
from emkit.families.nested import Nested
from emkit.kernels.bayes import to_outputs, to_shares
from emkit.kernels.posterior import Outputs, weights_and_labels
from emkit.models import components
from emkit.models.coreset import coresets
from emkit.models.noise import Box
from emkit.parameters import Simplex, Space

_LEAST_WEIGHT = 1e-300
_MOST_NEWTON_STEPS = 12


class MixtureStats(NamedTuple):
    counts: Array
    components: Any


class Mixture(PartitionedModel):
    """`weights` has an entry for each component of the family, and a last one for the noise, if there is any.

    Noise is uniform on a box. With `hard` assignment, each row goes wholly to its most
    probable component, and the objective is the classification log-likelihood.
    """

    trusted = True
    precision = 1e-7

    def __init__(
        self,
        family: Family,
        *,
        fixed: Mapping[str, Any] | None = None,
        noise: Box | None = None,
        hard: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components, self.hard, self.n_jobs = family.n_components, hard, n_jobs
        self.noise, self.noisy, self.smooth = noise, noise is not None, not hard
        self.space = Space({"weights": Simplex(self.n_components + self.noisy), **family.parameters}).holding(fixed)
        self.parameters = self.space.constraints
        self.family = family.holding(self.parameters)
        self.simplex: Simplex = self.parameters["weights"]  # type: ignore[assignment]
        self.ascends, self.exact_m_step = self.family.ascends, self.family.exact_m_step
        self.has_prior = self.family.has_prior
        self.features_share_units = self.family.shares_units

    def log_weights(self, params: Params) -> Array:
        log_weights = np.log(np.maximum(params["weights"], _LEAST_WEIGHT))
        if self.noise is not None:
            log_weights[-1] += self.noise.log_density
        return log_weights

    def e_step(self, params: Params, data: Rows) -> tuple[MixtureStats, float]:
        log_weights = self.log_weights(params)
        expect = self.family.expectation(params, log_weights, self.hard, data) or partial(
            self._expect, params, log_weights
        )
        log_likelihood, *stats = add_up(lambda batch, _: expect(batch), data, self.family.work_per_row, self.n_jobs)
        return MixtureStats(*stats), log_likelihood

    def _log_densities(self, params: Params, batch: Rows) -> Array:
        densities = self.family.log_density(params, batch)
        return densities if self.noise is None else np.r_[densities, self.noise.log_excess(batch)[None]]

    def _expect(self, params: Params, log_weights: Array, batch: Rows) -> tuple[float, Array, Any]:
        shares, counts = self._log_densities(params, batch), np.zeros(len(log_weights))
        log_likelihood = to_shares(
            shares, log_weights, *weights_and_labels(batch.weights, batch.labels), self.hard, counts
        )
        return log_likelihood, counts, self.family.statistics(params, batch, shares[: self.n_components])

    def shorten(self, previous: Params, params: Params) -> Params | None:
        return params | self.family.shorten(previous, params) if self.family.takes_newton_steps else None

    def independent_rows(self, data: Rows) -> bool:
        return not self.family.hides_more(data)

    def m_step(self, params: Params, stats: MixtureStats) -> Params:
        weights = self.simplex.maximize(stats.counts, params["weights"])
        return {"weights": weights, **self.family.maximize(params, stats.components)}

    def gradient(self, params: Params, stats: MixtureStats) -> Params:
        in_weights = stats.counts / np.maximum(params["weights"], _LEAST_WEIGHT)
        return {"weights": in_weights, **self.family.gradient(params, stats.components)}

    def log_prior(self, params: Params) -> float:
        return self.family.log_prior(params)

    def prior_gradient(self, params: Params) -> Params:
        return {"weights": np.zeros_like(params["weights"]), **self.family.prior_gradient(params)}

    def n_observations(self, data: Rows) -> float:
        return data.n

    def work_per_pass(self, data: Rows) -> float:
        return len(data) * self.family.work_per_row

    def rulers(self, params: Params) -> Mapping[str, Callable[[Array], Array]]:
        return self.family.rulers(params, np.sqrt(params["weights"][: self.n_components] + 1e-9))

    def evaluation(self, params: Params, data: Rows) -> Evaluation:
        log_weights = self.log_weights(params)
        return self.family.evaluation(params, log_weights, data) or (
            lambda batch, outputs: to_outputs(self._log_densities(params, batch), log_weights, outputs)
        )

    def fill(self, params: Params, data: Rows, outputs: Outputs, n_jobs: int | None = None) -> bool:
        """Fill the outputs for every row. Return whether all rows have a positive density."""
        evaluation = self.evaluation(params, data)

        def of_batch(batch: Rows, place: slice) -> float:
            return evaluation(batch, outputs if batch is data else outputs.at(place))

        return math.isfinite(add_up(of_batch, data, self.family.work_per_row, n_jobs or self.n_jobs))

    def log_joint(self, params: Params, data: Rows) -> Array:
        joint = np.empty((len(params["weights"]), len(data))).T
        self.fill(params, data, Outputs(log_joint=joint))
        if data.labels is not None:
            known = data.labels[:, None]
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

    def entropy(self, params: Params, data: Rows) -> float:
        """Of the rows' components given the data."""
        entropy = 0.0
        for block, weights in self.blocks(data, 1 + 2**20 // self.n_components):
            shares = self.posterior(params, block)
            entropy -= float(weights @ (shares * np.log(np.maximum(shares, 1e-300))).sum(axis=1))
        return entropy

    def features(self, data: Rows) -> tuple[Array, Array]:
        return self.family.features(data), data.weight_of_each

    @cached_property
    def provisional(self) -> Params:
        return self.space.impose({"weights": np.ones(self.n_components + self.noisy), **self.family.initial()})

    def from_partition(self, data: Rows, labels: Array, near: Params | None = None) -> Params:
        params = near or self.provisional
        if self.noisy:
            labels = np.where(labels < 0, self.n_components, labels)
        if data.labels is not None:
            labels = components.agreeing_with(data.labels, labels, self.n_components)
        if labels.min() < 0:
            data = data.weighted(data.weight_of_each * (labels >= 0))
        data = data.labelled(labels)
        if isinstance(self.family, Nested) and near is None:
            params = params | self._within_components(self.family, data)
        if self.family.takes_newton_steps:  # One step is then only part of the way.
            walk = Walk(Problem(self, data, self.space), params)
            while walk.n_iter < _MOST_NEWTON_STEPS and walk.plain_gain > 1e-2 * data.n:
                walk.step()
            params, stats = walk.state[:2]
        else:
            stats, _ = self.e_step(params, data)
            params = self.m_step(params, stats)
        if not stats.counts.all():  # A weight of zero could never grow.
            counts = np.where(stats.counts > 0, stats.counts, 0.02 * stats.counts.mean())
            params = params | {"weights": self.simplex.maximize(counts, params["weights"])}
        return params | self.family.interior(params)

    def _within_components(self, family: Nested, data: Rows) -> Params:
        """Parts that start alike stay alike, so each component's rows are first dealt out along their longest axis."""
        parts = Mixture(family.parts[0], n_jobs=self.n_jobs)
        own = parts.from_partition(data.labelled(None), components.dealt_out(family, data))
        return family.joined([{name: value for name, value in own.items() if name != "weights"}])

    def completed(self, given: Params, data: Rows) -> Params:
        """A whole start from one that places the components: the rest comes from the rows nearest to each."""
        if len(given) == len(self.parameters):
            return given
        near, sample = self.provisional | given, data.spaced(100_000)
        labels = self.log_joint(near, sample)[:, : self.n_components].argmax(axis=1)
        return self.from_partition(sample, labels, near) | given

    def samples_for_search(self, data: Rows, rng: np.random.Generator) -> list[Rows]:
        family, k = self.family, self.n_components
        size = max(3000, 150 * k, min(4 * self.space.size, 30 * k * (len(family.columns) + 1)))
        return coresets(data, size, k, family.features, family.shares_units, rng, self.n_jobs)

    def collapse(self, params: Params, stats: MixtureStats, data: Rows) -> str | None:
        k = self.n_components

        def count_rows() -> Array:
            return (stats if data.frequencies else self.e_step(params, data.unweighted())[0]).counts[:k]

        found = components.collapse(self.family, params, stats.components, stats.counts[:k], count_rows)
        return None if found is None else f"Component {found[0]} {found[1]}."

    def nudges(self, params: Params, stats: MixtureStats, data: Rows) -> Iterator[tuple[str, Params]]:
        if self.hard or data.labels is not None:
            return
        if released := self.family.released(params, stats.components):
            yield "A probability is stuck at zero.", params | released
        for a, b in components.coinciding(self.family, params, data):
            for nudged in components.pulled_apart(self, params, data, a, b):
                yield f"Components {a} and {b} coincide.", nudged

    def permuted(self, params: Params, order: Array) -> Params | None:
        """The components in another order, or None if that would move a fixed value or mix up unlike ones."""

        def moved(values: Params) -> Params | None:
            own = self.family.permuted(values, order)
            return own and {"weights": np.r_[values["weights"][order], values["weights"][self.n_components :]], **own}

        return components.moved_unless_fixed(self.parameters, params, moved)

    def align(self, params: Params, reference: Params) -> Params:
        return self.permuted(params, components.matching_order(self.family, params, reference)) or params

    def sample(self, params: Params, n_rows: int, rng: np.random.Generator, like: Rows | None = None) -> Rows:
        """New rows, labelled with the components they came from. Any totals are those of the rows `like`."""
        values, labels = np.empty((n_rows, len(self.family.columns))), np.empty(n_rows, np.int64)
        k, seed = self.n_components, int(rng.integers(2**63))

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

    def simulate(self, params: Params, data: Rows, rng: np.random.Generator) -> Rows:
        if not data.frequencies:
            raise InferenceError("The parametric bootstrap cannot make up sampling weights. Use method='bootstrap'.")
        like = (
            data if data.weights is None else data[np.repeat(np.arange(len(data)), np.round(data.weights).astype(int))]
        )
        return components.observed_like(self.sample(params, len(like), rng, like), like)

    def resample(self, data: Rows, rng: np.random.Generator) -> Rows:
        if data.frequencies:
            return data.weighted(rng.multinomial(round(data.n), data.weight_of_each / data.n).astype(float))
        times = np.bincount(rng.integers(len(data), size=len(data)), minlength=len(data))
        return data.weighted(data.weight_of_each * times, frequencies=False)

    def blocks(self, data: Rows, n_rows: int) -> Iterator[tuple[Rows, Array]]:
        for first in range(0, len(data), n_rows):
            block = data[first : first + n_rows]
            yield block, block.weight_of_each
