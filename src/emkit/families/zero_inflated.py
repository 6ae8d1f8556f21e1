"""Extra zeros in one column."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.families.abilities import Collapse, RowCounts
from emkit.families.composite import Composite
from emkit.families.defaults import Profile
from emkit.families.expansions.base import Branching, Constants, Expansion, Sum
from emkit.families.family import Family, imputer, with_cells_set
from emkit.families.univariate.exponential_family import safe_log
from emkit.parameters import Constraint, Probability, Shared


def _zeros(rows: Rows) -> tuple[Array, Array, Array]:
    """Which rows are known to be zero, which might be, and which are observed at all."""
    lower = rows.numbers[:, 0]
    upper = lower if rows.upper is None else rows.upper[:, 0]
    zero = (lower == 0) & (upper == 0)
    return zero, zero | ((lower < 0) & (upper >= 0)), ~np.isnan(lower)


def _without_zeros(rows: Rows) -> Rows:
    return with_cells_set(rows, _zeros(rows)[0][:, None], np.nan, gaps=True)


class ZeroInflated(Composite):
    """Zero with `zero_probabilities`, or else a value of another family.

    Parameters
    ----------
    family : Family
        Of counts or amounts. If it is continuous, every zero is extra.
    shared : bool, optional
        Whether all components have the same probability. That is the default for a table of this one column, where
        only their sum could be known.
    """

    def __init__(self, family: Family, shared: bool | None = None) -> None:
        simple = isinstance(family, Family) and len(family.kinds) == 1
        if not simple or family.categorical or family.name == "multinomial":
            raise InputError(f"ZeroInflated takes a family of counts or amounts, such as Poisson(), not {family!r}.")
        self.family = family
        self.shared = shared
        self.name = f"zero_inflated_{family.name}"
        self.support = f"0, or {family.support}"
        self.continuous = family.continuous
        self.censorable = family.censorable

    def adapted(self, rows: Rows, columns: Sequence[Column], n_components: int, prior: Any) -> Family:
        return ZeroInflated(self.family.adapted(self.rows_for(0, rows), columns, n_components, prior), self.shared)

    def make_parts(self) -> list[Family]:
        if len(self.columns) != 1:
            raise InputError(f"{self.name} is for one column at a time.")
        return [self.family.bound(self.n_components, self.columns)]

    def constraints(self) -> dict[str, Constraint]:
        k = self.n_components
        constraints = super().constraints()
        self.equivariance = ()
        return constraints | {"zero_probabilities": Shared(Probability((k if self.shared is False else 1, 1)), (k, 1))}

    def rows_for(self, part: int, rows: Rows) -> Rows:
        return rows.derived("without_zeros", _without_zeros) if self.continuous else rows

    def outside_support(self, rows: Rows) -> Array:
        return self.parts[0].outside_support(self.rows_for(0, rows))

    def initial(self) -> Params:
        return super().initial() | {"zero_probabilities": np.full((self.n_components, 1), 0.2)}

    def interior(self, params: Params) -> Params:
        inside = np.clip(params["zero_probabilities"], 0.02, 0.95)
        return super().interior(params) | {"zero_probabilities": self.parameters["zero_probabilities"].impose(inside)}

    def _branches(self, params: Params, rows: Rows) -> tuple[Array, Array]:
        """The log-density, and the log-probability that the cell came from the inner family."""
        zero, maybe_zero, observed = rows.derived("zeros", _zeros)
        p = params["zero_probabilities"]
        ordinary = self.parts[0].log_density(self.inner(0, params), self.rows_for(0, rows)) + observed * safe_log(1 - p)
        if self.continuous:
            ordinary[:, zero] = -np.inf
        densities = ordinary.copy()
        densities[:, maybe_zero] = np.logaddexp(ordinary[:, maybe_zero], safe_log(p))
        return densities, ordinary - densities

    def log_density(self, params: Params, rows: Rows) -> Array:
        return self._branches(params, rows)[0]

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Any:
        observed = responsibilities * rows.derived("zeros", _zeros)[2]
        ordinary = observed * np.exp(self._branches(params, rows)[1])
        counts = np.array([(observed - ordinary).sum(axis=1), ordinary.sum(axis=1)])[:, :, None]
        return *super().statistics(params, rows, ordinary), counts

    def hides_more(self, rows: Rows) -> bool:
        return True

    def maximize(self, params: Params, stats: Any) -> Params:
        constraint = self.parameters["zero_probabilities"]
        counts = stats[1]
        extra, ordinary = counts if self.shared is False else counts.sum(axis=1, keepdims=True)
        total = extra + ordinary
        probabilities = np.where(total > 0, extra / np.maximum(total, 1e-300), params["zero_probabilities"])
        return super().maximize(params, stats) | {"zero_probabilities": constraint.impose(probabilities)}

    def gradient(self, params: Params, stats: Any) -> Params:
        extra, ordinary = stats[1]
        p = params["zero_probabilities"]
        slope = extra / np.maximum(p, 1e-300) - ordinary / np.maximum(1 - p, 1e-300)
        return super().gradient(params, stats) | {"zero_probabilities": slope}

    def _chance_of_ordinary(self, params: Params, rows: Rows) -> Array:
        """Components x rows: the probability that a cell, even a missing one, is no extra zero."""
        return np.where(_zeros(rows)[2], np.exp(self._branches(params, rows)[1]), 1 - params["zero_probabilities"])

    def expansion(self, params: Params) -> Expansion | None:
        """Expand each component's log-density to second order, for information in one pass.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        Expansion or None
            Its scores and curvature. None leaves the information to differences.
        """

        def posterior(rows: Rows) -> Array:
            return np.stack([ordinary := self._chance_of_ordinary(params, rows), 1 - ordinary], axis=1)

        if (inner := self._expansion_of(0, params)) is None:
            return None
        p = params["zero_probabilities"]
        weights = Constants(np.c_[1 - p, p], lambda changes: changes["zero_probabilities"] * [-1, 1])
        branches = np.arange(2 * self.n_components)
        return Branching(Sum([weights, inner], [branches, branches[::2]], len(branches)), 2, posterior)

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        ordinary = stats[1][1, :, 0]
        return super().collapse(params, stats, ordinary, lambda: count_rows() * ordinary / np.maximum(counts, 1e-300))

    def gain_from_ties(self, params: Params, stats: Any, counts: Array) -> float:
        return super().gain_from_ties(params, stats, stats[1][1, :, 0])

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        values = self.parts[0].sample(self.inner(0, params), counts, rng, like)
        return np.where(rng.random(values.shape) < params["zero_probabilities"].repeat(counts, axis=0), 0, values)

    def completed(self, params: Params, rows: Rows, component: int, rng: np.random.Generator | None) -> Array:
        """Fill each missing or censored cell under one component.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        rows : Rows
            The observations. Missing cells are NaN.
        component : int
            The position of a component.
        rng : Generator or None
            For draws. None gives conditional means.

        Returns
        -------
        ndarray
            Rows x columns.
        """
        ordinary = self._chance_of_ordinary(params, rows)[component, :, None]
        values = imputer(self.parts[0]).completed(self.inner(0, params), self.rows_for(0, rows), component, rng)
        return values * (ordinary if rng is None else rng.random(ordinary.shape) < ordinary)

    def profile(self, params: Params) -> Profile:
        yield self.columns[0].name, "extra zeros", params["zero_probabilities"][:, 0]
        yield from super().profile(params)

    def measures(self) -> list[str]:
        return [f"{measure}, with a mass at zero" if self.continuous else measure for measure in super().measures()]
