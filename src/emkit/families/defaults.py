"""What every family needs but few have to write: mixins with one job each, whose defaults suit most."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.kernels.ordering import lexical_order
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
        """Say which values are in the support.

        Parameters
        ----------
        values : ndarray
            Any numbers.

        Returns
        -------
        ndarray of bool
            True for each that is.
        """
        return np.ones(values.shape, bool)

    def outside_support(self, rows: Rows) -> Array:
        """Find the observed cells that no component could have made.

        Parameters
        ----------
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        ndarray of bool
            Rows x columns.
        """
        return ~self.allows(rows.numbers) & ~np.isnan(rows.numbers)


class Prior(Bound):
    """The prior on the parameters. By default it is flat."""

    @property
    def has_prior(self) -> bool:
        """Whether the fit is a posterior mode."""
        return False

    def log_prior(self, params: Params) -> float:
        """Evaluate the prior.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        float
            Its log-density, up to a constant.
        """
        return 0.0

    def prior_gradient(self, params: Params) -> Params:
        """Differentiate `log_prior`.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        dict
            The derivative in each entry of each parameter.
        """
        return {name: np.zeros_like(params[name]) for name in self.parameters}


class Search(Bound):
    """How starts are made and steps are measured."""

    def features(self, rows: Rows) -> Array:
        """Place the rows in a space where those of one component tend to be close, for the first partitions.

        Parameters
        ----------
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        ndarray
            Rows x features, without gaps.
        """
        points = rows.points
        return np.where(np.isnan(points), [column.centre for column in self.columns], points) if rows.gaps else points

    def feature_steps(self) -> Array | None:
        """Give the step of each of the `features`, if all are coarsely rounded."""
        return None

    def other_features(self, rows: Rows) -> list[Array]:
        """Give more such spaces. Unlike in `features`, a row's place in them may depend on the other rows.

        Parameters
        ----------
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        list of ndarray
            Each is rows x features. By default there are none.
        """
        return []

    def interior(self, params: Params) -> Params:
        """Move a start off any boundary, which EM could never leave.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        dict
            Parameters nearby.
        """
        return params

    def step_metric(self, params: Params, importance: Array) -> Metric:
        """Say how to measure a step, for parameters whose constraint does not know their scale.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        importance : ndarray
            The weight of each component in the length of a step.

        Returns
        -------
        dict
            By parameter, a linear function that frees a change in it of its units.
        """
        return {}


class Ordering(Bound):
    """The order of the components, which the likelihood leaves open."""

    def location(self, params: Params) -> Array:
        """Give the keys by which components are sorted.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        ndarray
            Components x keys, the most important first.
        """
        return np.column_stack([params[name].reshape(self.n_components, -1) for name in self.parameters])

    def stable_order(self, params: Params) -> Array:
        """Find the order in which to show the components.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        ndarray of int
            Their positions, sorted by `location`.
        """
        return lexical_order(self.location(params))

    def permuted(self, params: Params, order: Array) -> Params | None:
        """Put the components in another order.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        order : ndarray of int
            The component that comes to each position.

        Returns
        -------
        dict or None
            The parameters, or None if the order would mix up unlike components.
        """
        return {name: params[name][order] for name in self.parameters}


class Display(Bound):
    """How a fit is labelled in summaries and tables."""

    def entry_label(self, name: str, index: tuple[int, ...], components: Sequence[str]) -> str | None:
        """Label one entry of a parameter.

        Parameters
        ----------
        name : str
            The name of a parameter.
        index : tuple of int
            The entry's position.
        components : sequence of str
            The components' names.

        Returns
        -------
        str or None
            The label, or None for an entry that is not shown.
        """
        constraint = self.parameters[name]
        names = [str(column.name) for column in self.columns]
        axes = zip(index[1:], constraint.shape[1:], strict=True)
        labels = [components[index[0]], *(names[i] if n == len(names) else str(i) for i, n in axes)]
        return ", ".join("all" if axis in constraint.axes else label for axis, label in enumerate(labels))

    def columns_of(self, name: str) -> list[str | int]:
        """Name the columns that a parameter is for.

        Parameters
        ----------
        name : str
            The name of a parameter.

        Returns
        -------
        list
            The names.
        """
        return [column.name for column in self.columns]

    def profile(self, params: Params) -> Profile:
        """Describe the components, column by column.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Yields
        ------
        tuple
            A column's name, what is shown of it, and a value for each component.
        """
        per_column = [name for name, c in self.parameters.items() if c.shape[1:] == (len(self.columns),)]
        return self.by_column({name: params[name] for name in per_column})

    def by_column(self, shown: Mapping[str, Array]) -> Profile:
        """Make a profile from tables.

        Parameters
        ----------
        shown : dict
            By label, an array of components x columns.

        Yields
        ------
        tuple
            A line, as for `profile`.
        """
        for j, column in enumerate(self.columns):
            yield from ((column.name, label, values[:, j]) for label, values in shown.items())

    def measures(self) -> list[str]:
        """Say what the likelihood is of. Only likelihoods of the same things can be compared.

        Returns
        -------
        list of str
            A phrase for each column.
        """
        return [f"the {'density' if self.continuous else 'mass'} of {column}" for column in self.columns]

    def on_boundary(self, params: Params) -> str | None:
        """Describe any boundary that users should be warned of.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        str or None
            A sentence, or None if there is nothing to say.
        """
        return None
