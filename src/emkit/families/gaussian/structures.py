"""Covariance structures: each maps (counts, observed covariances, previous value) to the new value.

A covariance is volume x axes @ diag(shape) @ axes'. A code says, in that order (volume, shape, axes), what
is Equal in all components, what Varies, and what is the Identity (Celeux and Govaert, 1995).
So there is one rule for the variances along given axes, and three ways to get the axes.
"""

from dataclasses import dataclass

import numpy as np

from emkit.arrays import Array
from emkit.errors import InputError
from emkit.families.gaussian.decomposed import Decomposed, shared_axes
from emkit.families.gaussian.moments import diagonals, each
from emkit.kernels.gaussian.structures import fit_common_axes, fit_variances
from emkit.parameters import Constraint, Positive, PositiveDefinite, Shared

STRUCTURES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
_OTHER_NAMES = {"FULL": "VVV", "TIED": "EEE", "DIAG": "VVI", "SPHERICAL": "VII", "V": "VVV", "E": "EEE"}


def pooled(counts: Array, observed: Array) -> Array:
    """The weighted mean, for every component."""
    mean = np.empty_like(observed)
    mean[:] = np.add.reduce(each(counts / np.add.reduce(counts), observed) * observed)
    return mean


@dataclass(frozen=True)
class Structure:
    volume: str
    shape: str
    axes: str

    @classmethod
    def named(cls, name: object, setting: str = "covariance_type") -> Structure:
        code = _OTHER_NAMES.get(str(name).upper(), str(name).upper())
        if code not in STRUCTURES:
            raise InputError(
                f"{setting} must be 'full', 'tied', 'diag', 'spherical', 'factor', 'factor_tied', "
                "'ppca' or one of the codes "
                f"{', '.join(STRUCTURES)}, but is {name!r}."
            )
        return cls(*code)

    def simplified(self, k: int, d: int) -> Structure:
        """The plainest structure that allows the same covariances for k components of d columns."""
        if d == 1:
            return Structure(self.volume if k > 1 else "V", "I", "I")
        if k == 1:
            return Structure(*self.code.replace("E", "V"))
        return self

    @property
    def code(self) -> str:
        return self.volume + self.shape + self.axes

    @property
    def correlated(self) -> bool:
        return self.axes != "I"

    def constraint(self, k: int, d: int, floor: Array | float = 0.0) -> Constraint:
        own = k if self.volume == "V" else 1
        if self.shape == "I":
            return Shared(Positive((own, 1), floor=np.max(floor)), (k, d))
        if self.code in ("EEI", "VVI"):
            return Shared(Positive((own, d), floor=floor), (k, d))
        if self.code in ("EEE", "VVV"):
            return Shared(PositiveDefinite((own, d, d), floor=floor), (k, d, d))
        return Decomposed(self.code, k, d, floor)

    def maximize(self, counts: Array, observed: Array, previous: Array) -> Array:
        if self.volume == self.shape == self.axes:
            return observed if self.volume == "V" else pooled(counts, observed)
        if self.axes == "I":
            return self._variances(counts, observed, previous)
        if self.code == "EVV":  # Without eigenvectors, which lose digits when the columns' units differ.
            volumes = np.exp(np.linalg.slogdet(observed)[1] / observed.shape[1])
            return observed * each(counts @ volumes / counts.sum() / volumes, observed)
        axes, variances = (self._own_axes if self.axes == "V" else self._common_axes)(counts, observed, previous)
        root = axes * np.sqrt(variances)[:, None, :]
        return root @ root.mT

    def _variances(self, counts: Array, observed: Array, previous: Array) -> Array:
        if self.shape == "I":
            observed = observed.mean(axis=1, keepdims=True).repeat(observed.shape[1], axis=1)
        if self.shape in ("I", self.volume):
            return observed if self.volume == "V" else pooled(counts, observed)
        fitted = self._starting_variances(previous)
        fit_variances(counts, np.ascontiguousarray(observed), self.volume == "E", self.shape == "E", fitted)
        return fitted

    @staticmethod
    def _starting_variances(previous: Array) -> Array:
        """The previous volumes with one shape, exactly: `previous` may have been extrapolated off the structure."""
        return previous.sum(axis=1, keepdims=True) * (previous[0] / previous[0].sum())

    def _own_axes(self, counts: Array, observed: Array, previous: Array) -> tuple[Array, Array]:
        variances, axes = np.linalg.eigh(observed)
        variances = np.maximum(variances, 1e-16 * variances[:, -1:])
        return axes, self._variances(counts, variances, diagonals(previous))

    def _common_axes(self, counts: Array, observed: Array, previous: Array) -> tuple[Array, Array]:
        axes = shared_axes(observed * each(counts, observed) if (previous[0] == previous[1]).all() else previous)
        variances = self._starting_variances(np.abs(diagonals(axes.T @ previous @ axes)) + 1e-300)
        equal = self.volume == "E", self.shape == "E"
        fit_common_axes(counts, axes.T @ observed @ axes, *equal, variances, axes, np.empty_like(variances))
        return axes, variances
