"""What a large job is, and how much effort it is given."""

from dataclasses import dataclass

import numpy as np

from emkit.data import Rows
from emkit.engine import EMRun, SearchBudget
from emkit.models.codebook.mending import codebook
from emkit.models.codebook.points import Partition, dense_points
from emkit.models.codebook.sparse import sparse_points

FEW_STEPS = 10
"""A caller who allows no more than these is counting the steps."""


def is_large(rows: Rows, k: int) -> bool:
    """Whether a race of whole fits would cost too much, and find too little."""
    n, d = rows.values.shape
    return rows.sparse is not None or (k >= 24 and k * d >= 1024 and n * k * d >= 4_000_000 and n >= 2 * k)


def best_partition(
    rows: Rows, k: int, budget: SearchBudget, rng: np.random.Generator, n_jobs: int | None,
    *, share_units: bool = True, fewest: float = 0.0,
) -> Partition | None:  # fmt: skip
    """The best of `n_init` codebooks, with its centres in the rows' own units, or None if this way does not suit."""
    if rows.sparse is None and budget.method not in (None, "kmeans"):
        return None
    if rows.weights is not None:
        rows = rows.weighted(rows.weights * np.count_nonzero(rows.weights) / rows.n)
    with np.errstate(all="ignore"):
        points = dense_points(rows, share_units, n_jobs) if rows.sparse is None else sparse_points(rows, n_jobs)
        tries = (codebook(points, k, fewest, rng) for _ in range(budget.n_init or 1))
        best = min(tries, key=lambda partition: partition.inertia)
        if not points.resolves(best):
            return None
    return best._replace(centres=best.centres[:, : points.d] / points.frame.scale + points.frame.origin)


@dataclass(frozen=True)
class SmallGainRule:
    """The last iteration gained no more than `least`: in all, or `per_row`."""

    least: float
    per_row: bool = False

    def __call__(self, run: EMRun) -> bool:
        return run.n_iter > 0 and run.plain_gain <= self.least * (run.problem.n if self.per_row else 1)
