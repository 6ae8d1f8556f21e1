"""A family for each column, from what it holds."""

from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.schema import levels_in
from emkit.data.table import DATES, Table
from emkit.errors import InputError

_MOST_CODES = 7  # As on a rating scale.


def guess_families(table: Table, n_rows: int | None = None) -> tuple[dict[str | int, str], dict[str | int, str]]:
    """The families by column, and the reason for leaving out each other column.

    If the table is a sample, it has each column's extremes among `n_rows`.
    """
    table = table.numeric(spared=[j for j in table.levels if not table.reads_as_numbers(j)])
    chosen: dict[Any, str] = {}
    left_out: dict[Any, str] = {}
    for j, name in enumerate(table.keys):
        if reason := _reason_to_leave_out(table, j, n_rows or len(table.values)):
            left_out[name] = reason
        else:
            chosen[name] = _family_for(table, j)
    if not chosen:
        raise InputError(f"There is no column to fit among {len(table.values)} sample(s): {left_out}.")
    return chosen, left_out


def _reason_to_leave_out(table: Table, j: int, n_rows: int) -> str | None:
    known = table.values[~np.isnan(table.values[:, j]), j]
    if table.levels.get(j) is DATES:
        return "holds dates or times"
    if len(known) == 0 or known.min() == known.max():
        return "is constant"
    if j in table.levels and len(table.levels[j]) > max(len(known) / 2, 20):
        return "is text that seldom repeats, like an identifier"
    return "numbers the rows" if j not in table.levels and _numbers_rows(known, n_rows) else None


def _numbers_rows(known: Array, n_rows: int) -> bool:
    """In any order, as rows are sampled, shuffled and sorted into groups."""
    if len(known) < 20 or known.min() not in (0, 1) or float(known.max()) - known.min() + 1 not in (len(known), n_rows):
        return False
    return bool((known == np.floor(known)).all()) and len(np.unique(known)) == len(known)


def _family_for(table: Table, j: int) -> str:
    known = table.values[~np.isnan(table.values[:, j]), j].astype(float)
    if table.upper is not None and (table.upper[:, j] > table.values[:, j]).any():
        return "gaussian"
    if ((known == known.min()) | (known == known.max())).all():
        return "bernoulli"
    if j not in table.levels and (known != np.floor(known)).any():
        return "gaussian"
    n_levels = len(levels_in(table, j))
    if j in table.levels or (n_levels <= _MOST_CODES and known.min() != 0 and np.ptp(known) < _MOST_CODES):
        return "categorical"
    if not 0 <= known.min() <= 5:  # Whole numbers far from zero are rounded measurements, such as ages.
        return "gaussian"
    return "poisson" if known.var() < 10 * known.mean() else "negative_binomial"
