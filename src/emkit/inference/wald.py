"""Wald tests."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtrc, fdtrc

from emkit.arrays import Array
from emkit.errors import InferenceError

_DEPENDENT = 1e-9  # An eigenvalue of the restrictions' correlations.


class WaldTest(NamedTuple):
    statistic: float
    dof: int
    """The number of independent restrictions."""
    p_value: float


def wald_test(differences: Array, root: Array, design_dof: int | None = None) -> WaldTest:
    """That the `differences` are zero, given that their covariance is `root @ root.T`.

    Under a survey design the variance is itself estimated from few clusters, and the law is Hotelling's.
    """
    errors = np.linalg.norm(root, axis=1)
    if not (np.isfinite(errors).all() and np.isfinite(differences).all()):
        raise InferenceError("The function to be tested is not finite at the estimate, or just beside it.")
    is_known = errors <= 1e-11 * np.abs(differences)
    if is_known.all() or (np.abs(differences[is_known]) > 1e-6).any():
        raise InferenceError("Some of what is to be tested has no standard error: it is fixed, or on the boundary.")
    standard = root[~is_known] / errors[~is_known, None]
    values, axes = np.linalg.eigh(standard @ standard.T)
    along = axes.T @ (differences[~is_known] / errors[~is_known])
    kept = values > _DEPENDENT
    statistic = float(np.sum(along[kept] ** 2 / values[kept]))
    dof = int(kept.sum())
    if design_dof is not None and (dof > design_dof or dof == design_dof < len(kept)):
        raise InferenceError(f"The design has {design_dof} degrees of freedom, too few for {len(kept)} restrictions.")
    if np.abs(along[~kept]).max(initial=0) > 0.1 + 1e-3 * math.sqrt(statistic):
        raise InferenceError("The restrictions contradict each other: one follows from the rest, with another value.")
    if design_dof is None:
        return WaldTest(statistic, dof, float(chdtrc(dof, statistic)))
    left = design_dof - dof + 1
    return WaldTest(statistic, dof, float(fdtrc(dof, left, statistic * left / (design_dof * dof))))
