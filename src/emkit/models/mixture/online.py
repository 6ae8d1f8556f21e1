"""`partial_fit` for mixtures."""

from dataclasses import replace

import numpy as np

from emkit.data import Rows, as_table
from emkit.encoding import Observations
from emkit.engine.stepwise import blended, step_size
from emkit.errors import InputError
from emkit.estimator.online import FIRST_ROWS, Stepwise, counted
from emkit.fitting.online import Online, step_result
from emkit.models.components.estimation import FittedComponents

_MADE_UP_ROWS = 100_000


class StepwiseEM(Stepwise):
    def begun(self, fitted: FittedComponents, n: float) -> Online:
        stats = self.estimator._result.attached().state.stats
        blended(stats, stats, 0.5, 0.5)  # It raises now, if it is going to.
        return Online(stats, n, max(n, 30 * fitted.space.size))

    def stepped(self, fitted: FittedComponents, batch: Observations) -> FittedComponents:
        rows = _suited(fitted, batch)
        return _stepped(fitted, fitted.online or _resumed(fitted, rows), rows, batch)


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
    rows = fitted.rows(batch.table, counted(batch))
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
