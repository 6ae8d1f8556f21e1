"""All the parameters of a model together: checked, laid out as one vector, and given coordinates."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.errors import InputError
from emkit.parameters.constraint import Constraint
from emkit.tensors import to_host

_CELLS = 1 << 18


def _slices(names: Iterable[str], sizes: Iterable[int]) -> dict[str, slice]:
    ends = np.cumsum([0, *sizes]).tolist()
    return {name: slice(*span) for name, span in zip(names, pairwise(ends), strict=True)}


def entry_name(name: str, shape: tuple[int, ...], entry: int) -> str:
    """Such as "means[1, 0]"."""
    return f"{name}[{', '.join(map(str, np.unravel_index(entry, shape)))}]" if shape else name


def as_numbers(value: Any, setting: str) -> Array:
    """A float copy of something that the user gave."""
    try:
        return np.array(to_host(value), dtype=float)
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{setting} must be a number or a rectangular array of numbers.") from None


class Space:
    """The constraints of a model by name."""

    def __init__(self, constraints: Mapping[str, Constraint]) -> None:
        self.constraints = dict(constraints)
        self.slices = _slices(constraints, (math.prod(c.shape) for c in constraints.values()))
        self.n_entries = sum(span.stop - span.start for span in self.slices.values())
        self._layout = [(name, self.slices[name], c.shape) for name, c in constraints.items()]

    @property
    def size(self) -> int:
        """The number of free parameters."""
        return sum(constraint.size for constraint in self.constraints.values())

    @property
    def free(self) -> Array:
        """Which of the flattened entries are not fixed."""
        return self.flatten({name: c.free for name, c in self.constraints.items()})

    def flatten(self, params: Params) -> Array:
        return np.concatenate([params[name] for name in self.constraints], axis=None)

    def unflatten(self, vector: Array) -> Params:
        return {name: vector[span].reshape(shape)[()] for name, span, shape in self._layout}

    def inside(self, params: Params) -> bool:
        return all(constraint.inside(params[name]) for name, constraint in self.constraints.items())

    def under_floor(self, params: Params) -> bool:
        return any(c.under_floor(np.asarray(params[name])) for name, c in self.constraints.items())

    def scale(self, params: Params) -> Array:
        return self.flatten({name: c.scale(params[name]) for name, c in self.constraints.items()})

    def impose(self, params: Params) -> Params:
        return {name: c.impose(np.asarray(params[name]))[()] for name, c in self.constraints.items()}

    def violation(self, params: Params) -> str | None:
        """In words, the first constraint that some or all of the parameters break."""
        for name, value in params.items():
            constraint = self.constraints[name]
            if np.shape(value) != constraint.shape:
                return f"{name} must have shape {constraint.shape}, but has shape {np.shape(value)}"
            if not constraint.contains(np.asarray(value, float)):
                shown = np.array2string(np.asarray(value), threshold=12, precision=6).replace("\n", "")
                return f"{name} must {constraint.requirement}, but is {shown}"
        return None

    def read(self, given: Mapping[str, Any], setting: str) -> Params:
        """Copies of the user's values, in the declared shapes. Axes of length 1 may be left out."""
        if not isinstance(given, Mapping):
            raise InputError(f"{setting} must be a dict with keys among {list(self.constraints)}.")
        values = {}
        for name, value in given.items():
            if name not in self.constraints:
                raise InputError(f"{setting} names {name!r}, but the parameters are {list(self.constraints)}.")
            array = as_numbers(value, f"{setting}[{name!r}]")
            shape = self.constraints[name].shape
            if array.squeeze().shape != tuple(length for length in shape if length != 1):
                raise InputError(f"{setting}[{name!r}] must have shape {shape}, but has shape {array.shape}.")
            values[name] = array.reshape(shape)[()]
        return values

    def read_valid(self, given: Mapping[str, Any], setting: str) -> Params:
        values = self.read(given, setting)
        if problem := self.violation(values):
            raise InputError(f"In {setting}, {problem}.")
        return values

    def holding(self, fixed: Mapping[str, Any] | None) -> Space:
        """The space that is left when the entries of `fixed` that are not NaN are held."""
        constraints = dict(self.constraints)
        for name, values in self.read({} if fixed is None else fixed, "fixed").items():
            try:
                if np.isinf(values).any():
                    raise ValueError("must be finite, or NaN for a free entry")
                if not np.isnan(values).all():
                    constraints[name] = constraints[name].holding(np.asarray(values))
            except ValueError as problem:
                raise InputError(f"fixed[{name!r}] {problem}.") from None
        return Space(constraints)


class Coordinates:
    """Unconstrained coordinates z for all free parameters around `origin`, which is at z = 0."""

    def __init__(self, space: Space, origin: Params) -> None:
        self.space = space
        self.origin = origin
        self.charts = {name: c.chart(np.asarray(origin[name], float)) for name, c in space.constraints.items()}
        self.slices = _slices(self.charts, (len(chart.entries) for chart in self.charts.values()))
        self.logarithmic = np.concatenate([chart.logarithmic for chart in self.charts.values()])
        self.size = len(self.logarithmic)

    @property
    def entries(self) -> Array:
        """Where each coordinate's own entry is in the flattened parameters, or -1."""
        own = [np.where(c.entries < 0, -1, c.entries + self.space.slices[n].start) for n, c in self.charts.items()]
        return np.concatenate(own)

    @property
    def names(self) -> list[str]:
        return [
            entry_name(name, self.space.constraints[name].shape, entry) if entry >= 0 else f"{name}.z{position}"
            for name, chart in self.charts.items()
            for position, entry in enumerate(chart.entries)
        ]

    def params(self, z: Array) -> Params:
        return {
            name: chart.value(step)[()] if (step := z[self.slices[name]]).any() else self.origin[name]
            for name, chart in self.charts.items()
        }

    def rounded(self, z: Array) -> Array:
        return np.concatenate([chart.rounded(z[self.slices[name]]) for name, chart in self.charts.items()])

    def pullback(self, z: Array, gradient: Params) -> Array:
        """The gradient in z, from a gradient in the parameters' entries at z."""
        charts = [(name, chart) for name, chart in self.charts.items() if len(chart.entries)]
        slopes = [chart.pullback(z[self.slices[name]], np.asarray(gradient[name], float)) for name, chart in charts]
        return np.concatenate([[], *slopes])

    def pushforward(self, steps: Array) -> Params:
        """The derivative of each parameter at the origin along each row of `steps`, stacked along a first axis."""
        return {
            name: chart.pushforward(own)
            if (own := steps[:, self.slices[name]]).any()
            else np.broadcast_to(0.0, (len(steps), *self.space.constraints[name].shape))
            for name, chart in self.charts.items()
        }

    def jacobian(self, steps: Array | None = None) -> Array:
        """The derivatives of the flattened parameters (rows) at the origin, along each coordinate or row of `steps`."""
        steps = np.eye(self.size) if steps is None else steps
        jacobian = np.empty((len(steps), self.space.n_entries))
        for name, change in self.pushforward(steps).items():
            own = jacobian[:, self.space.slices[name]]
            own[:] = change.reshape(own.shape)
        return jacobian.T

    def spread(self, root: Array) -> Array:
        """The standard deviation of each flattened entry to first order, if z has the covariance `root @ root.T`."""
        at_once = max(_CELLS // self.space.n_entries, 1)
        parts = (self.jacobian(root.T[first : first + at_once]) for first in range(0, root.shape[1], at_once))
        return np.sqrt(sum((np.vecdot(part, part) for part in parts), np.zeros(self.space.n_entries)))

    def second_order(self, gradient: Params) -> Iterator[tuple[slice, Array]]:
        """What curved coordinates add to the Hessian of a function with this gradient in the entries, as blocks."""
        for name, chart in self.charts.items():
            if chart.second_order and len(chart.entries):
                yield self.slices[name], chart.second_order(np.asarray(gradient[name], float))
