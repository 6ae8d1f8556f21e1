"""A file as a pandas frame, for those who want the commands' reading of it in Python."""

import os
from contextlib import suppress
from typing import Any

import numpy as np
lazy import pandas as pd

from emkit.data.cells.missing import MissingSetting
from emkit.data.cells.reading import LABEL_CODES, Declared
from emkit.data.files.sources import read_table
from emkit.data.files.table import TableFile
from emkit.data.table import Table
from emkit.errors import InputError

_ISO_DATE = r"\d{4}-\d\d-\d\d.*"


def read(
    path: str | os.PathLike[str],
    *,
    missing_values: MissingSetting = None,
    value_labels: bool = True,
    separator: str | None = None,
    decimal: str | None = None,
    skip: int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a file as the commands read it.

    Parameters
    ----------
    path : str or path
        Delimited text (gzipped or not), Parquet, xlsx, or a file of SPSS, Stata or SAS.
    missing_values : list or dict, optional
        Codes that stand for a gap, such as ``[-999, "*"]``, or a dict of them by column.
    value_labels : bool
        Whether a column with a label for each of its values becomes an ordered categorical, or keeps its codes.
    separator, decimal, skip, header, encoding : optional
        As in `scan`. They are worked out from the file by default.
    sheet : str, optional
        The sheet of a workbook, if several have data.

    Returns
    -------
    pandas.DataFrame
        Every column of the file. A limit such as "<0.6" stays text, which the estimators take as it is.

    Examples
    --------
    >>> read("examples/faithful.csv").shape
    (272, 2)
    """
    layout: dict[str, Any] = {"separator": separator, "decimal": decimal, "skip": skip, "header": header}
    file = read_table(
        path, **layout, encoding=encoding, sheet=sheet, value_labels=value_labels, missing_values=missing_values
    )
    file.missing.require_among(file.names)
    file.refuse_totals([name for name in file.measurements()[0] if name not in file.categories()])
    frame = pd.DataFrame({name: _column(file, name) for name in file.names})
    if index := file.stored.index_names():
        frame = frame.set_index(index)
        frame.index.names = [None if name.startswith("__index_level_") else name for name in index]
    if codes := {name: _label_codes(file, name) for name in file.names if file.reasons[name] == "value labels"}:
        frame.attrs[LABEL_CODES] = codes
    return frame


def _label_codes(file: TableFile, name: str) -> dict[str, float]:
    """So that a model's `missing_values` can go by the numbers, as they do in the command."""
    levels = file.chunk(file.head, [name], [name]).levels.get(0)
    return dict(levels.codes) if isinstance(levels, Declared) else {}


def _column(file: TableFile, name: str) -> Any:
    reason = file.reasons[name]
    is_text = name in file.categories()
    if not is_text and reason not in (None, "empty"):
        return _unmeasured(file, name)
    try:
        table = file.chunk(file.head, [name], [name] if is_text else [])
    except InputError:
        if is_text:
            raise
        return _unmeasured(file, name)  # A fit that uses it will name the cell that is no number.
    table = file.missing.applied(table)
    if isinstance(levels := table.levels.get(0), Declared):
        categories = [level for level in levels.categories if not file.missing.of(name).holds(level)]
        return pd.Categorical(table.cells(0), categories, levels.ordered)
    return table.cells(0) if levels is not None else _numbers(table)


def _numbers(table: Table) -> Any:
    values = table.values[:, 0]
    if table.upper is None:
        return values.astype(np.int64) if ((values == np.floor(values)) & (np.abs(values) < 2**53)).all() else values
    cells = zip(values.tolist(), table.upper[:, 0].tolist(), strict=True)
    return [f"<{high}" if low == -np.inf else f">{low}" if high == np.inf else low for low, high in cells]


def _unmeasured(file: TableFile, name: str) -> Any:
    """Identifiers, dates and the like: with their own type, or as they are written."""
    is_number = name in file.lossless_numbers
    cells = file.columns(file.head, [name], parsed=is_number)[0]
    if is_number or not file.is_text:
        return cells.to_pandas().convert_dtypes() if is_number else cells.to_pandas()
    texts = file.number_format.with_points(cells).to_pandas().str.strip()
    texts = texts.mask(texts.isin(file.gap_spellings(name)))
    if texts.dropna().str.fullmatch(_ISO_DATE).all():
        with suppress(ValueError):
            return pd.to_datetime(texts, format="ISO8601")
    return texts
