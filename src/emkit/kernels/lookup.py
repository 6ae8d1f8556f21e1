"""Categories: each cell picks a line of a table, which holds a number for every component."""

import numpy as np
from numba import types

from emkit.arrays import Array
from emkit.kernels.compiler import kernel, reads, writes
from emkit.kernels.simd.tiles import aligned, out_of_lanes, rows_of_lanes
from emkit.kernels.simd.vectors import LANES, in_every_lane, lanes_at, store

LINE = np.uint32
"""The type of a cell's line number."""


def look_up(lines: Array, table: Array, k: int) -> Array:
    """Components x rows: the sum of each row's lines of a table that is `in_lanes`."""
    sums = np.empty((len(lines), len(table) * LANES))
    _look_up(lines, table, sums)
    return sums[:, :k].T


def tally(lines: Array, resp: Array, n_lines: int) -> Array:
    """Components x lines: the responsibilities (components x rows) of the cells that pick each line."""
    table = aligned(-(-len(resp) // LANES), n_lines, LANES)
    _tally(lines, rows_of_lanes(resp), table)
    return out_of_lanes(table, len(resp))


@kernel(reads(2, types.uint32), reads(3), writes(2))
def _look_up(lines: Array, table: Array, sums: Array) -> None:
    for group in range(len(table)):
        for i in range(np.uintp(len(lines))):
            found = in_every_lane(0.0)
            for j in range(np.uintp(lines.shape[1])):
                found += lanes_at(table, (group, lines[i, j], 0))
            store(sums, (i, group * LANES), found)


@kernel(reads(2, types.uint32), reads(2), writes(3))
def _tally(lines: Array, resp: Array, table: Array) -> None:
    for group in range(len(table)):
        for i in range(np.uintp(len(lines))):
            responsibility = lanes_at(resp, (i, group * LANES))
            for j in range(np.uintp(lines.shape[1])):
                line = (group, lines[i, j], 0)
                store(table, line, lanes_at(table, line) + responsibility)
