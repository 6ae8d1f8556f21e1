"""One parameter repeated along some axes, such as a covariance that all components share."""

from dataclasses import replace
from typing import Self

import numpy as np

from emkit.arrays import Array
from emkit.parameters.constraint import Chart, Constraint


class Shared(Constraint):
    """The values of `inner`, whose shape has 1 on each shared axis, broadcast to `shape`."""

    def __init__(self, inner: Constraint, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.inner = inner
        self.ceiling = inner.ceiling
        self.limits = inner.limits
        self.floor = inner.floor
        self.axes = tuple(axis for axis, length in enumerate(inner.shape) if length != shape[axis])
        self.requirement = f"{inner.requirement}, and be equal where the model shares it"
        self._first = tuple(slice(length) for length in inner.shape)

    def _spread(self, value: Array) -> Array:
        return np.broadcast_to(value, self.shape).copy()

    @property
    def size(self) -> int:
        return self.inner.size

    @property
    def distinct(self) -> Array:
        distinct = np.zeros(self.shape, bool)
        distinct[self._first] = self.inner.distinct
        return distinct

    @property
    def signed(self) -> Array:
        return self._spread(self.inner.signed)

    def holding(self, fixed: Array) -> Self:
        once = np.fmax.reduce(fixed, axis=self.axes, keepdims=True)
        if (np.abs(fixed - once) > 1e-8 * np.abs(once)).any():
            raise ValueError("must be equal where the model shares it")
        inner = self.inner.holding(once)
        assert inner.fixed is not None
        held = super().holding(self._spread(inner.fixed))
        held.inner = inner
        held.floor = inner.floor
        return held

    def impose(self, value: Array) -> Array:
        return self._spread(self.inner.impose(value[self._first]))

    def inside(self, value: Array) -> bool:
        return self.inner.inside(value[self._first])

    def contains(self, value: Array) -> bool:
        once = value[self._first]
        return self.inner.contains(once) and bool((np.abs(value - once) <= 1e-6 * self.scale(value)).all())

    def on_edge(self, value: Array) -> Array:
        return self._spread(self.inner.on_edge(value[self._first]))

    def under_floor(self, value: Array) -> bool:
        return self.inner.under_floor(value[self._first])

    def inward(self, value: Array) -> Array:
        return self._spread(self.inner.inward(value[self._first]))

    def scale(self, value: Array) -> Array:
        return self._spread(self.inner.scale(value[self._first]))

    def interval(self, value: Array, margin: Array) -> tuple[Array, Array]:
        lower, upper = self.inner.interval(value[self._first], margin[self._first])
        return self._spread(lower), self._spread(upper)

    def chart(self, value: Array) -> Chart:
        once = self.inner.chart(value[self._first])

        def pullback(z: Array, gradient: Array) -> Array:
            return once.pullback(z, gradient.sum(self.axes, keepdims=True))

        places = np.arange(np.prod(self.shape)).reshape(self.shape)[self._first].ravel()
        entries = np.where(once.entries < 0, -1, places[once.entries])

        def pushforward(steps: Array) -> Array:
            return np.broadcast_to(once.pushforward(steps), (len(steps), *self.shape))

        chart = replace(once, entries=entries, pullback=pullback, pushforward=pushforward)
        if second := once.second_order:
            chart = replace(chart, second_order=lambda gradient: second(gradient.sum(self.axes, keepdims=True)))
        return replace(chart, value=lambda z: self._spread(once.value(z)))
