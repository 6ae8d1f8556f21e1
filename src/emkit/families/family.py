"""What a model asks of a family. Mixtures and their kin differ only in where the rows' shares come from."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.errors import CannotFitError, InputError
from emkit.kernels.posterior import Outputs
from emkit.parameters import Constraint, Escape, Shared

Expectation = Callable[[Rows], tuple[float, Array, Any]]
"""From a batch to its log-likelihood, the count in each component, and the family's statistics."""

Evaluation = Callable[[Rows, Outputs], float]
"""Fills the outputs for a batch. Its result is finite only if every row has a positive density."""

Collapse = tuple[int, str] | None
"""A component whose density has grown without meaning, and what is wrong with it."""

Prepared = TypeVar("Prepared")


class Family(ABC):
    """A kind of distribution, written for all components at once. They are the first axis of every parameter.

    An instance holds only its settings until it is `bound` to a number of components and some columns.
    Missing cells are NaN, and count for nothing.
    """

    name: str
    continuous: bool = True
    """Whether it has a density rather than a mass function."""
    categorical: bool = False
    """Whether it takes any coding, which it then sees as positions among each column's `levels`."""
    censorable: bool = False
    """Whether it takes intervals."""
    support: str = "finite numbers"
    """The values that it allows, in words."""
    equivariance: tuple[str, ...] = ()
    """Which maps of the data leave the fit as it is: "shift", "scale", and "column_scales"."""
    shares_units: bool = False
    """Whether the density measures all columns with one unit."""
    ascends: bool = True
    """False if `maximize` is not meant to raise Q."""
    takes_newton_steps: bool = False
    """Whether `maximize` may overshoot, and so needs `shorten`."""

    rotates: bool = False
    """Whether many parameters give the same density, so that `reported` has to choose."""

    remedy: str = ""
    """The advice for a collapse, if the usual one does not suit."""

    n_components: int
    columns: Sequence[Column]
    parameters: Mapping[str, Constraint]

    # What a family must have.

    @abstractmethod
    def constraints(self) -> dict[str, Constraint]: ...

    @abstractmethod
    def initial(self) -> Params:
        """Any valid parameters on the scale of the columns. The search improves them from partitions."""

    @abstractmethod
    def log_density(self, params: Params, rows: Rows) -> Array:
        """A new array, components x rows."""

    @abstractmethod
    def statistics(self, params: Params, rows: Rows, shares: Array) -> Any:
        """Sums over the rows, weighted by `shares` (components x rows): an array, or a tuple or dict of them."""

    @abstractmethod
    def maximize(self, params: Params, stats: Any) -> Params:
        """Parameters that raise Q, plus the log-prior if there is one, and keep the fixed entries."""

    @abstractmethod
    def gradient(self, params: Params, stats: Any) -> Params:
        """The gradient of Q at `params`, which need not be where the statistics were collected."""

    @abstractmethod
    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        """As many rows from each component as `counts` says, one after another. Totals are those of `like`."""

    # Being set up.

    def settings(self) -> dict[str, Any]:
        """The arguments that make this family again."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def with_settings(self, settings: Mapping[str, Any]) -> "Family":
        return type(self)(**settings)

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = {name: value for name, value in self.settings().items() if value is not defaults[name].default}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def bound(self, n_components: int, columns: Sequence[Column]) -> "Family":
        """A copy for this many components of these columns."""
        family = copy.copy(self)
        family.n_components = n_components
        family.columns = columns
        family.parameters = family.constraints()
        return family

    def holding(self, constraints: Mapping[str, Constraint]) -> Self:
        """A copy whose `maximize` keeps the entries that these constraints fix."""
        family = copy.copy(self)
        family.parameters = {name: constraints[name] for name in self.parameters}
        return family

    def adapted(self, rows: Rows, columns: Sequence[Column], n_components: int, prior: Any) -> "Family":
        """Before it is bound: a copy with any settings that depend on the data, such as a default prior."""
        return self

    def require_enough(self, rows: Rows) -> None:
        """Once it is bound and holds its fixed values: raise CannotFitError if these rows cannot possibly do."""
        if (
            self.continuous
            and rows.complete
            and (distinct := rows.count_distinct(self.n_components)) < self.n_components
        ):
            raise CannotFitError(
                f"{self.n_components} components need as many different rows, but the data have {distinct}. "
                f"Use at most {distinct}."
            )

    @property
    def has_prior(self) -> bool:
        return False

    @property
    def restricted(self) -> bool:
        """Whether there are numbers that it does not allow."""
        return self.support != Family.support and not self.categorical

    def allows(self, values: Array) -> Array:
        """Which values are in the support."""
        return np.ones(values.shape, bool)

    def outside_support(self, rows: Rows) -> Array:
        return ~self.allows(rows.numbers) & ~np.isnan(rows.numbers)

    # Going faster.

    def prepared(self, params: Params, prepare: Callable[[Params], Prepared]) -> Prepared:
        """`prepare(params)`, kept while the same parameters are used, so that a pass does it once for all batches."""
        values = [params[name] for name in self.parameters]
        slot = f"_last_{prepare.__name__}"
        last = vars(self).get(slot)
        if last is None or any(new is not old for new, old in zip(values, last[0], strict=True)):
            last = vars(self)[slot] = values, prepare(params)
        return last[1]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_last_")}

    def expectation(self, params: Params, log_weights: Array, hard: bool, rows: Rows) -> Expectation | None:
        """A mixture's whole E-step in one kernel, if there is one for such rows."""
        return None

    def evaluation(self, params: Params, log_weights: Array, rows: Rows) -> Evaluation | None:
        return None

    @property
    def work_per_row(self) -> float:
        """Roughly, the multiplications that a pass spends on a row."""
        return self.n_components * (60 + 20 * len(self.columns))

    # Helping the search and the loop.

    def features(self, rows: Rows) -> Array:
        """Finite numbers (rows x any) in which rows of one component tend to be close."""
        points = rows.points
        return np.where(np.isnan(points), [column.centre for column in self.columns], points) if rows.gaps else points

    def other_features(self, rows: Rows) -> list[Array]:
        """More such spaces. Unlike `features`, a row's place in them may depend on the other rows."""
        return []

    def interior(self, params: Params) -> Params:
        """A start moved off any boundary, which EM could never leave."""
        return params

    def released(self, params: Params, stats: Any) -> Params | None:
        """If a parameter lies on a boundary that the likelihood pulls it away from: a start with it moved off."""
        return None

    def shorten(self, previous: Params, params: Params) -> Params:
        """After a fall: `params` with every Newton step from `previous` halved."""
        return params

    def step_metric(self, params: Params, importance: Array) -> dict[str, Callable[[Array], Array]]:
        """For parameters whose constraint does not know their scale: how to make a change free of units."""
        return {}

    def log_prior(self, params: Params) -> float:
        return 0.0

    def prior_gradient(self, params: Params) -> Params:
        return {name: np.zeros_like(params[name]) for name in self.parameters}

    # Judging a fit.

    @property
    def exact_m_step(self) -> bool:
        """Whether `maximize` reaches the maximum of Q."""
        return self.ascends and not self.takes_newton_steps

    def hides_more(self, rows: Rows) -> bool:
        """Whether Q takes more as hidden than the rows' components, such as their missing cells."""
        return False

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: Callable[[], Array]) -> Collapse:
        return None

    def on_boundary(self, params: Params) -> str | None:
        """In words, a boundary that users should be warned of."""
        return None

    def fits_exactly(self, params: Params, counts: Array) -> bool:
        """Whether the data have no noise at all, so that a collapse of every component is the right answer."""
        return False

    def escapes(self, params: Params, stats: Any) -> Iterator[Escape]:
        """As `Model.escapes`."""
        return iter(())

    def influence(
        self, params: Params, row: Rows, component: int, counts: Array, without: Callable[[], Params]
    ) -> bool:
        """Whether this one row all but sets the component's spread. `without` takes an EM step without it."""
        return False

    def estimates(self, component: int) -> bool:
        """Whether the component has anything that is not fixed."""
        return any(constraint.free[component].any() for constraint in self.parameters.values())

    # Showing a fit.

    def location(self, params: Params) -> Array:
        """Components x anything: components are sorted by it, first column first."""
        return np.column_stack([params[name].reshape(self.n_components, -1) for name in self.parameters])

    def reported(self, params: Params, reference: Params | None = None) -> Params:
        """As `Model.reported`."""
        return params

    def affinity(self, params: Params, reference: Params) -> Array:
        """How well each component of `params` (columns) explains rows drawn from each of `reference`."""
        k = self.n_components
        n_draws = 64
        drawn = Rows(self.sample(reference, np.full(k, n_draws), np.random.default_rng(0)))
        return np.maximum(self.log_density(params, drawn), -1e100).reshape(k, k, n_draws).mean(axis=2).T

    def stable_order(self, params: Params) -> Array:
        return np.lexsort(self.location(params).T[::-1])

    def permuted(self, params: Params, order: Array) -> Params | None:
        """The parameters of the components in another order, or None if they are not interchangeable."""
        return {name: params[name][order] for name in self.parameters}

    def entry_label(self, name: str, index: tuple[int, ...], components: Sequence[str]) -> str | None:
        """Such as "0, waiting" for one entry of a parameter, or None if it is not worth showing."""
        constraint = self.parameters[name]
        names = [str(column.name) for column in self.columns]
        labels = [components[index[0]]]
        labels += [
            names[i] if n == len(names) else str(i) for i, n in zip(index[1:], constraint.shape[1:], strict=True)
        ]
        shared = constraint.axes if isinstance(constraint, Shared) else ()
        return ", ".join("all" if axis in shared else label for axis, label in enumerate(labels))

    def columns_of(self, name: str) -> list[str | int]:
        """The columns that a parameter is for."""
        return [column.name for column in self.columns]

    @property
    def kinds(self) -> Sequence["Family"]:
        """Itself, or the unlike families of its components."""
        return [self]

    def family_of(self, column: int) -> "Family":
        return self

    def profile(self, params: Params) -> Iterator[tuple[Any, Any, Array]]:
        """Lines for a table of the classes: a column's name, what is shown of it, and a value for each component."""
        for j, column in enumerate(self.columns):
            for name, constraint in self.parameters.items():
                if constraint.shape[1:] == (len(self.columns),):
                    yield column.name, name, params[name][:, j]

    def measures(self) -> list[str]:
        """What the likelihood is of. Only likelihoods of the same things can be compared."""
        return [f"the {'density' if self.continuous else 'mass'} of {column}" for column in self.columns]

    def completed(self, params: Params, rows: Rows, component: int, rng: np.random.Generator | None) -> Array:
        """The rows with each cell that is not known exactly replaced by its conditional mean, or by a draw."""
        raise InputError(f"The {self.name} family cannot impute: it has no `completed` method.")

    def impute(self, params: Params, rows: Rows, shares: Array, rng: np.random.Generator | None) -> Array:
        """The same over all components, given each row's `shares`. For draws, these are 0 or 1."""
        filled = np.zeros(rows.values.shape)
        for component, own in enumerate(shares):
            if len(members := np.flatnonzero(own)):
                filled[members] += own[members, None] * self.completed(params, rows[members], component, rng)
        return filled
