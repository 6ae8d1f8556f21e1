"""One way to go over the data: map a function over batches, and add the results up in order.

The batches depend on the data's size alone, and so the sum has the same bits on any number of threads.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from emkit.data.rows import Rows
from emkit.data.threads import pool, thread_count

_LEAST_WORK = 4_000_000  # Multiplications, about 0.2 ms: under this a batch does not repay its Python.
_MOST_WORK = 400_000_000  # Ctrl-C is heard between batches.
_MOST_CELLS = 1 << 19  # A batch may be copied as float64.
_WANTED_BATCHES = 16
_MOST_SPARSE_ROWS = 1 << 14
_MANY_SUMS = 8192
_ROWS_FOR_MANY_SUMS = 3000  # To clear and add a batch's sums then takes as long as about 200 rows.


def batch_size(n_rows: int, n_columns: int, work_per_row: float, n_sums: int = 0) -> int:
    wanted = min(max(n_rows / _WANTED_BATCHES, _LEAST_WORK / work_per_row), _MOST_WORK / work_per_row)
    wanted = min(wanted, _MOST_CELLS / max(n_columns, 1))
    if n_sums >= _MANY_SUMS:
        wanted = max(wanted, min(_ROWS_FOR_MANY_SUMS, 8 * _MOST_CELLS / n_columns))
    return max(1, int(wanted // 256) + 1) * 256


def add(total: Any, term: Any) -> Any:
    """total + term, reaching inside tuples and dicts. Lists are joined."""
    if type(total) is tuple:
        return tuple(map(add, total, term, strict=True))
    if isinstance(total, tuple) and type(total).__add__ is tuple.__add__:
        return type(total)(*map(add, total, term, strict=True))
    if type(total) is dict:
        return {name: add(value, term[name]) for name, value in total.items()}
    return None if total is None else total + term


def add_up[Result](
    function: Callable[[Rows, slice], Result], rows: Rows, work_per_row: float, n_jobs: int | None, n_sums: int = 0
) -> Result:
    """The sum of function(batch, its place in the rows) over all batches. It has about `n_sums` numbers."""
    n_rows, n_columns = rows.values.shape
    if rows.sparse is None:
        size = batch_size(n_rows, n_columns, work_per_row, n_sums)
    else:  # A batch has many more cells than a dense row, since that is how long its sums are.
        size = min(max(8 * n_columns, _MOST_CELLS) * n_rows // max(rows.values.size, 1), _MOST_SPARSE_ROWS) + 1
    if n_rows <= size:
        return function(rows, slice(0, n_rows))
    return add_in_order(function, rows.batches(size), n_jobs)


def add_in_order[Result](
    function: Callable[..., Result], parts: Sequence[tuple[Any, ...]], n_jobs: int | None
) -> Result:
    """The sum of function(*part) over the parts."""
    return function(*parts[0]) if len(parts) == 1 else _OrderedSum(function, parts).compute(thread_count(n_jobs))


class _OrderedSum:
    """Threads take the next batch when they are free, and a result waits until those before it are added."""

    def __init__(self, function: Callable[..., Any], batches: Sequence[tuple[Any, ...]]) -> None:
        self.function = function
        self.n_batches = len(batches)
        self.to_do = enumerate(batches)
        self.waiting: dict[int, Any] = {}
        self.total: Any = None
        self.n_added = 0
        self.abandoned = False
        self.lock = threading.Lock()

    def compute(self, n_threads: int) -> Any:
        helpers = []
        try:
            with suppress(RuntimeError):  # Python starts no helper once the main thread has ended.
                for _ in range(min(n_threads, self.n_batches) - 1):
                    helpers.append(pool().submit(copy_context().run, self._work))  # It holds NumPy's errstate.
            self._work()  # The caller works too, and so meets KeyboardInterrupt after one batch at most.
        finally:
            started = [helper for helper in helpers if not helper.cancel()]
            wait(started)  # Even after a failure, or they might write where the caller tries again.
        for helper in started:
            helper.result()
        return self.total

    def _work(self) -> None:
        try:
            while task := self._next():
                self._add(task[0], self.function(*task[1]))
        except BaseException:
            self.abandoned = True
            raise

    def _next(self) -> tuple[int, tuple[Any, ...]] | None:
        with self.lock:
            return None if self.abandoned else next(self.to_do, None)

    def _add(self, position: int, result: Any) -> None:
        with self.lock:
            self.waiting[position] = result
            while self.n_added in self.waiting:
                term = self.waiting.pop(self.n_added)
                self.total = add(self.total, term) if self.n_added else term
                self.n_added += 1
