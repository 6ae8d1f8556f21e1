"""A family for each column, from what it holds."""

from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.cells.suspects import repeated
from emkit.data.schema import levels_in
from emkit.data.table import DATES, Table
from emkit.errors import InputError
lazy from emkit.data.files.roles import kind_of_numbers

_SHORT_SCALE = 7
_LONG_SCALE = 12  # Such as months.


def guess_families(
    table: Table, n_rows: int | None = None, named: bool = False, frequencies: Array | None = None
) -> tuple[dict[str | int, str], dict[str | int, str]]:
    """The families by column, and the reason for leaving out each other column.

    If the table is a sample, it has each column's extremes among `n_rows`. Numbers that the user has `named` are
    measurements, even if they look like identifiers or dates.
    """
    table = table.numeric(spared=[j for j in table.levels if not table.reads_as_numbers(j)])
    chosen: dict[Any, str] = {}
    left_out: dict[Any, str] = {}
    for j, name in enumerate(table.keys):
        if reason := reason_to_leave_out(table, j, n_rows or len(table.values), named):
            left_out[name] = reason
        else:
            chosen[name] = _family_for(table, j, frequencies)
    if not chosen:
        raise InputError(f"There is no column to fit among {len(table.values)} sample(s): {left_out}.")
    return chosen, left_out


def reason_to_leave_out(table: Table, j: int, n_rows: int, named: bool = False) -> str | None:
    known = table.values[~np.isnan(table.values[:, j]), j]
    if table.levels.get(j) is DATES:
        return "holds dates or times"
    if len(known) == 0 or known.min() == known.max():
        return "is constant"
    if j in table.levels and len(table.levels[j]) > max(len(known) / 2, 20):
        return "is text that seldom repeats, like an identifier"
    kind = (
        None
        if j in table.levels or named
        else kind_of_numbers(table.names[j] if table.names else "x", known.astype(float), n_rows)
    )
    return kind and f"holds {kind}"


def _family_for(table: Table, j: int, frequencies: Array | None) -> str:
    known = table.values[~np.isnan(table.values[:, j]), j].astype(float)
    if table.upper is not None and (table.upper[:, j] > table.values[:, j]).any():
        return "gaussian"
    is_text = j in table.levels
    if len(levels_in(table, j)) <= 2 if is_text else ((known == known.min()) | (known == known.max())).all():
        return "bernoulli"
    if j not in table.levels and (known != np.floor(known)).any():
        return "gaussian"
    each = repeated(table.values[:, j].astype(float), frequencies)
    each = known if np.isnan(each).all() else each[~np.isnan(each)]
    if j in table.levels or is_rating(each):
        return "categorical"
    if not 0 <= known.min() <= 5:  # Whole numbers far from zero are rounded measurements, such as ages.
        return "gaussian"
    return "poisson" if each.var() < 10 * each.mean() else "negative_binomial"


def is_rating(known: Array) -> bool:
    """Whether whole numbers are points on a scale, which has a top, rather than counts, which thin out."""
    if np.ptp(known) >= _LONG_SCALE:
        return False
    frequencies = np.bincount((known - known.min()).astype(int))
    if len(frequencies) > _SHORT_SCALE:
        return bool(known.min() in (0, 1) and frequencies[-1] >= max(5, 0.04 * len(known)))
    thins_out = frequencies[-1] <= max(1, 0.015 * len(known)) and frequencies[-2] <= max(2, 0.1 * len(known))
    return not (known.min() == 0 and thins_out)
