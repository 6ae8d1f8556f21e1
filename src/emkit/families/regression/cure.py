"""Survival times of which a share are infinite: the mixture cure model of Boag, Berkson and Gage, and Farewell."""

from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.families.abilities import Collapse, RowCounts
from emkit.families.regression.inflated import RegressionWithAtom


class CureRegression(RegressionWithAtom):
    """Its parts are the regression for the time of those who are not cured, and that for being cured."""

    prefix = "cure"
    atom = np.inf
    words = "cured"

    def may_be_atom(self, rows: Rows) -> Array:
        return np.arange(0) if rows.upper is None else np.flatnonzero(rows.upper[:, 0] == np.inf)

    def expected(self, params: Params, rows: Rows) -> Array:
        return np.full((self.n_components, len(rows)), np.inf)

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        """Only those who are not cured tell of a component's scale."""
        uncured = stats[0].mass
        return super().collapse(params, stats, uncured, lambda: count_rows() * uncured / np.maximum(counts, 1e-300))
