"""Gaussians whose means are drawn towards those of a background model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emkit.arrays import Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.families.family import Family
from emkit.families.gaussian.family import Gaussian
from emkit.families.gaussian.moments import Moments, outer


class AdaptedGaussian(Gaussian):
    """Each mean is N(the `background`'s, covariance / `relevance`): as if so many rows lay there.

    The model holds the covariances fixed.
    """

    has_prior = True

    def __init__(self, covariance_type: str, background: Params, relevance: float) -> None:
        super().__init__(covariance_type, ridge=0.0)
        self.background = {name: np.asarray(value, float) for name, value in background.items()}
        self.relevance = float(relevance)

    def adapted(self, rows: Rows, columns: Sequence[Column], n_components: int, prior: Any) -> Family:
        return self

    def require_enough(self, rows: Rows) -> None:
        """A component that has no rows stays where it is."""

    def _made_up_rows(self, centres: Any, like: Any) -> Moments:
        offsets = self.background["means"] - centres
        weights = np.full(len(centres), self.relevance)
        squares = self.relevance * outer(offsets, offsets, like)
        return Moments(centres, weights, self.relevance * offsets, squares, weights)

    def maximize(self, params: Params, stats: Moments) -> Params:
        return super().maximize(params, stats + self._made_up_rows(stats.centres, params["covariances"]))

    def log_prior(self, params: Params) -> float:
        offsets = params["means"] - self.background["means"]
        slopes = self.prior_gradient(params)["means"]
        constant = self.peaks(params).sum() + offsets.size * np.log(self.relevance) / 2
        return float(constant + np.sum(offsets * slopes) / 2)

    def prior_gradient(self, params: Params) -> Params:
        return self.gradient(params, self._made_up_rows(params["means"], params["covariances"]))
