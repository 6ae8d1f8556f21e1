"""A family, true parameters, and data drawn from them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emkit.arrays import Params
from emkit.data.columns import Column, describe_columns
from emkit.data.rows import Rows
from emkit.engine.loop import Result, Settings, begin, finish
from emkit.engine.problem import Problem
from emkit.engine.search import Effort, search
from emkit.families.family import Family
from emkit.models.mixture import Mixture


class Trial:
    """A mixture of the family with the `truth` as its parameters, which should be well apart."""

    def __init__(
        self, family: Family, truth: Mapping[str, Any], n_columns: int = 1, n_rows: int = 2000, seed: int = 0
    ) -> None:
        self.family, self.rng = family, np.random.default_rng(seed)
        self.k = len(next(iter(truth.values())))
        source = Mixture(family.bound(self.k, [Column(j) for j in range(n_columns)]))
        self.truth = source.space.read_valid({"weights": np.full(self.k, 1 / self.k), **truth}, "truth")
        drawn = source.sample(self.truth, n_rows, self.rng)
        assert drawn.labels is not None
        self.rows = drawn.labelled(None)
        self.model = self.model_for(self.rows)
        # A poor start that still knows which component is which: most rows have a random label.
        self.start_labels = np.where(
            self.rng.random(n_rows) < 0.4, drawn.labels, self.rng.integers(self.k, size=n_rows)
        )
        self.start = self.model.from_partition(self.rows, self.start_labels)

    def model_for(self, rows: Rows) -> Mixture:
        return Mixture(self.family.bound(self.k, describe_columns(rows, list(range(rows.values.shape[1])))))

    def problem(self, rows: Rows | None = None) -> Problem:
        return Problem(self.model, self.rows if rows is None else rows)

    def fit(self, start: Params | None = None) -> Result:
        if start is None:
            return search(self.problem(), Settings(), Effort(), {}, self.rng)
        return finish(begin(self.problem(), start), Settings())
