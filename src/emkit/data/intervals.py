"""Values that are known only to lie in a range: censored, or counted in bins."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.cells.missing import SPELLINGS
from emkit.data.cells.reading import cells_of
from emkit.errors import InputError

_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_LIMIT = re.compile(rf"(<=?|≤|>=?|≥)\s*({_NUMBER})", re.ASCII)
_RANGE = re.compile(rf"[\[(]\s*({_NUMBER}|-inf)\s*,\s*({_NUMBER}|\+?inf)\s*[\])]", re.ASCII)
_LONGEST = 200


@dataclass(frozen=True)
class Cell:
    """One interval, as it stands in a column of a data frame."""

    left: float
    right: float


def bounds_of(cell: Any) -> tuple[float, float]:
    """The ends of a number, of a limit such as "<0.6", or of a range such as "(1, 2]". Raises ValueError."""
    if hasattr(cell, "left") and hasattr(cell, "right"):
        return float(cell.left), float(cell.right)
    if isinstance(cell, np.complexfloating):  # float() would drop the imaginary part.
        raise ValueError(cell)
    if not isinstance(cell, str):
        value = np.nan if cell is None or str(cell) == "<NA>" else float(cell)
        return value, value
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if text in SPELLINGS:
        return np.nan, np.nan
    if len(text) > _LONGEST or "_" in text:
        raise ValueError(cell)
    if limit := _LIMIT.fullmatch(text):
        return (-np.inf, float(limit[2])) if limit[1][0] in "<≤" else (float(limit[2]), np.inf)
    if (ends := _RANGE.fullmatch(text)) and float(ends[1]) <= float(ends[2]):
        return float(ends[1]), float(ends[2])
    return float(text), float(text)


class Intervals:
    """Values that lie between `lower` and `upper`. Pass them as X, or as a column of a table.

    NaN or infinity is an open end, equal ends are an exact value, and two open ends are a missing one.
    For binned data, pass the counts as `sample_weight`.

    Parameters
    ----------
    lower, upper : array_like
        The ends: a column, or rows x columns. One of them may be a single number.

    Attributes
    ----------
    lower, upper : numpy.ndarray
        The ends, with infinity for an open one.
    shape : tuple of int
        Of both.

    Examples
    --------
    >>> Intervals.parse(["1.4", "<0.6", ">500"])
    Intervals(lower=[1.4, -inf, 500.0], upper=[1.4, 0.6, inf])
    """

    def __init__(self, lower: Any, upper: Any) -> None:
        try:
            if np.ndim(lower) and np.ndim(upper) and np.shape(lower) != np.shape(upper):
                raise ValueError(f"they have {np.shape(lower)} and {np.shape(upper)}")
            ends = np.broadcast_arrays(cells_of(lower, float), cells_of(upper, float))
        except (TypeError, ValueError, OverflowError) as problem:
            raise InputError(f"lower and upper must be numbers of the same shape: {problem}.") from None
        self.lower, self.upper = (
            np.where(np.isnan(end), side * np.inf, end) for end, side in zip(ends, (-1, 1), strict=True)
        )
        if self.lower.ndim not in (1, 2):
            raise InputError(f"lower and upper must be a column, or rows x columns, but have shape {self.lower.shape}.")
        if (wrong := (self.lower > self.upper) | (self.lower == np.inf) | (self.upper == -np.inf)).any():
            at = tuple(np.argwhere(wrong)[0])
            raise InputError(
                f"No value lies between {self.lower[at]:g} and {self.upper[at]:g}, the ends in row {at[0]}."
            )

    @classmethod
    def parse(cls, cells: Any) -> Intervals:
        """Read limits and ranges that are written as text.

        Parameters
        ----------
        cells : array_like
            A column of numbers and texts such as "1.4", "<0.6", ">500" or "(1, 2]". An empty cell is missing.

        Returns
        -------
        Intervals
            One for each cell.
        """
        try:
            column = cells_of(cells, object)
        except ValueError:
            raise InputError("parse takes one column of cells, but got arrays of unlike shapes.") from None
        if column.ndim != 1 and column.shape[1:] != (1,):
            raise InputError(f"parse takes one column of cells, but got shape {column.shape}.")
        ends = np.empty((len(column), 2))
        for row, cell in enumerate(column.ravel().tolist()):
            try:
                ends[row] = bounds_of(cell)
            except TypeError, ValueError, OverflowError:
                shown = "a huge integer" if isinstance(cell, int) else f"{cell!r:.60}"
                raise InputError(
                    f"Row {row} holds {shown}, which is neither a number nor a limit such as '<0.6'."
                ) from None
        return cls(*ends.T)

    @classmethod
    def right_censored(cls, times: Any, events: Any) -> Intervals:
        """Survival times, some of which ended before the event.

        Parameters
        ----------
        times : array_like of shape (n,)
            Until the event, or until the end of observation.
        events : array_like of shape (n,)
            1 or True where the time is exact, and 0 or False where it is a lower limit.

        Returns
        -------
        Intervals
            One for each time.
        """
        try:
            happened = cells_of(events, float)
        except (TypeError, ValueError) as problem:
            raise InputError(f"events must be 1 for an event and 0 for a censored time: {problem}.") from None
        if happened.ndim != 1 or happened.shape != np.shape(times):
            raise InputError(f"times and events must be two columns, but have {np.shape(times)} and {happened.shape}.")
        if not np.isin(happened, (0, 1)).all():
            row = int(np.isin(happened, (0, 1)).argmin())
            raise InputError(
                f"events must be 1 for an event and 0 for a censored time, but is {happened[row]:g} in row {row}."
            )
        return cls(times, np.where(happened, cells_of(times), np.inf))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lower.shape

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, which: Any) -> Any:
        lower = self.lower[which]
        upper = self.upper[which]
        return Intervals(lower, upper) if np.ndim(lower) else Cell(float(lower), float(upper))

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        """Cells, so that a column of a pandas frame can be set to intervals."""
        if dtype is not None and np.dtype(dtype) != object:
            raise TypeError("Intervals are not plain numbers. Use their lower and upper.")
        return np.asarray(np.frompyfunc(Cell, 2, 1)(self.lower, self.upper))

    def __repr__(self) -> str:
        more = ", ..." if len(self) > 6 else ""
        lower, upper = (str(ends[:6].tolist())[:-1] + more + "]" for ends in (self.lower, self.upper))
        return f"Intervals(lower={lower}, upper={upper})"
