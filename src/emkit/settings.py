"""Checks on settings, each with an error that names the setting."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from emkit.errors import InputError

MOST_COMPONENTS = 10_000
MOST_STARTS = 1_000_000


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def is_given(value: Any) -> bool:
    """Not the value's truth: an array has none, and an empty dict asks for the defaults."""
    return value is not None and value is not False


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        limit = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise InputError(f"{name} must be a whole number {limit}, but is {value!r}.")
    return int(value)


def starts(n_init: Any) -> int | None:
    return None if is_auto(n_init) else whole("n_init, unless 'auto',", n_init, 1, MOST_STARTS)


def amount_or_auto(name: str, value: Any) -> float | None:
    return None if is_auto(value) else amount(f"{name}, unless 'auto',", value)


def amount(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a number of at least 0, but is {value!r}.")
    return float(value)


def branching(n_components: Any) -> tuple[int, ...]:
    """A number of components, or the numbers of branches at each level of a tree."""
    if not isinstance(n_components, tuple | list) or not n_components:
        return (whole("n_components", n_components, 1, MOST_COMPONENTS),)
    sizes = tuple(whole("Each entry of n_components", size, 2) for size in n_components)
    whole("The product of n_components", math.prod(sizes), 1, MOST_COMPONENTS)
    return sizes


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {list(options)}, but is {value!r}.")
    return value


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, but is {value!r}.")
    return bool(value)


def jobs(n_jobs: Any) -> int | None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be None or a whole number other than 0, but is {n_jobs!r}.")
    return None if n_jobs is None else int(n_jobs)


def generator(random_state: Any) -> np.random.Generator:
    """As in scikit-learn, None draws on NumPy's global state, so that np.random.seed has its effect."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return np.random.default_rng((random_state or np.random).randint(2**31, size=4))
    return np.random.default_rng(whole("random_state, unless None or a generator,", random_state, 0))
