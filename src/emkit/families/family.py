"""What a model asks of a family. Mixtures and HMMs differ only in where the responsibilities come from.

The jobs that have a default are in `defaults`, and those that only some families do are in `abilities`.
"""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.errors import CannotFitError, InputError
from emkit.families.abilities import Imputation
from emkit.families.defaults import Display, Ordering, Prior, Search, Support
from emkit.parameters import Constraint
from emkit.protocols import supports


class Family(Support, Prior, Search, Ordering, Display, ABC):
    """A kind of distribution, written for all components at once. They are the first axis of every parameter.

    A subclass writes `name`, `constraints`, `initial`, `log_density`, `statistics`, `maximize`, `gradient` and
    `sample`. An instance holds only its settings until it is `bound` to a number of components and some columns.
    Missing cells are NaN, and count for nothing.

    Attributes
    ----------
    name : str
        What summaries and saved files call it.
    continuous : bool
        Whether it has a density rather than a mass function.
    categorical : bool
        Whether it takes any coding, which it then sees as positions among each column's `levels`.
    censorable : bool
        Whether it takes intervals.
    support : str
        The values that it allows, in words.
    equivariance : tuple of str
        The maps of the data that leave the fit as it is: any of "shift", "scale" and "column_scales".
    shares_units : bool
        Whether the density measures all columns with one unit.
    ascends : bool
        False if `maximize` is not meant to raise Q.
    takes_newton_steps : bool
        Whether `maximize` may overshoot, and so needs `shorten`.
    rotates : bool
        Whether many parameters give the same density, so that `reported` has to choose.
    skips_weightless : bool
        Whether its `expectation` passes quickly over runs of rows that have no weight.
    directional : bool
        Whether it sees only each row's direction. It then keeps constant columns, and takes sparse rows and no noise.
    remedy : str
        The advice for a collapse, if the usual one does not suit.
    yields_to_t : bool
        Whether the t family could take its place, if it is continuous. That is then the advice for outliers.
    n_components, columns, parameters
        Once it is bound: k, a description of each column, and the constraint on each parameter.

    Notes
    -----
    The methods below have no default. Each adds an ability, and has its types in `emkit.families.abilities`.

    completed(params, rows, component, rng)
        For imputation: return the rows with their gaps filled by conditional means or, given `rng`, by draws.
    collapse(params, stats, counts, count_rows)
        Return a degenerate component and what is wrong with it, or None.
    shorten(previous, params)
        Return `params` with every Newton step from `previous` halved.
    reported(params, reference)
        Of the parameters that give the same density, return those to show.
    expectation(params, log_weights, hard, rows), evaluation(params, log_weights, rows)
        Return a mixture's E-step, or its posterior, as one kernel.
    released, escapes, fits_exactly, gain_from_ties, on_floor, affinity
        Help the search and the verdict with boundaries, separation, exact fits, ties and label switching.
    """

    name: str
    censorable: bool = False
    equivariance: tuple[str, ...] = ()
    shares_units: bool = False
    ascends: bool = True
    takes_newton_steps: bool = False
    rotates: bool = False
    directional: bool = False
    skips_weightless: bool = False
    remedy: str = ""
    yields_to_t: bool = True

    @abstractmethod
    def constraints(self) -> dict[str, Constraint]:
        """Declare the parameters. It is called when the family is bound.

        Returns
        -------
        dict
            The constraint on each parameter, by name.
        """

    @abstractmethod
    def initial(self) -> Params:
        """Make a provisional start, which the search improves from partitions.

        Returns
        -------
        dict
            Any valid parameters on the scale of the columns.
        """

    @abstractmethod
    def log_density(self, params: Params, rows: Rows) -> Array:
        """Evaluate every component at every row.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        ndarray
            A new array of log-densities, components x rows.
        """

    @abstractmethod
    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Any:
        """Collect the statistics of the M-step.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        rows : Rows
            The observations. Missing cells are NaN.
        responsibilities : ndarray
            Components x rows: the posterior probabilities, times the rows' weights.

        Returns
        -------
        object
            Arrays, or tuples and dicts of them, which add up over batches of rows.
        """

    @abstractmethod
    def maximize(self, params: Params, stats: Any) -> Params:
        """Take the M-step.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        stats : object
            The expected statistics, from the E-step.

        Returns
        -------
        dict
            Parameters that raise Q, plus the log-prior if there is one, and keep the fixed entries.
        """

    @abstractmethod
    def gradient(self, params: Params, stats: Any) -> Params:
        """Differentiate Q at `params`, which need not be where the statistics were collected.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        stats : object
            The expected statistics, from the E-step.

        Returns
        -------
        dict
            The derivative in each entry, as if all were free.
        """

    @abstractmethod
    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        """Draw rows from each component in turn.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        counts : ndarray of int
            How many rows each component gives.
        rng : Generator
            The source of random numbers.
        like : Rows, optional
            Rows whose totals, trials and covariates the new ones have.

        Returns
        -------
        ndarray
            Rows x columns.
        """

    def settings(self) -> dict[str, Any]:
        """Give the arguments that make this family again.

        Returns
        -------
        dict
            The arguments, by name.
        """
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def with_settings(self, settings: Mapping[str, Any]) -> Family:
        """Make a family of the same kind.

        Parameters
        ----------
        settings : dict
            As from `settings`.

        Returns
        -------
        Family
            A new one, not yet bound.
        """
        return type(self)(**settings)

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = {name: value for name, value in self.settings().items() if value is not defaults[name].default}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def bound(self, n_components: int, columns: Sequence[Column]) -> Self:
        """Bind the family to a number of components and some columns.

        Parameters
        ----------
        n_components : int
            The number of components.
        columns : sequence of Column
            A description of each column.

        Returns
        -------
        Family
            A copy with `n_components`, `columns` and `parameters`.
        """
        family = copy.copy(self)
        family.n_components = n_components
        family.columns = columns
        family.parameters = family.constraints()
        return family

    def holding(self, constraints: Mapping[str, Constraint]) -> Self:
        """Take on fixed values.

        Parameters
        ----------
        constraints : dict
            The constraint on each parameter, with its fixed entries.

        Returns
        -------
        Family
            A copy whose `maximize` keeps them.
        """
        family = copy.copy(self)
        family.parameters = {name: constraints[name] for name in self.parameters}
        return family

    def adapted(self, rows: Rows, columns: Sequence[Column], n_components: int, prior: Any) -> Family:
        """Before it is bound: fill in any settings that depend on the data, such as a default prior.

        Parameters
        ----------
        rows : Rows
            The observations. Missing cells are NaN.
        columns : sequence of Column
            A description of each column.
        n_components : int
            The number of components.
        prior : dict or None
            What the model's `prior` setting gives, or None for no prior.

        Returns
        -------
        Family
            A copy, or itself if there are none.
        """
        return self

    def require_enough(self, rows: Rows) -> None:
        """Refuse rows that cannot possibly do, once the family is bound and holds its fixed values.

        Parameters
        ----------
        rows : Rows
            The observations. Missing cells are NaN.

        Raises
        ------
        CannotFitError
            If there are too few different rows.
        """
        distinct = rows.count_distinct(self.n_components) if self.continuous and rows.complete else np.inf
        if distinct < self.n_components:
            raise CannotFitError(
                f"{self.n_components} components need as many different rows, but the data have {distinct}. "
                f"Use at most {distinct}."
            )

    def prepared[Prepared](self, params: Params, prepare: Callable[[Params], Prepared]) -> Prepared:
        """Keep a result while the same parameters are used, so that a pass computes it once for all batches.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        prepare : function
            Takes the parameters.

        Returns
        -------
        object
            `prepare(params)`.
        """
        values = [params[name] for name in self.parameters]
        slot = f"_last_{prepare.__name__}"
        last = vars(self).get(slot)
        if last is None or any(new is not old for new, old in zip(values, last[0], strict=True)):
            last = vars(self)[slot] = values, prepare(params)
        return last[1]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_last_")}

    @property
    def work_per_row(self) -> float:
        """Roughly, the multiplications that a pass spends on a row."""
        return self.n_components * (60 + 20 * len(self.columns))

    @property
    def exact_m_step(self) -> bool:
        """Whether `maximize` reaches the maximum of Q."""
        return self.ascends and not self.takes_newton_steps

    def hides_more(self, rows: Rows) -> bool:
        """Say whether Q takes more as hidden than the rows' components, such as their missing cells.

        Parameters
        ----------
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        bool
            By default, False.
        """
        return False

    def estimates(self, component: int) -> bool:
        """Say whether a component has anything to estimate.

        Parameters
        ----------
        component : int
            The position of a component.

        Returns
        -------
        bool
            False if all its parameters are fixed.
        """
        return any(constraint.free[component].any() for constraint in self.parameters.values())

    @property
    def kinds(self) -> Sequence[Family]:
        """Itself, or the unlike families of its components."""
        return [self]

    def family_of(self, column: int) -> Family:
        """Find the family that describes a column.

        Parameters
        ----------
        column : int
            The column's position.

        Returns
        -------
        Family
            Itself, or in a mixed table one of its parts.
        """
        return self

    def impute(self, params: Params, rows: Rows, responsibilities: Array, rng: np.random.Generator | None) -> Array:
        """Fill in the missing and censored cells.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        rows : Rows
            The observations. Missing cells are NaN.
        responsibilities : ndarray
            Components x rows: the posterior probabilities, times the rows' weights.
        rng : Generator or None
            For draws. None gives conditional means.

        Returns
        -------
        ndarray
            Rows x columns. Only the cells that were unknown are to be used.
        """
        filled = np.zeros(rows.values.shape)
        for component, own in enumerate(responsibilities):
            if len(members := np.flatnonzero(own)):
                filled[members] += own[members, None] * imputer(self).completed(params, rows[members], component, rng)
        return filled


def widened[Own: Family](family: Own, n_runs: int) -> Own | None:
    """A bound family again, with the components of that many runs. None for a user's own, which may tie them."""
    ours = type(family).__module__.startswith("emkit.")
    is_mixed = family.n_components > 1  # One component has no floor.
    return family.bound(n_runs * family.n_components, family.columns) if ours and is_mixed else None


def stacked_if_unshared[Own: Family](family: Own, n_runs: int) -> Own | None:
    """For a family whose M-step takes each component on its own, unless they share a parameter."""
    shared = any(0 in constraint.axes for constraint in family.parameters.values())
    return None if shared else widened(family, n_runs)


def imputer(family: Family) -> Imputation:
    """The family, if it can impute."""
    if not supports(family, Imputation):
        raise InputError(f"The {family.name} family cannot impute: it has no `completed` method.")
    return family


def chosen(chances: Array, rng: np.random.Generator | None, axis: int) -> Array:
    """The most probable alternative along an axis or, given a generator, one drawn by its chance."""
    return (chances if rng is None else chances / rng.exponential(size=chances.shape)).argmax(axis=axis)


def with_cells_set(rows: Rows, cells: Array, value: float, *, gaps: bool) -> Rows:
    """The rows with one exact value, or NaN, in these cells."""
    upper = None if rows.upper is None else np.where(cells, value, rows.upper)
    return rows.with_cells(np.where(cells, value, rows.numbers), upper, gaps=gaps)
