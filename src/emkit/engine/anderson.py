"""Anderson's acceleration: the last few EM steps give a linear model of the EM map, and we jump to its fixed point.

The arrays may have a leading axis of runs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array

MEMORY = 9
STALE_AFTER = 0.4
"""The distance over which the metric and the linear model are trusted."""
FIRST_REACH = 16.0
"""The longest first jump, in plain steps."""


class Jump(NamedTuple):
    change: Array
    """From the end of the next plain step."""
    wanted: Array
    """The distance to the fixed point, in plain steps. If it is not positive and finite, there is no jump."""
    allowed: Array
    """The part of it that the trust region allows."""


def jump(
    ends: Array, changes: Array, metric: Callable[[Array], Array], reach: Array | float, overshoots: bool = False
) -> Jump:
    """From where the recent steps end and their measured changes, steps x entries. The last is the next plain step."""
    ahead = changes[..., -1, :]
    differences = changes[..., :-1, :] - ahead[..., None, :]
    gram = differences @ differences.mT
    diagonal = np.einsum("...ii->...i", gram)
    diagonal *= 1 + 1e-10
    diagonal += 1e-300
    shares = np.linalg.solve(gram, differences @ ahead[..., None])
    change = (shares.mT @ (ends[..., -1:, :] - ends[..., :-1, :]))[..., 0, :]
    measured = metric(change)
    squared_step = np.vecdot(ahead, ahead)
    wanted = np.sqrt(np.vecdot(measured, measured) / squared_step)
    allowed = np.minimum(wanted, reach)
    # A fixed point that is clearly behind us is a saddle that EM is leaving: go as far the other way.
    is_behind = np.vecdot(measured, ahead) < -0.3 * wanted * squared_step
    if overshoots:  # Then one within the step itself is a maximum that it has passed.
        is_behind &= wanted > 1
    sign = 1 - 2.0 * is_behind
    return Jump(change * (sign * allowed / (wanted + 1e-300))[..., None], wanted, allowed)


def next_reach(reach: float, wanted: float, allowed: float, kept: bool) -> float:
    """The trust region after a jump."""
    if not kept:
        return max(4.0, allowed / 4)
    return 4 * reach if allowed < wanted else reach
