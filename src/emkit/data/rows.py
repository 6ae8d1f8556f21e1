"""Observations, with everything that belongs to each row."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.matrices.sparse import SparseCells

_PER_ROW = (
    "values",
    "weights",
    "labels",
    "upper",
    "trials",
    "sequence_starts",
    "covariates",
    "totals",
    "penalties",
    "entry",
    "elapsed",
)


def _part(array: Array | None, which: Any) -> Any:
    are_positions = isinstance(which, np.ndarray) and which.dtype.kind == "i"
    if array is None or not (are_positions and isinstance(array, np.ndarray) and array.flags.c_contiguous):
        return None if array is None else array[which]
    return array.take(which, axis=0)  # Several times faster.


@lru_cache(16)
def _ones(n: int) -> Array:
    return np.broadcast_to(1.0, n)


def spaced_positions(n: int, size: int) -> Array:
    """Multiples of the golden ratio fall evenly, and keep step with no period in the data."""
    return np.arange(n) if n <= size else np.unique((np.arange(size) * 0.6180339887498949 % 1 * n).astype(int))


@dataclass(frozen=True)
class Rows:
    values: Array
    """Rows x columns, of any real type and layout. It may be the caller's array, so it is never written to."""
    weights: Array | None = None
    labels: Array | None = None
    """Each row's component, or -1 where that is not known."""
    frequencies: bool = True
    """Whether a weight counts rows that were really observed."""
    gaps: bool = False
    """Whether any value may be missing (NaN)."""
    upper: Array | None = None
    """Where this differs from `values`, the cell is known only to lie between the two."""
    trials: Array | None = None
    """For each cell of a binomial column, the number of trials."""
    sequence_starts: Array | None = None
    """If the rows come in sequences: which rows are the first of one."""
    covariates: Array | None = None
    """Rows x any: what linear predictors are computed from. They are conditioned on, and never missing."""
    totals: Array | None = None
    """Rows x any: `total_loadings @ row` where that is known although some of its terms are missing, and else NaN."""
    total_loadings: Array | None = None
    penalties: Array | None = None
    """What each row's log-density loses under every component, by breaking a relation among the columns. Or rows x
    components: what it loses under each, by other evidence of its component."""
    entry: Array | None = None
    """For survival times: when each row came under observation. Had it failed before, there would be no row."""
    elapsed: Array | None = None
    """For sequences in continuous time: the time since the row before."""
    _derived: dict[Hashable, Any] = field(default_factory=dict, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.values)

    def __sizeof__(self) -> int:
        """Dask decides by this when to spill a partition, and whether it is worth moving."""
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))

    def __getstate__(self) -> dict[str, Any]:
        """Without what is kept for the next pass, whose views would each become a copy."""
        return {name: value for name, value in vars(self).items() if name != "kept"} | {"_derived": {}}

    def __getitem__(self, which: slice | Array) -> Rows:
        parts = {name: _part(getattr(self, name), which) for name in _PER_ROW}
        return Rows(**parts, frequencies=self.frequencies, gaps=self.gaps, total_loadings=self.total_loadings)

    @cached_property
    def n(self) -> float:
        """The number of observations: the sum of the weights."""
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def sparse(self) -> SparseCells | None:
        """The values, if they are those of a sparse matrix. Only k-means and directions are given such rows."""
        values: object = self.values
        return values if isinstance(values, SparseCells) else None

    @property
    def complete(self) -> bool:
        """Whether every cell is known exactly."""
        return not self.gaps and self.upper is None

    @property
    def informative(self) -> Array:
        """Whether anything is known of each row: a cell, or its label."""
        observed: Array = np.asarray(~np.isnan(self.values).all(axis=1)) if self.gaps else np.ones(len(self), bool)
        if self.totals is not None:
            observed |= ~np.isnan(self.totals).all(axis=1)
        return observed if self.labels is None else observed | (self.labels >= 0)

    @property
    def weight_of_each(self) -> Array:
        return _ones(len(self)) if self.weights is None else self.weights

    @property
    def numbers(self) -> Array:
        """The values as float64. Ask this of a batch, where a copy is small."""
        return np.asarray(self.values, np.float64)

    @property
    def points(self) -> Array:
        """The values, with the middle of each interval or its only finite end in its place."""
        lower = self.numbers
        upper = self.upper
        if upper is None:
            return lower
        return np.where(np.isinf(lower), upper, lower) / 2 + np.where(np.isinf(upper), lower, upper) / 2

    def derived[Derived](self, key: Hashable, derive: Callable[[Rows], Derived]) -> Derived:
        """Something that depends on the cells alone, such as their logarithms, kept for the next pass."""
        if key not in self._derived:
            self._derived[key] = derive(self)
        return self._derived[key]

    @cached_property
    def kept(self) -> dict[Hashable, Any]:
        """Parts of these very rows, weights and labels, kept for the next pass with whatever is derived from them."""
        return {}

    def batches(self, size: int) -> list[tuple[Rows, slice]]:
        """Views, with their places."""
        if self.kept.get("batch size") != size:
            places = [slice(first, first + size) for first in range(0, len(self), size)]
            self.kept.update({"batches": [(self[place], place) for place in places], "batch size": size})
        return self.kept["batches"]

    def with_cells(self, values: Array, upper: Array | None = None, *, gaps: bool | None = None) -> Rows:
        return replace(self, values=values, upper=upper, gaps=self.gaps if gaps is None else gaps, _derived={})

    def exact(self) -> Rows:
        """With every interval as a missing cell."""
        if self.upper is None:
            return self
        return self.derived(
            "exact", lambda rows: rows.with_cells(np.where(self.upper == self.values, self.values, np.nan), gaps=True)
        )

    def labelled(self, labels: Array | None) -> Rows:
        return replace(self, labels=labels)

    def weighted(self, weights: Array | None, *, frequencies: bool = True) -> Rows:
        return replace(self, weights=weights, frequencies=frequencies)

    def of_columns(self, positions: Array) -> Rows:
        """Some of the columns, in this order."""
        if len(positions) == self.values.shape[1] and (positions[1:] > positions[:-1]).all():
            return self
        values = self.values[:, positions]
        upper, trials = (_part(cells, np.s_[:, positions]) for cells in (self.upper, self.trials))
        if upper is not None and not (upper > values).any():
            upper = None
        gaps = self.gaps and bool(np.isnan(values).any())
        part = replace(self, values=values, gaps=gaps, upper=upper, trials=trials, _derived={})
        if self.totals is None or self.total_loadings is None:
            return part
        within = ~np.delete(self.total_loadings, positions, axis=1).any(axis=1)
        loadings = self.total_loadings[within][:, positions]
        return replace(part, totals=self.totals[:, within] if within.any() else None, total_loadings=loadings)

    def unweighted(self) -> Rows:
        """Each row that has any weight, once."""
        return self.weighted(None if self.weights is None else np.sign(self.weights))

    def spaced_at(self, size: int) -> Array:
        """The positions of at most `size` rows with weight, from all over the data, chosen without regard to a seed."""
        if self.weights is None or self.weights.all():
            return spaced_positions(len(self), size)
        return (present := np.flatnonzero(self.weights))[spaced_positions(len(present), size)]

    def spaced(self, size: int) -> Rows:
        return self if len(at := self.spaced_at(size)) == len(self) else self[at]

    def count_distinct(self, enough: int) -> int:
        """The number of different rows that have weight, or any number from `enough` up."""
        if self.sparse is not None:
            return self.sparse[self.spaced_at(len(self))].count_distinct(enough)
        for rows in (self.spaced(4 * enough), self):
            seen: set[bytes] = set()
            for first in range(0, len(rows), 1 << 16):
                batch = rows[first : first + (1 << 16)].spaced(1 << 16)
                values = np.ascontiguousarray(batch.points + 0.0)  # The sum turns -0.0 into 0.0.
                seen.update(values.view(f"V{8 * values.shape[1]}").ravel().tolist())
                if len(seen) >= enough:
                    return len(seen)
        return len(seen)


def joined(parts: Sequence[Rows]) -> Rows:
    """One after another. All must have the same things with their rows."""
    first = parts[0]
    present = (name for name in _PER_ROW if getattr(first, name) is not None)
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in present}
    return replace(first, **arrays, gaps=any(part.gaps for part in parts), _derived={})
