"""Gaussian log-densities on a tile.

A covariance is held as L D L': the regression of each column on the residuals of those before it,
and the variance left over. The density is then a product of univariate ones, and nothing is inverted.
"""

from emkit.arrays import Array
from emkit.kernels.compiler import part
from emkit.kernels.simd.vectors import ROWS, in_every_row, rows_at, store


@part
def independent_density(
    columns: Array, width: int, means: Array, precisions: Array, peaks: Array, joint: Array
) -> None:
    """joint[c, i] = peaks[c] - half the squared distance of row i from component c."""
    for i in range(0, width, ROWS):
        for c in range(len(means)):
            distance = in_every_row(0.0)
            for a in range(len(columns)):
                deviation = rows_at(columns, (a, i)) - means[c, a]
                distance += deviation * precisions[c, a] * deviation
            store(joint, (c, i), peaks[c] - 0.5 * distance)


@part
def correlated_density(
    columns: Array,
    width: int,
    means: Array,
    slopes: Array,
    precisions: Array,
    peaks: Array,
    residuals: Array,
    joint: Array,
) -> None:
    """As `independent_density`, with the Mahalanobis distance."""
    d = len(columns)
    for c in range(len(means)):
        for i in range(0, width, ROWS):
            distance = in_every_row(0.0)
            for a in range(d % 4):
                e0 = rows_at(columns, (a, i)) - means[c, a]
                for b in range(a):
                    e0 -= slopes[c, a, b] * rows_at(residuals, (b, 0))
                store(residuals, (a, 0), e0)
                distance += e0 * precisions[c, a] * e0
            # Four columns at a time, so that each earlier residual is loaded once for four products.
            for a in range(d % 4, d, 4):
                e0 = rows_at(columns, (a, i)) - means[c, a]
                e1 = rows_at(columns, (a + 1, i)) - means[c, a + 1]
                e2 = rows_at(columns, (a + 2, i)) - means[c, a + 2]
                e3 = rows_at(columns, (a + 3, i)) - means[c, a + 3]
                for b in range(a):
                    earlier = rows_at(residuals, (b, 0))
                    e0 -= slopes[c, a, b] * earlier
                    e1 -= slopes[c, a + 1, b] * earlier
                    e2 -= slopes[c, a + 2, b] * earlier
                    e3 -= slopes[c, a + 3, b] * earlier
                e1 = e1 - slopes[c, a + 1, a] * e0
                e2 = e2 - slopes[c, a + 2, a] * e0 - slopes[c, a + 2, a + 1] * e1
                e3 = e3 - slopes[c, a + 3, a] * e0 - slopes[c, a + 3, a + 1] * e1 - slopes[c, a + 3, a + 2] * e2
                store(residuals, (a, 0), e0)
                store(residuals, (a + 1, 0), e1)
                store(residuals, (a + 2, 0), e2)
                store(residuals, (a + 3, 0), e3)
                distance += e0 * precisions[c, a] * e0 + e1 * precisions[c, a + 1] * e1
                distance += e2 * precisions[c, a + 2] * e2 + e3 * precisions[c, a + 3] * e3
            store(joint, (c, i), peaks[c] - 0.5 * distance)
