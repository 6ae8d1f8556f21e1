"""What every family needs but few have to write: mixins with one job each, whose defaults suit most."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.parameters import Constraint, Metric

Profile = Iterator[tuple[str | int, object, Array]]
"""Lines for a table of the components: a column's name, what is shown of it, and a value for each component."""


class Bound:
    """What a family knows once it is bound, which is all that the mixins rely on."""

    continuous: bool = True
    categorical: bool = False
    n_components: int
    columns: Sequence[Column]
    parameters: Mapping[str, Constraint]


class Support(Bound):
    """Which values can occur. By default, all."""

    support: str = "finite numbers"

    @property
    def restricted(self) -> bool:
        """Whether there are numbers that it does not allow."""
        return self.support != Support.support and not self.categorical

    def allows(self, values: Array) -> Array:
        """Say which values are in the support."""
        return np.ones(values.shape, bool)

    def outside_support(self, rows: Rows) -> Array:
        """Find the observed cells that no component could have made."""
        return ~self.allows(rows.numbers) & ~np.isnan(rows.numbers)


class Prior(Bound):
    """The prior on the parameters. By default it is flat."""

    @property
    def has_prior(self) -> bool:
        """Whether the fit is a posterior mode."""
        return False

    def log_prior(self, params: Params) -> float:
        """The log-density of the prior, up to a constant."""
        return 0.0

    def prior_gradient(self, params: Params) -> Params:
        """The derivative of `log_prior`."""
        return {name: np.zeros_like(params[name]) for name in self.parameters}


class Search(Bound):
    """How starts are made and steps are measured."""

    def features(self, rows: Rows) -> Array:
        """Place the rows in a space where those of one component tend to be close, for the first partitions."""
        points = rows.points
        return np.where(np.isnan(points), [column.centre for column in self.columns], points) if rows.gaps else points

    def other_features(self, rows: Rows) -> list[Array]:
        """Give more such spaces. Unlike in `features`, a row's place in them may depend on the other rows."""
        return []

    def interior(self, params: Params) -> Params:
        """Move a start off any boundary, which EM could never leave."""
        return params

    def step_metric(self, params: Params, importance: Array) -> Metric:
        """Say how to measure a step, for parameters whose constraint does not know their scale."""
        return {}


class Ordering(Bound):
    """The order of the components, which the likelihood leaves open."""

    def location(self, params: Params) -> Array:
        """The keys by which components are sorted."""
        return np.column_stack([params[name].reshape(self.n_components, -1) for name in self.parameters])

    def stable_order(self, params: Params) -> Array:
        """The order in which to show the components."""
        return np.lexsort(self.location(params).T[::-1])

    def permuted(self, params: Params, order: Array) -> Params | None:
        """Put the components in another order."""
        return {name: params[name][order] for name in self.parameters}


class Display(Bound):
    """How a fit is labelled in summaries and tables."""

    def entry_label(self, name: str, index: tuple[int, ...], components: Sequence[str]) -> str | None:
        """Label one entry of a parameter."""
        constraint = self.parameters[name]
        names = [str(column.name) for column in self.columns]
        axes = zip(index[1:], constraint.shape[1:], strict=True)
        labels = [components[index[0]], *(names[i] if n == len(names) else str(i) for i, n in axes)]
        return ", ".join("all" if axis in constraint.axes else label for axis, label in enumerate(labels))

    def columns_of(self, name: str) -> list[str | int]:
        """Name the columns that a parameter is for."""
        return [column.name for column in self.columns]

    def profile(self, params: Params) -> Profile:
        """Describe the components, column by column."""
        for j, column in enumerate(self.columns):
            for name, constraint in self.parameters.items():
                if constraint.shape[1:] == (len(self.columns),):
                    yield column.name, name, params[name][:, j]

    def by_column(self, shown: Mapping[str, Array]) -> Profile:
        """Make a profile from tables."""
        for j, column in enumerate(self.columns):
            yield from ((column.name, label, values[:, j]) for label, values in shown.items())

    def measures(self) -> list[str]:
        """Say what the likelihood is of. Only likelihoods of the same things can be compared."""
        return [f"the {'density' if self.continuous else 'mass'} of {column}" for column in self.columns]

    def on_boundary(self, params: Params) -> str | None:
        """Describe any boundary that users should be warned of."""
        return None
