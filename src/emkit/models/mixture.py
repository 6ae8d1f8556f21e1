"""A finite mixture of any family, as a model for the engine."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.batches import add_up
from emkit.data.rows import Rows
from emkit.data.threads import serial_blas
from emkit.engine.partitioned import PartitionedModel
from emkit.errors import InferenceError
from emkit.families.family import Evaluation, Family
from emkit.kernels.posterior import Outputs
from emkit.models import components
from emkit.models.coreset import coresets
from emkit.models.noise import Box
from emkit.parameters import Simplex, Space

_LEAST_WEIGHT = 1e-300


class MixtureStats(NamedTuple):
    counts: Array
    components: Any


class Mixture(PartitionedModel):
    """`weights` has an entry for each component of the family, and a last one for the noise, if there is any.

    Noise is uniform on a box. With `hard` assignment, each row goes wholly to its most
    probable component, and the objective is the classification log-likelihood.
    """

    trusted = independent_rows = True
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
        self.features_share_units = self.family.shares_units

    def log_weights(self, params: Params) -> Array:
        log_weights = np.log(np.maximum(params["weights"], _LEAST_WEIGHT))
        if self.noise is not None:
            log_weights[-1] += self.noise.log_density
        return log_weights

    def e_step(self, params: Params, data: Rows) -> tuple[MixtureStats, float]:
        expect = self.family.expectation(params, self.log_weights(params), self.hard)
        log_likelihood, *stats = add_up(lambda batch, _: expect(batch), data, self.family.work_per_row, self.n_jobs)
        return MixtureStats(*stats), log_likelihood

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

    def evaluation(self, params: Params) -> Evaluation:
        return self.family.evaluation(params, self.log_weights(params))

    def fill(self, evaluation: Evaluation, data: Rows, outputs: Outputs, n_jobs: int | None = None) -> bool:
        """Fill the outputs for every row. Return whether all rows have a positive density."""

        def of_batch(batch: Rows, place: slice) -> float:
            return evaluation(batch, outputs if batch is data else outputs.at(place))

        return math.isfinite(add_up(of_batch, data, self.family.work_per_row, n_jobs or self.n_jobs))

    def log_joint(self, params: Params, data: Rows) -> Array:
        joint = np.empty((len(params["weights"]), len(data))).T
        self.fill(self.evaluation(params), data, Outputs(log_joint=joint))
        if data.labels is not None:
            known = data.labels[:, None]
            joint[(known >= 0) & (known != np.arange(joint.shape[1]))] = -np.inf
        return joint

    def row_log_likelihoods(self, params: Params, data: Rows) -> Array:
        if data.labels is not None:
            return np.logaddexp.reduce(self.log_joint(params, data), axis=1)
        log_density = np.empty(len(data))
        self.fill(self.evaluation(params), data, Outputs(log_density=log_density))
        return log_density

    def features(self, data: Rows) -> tuple[Array, Array]:
        return self.family.features(data), data.weight_of_each

    @cached_property
    def _provisional(self) -> Params:
        return self.space.impose({"weights": np.ones(self.n_components + self.noisy), **self.family.initial()})

    def from_partition(self, data: Rows, labels: Array, near: Params | None = None) -> Params:
        params = near or self._provisional
        if self.noisy:
            labels = np.where(labels < 0, self.n_components, labels)
        if data.labels is not None:
            labels = components.agreeing_with(data.labels, labels, self.n_components)
        if labels.min() < 0:
            data = data.weighted(data.weight_of_each * (labels >= 0))
        stats, _ = self.e_step(params, data.labelled(labels))
        if not stats.counts.all():  # A weight of zero could never grow.
            stats = stats._replace(counts=np.where(stats.counts > 0, stats.counts, 0.02 * stats.counts.mean()))
        return self.m_step(params, stats)

    def completed(self, given: Params, data: Rows) -> Params:
        """A whole start from one that places the components: the rest comes from the rows nearest to each."""
        if len(given) == len(self.parameters):
            return given
        near, sample = self._provisional | given, data.spaced(100_000)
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

        for c in np.flatnonzero(stats.counts[:k] < 1e-9 * data.n):
            if any(constraint.free[c].any() for constraint in self.family.parameters.values()):
                return f"Component {c} holds no rows."
        found = self.family.collapse(params, stats.counts[:k], count_rows)
        return None if found is None else f"Component {found[0]} {found[1]}."

    def nudges(self, params: Params, stats: MixtureStats, data: Rows) -> Iterator[tuple[str, Params]]:
        if self.hard or data.labels is not None:
            return
        for a, b in components.coinciding(self.family, params, data):
            for nudged in components.pulled_apart(self, params, data, a, b):
                yield f"Components {a} and {b} coincide.", nudged

    def permuted(self, params: Params, order: Array) -> Params:
        weights = np.r_[params["weights"][order], params["weights"][self.n_components :]]
        return {"weights": weights, **{name: params[name][order] for name in self.family.parameters}}

    def allows_order(self, order: Array) -> bool:
        """Whether the components can be put in this order without moving a fixed value."""
        fixed = {
            name: np.where(c.free, np.inf, c.fixed if c.fixed is not None else 0) for name, c in self.parameters.items()
        }
        return all(np.array_equal(value, fixed[name]) for name, value in self.permuted(fixed, order).items())

    def align(self, params: Params, reference: Params) -> Params:
        order = components.matching_order(self.family, params, reference)
        return self.permuted(params, order) if self.allows_order(order) else params

    def sample(self, params: Params, n_rows: int, rng: np.random.Generator) -> Rows:
        """New rows, labelled with the components they came from."""
        values, labels = np.empty((n_rows, len(self.family.columns))), np.empty(n_rows, np.int64)
        k, seed = self.n_components, int(rng.integers(2**63))

        def draw(batch: Rows, place: slice) -> None:
            own = np.random.default_rng([seed, place.start])
            counts = own.multinomial(len(batch), params["weights"] / params["weights"].sum())
            grouped, order = self.family.sample(params, counts[:k], own), own.permutation(len(batch))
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
        drawn = self.sample(params, round(data.n), rng)
        if data.labels is None or drawn.labels is None:
            return drawn.labelled(None)
        n_known = (data.weight_of_each * (data.labels >= 0)).sum()
        return drawn.labelled(np.where(np.arange(len(drawn)) < n_known, drawn.labels, -1))

    def resample(self, data: Rows, rng: np.random.Generator) -> Rows:
        if data.frequencies:
            return data.weighted(rng.multinomial(round(data.n), data.weight_of_each / data.n).astype(float))
        times = np.bincount(rng.integers(len(data), size=len(data)), minlength=len(data))
        return data.weighted(data.weight_of_each * times, frequencies=False)

    def blocks(self, data: Rows, n_rows: int) -> Iterator[tuple[Rows, Array]]:
        for first in range(0, len(data), n_rows):
            block = data[first : first + n_rows]
            yield block, block.weight_of_each
