"""What one model cannot do although others can: each refusal says why, and what to use instead."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from emkit.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])


def refusing(**reasons: str) -> Callable[[Function], Function]:
    """Answer keywords that other models take with a reason, while keeping them out of the signature.

    None is what those models take for "not given", and so passes.
    """

    def decorate(function: Function) -> Function:
        @wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for name, reason in reasons.items():
                if keywords.pop(name, None) is not None:
                    raise InputError(reason)
            return function(*arguments, **keywords)

        return checked  # type: ignore[return-value]

    return decorate
