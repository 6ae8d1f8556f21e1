"""Regressions. The coordinates are the standard coefficients, and then relative changes in the other parameters."""

from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.families.expansions.base import Expansion, diagonal
lazy from emkit.families.regression.family import Regression


def times_predictors(slopes: Array, Z: Array) -> Array:
    """From slopes in some linear predictors (any x lines x rows) to those in their coefficients."""
    return (slopes[:, :, None] * Z.T).reshape(len(slopes), -1, len(Z))


class Coefficientwise(Expansion):
    def __init__(self, family: Regression, params: Params) -> None:
        self.family = family
        self.lines = family.linear
        self.params = params
        self.size = self.lines.size + len(self.lines.others)

    def tangents(self, changes: Params) -> Array:
        coefficients = self.lines.standard(changes["coefficients"])
        others = [(changes[name] / self.params[name])[..., None] for name in self.lines.others]
        return np.concatenate([coefficients.reshape(-1, self.family.n_components, self.lines.size), *others], axis=2)

    def scores(self, rows: Rows) -> Array:
        in_predictors, *others = self.family.row_slopes(self.params, rows)
        return np.concatenate([times_predictors(in_predictors, self.family.predictors.of(rows)), *others], axis=1)

    def sums(self, rows: Rows, responsibilities: Array) -> Any:
        quadratic = self.family.statistics(self.params, rows, responsibilities)
        return quadratic.slope, quadratic.curvature

    def curvature(self, sums: Any) -> Array:
        """A Newton step is taken in the logs of the other parameters, whose bending is undone here."""
        slope, curvature = sums
        return curvature + diagonal(slope * (np.arange(self.size) >= self.lines.size))
