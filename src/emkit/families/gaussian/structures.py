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


@dataclass(frozen=True)
class Structure:
    volume: str
    shape: str
    axes: str
    n_runs: int = 1
    """The components may be those of one run after another. Nothing is then shared between the runs."""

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

    def by_run(self, values: Array) -> Array:
        """From components x anything to runs x components x anything."""
        return values.reshape(self.n_runs, -1, *values.shape[1:])

    def for_each(self, of_runs: Array, counts: Array) -> Array:
        """From a value for each run to one for each component."""
        return of_runs.repeat(len(counts) // self.n_runs, axis=0)

    def mean(self, counts: Array, values: Array) -> Array:
        """For each run, the weighted mean over its components."""
        shares = self.by_run(counts)
        shares = shares / np.add.reduce(shares, axis=1, keepdims=True)
        return np.vecmat(shares, values.reshape(*shares.shape, -1)).reshape(-1, *values.shape[1:])

    def pooled(self, counts: Array, values: Array) -> Array:
        """That mean, for every component."""
        return self.for_each(self.mean(counts, values), counts)

    def maximize(self, counts: Array, observed: Array, previous: Array) -> Array:
        if self.volume == self.shape == self.axes:
            return observed if self.volume == "V" else self.pooled(counts, observed)
        if self.axes == "I":
            return self._variances(counts, observed, previous)
        if self.code == "EVV":  # Without eigenvectors, which lose digits when the columns' units differ.
            volumes = np.exp(np.linalg.slogdet(observed)[1] / observed.shape[1])
            return observed * each(self.pooled(counts, volumes) / volumes, observed)
        axes, variances = (self._own_axes if self.axes == "V" else self._common_axes)(counts, observed, previous)
        root = axes * np.sqrt(variances)[:, None, :]
        return root @ root.mT

    def _variances(self, counts: Array, observed: Array, previous: Array) -> Array:
        if self.shape == "I":
            d = observed.shape[1]
            observed = (np.add.reduce(observed, axis=1, keepdims=True) / d).repeat(d, axis=1)
        if self.shape in ("I", self.volume):
            return observed if self.volume == "V" else self.pooled(counts, observed)
        fitted = self._starting_variances(previous)
        observed = self.by_run(np.ascontiguousarray(observed))
        fit_variances(self.by_run(counts), observed, self.volume == "E", self.shape == "E", self.by_run(fitted))
        return fitted

    def _starting_variances(self, previous: Array) -> Array:
        """The previous volumes with one shape, exactly: `previous` may have been extrapolated off the structure."""
        own = self.by_run(np.ascontiguousarray(previous))
        volumes = np.add.reduce(own, axis=2, keepdims=True)
        return (volumes * (own[:, :1] / volumes[:, :1])).reshape(previous.shape)

    def _own_axes(self, counts: Array, observed: Array, previous: Array) -> tuple[Array, Array]:
        variances, axes = np.linalg.eigh(observed)
        variances = np.maximum(variances, 1e-16 * variances[:, -1:])
        return axes, self._variances(counts, variances, diagonals(previous))

    def starting_axes(self, counts: Array, observed: Array, previous: Array) -> Array:
        """For each run, those that its components shared. Where they were all alike, the observed ones."""
        own = self.by_run(previous)
        alike = (own[:, :1] == own[:, 1:2]).all(axis=(1, 2, 3), keepdims=True)
        return shared_axes(np.where(alike, self.by_run(observed * each(counts, observed)), own))

    def _common_axes(self, counts: Array, observed: Array, previous: Array) -> tuple[Array, Array]:
        axes = self.starting_axes(counts, observed, previous)
        first = self.for_each(axes, counts)
        variances = self._starting_variances(np.abs(diagonals(first.mT @ previous @ first)) + 1e-300)
        turned = self.by_run(first.mT @ observed @ first)
        equal = self.volume == "E", self.shape == "E"
        fitted = self.by_run(variances)
        fit_common_axes(self.by_run(counts), turned, *equal, fitted, axes, np.empty(fitted.shape[1:]))
        return self.for_each(axes, counts), variances
