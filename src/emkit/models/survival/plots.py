"""The picture of a model of survival times. It is imported only when one is drawn."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from emkit.arrays import Array, Params
from emkit.data import Rows, Table
from emkit.errors import InputError
from emkit.estimator import Request, positions
from emkit.models.mixture.model import Mixture
from emkit.models.survival.distribution import Distribution
from emkit.presentation.plots import survival as drawing
from emkit.presentation.plots.canvas import column_label, label

_MOST_STRATA = 6
_AVERAGED_ROWS = 300


def survival(request: Request) -> None:
    view = request.view
    observed = request.observed(needed=True)
    rows = view.fitted.rows(observed.table, observed.rows)
    lower = rows.numbers[:, 0]
    if rows.upper is not None and ((rows.upper[:, 0] > lower) & (rows.upper[:, 0] < np.inf)).any():
        raise InputError("Kaplan-Meier curves are for exact and right-censored times, and these have other intervals.")
    counted = np.isfinite(lower) & (rows.weight_of_each > 0)
    formulas = view.encoding.design and view.encoding.design.formulas
    strata = [
        _stratum(name, view.model, view.params, rows[np.flatnonzero(members & counted)])
        for name, members in _strata(observed.table, formulas.inputs if formulas else [], request.columns)
        if (members & counted).any()
    ]
    name = view.encoding.columns[0].name
    if formulas and formulas.computed_response and name.startswith("Surv("):
        name = "time"
    drawing.survival(request.canvas, strata, column_label(name))


def _strata(table: Table, inputs: list[str], asked: object) -> Iterator[tuple[str, Array]]:
    """By the levels or the thirds of the input that is asked for, or else by the first that has few levels."""
    columns = {name: table.of_columns([name]) for name in inputs}
    few = [name for name, own in columns.items() if 1 < len(np.unique(own.values)) <= _MOST_STRATA]
    names = few if asked is None else [inputs[j] for j in positions(inputs, asked)]
    if not names:
        yield "fitted", np.ones(len(table.values), bool)
        return
    name = names[0]
    column = columns[name]
    if name in few:
        values = column.values[:, 0]
        for value in np.unique(values):
            level = column.levels[0][int(value)] if column.levels else f"{value:g}"
            yield label(f"{name} = {level}"), values == value
        return
    if column.levels and not column.reads_as_numbers(0):
        raise InputError(f"Column {name!r} has too many levels for a curve each. The limit is {_MOST_STRATA}.")
    values = column.numeric().values[:, 0]
    thirds = np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values)
    for third in np.unique(thirds):
        own = values[thirds == third]
        yield label(f"{name} {own.min():.3g} to {own.max():.3g}"), thirds == third


def _stratum(name: str, model: Mixture, params: Params, rows: Rows) -> drawing.Stratum:
    """Both curves are for those who last until the stratum's first entry."""
    times = rows.numbers[:, 0]
    events = np.ones(len(rows), bool) if rows.upper is None else rows.upper[:, 0] == times
    entry = np.full(len(rows), -np.inf) if rows.entry is None else rows.entry
    distinct, observed = drawing.kaplan_meier(entry, times, events, rows.weight_of_each)
    first = max(entry.min(), min(0, times.min()))
    grid = np.linspace(first, times.max(), 150)
    at = rows.spaced_at(1 if rows.covariates is None else _AVERAGED_ROWS)
    points = np.c_[entry[at], np.full(len(at), entry.min()), np.tile(grid, (len(at), 1))]
    distribution = Distribution.of(model, Rows(rows.values[at], covariates=rows[at].covariates))
    lasting = special.expit(-distribution.log_odds(params, points))
    total = rows.weight_of_each[at] / lasting[:, 0] @ lasting  # A row stands for those like it who never entered.
    is_censored = np.r_[False, np.isin(distinct, times[~events])]
    return drawing.Stratum(name, np.r_[first, distinct], np.r_[1, observed], is_censored, grid, total[2:] / total[1])
