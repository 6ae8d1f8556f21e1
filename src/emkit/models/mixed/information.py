"""The observed information of a linear mixed model, at a cost that does not grow with its coefficients.

Their block is X' V⁻¹ X, which every pass has. The rest takes differences of the score along the few variances.
"""

from collections.abc import Iterator

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.models.mixture.model import MixtureStats
from emkit.parameters import Coordinates
lazy from emkit.models.mixed.model import GrowthMixture

_SHORTEST_STEP = 1e-4


class LinearForms:
    def __init__(self, model: GrowthMixture, stats: MixtureStats, coordinates: Coordinates) -> None:
        self.model = model
        self.coordinates = coordinates
        family = model.family
        self.coefficients = coordinates.slices["coefficients"]
        self.variances = np.arange(self.coefficients.stop, coordinates.size)
        coarseness = max(family.coarseness(coordinates.origin).values(), default=0.0)
        self.step = max(_SHORTEST_STEP, coarseness ** (1 / 3) / 3)
        self.curvature = stats.components.coefficients.curvature[0]
        self.directions = coordinates.pushforward(np.eye(coordinates.size))
        self.basis = self.directions["coefficients"][self.coefficients, 0] @ family.linear.to_standard.T
        changes = family.variances.in_components({name: own[:, 0] for name, own in self.directions.items()})
        expected = np.vecdot(changes @ stats.components.variances.curvature[0], changes)
        expected[self.coefficients] = np.vecdot(self.basis @ self.curvature, self.basis)
        self.yardstick = expected / (stats.counts.sum() * family.design.mean_size)

    def _beside(self, coordinate: int) -> Iterator[Params]:
        """A step ahead and a step behind, along a straight line."""
        origin = self.coordinates.origin
        for step in (self.step, -self.step):
            yield {name: value + step * self.directions[name][coordinate] for name, value in origin.items()}

    def sums(self, data: Rows) -> tuple[tuple[MixtureStats, float], ...]:
        return tuple(self.model.sums(params, data) for j in self.variances for params in self._beside(j))

    def information(self, sums: tuple[tuple[MixtureStats, float], ...]) -> Array:
        size = self.coordinates.size
        information = np.zeros((size, size))
        information[self.coefficients, self.coefficients] = self.basis @ self.curvature @ self.basis.T
        for j, ahead, behind in zip(self.variances, sums[::2], sums[1::2], strict=True):
            information[j] = (self._score(behind) - self._score(ahead)) / (2 * self.step)
            information[self.coefficients, j] = information[j, self.coefficients]
        return (information + information.T) / 2

    def _score(self, sums: tuple[MixtureStats, float]) -> Array:
        stats, _ = self.model.with_objective(sums, 0.0)
        gradient = self.model.gradient(stats.components.coefficients.origin, stats)
        return self.coordinates.pullback(np.zeros(self.coordinates.size), gradient)

    def unit_scores(self, data: Rows) -> Array:
        pairs = (self._beside(j) for j in range(self.coordinates.size))
        heights = np.array([[self.model.row_log_likelihoods(params, data) for params in pair] for pair in pairs])
        return (heights[:, 0] - heights[:, 1]) / (2 * self.step)

    def score_products(self, power: int, data: Rows) -> Array:
        scores = self.unit_scores(data)
        return scores * data.weight_of_each**power @ scores.T
