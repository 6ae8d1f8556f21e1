"""Reading the fields of a model file, which may hold anything. Each function raises ValueError."""

from collections.abc import Collection
from typing import Any


def whole(value: Any, what: str, end: float = 2**63) -> int:
    """A count, or a position before `end`."""
    if type(value) is not int or not 0 <= value < end:
        raise ValueError(f"{what} is out of range: {value!r:.40}")
    return value


def text(value: Any, what: str, options: Collection[str] = ()) -> str:
    if not isinstance(value, str) or (options and value not in options):
        raise ValueError(f"{what} cannot be {value!r:.40}")
    return value


def listed(values: Any, what: str, kinds: Any = str | int | float | None) -> list[Any]:
    if not isinstance(values, list) or not all(isinstance(value, kinds) for value in values):
        raise ValueError(f"{what} cannot be {values!r:.40}")
    return values


def names(values: Any, n_columns: int) -> list[str] | None:
    if values is not None and len(listed(values, "names", str)) != n_columns:
        raise ValueError("names and columns differ in number")
    return values
