"""What BIC gets wrong when rows are few, as terms to add to it.

BIC takes every parameter to rest on all n rows, and n to be large. Neither holds for a small component. Its own
parameters fit its rows better than they will fit new ones, by far more than the 2 each that large samples allow for.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.families import Family, Gaussian
from emkit.families.composite import Composite

_LEAST_PRICE = 3.0  # Of a parameter, on the scale of -2 log-likelihood: log n at 20 rows.
_LEAST_SPARE = 0.01  # Rows. It keeps the optimism finite where there are none to spare.


class _Sizes(NamedTuple):
    """A family's parameters, and the rows that estimating them uses up."""

    own: float
    """In each component."""
    shared: float
    used_by_own: float
    used_by_shared: float
    of_covariance: float = 0.0
    """Those of `own` that describe a Gaussian's covariance."""


def correction(family: Family, counts: Array, n: float) -> float:
    """The term to add to BIC, for components with these numbers of rows among n observations."""
    total = 0.0
    for part, rows in _parts(family, counts):
        sizes = _gaussian_sizes(part) if isinstance(part, Gaussian) else _sizes(part)
        of_shared = _excess(rows.sum(), sizes.used_by_shared)
        of_own = np.maximum(_excess(rows, sizes.used_by_own), of_shared)
        optimism = 2 * (sizes.own * of_own.sum() + sizes.shared * of_shared)
        # A covariance rests on its component's rows alone (Zhao, Jin and Shi, 2015). So does a mean, but that gets
        # no rebate, since it may lie anywhere in the data. The whole rebate would let narrow components in too easily.
        rebate = max(math.log(n) - max(math.log(n / len(rows)), _LEAST_PRICE), 0.0) / 2
        total += float(optimism) - len(rows) * sizes.of_covariance * rebate
    return total


def _excess(rows: Array, used: float) -> Array:
    """A parameter's optimism is 2 m / (m - used) on m rows, as in AICc. This is its excess over 2, as a share."""
    return used / np.maximum(rows - used, _LEAST_SPARE)


def _parts(family: Family, counts: Array) -> Iterator[tuple[Family, Array]]:
    """The families that are not made of others, each with the rows of its components."""
    if not isinstance(family, Composite):
        yield family, counts
        return
    for i, part in enumerate(family.parts):
        owners = family.components_of(i)
        yield from _parts(part, (counts / np.maximum(np.bincount(owners, minlength=len(counts)), 1))[owners])


def _sizes(family: Family) -> _Sizes:
    """Each column is a regression, which uses a row for each of its parameters and one more."""
    k = family.n_components
    shared = sum(constraint.size for constraint in family.parameters.values() if 0 in constraint.axes)
    own = (sum(constraint.size for constraint in family.parameters.values()) - shared) / k
    per_column = 1.0 if family.categorical else own / len(family.columns)
    return _Sizes(own, shared, per_column + 1, k * per_column + 1)


def _gaussian_sizes(family: Gaussian) -> _Sizes:
    """The optimism is exact for a covariance that is wholly shared or wholly a component's own."""
    k = family.n_components
    d = len(family.columns)
    structure = family.structure
    size = family.parameters["covariances"].size
    pieces = {"volume": 1, "shape": d - 1, "axes": d * (d - 1) // 2}
    own = min(sum(count for piece, count in pieces.items() if getattr(structure, piece) == "V"), size / k)
    used_by_spread = 2 / d if structure.shape == "I" else d + 1 if structure.correlated else 2
    if "V" in (structure.shape, structure.axes):
        used_by_own = 1 + used_by_spread
    else:  # Even under a shared covariance, two rows make no group.
        used_by_own = 3 if structure.volume == "V" and d == 1 else 2
    return _Sizes(family.parameters["means"].size / k + own, size - k * own, used_by_own, k + used_by_spread, own)


def saving_by_factors(family: Family, params: Params, n: float) -> float:
    """How much lower a single component's BIC is if a few factors stand for its correlations.

    With few rows, a whole covariance costs more than a string of uncorrelated components along its main axis. Such
    components are no groups, so they have to beat this cheaper account of one group too.
    """
    if isinstance(family, Composite):
        return sum(saving_by_factors(part, own, n) for _, part, own in family.each(params))
    if not (isinstance(family, Gaussian) and family.structure.correlated and family.parameters["covariances"].size):
        return 0.0
    covariance = params["covariances"][0]
    units = np.sqrt(covariance.diagonal())
    variances = np.maximum(np.linalg.eigvalsh(covariance / units / units[:, None]), 1e-300)
    # In probabilistic PCA of the standardised columns, the m smallest variances are replaced by their mean.
    m = np.arange(1, len(units) + 1)
    loss = n * (m * np.log(variances.cumsum() / m) - np.log(variances).cumsum())
    return max(float((m * (m - 1) / 2 * math.log(n) - loss).max()), 0.0)
