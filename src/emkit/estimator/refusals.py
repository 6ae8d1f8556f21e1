"""What one model cannot do although others can: each refusal says why, and what to use instead."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, NoReturn

from emkit.errors import InputError, NoFitError


@dataclass(frozen=True)
class Absent:
    """Takes an inherited attribute away: `hasattr` is false, and the error gives the reason."""

    reason: str

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise NoFitError(self.reason)

    def __set__(self, instance: object, value: object) -> NoReturn:
        raise NoFitError(self.reason)


def refusing[Function: Callable[..., Any]](**reasons: str) -> Callable[[Function], Function]:
    """Answer keywords that other models take with a reason, while keeping them out of the signature.

    None is what those models take for "not given", and so passes.
    """

    def decorate(function: Any) -> Any:
        if isinstance(function, type):
            type.__setattr__(function, "__init__", decorate(vars(function)["__init__"]))
            return function

        @wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for name, reason in reasons.items():
                if keywords.pop(name, None) is not None:
                    raise InputError(reason)
            return function(*arguments, **keywords)

        return checked

    return decorate
