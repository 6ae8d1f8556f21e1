"""All that a filter keeps of one sequence so far, from which it can take further rows or forecast them."""

from dataclasses import dataclass, replace

import numpy as np

from emkit import limits
from emkit.arrays import Array
from emkit.data import Rows, Table
from emkit.data.rows import joined
from emkit.data.stacking import stacked
from emkit.encoding.time.ordering import MOST_SKIPPED
from emkit.errors import InputError
from emkit.estimator import AnyFitted
from emkit.models.hmm.forecasts import autoregressive, marginals
from emkit.models.hmm.forecasts.marginals import Forecast
from emkit.models.hmm.recursions.after_gaps import Belief, Follower, Stretches
from emkit.models.hmm.recursions.base import Filtered
from emkit.models.hmm.recursions.branches import Branching
from emkit.models.hmm.transitions.chain import Chain


@dataclass(frozen=True)
class Progress:
    """The *anchor* is the last row or, for an autoregression, the last that ends a run of enough complete ones."""

    fitted: AnyFitted
    initial: Array
    message: Array | None = None
    """The log-probabilities of the chain's phases at the anchor."""
    tail: Table | None = None
    """The rows that later ones may need for their lags or covariates: a few up to the anchor, and all after it."""
    n_settled: int = 0
    """Those of the tail up to the anchor."""
    belief: Belief | None = None
    """Once an autoregression has had a gap: that after the last row, given also the rows that `message` leaves out."""

    @property
    def _reach(self) -> int:
        encoding = self.fitted.encoding
        return max(encoding.lags.hold_back, 1) if encoding.lags else int(encoding.transition_predictors is not None)

    def _filtered(self, rows: Rows, before: Array | None, is_seen: bool = True) -> tuple[Filtered, Chain]:
        """The rows go on from the message `before`, or without one begin the sequence."""
        model = self.fitted.model
        if before is not None and (rows.sequence_starts is None or rows.sequence_starts[0]):
            rows = replace(rows, sequence_starts=np.zeros(len(rows), bool))
        chain = (model.transitions.chain if is_seen else model.transitions.chain_to_come)(self.fitted.params, rows)
        chain = chain.starting_from(self.initial) if before is None else chain
        filtered = model.recursions_of(chain, self.fitted.params, rows).filtered(before)
        if not filtered.predictive.min() > -1e299:
            raise InputError("No path of states can give these rows after those before them.")
        return filtered, chain

    def after(self, table: Table, elapsed: Array | None, n_skipped: int) -> tuple[Progress, Array, Array]:
        """Take further rows, which come after so many steps that were not observed.

        With the new progress come the rows' log-probabilities of the states, and their log-densities.
        """
        fitted = self.fitted
        n_new = len(table.values)
        message = self.message
        reach = self._reach
        if n_skipped and fitted.model.is_plain and not reach and message is not None:
            later = np.exp(message) @ np.linalg.matrix_power(fitted.params["transition"], n_skipped)
            message = np.log(np.maximum(later, 1e-300))
        elif n_skipped:
            limits.require_cells("The number of steps skipped since the last row", n_skipped, MOST_SKIPPED)
            table = stacked([Table(np.full((n_skipped, table.values.shape[1]), np.nan), table.names), table])
        if self.tail is not None:
            table = stacked([self.tail, table])
            elapsed = None if elapsed is None else np.r_[np.zeros(len(self.tail.values)), elapsed]
        if not reach:
            starts = None if message is None else np.zeros(len(table.values), bool)
            rows = fitted.rows(table, Rows(table.values, sequence_starts=starts, elapsed=elapsed))
            found, _ = self._filtered(rows, message)
            return Progress(fitted, self.initial, found.last), found.states[-n_new:], found.predictive[-n_new:]

        rows = fitted.rows(table, Rows(table.values, elapsed=elapsed))
        n_settled = self._find_anchor(rows)
        parts = []
        if n_settled > self.n_settled:
            parts.append(self._filtered(rows[self.n_settled : n_settled], message)[0])
            message = parts[0].last
        if n_settled < len(rows):
            parts.append(self._filtered(rows[n_settled:], message)[0])
        first = max(n_settled - reach, 0)
        tail = _last_rows(fitted.encoding.with_covariates(table, None), first)
        states = np.concatenate([part.states for part in parts])
        predictive = np.concatenate([part.predictive for part in parts])[-n_new:]
        belief = None
        lags = fitted.encoding.lags
        if self.belief is not None or (lags and not rows.complete and Stretches.of(lags, rows).within.any()):
            states, belief = self._through_gaps(rows)
        return Progress(fitted, self.initial, message, tail, n_settled - first, belief), states[-n_new:], predictive

    def _through_gaps(self, rows: Rows) -> tuple[Array, Belief]:
        """For the tail and the new rows of an autoregression."""
        model = self.fitted.model
        params = self.fitted.params
        if self.belief is None:  # The anchor is the last row, unless there is none yet.
            first = self.n_settled
            belief = None if self.message is None else Belief(self.message)
        else:
            first = len(self.tail.values) if self.tail else 0
            belief = self.belief
        new = replace(rows[first:], sequence_starts=np.arange(first, len(rows)) == 0)
        chain = model.transitions.chain(params, new).starting_from(self.initial)
        found = Follower(model, params, chain, rows, model.memory, first).followed(belief)
        return found.states, found.last

    def _find_anchor(self, rows: Rows) -> int:
        """The number of rows up to it."""
        lags = self.fitted.encoding.lags
        if lags is None or not lags.hold_back:
            return len(rows)
        n_complete = np.r_[0, np.cumsum(~np.isnan(rows.numbers).any(axis=1))]
        ends = np.flatnonzero(n_complete[lags.hold_back :] - n_complete[: -lags.hold_back] == lags.hold_back)
        return int(ends[-1]) + lags.hold_back if len(ends) else 0

    def forecast(self, ahead: Rows, levels: Array) -> Forecast:
        """For blank rows. The columns are those of the family."""
        fitted = self.fitted
        if (family := fitted.model.autoregression) is None:
            states = np.exp(self._filtered(ahead, self.message, is_seen=False)[0].states)
            emitting = states
            if fitted.model.silent.any():  # A value is forecast given that there is one.
                emitting = (states + 1e-300) * ~fitted.model.silent
                emitting /= emitting.sum(axis=1, keepdims=True)
            means, ends = marginals.means_and_quantiles(fitted.model.family, fitted.params, ahead, emitting, levels)
            return Forecast(states, means, ends[:, 0], ends[:, 1])
        if self.message is None:
            needed = max(family.lags.hold_back, 1)
            raise InputError(f"A forecast goes on from {needed} complete rows in a row, and the sequence has none.")
        assert self.tail is not None
        belief = self.belief or Belief(self.message)
        n_before = family.lags.hold_back
        known = fitted.rows(self.tail)
        rows = joined([known, ahead])[len(known) - n_before :]
        filtered, chain = self._filtered(rows[n_before:], belief.phases, is_seen=False)
        branching = Branching(family, fitted.params, chain, family.memory, rows, n_before)
        first = belief.branches
        if first is None or self.n_settled == len(known):
            first = branching.first(np.exp(belief.phases), autoregressive.NEGLIGIBLE)
        means, ends = autoregressive.means_and_quantiles(branching, first, levels)
        return Forecast(np.exp(filtered.states), means, ends[:, 0], ends[:, 1])


def _last_rows(table: Table, first: int) -> Table:
    """A copy, since the caller may write to their rows again."""
    upper = None if table.upper is None else table.upper[first:].copy()
    return Table(table.values[first:].copy(), table.names, upper=upper, levels=table.levels)
