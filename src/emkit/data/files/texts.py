"""Cells that are text on purpose: categories, and limits such as <0.6."""

import numpy as np

from emkit.arrays import Array
from emkit.data.files.database import Database, literal
from emkit.data.files.roles import BOOLEAN, LIMIT_SIGN
from emkit.data.files.spelling import MISSING, number_sql

# Among words, these are answers, as to "Which medication?".
MISSING_AMONG_WORDS = [spelling for spelling in MISSING if spelling.lower() != "none"]


def text_sql(database: Database, j: int) -> tuple[str, list[str]]:
    """For a column's text, and its levels. Case counts, as in genotypes, except in yes and no."""
    cell, missing = f"nfc_normalize(trim(c{j}::VARCHAR, ' \t\u00a0'))", ", ".join(map(literal, MISSING_AMONG_WORDS))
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
    database.run(f"CREATE OR REPLACE TYPE levels AS ENUM ({', '.join(map(literal, levels))})")
    query = f"SELECT coalesce(enum_code(({text})::levels)::DOUBLE, 'NaN'::DOUBLE) AS code FROM cells"
    return np.asarray(database.run(query).fetchnumpy()["code"]), levels


def limits(database: Database, j: int, decimal: str, stated: bool) -> tuple[Array, Array]:
    """For each row: whether the value is below its limit, and the limit, which is not finite where there is none."""
    cell = f"trim(c{j}::VARCHAR)"
    number = number_sql(f"regexp_extract({cell}, {literal(f'^{LIMIT_SIGN}(.*)')}, 1)", decimal, stated)
    query = f"SELECT coalesce(regexp_matches({cell}, '^[<≤]'), false) AS below, {number} AS bound FROM cells"
    found = database.run(query).fetchnumpy()
    return np.asarray(found["below"]), np.asarray(found["bound"])
