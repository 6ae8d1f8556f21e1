"""Direct maximisation, for where no M-step is to be had.

SciPy's line searches stop once gains drown in rounding, with half the digits still wrong, and fail on
points outside the constraints. This one goes on by the gradient, and takes minus infinity as a no.
"""

from collections.abc import Callable

from emkit.arrays import Array
from emkit.engine.differences import Function


def bfgs(
    function: Function, gradient: Callable[[Array], Array], z: Array, inverse: Array, tol: float
) -> tuple[Array, float]:
    """BFGS from z, given a guess at minus the inverse Hessian, until a step would gain under `tol`."""
    height = function(z)
    slope = gradient(z)
    n_flat = 0
    for _ in range(100 + 10 * len(z)):
        step = inverse @ slope
        rounding = 1e-14 * (abs(height) + 1)
        if not slope @ step > tol or n_flat == 3:
            break
        for _ in range(40):
            if (reached := function(z + step)) >= height + 1e-4 * (slope @ step) - rounding:
                break
            step = step / 3
        else:
            break
        new_slope = gradient(z + step)
        fall = slope - new_slope
        if (bend := fall @ step) > 0:
            expected = inverse @ fall
            half = step[:, None] * (((1 + expected @ fall / bend) / 2 * step - expected) / bend)
            inverse = inverse + half + half.T
        else:
            inverse = 2 * inverse
        n_flat = n_flat + 1 if reached - height <= rounding else 0
        z = z + step
        height = reached
        slope = new_slope
    return z, height
