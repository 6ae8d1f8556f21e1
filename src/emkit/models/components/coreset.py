"""Weighted samples of large data for the search to run on.

A uniform sample would miss a rare cluster, however far away. So a row's chance grows with its distance
from a rough clustering, and its weight falls in proportion, which keeps every sum unbiased.
"""

from collections.abc import Callable

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows, add_up
from emkit.engine.search.partitions import Cloud, k_means
from emkit.kernels.nearest import Centres


def coresets(
    data: Rows,
    size: int,
    k: int,
    features: Callable[[Rows], Array],
    share_units: bool,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> list[Rows]:
    """About `size` rows for fitting k components and, if there are very many more, a sample in between."""
    if len(data) < 2 * size:
        return []
    sizes = [size, min(len(data) // 14, 50 * size)] if len(data) > 42 * size else [size]
    pilot = data.spaced(3000)
    distances = _Distances(features(pilot), pilot.weight_of_each, min(2 * k, 64), share_units, rng)
    far = np.quantile(distances(features(pilot)), 0.95) or 1.0
    n_labelled = 0 if data.labels is None else np.count_nonzero(data.labels >= 0)
    seed = int(rng.integers(2**63))

    def draw(batch: Rows, place: slice) -> list[tuple[Array, Array, Array]]:
        farness = np.minimum(distances(features(batch)) / far, 1e50)
        rates = (0.8 + 0.2 * farness**2) / data.n * batch.weight_of_each  # Chances, per row of the sample.
        if batch.labels is not None and n_labelled:
            rates += (batch.labels >= 0) * (batch.weight_of_each > 0) / (4 * n_labelled)
        lots = np.random.default_rng([seed, place.start]).random(len(batch))
        chosen = np.flatnonzero(lots < rates * sizes[-1])
        return [(chosen + place.start, rates[chosen], lots[chosen])]

    drawn = add_up(draw, data, 200 + 100 * data.values.shape[1], n_jobs)
    positions, rates, lots = map(np.concatenate, zip(*drawn, strict=True))

    def sample(wanted: int) -> Rows:
        chosen = np.flatnonzero(lots < rates * wanted)
        if len(chosen) > 2 * wanted:  # Heavy tails: thin out all alike.
            chosen = np.sort(rng.choice(chosen, 2 * wanted, replace=False))
        rows = data[positions[chosen]]
        weights = rows.weight_of_each / np.minimum(rates[chosen] * wanted, 1)
        # Scaled to the sample's own size, a difference in log-likelihood means what the search takes it to.
        return rows.weighted(weights / weights.mean(), frequencies=False)

    return [sample(wanted) for wanted in sizes]


def remoteness(data: Rows, features: Callable[[Rows], Array], rng: np.random.Generator) -> Array:
    """Each row's squared distance from a rough clustering."""
    pilot = data.spaced(3000)
    distances = _Distances(features(pilot), pilot.weight_of_each, 12, False, rng)
    return np.concatenate(add_up(lambda batch, _: [distances(features(batch))], data, 200 * data.values.shape[1], 1))


class _Distances:
    """The squared distance of any row from the nearest of some k-means centres."""

    def __init__(
        self, features: Array, weights: Array, n_centres: int, share_units: bool, rng: np.random.Generator
    ) -> None:
        low, self.origin, high = np.quantile(features, [0.1, 0.5, 0.9], axis=0)
        units = np.where(high > low, high - low, np.ptp(features, axis=0))
        self.units = np.full_like(units, units.mean() or 1) if share_units else np.where(units > 0, units, 1)
        cloud = Cloud(np.clip((features - self.origin) / self.units, -10, 10), np.asarray(weights))
        labels = k_means(cloud, n_centres, rng)
        # A centre that a few rows hold to themselves would make their like look ordinary.
        common = np.bincount(labels, minlength=n_centres) >= min(10, len(labels) / n_centres)
        self.centres = Centres(cloud.centres(labels, n_centres)[common] + self.origin / self.units)

    def __call__(self, features: Array) -> Array:
        distances = np.empty(len(features))
        scaled = np.divide(features.T, self.units[:, None], order="C").T
        self.centres.nearest(scaled, np.empty(len(features), np.int64), distances)
        return distances
