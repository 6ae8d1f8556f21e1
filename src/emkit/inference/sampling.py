"""The variance of a total under a stratified sample of clusters, which are taken as drawn with replacement."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
lazy from scipy import sparse

from emkit.arrays import Array
from emkit.data import Rows


@dataclass(frozen=True)
class Sampling:
    """Where each unit of the data was sampled. A unit is a row, or a group or sequence of rows."""

    clusters: Array
    """The number of each unit's cluster, its primary sampling unit."""
    strata: Array
    """The number of each cluster's stratum. A cluster counts even if all its rows were dropped."""
    dof: int
    """The clusters less the strata, among those that have any weight."""

    def variance(self, terms: Iterable[Array]) -> Array:
        """Of the sum of the units' weighted `terms`, which come in order, as blocks of quantities x units."""
        totals = None
        first = 0
        for block in terms:
            present, which = np.unique(self.clusters[first : first + block.shape[1]], return_inverse=True)
            totals = np.zeros((len(self.strata), len(block))) if totals is None else totals
            totals[present] += _sums_by(which, block.T)
            first += block.shape[1]
        assert totals is not None
        sizes = np.bincount(self.strata)
        totals -= (_sums_by(self.strata, totals) / sizes[:, None])[self.strata]
        return totals.T * (sizes / (sizes - 1))[self.strata] @ totals

    def resample(self, rows: Rows, rng: np.random.Generator) -> Rows:
        """The bootstrap of Rao and Wu, which draws n - 1 of a stratum's n clusters and scales their weights up."""
        sizes = np.bincount(self.strata)
        drawn = (sizes.cumsum() - sizes).repeat(sizes - 1) + rng.integers(sizes.repeat(sizes - 1))
        times = np.bincount(np.argsort(self.strata, kind="stable")[drawn], minlength=len(self.strata))
        factors = (times * (sizes / (sizes - 1))[self.strata])[self.clusters]
        of_rows = factors if rows.sequence_starts is None else factors[rows.sequence_starts.cumsum() - 1]
        return rows.weighted(rows.weight_of_each * of_rows, frequencies=False)


def _sums_by(numbers: Array, rows: Array) -> Array:
    return sparse.csr_array((np.ones(len(rows)), (numbers, np.arange(len(rows))))) @ rows


def variance_of_total(values: Array, weights: Array, frequencies: bool, sampling: Sampling | None) -> Array:
    """Of the weighted sum of quantities x units, under whatever is known of how those were drawn."""
    centred = values - (values @ weights / weights.sum())[:, None]
    if sampling is not None:
        return sampling.variance([centred * weights])
    return centred * (weights if frequencies else weights**2) @ centred.T
