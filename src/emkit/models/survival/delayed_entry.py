"""Survival times of subjects who were seen only because they lasted until their own time of entry.

Each row's density is divided by the whole mixture's probability of lasting so long. The subjects like it who did not
are hidden data, and join the E-step as an interval, with their expected number as its weight. A single regression
needs no hidden data: it takes Newton steps on the likelihood itself, however rare it is to last.
"""

from dataclasses import replace
from typing import Any, Never

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.data.batches import add
from emkit.errors import InferenceError
from emkit.families import tails
from emkit.models.mixture.model import Mixture, MixtureStats
from emkit.parameters import Coordinates


class DelayedEntryMixture(Mixture):
    """The parameters, weights included, are those of all subjects at time zero."""

    def stacked(self, n_runs: int) -> None:
        """Its E-step is for one run."""

    def _late(self, batch: Rows) -> tuple[Array, Rows, Rows]:
        """The rows that could have failed before their entry, and those as intervals before it and after it."""
        assert batch.entry is not None
        bare = replace(batch, weights=None, labels=None, entry=None)
        entry = batch.entry[:, None]
        before = bare.with_cells(np.full(entry.shape, -np.inf), entry, gaps=False)
        at = np.flatnonzero(np.isfinite(batch.entry) & ~self.family.outside_support(before)[:, 0])
        return at, before[at], bare.with_cells(entry, np.full(entry.shape, np.inf), gaps=False)[at]

    def _log_survival(self, params: Params, batch: Rows) -> Array:
        """Of each row, until its entry."""
        at, _, after = batch.derived("late", self._late)
        logs = np.zeros(len(batch))
        if len(at):
            joint = super()._log_densities(params, after)[0] + self.log_weights(params)[:, None]
            logs[at] = np.logaddexp.reduce(joint, axis=0)
        return logs

    def _log_densities(self, params: Params, batch: Rows) -> tuple[Array, Any]:
        densities, log_gates = super()._log_densities(params, batch)
        if batch.entry is not None:
            densities -= self._log_survival(params, batch)
        return densities, log_gates

    def e_step(self, params: Params, data: Rows) -> tuple[MixtureStats, float]:
        log_weights = self.log_weights(params)
        log_likelihood, *found = self._add_up(
            lambda rows, _: self._with_entry(params, log_weights, rows), data, self.n_jobs
        )
        return MixtureStats(*found), log_likelihood

    def _with_entry(self, params: Params, log_weights: Array, batch: Rows) -> tuple[float, Array, Any, Any]:
        log_likelihood, counts, of_family, of_weights = self._expect(params, log_weights, replace(batch, entry=None))
        at, before, after = batch.derived("late", self._late)
        if not len(at):
            return log_likelihood, counts, of_family, of_weights
        weights = batch.weight_of_each[at]
        log_survival = self._log_survival(params, batch)[at]
        if self.n_components == 1 and not self.family.hides_more(batch):
            of_entry = self.family.statistics(params, after, -weights[None])
            of_family += of_entry._replace(mass=0.0)
        else:
            with np.errstate(divide="ignore"):
                log_odds = tails.log_one_minus_exp(np.minimum(log_survival, 0)) - log_survival
            unseen = before.weighted(weights * np.exp(np.minimum(log_odds, 200)))
            of_family, of_weights = add((of_family, of_weights), self._expect(params, log_weights, unseen)[2:])
        return log_likelihood - float(weights @ log_survival), counts, of_family, of_weights

    def with_one_component(self) -> Mixture:
        return DelayedEntryMixture(self.family.bound(1, self.family.columns), n_jobs=self.n_jobs)

    def independent_rows(self, data: Rows) -> bool:
        return False

    def closed_forms(self, params: Params, stats: MixtureStats, coordinates: Coordinates) -> None:
        """The information is left to differences of the score."""

    def simulate(self, params: Params, data: Rows, rng: np.random.Generator) -> Never:
        raise InferenceError("The data do not say when new subjects would enter. Use method='bootstrap'.")
