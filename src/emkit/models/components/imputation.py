"""Values for the cells that are missing, or known only as intervals."""

from collections.abc import Callable

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.families.family import Family, chosen
from emkit.models.components.noise import Box

_BLOCK_CELLS = 1 << 19


def impute(
    family: Family,
    params: Params,
    data: Rows,
    posterior: Callable[[Array], Array],
    noise: Box | None,
    rng: np.random.Generator | None,
) -> Array:
    """Conditional means or, given a generator, draws. `posterior` gives the components' probabilities for some rows."""
    filled = data.numbers.copy()
    k = family.n_components
    unknown = np.isnan(filled) if data.upper is None else filled != data.upper
    incomplete = np.flatnonzero(unknown.any(axis=1))
    size = 1 + _BLOCK_CELLS // (k + filled.shape[1])
    for first in range(0, len(incomplete), size):
        rows = data[at := incomplete[first : first + size]]
        responsibilities = posterior(at)
        if rng is not None:
            responsibilities = np.eye(responsibilities.shape[1])[chosen(responsibilities, rng, axis=1)]
        values = family.impute(params, rows, responsibilities[:, :k].T, rng)
        if noise is not None:
            values += responsibilities[:, k:] * noise.completed(rows, rng)
        filled[at] = np.where(unknown[at], values, filled[at])
    return filled
