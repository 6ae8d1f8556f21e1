"""What a model asks of a family. Mixtures and their kin differ only in where the rows' shares come from."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.kernels.posterior import Outputs
from emkit.parameters import Constraint

Expectation = Callable[[Rows], tuple[float, Array, Any]]
"""From a batch to its log-likelihood, the count in each component, and the family's statistics."""

Evaluation = Callable[[Rows, Outputs], float]
"""Fills the outputs for a batch. Its result is finite only if every row has a positive density."""


class Family(ABC):
    """A kind of distribution. Every parameter has one entry per component along its first axis."""

    n_components: int
    columns: Sequence[Column]
    parameters: Mapping[str, Constraint]

    continuous: bool = True
    """Whether it has a density rather than a mass function."""

    ascends: bool = True
    """Whether `maximize` never lowers Q."""

    @property
    def exact_m_step(self) -> bool:
        """Whether `maximize` reaches the maximum of Q."""
        return self.ascends

    def bound(self, n_components: int, columns: Sequence[Column]) -> Self:
        """A copy for this many components of these columns."""
        family = copy.copy(self)
        family.n_components, family.columns = n_components, columns
        family.parameters = family.constraints()
        return family

    def holding(self, constraints: Mapping[str, Constraint]) -> Self:
        """A copy whose `maximize` keeps the entries that these constraints fix."""
        family = copy.copy(self)
        family.parameters = {name: constraints[name] for name in self.parameters}
        return family

    @abstractmethod
    def constraints(self) -> dict[str, Constraint]: ...

    @abstractmethod
    def initial(self) -> Params:
        """Any valid parameters on the scale of the columns. The search improves them from partitions."""

    @abstractmethod
    def log_density(self, params: Params, rows: Rows) -> Array:
        """Components x rows."""

    @abstractmethod
    def statistics(self, params: Params, rows: Rows, shares: Array) -> Any:
        """Sums over the rows, weighted by `shares` (components x rows), that add up over batches."""

    @abstractmethod
    def maximize(self, params: Params, stats: Any) -> Params:
        """Parameters that raise Q, plus the log-prior if there is one."""

    @abstractmethod
    def gradient(self, params: Params, stats: Any) -> Params:
        """The gradient of Q at `params`, which need not be where the statistics were collected."""

    @abstractmethod
    def sample(self, params: Params, counts: Array, rng: np.random.Generator) -> Array:
        """As many rows from each component as `counts` says, one component after another."""

    @abstractmethod
    def expectation(self, params: Params, log_weights: Array, hard: bool) -> Expectation:
        """A mixture's E-step. Log-weights beyond the last component belong to flat densities."""

    @abstractmethod
    def evaluation(self, params: Params, log_weights: Array) -> Evaluation: ...

    @abstractmethod
    def location(self, params: Params) -> Array:
        """Components x anything: components are sorted by it, first column first."""

    @property
    def equivariance(self) -> tuple[str, ...]:
        """Which maps of the data leave the fit as it is: "shift", "scale", and "column_scales"."""
        return ()

    @property
    def shares_units(self) -> bool:
        """Whether the density measures all columns with one unit."""
        return False

    @property
    def work_per_row(self) -> float:
        """Roughly, the multiplications that a pass spends on a row."""
        return self.n_components * (30 + 4 * len(self.columns))

    def axis_labels(self, name: str) -> list[list[str]]:
        """What the positions along each axis of a parameter stand for, after the first."""
        names = [str(column.name) for column in self.columns]
        return [names if n == len(names) else list(map(str, range(n))) for n in self.parameters[name].shape[1:]]

    def features(self, rows: Rows) -> Array:
        """Finite numbers (rows x any) in which rows of one component tend to be close."""
        return rows.numbers

    def log_prior(self, params: Params) -> float:
        return 0.0

    def prior_gradient(self, params: Params) -> Params:
        return {name: np.zeros_like(params[name]) for name in self.parameters}

    def rulers(self, params: Params, importance: Array) -> dict[str, Callable[[Array], Array]]:
        """For parameters whose constraint does not know their scale: how to make a change free of units."""
        return {}

    def collapse(self, params: Params, counts: Array, count_rows: Callable[[], Array]) -> tuple[int, str] | None:
        """A component whose density has grown without meaning, and what is wrong with it."""
        return None

    def influence(
        self, params: Params, row: Rows, component: int, counts: Array, without: Callable[[], Params]
    ) -> bool:
        """Whether this one row all but sets the component's spread. `without` takes an EM step without it."""
        return False
