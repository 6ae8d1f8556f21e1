"""Counting repeated rows once."""

from collections.abc import Sequence

import numpy as np

from emkit.arrays import Array
from emkit.data.rows import Rows, joined

_EXAMINED_ROWS = 8192


def factorize(values: Array) -> tuple[Array, Array]:
    """The different values in order, and the position of each value among them. NaN comes last."""
    low, high = (values.min(), values.max()) if len(values) else (np.nan, np.nan)
    if float(high) - float(low) < 4 * len(values) and abs(float(low)) < 2**53:  # Whole numbers need no sorting.
        offsets = values.astype(np.int64)
        if values.dtype.kind != "f" or (offsets == values).all():
            offsets -= int(low)
            present = np.bincount(offsets) > 0
            return np.flatnonzero(present) + float(low), offsets if present.all() else (present.cumsum() - 1)[offsets]
    distinct = np.unique(values)
    return distinct.astype(float), np.searchsorted(distinct, values)


def row_codes(rows: Rows) -> tuple[int, Array]:
    """The number of different rows, and which of them each row is."""
    tables = rows.values, rows.upper, rows.trials, rows.covariates, rows.totals
    columns = [column for cells in tables if cells is not None for column in cells.T]
    codes = np.zeros(len(rows), np.int64)
    n_codes = 1
    for column in columns + ([] if rows.labels is None else [rows.labels]):
        levels, positions = factorize(np.ascontiguousarray(column))
        if n_codes * len(levels) >= 2**53:
            distinct, codes = factorize(codes)
            n_codes = len(distinct)
        codes = codes * len(levels) + positions
        n_codes = n_codes * len(levels)
    distinct, codes = factorize(codes)
    return len(distinct), codes


def counted(rows: Rows) -> Rows:
    """Each different row once, weighted by how often it occurs, if that saves half of the rows or more."""
    if not rows.frequencies or rows.sequence_starts is not None or rows.penalties is not None:
        return rows
    sample = rows.spaced(_EXAMINED_ROWS)
    # With m different rows in all, a sample of s has about s² / 2m repeats.
    fewest = min(len(sample) ** 2 / len(rows), len(sample)) / 2
    if rows.covariates is not None and len(sample) - len(np.unique(sample.covariates[:, -1])) < fewest:  # type: ignore[index]
        return rows
    if len(sample) - row_codes(sample)[0] < fewest:
        return rows
    n_distinct, codes = row_codes(rows)
    if n_distinct > len(rows) / 2:
        return rows
    tally = rows[_examples(n_distinct, codes)].weighted(np.bincount(codes, rows.weights, n_distinct).astype(float))
    tally.kept["codes"] = codes
    return tally


def _examples(n_distinct: int, codes: Array) -> Array:
    examples = np.empty(n_distinct, np.int64)
    examples[codes] = np.arange(len(codes))
    return examples


def pooled(data_sets: Sequence[Rows], may_repeat: bool) -> tuple[Rows, Array]:
    """The rows of them all, and the weight of each in each data set. If rows `may_repeat`, each is kept once."""
    first = data_sets[0]
    if all(rows.values is first.values for rows in data_sets):
        return first, np.array([rows.weight_of_each for rows in data_sets])
    pool = joined([rows.weighted(None) for rows in data_sets])
    n_rows, codes = row_codes(pool) if may_repeat else (len(pool), np.arange(len(pool)))
    owners = np.arange(len(data_sets)).repeat([len(rows) for rows in data_sets])
    own_weights = np.concatenate([rows.weight_of_each for rows in data_sets])
    weights = np.bincount(owners * n_rows + codes, own_weights, len(data_sets) * n_rows).reshape(-1, n_rows)
    return pool[_examples(n_rows, codes)] if may_repeat else pool, weights


def original_rows(rows: Rows, chosen: Array) -> Array:
    """Where some rows were before they were `counted`, if they have been."""
    return np.flatnonzero(np.isin(rows.kept["codes"], chosen)) if "codes" in rows.kept else chosen
