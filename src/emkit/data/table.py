"""From what users pass, an array or any data frame, to numbers with column names."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.errors import InputError

LARGEST = 1e140  # Squares, and their sums, must stay finite.


class NotANumberError(InputError, TypeError):
    pass


@dataclass(frozen=True)
class Table:
    values: Array
    names: list[str] | None = None
    place: Callable[[int], str] = "row {}".format
    """Where a row is, in words that its owner can follow."""

    @property
    def keys(self) -> list[str] | list[int]:
        """The columns' names, or their positions if they have none."""
        return self.names or list(range(self.values.shape[1]))

    def check_finite(self) -> None:
        values = self.values
        if values.dtype.kind == "f" and not (float(values.min()) >= -LARGEST and float(values.max()) <= LARGEST):
            row, column = np.argwhere(~(np.abs(values) <= np.float64(LARGEST)))[0]
            value = values[row, column]
            found = (
                "a missing value (NaN)"
                if np.isnan(value)
                else "infinity"
                if np.isinf(value)
                else f"{value:g}, which is too large to square,"
            )
            raise InputError(f"The data hold {found} in {self.place(row)}, column {self.keys[column]!r}.")


def as_table(X: Any, wanted: Sequence[str] | None = None) -> Table:
    """If X has column names, the `wanted` ones are picked by name. Large arrays of numbers are not copied."""
    if isinstance(X, Table):
        table = (
            X
            if wanted is None or X.names in (None, wanted)
            else replace(X, values=X.values[:, _positions(X.names, wanted)], names=list(wanted))
        )
    else:
        frame = None if isinstance(X, np.ndarray | list | tuple) else _as_frame(X)
        table = Table(_from_array(X)) if frame is None else _from_frame(frame, wanted)
    for length, unit in zip(table.values.shape, ("sample", "feature"), strict=True):
        if length == 0:
            raise InputError(
                f"The data are empty: 0 {unit}(s) (shape={table.values.shape}) while a minimum of 1 is required."
            )
    return table


def _positions(names: Any, wanted: Sequence[str]) -> list[int]:
    position = {name: j for j, name in enumerate(names)}
    if absent := [name for name in wanted if name not in position]:
        raise InputError(f"The model needs the columns {absent}, which are not among {list(names)}.")
    return [position[name] for name in wanted]


def _as_frame(X: Any) -> Any:
    import narwhals.stable.v2 as nw

    try:
        frame = nw.from_native(X, allow_series=True, pass_through=True)
    except ValueError as problem:  # Such as two columns of one name.
        raise InputError(str(problem)) from None
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    return frame.to_frame() if isinstance(frame, nw.Series) else frame if isinstance(frame, nw.DataFrame) else None


def _from_frame(frame: Any, wanted: Sequence[str] | None) -> Table:
    named = all(isinstance(name, str) and name for name in frame.columns)
    if named and wanted is not None and frame.columns != wanted:
        frame = frame[:, _positions(frame.columns, wanted)]
    if not frame.columns:
        return Table(np.empty((len(frame), 0)))
    values = frame.to_numpy() if all(dtype.is_numeric() for dtype in frame.schema.dtypes()) else None
    if values is None or values.dtype.kind not in "fiu":
        values = np.array([_from_series(series) for series in frame.iter_columns()]).T
    return Table(values, frame.columns if named else None)


def _from_series(series: Any) -> Array:
    if series.dtype.is_temporal():
        raise InputError(f"Column {series.name!r} holds dates or times. Leave it out, or turn it into numbers.")
    cells, missing = series.to_numpy(), series.is_null().to_numpy()
    return _parsed(np.where(missing, np.nan, cells.astype(object)) if missing.any() else cells, series.name)


def _from_array(X: Any) -> Array:
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(X):
        raise InputError("A sparse matrix was passed, but this model needs dense data. Use X.toarray().")
    try:
        values = np.ma.filled(X.astype(float), np.nan) if hasattr(X, "mask") else np.asarray(X)
    except ValueError:
        raise InputError("The rows of the data differ in length.") from None
    if values.ndim != 2 and values.size == 0:
        return np.empty((0, 1))
    if values.ndim != 2:
        raise InputError(
            f"The data must be rows x columns, but have shape {values.shape}. Reshape your data: "
            "X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        )
    if values.dtype.kind in "fiub" or values.size == 0:
        return values
    return np.array([_parsed(cells, j) for j, cells in enumerate(values.T)]).T


def _parsed(cells: Array, column: str | int) -> Array:
    if cells.dtype.kind in "cmM":
        raise InputError(
            f"{'Complex data not supported' if cells.dtype.kind == 'c' else 'Dates are not numbers'}: "
            f"column {column!r}."
        )
    try:
        return cells.astype(float)
    except (TypeError, ValueError):
        for row, cell in enumerate(cells.tolist()):
            try:
                float("nan" if cell is None else cell)
            except (TypeError, ValueError) as problem:
                why = f" ({problem})" if isinstance(problem, TypeError) else ""
                raise NotANumberError(
                    f"Row {row} of column {column!r} holds {cell!r}, which is not a number{why}."
                ) from None
        raise
