"""Constraints that apply to each entry on its own."""

from abc import abstractmethod
from dataclasses import replace
from typing import Self

import numpy as np

from emkit.arrays import Array
from emkit.parameters.constraint import EDGE, Chart, Constraint, scattered
from emkit.parameters.floors import AT_FLOOR


class Elementwise(Constraint):
    logarithmic = True

    @abstractmethod
    def moved(self, value: Array, z: Array) -> Array:
        """Take a step on the unconstrained scale.

        Parameters
        ----------
        value : ndarray
            A value of the parameter.
        z : ndarray
            The step in each entry.

        Returns
        -------
        ndarray
            The entries after it.
        """

    @abstractmethod
    def slope(self, value: Array, moved: Array) -> Array:
        """Differentiate `moved` in z.

        Parameters
        ----------
        value : ndarray
            A value of the parameter.
        moved : ndarray
            The entries after the step.

        Returns
        -------
        ndarray
            The derivative of each entry.
        """

    def bending(self, value: Array) -> Array | float:
        """Compare the second derivative of `moved` at z = 0 with the first.

        Parameters
        ----------
        value : ndarray
            A value of the parameter.

        Returns
        -------
        ndarray or float
            Their ratio.
        """
        return float(self.logarithmic)

    def holding(self, fixed: Array) -> Self:
        if not self.inside(fixed[~np.isnan(fixed)]):
            raise ValueError(f"must {self.requirement}")
        return super().holding(fixed)

    def chart(self, value: Array) -> Chart:
        entries = np.flatnonzero(self.free & ~self.on_edge(value))
        origin = np.ravel(value)[entries]

        def at(z: Array) -> Array:
            result = np.array(value, float)
            result.flat[entries] = self.moved(origin, z)
            return result

        def pullback(z: Array, gradient: Array) -> Array:
            return np.ravel(gradient)[entries] * self.slope(origin, self.moved(origin, z))

        def pushforward(steps: Array) -> Array:
            return scattered(steps * self.slope(origin, origin), entries, np.shape(value))

        def second_order(gradient: Array) -> Array:
            return np.diag(np.ravel(gradient)[entries] * self.slope(origin, origin) * self.bending(origin))

        logarithmic = np.full(len(entries), self.logarithmic)
        return Chart(entries, at, pullback, logarithmic, pushforward=pushforward, second_order=second_order)

    def interval(self, value: Array, margin: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            z = margin / self.slope(value, value)
            return self.moved(value, -z), self.moved(value, z)


class Real(Elementwise):
    """Any finite numbers.

    Parameters
    ----------
    shape : int or tuple of int, optional
        The parameter's shape. By default it is that of the starting value.
    """

    logarithmic = False

    @property
    def signed(self) -> Array:
        return np.ones(self.shape, bool)

    def scale(self, value: Array) -> Array:
        # An entry near zero says nothing of its units, so its neighbours lend theirs.
        size = np.abs(value)
        return np.maximum(size, 1e-3 * (size.max(initial=0) or 1e3))

    def moved(self, value: Array, z: Array) -> Array:
        return value + z * self.scale(value)

    def slope(self, value: Array, moved: Array) -> Array:
        return self.scale(value)

    def chart(self, value: Array) -> Chart:
        chart = super().chart(value)
        origin = np.ravel(value)[chart.entries]
        return replace(chart, rounded=lambda z: (self.moved(origin, z) - origin) / self.scale(origin))


class Positive(Elementwise):
    """Numbers above zero, such as variances and rates. Zero itself is the boundary.

    Parameters
    ----------
    shape : int or tuple of int, optional
        The parameter's shape. By default it is that of the starting value.
    floor : float or ndarray
        A value that stands for zero.
    ceiling : float
        A value that stands for infinity, where that is a model too.
    """

    requirement = "be positive"
    limits = (0.0, np.inf)

    def __init__(
        self, shape: int | tuple[int, ...] | None = None, *, floor: Array | float = 0.0, ceiling: float = np.inf
    ) -> None:
        super().__init__(shape)
        self.floor = floor
        self.ceiling = ceiling

    def inside(self, value: Array) -> bool:
        return bool(np.minimum.reduce(value, axis=None) >= 0)

    def on_edge(self, value: Array) -> Array:
        return np.asarray((value <= AT_FLOOR * self.floor) | (value >= 0.999 * self.ceiling))

    def under_floor(self, value: Array) -> bool:
        return bool((self.free & (value * AT_FLOOR < self.floor)).any())

    def inward(self, value: Array) -> Array:
        return np.where(value >= 0.999 * self.ceiling, -1.0, 1.0)

    def scale(self, value: Array) -> Array:
        return np.where(value > 0, value, 1.0)

    def moved(self, value: Array, z: Array) -> Array:
        return value * np.exp(z)

    def slope(self, value: Array, moved: Array) -> Array:
        return moved


class Probability(Elementwise):
    """Numbers from 0 to 1.

    Parameters
    ----------
    shape : int or tuple of int, optional
        The parameter's shape. By default it is that of the starting value.
    """

    requirement = "lie between 0 and 1"
    limits = (0.0, 1.0)

    def inside(self, value: Array) -> bool:
        return bool(np.minimum.reduce(value, axis=None) >= 0 and np.maximum.reduce(value, axis=None) <= 1 + 1e-12)

    def on_edge(self, value: Array) -> Array:
        return np.asarray(np.minimum(value, 1 - value) < EDGE)

    def scale(self, value: Array) -> Array:
        return np.sqrt(np.abs(value * (1 - value)) + EDGE)

    def moved(self, value: Array, z: Array) -> Array:
        return value / (value + (1 - value) * np.exp(-z))

    def slope(self, value: Array, moved: Array) -> Array:
        return moved * (1 - moved)

    def bending(self, value: Array) -> Array:
        return 1 - 2 * value
