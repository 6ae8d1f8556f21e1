"""Finding codes such as -999 that nobody declared. They must repeat, and lie far from the rest of their column."""

import numpy as np

from emkit.arrays import Array
from emkit.data.cells.missing import MissingValues, with_single_precision
from emkit.data.table import Table
from emkit.errors import InputError

_NINES = [10**n - 1 for n in range(2, 11)]
_DECIMAL_NINES = [float(f"{whole}.{part}") for whole in _NINES[:4] for part in ("9", "99", "999")]
_FILL_VALUES = [-9, -9.9, -9.99, -999.25, -32767, -32768, 32767, -(2**31), 1e20, -1e20, 9.969209968386869e36]
_CODES = {*with_single_precision([*_FILL_VALUES, *(s * x for x in _NINES + _DECIMAL_NINES for s in (1, -1))])}
# Surveys keep "refused" and "does not know" next to the nines.
_NEIGHBOURS = [x for nines in _NINES[:5] for x in (nines - 1, nines - 2, nines - 3, nines // 9 * 8, nines // 9 * 7)]
_KINDRED = _CODES | {*_NEIGHBOURS, *(-x for x in _NEIGHBOURS), -8, -7}
_KINDRED_ARRAY = np.array(sorted(_KINDRED))
_AS_TEXT = {text for code in _KINDRED for text in (f"{code:.15g}", f"{code:.1f}", f"{code:.2f}")}
_LINE = 1024
_MOST_REPEATED = 100_000


def may_be_code(value: float) -> bool:
    return float(value) in _KINDRED


def _is_kindred(values: Array) -> Array:
    return _KINDRED_ARRAY.take(np.searchsorted(_KINDRED_ARRAY, values), mode="clip") == values


def repeated(column: Array, frequencies: Array | None) -> Array:
    """Each value as often as it occurs, or in proportion if that would be very many."""
    if frequencies is None:
        return column
    share = min(1, _MOST_REPEATED / frequencies.sum())
    return np.repeat(column, np.ceil(share * frequencies).astype(int))


def refuse_undeclared_codes(table: Table, missing: MissingValues, frequencies: Array | None = None) -> None:
    """In the columns of which the user has said nothing."""
    worded = [j for j, own in table.levels.items() if isinstance(own[0] if own else 0, str) and _AS_TEXT & {*own}]
    numbers = [j for j in worded if table.reads_as_numbers(j) and not missing.covers(table.keys[j])]
    table = table.numeric(spared=set(table.levels).difference(numbers)) if numbers else table
    values = table.values if table.upper is None else np.where(table.upper == table.values, table.values, np.nan)
    found = {}
    lows, highs = _ends(values)
    for j in np.flatnonzero(_is_kindred(lows) | _is_kindred(highs)).tolist():
        if j in table.levels or missing.covers(table.keys[j]) or not _may_have_codes(values[:, j], lows[j], highs[j]):
            continue
        if codes := _far_codes(repeated(values[:, j].astype(float), frequencies)):
            found[table.keys[j]] = codes
    if found:
        raise InputError(_message(found))


def _ends(values: Array) -> list[Array]:
    """Each column's least and greatest value. NumPy is slow to reduce short rows, so many are laid end to end."""
    n, d = values.shape
    if n < 4 * _LINE or d >= _LINE // 8 or not values.flags.c_contiguous:
        return [pick.reduce(values).astype(float) for pick in (np.fmin, np.fmax)]
    whole = n // _LINE * _LINE
    lines = values[:whole].reshape(-1, _LINE * d)
    ends = {pick: np.r_[pick.reduce(lines).reshape(-1, d), values[whole:]] for pick in (np.fmin, np.fmax)}
    return [pick.reduce(own).astype(float) for pick, own in ends.items()]


def _may_have_codes(column: Array, low: float, high: float) -> bool:
    """A glance clears most columns: an end that is near some of the other values is not far from them all."""
    glance = column[:: 1 + len(column) // _LINE].astype(float)
    if not len(rest := glance[np.isfinite(glance) & ~_is_kindred(glance)]):
        return True
    reach = np.ptp(rest) / 2
    is_low = low < 0 <= rest.min() or low < rest.min() - reach
    return bool((low in _KINDRED and is_low) or (high in _KINDRED and high > rest.max() + reach))


def _far_codes(column: Array) -> dict[float, int]:
    """Each with the number of cells that hold it."""
    distinct, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    kindred = _is_kindred(distinct)
    rest = np.repeat(distinct[~kindred], counts[~kindred])
    if len(rest) < 5 or rest[0] == rest[-1]:
        return {}
    candidates = dict(zip(distinct[kindred].tolist(), counts[kindred].tolist(), strict=True))
    far: dict[float, int] = {}
    for sign, ordered in ((-1, -rest[::-1]), (1, rest)):
        beyond = {code: count for code, count in candidates.items() if sign * code > ordered[-1]}
        own = {code: count for code, count in beyond.items() if _is_far(sign * code, sum(beyond.values()), ordered)}
        if sign < 0 and rest[0] >= 0:  # No other value is negative.
            own = {code: count for code, count in beyond.items() if code < 0}
        if any(code in _CODES and count > 1 for code, count in own.items()):
            far |= own
    return far


def _is_far(code: float, count: int, rest: Array) -> bool:
    """Whether this many values stand too far above the sorted `rest` to be its tail, its cap or its top price."""
    top = rest[-1]
    distance = code - top
    last_step = top - rest[np.searchsorted(rest, top) - 1]
    tail = top - rest[-max(len(rest) // 10, min(len(rest), 8))]
    end_in_nine = np.mean((np.floor(rest) % 10 == 9) | np.isin(np.round(rest % 1, 2), (0.95, 0.99))) > 0.6
    if (end_in_nine and code < 100 * top) or (code < 8 * top and not (rest % 5).any()):
        return False
    span = top - rest[0]
    n_tails = 15 if count > 2 and distance > 2 * span else 30
    return bool(distance > span / 2 and distance > 3 * last_step and count * distance > n_tails * tail)


def _shortest(code: float) -> str:
    """As it was before float32 rounded it."""
    return next(text for text in (f"{code:.7g}", f"{code:.16g}") if code in with_single_precision([float(text)]))


def _message(found: dict[str | int, dict[float, int]]) -> str:
    shown = {code: _shortest(code) for own in found.values() for code in own}
    places = [f"column {name!r} has {shown[code]} in {n:,}" for name, own in found.items() for code, n in own.items()]
    listed = "; ".join(f"{place} of its cells" for place in places[:6]) + ("; and so on" if len(places) > 6 else "")
    codes = list(dict.fromkeys(shown.values()))
    return (
        f"Some values look like codes for missing data, since they repeat far from all the others: {listed}. "
        f"If they are, give missing_values=[{', '.join(codes)}], or --missing={','.join(codes)} on the command line. "
        "If they are real, give missing_values=[], or --missing= with nothing after it."
    )
