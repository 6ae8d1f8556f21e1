"""What is known of each column, so that floors, starts and tolerances can be relative to the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import fields
from emkit.data.rows import Rows
from emkit.data.table import LARGEST
from emkit.errors import InputError

_EXAMINED_ROWS = 1024
_AT_ONCE = 64  # Columns.
_REEXAMINED_ROWS = 16_384


@dataclass(frozen=True)
class Column:
    name: str | int
    """Its name in a data frame, or its position in an array."""
    centre: float = 0.0
    """A typical value."""
    spread: float = 1.0
    """A typical distance from the centre, which a few wild values do not change. Zero if the column is constant."""
    step: float = 0.0
    """The step to which the values seem to be rounded: the smallest gap between any two, or a tick."""
    censored: bool = False
    """Whether the data of the fit had intervals here."""
    levels: tuple[Any, ...] = ()
    """The categories, if a value is a position among them."""
    trials: float = 1.0
    """For a binomial column, its number of trials, or a typical one."""

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Column:
        name = saved["name"] if isinstance(saved["name"], str) else int(saved["name"])
        centre, spread, step = (float(saved[fact]) for fact in ("centre", "spread", "step"))
        trials = float(saved["trials"])
        levels = tuple(fields.listed(saved["levels"], "levels"))
        if not (abs(centre) <= LARGEST and all(0 <= size <= 2 * LARGEST for size in (spread, step, trials))):
            raise ValueError(f"column {name!r} has a centre, spread, step or trials out of range")
        return cls(name, centre, spread, step, bool(saved["censored"]), levels, trials)

    def __str__(self) -> str:
        return f"column {self.name!r}"


def describe_columns(rows: Rows, names: Sequence[str | int]) -> list[Column]:
    if rows.sparse is not None:  # Such rows are directions, whose columns have no scale of their own.
        return list(map(Column, names))
    sample = rows.spaced(_EXAMINED_ROWS)
    if rows.complete:
        blocks = (sample.values[:, first : first + _AT_ONCE].T for first in range(0, len(names), _AT_ONCE))
        found = [_measure(np.sort(np.array(block, float, order="C"))) for block in blocks]
        centres, spreads, steps = found[0] if len(found) == 1 else np.hstack(found)
    else:
        measures = [_measure(_known_values(rows, sample, j, name)[None]) for j, name in enumerate(names)]
        centres, spreads, steps = np.array(measures)[:, :, 0].T
    # A column that seems to have one value, or one far more than any other, shows its step only in the rare rest.
    for j in np.flatnonzero((spreads == 0) | ((steps > spreads / 5) & (len(sample) < len(rows)))).tolist():
        column = rows.of_columns(np.array([j])).spaced(_REEXAMINED_ROWS if spreads[j] else len(rows))
        values = np.unique(column.numbers if column.upper is None else np.c_[column.numbers, column.upper])
        values = values[np.isfinite(values)]
        spreads[j] = spreads[j] or values[-1] - values[0]
        steps[j] = _smallest_gaps(values[None], centres[j, None], spreads[j, None])[0]
    spreads[spreads <= 4 * np.spacing(np.abs(centres))] = 0
    for j in np.flatnonzero((spreads > 0) & (spreads < 1e-130)).tolist():
        raise InputError(
            f"The values of column {names[j]!r} differ by about {spreads[j]:.1g}, "
            "which is too little to square. Rescale it."
        )
    censored = [False] * len(names) if rows.upper is None else np.ravel((rows.upper > rows.values).any(axis=0)).tolist()
    facts = zip(names, centres.tolist(), spreads.tolist(), steps.tolist(), censored, strict=True)
    return [Column(*column) for column in facts]


def _known_values(rows: Rows, sample: Rows, j: int, name: str | int) -> Array:
    """Sorted: the values of a column, or the ends of its intervals, from all rows if the sample has too few."""
    for source in (sample, rows):
        column = source.of_columns(np.array([j]))
        column = column[~np.isnan(column.values[:, 0])].spaced(_EXAMINED_ROWS)
        if len(column) >= 100 or source is rows:
            break
    if len(column) == 0:
        raise InputError(f"Column {name!r} has no value in any row.")
    ends = column.numbers if column.upper is None else np.c_[column.numbers, column.upper]
    return np.sort(ends[np.isfinite(ends)])


def _measure(ordered: Array) -> tuple[Array, Array, Array]:
    """The centre, spread and step of each line of sorted values."""
    n = ordered.shape[1]
    centres = ordered[:, n // 2]
    ranges = ordered[:, -1] - ordered[:, 0]
    spreads = (ordered[:, n - 1 - n // 10] - ordered[:, n // 10]) / 2.5  # For a Gaussian, its standard deviation.
    spreads = np.where(spreads > 1e-9 * np.minimum(ranges, np.abs(centres)), spreads, ranges / 2)
    return centres, spreads, np.maximum(_smallest_gaps(ordered, centres, spreads), _ticks(ordered, centres, spreads))


def _ticks(ordered: Array, centres: Array, spreads: Array) -> Array:
    """The step of changes in a rounded quantity, such as the returns of a price in cents, or else zero.

    They lie on no grid, as a cent is a varying share of the price. But many are exactly at the centre, with an empty
    stretch of a tick on either side.
    """
    offsets = ordered - centres[:, None]
    noise = _noise(centres, spreads)[:, None]
    n_tied = np.count_nonzero(np.abs(offsets) <= noise, axis=1)
    above = np.minimum.reduce(offsets, axis=1, where=offsets > noise, initial=np.inf)
    below = np.minimum.reduce(-offsets, axis=1, where=offsets < -noise, initial=np.inf)
    ticks = np.minimum(above, below)
    are_ticks = (n_tied >= max(10, ordered.shape[1] / 50)) & (np.maximum(above, below) <= 1.25 * ticks)
    return np.where(are_ticks & (ticks <= spreads), ticks, 0)


def _noise(centres: Array, spreads: Array) -> Array:
    """The differences that are only those of arithmetic: 0.1 + 0.2 is no finer than 0.3."""
    return np.maximum(1e-10 * spreads, 4 * np.spacing(np.abs(centres)))


def _smallest_gaps(ordered: Array, centres: Array, spreads: Array) -> Array:
    gaps = ordered[:, 1:] - ordered[:, :-1]
    smallest = np.minimum.reduce(gaps, axis=1, where=gaps > _noise(centres, spreads)[:, None], initial=np.inf)
    return np.minimum(smallest, ordered[:, -1] - ordered[:, 0])
