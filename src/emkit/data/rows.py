"""Observations, with everything that belongs to each row."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from emkit.arrays import Array


@dataclass(frozen=True)
class Rows:
    values: Array
    """Rows x columns, of any real type and layout. It may be the caller's array, so it is never written to."""
    weights: Array | None = None
    labels: Array | None = None
    """Each row's component, or -1 where that is not known."""
    frequencies: bool = True
    """Whether a weight counts rows that were really observed."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: slice | Array) -> "Rows":
        return Rows(
            self.values[which],
            None if self.weights is None else self.weights[which],
            None if self.labels is None else self.labels[which],
            self.frequencies,
        )

    @cached_property
    def n(self) -> float:
        """The number of observations: the sum of the weights."""
        return float(len(self) if self.weights is None else self.weights.sum())

    @property
    def weight_of_each(self) -> Array:
        return np.broadcast_to(1.0, len(self)) if self.weights is None else self.weights

    @property
    def numbers(self) -> Array:
        """The values as float64. Ask this of a batch, where a copy is small."""
        return np.asarray(self.values, np.float64)

    def labelled(self, labels: Array | None) -> "Rows":
        return Rows(self.values, self.weights, labels, self.frequencies)

    def weighted(self, weights: Array | None, *, frequencies: bool = True) -> "Rows":
        return replace(self, weights=weights, frequencies=frequencies)

    def of_columns(self, positions: Array) -> "Rows":
        """Some of the columns, in their order."""
        return self if len(positions) == self.values.shape[1] else replace(self, values=self.values[:, positions])

    def unweighted(self) -> "Rows":
        """Each row that has any weight, once."""
        return self.weighted(None if self.weights is None else np.sign(self.weights))

    def spaced(self, size: int) -> "Rows":
        """At most `size` rows with weight, from all over the data, chosen without regard to a seed."""
        present = None if self.weights is None or self.weights.all() else np.flatnonzero(self.weights)
        n = len(self) if present is None else len(present)
        if n <= size:
            return self if present is None else self[present]
        # Multiples of the golden ratio fall evenly, and keep step with no period in the data.
        chosen = np.unique((np.arange(size) * 0.6180339887498949 % 1 * n).astype(int))
        return self[chosen if present is None else present[chosen]]

    def count_distinct(self, enough: int) -> int:
        """The number of different rows that have weight, or any number from `enough` up."""
        for rows in (self.spaced(4 * enough), self):
            seen: set[bytes] = set()
            for first in range(0, len(rows), 1 << 16):
                batch = rows[first : first + (1 << 16)].spaced(1 << 16)
                values = np.ascontiguousarray(batch.numbers + 0.0)  # The sum turns -0.0 into 0.0.
                seen.update(values.view(f"V{8 * values.shape[1]}").ravel().tolist())
                if len(seen) >= enough:
                    return len(seen)
        return len(seen)
