"""Products of small vectors and matrices, whose lines are padded with zeros to a `width` of whole vectors.

A sparse matrix is its `entries`, with their `rows` and `columns`. Swapping those two transposes it.
"""

from numba import types

from emkit.arrays import Array
from emkit.kernels.compiler import part, reads
from emkit.kernels.simd.vectors import LANES, in_every_lane, lanes_at, store, total

SPARSE = reads(1, types.uint64), reads(1, types.uint64), reads(1)
"""Unsigned positions spare the test for a negative one."""


def padded(length: int) -> int:
    return -(-length // LANES) * LANES


@part
def dot(a: Array, b: Array, width: int) -> float:
    products = lanes_at(a, (0,)) * lanes_at(b, (0,))
    for c in range(LANES, width, LANES):
        products += lanes_at(a, (c,)) * lanes_at(b, (c,))
    return total(products)


@part
def clear(target: Array, width: int) -> None:
    for c in range(0, width, LANES):
        store(target, (c,), in_every_lane(0.0))


@part
def assign(target: Array, factor: float, source: Array, width: int) -> None:
    for c in range(0, width, LANES):
        store(target, (c,), factor * lanes_at(source, (c,)))


@part
def add(target: Array, factor: float, source: Array, width: int) -> None:
    for c in range(0, width, LANES):
        store(target, (c,), lanes_at(target, (c,)) + factor * lanes_at(source, (c,)))


@part
def assign_matrix(target: Array, factor: float, source: Array, m: int, width: int) -> None:
    for i in range(m):
        for c in range(0, width, LANES):
            store(target, (i, c), factor * lanes_at(source, (i, c)))


@part
def add_matrix(target: Array, factor: float, source: Array, m: int, width: int) -> None:
    for i in range(m):
        for c in range(0, width, LANES):
            store(target, (i, c), lanes_at(target, (i, c)) + factor * lanes_at(source, (i, c)))


@part
def add_outer(target: Array, factor: float, a: Array, b: Array, m: int, width: int) -> None:
    """target += factor a b'."""
    for c in range(0, width, LANES):
        scaled = factor * lanes_at(b, (c,))
        for i in range(m):
            store(target, (i, c), lanes_at(target, (i, c)) + a[i] * scaled)


@part
def add_product(target: Array, factor: float, a: Array, matrix: Array, m: int, width: int) -> None:
    """target += factor a' matrix."""
    for c in range(0, width, LANES):
        product = in_every_lane(0.0)
        for i in range(m):
            product += a[i] * lanes_at(matrix, (i, c))
        store(target, (c,), lanes_at(target, (c,)) + factor * product)


@part
def add_sparse_product(target: Array, rows: Array, columns: Array, entries: Array, vector: Array) -> None:
    for k in range(len(entries)):
        target[rows[k]] += entries[k] * vector[columns[k]]


@part
def sparse_product(target: Array, rows: Array, columns: Array, entries: Array, matrix: Array, width: int) -> None:
    for i in range(len(target)):
        clear(target[i], width)
    for c in range(0, width, LANES):
        for k in range(len(entries)):
            store(target, (rows[k], c), lanes_at(target, (rows[k], c)) + entries[k] * lanes_at(matrix, (columns[k], c)))


@part
def transpose(matrix: Array, m: int) -> None:
    for i in range(m):
        for j in range(i):
            lower = matrix[i, j]
            matrix[i, j] = matrix[j, i]
            matrix[j, i] = lower


@part
def symmetrise(matrix: Array, m: int) -> None:
    for i in range(m):
        for j in range(i):
            matrix[i, j] = matrix[j, i] = 0.5 * (matrix[i, j] + matrix[j, i])
