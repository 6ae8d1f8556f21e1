"""The covariance structures that have no closed form, by alternating steps that each raise the likelihood.

The arrays of the kernels have an axis of runs in front of the components.
"""

import math

from emkit.arrays import Array
from emkit.kernels.compiler import flag, kernel, part, reads, writes

_SETTLED = 1e-13
_FEWEST_ROUNDS = 2.0
_MOST_ROUNDS = 200
_TURNING_WORK = 2e4


@part
def _geometric_mean(values: Array, c: int) -> float:
    log_sum = 0.0
    for a in range(values.shape[1]):
        log_sum += math.log(values[c, a])
    return math.exp(log_sum / values.shape[1])


@part
def _improve_variances(counts: Array, observed: Array, equal_volume: bool, equal_shape: bool, fitted: Array) -> float:
    """One round on the variances along given axes. Return the largest relative change."""
    k, d = observed.shape
    change = 0.0
    if equal_shape:  # Each variance is a component's volume times an axis's shape: solve for each in turn.
        for a in range(d):
            excess = count = 0.0
            for c in range(k):
                excess += counts[c] * observed[c, a] / fitted[c, a]
                count += counts[c]
            change = max(change, abs(excess / count - 1))
            for c in range(k):
                fitted[c, a] *= excess / count
        for c in range(k):
            excess = 0.0
            for a in range(d):
                excess += observed[c, a] / fitted[c, a] / d
            change = max(change, abs(excess - 1))
            for a in range(d):
                fitted[c, a] *= excess
        return change
    volume = count = 0.0
    for c in range(k):
        volume += counts[c] * _geometric_mean(observed, c)
        count += counts[c]
    for c in range(k):
        stretch = volume / count / _geometric_mean(observed, c) if equal_volume else 1.0
        for a in range(d):
            fitted[c, a] = observed[c, a] * stretch
    return change


@kernel(reads(2), reads(3), flag, flag, writes(3))
def fit_variances(counts: Array, observed: Array, equal_volume: bool, equal_shape: bool, fitted: Array) -> None:
    """Improve `fitted` until it settles. If the shape is equal, the volumes are not, and it starts so."""
    for run in range(len(counts)):
        for _ in range(_MOST_ROUNDS):
            if not _improve_variances(counts[run], observed[run], equal_volume, equal_shape, fitted[run]) >= _SETTLED:
                break


@part
def _turn_pair(counts: Array, turned: Array, fitted: Array, axes: Array, a: int, b: int) -> float:
    """Turn axes a and b in their plane to the best angle for the fitted variances. Return the gain per row."""
    along = across = count = 0.0
    for c in range(len(counts)):
        contrast = counts[c] * (1 / fitted[c, b] - 1 / fitted[c, a])
        along += contrast * (turned[c, a, a] - turned[c, b, b]) / 2
        across += contrast * turned[c, a, b]
        count += counts[c]
    angle = math.atan2(across, along) / 2
    cos = math.cos(angle)
    sin = math.sin(angle)
    for j in range(len(axes)):
        first = axes[j, a]
        axes[j, a] = cos * first + sin * axes[j, b]
        axes[j, b] = cos * axes[j, b] - sin * first
    for c in range(len(counts)):
        for j in range(len(axes)):
            first = turned[c, j, a]
            second = turned[c, j, b]
            turned[c, j, a] = cos * first + sin * second
            turned[c, j, b] = cos * second - sin * first
        for j in range(len(axes)):
            first = turned[c, a, j]
            second = turned[c, b, j]
            turned[c, a, j] = cos * first + sin * second
            turned[c, b, j] = cos * second - sin * first
    return abs(across * angle) / count


@part
def _turn_pairs(counts: Array, turned: Array, fitted: Array, axes: Array) -> float:
    gain = 0.0
    for a in range(len(axes)):
        for b in range(a):
            gain += _turn_pair(counts, turned, fitted, axes, a, b)
    return gain


@kernel(reads(2), writes(4), reads(3), writes(3))
def turn_common_axes(counts: Array, turned: Array, fitted: Array, axes: Array) -> None:
    """One sweep over the pairs of `axes`, for given variances. The arguments are as in `fit_common_axes`."""
    for run in range(len(counts)):
        _turn_pairs(counts[run], turned[run], fitted[run], axes[run])


@kernel(reads(2), writes(4), flag, flag, writes(3), writes(3), writes(2))
def fit_common_axes(
    counts: Array, turned: Array, equal_volume: bool, equal_shape: bool, fitted: Array, axes: Array, observed: Array
) -> None:
    """Improve the `axes` that all components share, and the `fitted` variances along them.

    `turned` holds the observed covariances as seen along the axes, and is turned with them.
    """
    n_runs, k, d = fitted.shape
    for run in range(n_runs):
        # In many columns a round costs more than a pass over the rows. The next M-step goes on from here.
        affordable = max(_TURNING_WORK / (k * d**3), counts[run].sum() / (100 * d), _FEWEST_ROUNDS)
        for _ in range(int(min(affordable, _MOST_ROUNDS))):
            for c in range(k):
                for a in range(d):
                    observed[c, a] = max(turned[run, c, a, a], 1e-300)
            change = _improve_variances(counts[run], observed, equal_volume, equal_shape, fitted[run])
            if _turn_pairs(counts[run], turned[run], fitted[run], axes[run]) + change**2 < 1e-20:
                break
