"""The matrices of a state-space model, and where its parameters lie in them.

    y[t]     = Z x[t] + d + B w[t] + N(0, diag(H))
    x[t + 1] = T x[t] + c + N(0, Q)                    x[1] ~ N(a1, P1)

Both equations are regressions on (x, 1, w), and are held as such.
"""

import math
from collections.abc import Mapping
from itertools import accumulate
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array, Params
from emkit.parameters import Space

_NOWHERE = np.empty(0, int)


class System(NamedTuple):
    """It also holds anything else that has a number for each entry, such as the score. There may be leading axes."""

    observation: Array
    """[Z, d, B]"""
    noise: Array
    """H"""
    dynamics: Array
    """[T, c, 0]"""
    disturbance: Array
    """Q"""
    first_mean: Array
    first_covariance: Array

    @property
    def n_states(self) -> int:
        return self.first_mean.shape[-1]

    @property
    def loadings(self) -> Array:
        return self.observation[..., : self.n_states]

    @property
    def offsets(self) -> Array:
        return self.observation[..., self.n_states]

    @property
    def coefficients(self) -> Array:
        return self.observation[..., self.n_states + 1 :]

    @property
    def transition(self) -> Array:
        return self.dynamics[..., : self.n_states]

    @property
    def drift(self) -> Array:
        return self.dynamics[..., self.n_states]

    @classmethod
    def zeros(cls, n_series: int, n_states: int, n_covariates: int) -> System:
        size = n_states + 1 + n_covariates
        square = n_states, n_states
        shapes = (n_series, size), (n_series,), (n_states, size), square, (n_states,), square
        return cls._make(np.zeros(shape) for shape in shapes)

    def flattened(self) -> Array:
        leading = self.noise.shape[:-1]
        return np.concatenate(
            [matrix.reshape(*leading, math.prod(matrix.shape[len(leading) :])) for matrix in self], axis=-1
        )


class Place(NamedTuple):
    """Of a parameter. One number may fill several entries, as the variance of all the harmonics of a season does."""

    matrix: str
    """An attribute of `System`."""
    at: EllipsisType | int | slice | Array | tuple[int | slice | Array, ...] = ...


class Layout:
    """The system is its `constants`, with the parameters in their `places`."""

    def __init__(self, constants: System, places: Mapping[str, Place], space: Space) -> None:
        self.space = space
        self._constants = constants.flattened()
        ends = accumulate(math.prod(matrix.shape) for matrix in constants)
        self._spans = [(slice(end - own.size, end), own.shape) for end, own in zip(ends, constants, strict=True)]
        positions = self.unflattened(np.arange(len(self._constants)))
        numbers = space.unflatten(np.arange(space.n_entries))
        targets = {name: getattr(positions, place.matrix)[place.at] for name, place in places.items()}
        sources = [np.broadcast_to(numbers[name], np.shape(own)) for name, own in targets.items()]
        self._targets = np.concatenate([_NOWHERE, *targets.values()], axis=None)
        self._sources = np.concatenate([_NOWHERE, *sources], axis=None)
        self._n_copies = np.bincount(self._sources)
        fixed = {
            name: np.full(c.shape, np.nan) if c.fixed is None else c.fixed for name, c in space.constraints.items()
        }
        self._is_free = np.isnan(flattened := space.flatten(fixed))
        self._fixed = np.where(self._is_free, 0, flattened)
        self.free = self.placed(self._is_free)
        """Which entries of the system are estimated."""
        self.held = self.system(space.unflatten(self._fixed))
        """The others, with zeros for those."""

    def unflattened(self, entries: Array) -> System:
        if entries.ndim == 1:  # Twice as quick, and it is in every pass.
            return System._make([entries[span].reshape(shape) for span, shape in self._spans])
        return System._make([entries[:, span].reshape(len(entries), *shape) for span, shape in self._spans])

    def system(self, params: Params) -> System:
        entries = self._constants.copy()
        entries[self._targets] = self.space.flatten(params)[self._sources]
        return self.unflattened(entries)

    def placed(self, changes: Array) -> System:
        """From something for each flattened parameter, along the last axis, with zeros for the constants."""
        entries = np.zeros((*changes.shape[:-1], len(self._constants)), changes.dtype)
        entries[..., self._targets] = changes[..., self._sources]
        return self.unflattened(entries)

    def gradient(self, of_system: System) -> Params:
        """The chain rule."""
        return self.space.unflatten(self._sums(of_system))

    def params(self, system: System) -> Params:
        """A parameter that fills several entries is their mean."""
        return self.space.unflatten(np.where(self._is_free, self._sums(system) / self._n_copies, self._fixed))

    def _sums(self, system: System) -> Array:
        return np.bincount(self._sources, np.concatenate(system, axis=None)[self._targets])
