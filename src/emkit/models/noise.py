"""A uniform component, for rows that belong to no cluster."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emkit.arrays import Array
from emkit.data.rows import Rows


@dataclass(frozen=True)
class Box:
    """The density is one over the box's volume, and stays so outside it: a new outlier is noise too."""

    lower: Array
    upper: Array

    @classmethod
    def around(cls, rows: Rows) -> "Box":
        values = rows.values if rows.weights is None or rows.weights.all() else rows.values[rows.weights > 0]
        return cls(np.nanmin(values, axis=0).astype(float), np.nanmax(values, axis=0).astype(float))

    @cached_property
    def log_density(self) -> float:
        widths = self.upper - self.lower
        return -float(np.log(widths[widths > 0]).sum())

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        return rng.uniform(self.lower, self.upper, (n_rows, len(self.lower)))
