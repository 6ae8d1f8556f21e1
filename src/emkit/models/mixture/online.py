"""`partial_fit` for mixtures."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from emkit.data import Rows, as_table
from emkit.data.stacking import stacked
from emkit.encoding import Observations
from emkit.engine import SearchBudget
from emkit.engine.stepwise import blended, step_size
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.estimator.reading import vetted
from emkit.fitting.online import Online, step_result
from emkit.models.components.estimation import FittedComponents

FIRST_ROWS = 20_000
_MADE_UP_ROWS = 100_000


def partial_fit(estimator: Estimator, X: Any, given: dict[str, Any]) -> None:
    if (fitted := estimator._state) is None:
        _search(estimator, vetted(estimator._read(X, given), estimator.get_params(deep=False), as_sample=True))
        return
    batch = vetted(estimator._read_again(X, given), fitted.settings, as_sample=False)
    if fitted.encoding.grouped:
        raise InputError("partial_fit takes independent rows, and this model was fitted to groups.")
    online = fitted.online
    if online is None or online.kept is None:
        rows = _suited(fitted, batch)
        estimator._state = _stepped(fitted, online or _resumed(fitted, rows), rows, batch)
        return
    kept = _together(estimator, online.kept, batch)
    if len(kept.rows) < min(2 * online.n_searched, FIRST_ROWS):
        with suppress(InputError):  # Such as a new category. The search takes it in, or else raises in turn.
            estimator._state = _stepped(fitted, replace(online, kept=kept), _suited(fitted, batch), batch)
            return
    _search(estimator, kept)


def _stepped(fitted: FittedComponents, online: Online, rows: Rows, batch: Observations) -> FittedComponents:
    if online.unit != 1:
        rows = rows.weighted(rows.weight_of_each / online.unit)
    stats, found = fitted.model.e_step(fitted.params, rows)
    if not np.isfinite(found):
        raise InputError("Every component gives some row of this batch a density of zero.")
    n_seen = online.n_seen + rows.n
    step = step_size(rows.n, online.n_seen, online.n_first)
    stats = blended(online.stats, stats, (1 - step) * n_seen / online.n_seen, step * n_seen / rows.n)
    params = fitted.model.m_step(fitted.params, stats)
    result = step_result(
        fitted.result, params, n_seen * online.unit, found / rows.n, fitted.model.variational, batch.gaps
    )
    online = replace(online, stats=stats, n_seen=n_seen)
    return replace(fitted, params=params, result=result, online=online, observed=None, selection=None)


def _suited(fitted: FittedComponents, batch: Observations) -> Rows:
    """The batch as the model sees it. A column that the model left out must still tell nothing new."""
    rows = fitted.rows(batch.table, _counted(batch))
    encoding = fitted.encoding
    if not len(dropped := encoding.redundancy.dropped):
        return rows
    found = encoding.schema.encode(as_table(batch.table, encoding.names)).numbers[:, dropped]
    spreads = np.abs(encoding.redundancy.loadings) @ [column.spread for column in encoding.columns]
    with np.errstate(invalid="ignore"):
        errors = np.abs(found - encoding.redundancy.restore(rows.numbers)[:, dropped])
    differs = (errors > 1e-4 * spreads + 1e-6 * np.abs(found)) & (rows.weight_of_each > 0)[:, None]
    if differs.any():
        name, reason = list(encoding.left_out.items())[differs.any(axis=0).argmax()]
        raise InputError(
            f"Column {name!r} was left out of the model, because in the first rows it {reason}. In this batch that "
            "no longer holds. Start again, with the rows in random order."
        )
    return rows


def _counted(observed: Observations) -> Rows:
    """With the weights as they were given, since each batch would be scaled differently."""
    rows = observed.rows
    return rows if observed.weight_unit == 1 else rows.weighted(rows.weight_of_each * observed.weight_unit)


def _together(estimator: Estimator, first: Observations, second: Observations) -> Observations:
    table = stacked([first.table, replace(second.table, names=first.table.names)])
    both = [_counted(first), _counted(second)]
    weights = None
    if any(rows.weights is not None for rows in both):
        weights = np.concatenate([rows.weight_of_each for rows in both])
    return estimator._read(replace(table, place="row {} of all the batches".format), {"sample_weight": weights})


def _search(estimator: Estimator, observed: Observations) -> None:
    table = replace(observed.table, values=observed.table.values.copy())  # The caller may reuse their array.
    observed = replace(observed, table=table, rows=replace(observed.rows, values=table.values))
    if observed.rows.weights is not None:
        observed = replace(observed, rows=observed.rows.weighted(observed.rows.weights.copy()))
    fitted = estimator._fit(observed, SearchBudget())._fitted
    n = observed.rows.n
    stats = estimator._result.attached().state.stats
    blended(stats, stats, 0.5, 0.5)  # It raises now, if it is going to.
    kept = observed if len(observed.rows) < FIRST_ROWS else None
    online = Online(stats, n, max(n, 30 * fitted.space.size), kept, len(observed.rows), observed.weight_unit)
    estimator._state = replace(fitted, online=online)


def _resumed(fitted: FittedComponents, batch: Rows) -> Online:
    """After `fit`. A saved model has no statistics, so rows that are drawn from it stand in for its data."""
    result = fitted.result
    model = fitted.model
    n = (result and result.n) or float(FIRST_ROWS)
    if result is not None and result.has_data:
        stats = result.attached().state.stats
        size = result.attached().problem.n
    else:
        like = batch[np.arange(_MADE_UP_ROWS) % len(batch)].weighted(None)
        drawn = model.sample(fitted.params, _MADE_UP_ROWS, np.random.default_rng(0), like)
        stats = model.e_step(fitted.params, like.with_cells(drawn.values, gaps=False))[0]
        size = _MADE_UP_ROWS
    return Online(blended(stats, stats, n / size, 0.0), n, n)
