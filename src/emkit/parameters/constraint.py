"""What every constraint provides."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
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
    pushforward: Callable[[Array], Array] = field(kw_only=True)
    """The derivative of `value` at z = 0 along each row of a matrix, stacked."""
    second_order: Callable[[Array], Array] | None = field(default=None, kw_only=True)
    """The derivative of `pullback` in z at z = 0, for a gradient that is held. None if `value` is linear."""


def scattered(values: Array, entries: Array, shape: tuple[int, ...]) -> Array:
    """For each row of `values`, an array of this shape that has them at these flat `entries`, and zeros elsewhere."""
    result = np.zeros((len(values), math.prod(shape)))
    result[:, entries] = values
    return result.reshape(len(values), *shape)


class Constraint(ABC):
    """The set in which a parameter lies. Without a `shape`, it takes that of the starting value."""

    requirement = "be finite"
    axes: tuple[int, ...] = ()
    """Those along which all entries are one shared value."""
    ceiling = np.inf
    """A value that stands for infinity."""
    limits = (-np.inf, np.inf)
    """Between which every entry lies."""
    floor: Array | float = 0.0
    """The least value of a positive parameter. For a covariance matrix, the diagonal of the least one."""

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
        """Give the constraint another shape.

        Parameters
        ----------
        shape : tuple of int
            The new shape.

        Returns
        -------
        Constraint
            A copy.
        """
        shaped = copy.copy(self)
        shaped._shape = shape
        return shaped

    def shaped_like(self, value: Array) -> Self:
        """Take the shape of a value, unless one was declared.

        Parameters
        ----------
        value : ndarray
            A value of the parameter.

        Returns
        -------
        Constraint
            A copy.
        """
        return self.shaped(np.shape(value) if self._shape is None else self._shape)

    def holding(self, fixed: Array) -> Self:
        """Hold some entries at given values.

        Parameters
        ----------
        fixed : ndarray
            The values to hold, with NaN for each entry that stays free.

        Returns
        -------
        Constraint
            A copy in which they are fixed. ValueError is raised if they break the constraint.
        """
        held = copy.copy(self)
        held.fixed = fixed if self.fixed is None else np.where(self.free, fixed, self.fixed)
        return held

    def impose(self, value: Array) -> Array:
        """Put the fixed entries into a value. This makes a start; it is no way to maximise.

        Parameters
        ----------
        value : ndarray
            A value of the parameter.

        Returns
        -------
        ndarray
            A value with those entries.
        """
        return value if self.fixed is None else np.where(self.free, value, self.fixed)

    def inside(self, value: Array) -> bool:
        """Test the inequalities: all that can break along a line through two valid values.

        Parameters
        ----------
        value : ndarray
            A value of the parameter.

        Returns
        -------
        bool
            Whether they hold.
        """
        return True

    def contains(self, value: Array) -> bool:
        """Test the whole constraint.

        Parameters
        ----------
        value : ndarray
            A value of the parameter.

        Returns
        -------
        bool
            Whether the value is finite and satisfies it.
        """
        return bool(np.isfinite(value).all()) and self.inside(value)

    def on_edge(self, value: Array) -> Array:
        """Find the entries that lie on the boundary by their value alone.

        Parameters
        ----------
        value : ndarray
            A value of the parameter.

        Returns
        -------
        ndarray of bool
            True for each of them.
        """
        return np.zeros(self.shape, bool)

    def under_floor(self, value: Array) -> bool:
        """Whether a free entry is less than an M-step would make it. The model can still be evaluated there."""
        return False

    def inward(self, value: Array) -> Array:
        """Say which way leads off the boundary.

        Parameters
        ----------
        value : ndarray
            A value of the parameter.

        Returns
        -------
        ndarray
            For each entry on the boundary, the sign of a move off it, or 0 if it cannot move alone.
        """
        return np.where(value < 0.5, 1.0, -1.0)

    @abstractmethod
    def scale(self, value: Array) -> Array:
        """Say what counts as a large change.

        Parameters
        ----------
        value : ndarray
            A value of the parameter.

        Returns
        -------
        ndarray
            A positive number for each entry.
        """

    @abstractmethod
    def chart(self, value: Array) -> Chart:
        """Give the free entries unconstrained coordinates.

        Parameters
        ----------
        value : ndarray
            A value of the parameter.

        Returns
        -------
        Chart
            Coordinates that are zero at `value`, with their chain rule.
        """

    def interval(self, value: Array, margin: Array) -> tuple[Array, Array]:
        """Take value ± margin on the scale on which each entry is unconstrained.

        Parameters
        ----------
        value : ndarray
            A value of the parameter.
        margin : ndarray
            A multiple of each entry's standard error.

        Returns
        -------
        lower, upper
            ndarray: The ends.
        """
        return value - margin, value + margin
