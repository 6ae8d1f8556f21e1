"""From what users pass (an array, any data frame, a dict of columns, or intervals) to a table, and back."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
lazy import narwhals.stable.v2 as nw

from emkit.arrays import Array
from emkit.data.cells.reading import LABEL_CODES, Declared, as_in_pandas, library_of, read_column, unmasked
from emkit.data.intervals import Intervals
from emkit.data.matrices.sparse import is_sparse_matrix
from emkit.data.table import DATES, Table, positions
from emkit.errors import InputError
from emkit.tensors import to_host


def as_table(X: Any, wanted: Sequence[str] | None = None, *, dates_allowed: bool = False) -> Table:
    """If X has column names, the `wanted` ones are picked by name. Large arrays of numbers are not copied."""
    if is_sparse_matrix(X):
        raise InputError("A sparse matrix was passed, but this model needs dense data. Use X.toarray().")
    if isinstance(X, str | os.PathLike):
        raise InputError(f"The data must be rows, but are the text {str(X)!r:.80}. For a file, pass em.read(path).")
    if hasattr(type(X), "chunks_of"):
        raise InputError(f"This needs rows in memory, and cannot take {X!r}.")
    if isinstance(X, Table):
        table = X if wanted is None or X.names in (None, wanted) else X.of_columns(wanted)
    elif isinstance(X, Intervals):
        table = Table(X.lower).with_ends(*(ends[:, None] if ends.ndim == 1 else ends for ends in (X.lower, X.upper)))
    elif isinstance(X, Mapping):
        names = list(X) if wanted is None else [list(X)[j] for j in positions(list(X), wanted)]
        table = from_columns([to_host(X[name]) for name in names], names)
    else:
        frame = _as_frame(X)
        table = _from_array(to_host(X)) if frame is None else _from_frame(frame, wanted)
    for length, unit in zip(table.values.shape, ("sample", "feature"), strict=True):
        if length == 0:
            shape = table.values.shape
            raise InputError(f"The data are empty: 0 {unit}(s) (shape={shape}) while a minimum of 1 is required.")
    for j, levels in table.levels.items():
        if levels is DATES and not dates_allowed:
            raise InputError(f"Column {table.keys[j]!r} holds dates or times. Leave it out, or turn it into numbers.")
    return table


def _as_frame(X: Any) -> Any:
    if isinstance(X, np.ndarray | list | tuple | Mapping | Intervals | Table):
        return None
    if library_of(X) == "xarray" and X.ndim in (1, 2):
        X = X.to_pandas()
    try:
        frame = nw.from_native(X, allow_series=True, pass_through=True)
    except ValueError as problem:  # Such as two columns of one name.
        raise InputError(str(problem)) from None
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    if isinstance(frame, nw.Series):
        return frame.to_frame()
    return frame if isinstance(frame, nw.DataFrame) else None


def columns_of(X: Any) -> list[str]:
    """The names of the columns, if there are any."""
    if isinstance(X, Table | Mapping):
        return list(X if isinstance(X, Mapping) else X.names or ())
    return [] if (frame := _as_frame(X)) is None else list(frame.columns)


def column_of(X: Any, name: str) -> Any:
    """One of `columns_of(X)`, with its cells as they are."""
    if isinstance(X, Table):
        return X.cells(columns_of(X).index(name))
    return X[name] if isinstance(X, Mapping) else _as_frame(X)[name].to_native()


def without_columns(X: Any, names: Collection[str]) -> Any:
    """X must have them, and is not changed."""
    kept = [name for name in columns_of(X) if name not in names]
    if isinstance(X, Table):
        return X.of_columns(kept)
    return {name: X[name] for name in kept} if isinstance(X, Mapping) else _as_frame(X).drop(list(names)).to_native()


def _usable(names: Sequence[Any]) -> list[str] | None:
    return list(names) if all(isinstance(name, str) and name for name in names) else None


def _from_frame(frame: Any, wanted: Sequence[str] | None) -> Table:
    codes = frame.to_native().attrs.get(LABEL_CODES, {}) if frame.implementation.is_pandas() else {}
    if _usable(frame.columns) and wanted is not None and frame.columns != wanted:
        frame = frame[:, positions(frame.columns, wanted)]
    if frame.columns and all(dtype.is_numeric() for dtype in frame.schema.dtypes()):
        values = frame.to_numpy()
        if values.dtype.kind in "fiu":
            return Table(values, _usable(frame.columns))
    columns = [series.to_native() for series in frame.iter_columns()]
    if frame.implementation.is_pyarrow() and frame.to_native().schema.pandas_metadata:
        columns = list(map(as_in_pandas, columns))
    table = from_columns(columns, frame.columns)
    for j, levels in table.levels.items():
        if isinstance(levels, Declared):
            levels.codes = codes.get(frame.columns[j], {})
    return table


def _from_array(X: Any) -> Table:
    try:
        X = unmasked(X)
        values = np.asarray(X)
    except ValueError:
        raise InputError("The rows of the data differ in length.") from None
    if values.ndim != 2 and values.size == 0:
        return Table(np.empty((0, 1)))
    if values.ndim != 2:
        raise InputError(
            f"The data must be rows x columns, but have shape {values.shape}. Reshape your data: "
            "X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        )
    if values.dtype.kind in "fiub" or values.size == 0:
        return Table(values)
    return from_columns(list(np.asarray(X, object).T if isinstance(X, list) else values.T), range(values.shape[1]))


def _shape(column: Any) -> tuple[int, ...]:
    return (len(column),) if library_of(column) == "pyarrow" else np.shape(column)


def from_columns(columns: Sequence[Any], names: Sequence[Any]) -> Table:
    if not columns:
        return Table(np.empty((1, 0)))
    columns = list(map(unmasked, columns))
    for name, column in zip(names, columns, strict=True):
        if (shape := _shape(column)) != _shape(columns[0])[:1] or not shape:
            raise InputError(f"Column {name!r} has shape {shape}, but every column needs one value for each row.")
    values = np.empty((len(columns[0]), len(columns)), order="F")
    levels = {}
    for j, (name, column) in enumerate(zip(names, columns, strict=True)):
        values[:, j], own = (column.lower, None) if isinstance(column, Intervals) else read_column(column, name)
        if own is not None:
            levels[j] = own
    table = Table(values, _usable(names), levels=levels)
    if not any(isinstance(column, Intervals) for column in columns):
        return table
    upper = [column.upper if isinstance(column, Intervals) else values[:, j] for j, column in enumerate(columns)]
    return table.with_ends(values, np.array(upper).T)


def like(X: Any, names: Sequence[Any], columns: Sequence[Array], changed: Collection[int]) -> Any:
    """A copy of X with the `changed` columns in place of its own: the same kind of frame, a dict, or else an array."""
    if library_of(X) == "xarray" and not isinstance(X, Mapping):
        return X.copy(data=like(X.to_pandas(), names, columns, changed).to_numpy())
    frame = _as_frame(X)
    if isinstance(X, Mapping):
        return dict(X) | {names[j] if names[j] in X else list(X)[j]: columns[j] for j in changed}
    if frame is None:
        result = np.array(columns).T
        return result[:, 0] if isinstance(X, Intervals) and len(X.shape) == 1 else result
    frame = frame if changed else frame.clone()
    for j in changed:
        name = names[j] if isinstance(names[j], str) and names[j] in frame.columns else frame.columns[j]
        series = _from_own_cells(frame.get_column(name), columns[j])
        if series is None:
            cells = columns[j].tolist() if columns[j].dtype == object else columns[j]
            series = nw.new_series(name, cells, backend=frame.implementation)
        frame = frame.with_columns(series)
    return (frame[:, 0] if np.ndim(X) == 1 else frame).to_native()


def _from_own_cells(series: Any, cells: Array) -> Any:
    """Categories that the column already has are picked from it, which keeps its type in any kind of frame."""
    if cells.dtype.kind == "f" and series.dtype not in (nw.Categorical, nw.Enum):
        return None
    known = np.flatnonzero(~series.is_null().to_numpy())
    row_of = dict(zip(series[known].to_list(), known.tolist(), strict=True))
    rows = [row_of.get(cell) for cell in cells.tolist()]
    return None if None in rows else series[rows]
