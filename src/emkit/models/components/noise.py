"""A uniform component, for rows that belong to no cluster."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows


@dataclass(frozen=True)
class Box:
    """The density is one over the box's volume, and stays so outside it: a new outlier is noise too."""

    lower: Array
    upper: Array
    discrete: Array | bool = False
    """The columns of whole numbers. The box reaches half a unit beyond those, so its density is their probability."""

    @classmethod
    def around(cls, rows: Rows) -> Box:
        present = rows.spaced(len(rows))
        values = present.values if present.upper is None else present.points
        return cls(np.nanmin(values, axis=0).astype(float), np.nanmax(values, axis=0).astype(float))

    @cached_property
    def log_density(self) -> float:
        widths = self.upper - self.lower
        return -float(np.log(widths[widths > 0]).sum())

    def gain_from_rounding(self, steps: Array) -> float:
        """What a row's log-density would lose if the box held its rounded values whole, to half a step beyond them."""
        widths = self.upper - self.lower
        is_short = (widths > 0) & ~np.asarray(self.discrete)
        return float(np.log1p(steps[is_short] / widths[is_short]).sum())

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        return self._rounded(rng.uniform(self.lower, self.upper, (n_rows, len(self.lower))))

    def _rounded(self, values: Array) -> Array:
        return np.where(self.discrete, np.rint(values), values)

    def _ends(self, rows: Rows) -> tuple[Array, Array]:
        """What each cell may be, as far as that is inside the box."""
        upper = rows.numbers if rows.upper is None else rows.upper
        return np.fmax(rows.numbers, self.lower), np.fmin(upper, self.upper)

    def log_excess(self, rows: Rows) -> Array:
        """What a row's density gains over `log_density` from its cells that are not known exactly."""
        if rows.complete:
            return np.zeros(len(rows))
        lower, upper = self._ends(rows)
        exact = rows.values == (rows.values if rows.upper is None else rows.upper)
        # A limit may be the box's own edge, so an interval is given at least a sliver of it.
        widths = np.maximum(upper - lower, 1e-3 * (self.upper - self.lower))
        return np.log(np.where(exact | (widths == 0), 1, widths)).sum(axis=1)

    def completed(self, rows: Rows, rng: np.random.Generator | None) -> Array:
        lower, upper = self._ends(rows)
        return self._rounded(lower + (upper - lower) * (0.5 if rng is None else rng.random(lower.shape)))


def without_extremes(features: Array) -> list[Array]:
    """If a few rows are so far out that they would decide every partition: the features with those drawn in."""
    low, high = np.quantile(features, [0.05, 0.95], axis=0)
    is_stretched = (high > low) & (np.ptp(features, axis=0) > 5 * (high - low))
    return [np.where(is_stretched, np.clip(features, low, high), features)] if is_stretched.any() else []
