"""A finite mixture of any family, as a model for the engine."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.batches import add_up
from emkit.data.rows import Rows
from emkit.engine.partitioned import PartitionedModel
from emkit.families.family import Family
from emkit.kernels.posterior import Outputs
from emkit.models.coreset import coreset
from emkit.parameters import Simplex, Space

_LEAST_WEIGHT = 1e-300


class MixtureStats(NamedTuple):
    counts: Array
    components: Any


class Mixture(PartitionedModel):
    """`weights` has an entry for each component of the family, and a last one for the noise, if there is any.

    Noise has the same `log_noise_density` everywhere. With `hard` assignment, each row goes wholly to its most
    probable component, and the objective is the classification log-likelihood.
    """

    trusted = True
    precision = 1e-7

    def __init__(
        self,
        family: Family,
        *,
        fixed: Mapping[str, Any] | None = None,
        log_noise_density: float | None = None,
        hard: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components, self.hard, self.n_jobs = family.n_components, hard, n_jobs
        self.log_noise_density = log_noise_density
        self.noisy = log_noise_density is not None
        self.space = Space({"weights": Simplex(self.n_components + self.noisy), **family.parameters}).holding(fixed)
        self.parameters = self.space.constraints
        self.family = family.holding(self.parameters)
        self.simplex: Simplex = self.parameters["weights"]  # type: ignore[assignment]
        self.ascends, self.exact_m_step = self.family.ascends, self.family.exact_m_step

    def log_weights(self, params: Params) -> Array:
        log_weights = np.log(np.maximum(params["weights"], _LEAST_WEIGHT))
        if self.log_noise_density is not None:
            log_weights[-1] += self.log_noise_density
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

    def evaluate(self, params: Params, data: Rows, outputs: Outputs) -> bool:
        """Fill the outputs for every row. Return whether all rows have a positive density."""
        fill = self.family.evaluation(params, self.log_weights(params))
        check = add_up(lambda batch, place: fill(batch, outputs.at(place)), data, self.family.work_per_row, self.n_jobs)
        return bool(np.isfinite(check))

    def log_joint(self, params: Params, data: Rows) -> Array:
        joint = np.empty((len(params["weights"]), len(data))).T
        self.evaluate(params, data, Outputs(log_joint=joint))
        if data.labels is not None:
            known = data.labels[:, None]
            joint[(known >= 0) & (known != np.arange(joint.shape[1]))] = -np.inf
        return joint

    def row_log_likelihoods(self, params: Params, data: Rows) -> Array:
        if data.labels is not None:
            return np.logaddexp.reduce(self.log_joint(params, data), axis=1)
        log_density = np.empty(len(data))
        self.evaluate(params, data, Outputs(log_density=log_density))
        return log_density

    def features(self, data: Rows) -> tuple[Array, Array]:
        return self.family.features(data), data.weight_of_each

    def from_partition(self, data: Rows, labels: Array, near: Params | None = None) -> Params:
        n_weights = self.n_components + self.noisy
        params = near or self.space.impose({"weights": np.full(n_weights, 1 / n_weights), **self.family.initial()})
        if self.noisy:
            labels = np.where(labels < 0, self.n_components, labels)
        if data.labels is not None:
            labels = np.where(data.labels < 0, labels, data.labels)
        if labels.min() < 0:
            data = data.weighted(data.weight_of_each * (labels >= 0))
        stats, _ = self.e_step(params | {"weights": np.ones(n_weights)}, data.labelled(labels))
        if not stats.counts.all():  # A weight of zero could never grow.
            stats = stats._replace(counts=np.where(stats.counts > 0, stats.counts, 0.02 * stats.counts.mean()))
        return self.m_step(params, stats)

    def sample_for_search(self, data: Rows, rng: np.random.Generator) -> Rows:
        return coreset(data, self.family, self.space.size, rng, self.n_jobs)

    def collapse(self, params: Params, stats: MixtureStats, data: Rows) -> str | None:
        k = self.n_components

        def count_rows() -> Array:
            return (stats if data.frequencies else self.e_step(params, data.weighted(None))[0]).counts[:k]

        for c in np.flatnonzero(stats.counts[:k] < 1e-9 * data.n):
            if any(constraint.free[c].any() for constraint in self.family.parameters.values()):
                return f"Component {c} holds no rows."
        found = self.family.collapse(params, stats.counts[:k], count_rows)
        return found and f"Component {found[0]} {found[1]}."

    def nudges(self, params: Params, stats: MixtureStats, data: Rows) -> Iterator[tuple[str, Params]]:
        return iter(())
