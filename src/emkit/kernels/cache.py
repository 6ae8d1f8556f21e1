"""Compiled kernels on disk.

Numba checks only the file that defines a kernel, and would run old machine code after a change to one of its parts.
It also keeps one index for all processors, which two of them can spoil by writing at once. Its files are named after
the function, so we put digests of all the kernels' source and of the processor into that name.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numba
from llvmlite import binding
from numba.core import codegen, config
from numba.core.dispatcher import Dispatcher

CPU_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


# Read on import: the files may be replaced while this process runs.
_SOURCE = _digest(*(hashlib.sha256(path.read_bytes()).digest() for path in sorted(Path(__file__).parent.rglob("*.py"))))
_TARGET = _digest(
    binding.get_process_triple(), config.CPU_NAME or binding.get_host_cpu_name(), CPU_FEATURES, numba.__version__
)


def compile_once(function: Callable[..., object], jit: Callable[..., Dispatcher], types: tuple) -> Dispatcher:
    """`jit(function)` for arguments of these types, from the cache if that works."""
    function.__qualname__ = f"{function.__name__}_{_SOURCE}_{_TARGET}"
    for _ in range(2):  # The second time, damaged files are gone.
        dispatcher = jit(function)
        with suppress(Exception):  # No folder is writable, the disk is full, or a file cannot be unpickled.
            dispatcher.enable_caching()
            dispatcher.compile(types)
        if not dispatcher.stats.cache_hits[types] and dispatcher.stats.cache_path:
            _tidy(Path(dispatcher.stats.cache_path), None if dispatcher.signatures else function.__qualname__)
        if dispatcher.signatures:
            return dispatcher
    dispatcher = jit(function)
    dispatcher.compile(types)
    return dispatcher


def _tidy(folder: Path, damaged: str | None) -> None:
    """Delete what was compiled from other source, and the files of a kernel that failed to load."""
    for path in folder.glob("*.nb[ic]"):
        if _SOURCE not in path.name or (damaged and f".{damaged}-" in path.name):
            with suppress(OSError):
                path.unlink()
