"""Generalised least squares for coefficients of which some are fixed, and some shared by the states."""

import numpy as np

from emkit.arrays import Array
from emkit.parameters import Constraint
from emkit.parameters.coefficients import Directions


def ties_of(constraint: Constraint, first: int = 0) -> Array:
    """A number from `first` for each entry, which shared ones have in common, or -1 if it is fixed."""
    numbers = first + np.arange(np.prod(constraint.shape)).reshape(constraint.shape)
    return np.where(constraint.free, np.where(constraint.distinct, numbers, numbers[:1]), -1)


def newton_step(directions: Directions, slope: Array, curvature: Array) -> Array:
    """The change that maximises a quadratic, which is given in standard coordinates as runs x blocks x entries."""
    shape = slope.shape
    if directions.joined:
        basis = directions.standard.reshape(*shape[1:], -1)
        slope = slope.reshape(len(slope), 1, -1) @ directions.standard[0]
        curvature = np.add.reduce(basis.mT @ curvature @ basis, axis=1, keepdims=True)
    elif not directions.all_free:
        slope = np.vecmat(slope, directions.standard)
        curvature = directions.standard.mT @ curvature @ directions.standard
    # A direction of which the rows say nothing takes no step.
    ridge = 1e-13 * np.trace(curvature, axis1=-2, axis2=-1)[..., None, None] + 1e-300
    steps = np.linalg.solve(curvature + ridge * np.eye(slope.shape[-1]), slope[..., None])
    return (directions.raw @ steps).reshape(shape)


def kronecker(a: Array, b: Array) -> Array:
    """Of the last two axes."""
    product = a[..., :, None, :, None] * b[..., None, :, None, :]
    return product.reshape(*product.shape[:-4], *[a.shape[-1] * b.shape[-1]] * 2)
