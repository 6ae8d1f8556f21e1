"""How numbers and missing values are spelled. The patterns suit both Python and DuckDB."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from emkit.data.files.database import literal
from emkit.errors import InputError

_MISSING = "NA na N/A n/a #N/A <NA> NaN nan NAN NULL Null null None none missing Missing \\N . - ?"
MISSING = ("", *_MISSING.split())
LOSSY = r"\s*([0+]\d[\d ]*|\d{16,})\s*"  # As a number, it would lose the zeros of 007, or a 17th digit.
NUMBER = re.compile("[-+\u2212]?" r"(\d+([.,]\d{3})*([.,]\d+|\.)?|[.,]\d+)([eE][-+]?\d+)?")
TWO_READINGS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a little over one, or over a thousand.


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)


def _crosses_a_thousand(column: Sequence[str]) -> bool:
    """Such as 764, 981 and 1.830."""
    hundreds = {cell for cell in column if re.fullmatch(r"[-+]?[1-9]\d\d", cell)}
    return len(hundreds) > 1 and any(map(TWO_READINGS.fullmatch, column))


def decimal_mark(rows: Sequence[Sequence[str]], separator: str) -> str:
    """The mark used by most of the numbers that have only one reading."""
    marked = [cell for row in rows for cell in row if is_number(cell) and ("," in cell or "." in cell)]
    clear = [cell for cell in marked if not TWO_READINGS.fullmatch(cell)]
    columns = zip_longest(*rows, fillvalue="")
    # Semicolons come from places where 1.234 is 1234.
    if marked and not clear and (separator == ";" or any(map(_crosses_a_thousand, columns))):
        raise InputError(f"{marked[0]} has two readings. Give the decimal mark: --decimal . or --decimal ,")
    last_marks = [(max(".,", key=cell.rfind), cell) for cell in clear]
    votes = [mark for mark, cell in last_marks if cell.count(mark) == 1]
    return max(".,", key=votes.count)


def number_sql(cell: str, decimal: str, stated: bool) -> str:
    """SQL that turns text into a double: NaN where it is missing, infinity where it is unreadable.

    The other mark may group thousands, but a lone one (1,234) is trusted only if `decimal` was `stated`.
    """
    other = "," if decimal == "." else "."
    group = rf"[{other} \x{{A0}}\x{{202F}}']"
    grouped = rf"[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{decimal}]\d+)?"
    tidy = f"replace(trim({cell}, ' \t\u00a0'), '\u2212', '-')"
    missing = ", ".join(map(literal, MISSING))
    doubt = "false" if stated else f"regexp_full_match({tidy}, {literal(TWO_READINGS.pattern)})"

    def plain(text: str) -> str:
        guard = f"contains({text}, '_')"  # DuckDB would read 2024_01 as 202401.
        if decimal == ",":
            guard = f"{guard} OR contains({text}, '.')"
            text = f"replace({text}, ',', '.')"
        return f"CASE WHEN NOT ({guard}) THEN TRY_CAST({text} AS DOUBLE) END"

    # coalesce stops at its first value, so ordinary numbers pay for the first line alone.
    return f"""coalesce(
        {plain(cell)},
        CASE WHEN {cell} IS NULL OR {tidy} IN ({missing}) THEN 'NaN'::DOUBLE END,
        CASE WHEN regexp_full_match({tidy}, {literal(grouped)}) AND NOT {doubt}
             THEN TRY_CAST(replace(regexp_replace({tidy}, {literal(group)}, '', 'g'), ',', '.') AS DOUBLE)
             WHEN contains({cell}, '\u2212') OR contains({cell}, '\u00a0') THEN {plain(tidy)} END,
        'Infinity'::DOUBLE)"""
