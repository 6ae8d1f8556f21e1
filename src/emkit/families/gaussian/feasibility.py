"""Refusing, with the counts, what cannot be fitted."""

from emkit.data.rows import Rows
from emkit.errors import CannotFitError
from emkit.families.gaussian.structures import Structure

MOST_CORRELATED_COLUMNS = 2000
MOST_ENTRIES = 100_000_000


def require_within_limits(structure: Structure, k: int, d: int) -> None:
    if structure.correlated and (d > MOST_CORRELATED_COLUMNS or k * d * d > MOST_ENTRIES):
        raise CannotFitError(
            f"{k} covariance matrices of {d:,} columns have {k * d * d:,} entries. The limits are "
            f"{MOST_CORRELATED_COLUMNS:,} columns and {MOST_ENTRIES:,} entries. Use covariance_type='diag'."
        )


def _fewest_rows(structure: Structure, k: int, d: int) -> int:
    """With fewer, some covariance is singular however the rows are shared out."""
    if not structure.correlated:
        return 2 * k if "V" in structure.code else k + 1
    if structure.shape == structure.axes == "V":
        return k * (d + 1)
    return max(k + d, 2 * k if "V" in structure.code else 0)


def require_enough_rows(rows: Rows, structure: Structure, k: int) -> None:
    d = rows.values.shape[1]
    n = round(rows.n) if rows.frequencies else round(rows.unweighted().n)
    if structure.correlated and (distinct := rows.count_distinct(d + 1)) <= d:
        n = min(n, distinct)
    # With less than one row short for each component, the fit goes ahead, to be called degenerate.
    if n <= (needed := _fewest_rows(structure, k, d)) - k:
        fewer = max((j for j in range(1, k) if _fewest_rows(structure, j, d) <= n), default=0)
        simpler = [name for name in ("tied", "diag", "spherical") if _fewest_rows(Structure.named(name), k, d) <= n]
        options = [f"at most {fewer} component(s)"] if fewer else []
        options += [f"covariance_type={name!r}" for name in simpler]
        raise CannotFitError(
            f"{k} component(s) of {d} columns with this covariance structure need at least {needed} different rows, "
            f"but the data have {n}. Use {', '.join([*options, 'fewer columns'])}."
        )
