"""Stepwise online EM (Cappé and Moulines): running statistics that lean towards each new batch."""

from typing import Any, Protocol, Self

import numpy as np

from emkit.errors import InputError
from emkit.protocols import supports

_DECAY = 0.6


class CentredStatistics(Protocol):
    def blended(self, old: Self, a: float, b: float) -> Self: ...


def step_size(n_batch: float, n_seen: float, n_first: float) -> float:
    """The share of a batch in the running statistics. They remember all of the first rows, and ever less than all."""
    return n_batch / (n_batch + n_first * (n_seen / n_first) ** _DECAY)


def blended(old: Any, new: Any, a: float, b: float) -> Any:
    """a * old + b * new. Statistics that are centred somewhere first move the old to where the new are."""
    if old is None:
        return None
    if supports(new, CentredStatistics):
        return new.blended(old, a, b)
    if isinstance(new, tuple) and type(new).__add__ is tuple.__add__:
        terms = [blended(mine, theirs, a, b) for mine, theirs in zip(old, new, strict=True)]
        return tuple(terms) if type(new) is tuple else type(new)(*terms)
    if isinstance(new, dict):
        return {name: blended(old[name], value, a, b) for name, value in new.items()}
    if not isinstance(new, np.ndarray | float):
        raise InputError("partial_fit is not for gates, factor analysers, or a family whose statistics are not arrays.")
    return a * old + b * new
