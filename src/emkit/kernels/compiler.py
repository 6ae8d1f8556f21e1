"""How kernels are compiled: once, for one signature, on first use, and cached on disk."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numba
from numba import types
from numba.core import config, event
from numba.extending import register_jitable

from emkit.errors import FitError
from emkit.kernels.cache import compile_once

# Kernels never allocate. That lets us switch off reference counting (_nrt), whose atomic
# operations would make threads fight over the arrays they share.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}

part = register_jitable(forceinline=True, **_OPTIONS)
"""Marks a function that only kernels call."""
summing_part = register_jitable(forceinline=True, **_OPTIONS | {"fastmath": {"contract", "reassoc"}})
"""The same, for a long sum whose terms may be added in any order."""

integer = types.int64
real = types.float64
single = types.float32
index = types.int32
flag = types.boolean


def reads(ndim: int, dtype: Any = real, *, strided: bool = False) -> Any:
    """The type of an array that a kernel only reads."""
    return types.Array(dtype, ndim, "A" if strided else "C", readonly=True)


def writes(ndim: int, dtype: Any = real, *, strided: bool = False) -> Any:
    """The type of an array that a kernel writes to."""
    return types.Array(dtype, ndim, "A" if strided else "C")


class Kernel:
    """A function that is compiled, or read from the cache, when it is first called."""

    def __init__(self, function: Callable[..., Any], argument_types: tuple[Any, ...], fastmath: set[str]) -> None:
        self._function = function
        self._argument_types = argument_types
        self._options = _OPTIONS | {"fastmath": fastmath, "nogil": True, "no_cfunc_wrapper": True}

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        if config.DISABLE_JIT:
            raise FitError("emkit's kernels run only when compiled, and NUMBA_DISABLE_JIT forbids that. Unset it.")
        dispatcher = compile_once(self._function, numba.njit(**self._options), self._argument_types)
        dispatcher.disable_compile()  # Other layouts are converted or refused, not compiled anew.
        return dispatcher

    def __call__(self, *arguments: Any) -> Any:
        return self._compiled(*arguments)


def kernel(*argument_types: Any, reorder_sums: bool = False) -> Callable[[Callable[..., Any]], Kernel]:
    """Marks a function that Python calls, with the types of its arguments."""
    fastmath = {"contract", "reassoc"} if reorder_sums else {"contract"}
    return lambda function: Kernel(function, argument_types, fastmath)


def kernel_of_rows(*other_types: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Marks a kernel whose first argument is contiguous rows of float32 or float64. Each has its own machine code."""

    def marked(function: Callable[..., Any]) -> Callable[..., Any]:
        by_size = {own.bitwidth // 8: kernel(reads(2, own), *other_types)(function) for own in (single, real)}
        return lambda X, *others: by_size[X.itemsize](X, *others)

    return marked


@contextmanager
def on_compilation(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` whenever a kernel is not in the cache and has to be compiled."""

    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            notify()

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
