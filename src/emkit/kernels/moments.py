"""Weighted moments of a tile about each component's centre, added to running totals.

`squares` is components x d x d (the lower triangle is filled) or, for variances alone, components x 1 x d.
"""

from emkit.arrays import Array
from emkit.kernels.compiler import part
from emkit.kernels.simd.vectors import (
    COLUMNS,
    ROWS,
    columns_at,
    count_bits,
    in_every_column,
    in_every_row,
    lowest_bit,
    positive_mask,
    rows_at,
    store,
    total,
)


@part
def add_counts(resp: Array, width: int, counts: Array) -> int:
    """Add up each component's responsibilities, and return how many responsibilities are not zero."""
    n_positive = 0
    for c in range(len(resp)):
        count = in_every_row(0.0)
        for i in range(0, width, ROWS):
            count += rows_at(resp, (c, i))
            n_positive += count_bits(positive_mask(rows_at(resp, (c, i))))
        counts[c] += total(count)
    return n_positive


@part
def add_narrow_moments(
    columns: Array, width: int, resp: Array, centres: Array, weighted: Array, sums: Array, squares: Array
) -> None:
    """For few columns: vectors run along the rows."""
    correlated = squares.shape[1] > 1
    for c in range(len(centres)):
        for a in range(len(columns)):
            first = in_every_row(0.0)
            second = in_every_row(0.0)
            for i in range(0, width, ROWS):
                deviation = rows_at(columns, (a, i)) - centres[c, a]
                product = rows_at(resp, (c, i)) * deviation
                if correlated:
                    store(weighted, (0, i), product)
                first += product
                second += product * deviation
            sums[c, a] += total(first)
            squares[c, a if correlated else 0, a] += total(second)
            for b in range(a if correlated else 0):
                cross = in_every_row(0.0)
                for i in range(0, width, ROWS):
                    cross += rows_at(weighted, (0, i)) * (rows_at(columns, (b, i)) - centres[c, b])
                squares[c, a, b] += total(cross)


@part
def add_wide_moments(
    rows: Array,
    width: int,
    resp: Array,
    centres: Array,
    deviations: Array,
    weighted: Array,
    sums: Array,
    squares: Array,
) -> None:
    """For many columns, padded: vectors run along the columns, and rows with no responsibility are skipped."""
    for c in range(len(centres)):
        n_kept = 0
        for first in range(0, width, ROWS):
            remaining = positive_mask(rows_at(resp, (c, first)))
            while remaining:
                i = first + lowest_bit(remaining)
                remaining &= remaining - 1
                for b in range(0, sums.shape[1], COLUMNS):
                    deviation = columns_at(rows, (i, b)) - columns_at(centres, (c, b))
                    store(deviations, (n_kept, b), deviation)
                    store(weighted, (n_kept, b), resp[c, i] * deviation)
                n_kept += 1
        if n_kept == 0:
            continue
        for b in range(0, sums.shape[1], COLUMNS):
            first_moment = columns_at(sums, (c, b))
            second_moment = in_every_column(0.0)
            for i in range(n_kept):
                first_moment += columns_at(weighted, (i, b))
                second_moment += columns_at(weighted, (i, b)) * columns_at(deviations, (i, b))
            store(sums, (c, b), first_moment)
            if squares.shape[1] == 1:
                store(squares, (c, 0, b), columns_at(squares, (c, 0, b)) + second_moment)
                continue
            # Four lines of the triangle at a time, so that each deviation is loaded once for four products.
            for a in range(b, squares.shape[1], 4):
                s0 = columns_at(squares, (c, a, b))
                s1 = columns_at(squares, (c, a + 1, b))
                s2 = columns_at(squares, (c, a + 2, b))
                s3 = columns_at(squares, (c, a + 3, b))
                for i in range(n_kept):
                    deviation = columns_at(deviations, (i, b))
                    s0 += weighted[i, a] * deviation
                    s1 += weighted[i, a + 1] * deviation
                    s2 += weighted[i, a + 2] * deviation
                    s3 += weighted[i, a + 3] * deviation
                store(squares, (c, a, b), s0)
                store(squares, (c, a + 1, b), s1)
                store(squares, (c, a + 2, b), s2)
                store(squares, (c, a + 3, b), s3)
