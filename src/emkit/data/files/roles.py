"""Telling measurements from all else in a table: labels, dates, row numbers, identifiers, totals."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from emkit.arrays import Array
from emkit.data.files.spelling import BOOLEAN, LIMIT_SIGN, is_number

# Names are matched as lower-case words: "PatientID" and "patient_id" are both "patient id".
_IDENTIFIER_NAME = re.compile(
    r"(.* )?(id|uid|uuid|zip|zipcode|postcode)|unnamed ?[01]|index level \d+|row ?names?"
    r"|(id|row|case|obs|record|sample|serial|subject|patient|participant) ?(id|no|nr|num|number)"
    r"|(user|customer|client|employee|student|person|account|order|item|product)id"
    r"|subject|patient|participant"
)
_COUNTER_NAME = re.compile(r"|index|idx|row|case|obs|record|sample|serial|key|(.* )?(no|nr)|\w+id|.* number")
_ENDS_IN_ID_BY_CHANCE = re.compile(r"(ac|lip|flu|liqu|sol|hum|o|a|val|gr|rap|br|plasm|aph|cov|ar|turb|morb|rig)id$")
_DATE_NAME = re.compile(r"(.* )?(date|datetime|timestamp)|date .*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|t?ember|ober)?\.?"
DATE = re.compile(
    r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}(\b|T\d).*|\d{4}[-Q]\d\d?|\d\d?:\d\d.*|\d\d? [a-z]{3,9} \d{4}"
    rf"|([a-z]{{3,9}}, )?(\d\d?[- ])?{_MONTH}[- ](\d\d?,? )?(\d\d|\d{{4}})\b.*",
    re.IGNORECASE,
)
_DRESSED_NUMBER = re.compile(r"[-+(]?[$€£]? ?-?\d+([,. ']\d{3})*([.,]\d+)?[-)]?( ?[%$€£]| [^\d\s]{1,5})?")
_LIMIT = re.compile(LIMIT_SIGN + r"[-+.,]?\d.*")
TOTAL_LABEL = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)
_LONG_RUN = 20  # A shorter run of 1, 2, 3, ... may well be doses or counts.


def reason_to_leave_out(name: str, values: Array, sample: Callable[[], list[str]]) -> str | None:
    """Why a column is no measurement, if it is not. `sample` fetches some of its text."""
    numbers = values[np.isfinite(values)]
    n_unreadable = np.isinf(values).sum()
    if n_unreadable > numbers.size:
        if numbers.size and all(_LIMIT.fullmatch(text) or is_number(text) for text in sample()):
            return None  # Most values are below a detection limit.
        return _kind_of_text(sample())
    if numbers.size == 0:
        return "empty"
    if reason := kind_of_numbers(name, numbers, values.size - n_unreadable):
        return reason
    whole = (numbers == np.rint(numbers)).all()
    if whole and any(re.fullmatch(r"0\d+", text) for text in sample()) and np.unique(numbers).size == numbers.size:
        return "identifiers"
    return None


def kind_of_numbers(name: str, numbers: Array, n_rows: int) -> str | None:
    """What a column's finite numbers are, if they are no measurements.

    If they are a sample, they have the extremes among `n_rows`.
    """
    if numbers[0] != np.rint(numbers[0]) or (numbers != np.rint(numbers)).any():
        return None
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=I[Dd]$|[A-Z][a-z]{2})", " ", name))).lower()
    spans_rows = numbers.min() in (0, 1) and np.ptp(numbers) + 1 in (numbers.size, n_rows)
    counts_rows = spans_rows and np.unique(numbers).size == numbers.size  # In any order, as rows get shuffled.
    may_count = _COUNTER_NAME.fullmatch(words) and not _ENDS_IN_ID_BY_CHANCE.search(words)
    if _IDENTIFIER_NAME.fullmatch(words) or (may_count and _labels_rows(numbers)):
        return "row numbers" if counts_rows else "identifiers"
    if counts_rows and numbers.size >= _LONG_RUN:
        return "row numbers"
    if (_DATE_NAME.fullmatch(words) and numbers.min() > 10_000) or (words == "year" and numbers.min() > 1000):
        return "dates"
    return "dates" if _are_compact_dates(numbers) else None


def _are_compact_dates(numbers: Array) -> bool:
    """Whether all read as 20240131 does. One in 27 numbers of that size does so by chance."""
    if numbers.size < 5 or numbers.min() < 1900_00_00 or numbers.max() > 2100_00_00:
        return False
    month = numbers // 100 % 100
    day = numbers % 100
    return bool(((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all())


def _labels_rows(numbers: Array) -> bool:
    """Whether each row has its own number, with few left unused."""
    return bool(np.unique(numbers).size == numbers.size > np.ptp(numbers) / 2)


def _kind_of_text(texts: list[str]) -> str | None:
    def mostly(pattern: re.Pattern[str]) -> bool:
        return 2 * sum(bool(pattern.fullmatch(text)) for text in texts) > len(texts)

    if mostly(DATE):
        return "dates or times"
    if mostly(_DRESSED_NUMBER):
        return None  # 12% and 3.5 kg are measurements, and reading them says what is in the way.
    return "true or false" if all(map(BOOLEAN.fullmatch, texts)) else "text"


def is_sum(last: float, above: Iterable[Array]) -> bool:
    """Whether a value is the sum of the blocks of values above it, and they are too many for that to be chance."""
    total = 0.0
    n_terms = 0
    for block in above:
        if (np.abs(block) >= abs(last)).any():
            return False
        total += np.nansum(block)
        n_terms += int(np.count_nonzero(np.nan_to_num(block)))
    return n_terms >= 5 and bool(np.isclose(total, last, rtol=1e-7, atol=0))
