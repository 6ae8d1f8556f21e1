"""Between Arrow's columns and NumPy's arrays or text.

The conversions go through buffers because PyArrow's own import pandas, which adds a fifth to a small `emkit fit`.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emkit.arrays import Array

type Column = pa.Array | pa.ChunkedArray


def holds_numbers(column: Column) -> bool:
    return pa.types.is_floating(column.type) or pa.types.is_integer(column.type) or pa.types.is_decimal(column.type)


def holds_text(column: Column) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def holds_dates(column: Column) -> bool:
    return pa.types.is_temporal(column.type)


def is_nested(column: Column) -> bool:
    return pa.types.is_nested(column.type)


def decoded(column: Column) -> Column:
    """A dictionary's values in the place of their positions, and text in a layout that every function takes."""
    if pa.types.is_dictionary(column.type):
        is_view = pa.types.is_string_view(column.type.value_type)
        column = column.cast(pa.dictionary(column.type.index_type, pa.large_string())) if is_view else column
        return column.cast(column.type.value_type)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def categories(column: Column) -> list[Any] | None:
    """Of a dictionary. One that is not ordered has them as they happened to come, so they are sorted."""
    if not pa.types.is_dictionary(column.type):
        return None
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    found = list(dict.fromkeys(level for chunk in chunks for level in chunk.dictionary.drop_null().to_pylist()))
    return found if column.type.ordered else sorted(found)


def _joined(column: Column, dtype: type, out: Array | None = None) -> Array:
    if pa.types.is_decimal(column.type):  # The direct cast is not rounded to the nearest.
        column = column.cast(pa.string())
    column = column.cast(pa.from_numpy_dtype(dtype), safe=False)
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    size = np.dtype(dtype).itemsize
    views: list[Array] = [np.frombuffer(own.buffers()[1], dtype, len(own), own.offset * size) for own in chunks if own]
    return np.concatenate([np.empty(0, dtype), *views], out=out)


def to_mask(column: Column) -> Array:
    """Where a column of booleans is true, and not null."""
    return _joined(pc.and_kleene(column, column.is_valid()), np.uint8).view(bool)


def to_integers(column: Column) -> Array:
    """With any number for null. A date or a duration gives its count of its unit."""
    return _joined(column, np.int64)


def to_floats(column: Column, out: Array | None = None) -> Array:
    """With NaN for null."""
    values = _joined(column, np.float64, out)
    if column.null_count:
        values[to_mask(column.is_null())] = np.nan
    return values


def from_numpy(values: Array) -> Column:
    """With null for NaN."""
    if values.dtype.kind in "OU":
        return from_texts(list(map(str, values.tolist())))
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    gaps = np.isnan(values)
    validity = pa.py_buffer(np.packbits(~gaps, bitorder="little")) if gaps.any() else None
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(data)])


def from_texts(texts: Sequence[str]) -> Column:
    encoded = [text.encode() for text in texts]
    buffers = [None, pa.py_buffer(np.cumsum([0, *map(len, encoded)])), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers).cast(pa.string())


def scalar(text: str) -> pa.Scalar:
    return from_texts([text])[0]


def matches(cells: Column, pattern: str) -> Array:
    """Which cells the pattern matches in full."""
    return to_mask(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def factorize(cells: Column) -> tuple[Array, list[Any]]:
    """Each cell's position among the different values, or -1 for null, and those values."""
    if cells.null_count == len(cells):
        return np.full(len(cells), -1), []
    coded = whole(cells.dictionary_encode())
    return np.nan_to_num(to_floats(coded.indices), nan=-1).astype(int), coded.dictionary.to_pylist()


def to_text(column: Column) -> Column:
    """A column of any type, as it is written in a text file."""
    column = decoded(column)
    if pa.types.is_floating(column.type):
        return _floats_to_text(column)
    if pa.types.is_timestamp(column.type) or pa.types.is_time(column.type):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+(\D|$)|(\.\d*[1-9])0+(\D|$)", r"\1\2\3")
    if not pa.types.is_duration(column.type):  # Arrow would give a bare count of some unit.
        with suppress(pa.ArrowException):  # Lists, records and bytes.
            return column.cast(pa.string())
    return pa.chunked_array([[None if cell is None else str(cell) for cell in column.to_pylist()]], pa.string())


def _floats_to_text(column: Column) -> Column:
    """As Python prints them. Arrow has the same digits and is faster, but writes 1 for 1.0, and 1e-7 for 1e-07."""
    text = column.cast(pa.string())
    sizes = np.abs(to_floats(column))
    unlike = (sizes == np.floor(sizes)) | ((sizes >= 9e-10) & (sizes < 1.1e-4)) | (sizes > 9e9)
    mask = from_numpy(unlike)
    odd = text.filter(mask)
    distinct = odd.unique()
    mended = from_texts([repr(float(own)) for own in distinct.to_pylist()]).take(pc.index_in(odd, distinct))
    return pc.replace_with_mask(text, mask, whole(mended))


def whole(column: Column) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def joined(columns: Sequence[Column | pa.Scalar], separator: str = "") -> Column:
    """The texts of each row, one after another."""
    return pc.binary_join_element_wise(*columns, scalar(separator))
