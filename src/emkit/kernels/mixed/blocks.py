"""Products of a sparse matrix K with a symmetric one that is dense within blocks, and zero between them.

The lines of K come in groups that have the same columns. Those of group g are `columns[starts[g] : starts[g + 1]]`, and
`values` has a line for each line of a group. Entry (i, j) of the symmetric matrix is `matrix[origins[i] + j]`.
"""

import numpy as np

from emkit.arrays import Array
from emkit.kernels.compiler import integer, kernel, reads, real, writes

_SPARSE = reads(1, integer), reads(1, integer), reads(2), reads(1, integer)


@kernel(*_SPARSE, real, writes(1))
def add_gram(starts: Array, columns: Array, values: Array, origins: Array, sign: float, matrix: Array) -> None:
    """Add sign K' K to the matrix."""
    for line in range(len(values)):
        for group in range(len(starts) - 1):
            for a in range(starts[group], starts[group + 1]):
                origin = origins[columns[a]]
                left = sign * values[line, a]
                for b in range(np.uintp(starts[group]), np.uintp(starts[group + 1])):
                    matrix[np.uintp(origin + columns[b])] += left * values[line, b]


@kernel(*_SPARSE, reads(1), writes(3), reorder_sums=True)
def add_forms(starts: Array, columns: Array, values: Array, origins: Array, matrix: Array, forms: Array) -> None:
    """Add the diagonal blocks of K M K' to `forms`, which is lines x lines x groups."""
    for group in range(len(starts) - 1):
        for line in range(len(values)):
            for a in range(starts[group], starts[group + 1]):
                origin = origins[columns[a]]
                right = 0.0
                for b in range(np.uintp(starts[group]), np.uintp(starts[group + 1])):
                    right += matrix[np.uintp(origin + columns[b])] * values[line, b]
                for other in range(len(values)):
                    forms[other, line, group] += values[other, a] * right
