"""Rows are worked on a tile at a time, so that nothing of size rows x components is ever held."""

import math
import threading
from collections.abc import Callable
from functools import wraps

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import part
from emkit.kernels.simd.vectors import COLUMNS, LANES, ROWS

TILE = 128
_MOST_SCRATCH = 1 << 21  # Bytes, beyond which only the latest is kept.


def aligned(*shape: int, dtype: type = np.float64) -> Array:
    """Zeros that start on a cache line. A vector that straddles two costs two loads."""
    buffer: Array = np.zeros(math.prod(shape) + 16, dtype)
    skip = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[skip : skip + math.prod(shape)].reshape(shape)


def tile(height: int) -> Array:
    """Room for `height` values per row, with rows last. The margin spreads them over the cache's sets."""
    return aligned(height, TILE + 8)


def padded(n_columns: int) -> int:
    return -(-n_columns // COLUMNS) * COLUMNS


def per_thread[Scratch: tuple[Array, ...]](allocate: Callable[..., Scratch]) -> Callable[..., Scratch]:
    """Keep each thread's latest scratch spaces, which on small data cost more to make than to use."""
    latest = threading.local()

    @wraps(allocate)
    def scratch(*sizes: int) -> Scratch:
        kept = vars(latest).setdefault("spaces", {})
        if (space := kept.get(sizes)) is None:
            space = allocate(*sizes)
            if sum(array.nbytes for own in (space, *kept.values()) for array in own) > _MOST_SCRATCH:
                kept.clear()
            kept[sizes] = space
        return space

    return scratch


@per_thread
def tile_and_notes(height: int) -> tuple[Array, Array]:
    """The scratch space of most kernels: a tile, and room for what is noted of each of its rows."""
    return tile(height), tile(4)


@part
def load_columns(X: Array, first: int, columns: Array) -> tuple[int, int]:
    """Transpose rows of X into a tile, repeating the last up to a whole vector. Return both numbers of rows."""
    n_rows = TILE if first + TILE <= len(X) else len(X) - first
    width = (n_rows + ROWS - 1) // ROWS * ROWS
    offset = np.uintp(first)
    count = np.uintp(n_rows)  # Unsigned, to spare a test for negative indices.
    for j in range(np.uintp(X.shape[1])):
        for i in range(count):
            columns[j, i] = X[offset + i, j]
        for i in range(count, np.uintp(width)):
            columns[j, i] = X[first + n_rows - 1, j]
    return n_rows, width


@part
def load_rows(X: Array, first: int, n_rows: int, rows: Array) -> None:
    """Copy rows of X to where they are aligned, and padded with zeros."""
    offset = np.uintp(first)
    for i in range(np.uintp(n_rows)):
        for j in range(np.uintp(X.shape[1])):
            rows[i, j] = X[offset + i, j]


@part
def unload_columns(columns: Array, first: int, n_rows: int, out: Array) -> None:
    """Transpose a tile back into rows of `out`."""
    offset = np.uintp(first)
    for i in range(np.uintp(n_rows)):
        for j in range(np.uintp(len(columns))):
            out[offset + i, j] = columns[j, i]


def in_lanes(values: Array) -> Array:
    """From components x anything to groups x anything x LANES. The last component fills up the last group."""
    n_groups = -(-len(values) // LANES)
    filled = values.take(np.arange(n_groups * LANES), axis=0, mode="clip")
    result = aligned(n_groups, *values.shape[1:], LANES)
    result[:] = filled.reshape(n_groups, LANES, *values.shape[1:]).transpose(0, *range(2, values.ndim + 1), 1)
    return result


def out_of_lanes(values: Array, k: int) -> Array:
    lanes_first = values.transpose(0, -1, *range(1, values.ndim - 1))
    return lanes_first.reshape(len(values) * LANES, *values.shape[1:-1])[:k]


def rows_of_lanes(values: Array) -> Array:
    """From components x rows to rows x whole groups of lanes. Whatever fills up the last group is to be ignored."""
    k, n = values.shape
    width = -(-k // LANES) * LANES
    own = values.base
    if isinstance(own, np.ndarray) and own.shape == (n, width) and values.strides == (8, 8 * width):
        return own  # They were made that way.
    padded_values = np.zeros((n, width))
    padded_values[:, :k] = values.T
    return padded_values
