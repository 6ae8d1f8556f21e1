"""A list of things too large to hold at once, which are made when they are needed: here, or by Dask."""

import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, Self

lazy from dask import compute, delayed
lazy from distributed import default_client

from emkit.data.batches import add, add_in_order
from emkit.data.threads import thread_count
from emkit.errors import InferenceError

_FAN_IN = 64
_TASK_WORK = 8e8  # Multiplications, about 40 ms. Dask's scheduler spends about 1 ms on a task.
_LEAST_TASKS = 10


def _applied(function: Callable[..., Any], make: Callable[[], Any], *arguments: Any) -> Any:
    return function(make(), *arguments)


class Parts:
    """Each is made anew for every use, on a few threads, and then let go."""

    def __init__(self, items: Sequence[Any], most_threads: int = 1024) -> None:
        self.items = list(items)
        self.most_threads = most_threads

    def __iter__(self) -> Iterator[Any]:
        return (make() for make in self.items)

    def some(self, which: Sequence[int]) -> Self:
        return type(self)([self.items[i] for i in which], self.most_threads)

    def then(self, function: Callable[..., Any], *per_part: Sequence[Any]) -> Self:
        """Lazily: function(part, and its own entry of each further argument)."""
        items = [partial(_applied, function, *own) for own in zip(self.items, *per_part, strict=True)]
        return type(self)(items, self.most_threads)

    def kept(self, work: Sequence[float]) -> Parts:
        """For many passes, each with that many multiplications for each part."""
        return self

    def add_up(self, function: Callable[[Any], Any], n_jobs: int | None = None) -> Any:
        """In the order of the parts."""
        tasks = [(function, make) for make in self.items]
        return add_in_order(_applied, tasks, min(thread_count(n_jobs), self.most_threads))

    def gathered(self, n_jobs: int | None = None) -> list[Any]:
        return self.add_up(_listed, n_jobs)


def _listed(value: Any) -> list[Any]:
    return [value]


def _sum(*terms: Any) -> Any:
    return reduce(add, terms)


class DaskParts(Parts):
    """The items are delayed objects. They run on the active client, or else on Dask's threads."""

    @classmethod
    def of(cls, parts: Parts) -> Self:
        return cls([delayed(make, pure=False, traverse=False, name=_name())() for make in parts.items])

    def __iter__(self) -> Iterator[Any]:
        return (item.compute() for item in self.items)

    def then(self, function: Callable[..., Any], *per_part: Sequence[Any]) -> Self:
        task = delayed(function, pure=False, traverse=False, name=_name())
        arguments = zip(self.items, *per_part, strict=True)
        return type(self)([task(*(delayed(value, traverse=False) for value in own)) for own in arguments])

    def kept(self, work: Sequence[float]) -> Parts:
        """On the workers, which remember how each was made, and so can make it again if one of them dies."""
        bundle = delayed(_bundle, pure=False, name=_name())
        client = _client()
        bundles = [bundle(*self.items[first:end]) for first, end in _runs(work)]
        return _Bundles(bundles) if client is None else _KeptBundles(client.compute(bundles))

    def add_up(self, function: Callable[[Any], Any], n_jobs: int | None = None) -> Any:
        return _sum(*compute(*self.then(function).items))


def _runs(work: Sequence[float]) -> list[tuple[int, int]]:
    """Neighbours that share a task. They depend on the data alone, so the sum has the same bits on any cluster."""
    limit = min(sum(work) / _LEAST_TASKS, _TASK_WORK)
    firsts = []
    load = math.inf
    for i, own in enumerate(work):
        if load + own / 2 > limit:
            firsts.append(i)
            load = 0
        load += own
    return list(pairwise([*firsts, len(work)]))


def _bundle(*parts: Any) -> tuple[Any, ...]:
    return parts


def _sum_over(function: Callable[[Any], Any], bundle: Sequence[Any]) -> Any:
    return reduce(add, map(function, bundle))


class _Bundles(DaskParts):
    """Each item is several parts."""

    def add_up(self, function: Callable[[Any], Any], n_jobs: int | None = None) -> Any:
        return super().add_up(partial(_sum_over, function))


class _KeptBundles(Parts):
    """The items are futures. A pass sends the function, with the parameters in it, and gets back the statistics."""

    def add_up(self, function: Callable[[Any], Any], n_jobs: int | None = None) -> Any:
        client = self.items[0].client
        if client is None or client.status != "running":
            raise InferenceError(
                "The rows were on a Dask cluster whose client has been closed. Give them again, with attach(X)."
            )
        sums = client.map(partial(_sum_over, function), self.items, key="emkit-pass", pure=False)
        while len(sums) > _FAN_IN:
            sums = [client.submit(_sum, *sums[i : i + _FAN_IN], pure=False) for i in range(0, len(sums), _FAN_IN)]
        return _sum(*client.gather(sums))


def _name() -> str:
    return f"emkit-{secrets.token_hex()}"


def _client() -> Any:
    try:
        return default_client()
    except ImportError, ValueError:
        return None
