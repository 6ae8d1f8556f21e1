"""Values for the cells that are missing, or known only as intervals."""

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.models.bound import posterior
from emkit.models.mixture import Mixture

_BLOCK_CELLS = 1 << 19


def impute(model: Mixture, params: Params, data: Rows, rng: np.random.Generator | None) -> Array:
    """Conditional means or, given a generator, one draw from the conditional distribution of each row."""
    filled, k = data.numbers.copy(), model.n_components
    unknown = np.isnan(filled) if data.upper is None else filled != data.upper
    incomplete, size = np.flatnonzero(unknown.any(axis=1)), 1 + _BLOCK_CELLS // (k + filled.shape[1])
    for first in range(0, len(incomplete), size):
        rows = data[at := incomplete[first : first + size]]
        shares = posterior(model, params, rows)
        if rng is not None:
            shares = np.eye(shares.shape[1])[(shares / rng.exponential(size=shares.shape)).argmax(axis=1)]
        values = model.family.impute(params, rows, shares[:, :k].T, rng)
        if model.noise is not None:
            values += shares[:, k:] * model.noise.completed(rows, rng)
        filled[at] = np.where(unknown[at], values, filled[at])
    return filled
