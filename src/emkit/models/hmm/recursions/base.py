"""What the recursions of any chain give."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.models.hmm.transitions.chain import Chain, PathCounts

LogDensity = Callable[[Rows], Array]
Statistics = Callable[[Rows, Array], Any]


class Expected(NamedTuple):
    log_likelihood: Any
    counts: PathCounts
    components: Any
    """The statistics of the emissions."""


class Filtered(NamedTuple):
    states: Array
    """Rows x states: the log-probabilities, given each row and those before it."""
    predictive: Array
    """The log-density of each row given those before it."""
    last: Array
    """The log-probabilities of all that the chain remembers after the last row. Another call can go on from them."""


class Recursions(ABC):
    """The densities have a line for each state or, if they depend on earlier states too, for each history."""

    def __init__(self, log_density: LogDensity, chain: Chain, data: Rows) -> None:
        self.log_density = log_density
        self.chain = chain
        self.data = data
        self.k = len(chain.initial)

    @abstractmethod
    def expected(self, statistics: Statistics) -> Expected:
        """The E-step, with the `statistics` of the weighted posterior."""

    @abstractmethod
    def filtered(self, before: Array | None = None) -> Filtered:
        """`before` is the `last` of the rows that came earlier, if the first of these starts no sequence."""

    @abstractmethod
    def predicted(self) -> Array:
        """Rows x lines of the densities: the probabilities given the earlier rows alone."""

    @abstractmethod
    def smoothed(self) -> Array:
        """Rows x states, times the weights."""

    @abstractmethod
    def path(self) -> Array:
        """The most probable one."""

    @abstractmethod
    def drawn_paths(self, n_paths: int, rng: np.random.Generator) -> Array:
        """Paths x rows, from their distribution given the data."""

    def filtered_states(self) -> Array:
        return self.filtered().states

    def predictive(self) -> Array:
        return self.filtered().predictive

    def log_likelihood(self) -> float:
        return float(self.data.weight_of_each @ self.predictive())
