"""From a table to an HMM's rows: their covariates, their lags, and the states that they give away."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array
from emkit.data import Rows, Table, as_table
from emkit.data.formulas import Formulas, Predictors
from emkit.encoding import FamilyEncoding, Observations, by_family_setting, covariates
from emkit.errors import CannotFitError, InputError
from emkit.families import Categorical, Family
from emkit.families.autoregression import Lags
from emkit.models.hmm import emissions, layout
from emkit.models.hmm.layout import ROLE

_NO_TIMES = "With continuous_time, each row needs its time. Name their column in time= or --time."


@dataclass(frozen=True, kw_only=True)
class ChainEncoding(FamilyEncoding):
    lags: Lags | None = None
    interval: float | None = None
    """In continuous time: the typical time between two rows."""
    recorded_absorbing: tuple[int, ...] = ()
    """If the one column is the state: those of its levels that say at once that absorption has come."""

    @property
    def transition_predictors(self) -> Predictors | None:
        return self.design.predictors.get(ROLE) if self.design else None

    @property
    def is_regression(self) -> bool:
        return self.design is not None and "experts" in self.design.predictors

    def bound(self, k: int, known: Mapping[str, Any]) -> Family:
        return super().bound(k, known) if self.lags is None else emissions.autoregression(self, self.lags, k, known)

    def rows(self, model: Any, table: Table, annotated: Rows | None = None) -> Rows:
        table = self.with_covariates(
            as_table(table, self.names), None if annotated is None else annotated.sequence_starts
        )
        return self.prepared(super().rows(model, table, annotated))

    def with_covariates(self, table: Table, sequence_starts: Array | None) -> Table:
        if self.design is None:
            return table
        return with_covariates_filled(replace(table, names=self.names), self.design.formulas, sequence_starts)

    def prepared(self, rows: Rows) -> Rows:
        if self.interval is not None and rows.elapsed is None:
            raise InputError(_NO_TIMES)
        if self.recorded_absorbing:
            is_absorbed = np.isin(rows.values[:, 0], self.recorded_absorbing)
            labels = np.where(is_absorbed, rows.values[:, 0], -1 if rows.labels is None else rows.labels)
            rows = rows.labelled(labels.astype(np.int64))
        return rows if self.lags is None else self.lags.attached(rows)

    def to_come(self, n_rows: int, given: Any) -> Rows:
        """Rows with no values yet. `given` has their covariates, if the model has any."""
        if given is None and self.design is None:
            rows = Rows(np.broadcast_to(np.nan, (n_rows, len(self.columns))), gaps=True)
        elif given is None:  # Its formulas have only constants.
            rows = self.unobserved(Table(np.zeros((n_rows, self.n_features)), self.names))
        else:
            rows = self.unobserved(self.conditioned_on(given))
        return rows if self.lags is None else self.lags.attached(rows)


def with_covariates_filled(table: Table, formulas: Formulas, sequence_starts: Array | None) -> Table:
    """No move enters the first row of a sequence, so it needs no covariates for one. A move into a row that is
    otherwise blank takes those that it lacks from the row before, or at the start of a sequence from the row after.
    """
    if ROLE not in formulas.sides or not (gaps := np.isnan(table.values)).any():
        return table
    n = len(gaps)
    starts = np.arange(n) == 0 if sequence_starts is None else sequence_starts
    is_input = np.isin(table.keys, formulas.inputs)
    is_blank = gaps[:, ~is_input].all(axis=1)
    of_emissions = {name for role, side in formulas.sides.items() if role != ROLE for name in side.columns}
    firsts = np.maximum.accumulate(np.arange(n) * starts)
    values = np.array(table.values, float)
    for j in np.flatnonzero(is_input & gaps.any(axis=0) & ~gaps.all(axis=0)):
        known = np.flatnonzero(~gaps[:, j])
        wanting = np.flatnonzero(gaps[:, j] & (is_blank | (starts & (table.keys[j] not in of_emissions))))
        after = np.searchsorted(known, wanting)
        before = known[np.maximum(after - 1, 0)]
        sources = np.where(before >= firsts[wanting], before, known[np.minimum(after, len(known) - 1)])
        values[wanting, j] = values[sources, j]
    upper = None if table.upper is None else np.where(gaps, values, table.upper)
    return replace(table, values=values, upper=upper)


def learned(observed: Observations, known: Mapping[str, Any], formulas: Formulas | None) -> tuple[ChainEncoding, Rows]:
    k = layout.n_states(known["n_components"])
    n_mix = settings.whole("n_mix", known["n_mix"], 1, limits.MOST_STATES)
    if known["misclassification"] is not None and known["family"] == "gaussian":
        known = {**known, "family": "categorical"}
    if formulas is not None and observed.table.names:
        table = with_covariates_filled(observed.table, formulas, observed.rows.sequence_starts)
        observed = replace(observed, table=table)
    plain, rows = by_family_setting(observed, k, known, formulas, n_mix=n_mix)
    if formulas and (both := [own.name for own in plain.columns if own.name in formulas.inputs]):
        raise InputError(
            f"Column {both[0]!r} cannot be both emitted by a state and a covariate of the move into that state. "
            "For the value in the row before, add a shifted copy of it."
        )
    extras: dict[str, Any] = {}
    if known["misclassification"] is not None:
        plain = replace(plain, label_names=_recorded_states(plain, k))
    if known["continuous_time"]:
        extras["interval"] = _typical_interval(rows)
    if (lags := emissions.lags_of(plain, known)) is not None:
        extras["root"] = lags.measured(rows).root
        columns = [
            covariates.with_true_step(own, rows.of_columns(np.array([j]))) for j, own in enumerate(plain.columns)
        ]
        plain = replace(plain, columns=columns)
    encoding = specialised(replace(plain, extras=extras), known)
    return encoding, encoding.prepared(rows)


def _recorded_states(encoding: FamilyEncoding, k: int) -> list[Any]:
    if type(encoding.family) is not Categorical or len(encoding.columns) != 1 or "experts" in _roles(encoding):
        raise InputError(
            "misclassification is for one categorical column, which records the state. Pass that column alone, or name "
            f"it as in family={{'grade': 'categorical'}}. The columns are {[own.name for own in encoding.columns]}."
        )
    levels = list(encoding.columns[0].levels)
    if len(levels) != k:
        raise CannotFitError(
            f"With misclassification, the states are the levels of {encoding.columns[0]}, which are {levels}. "
            f"So n_components must be {len(levels)}, but it is {k}."
        )
    if encoding.label_names not in (None, levels):
        raise InputError(f"With misclassification, give labels as the states' positions among {levels}.")
    return levels


def _roles(encoding: FamilyEncoding) -> Sequence[str]:
    return list(encoding.design.predictors) if encoding.design else []


def _typical_interval(rows: Rows) -> float:
    if rows.elapsed is None:
        raise InputError(_NO_TIMES)
    weights = rows.weight_of_each * (rows.elapsed > 0)
    if not weights.any():
        raise CannotFitError("No sequence has two rows, so the data say nothing of the rates of any move.")
    return float(np.average(rows.elapsed, weights=weights))


def specialised(plain: FamilyEncoding, known: Mapping[str, Any]) -> ChainEncoding:
    """From the settings, and the numbers in `extras`. Those are checked, as they may come from a file."""
    own: dict[str, Any] = {}
    if (lags := emissions.lags_of(plain, known)) is not None:
        root = np.array(plain.extras["root"], float).reshape(lags.size, lags.size)
        if not (np.isfinite(root).all() and root.diagonal().all()):
            raise InputError("the standard form of the lags is not valid")
        own["lags"] = replace(lags, root=np.triu(root))
    if known["continuous_time"]:
        own["interval"] = settings.amount("the typical interval", plain.extras["interval"]) or 1.0
    if known["misclassification"] is not None and known["exact_absorption"]:
        absorbing = ~layout.allowed_moves(known, plain.label_names).any(axis=1)
        own["recorded_absorbing"] = tuple(np.flatnonzero(absorbing).tolist())
    return ChainEncoding(**vars(plain), **own)
