"""Varimax and quartimax, by Kaiser's turns in one plane at a time."""

import math

from emkit.arrays import Array
from emkit.kernels.compiler import kernel, real, writes


@kernel(writes(2), real, reorder_sums=True)
def rotate(loadings: Array, gamma: float) -> None:
    """In place, on factors x columns. `gamma` is 1 for varimax and 0 for quartimax."""
    n_factors, d = loadings.shape
    for _ in range(2000):
        largest = 0.0
        for a in range(n_factors):
            for b in range(a):
                sum_u = sum_v = cosine = sine = 0.0
                for j in range(d):
                    u = loadings[a, j] ** 2 - loadings[b, j] ** 2
                    v = 2 * loadings[a, j] * loadings[b, j]
                    sum_u = sum_u + u
                    sum_v = sum_v + v
                    cosine = cosine + u * u - v * v
                    sine = sine + 2 * u * v
                sine -= 2 * gamma * sum_u * sum_v / d
                cosine -= gamma * (sum_u * sum_u - sum_v * sum_v) / d
                angle = math.atan2(sine, cosine) / 4 if math.hypot(sine, cosine) > 1e-12 else 0.0
                largest = max(largest, abs(angle))
                cosine = math.cos(angle)
                sine = math.sin(angle)
                for j in range(d):
                    x = loadings[a, j]
                    y = loadings[b, j]
                    loadings[a, j] = cosine * x + sine * y
                    loadings[b, j] = cosine * y - sine * x
        if largest < 1e-13:
            break
