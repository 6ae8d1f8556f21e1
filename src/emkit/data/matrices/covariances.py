"""Covariance and correlation matrices: telling one from a table of rows, and making rows that have it."""

import numpy as np

from emkit.arrays import Array
from emkit.data.table import Table
from emkit.errors import InputError

_MOST_COLUMNS = 2000  # Beyond these, no model has correlations.


def as_covariance(values: Array) -> Array | None:
    """The whole matrix, if the values could be covariances. One triangle may be blank or zero, as in a paper."""
    d = values.shape[1]
    if len(values) != d or d > _MOST_COLUMNS or not (values.diagonal() > 0).all():
        return None
    is_triangle = not (np.triu(values, 1).any() and np.tril(values, -1).any())
    whole = np.where(np.isnan(values) | (is_triangle & (values == 0)), values.T, values).astype(float)
    units = np.sqrt(whole.diagonal())
    correlations = whole / units / units[:, None]
    is_one = np.abs(correlations - correlations.T).max() < 1e-6 and np.abs(correlations).max() < 1 + 1e-6
    return whole if is_one else None


def without_row_names(table: Table) -> Table:
    """A matrix that was read from a file has them as its first column."""
    if table.names and list(table.levels) == [0] and len(table.names) == len(table.values) + 1:
        return table.of_columns(table.names[1:])
    return table


def refuse_covariance(table: Table) -> None:
    """Small tables of whole numbers can be symmetric by design, so those pass."""
    if table.levels or len(table.values) < 3 or (whole := as_covariance(table.values)) is None or not (whole % 1).any():
        return
    name = "correlation" if np.allclose(whole.diagonal(), 1) else "covariance"
    raise InputError(
        f"The table is square and symmetric, like a {name} matrix, so its rows are not observations. Give the rows "
        "that it was computed from. In Python, FactorAnalysis().fit_covariance(matrix, n_rows) finds its factors, and "
        "KMeans clusters its rows."
    )


def rows_with(covariance: Array, n_rows: int) -> Array:
    """Rows whose mean is 0 and whose covariance, with the divisor n_rows, is exactly this."""
    units = np.sqrt(covariance.diagonal())
    variances, axes = np.linalg.eigh(covariance / units / units[:, None])
    if variances[0] < -1e-8:
        raise InputError(
            f"No data have this matrix: as correlations, it has the negative eigenvalue {variances[0]:.2g}. "
            "Check for a typing error, or give more digits."
        )
    draws = np.random.default_rng(0).normal(size=(n_rows, len(units)))
    white = np.linalg.qr(draws - draws.mean(axis=0))[0] * np.sqrt(n_rows)
    return white @ (axes * np.sqrt(np.maximum(variances, 0))).T * units
