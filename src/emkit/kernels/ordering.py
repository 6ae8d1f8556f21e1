"""Sorting the rows of a table."""

import numpy as np

from emkit.arrays import Array


def lexical_order(keys: Array) -> Array:
    """By the first column, with ties settled by the next, and so on. Columns that no tie needs are not read."""
    width = 16
    while True:
        order = np.lexsort(keys[:, :width].T[::-1])
        if width >= keys.shape[1] or np.diff(keys[order, :width], axis=0).any(axis=1).all():
            return order
        width *= 8
