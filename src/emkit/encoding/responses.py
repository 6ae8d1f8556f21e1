"""A response that is passed apart from the inputs, as scikit-learn's y is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
lazy from sklearn.utils import column_or_1d

from emkit.arrays import Array
from emkit.data import Rows, Table
from emkit.data.cells.reading import cells_of, unmasked
from emkit.data.containers import as_table, from_columns
from emkit.data.intervals import Intervals
from emkit.errors import InputError
from emkit.wording import counted


def numbered(table: Table) -> Table:
    """Text is kept, to be coded by its levels. scikit-learn expects any other object to be refused."""
    coded = [j for j, own in table.levels.items() if all(isinstance(level, str | bool) for level in own)]
    return replace(table.numeric(coded), names=[f"x{j}" for j in range(table.values.shape[1])])


def picked(X: Any, names: Sequence[str]) -> Table:
    """These columns of X. With none, it still has its number of rows."""
    if names:
        return as_table(X, names)
    table = X if isinstance(X, Table) else as_table(X, dates_allowed=True)
    return Table(np.empty((len(table.values), 0)), [])


def name_for(y: Any, in_formula: Sequence[str], taken: Sequence[str]) -> str:
    if in_formula:
        return in_formula[0]
    name = own if isinstance(own := getattr(y, "name", None), str) and own else "y"
    while name in taken:
        name += "_"
    return name


def joined(X: Any, names: Sequence[str], y: Any, n_responses: int = 1) -> Table:
    """The columns of X with all but the last of the `names`, and y under the last."""
    if n_responses != 1:
        raise InputError("The formula's response is made of several columns, so give them in X, and no y.")
    if not isinstance(y, Intervals | list) and np.ndim(y := y if hasattr(y, "dtype") else cells_of(y)) == 2:
        y = column_or_1d(unmasked(y), warn=True) if y.shape[1] == 1 else y
    if len(np.shape(y)) != 1:
        raise InputError(f"y must have one value for each row, but has shape {np.shape(y)}.")
    response = from_columns([y], names[-1:])
    inputs = picked(X, names[:-1])
    if len(inputs.values) != len(response.values):
        raise InputError(f"X has {len(inputs.values):,} rows, but y has {len(response.values):,}.")
    return inputs.beside(response) if len(names) > 1 else response


def require_known(rows: Rows, table: Table) -> None:
    if rows.gaps and (missing := np.isnan(rows.numbers[:, 0])).any():
        raise InputError(
            f"The response is missing (NaN) in {counted(missing.sum(), 'row')}, "
            f"first in {table.place(int(missing.argmax()))}. They say nothing of the regression: drop them with "
            "missing='drop' or --drop-incomplete."
        )


def goodness(observed: Array, means: Array, weights: Array | None) -> float:
    """R², or the accuracy if `means` has a probability for each level."""
    if means.ndim == 2:
        return float(np.average(means.argmax(axis=1) == observed, weights=weights))
    left = np.average((observed - means) ** 2, weights=weights)
    total = np.average((observed - np.average(observed, weights=weights)) ** 2, weights=weights)
    return float(1 - left / total if total else left == 0)
