"""k-means: hard assignment to Gaussians with equal weights and one spherical variance.

The variance never changes an assignment, so it is no parameter here. The objective is the classification
log-likelihood with the variance at its best, less constants: -(n d / 2) log(inertia).
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows, add_up
from emkit.data.matrices.sparse import SparseCells
from emkit.engine import PartitionedModel, Problem, Result, SearchBudget, Settings, State
from emkit.engine.search import search
from emkit.engine.search.partitions import Cloud, random_seeds, spread_seeds
from emkit.fitting import Place, Profiled, ReadyMade
from emkit.inference.verdict import Diagnosis, degenerate
from emkit.kernels.gaussian.passes import Densities, evaluate
from emkit.kernels.nearest import Centres
from emkit.kernels.ordering import lexical_order
from emkit.kernels.posterior import NO_WEIGHTS, Outputs
from emkit.kernels.wide.screening import ScreenedCentres, is_wide
from emkit.kernels.wide.sparse import SparseCentres, summed
from emkit.models.codebook.effort import FEW_STEPS, best_partition, is_large
from emkit.models.components.coreset import coresets
from emkit.models.components.matching import closest_pairing
from emkit.models.components.strays import Strays, far_below, smallest_component
from emkit.parameters import Metric, Real, Space

_UNWANTED = np.empty(0)


class LloydStats(NamedTuple):
    inertia: float
    counts: Array
    sums: Array
    """Of the deviations from the current centres."""


class Lloyd(PartitionedModel, ReadyMade, Profiled):
    trusted = features_share_units = True
    smooth = False

    def __init__(self, k: int, d: int, fixed: Mapping[str, Any] | None = None, n_jobs: int | None = None) -> None:
        self.n_components = k
        self.d = d
        self.n_jobs = n_jobs
        self.space = Space({"means": Real((k, d))}).holding(fixed)
        self.parameters = self.space.constraints
        self.work_per_row = k * (6 + d) + 30 * d + 30

    def inertia(self, objective: Array, n: float) -> Array:
        return np.exp(objective / (-n * self.d / 2)) - 1e-300

    def nearest(self, params: Params, data: Rows, distances: Array = _UNWANTED) -> Array | None:
        """Each row's nearest centre, or None if a value is not finite. Squared `distances` are written if given."""
        labels = np.empty(len(data), np.int64)
        nearest = _sparse_nearest(params["means"]) if data.sparse else _centres(params["means"], data).nearest

        def fill(batch: Rows, place: slice) -> float:
            return nearest(batch.values, labels[place], distances[place])

        return labels if math.isfinite(add_up(fill, data, self.work_per_row, self.n_jobs)) else None

    def distances(self, params: Params, data: Rows) -> Array:
        """Squared, rows x centres."""
        if data.sparse:
            return SparseCentres(params["means"]).distances(data.sparse.matrix, data.sparse.squared_lengths())
        result = np.empty((len(data), self.n_components))

        def fill(batch: Rows, place: slice) -> None:
            all_distances(batch.numbers, params["means"], result[place])

        add_up(fill, data, self.work_per_row, self.n_jobs)
        return result

    def sums(self, params: Params, data: Rows) -> LloydStats:
        if data.sparse:
            labels = self.nearest(params, data, distances := np.empty(len(data)))
            assert labels is not None
            counts = np.bincount(labels, data.weight_of_each, self.n_components)
            sums = summed(data.sparse.matrix, labels, data.weight_of_each, self.n_components)
            return LloydStats(float(data.weight_of_each @ distances), counts, sums - counts[:, None] * params["means"])
        centres = _centres(params["means"], data)

        def of_batch(batch: Rows, _: slice) -> tuple[float, Array, Array]:
            return centres.lloyd(batch.values, NO_WEIGHTS if batch.weights is None else batch.weights)

        return LloydStats(*add_up(of_batch, data, self.work_per_row, self.n_jobs, self.n_components * self.d))

    def with_objective(self, stats: LloydStats, n: float) -> tuple[LloydStats, float]:
        return stats, -n * self.d / 2 * math.log(stats.inertia + 1e-300)

    def e_step(self, params: Params, data: Rows) -> tuple[LloydStats, float]:
        stats = self.sums(params, data)
        if not stats.counts.all() and stats.inertia > 0:
            self._refill(params, data, stats)
        return self.with_objective(stats, data.n)

    def _refill(self, params: Params, data: Rows, stats: LloydStats) -> None:
        """Hand the rows that lie farthest from their centres to the empty clusters, as scikit-learn does."""
        empty = np.flatnonzero((stats.counts == 0) & self.parameters["means"].free.all(axis=1))
        labels = self.nearest(params, data, distances := np.empty(len(data)))
        assert labels is not None
        farthest = np.argpartition(distances * (data.weight_of_each > 0), -len(empty))[::-1]
        for c, row in zip(empty, farthest, strict=False):
            weight = data.weight_of_each[row]
            values = data[row : row + 1].numbers[0]
            for cluster, share in ((labels[row], -weight), (c, weight)):
                stats.counts[cluster] += share
                stats.sums[cluster] += share * (values - params["means"][cluster])

    def m_step(self, params: Params, stats: LloydStats) -> Params:
        shift = stats.sums / np.where(stats.counts > 0, stats.counts, np.inf)[:, None]
        return self.space.impose({"means": params["means"] + shift})  # Q treats every entry apart.

    def features(self, data: Rows) -> tuple[Array, Array]:
        return data.numbers, data.weight_of_each

    def from_partition(self, data: Rows, labels: Array, near: Params | None = None) -> Params:
        if data.sparse:
            weights = data.weight_of_each * (labels >= 0)
            labels = np.maximum(labels, 0)
            counts = np.bincount(labels, weights, self.n_components)[:, None]
            return {"means": summed(data.sparse.matrix, labels, weights, len(counts)) / np.where(counts > 0, counts, 1)}
        origin = data[:1].numbers
        memberships = (labels == np.arange(self.n_components)[:, None]) * data.weight_of_each
        counts = memberships.sum(axis=1, keepdims=True)
        return {"means": origin + memberships @ (data.numbers - origin) / np.where(counts > 0, counts, 1)}

    def log_joint(self, params: Params, data: Rows) -> Array:
        distances = self.distances(params, data)
        return distances / (-2 * np.average(distances.min(axis=1), weights=data.weight_of_each) / self.d - 1e-300)

    def search(
        self, problem: Problem, settings: Settings, budget: SearchBudget, given: Params, rng: np.random.Generator
    ) -> Result:
        data = problem.data
        if not (given or data.sparse) and self._counts_steps(data, settings, budget):
            return self._from_seeds(problem, settings, budget, rng)
        if not given and is_large(data, self.n_components) and (data.sparse or self.parameters["means"].fixed is None):
            found = best_partition(data, self.n_components, budget, rng, self.n_jobs)
            given = {} if found is None else {"means": found.centres}
        return super().search(problem, settings, budget, given, rng)

    @property
    def _sample_size(self) -> int:
        return max(3000, 100 * self.n_components)

    def _counts_steps(self, data: Rows, settings: Settings, budget: SearchBudget) -> bool:
        """Whether the caller has asked for plain runs, and could tell if they had begun with steps of the search."""
        is_named = budget.method is not None
        if is_large(data, self.n_components):
            return is_named and settings.max_iter <= FEW_STEPS
        if settings.max_iter <= FEW_STEPS:
            return is_named or budget.n_init is not None
        return is_named and budget.n_init is not None and len(data) < 2 * self._sample_size

    def _from_seeds(
        self, problem: Problem, settings: Settings, budget: SearchBudget, rng: np.random.Generator
    ) -> Result:
        """The best of `n_init` runs, each from some of the rows."""
        sample = problem.data.spaced(10 * self._sample_size)
        values = sample.numbers
        centred = values - np.median(values[:: 1 + len(values) // 64], axis=0)
        cloud = Cloud(centred / (np.abs(centred).max() or 1.0), sample.weight_of_each)
        choose = random_seeds if budget.method == "random_from_data" else spread_seeds
        starts = [{"means": values[choose(cloud, self.n_components, rng)]} for _ in range(budget.n_init or 1)]
        if len(starts) == 1:
            return search(problem, settings, budget, starts[0], rng)
        unwatched = replace(settings, callback=None, checkpoint=None)
        reached = np.array([search(problem, unwatched, budget, start, rng).state.objective for start in starts])
        result = search(problem, settings, budget, starts[reached.argmax()], rng)
        return replace(result, n_starts=len(starts), n_best=int(np.isclose(reached, reached.max(), 1e-9).sum()))

    def samples_for_search(self, data: Rows, rng: np.random.Generator) -> list[Rows]:
        return coresets(data, self._sample_size, self.n_components, lambda rows: rows.numbers, True, rng, self.n_jobs)

    def arranged(self, problem: Problem, result: Result, reorder: bool) -> Result:
        if not reorder or self.parameters["means"].fixed is not None:
            return result
        means = result.state.params["means"]
        inertia, counts, sums = result.state.stats
        order = lexical_order(np.c_[counts == 0, means])  # The labels then run from 0 without a gap.
        stats = LloydStats(inertia, counts[order], sums[order])
        return replace(result, state=result.state._replace(params={"means": means[order]}, stats=stats))

    def align(self, params: Params, reference: Params) -> Params:
        if self.parameters["means"].fixed is not None:
            return params
        distances = self.distances(params, Rows(reference["means"]))
        return {"means": params["means"][closest_pairing(distances / (np.median(distances.min(axis=0)) + 1e-300))]}

    def finding(self, problem: Problem, result: Result, place: Place) -> Diagnosis | None:
        k = self.n_components
        if (distinct := problem.data.count_distinct(k)) < k:
            return degenerate(f"The data have {distinct} different rows for {k} clusters.", "Use fewer clusters.")
        strays = self._strays(result.state, problem.data, problem.n)
        named = strays and strays.diagnosis(problem.data, place, "Cluster", "")
        return super().finding(problem, result, place) or named

    def _strays(self, state: State, data: Rows, n: float) -> Strays | None:
        smallest = smallest_component(state.stats.counts)
        if smallest is None or not state.stats.inertia or n < 20:
            return None
        labels = self.nearest(state.params, data, distances := np.empty(len(data)))
        if not len(own := np.flatnonzero((labels == smallest) & (data.weight_of_each > 0))):
            return None
        elsewhere = np.delete(self.distances(state.params, data[own]), smallest, axis=1).min()
        per_distance = -n * self.d / (2 * state.stats.inertia)
        return (
            Strays(own, smallest, alone=True)
            if per_distance * elsewhere < far_below(per_distance * distances)
            else None
        )

    def step_metric(self, params: Params) -> Metric:
        return {"means": np.asarray}


def _sparse_nearest(points: Array) -> Callable[[Any, Array, Array], float]:
    centres = SparseCentres(points)

    def nearest(cells: SparseCells, labels: Array, distances: Array) -> float:
        to_each = centres.distances(cells.matrix, cells.squared_lengths())
        labels[:] = to_each.argmin(axis=1)
        if len(distances):
            distances[:] = to_each.min(axis=1)
        return 0.0  # Sparse cells are known to be finite.

    return nearest


def _centres(points: Array, data: Rows) -> Centres | ScreenedCentres:
    return ScreenedCentres(points) if is_wide(len(data), *points.shape) else Centres(points)


def all_distances(X: Array, centres: Array, out: Array) -> None:
    """A Gaussian's log-density with a precision of -2 and no constant is the squared distance."""
    densities = Densities(centres, np.empty((0, 0, 0)), np.full(centres.shape, -2.0), np.zeros(len(centres)))
    evaluate(X, densities, Outputs(log_joint=out))
