"""A family, true parameters, and data drawn from them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emkit.arrays import Params
from emkit.data import Rows
from emkit.data.columns import Column, describe_columns
from emkit.engine import Problem, Result, Settings, begin, finish
from emkit.engine.search import SearchBudget, search
from emkit.families import Family
from emkit.models.mixture.model import Mixture


class Trial:
    """A mixture of a family with known parameters, and data drawn from it.

    Parameters
    ----------
    family : Family
        The family to test.
    truth : dict
        The parameters to draw from. The components should be well apart.
    columns : int or sequence of Column
        Their number or, if the family needs levels or trials, a description of each.
    gaps : bool
        Whether a tenth of the cells are missing.
    intervals : bool
        Whether a tenth are censored on either side, and another tenth binned.
    n_rows : int
        The number of rows.
    seed : int
        For the draws.
    """

    def __init__(
        self,
        family: Family,
        truth: Mapping[str, Any],
        columns: int | Sequence[Column] = 1,
        *,
        gaps: bool = False,
        intervals: bool = False,
        n_rows: int = 2000,
        seed: int = 0,
    ) -> None:
        self.family = family
        self.rng = np.random.default_rng(seed)
        self.columns = [Column(j) for j in range(columns)] if isinstance(columns, int) else columns
        self.k = len(truth.get("weights", next(iter(truth.values()))))
        source = Mixture(family.bound(self.k, [replace(column, censored=intervals) for column in self.columns]))
        self.truth = source.space.read_valid({"weights": np.full(self.k, 1 / self.k), **truth}, "truth")
        drawn = source.sample(self.truth, n_rows, self.rng)
        assert drawn.labels is not None
        self.rows = self._coarsened(drawn.labelled(None), gaps, intervals)
        self.model = self.model_for(self.rows)
        # A poor start that still knows which component is which: most rows have a random label.
        random_labels = self.rng.integers(self.k, size=n_rows)
        self.start_labels = np.where(self.rng.random(n_rows) < 0.4, drawn.labels, random_labels)
        self.start = self.model.from_partition(self.rows, self.start_labels)

    def _coarsened(self, rows: Rows, gaps: bool, intervals: bool) -> Rows:
        lower = rows.values.copy()
        upper = rows.values.copy()
        for j in range(lower.shape[1] if intervals else 0):
            edges = np.r_[-np.inf, np.quantile(lower[:, j], [0.1, 0.4, 0.5, 0.9]), np.inf]
            bins = np.searchsorted(edges, lower[:, j]) - 1
            hidden = bins % 2 == 0
            lower[hidden, j] = edges[bins[hidden]]
            upper[hidden, j] = edges[bins[hidden] + 1]
        missing = gaps & (self.rng.random(lower.shape) < 0.1)
        lower[missing] = upper[missing] = np.nan
        return rows.with_cells(lower, upper if intervals else None, gaps=gaps)

    def model_for(self, rows: Rows) -> Mixture:
        """Make a mixture of the family for some rows.

        Parameters
        ----------
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        Mixture
            Bound to their columns.
        """
        measured = describe_columns(rows, [column.name for column in self.columns])
        columns = [replace(m, levels=c.levels, trials=c.trials) for m, c in zip(measured, self.columns, strict=True)]
        return Mixture(self.family.adapted(rows, columns, self.k, None).bound(self.k, columns))

    def problem(self, rows: Rows | None = None) -> Problem:
        """Pair the model with data.

        Parameters
        ----------
        rows : Rows, optional
            By default, those that were drawn.

        Returns
        -------
        Problem
            For the engine.
        """
        return Problem(self.model, self.rows if rows is None else rows)

    def fit(self, start: Params | None = None) -> Result:
        """Fit the model to the rows that were drawn.

        Parameters
        ----------
        start : dict, optional
            By default, the search finds one.

        Returns
        -------
        Result
            The fit.
        """
        if start is None:
            return search(self.problem(), Settings(), SearchBudget(share=0.3), {}, self.rng)
        return finish(begin(self.problem(), start), Settings())
