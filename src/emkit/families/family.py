"""What a model asks of a family. Mixtures and HMMs differ only in where the responsibilities come from.

The jobs that have a default are in `defaults`, and those that only some families do are in `abilities`.
"""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.errors import CannotFitError, InputError
from emkit.families.abilities import Imputation
from emkit.families.defaults import Display, Ordering, Prior, Search, Support
from emkit.parameters import Constraint
from emkit.protocols import supports

Prepared = TypeVar("Prepared")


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
    remedy : str
        The advice for a collapse, if the usual one does not suit.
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
    released, escapes, influence, fits_exactly, affinity
        Help the search and the verdict with boundaries, separation, outliers, exact fits and label switching.
    """

    name: str
    censorable: bool = False
    equivariance: tuple[str, ...] = ()
    shares_units: bool = False
    ascends: bool = True
    takes_newton_steps: bool = False
    rotates: bool = False
    remedy: str = ""

    @abstractmethod
    def constraints(self) -> dict[str, Constraint]: ...

    @abstractmethod
    def initial(self) -> Params:
        """Any valid parameters on the scale of the columns. The search improves them from partitions."""

    @abstractmethod
    def log_density(self, params: Params, rows: Rows) -> Array:
        """A new array, components x rows."""

    @abstractmethod
    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Any:
        """Collect the statistics of the M-step."""

    @abstractmethod
    def maximize(self, params: Params, stats: Any) -> Params:
        """Parameters that raise Q, plus the log-prior if there is one, and keep the fixed entries."""

    @abstractmethod
    def gradient(self, params: Params, stats: Any) -> Params:
        """The gradient of Q at `params`, which need not be where the statistics were collected."""

    @abstractmethod
    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        """As many rows from each component as `counts` says, one after another. Totals are those of `like`."""

    def settings(self) -> dict[str, Any]:
        """The arguments that make this family again."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def with_settings(self, settings: Mapping[str, Any]) -> "Family":
        return type(self)(**settings)

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = {name: value for name, value in self.settings().items() if value is not defaults[name].default}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def bound(self, n_components: int, columns: Sequence[Column]) -> Self:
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
        distinct = rows.count_distinct(self.n_components) if self.continuous and rows.complete else np.inf
        if distinct < self.n_components:
            raise CannotFitError(
                f"{self.n_components} components need as many different rows, but the data have {distinct}. "
                f"Use at most {distinct}."
            )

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

    @property
    def work_per_row(self) -> float:
        """Roughly, the multiplications that a pass spends on a row."""
        return self.n_components * (60 + 20 * len(self.columns))

    @property
    def exact_m_step(self) -> bool:
        """Whether `maximize` reaches the maximum of Q."""
        return self.ascends and not self.takes_newton_steps

    def hides_more(self, rows: Rows) -> bool:
        """Whether Q takes more as hidden than the rows' components, such as their missing cells."""
        return False

    def estimates(self, component: int) -> bool:
        """Whether the component has anything that is not fixed."""
        return any(constraint.free[component].any() for constraint in self.parameters.values())

    @property
    def kinds(self) -> Sequence["Family"]:
        """Itself, or the unlike families of its components."""
        return [self]

    def family_of(self, column: int) -> "Family":
        return self

    def impute(self, params: Params, rows: Rows, responsibilities: Array, rng: np.random.Generator | None) -> Array:
        """Fill in the missing and censored cells."""
        filled = np.zeros(rows.values.shape)
        for component, own in enumerate(responsibilities):
            if len(members := np.flatnonzero(own)):
                filled[members] += own[members, None] * imputer(self).completed(params, rows[members], component, rng)
        return filled


def imputer(family: Family) -> Imputation:
    """The family, if it can impute."""
    if not supports(family, Imputation):
        raise InputError(f"The {family.name} family cannot impute: it has no `completed` method.")
    return family
