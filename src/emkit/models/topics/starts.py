"""A space in which documents on one topic lie close together."""

import numpy as np

from emkit.arrays import Array
from emkit.data.matrices.documents import Documents
from emkit.engine.search.partitions import leading_axes


def directions(data: Documents, k: int) -> Array:
    """Documents x about k: unit vectors along the leading axes of the damped counts, with rare terms stressed."""
    rarity = (data.term_totals + data.n / data.n_terms) ** -0.25
    proportions = data.counts / np.repeat(data.lengths + 1e-300, np.diff(data.ends))
    matrix = data.with_counts(np.sqrt(proportions) * rarity[data.terms]).matrix
    points = matrix @ leading_axes(matrix, k + 1)[1]
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-300)
