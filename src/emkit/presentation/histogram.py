"""The bins of a histogram, and the outline of a Gaussian: numbers that the plots and the explorer both draw."""

import math

import numpy as np

from emkit.arrays import Array


def bin_edges(low: float, high: float, n: float, step: float) -> Array:
    """For values that are rounded to `step`, every bin spans equally many of them."""
    width = (high - low) / np.clip(round(2 * n**0.45), 8, 70)
    if step > width / 20:
        width = step * max(round(width / step), 1)
        low = low - step / 2
    return low + width * np.arange(math.floor((high - low) / width * (1 + 1e-9)) + 2)


def outline(mean: Array, covariance: Array, share: float = 0.95) -> Array:
    """Points around the ellipse that holds this share of a Gaussian in two columns."""
    angles = np.linspace(0, 2 * np.pi, 97)
    deviations = np.sqrt(covariance.diagonal())
    lag = np.arccos(np.clip(covariance[0, 1] / deviations.prod(), -1, 1))
    return mean + math.sqrt(-2 * math.log1p(-share)) * deviations * np.cos(np.c_[angles, angles + lag])
