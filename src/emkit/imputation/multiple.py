"""`emkit.impute`: completed copies of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emkit import limits, progress, settings
from emkit.arrays import Array
from emkit.data import Table, as_table, serial_blas
from emkit.data.batches import add_in_order
from emkit.data.cells.missing import MissingSetting, MissingValues
from emkit.data.cells.suspects import refuse_undeclared_codes
from emkit.data.containers import like
from emkit.errors import DataWarning, FitWarning, InputError
from emkit.fitting import warn
from emkit.imputation.chains import Sampler
from emkit.imputation.variables import Variable, variables_of

MOST_PREDICTORS = 1000
MOST_COPIES = 10_000
_THREADED_CELLS = 50_000


@dataclass(frozen=True)
class Imputations:
    variables: Sequence[Variable]
    left_out: Mapping[int, str]
    """By position in the table, the reason for not using a column."""
    draws: Sequence[Mapping[int, Array]]
    """For each copy, by position, the values for a column's gaps."""


def impute(
    X: Any,
    m: int = 20,
    *,
    family: Mapping[Any, str] | None = None,
    bounds: Mapping[Any, tuple[float | None, float | None]] | None = None,
    missing_values: MissingSetting = None,
    random_state: Any = None,
    n_jobs: int | None = None,
) -> list[Any]:
    """Make completed copies of a table, which differ by as much as is unknown of its gaps.

    Each gap is drawn given all the other columns, under parameters that are drawn too. Analyse each copy, and give the
    results to `pool`. Values are taken to be missing at random.

    Parameters
    ----------
    X : array, data frame or dict of columns
        With every variable of the later analysis, its outcome included. Identifiers and dates are passed through.
    m : int
        The number of copies.
    family : dict, optional
        For any column, "gaussian", "ordinal", "two_part" or "categorical" in place of the one that its values suggest.
    bounds : dict, optional
        For any column, the (lower, upper) limits of its values, with None for an open end.
    missing_values, random_state, n_jobs
        As in the estimators.

    Returns
    -------
    list
        Of m copies of X, of its own type.

    References
    ----------
    Schafer, J. L. (1997). Analysis of Incomplete Multivariate Data. Chapman and Hall.

    Examples
    --------
    >>> import numpy as np, emkit as em
    >>> X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 100)
    >>> X[:30, 1] = np.nan
    >>> copies = em.impute(X, m=5, random_state=0)
    >>> len(copies), bool(np.isnan(copies).any())
    (5, False)
    """
    given = as_table(X, dates_allowed=True)
    table = declared(given, missing_values)
    found = imputations(table, m, family, bounds, random_state, n_jobs)
    changed = set(np.flatnonzero(table.count_gaps() > given.count_gaps()).tolist()) | set(found.draws[0])
    columns = [table.cells(j) for j in range(len(table.keys))]
    copies = []
    for drawn in found.draws:
        cells = list(columns)
        for own in filter(lambda own: len(own.gaps), found.variables):
            donors = own.donors(drawn)
            cells[own.position] = own.filled(drawn) if donors is None else _taken(table, own.position, donors)
        copies.append(like(X, table.keys, cells, changed))
    return copies


def _taken(table: Table, j: int, rows: Array) -> Array:
    return Table(table.values[rows, j, None], levels={0: table.levels[j]} if j in table.levels else {}).cells(0)


def declared(table: Table, missing_values: MissingSetting) -> Table:
    """With gaps in place of the codes for them."""
    missing = MissingValues.read(missing_values)
    table = missing.applied(table)
    refuse_undeclared_codes(table, missing)
    return table


def imputations(table: Table, m: int, family: Any, bounds: Any, random_state: Any, n_jobs: int | None) -> Imputations:
    m = limits.count("m", m, table.values.size, most=MOST_COPIES)
    n_jobs = settings.jobs(n_jobs)
    if table.values.size < _THREADED_CELLS:
        n_jobs = 1
    seeds = settings.generator(random_state).integers(2**63, size=m).tolist()
    variables, left_out = variables_of(table, family, bounds)
    for j, reason in left_out.items():
        if np.isnan(table.values[:, j]).any():
            warn(f"Column {table.keys[j]!r} {reason}, so its gaps are left as they are.", DataWarning)
    if not any(len(variable.gaps) for variable in variables):
        return Imputations(variables, left_out, [{}] * m)
    _require_enough(table, variables)
    _warn_if_never_together(table, variables)
    with serial_blas(table.values.size), progress.task("Imputing", m) as task:
        sampler = Sampler(variables, n_jobs)

        def run_chain(seed: int) -> list[dict[int, Array]]:
            drawn = sampler.draw(np.random.default_rng(seed))
            task.n_done += 1
            return [drawn]

        draws = add_in_order(run_chain, [(seed,) for seed in seeds], n_jobs)
    if sampler.joint.rate > 0.995:
        warn(
            "The data say almost nothing of some relation among the columns, so the copies may agree too well.",
            FitWarning,
        )
    return Imputations(variables, left_out, draws)


def _require_enough(table: Table, variables: Sequence[Variable]) -> None:
    width = sum(len(own.levels) - 1 if own.family == "categorical" else 1 for own in variables)
    limits.require_cells("The number of predictors for imputation", width, MOST_PREDICTORS)
    thinnest = max(variables, key=lambda variable: len(variable.gaps))
    if (n_known := len(table.values) - len(thinnest.gaps)) < width + 3:
        raise InputError(
            f"Column {table.keys[thinnest.position]!r} has {n_known:,} values, and its regression on the other columns "
            f"needs at least {width + 3:,}. Leave out that column, or some of the others."
        )


def _warn_if_never_together(table: Table, variables: Sequence[Variable]) -> None:
    known = ~np.isnan([variable.values for variable in variables]) * np.float32(1)
    if len(apart := np.argwhere(known @ known.T == 0)):
        a, b = (table.keys[variables[i].position] for i in apart[0])
        warn(
            f"No row has both {a!r} and {b!r}, so the copies say nothing true of how the two are related.", DataWarning
        )
