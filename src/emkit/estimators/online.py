"""`partial_fit` for mixtures.

A poor start is never forgotten. So the first rows are kept, and fitted with the whole search each time that they have
doubled. Only after that do the steps begin.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emkit.data.containers import as_table
from emkit.data.rows import Rows
from emkit.data.stacking import stacked
from emkit.engine.search import SearchBudget
from emkit.engine.stepwise import blended, step_size
from emkit.engine.stopping import StopReason
from emkit.errors import InputError
from emkit.estimators.observations import Observations
from emkit.estimators.record import Record
from emkit.inference.verdict import Diagnosis

FIRST_ROWS = 20_000
_MADE_UP_ROWS = 100_000


@dataclass(frozen=True)
class Online:
    stats: Any
    """Scaled to all the rows so far."""

    n_seen: float
    n_first: float
    kept: Any = None
    """The rows so far, while they are few."""

    n_searched: int = 0
    unit: float = 1.0
    """What every batch's weights are divided by, as those of the first rows were."""


def record_of(earlier: Record | None, n_seen: float, objective_per_row: float, variational: bool) -> Record:
    """Its history has the latest batch alone."""
    reason = StopReason.ONLINE
    finding = Diagnosis("not_converged", reason.explanation, reason.advice)
    n_batches = earlier.n_passes + 1 if earlier else 1
    history = np.array([n_seen * objective_per_row])
    return Record(
        np.nan,
        history,
        reason,
        n_batches,
        1,
        1,
        n_seen,
        finding,
        refusal=f"{reason.explanation} {reason.advice}",
        variational=variational,
    )


def partial_fit(estimator: Any, X: Any, given: dict[str, Any]) -> None:
    if not estimator.__sklearn_is_fitted__():
        _search(estimator, estimator._observe(X, labels=None, **given))
        return
    fitted = estimator._fitted
    batch = estimator._observe_again(X, **given)
    if fitted.layout.grouped:
        raise InputError("partial_fit takes independent rows, and this model was fitted to groups.")
    online = fitted.online
    if online is None or online.kept is None:
        rows = _suited(fitted, batch)
        estimator._state = _stepped(fitted, online or _resumed(fitted, rows), rows)
        return
    kept = _together(estimator, online.kept, batch)
    if len(kept.rows) < min(2 * online.n_searched, FIRST_ROWS):
        with suppress(InputError):  # Such as a new category. The search takes it in, or else raises in turn.
            estimator._state = _stepped(fitted, replace(online, kept=kept), _suited(fitted, batch))
            return
    _search(estimator, kept)


def _stepped(fitted: Any, online: Online, rows: Rows) -> Any:
    if online.unit != 1:
        rows = rows.weighted(rows.weight_of_each / online.unit)
    stats, found = fitted.model.e_step(fitted.params, rows)
    if not np.isfinite(found):
        raise InputError("Every component gives some row of this batch a density of zero.")
    n_seen = online.n_seen + rows.n
    step = step_size(rows.n, online.n_seen, online.n_first)
    stats = blended(online.stats, stats, (1 - step) * n_seen / online.n_seen, step * n_seen / rows.n)
    record = record_of(fitted.record, n_seen * online.unit, found / rows.n, fitted.model.variational)
    params = fitted.model.m_step(fitted.params, stats)
    return replace(fitted, params=params, record=record, online=replace(online, stats=stats, n_seen=n_seen))


def _suited(fitted: Any, batch: Observations) -> Rows:
    """The batch as the model sees it. A column that the model left out must still tell nothing new."""
    rows = fitted.rows(batch.table, _counted(batch))
    layout = fitted.layout
    if not len(dropped := layout.redundancy.dropped):
        return rows
    found = layout.schema.encode(as_table(batch.table, fitted.names)).numbers[:, dropped]
    spreads = np.abs(layout.redundancy.loadings) @ [column.spread for column in layout.columns]
    with np.errstate(invalid="ignore"):
        errors = np.abs(found - layout.redundancy.restore(rows.numbers)[:, dropped])
    differs = (errors > 1e-4 * spreads + 1e-6 * np.abs(found)) & (rows.weight_of_each > 0)[:, None]
    if differs.any():
        name, reason = list(fitted.left_out.items())[differs.any(axis=0).argmax()]
        raise InputError(
            f"Column {name!r} was left out of the model, because in the first rows it {reason}. In this batch that "
            "no longer holds. Start again, with the rows in random order."
        )
    return rows


def _counted(observed: Observations) -> Rows:
    """With the weights as they were given, since each batch would be scaled differently."""
    rows = observed.rows
    return rows if observed.weight_unit == 1 else rows.weighted(rows.weight_of_each * observed.weight_unit)


def _together(estimator: Any, first: Observations, second: Observations) -> Observations:
    table = stacked([first.table, replace(second.table, names=first.table.names)])
    both = [_counted(first), _counted(second)]
    weights = None
    if any(rows.weights is not None for rows in both):
        weights = np.concatenate([rows.weight_of_each for rows in both])
    return estimator._observe(replace(table, place="row {} of all the batches".format), weights, None)


def _search(estimator: Any, observed: Observations) -> None:
    table = replace(observed.table, values=observed.table.values.copy())  # The caller may reuse their array.
    observed = replace(observed, table=table, rows=replace(observed.rows, values=table.values))
    if observed.rows.weights is not None:
        observed = replace(observed, rows=observed.rows.weighted(observed.rows.weights.copy()))
    fitted = estimator._fit(observed, SearchBudget())._fitted
    n = observed.rows.n
    stats = fitted.record.analysis.state.stats
    blended(stats, stats, 0.5, 0.5)  # It raises now, if it is going to.
    kept = observed if len(observed.rows) < FIRST_ROWS else None
    n_first = max(n, 30 * fitted.model.space.size)
    fitted.online = Online(stats, n, n_first, kept, len(observed.rows), observed.weight_unit)


def _resumed(fitted: Any, batch: Rows) -> Online:
    """After `fit`. A saved model has no statistics, so rows that are drawn from it stand in for its data."""
    record = fitted.record
    model = fitted.model
    n = record.n if record is not None else float(FIRST_ROWS)
    if record is not None and record.analysis is not None:
        stats = record.analysis.state.stats
        size = record.analysis.problem.n
    else:
        like = batch[np.arange(_MADE_UP_ROWS) % len(batch)].weighted(None)
        drawn = model.sample(fitted.params, _MADE_UP_ROWS, np.random.default_rng(0), like)
        stats = model.e_step(fitted.params, like.with_cells(drawn.values, gaps=False))[0]
        size = _MADE_UP_ROWS
    return Online(blended(stats, stats, n / size, 0.0), n, n)
