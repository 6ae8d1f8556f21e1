"""Rows of a switching autoregression whose lags are not all known.

Given the path of states, the unknown rows are Gaussian. So their distribution is a mixture with a branch for each
path, and the branches multiply at every step.
"""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.families.autoregression import Autoregression
from emkit.kernels.chains.phases import SCALED
from emkit.models.hmm.recursions.lattice import Lattice
from emkit.models.hmm.transitions.chain import Chain


class Branches(NamedTuple):
    weights: Array
    phases: Array
    means: Array
    """Of the latest rows, one after another with the last first."""
    covariances: Array

    def taken(self, at: Array, weights: Array) -> Branches:
        return Branches(weights, self.phases[at], self.means[at], self.covariances[at])

    def merged(self) -> Branches:
        """One for each phase, with the same moments. Those in a phase have the same future but for their moments."""
        order = np.argsort(self.phases, kind="stable")
        own = self.taken(order, self.weights[order])
        is_first = np.r_[True, own.phases[1:] != own.phases[:-1]]
        firsts = np.flatnonzero(is_first)
        owners = is_first.cumsum() - 1
        weights = np.add.reduceat(own.weights, firsts)
        shares = (own.weights / weights[owners])[:, None]
        means = np.add.reduceat(shares * own.means, firsts)
        apart = own.means - means[owners]
        spreads = shares[..., None] * (own.covariances + apart[:, :, None] * apart[:, None])
        return Branches(weights, own.phases[firsts], means, np.add.reduceat(spreads, firsts))

    def given(self, row: Array) -> tuple[Branches, Array]:
        """With the moments given the latest row's known cells, and each branch's log-density of those cells."""
        means = self.means
        covariances = self.covariances
        densities = np.zeros(len(means))
        for j in np.flatnonzero(~np.isnan(row)):
            variances = covariances[:, j, j]
            errors = row[j] - means[:, j]
            gains = covariances[:, j] / variances[:, None]
            densities -= (errors**2 / variances + np.log(2 * np.pi * variances)) / 2
            means = means + gains * errors[:, None]
            covariances = covariances - gains[:, :, None] * covariances[:, None, j]
        return self._replace(means=means, covariances=covariances), densities


class Branching:
    """The steps into all but the first `n_before` rows, which are only their lags. `chain` is for those steps.

    The phases may have a longer `memory` than the densities need.
    """

    def __init__(
        self, family: Autoregression, params: Params, chain: Chain, memory: int, rows: Rows, n_before: int
    ) -> None:
        self.n_series = d = len(family.columns)
        self.n_steps = len(rows) - n_before
        self.lattice = Lattice(chain, memory, SCALED)
        self._kinds = np.zeros(self.n_steps, int) if chain.kinds is None else chain.kinds
        self._successors: tuple[int, Array, Array] = -1, np.empty(0), np.empty(0)
        self._lines = self.lattice.histories // self.lattice.k ** (memory - family.memory)
        order = family.lags.order
        width = d * max(order, 1)
        values = family.equations.values(params)
        ar = values.ar[0]
        self._companions = np.repeat(np.eye(width, k=-d)[None], len(ar), axis=0)
        self._companions[:, :d, : ar.shape[2]] = ar
        self._noises = params["covariances"]
        zeros = family.lags.attached(rows.with_cells(np.zeros(rows.values.shape)), again=True)
        self._intercepts = -family.residuals(params, zeros)[..., n_before:]
        """Histories x series x rows."""
        self._past = rows.numbers[n_before - order : n_before][::-1].ravel() if order else np.zeros(width)

        # A step that was not observed may lack its predictors too. They are then like those of any row of the fit.
        # In the mean form they cancel out.
        self._lacks_predictors = np.zeros(self.n_steps, bool)
        if (predictors := family.lags.predictors) is not None and predictors.intercept and not family.lags.about_means:
            self._lacks_predictors = ~predictors.of(rows)[n_before:].any(axis=1)
            levels = values.levels[0]
            self._intercepts[..., self._lacks_predictors] = (levels[..., 0] + levels @ predictors.centres)[..., None]
            spreads = levels @ predictors.root[1:].T
            self._wider_noises = self._noises + spreads @ spreads.mT

    def first(self, phases: Array, least: float) -> Branches:
        """After lags that are all known, from the probabilities of the phases that exceed the `least`."""
        alive = np.flatnonzero(phases > least)
        width = len(self._past)
        means = np.broadcast_to(self._past, (len(alive), width))
        return Branches(phases[alive] / phases[alive].sum(), alive, means, np.zeros((len(alive), width, width)))

    def stepped(self, branches: Branches, t: int, least: float) -> Branches:
        """Into a row, before it is seen. Only those whose weights exceed the `least` are kept."""
        lattice = self.lattice
        d = self.n_series
        if self._kinds[t] != self._successors[0]:
            self._successors = self._kinds[t], *lattice.successors(self._kinds[t])
        _, targets, chances = self._successors
        weights = branches.weights[:, None] * chances[branches.phases]
        parents, ways = np.nonzero(weights > least)
        phases = targets[branches.phases[parents], ways]
        states = lattice.states[lattice.histories[phases]]
        companions = self._companions[states]
        means = np.matvec(companions, branches.means[parents])
        means[:, :d] += self._intercepts[self._lines[phases], :, t]
        covariances = companions @ branches.covariances[parents] @ companions.mT
        covariances[:, :d, :d] += (self._wider_noises if self._lacks_predictors[t] else self._noises)[states]
        return Branches(weights[parents, ways], phases, means, covariances)
