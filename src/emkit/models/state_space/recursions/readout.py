"""Linear functions of the states, such as a series' signal or a seasonal effect, with their uncertainty."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array

_ROUNDING = 1e-8  # Of a direction that the data leave open, beside its largest entry.


class Moments(NamedTuple):
    """For each row. What the data do not determine has a mean of NaN and an infinite variance."""

    means: Array
    variances: Array
    """Or the covariance matrices, for a joint readout."""


def depend_on(directions: Array, functions: Array, rounding: float = _ROUNDING) -> Array:
    """Directions x linear functions: whether one changes along the other by more than rounding."""
    sizes = np.abs(directions).max(axis=-1)[..., :, None] * np.abs(functions).max(axis=-1)[..., None, :]
    return np.abs(directions @ functions.mT) > rounding * sizes


class Readout(NamedTuple):
    matrix: Array
    """Functions x states."""
    joint: bool = False

    def moments(
        self,
        means: Array,
        covariances: Array,
        slots: Array,
        deviations: Iterable[Array],
        undetermined: Iterable[Array],
        rounding: float = _ROUNDING,
    ) -> Moments:
        """From the states' means and their covariances by slot.

        Diffuse first states add independent `deviations`, and may leave some directions `undetermined`. Like the
        means, each of those is rows x states.
        """
        W = self.matrix
        half = W @ covariances
        variances = (half @ W.T if self.joint else np.vecdot(half, W))[slots]
        for deviation in deviations:
            own = deviation @ W.T
            variances += own[:, :, None] * own[:, None, :] if self.joint else own**2
        is_open = np.zeros((len(means), len(W)), bool)
        for direction in undetermined:
            is_open |= depend_on(direction, W, rounding)
        if self.joint:
            variances = (variances + variances.mT) / 2
            variances[is_open[:, :, None] | is_open[:, None, :]] = np.nan
        diagonal = np.einsum("tii->ti", variances) if self.joint else variances
        diagonal[:] = np.where(is_open, np.inf, diagonal.clip(0))
        return Moments(np.where(is_open, np.nan, means @ W.T), variances)
