"""Profile-likelihood intervals, for a parameter or any function of the parameters.

Whatever maximises the likelihood less a penalty on the function's distance from a target lies on the
profile. So no constraint has to be solved: we move the target until the likelihood has dropped enough.
"""

import math
from collections.abc import Callable

import numpy as np
lazy from scipy.optimize import brentq

from emkit.arrays import Array
from emkit.engine.differences import Function
from emkit.engine.numerical.bfgs import bfgs
from emkit.inference.local_likelihood import LocalLikelihood

_STIFFNESS = 30.0
_FARTHEST = 1e4  # Standard errors.


def profile_limits(
    likelihood: LocalLikelihood,
    root: Array,
    function: Function,
    gradient: Callable[[Array], Array],
    quantile: float,
    afresh: bool = False,
) -> tuple[float, float]:
    """`root` spans the coordinates in standard errors; `quantile` is the normal one, such as 1.96.

    Each climb starts where the last ended, unless `afresh`: one that has ended on a boundary could not leave it.
    """
    centre = function(likelihood.zero)
    along = root.T @ gradient(likelihood.zero)
    error = math.sqrt(along @ along)
    inverse = np.eye(len(along)) - _STIFFNESS / (1 + _STIFFNESS) * np.outer(along, along) / error**2

    def limit(sign: int) -> float:
        solved = {0.0: (np.zeros(len(along)), 0.0)}

        def shortfall(distance: float) -> float:
            def miss(u: Array) -> float:
                return (function(root @ u) - centre) / error - sign * distance

            def penalised(u: Array) -> float:
                height = likelihood.height(root @ u)
                return height - _STIFFNESS * miss(u) ** 2 / 2 if math.isfinite(height) else height

            def slope(u: Array) -> Array:
                return root.T @ (likelihood.score(root @ u) - _STIFFNESS * miss(u) * gradient(root @ u) / error)

            if distance not in solved:
                start = solved[0.0 if afresh else max(known for known in solved if known < distance)][0]
                u, _ = bfgs(penalised, slope, start, inverse, tol=1e-10)
                solved[distance] = (u, math.sqrt(2 * max(likelihood.state.objective - likelihood.height(root @ u), 0)))
            return quantile - solved[distance][1]

        def value(distance: float) -> float:
            shortfall(distance)
            return function(root @ solved[distance][0])

        near = 0.0
        far = quantile / 2
        while shortfall(far) > 0:
            if abs(value(far) - value(near)) < 1e-6 * error:  # The function has met its own boundary.
                return value(far)
            if far > _FARTHEST:
                return sign * math.inf
            near = far
            far = far + max(far / 2, quantile * 0.6)
        return value(brentq(shortfall, near, far, xtol=1e-6))

    return limit(-1), limit(1)
