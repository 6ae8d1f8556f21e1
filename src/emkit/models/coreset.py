"""A weighted sample of large data for the search to run on.

A uniform sample would miss a rare cluster, however far away. So a row's chance grows with its distance
from a rough clustering, and its weight falls in proportion, which keeps every sum unbiased.
"""

import numpy as np

from emkit.arrays import Array
from emkit.data.batches import add_up
from emkit.data.rows import Rows
from emkit.engine.search.partitions import Cloud, k_means
from emkit.families.family import Family
from emkit.kernels import gaussian as kernels
from emkit.kernels.posterior import Outputs


def coreset(
    data: Rows, family: Family, n_parameters: int, rng: np.random.Generator, n_jobs: int | None
) -> Rows:
    k = family.n_components
    size = max(3000, 150 * k, min(4 * n_parameters, 30 * k * (len(family.columns) + 1)))
    if len(data) < 2 * size:
        return data
    pilot = data.spaced(min(size, 3000))
    distances = _Distances(
        family.features(pilot), pilot.weight_of_each, min(2 * k, 64), family.shares_units, rng
    )
    far = np.quantile(distances(family.features(pilot)), 0.95) or 1.0
    n_labelled = 0 if data.labels is None else np.count_nonzero(data.labels >= 0)
    seed = int(rng.integers(2**63))

    def draw(batch: Rows, place: slice) -> list[tuple[Array, Array]]:
        weights, remoteness = batch.weight_of_each, np.minimum(distances(family.features(batch)) / far, 1e50)
        chances = (0.8 + 0.2 * remoteness**2) * (size / data.n) * weights
        if batch.labels is not None and n_labelled:
            chances += (batch.labels >= 0) * (weights > 0) * (size / 4 / n_labelled)
        chosen = np.flatnonzero(np.random.default_rng([seed, place.start]).random(len(batch)) < chances)
        return [(chosen + place.start, np.minimum(chances[chosen], 1))]

    chosen, chances = map(np.concatenate, zip(*add_up(draw, data, family.work_per_row, n_jobs), strict=True))
    if len(chosen) > 2 * size:  # Heavy tails: thin out all alike.
        kept = np.sort(rng.choice(len(chosen), 2 * size, replace=False))
        chosen, chances = chosen[kept], chances[kept] * len(kept) / len(chosen)
    sample = data[chosen]
    weights = sample.weight_of_each / chances
    # Scaled to the sample's own size, a difference in log-likelihood means what the search takes it to mean.
    return sample.weighted(weights / weights.mean(), frequencies=False)


class _Distances:
    """The squared distance of any row from the nearest of some k-means centres."""

    def __init__(
        self, features: Array, weights: Array, n_centres: int, share_units: bool, rng: np.random.Generator
    ) -> None:
        low, origin, high = np.quantile(features, [0.1, 0.5, 0.9], axis=0)
        units = np.where(high > low, high - low, np.ptp(features, axis=0))
        units = np.full_like(units, units.mean() or 1) if share_units else np.where(units > 0, units, 1)
        cloud = Cloud(np.clip((features - origin) / units, -10, 10), np.asarray(weights))
        labels = k_means(cloud, n_centres, rng)
        # A centre that a few rows hold to themselves would make their like look ordinary.
        common = np.bincount(labels, minlength=n_centres) >= min(10, len(labels) / n_centres)
        centres = origin + units * cloud.centres(labels, n_centres)[common]
        precisions = np.tile(
            2e6 / units**2, (len(centres), 1)
        )  # So sharp that only the nearest centre counts.
        self._densities = kernels.Densities(centres, np.empty((0, 0, 0)), precisions, np.zeros(len(centres)))

    def __call__(self, features: Array) -> Array:
        log_density = np.empty(len(features))
        kernels.evaluate(features, self._densities, Outputs(log_density=log_density))
        return log_density / -1e6
