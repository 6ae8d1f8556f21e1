"""Testing an object against a protocol, quickly enough for the inner loop of a small fit."""

from collections.abc import Callable
from functools import cache
from typing import TypeIs


@cache
def _methods(protocol: type) -> list[str]:
    return [name for name in vars(protocol) if not name.startswith("_")]


def supports[Ability](candidate: object, protocol: Callable[..., Ability]) -> TypeIs[Ability]:
    """Whether it has the protocol's methods. `isinstance` says the same, but takes ten times as long."""
    return all(getattr(candidate, name, None) is not None for name in _methods(protocol))
