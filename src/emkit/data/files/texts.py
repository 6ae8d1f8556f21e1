"""Cells that are text on purpose: categories, and limits such as <0.6."""

from functools import lru_cache
from typing import Any

import duckdb
import numpy as np

from emkit.arrays import Array
from emkit.data.files.database import Database, literal
from emkit.data.files.roles import BOOLEAN, LIMIT_SIGN
from emkit.data.files.spelling import MISSING, is_number, number_sql
from emkit.errors import InputError

# Among words, these are answers, as to "Which medication?".
MISSING_AMONG_WORDS = [spelling for spelling in MISSING if spelling.lower() != "none"]


def text_sql(database: Database, j: int) -> tuple[str, list[str]]:
    """For a column's text, and its levels. Case counts, as in genotypes, except in yes and no."""
    cell = f"nfc_normalize(trim(c{j}::VARCHAR, ' \t\u00a0'))"
    missing = ", ".join(map(literal, MISSING_AMONG_WORDS))
    text = f"CASE WHEN {cell} NOT IN ({missing}) THEN {cell} END"

    def distinct() -> list[str]:
        return sorted(level for (level,) in database.run(f"SELECT DISTINCT {text} FROM cells").fetchall() if level)

    levels = distinct()
    if all(map(BOOLEAN.fullmatch, levels)) and len({level.lower() for level in levels}) == 2 < len(levels):
        text = f"lower({text})"
        levels = distinct()
    return text, levels


def categories(database: Database, j: int) -> tuple[Array, list[str]]:
    """Each row's position among the column's texts, or NaN."""
    text, levels = text_sql(database, j)
    database.run(f"CREATE OR REPLACE TYPE levels AS ENUM ({', '.join(map(literal, levels or ['']))})")
    query = f"SELECT coalesce(enum_code(({text})::levels)::DOUBLE, 'NaN'::DOUBLE) AS code FROM cells"
    return np.asarray(database.run(query).fetchnumpy()["code"]), levels


def _limits_query(cell: str, rows: str, decimal: str, stated: bool) -> str:
    number = number_sql(f"regexp_extract(trim({cell}), {literal(f'^{LIMIT_SIGN}(.*)')}, 1)", decimal, stated)
    return f"SELECT coalesce(regexp_matches(trim({cell}), '^[<≤]'), false) AS below, {number} AS bound FROM {rows}"


def _ends(found: Any) -> tuple[Array, Array]:
    below = np.asarray(found["below"])
    limit = np.asarray(found["bound"])
    ends = np.where(below, -np.inf, limit), np.where(below, limit, np.inf)
    return np.where(np.isfinite(limit), ends[0], np.nan), ends[1]


def limits(database: Database, j: int, decimal: str, stated: bool) -> tuple[Array, Array]:
    """For each row, the ends of the interval that its limit gives. The lower is NaN where there is no limit."""
    return _ends(database.run(_limits_query(f"c{j}::VARCHAR", "cells", decimal, stated)).fetchnumpy())


@lru_cache(64)  # A stream asks at every pass.
def limits_in(cells: tuple[str, ...], decimal: str, stated: bool) -> tuple[Array, Array]:
    """The same for some texts."""
    with duckdb.connect() as connection:
        query = _limits_query("cell", "unnest(?) AS given(cell)", decimal, stated)
        return _ends(connection.execute(query, [list(cells)]).fetchnumpy())


def unreadable(place: str, text: str, near_the_top: bool) -> InputError:
    if is_number(text) and ("," in text or "." in text):
        advice = "Give the decimal mark (--decimal . or --decimal ,) and keep to it."
    elif near_the_top:
        advice = "Mend it. Delete a row of units; pass over titles above the header with --skip."
    else:
        advice = "Mend or empty the cell, or choose other --columns."
    return InputError(f"{place}: cannot read {text[:60]!r} as a finite number. {advice}")
