"""The planes in which a sample lies, and the rows of the data that are furthest from them."""

import numpy as np

from emkit.arrays import Array
from emkit.data.table import LARGEST

_MOST_COLUMNS = 1000
_FLAT = 1e-10  # A variance, where each column's is 1.


def flat_directions(values: Array) -> Array:
    """Directions x columns: the combinations of varying columns that are constant in the complete rows."""
    complete = values[(np.abs(values) <= LARGEST).all(axis=1)]
    varying = np.flatnonzero((complete != complete[:1]).any(axis=0))
    if not 1 < len(varying) <= min(_MOST_COLUMNS, len(complete) - 1):
        return np.empty((0, values.shape[1]))
    deviations = complete[:, varying] - complete[:, varying].mean(axis=0)
    sizes = np.abs(deviations).max(axis=0)
    deviations /= sizes
    spreads = deviations.std(axis=0)
    variances, axes = np.linalg.eigh(deviations.T @ deviations / np.outer(spreads, spreads) / len(complete))
    flat = axes.T[variances < _FLAT]
    normals = np.zeros((len(flat), values.shape[1]))
    normals[:, varying] = np.where(np.abs(flat) > 1e-9, flat, 0) / (sizes * spreads)
    return normals


def null_directions(matrix: Array) -> Array:
    """Directions x columns: the combinations of a design matrix's columns that are zero in every row."""
    sizes = np.linalg.norm(matrix, axis=0)
    sizes[sizes == 0] = 1
    squares, axes = np.linalg.eigh(matrix.T @ matrix / np.outer(sizes, sizes))
    return axes.T[squares < _FLAT] / sizes


def furthest(values: Array, normals: Array) -> Array:
    """The positions of the rows at both ends of each direction, of those that have the columns that it uses."""
    if not len(values):
        return np.empty(0, int)
    known = np.abs(values) <= LARGEST
    heights = np.where(known, values, 0) @ normals.T
    usable = ~(~known @ (normals.T != 0))
    return np.union1d(*(np.where(usable, side * heights, -np.inf).argmax(axis=0) for side in (-1, 1)))
