"""Sizes that are refused before anything is allocated for them. docs/limits.md lists all of emkit's limits."""

from collections.abc import Sequence
from typing import Any

from emkit.data.columns import Column
from emkit.data.schema import Source
from emkit.errors import CannotFitError, InputError
from emkit.estimators import settings
from emkit.families.columns import Columns
from emkit.families.gaussian.feasibility import require_within_limits
from emkit.families.gaussian.structures import Structure
from emkit.families.nested import Nested
from emkit.families.stack import Stack

MOST_STATES = 1000
MOST_COLUMNS = 10_000_000
MOST_VALUES = 1_000_000_000
MOST_PROBABILITIES = 50_000_000
MOST_RESULTS = 4_000_000_000
MOST_RESAMPLES = 1_000_000
MOST_HORIZON = 10_000_000


def require_columns(n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise InputError(f"There are {n_columns:,} columns, and the limit is {MOST_COLUMNS:,}.")


def require_cells(product: str, cells: int, most: int = MOST_VALUES) -> None:
    if cells > most:
        raise CannotFitError(f"{product} is {cells:,}, and the limit is {most:,}.")


def require_family(family: Any, k: int, columns: Sequence[Source | Column]) -> None:
    """That k components of a family, which is not yet bound, have few enough parameters."""
    if isinstance(family, Nested):
        inner = settings.whole("n_components x n_mix", k * family.n_mix, 1, settings.MOST_COMPONENTS)
        require_family(family.family, inner, columns)
    elif isinstance(family, Columns):
        for part, block in zip(family.families, family.blocks, strict=True):
            require_family(part, k, [columns[j] for j in block])
    elif isinstance(family, Stack):
        for part, place in zip(family.families, family.places, strict=True):
            require_family(part, len(place), columns)
    else:
        if hasattr(family, "covariance_type"):
            require_within_limits(Structure.named(family.covariance_type), k, len(columns))
        require_cells("Components x columns", cells := k * len(columns))
        require_cells("Components x columns x factors", cells * getattr(family, "n_factors", 1))
        require_cells("Components x columns x levels", cells * max(len(c.levels) for c in columns), MOST_PROBABILITIES)


def count(name: str, value: Any, numbers_each: int, least: int = 1, most: float = float("inf")) -> int:
    """How many of something are asked for, if the result, with so many numbers for each, can be held."""
    asked = settings.whole(name, value, least, most)
    if (total := asked * int(numbers_each)) > MOST_RESULTS:
        raise InputError(f"With {name} = {asked:,} the result has {total:,} numbers; the limit is {MOST_RESULTS:,}.")
    return asked
