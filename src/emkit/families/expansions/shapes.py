"""Derivatives in the log of a shape, for the families and the regressions that have one.

Each function gives the slope of a log-density, and minus its second derivative.
"""

import numpy as np
from scipy.special import digamma, zeta

from emkit.arrays import Array


def t_in_df(distances: Array, n_observed: Array | int, df: Array) -> tuple[Array, Array]:
    """At squared `distances` in so many dimensions. Where those differ, they are along the last axis."""
    dimensions = np.arange(np.max(n_observed) + 1) if np.ndim(n_observed) else n_observed
    first = digamma((df + dimensions) / 2) - digamma(df / 2)
    second = zeta(2, (df + dimensions) / 2) - zeta(2, df / 2)
    if np.ndim(n_observed):
        first = first.take(n_observed, axis=-1)
        second = second.take(n_observed, axis=-1)
    nearness = df / (df + distances)
    excess = (distances - n_observed) * nearness
    slopes = (df * (first - np.log1p(distances / df)) + excess) / 2
    return slopes, (excess - distances) * nearness / 2 - df**2 * second / 4 - slopes


def gamma_ratio_in_size(counts: Array, sizes: Array) -> tuple[Array, Array]:
    """Of log gamma(count + size) - log gamma(size): the dear part of a negative binomial, needed once for a count."""
    slopes = sizes * (digamma(counts + sizes) - digamma(sizes))
    return slopes, sizes**2 * (zeta(2, sizes) - zeta(2, counts + sizes)) - slopes


def negative_binomial(
    counts: Array, means: Array, sizes: Array, of_ratio: tuple[Array, Array]
) -> tuple[list[Array], list[list[Array]]]:
    """In the logs of the mean and the size, given `gamma_ratio_in_size`. The second part is a lower triangle."""
    damping = sizes / (sizes + means)
    pull = (counts - means) * damping
    rest = -sizes * np.log1p(means / sizes) - pull
    cross = pull * (damping - 1)
    in_size = of_ratio[1] - rest - (means + pull) * damping
    return [pull, of_ratio[0] + rest], [[(1 + counts / sizes) * means * damping**2], [cross, in_size]]
