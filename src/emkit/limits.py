"""Sizes that are refused before anything is allocated for them. docs/limits.md lists all of emkit's limits."""

from typing import Any

from emkit import settings
from emkit.errors import CannotFitError, InputError

MOST_STATES = 1000
MOST_COLUMNS = 10_000_000
MOST_VALUES = 1_000_000_000
MOST_PROBABILITIES = 50_000_000
MOST_RESULTS = 4_000_000_000
MOST_RESAMPLES = 1_000_000
MOST_HORIZON = 10_000_000
MOST_AGES = 2000
MOST_LAGS = 1000
MOST_HISTORIES = 20_000


def require_columns(n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise InputError(f"There are {n_columns:,} columns, and the limit is {MOST_COLUMNS:,}.")


def require_cells(product: str, cells: int, most: int = MOST_VALUES) -> None:
    if cells > most:
        raise CannotFitError(f"{product} is {cells:,}, and the limit is {most:,}.")


def count(name: str, value: Any, numbers_each: int, least: int = 1, most: float = float("inf")) -> int:
    """How many of something are asked for, if the result, with so many numbers for each, can be held."""
    asked = settings.whole(name, value, least, most)
    if (total := asked * int(numbers_each)) > MOST_RESULTS:
        raise InputError(f"With {name} = {asked:,} the result has {total:,} numbers; the limit is {MOST_RESULTS:,}.")
    return asked
