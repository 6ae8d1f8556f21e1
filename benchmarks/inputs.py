"""Seeded data for the benchmarks."""

import numpy as np


def clusters(n, d, k, apart=4.0, seed=0):
    """Unit Gaussians whose centres are about 1.4 `apart` from each other, and a start near those centres.

    At the default they overlap in any dimension, so that no responsibility is small enough to be skipped.
    """
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(k, d)) * apart / np.sqrt(d)
    X, labels = rng.standard_normal((n, d)), rng.integers(k, size=n, dtype=np.int16)
    for first in range(0, n, 10_000):
        X[first : first + 10_000] += centres[labels[first : first + 10_000]]
    return X, centres + rng.normal(size=(k, d)) * 0.5 / np.sqrt(d)


def shape(n, d, k, structure="full"):
    return f"{n:,} x {d:,}, {k}" + (f" ({structure})" if structure != "full" else "")


def shape_label(*case):
    return [shape(*case)]
