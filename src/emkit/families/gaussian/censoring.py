"""Gaussian cells that are known only to lie in an interval. Their columns must be independent.

The kernels see such a cell as missing. Here we add what the interval says beyond that.
"""

import numpy as np

from emkit.arrays import Array
from emkit.data.interval_cells import IntervalCells
from emkit.data.rows import Rows
from emkit.families import tails


class Censoring:
    def __init__(self, rows: Rows, means: Array, variances: Array) -> None:
        self.cells = cells = IntervalCells.of(rows)
        self.n_rows, self.d = rows.values.shape
        self.means = means[:, cells.column_of_kind]
        self.sds = np.sqrt(variances[:, cells.column_of_kind])
        self.ends = (cells.lower - self.means) / self.sds, (cells.upper - self.means) / self.sds

    def log_probabilities(self) -> Array:
        """Components x rows."""
        of_cells = np.maximum(tails.log_normal_between(*self.ends), -1e300)[:, self.cells.kinds]
        return np.array([np.bincount(self.cells.rows, own, self.n_rows) for own in of_cells])

    def extra_moments(self, responsibilities: Array) -> tuple[Array, Array]:
        counts = self.cells.counts(responsibilities)
        mean, square = tails.normal_moments_between(*self.ends)
        sums = self.cells.by_column(counts * self.sds * mean, self.d)
        return sums, self.cells.by_column(counts * self.sds**2 * (square - 1), self.d)

    def fill(self, values: Array, component: int, rng: np.random.Generator | None) -> None:
        """Write each cell's conditional mean, or a draw."""
        kinds = self.cells.kinds
        lower, upper = (end[component] for end in self.ends)
        if rng is None:
            z = tails.normal_moments_between(lower, upper)[0][kinds]
        else:
            levels = rng.random(len(kinds))
            z = tails.quantiles_between(lower[kinds], upper[kinds], levels, tails.log_normal_between, 1.0)
        drawn = self.means[component, kinds] + self.sds[component, kinds] * z
        values[self.cells.rows, self.cells.columns] = np.clip(drawn, self.cells.lower[kinds], self.cells.upper[kinds])

    def tilt(self, values: Array, component: int) -> None:
        """From the log of the mean of exp(x) for a missing cell, to that for the interval."""
        lower = self.ends[0][component]
        upper = self.ends[1][component]
        sds = self.sds[component]
        change = tails.log_normal_between(lower - sds, upper - sds) - tails.log_normal_between(lower, upper)
        values[self.cells.rows, self.cells.columns] += change[self.cells.kinds]
