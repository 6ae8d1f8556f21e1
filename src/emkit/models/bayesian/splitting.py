"""Finding a component that hides two, when the search's sample was too small to tell them apart.

Two Gaussians that overlap show as skewness or kurtosis along some direction. By Edgeworth's expansion, modelling them
gains about skewness² / 12 + kurtosis² / 48 in each row's log-likelihood.
"""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array


class Split(NamedTuple):
    gain: float
    """For each row of the component."""
    leaving: Array
    """Which of its rows start the new one."""


def best_split(points: Array, weights: Array) -> Split | None:
    """None if the rows of a component depart from a Gaussian by no more than chance."""
    shares = weights / weights.sum()
    deviations = points - shares @ points
    variances, axes = np.linalg.eigh(deviations.T * shares @ deviations)
    spread = variances > 1e-12 * variances[-1]
    if not spread.any():
        return None
    whitened = deviations @ (axes[:, spread] / np.sqrt(variances[spread]))
    emphasis = shares * np.einsum("ij,ij->i", whitened, whitened)
    most_skewed = emphasis @ whitened
    by_kurtosis = np.linalg.eigh(whitened.T * emphasis @ whitened)[1]
    directions = np.array([most_skewed / (np.linalg.norm(most_skewed) or 1), by_kurtosis[:, 0], by_kurtosis[:, -1]])
    along = directions @ whitened.T
    squares = along * along
    skewness = (squares * along) @ shares
    kurtosis = (squares * squares - 3 * squares) @ shares
    gains = skewness**2 / 12 + kurtosis**2 / 48
    best = gains.argmax()
    if gains[best] < (10 + 2 * spread.sum()) * (shares @ shares):
        return None
    if kurtosis[best] > 4 * abs(skewness[best]):  # Long tails on both sides.
        return Split(gains[best], squares[best] > 2)
    return Split(gains[best], along[best] * np.copysign(1, skewness[best]) > (kurtosis[best] > 0))
