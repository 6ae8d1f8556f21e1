"""Models whose hidden data put each row in one of a few components. The search knows how to start these."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.engine.model import Model


class PartitionedModel(Model, ABC):
    n_components: int
    work_per_row: float
    """Roughly, the multiplications that a pass spends on a row."""

    features_share_units: bool = False
    """Whether the model itself measures all features with one unit, as a spherical covariance does."""

    feature_steps: Array | None = None
    """The step of each feature, if all are coarsely rounded."""

    needs_every_component: bool = True
    """False if a component may do best by staying empty."""

    @abstractmethod
    def e_step(self, params: Params, data: Any) -> tuple[Any, float]: ...

    @abstractmethod
    def m_step(self, params: Params, stats: Any) -> Params: ...

    def n_observations(self, data: Any) -> float:
        return data.n

    @abstractmethod
    def features(self, data: Any) -> tuple[Array, Array]:
        """Numbers (rows x any) in which rows of one component tend to be close, and each row's weight."""

    def other_features(self, data: Any) -> list[Array]:
        """More such spaces, for the search to take in turn."""
        return []

    @abstractmethod
    def from_partition(self, data: Any, labels: Array, near: Params | None = None) -> Params:
        """One M-step from each row's component, or -1 for none. The statistics are collected at `near`."""

    @abstractmethod
    def log_joint(self, params: Params, data: Any) -> Array:
        """Rows x components: up to a constant in each row, the log-posterior. Further columns stand for -1."""

    def work_per_pass(self, data: Any) -> float:
        return len(data) * self.work_per_row

    def independent_rows(self, data: Any) -> bool:
        """Whether all that Q takes as hidden is an independent component for each row, as Louis' formula assumes."""
        return False

    def samples_for_search(self, data: Any, rng: np.random.Generator) -> list[Any]:
        """For large data: ever larger weighted parts of them, which have about the same optima."""
        return []

    def shaken(self, params: Params, data: Any, rng: np.random.Generator) -> Params | None:
        """A start near a fit, by a move of the model's own, to be tried beside those between partitions."""
        return None

    def carried_over(self, params: Params) -> Params:
        """A fit to a sample, as a start for more rows."""
        return params
