"""What is known of each column, so that floors, starts and tolerances can be relative to the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.rows import Rows
from emkit.errors import InputError

_EXAMINED_ROWS = 1024


@dataclass(frozen=True)
class Column:
    name: str | int
    """Its name in a data frame, or its position in an array."""
    centre: float = 0.0
    """A typical value."""
    spread: float = 1.0
    """A typical distance from the centre, which a few wild values do not change. Zero if the column is constant."""
    step: float = 0.0
    """The step to which the values seem to be rounded: the smallest gap between any two."""

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> "Column":
        name = saved["name"] if isinstance(saved["name"], str) else int(saved["name"])
        return cls(name, float(saved["centre"]), float(saved["spread"]), float(saved["step"]))

    def __str__(self) -> str:
        return f"column {self.name!r}"


def describe_columns(rows: Rows, names: Sequence[str | int]) -> list[Column]:
    ordered = np.sort(rows.spaced(_EXAMINED_ROWS).numbers.T, axis=1)
    centres, spreads, steps = _measure(ordered)
    for j in np.flatnonzero(spreads == 0):  # Constant so far, but a rare value may have been missed.
        column = rows.values[:, j] if rows.weights is None else rows.values[rows.weights > 0, j]
        spreads[j] = float(column.max()) - float(column.min())
        steps[j] = spreads[j] * 1e-6
    spreads[spreads <= 4 * np.spacing(np.abs(centres))] = 0
    for j in np.flatnonzero((spreads > 0) & (spreads < 1e-130)):
        raise InputError(
            f"The values of column {names[int(j)]!r} differ by about {spreads[j]:.1g}, "
            "which is too little to square. Rescale it."
        )
    return [Column(*facts) for facts in zip(names, centres.tolist(), spreads.tolist(), steps.tolist(), strict=True)]


def _measure(ordered: Array) -> tuple[Array, Array, Array]:
    """The centre, spread and step of each line of sorted values."""
    n = ordered.shape[1]
    centres, ranges = ordered[:, n // 2], ordered[:, -1] - ordered[:, 0]
    spreads = (ordered[:, n - 1 - n // 10] - ordered[:, n // 10]) / 2.5  # For a Gaussian, its standard deviation.
    spreads = np.where(spreads > 1e-9 * np.minimum(ranges, np.abs(centres)), spreads, ranges / 2)
    gaps = ordered[:, 1:] - ordered[:, :-1]
    noise = np.maximum(1e-10 * spreads, 4 * np.spacing(np.abs(centres)))  # 0.1 + 0.2 is no finer than 0.3.
    steps = np.minimum.reduce(gaps, axis=1, where=gaps > noise[:, None], initial=np.inf)
    return centres, spreads, np.minimum(steps, ranges)
