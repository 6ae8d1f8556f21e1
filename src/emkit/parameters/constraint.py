"""What every constraint provides."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from emkit.arrays import Array

EDGE = 1e-6
"""A probability this near to 0 or 1 is on the boundary."""

Metric = dict[str, Callable[[Array], Array]]
"""By parameter, a linear map that frees a change in it of its units."""


@dataclass(frozen=True)
class Chart:
    """Unconstrained coordinates z around one value of a parameter, which is at z = 0.

    They are centred and scaled there, so that a step of 1 is large and none leaves the constraint.
    Fixed entries, and probabilities on the boundary, have no coordinate.
    """

    entries: Array
    """The flat index of the entry that each coordinate stands for, or -1 if there is no such entry."""
    value: Callable[[Array], Array]
    """The parameter at z."""
    pullback: Callable[[Array, Array], Array]
    """The chain rule: from z and a gradient in the parameter's entries to the gradient in z."""
    logarithmic: Array
    """Whether each coordinate reaches a boundary as it goes to infinity."""
    rounded: Callable[[Array], Array] = lambda z: z
    """The step that is really taken, where a large offset leaves few digits for it."""


class Constraint(ABC):
    """The set in which a parameter lies. Without a `shape`, it takes that of the starting value."""

    requirement = "be finite"
    axes: tuple[int, ...] = ()
    """Those along which all entries are one shared value."""
    ceiling = np.inf
    """A value that stands for infinity."""

    def __init__(self, shape: int | tuple[int, ...] | None = None) -> None:
        self._shape = None if shape is None else tuple(int(length) for length in np.atleast_1d(shape))
        self.fixed: Array | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._shape or ''})"

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape or ()

    @property
    def free(self) -> Array:
        """Which entries are not fixed."""
        return np.ones(self.shape, bool) if self.fixed is None else np.isnan(self.fixed)

    @property
    def size(self) -> int:
        """The number of free parameters."""
        return int(self.free.sum())

    @property
    def distinct(self) -> Array:
        """The entries to show: all but those that repeat another."""
        return np.ones(self.shape, bool)

    @property
    def signed(self) -> Array:
        """The entries that may have either sign, so that it makes sense to test them against zero."""
        return np.zeros(self.shape, bool)

    def shaped(self, shape: tuple[int, ...]) -> Self:
        shaped = copy.copy(self)
        shaped._shape = shape
        return shaped

    def shaped_like(self, value: Array) -> Self:
        return self.shaped(np.shape(value) if self._shape is None else self._shape)

    def holding(self, fixed: Array) -> Self:
        """A copy in which the entries of `fixed` that are not NaN are held. Raises ValueError if none can be."""
        held = copy.copy(self)
        held.fixed = fixed if self.fixed is None else np.where(self.free, fixed, self.fixed)
        return held

    def impose(self, value: Array) -> Array:
        """`value` with the fixed entries put in. This makes a start; it is no way to maximise."""
        return value if self.fixed is None else np.where(self.free, value, self.fixed)

    def inside(self, value: Array) -> bool:
        """Whether the inequalities hold: all that can break along a line through two valid values."""
        return True

    def contains(self, value: Array) -> bool:
        return bool(np.isfinite(value).all()) and self.inside(value)

    def on_edge(self, value: Array) -> Array:
        """Which entries lie on the boundary by their value alone."""
        return np.zeros(self.shape, bool)

    def inward(self, value: Array) -> Array:
        """For an entry on the boundary, the sign of a move off it."""
        return np.where(value < 0.5, 1.0, -1.0)

    @abstractmethod
    def scale(self, value: Array) -> Array:
        """What counts as a large change in each entry."""

    @abstractmethod
    def chart(self, value: Array) -> Chart: ...

    def interval(self, value: Array, margin: Array) -> tuple[Array, Array]:
        """value ± margin, taken on the scale on which each entry is unconstrained."""
        return value - margin, value + margin
