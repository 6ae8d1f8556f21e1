"""The files of SPSS, Stata and SAS, through pyreadstat. The codes that they declare missing arrive as gaps."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
lazy import pyreadstat

from emkit.data.cells import arrow
from emkit.data.cells.arrow import Column
from emkit.data.files.layout import made_unique
from emkit.errors import InputError

READERS = {"SPSS": "read_sav", "Stata": "read_dta", "SAS": "read_sas7bdat", "SAS transport": "read_xport"}


def read_statistical(path: Path, kind: str, encoding: str | None) -> tuple[dict[str, Column], dict[str, Column]]:
    """Each column's values, and the labels of each column whose values all have one."""
    try:
        frame, metadata = getattr(pyreadstat, READERS[kind])(path, encoding=encoding)
        label_sets = metadata.value_labels
        catalogs = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")] if kind == "SAS" else []
        if catalog := next(filter(Path.exists, catalogs), None):
            label_sets = pyreadstat.read_sas7bcat(catalog, encoding=encoding)[1].value_labels
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as problem:
        raise InputError(f"It is a damaged {kind} file, or needs another --encoding: {problem}.") from None
    columns = {name: pa.array(cells, from_pandas=True) for name, cells in frame.items()}
    sets = {name: label_sets.get(own, {}) for name, own in metadata.variable_to_label.items()}
    labels = {name: _labelled(columns[name], own) for name, own in sets.items() if own and name in columns}
    return columns, {name: own for name, own in labels.items() if own is not None}


def _labelled(column: Column, labels: Mapping[Any, str]) -> Column | None:
    """In the order of their codes. A scale with labels at its ends alone stays numbers."""
    is_text = arrow.holds_text(column)
    codes = sorted(code for code in labels if isinstance(code, str) == is_text)  # Stata's .a has a label too.
    if not codes or not (is_text or arrow.holds_numbers(column)):
        return None
    column = pc.if_else(pc.equal(column, ""), None, column) if is_text else column.cast(pa.float64())
    positions = pc.index_in(column, pa.array(codes, column.type))
    if positions.null_count > column.null_count:
        return None
    names = made_unique([labels[code].strip() or str(code) for code in codes])
    return pa.DictionaryArray.from_arrays(positions, arrow.from_texts(names), ordered=True)
