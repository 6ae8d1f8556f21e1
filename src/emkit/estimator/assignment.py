"""Fitted attributes that can be assigned, as scikit-learn's can.

There each is an array of its own, so a program may set them one by one, through states that make no model. Here too
each reads as it was last set, or else as it was before the first assignment. The model is made again after each one.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.errors import InputError
from emkit.fitting import Fitted
from emkit.parameters import as_numbers


@dataclass(frozen=True)
class Assigned:
    base: Fitted | None
    """The model before the first assignment, without its result."""
    before: Mapping[str, Any]
    """Its attributes."""
    given: Mapping[str, Array]
    """The parameters that have been assigned since, the latest last."""
    records: Mapping[str, Any]
    """The other attributes that have been, such as `converged_`."""
    refusal: str = ""
    """Why they make no model."""

    @property
    def values(self) -> dict[str, Any]:
        return {**self.before, **self.given, **self.records}

    def required(self, name: str) -> Array:
        if name not in self.values:
            raise InputError(f"{name} has not been assigned.")
        return self.values[name]


def read_only(value: Any) -> Any:
    """An edit in place would not reach the model, so it has to fail."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


class Record(property):
    """It keeps what is assigned, and the model does not change."""

    def __init__(self, getter: Callable[[Any], Any] | property) -> None:
        super().__init__(getter.fget if isinstance(getter, property) else getter)
        self.__doc__ = getter.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        values = estimator._assigned.values if estimator._assigned else {}
        return values[self.name] if self.name in values else super().__get__(estimator, owner)

    def __set__(self, estimator: Any, value: Any) -> None:
        assigned = _so_far(estimator)
        estimator._assigned = replace(assigned, records={**assigned.records, self.name: value})


class Parameter(Record):
    """The estimator's `_from_assigned` makes a model of them."""

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        return read_only(super().__get__(estimator, owner))

    def __set__(self, estimator: Any, value: Any) -> None:
        assigned = _so_far(estimator)
        given = {name: own for name, own in assigned.given.items() if name != self.name}
        assigned = replace(assigned, given=given | {self.name: np.array(as_numbers(value, self.name))}, refusal="")
        try:
            estimator._state = estimator._from_assigned(assigned)
        except InputError as refusal:
            estimator._state = None
            assigned = replace(assigned, refusal=str(refusal))
        estimator._assigned = assigned


class Derived(property):
    """An array that cannot be assigned, nor edited in place."""

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        return read_only(super().__get__(estimator, owner))

    def __set__(self, estimator: Any, value: Any) -> None:
        raise AttributeError(
            f"This attribute of a {type(estimator).__name__} follows from its fit, and cannot be assigned. To change a "
            "model, fit it from another start. For Gaussians, there is also GaussianMixture.from_params."
        )


def _so_far(estimator: Any) -> Assigned:
    if estimator._assigned:
        return estimator._assigned
    before = {}
    kind = type(estimator)
    for name in dir(kind) if estimator._state else ():
        if isinstance(getattr(kind, name, None), Record):
            with suppress(AttributeError):
                before[name] = getattr(estimator, name)
    base = estimator._state and replace(estimator._state.detached(), result=None, online=None, per_row=None)
    return Assigned(base, before, {}, {})
