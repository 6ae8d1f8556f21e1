"""Forecasts of a switching autoregression.

Given the path of states, the rows to come are Gaussian. So their distribution is a mixture with a branch for each
path, and the branches multiply at every step. Those in one phase have the same future but for their moments, so to
merge them leaves the means exact. For quantiles all are kept until there are too many, and then an even sample.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.families.autoregression import Autoregression
from emkit.kernels.chains.phases import SCALED
from emkit.models.hmm.recursions.lattice import Lattice
from emkit.models.hmm.transitions.chain import Chain

_MOST_BRANCHES = 4096
_FEWEST_BRANCHES = 256
_MOST_CELLS = 1 << 20


class _Branches(NamedTuple):
    weights: Array
    phases: Array
    means: Array
    """Of the latest rows, one after another with the last first."""
    covariances: Array

    def taken(self, at: Array, weights: Array) -> _Branches:
        return _Branches(weights, self.phases[at], self.means[at], self.covariances[at])


def _merged(branches: _Branches) -> _Branches:
    """Their covariances are then good for nothing."""
    _, firsts, owners = np.unique(branches.phases, return_index=True, return_inverse=True)
    weights = np.bincount(owners, branches.weights)
    sums = np.column_stack([np.bincount(owners, branches.weights * own) for own in branches.means.T])
    return branches.taken(firsts, weights)._replace(means=sums / weights[:, None])


def _thinned(branches: _Branches) -> _Branches:
    """By systematic resampling, in the order of their phases and means."""
    most = int(np.clip(_MOST_CELLS // branches.covariances[0].size, _FEWEST_BRANCHES, _MOST_BRANCHES))
    if len(branches.weights) <= most:
        return branches
    order = np.lexsort([branches.means[:, 0], branches.phases])
    counts = np.diff(np.floor(np.cumsum(branches.weights[order]) * most + 0.5), prepend=0)
    return branches.taken(order[counts > 0], counts[counts > 0] / counts.sum())


def _given(branches: _Branches, row: Array) -> _Branches:
    """The rows after a gap are conditioned on, so what is known of one moves the moments and no weight."""
    if not len(known := np.flatnonzero(~np.isnan(row))):
        return branches
    cross = branches.covariances[:, known]
    gains = np.linalg.solve(cross[:, :, known], cross).mT
    means = branches.means + np.matvec(gains, row[known] - branches.means[:, known])
    return branches._replace(means=means, covariances=branches.covariances - gains @ cross)


class Outlook:
    """`rows` begin with `n_known` complete ones. `chain` is for those after them, and `phases` follow the last."""

    def __init__(
        self, family: Autoregression, params: Params, chain: Chain, phases: Array, rows: Rows, n_known: int
    ) -> None:
        d = len(family.columns)
        self.lattice = Lattice(chain, family.memory, SCALED)
        self.rows = rows.numbers[n_known:]
        self.kinds = np.zeros(len(self.rows), int) if chain.kinds is None else chain.kinds
        width = d * max(family.lags.order, 1)
        ar = family.equations.values(params).ar[0]
        self.companions = np.repeat(np.eye(width, k=-d)[None], len(ar), axis=0)
        self.companions[:, :d, : ar.shape[2]] = ar
        self.noises = np.pad(params["covariances"], ((0, 0), (0, width - d), (0, width - d)))
        zeros = family.lags.attached(rows.with_cells(np.zeros(rows.values.shape)), again=True)
        self.intercepts = -family.residuals(params, zeros)[..., n_known:]
        """Histories x series x rows."""
        alive = np.flatnonzero(phases > 1e-15)
        past = np.resize(rows.numbers[:n_known][::-1].ravel()[:width], width) if family.lags.order else np.zeros(width)
        means = np.broadcast_to(past, (len(alive), width))
        self.first = _Branches(phases[alive] / phases[alive].sum(), alive, means, np.zeros((len(alive), width, width)))

    def _steps(self, reduced: Callable[[_Branches], _Branches]) -> Iterator[_Branches]:
        lattice = self.lattice
        branches = self.first
        for t, row in enumerate(self.rows):
            if not t or self.kinds[t] != self.kinds[t - 1]:
                targets, chances = lattice.successors(self.kinds[t])
            branches = reduced(branches)
            weights = branches.weights[:, None] * chances[branches.phases]
            parents, ways = np.nonzero(weights > 1e-18)
            phases = targets[branches.phases[parents], ways]
            histories = lattice.histories[phases]
            companions = self.companions[states := lattice.states[histories]]
            means = np.matvec(companions, branches.means[parents])
            means[:, : len(row)] += self.intercepts[histories, :, t]
            covariances = companions @ branches.covariances[parents] @ companions.mT + self.noises[states]
            branches = _given(_Branches(weights[parents, ways], phases, means, covariances), row)
            yield branches

    def means_and_quantiles(self, horizon: int, levels: Array) -> tuple[Array, Array]:
        """For the last rows: rows x series, and rows x levels x series."""
        d = self.rows.shape[1]
        means = np.empty((len(self.rows), d))
        quantiles = np.empty((len(self.rows), len(levels), d))
        can_merge = np.isnan(self.rows).all()  # To condition on a cell takes each branch's covariance.
        merged = self._steps(_merged) if can_merge else None
        for t, branches in enumerate(self._steps(_thinned)):
            own = branches if merged is None else next(merged)
            means[t] = own.weights @ own.means[:, :d] / own.weights.sum()
            if t >= len(self.rows) - horizon:
                quantiles[t] = _quantiles(branches, d, levels)
        return means[-horizon:], quantiles[-horizon:]


def _quantiles(branches: _Branches, d: int, levels: Array) -> Array:
    """Levels x series, by Newton's method within a bracket."""
    means = branches.means[:, :d].T
    scales = np.sqrt(branches.covariances.diagonal(axis1=1, axis2=2)[:, :d].T)
    weights = branches.weights / branches.weights.sum()
    own = means + scales * ndtri(levels)[:, None, None]
    low = own.min(axis=2)
    high = own.max(axis=2)
    point = own @ weights
    for _ in range(100):
        z = (point[..., None] - means) / scales
        excess = ndtr(z) @ weights - levels[:, None]
        if not np.abs(excess).max() > 1e-11:
            break
        low = np.where(excess < 0, point, low)
        high = np.where(excess > 0, point, high)
        step = point - excess / (np.exp(-z * z / 2) / scales @ weights / np.sqrt(2 * np.pi) + 1e-300)
        point = np.where((low <= step) & (step <= high), step, (low + high) / 2)
    return point
