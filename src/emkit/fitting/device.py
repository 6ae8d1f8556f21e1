"""Rows on a GPU: a sample is copied to the host, and all the others stay where they are.

Only parameters and statistics cross over. This module is imported only when a device is used.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from importlib import import_module
from typing import Any

import numpy as np

from emkit.arrays import Params
from emkit.data import Rows, Table, as_table, read_weights
from emkit.data.batches import add
from emkit.data.out_of_core.device import DeviceRows, to_gpu
from emkit.data.out_of_core.survey import sample_size
from emkit.encoding import Encoding, Observations
from emkit.errors import InputError
from emkit.fitting.streamed import Reader
from emkit.tensors import is_on_device, to_host


@dataclass(frozen=True)
class Resident:
    """Rows on a device, before there is a model for them."""

    rows: DeviceRows
    module: str
    """It has the model's `Passes`."""
    n: float = 0.0

    @property
    def n_rows(self) -> int:
        return int(self.rows.X.shape[0])

    def passes(self, encoding: Encoding, model: Any) -> DevicePasses:
        if list(encoding.positions) != sorted(encoding.positions):
            raise InputError("On a device, the model must take the columns in their order.")
        return import_module(self.module).Passes(model, self, encoding)


class DevicePasses(ABC):
    on_device = True

    def __init__(self, model: Any, resident: Resident, encoding: Encoding) -> None:
        kept = list(encoding.positions)
        self.encoding = encoding
        self.model = model
        self.rows = rows = resident.rows
        self.xp = rows.xp
        self.n = resident.n
        self.n_rows = resident.n_rows
        self.kept = None if len(kept) == rows.X.shape[1] else rows.put(np.array(kept), np.int64)

    @abstractmethod
    def cells_per_row(self, d: int) -> int:
        """In the largest array of a pass."""

    @abstractmethod
    def e_step(self, params: Params) -> tuple[Any, float]: ...

    @abstractmethod
    def of_block(self, params: Params, method: str) -> Callable[[Any], Any]:
        """The estimator's method of this name, for a block of rows."""

    def over_blocks(self, function: Callable[[Any, Any], Any]) -> Iterator[Any]:
        """One at a time, so that each block's sums are added, and freed, before the next is begun."""
        for X, weights in self.rows.blocks(self.cells_per_row(self.rows.X.shape[1])):
            yield function(X if self.kept is None else self.xp.take(X, self.kept, axis=1), weights)

    @cached_property
    def penalties(self) -> tuple[Any, float] | None:
        """If any rows break a relation among the columns: the log-density that each loses, and the weighted sum."""
        if self.kept is None:
            return None
        found = []
        total = 0.0
        with self.rows.selected():
            for X, weights in self.rows.blocks(self.cells_per_row(self.rows.X.shape[1])):
                own = self.encoding.rows(self.model, Table(to_host(X), self.encoding.names)).penalties
                found.append(np.zeros(X.shape[0]) if own is None else own)
                total += np.sum(found[-1] * (weights if isinstance(weights, float) else to_host(weights)))
            return (self.rows.put(np.concatenate(found)), total) if any(map(np.any, found)) else None

    def totals(self, function: Callable[[Any, Any], Any]) -> list[Any]:
        """On the host, of a function of a block and its weights that gives several sums."""
        with self.rows.selected():
            return list(map(to_host, reduce(add, self.over_blocks(function))))

    def add_up(self, function: Callable[[Rows], Any]) -> Any:
        """Whatever has no device version is done on the host, a block at a time."""

        def on_host(X: Any, weights: Any) -> Any:
            return function(Rows(to_host(X), None if isinstance(weights, float) else to_host(weights)))

        with self.rows.selected():
            return reduce(add, self.over_blocks(on_host))

    def for_each_row(self, params: Params, method: str) -> Any:
        of_block = self.of_block(params, method)
        with self.rows.selected():
            results = self.xp.concat(list(self.over_blocks(lambda X, _: of_block(X))))
            return results - self.penalties[0] if method == "score_samples" and self.penalties else results


def observe_on_device(read: Reader, X: Any, given: Mapping[str, Any], device: str | None, module: str) -> Observations:
    if extra := [role for role, values in given.items() if values is not None and role != "sample_weight"]:
        raise InputError(f"On a device, a fit takes no {extra[0]}.")
    names = None
    if not is_on_device(X):
        table = as_table(X).complete_numbers()
        names = table.names
        X = to_gpu(table.values, str(device))
    rows = DeviceRows(X)
    weights = read_weights(given.get("sample_weight"), Table(np.empty((X.shape[0], 0))))
    with rows.selected():
        at, sample = rows.sampled(sample_size(X.shape[1]), weights)
    observed = read(
        Table(sample, names, lambda row: f"row {at[row]}"), {"sample_weight": None if weights is None else weights[at]}
    )
    if weights is None:
        return replace(observed, out_of_core=Resident(rows, module, float(X.shape[0])))
    unit = observed.weight_unit
    return replace(observed, out_of_core=Resident(DeviceRows(X, weights / unit), module, float(weights.sum() / unit)))
