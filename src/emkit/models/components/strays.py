"""A few rows, far from all the others, that take a component for themselves or set the spread of one."""

from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.data.repeats import original_rows
from emkit.fitting import Place
from emkit.inference.verdict import Diagnosis, listing

MANY_COMPONENTS = 20
"""Among more, one that goes to outliers is not missed."""


class Strays(NamedTuple):
    rows: Array
    component: int
    alone: bool
    """Whether they have the component to themselves. If not, they set its spread."""

    def diagnosis(self, data: Rows, place: Place, noun: str, remedy: str, collapsed: bool = False) -> Diagnosis:
        rows = original_rows(data, self.rows)
        named = listing(list(map(place, rows.tolist())))
        check = "Check those rows. If they are outliers, remove them"
        if len(rows) == 1:
            check = "Check that row. If it is an outlier, remove it"
        advice = f"{check}, or use {remedy}." if remedy else f"{check}."
        if not self.alone:
            return Diagnosis(
                "degenerate", f"The spread of {noun.lower()} {self.component} is set by {named} alone.", advice
            )
        reason = f"{noun} {self.component} holds {named} and nothing else."
        return Diagnosis("degenerate" if collapsed else "boundary", reason, advice)


def few_of(n: float) -> int:
    """How many rows are too few to be a group: 5% of a small table, 1% of a larger one, and 10 at most."""
    return int(np.clip(n / 100, min(np.ceil(n / 20), 5), 10))


def smallest_component(counts: Array) -> int | None:
    """If it has a few rows only, and there is no component to spare."""
    smallest = int(counts.argmin())
    is_small = 0.5 < counts[smallest] < few_of(counts.sum()) + 0.5
    return smallest if is_small and 1 < len(counts) <= MANY_COMPONENTS else None


def far_below(log_densities: Array) -> float:
    """The level under which a row is not of the population that has these. For one Gaussian column, 6.5 deviations."""
    low, median = np.quantile(log_densities, [0.05, 0.5], method="higher")
    return float(median - 12 - 5 * (median - low))
