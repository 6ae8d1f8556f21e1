"""The one pool of threads, and how many of them to use."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController
lazy from joblib import cpu_count  # Slow to import, and small fits never ask.


@cache
def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="emkit")  # Threads start only when needed.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # A child inherits the pool, but not its threads.


@cache
def _native_pools() -> list[Any]:
    return list(ThreadpoolController().lib_controllers)


_lock = threading.Lock()
_borrowed: list[dict[Any, int]] = []  # For each `serial_blas` in progress: the BLAS libraries' own limits.


@cache
def _usable_cores(*_conditions: object) -> int:
    return int(cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """None means every core that threadpoolctl and joblib allow. Negative numbers count as in joblib."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    # joblib reads the container's quota from files, which would cost a tenth of a short pass.
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    cores = _usable_cores(affinity, os.environ.get("LOKY_MAX_CPU_COUNT"))
    if n_jobs is not None:
        return max(1, cores + 1 + n_jobs)
    with _lock:
        own = _borrowed[0] if _borrowed else {}
        return min([cores, *(own.get(native) or native.num_threads or cores for native in _native_pools())])


@contextmanager
def serial_blas(n_cells: int) -> Iterator[None]:
    """Keep BLAS to one thread while we work on this many numbers.

    After each call its threads spin for a while in wait for the next, on the cores that our own need.
    """
    if n_cells < 10_000:
        yield
        return
    with _lock:
        limits = _borrowed[0] if _borrowed else {b: b.num_threads for b in _native_pools() if b.user_api == "blas"}
        _borrowed.append(limits)
        for blas in limits:
            blas.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            _borrowed.pop()
            for blas, limit in () if _borrowed else limits.items():
                blas.set_num_threads(limit)
