"""A mixture of one column, from which values outside a known range were never recorded.

The unrecorded rows are hidden data too. Their expected number joins the E-step as two intervals.
"""

from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.data.batches import add
from emkit.errors import InferenceError
from emkit.families import Family
from emkit.models.mixture.model import Mixture, MixtureStats
from emkit.parameters import Coordinates


class TruncatedMixture(Mixture):
    """The parameters, weights included, are those of the mixture before truncation."""

    def stacked(self, n_runs: int) -> None:
        """Its E-step is for one run."""

    def __init__(self, family: Family, limits: tuple[float, float], **settings: Any) -> None:
        super().__init__(family, **settings)
        self.limits = limits
        lower, upper = limits
        self._inside = Rows(np.array([[lower]]), upper=np.array([[upper]]))
        outside = Rows(np.array([[-np.inf], [upper]]), upper=np.array([[lower], [np.inf]]))
        self._outside = outside[np.isfinite(limits) & ~family.outside_support(outside)[:, 0]]

    def with_one_component(self) -> Mixture | None:
        one = super().with_one_component()
        return one and TruncatedMixture(one.family, self.limits, n_jobs=self.n_jobs)

    def _log_probabilities(self, params: Params, intervals: Rows) -> Array:
        return np.logaddexp.reduce(self.family.log_density(params, intervals) + super().log_weights(params)[:, None])

    def log_weights(self, params: Params) -> Array:
        """Less the log-probability of being recorded, which makes the density one of recorded values."""
        return super().log_weights(params) - self._log_probabilities(params, self._inside)

    def e_step(self, params: Params, data: Rows) -> tuple[MixtureStats, float]:
        stats, log_likelihood = super().e_step(params, data)
        if len(self._outside):
            log_odds = self._log_probabilities(params, self._outside) - self._log_probabilities(params, self._inside)
            unrecorded = self._outside.weighted(data.n * np.exp(np.minimum(log_odds, 200)))
            stats = MixtureStats(*add(tuple(stats), tuple(super().e_step(params, unrecorded)[0])))
        return stats, log_likelihood

    def independent_rows(self, data: Rows) -> bool:
        return False

    def closed_forms(self, params: Params, stats: MixtureStats, coordinates: Coordinates) -> None:
        """The probability of being recorded has none."""

    def sample(self, params: Params, n_rows: int, rng: np.random.Generator, like: Rows | None = None) -> Rows:
        share = float(np.exp(self._log_probabilities(params, self._inside)[0]))
        if n_rows > 1e8 * share:
            raise InferenceError(
                f"Only {share:.2g} of the mixture lies inside the truncation, which is too little to sample."
            )
        kept: list[Rows] = []
        while (n_wanted := n_rows - sum(map(len, kept))) > 0:
            drawn = super().sample(params, min(int(1.1 * n_wanted / share) + 10, 10**7), rng)
            inside = (drawn.values[:, 0] >= self.limits[0]) & (drawn.values[:, 0] <= self.limits[1])
            kept.append(drawn[inside][:n_wanted])
        labels = np.concatenate([rows.labels for rows in kept])
        return Rows(np.concatenate([rows.values for rows in kept]), labels=labels)
