"""Categories under any coding, one per cell, and counts of categories, one per column."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.families.counts import are_counts, log_factorial
from emkit.families.defaults import Profile
from emkit.families.expansions.independent import Categories, CountedCategories
from emkit.families.family import Family, chosen, stacked_if_unshared
from emkit.families.univariate.exponential_family import safe_log
from emkit.kernels import lookup
from emkit.kernels.simd.tiles import in_lanes
from emkit.parameters import Constraint, Metric, Probability, Simplex
from emkit.protocols import supports

_LEAST_SHARE = 1e-13  # Of the counts, for any level: enough to show whether the likelihood wants more there.
_FEATURED_LEVELS = 12


class _ArrayLike(Protocol):
    def tolist(self) -> list[object]: ...


def floored_counts(counts: Array, pseudocount: float) -> Array:
    return counts + (pseudocount or _LEAST_SHARE * np.add.reduce(counts, axis=-1, keepdims=True))


def released_table(simplex: Simplex, table: Array, counts: Array, to: float = 1e-3) -> Array | None:
    """If a probability near zero is growing all the same: the table with it raised."""
    growing = (table < 1e-6) & simplex.free & (counts > 1.01 * table * counts.sum(axis=-1, keepdims=True))
    return simplex.impose(np.where(growing, to, table)) if growing.any() else None


def indicators(columns: Sequence[Column], rows: Rows) -> Array:
    """Rows x levels. In a column with very many, several levels share one."""
    blocks = []
    for column, codes in zip(columns, rows.numbers.T, strict=True):
        size = min(len(column.levels), _FEATURED_LEVELS)
        folded = codes if size == len(column.levels) else codes % size
        found = folded == np.arange(int(size == 2), size)[:, None]
        blocks.append(np.where(np.isnan(codes), 1 / size, found) if rows.gaps else found)
    return np.concatenate(blocks, dtype=float).T


class Proportions(Family):
    """Probabilities that are estimated as proportions of counts, to each of which a prior adds `pseudocount`."""

    continuous = False

    def __init__(self, pseudocount: float = 0.0) -> None:
        if not (isinstance(pseudocount, int | float | np.number) and 0 <= pseudocount < np.inf):
            raise InputError(f"pseudocount must be at least 0, but is {pseudocount!r}.")
        self.pseudocount = pseudocount

    def adapted(self, rows: Rows, columns: Sequence[Column], n_components: int, prior: Any) -> Family:
        pseudocount = self.pseudocount or 1 / n_components
        return self if prior is None else self.with_settings(self.settings() | {"pseudocount": pseudocount})

    @property
    def has_prior(self) -> bool:
        return self.pseudocount > 0

    def table(self, params: Params) -> Array:
        """Lay the probabilities out with all the alternatives along the last axis.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        ndarray
            The table.
        """
        return params["probabilities"]

    def untable(self, table: Array) -> Params:
        """Undo `table`.

        Parameters
        ----------
        table : ndarray
            Probabilities, with the alternatives along the last axis.

        Returns
        -------
        dict
            The parameters.
        """
        return {"probabilities": table}

    def untable_gradient(self, table: Array) -> Params:
        """Apply the chain rule of `table`.

        Parameters
        ----------
        table : ndarray
            A gradient in the table's entries.

        Returns
        -------
        dict
            The gradient in the parameters.
        """
        return {"probabilities": table}

    @property
    def simplex(self) -> Simplex:
        constraint = self.parameters["probabilities"]
        assert isinstance(constraint, Simplex)
        return constraint

    def stacked(self, n_runs: int) -> Family | None:
        return stacked_if_unshared(self, n_runs)

    def initial(self) -> Params:
        return self.untable(self.simplex.impose(np.ones(self.simplex.shape)))

    def interior(self, params: Params) -> Params:
        return self.untable(self.simplex.impose(0.9 * self.table(params) + 0.1 * self.table(self.initial())))

    def maximize(self, params: Params, stats: Array) -> Params:
        counts = floored_counts(stats, self.pseudocount)
        return self.untable(self.simplex.maximize(counts, self.table(params)))

    def gradient(self, params: Params, stats: Array) -> Params:
        return self.untable_gradient(stats / np.maximum(self.table(params), 1e-300))

    def log_prior(self, params: Params) -> float:
        # Dirichlet, without its constant.
        return self.pseudocount and float(self.pseudocount * safe_log(self.table(params))[self.simplex.free].sum())

    def prior_gradient(self, params: Params) -> Params:
        return self.gradient(params, self.pseudocount * self.simplex.free)

    def released(self, params: Params, stats: Array) -> Params | None:
        """Look for a probability that is stuck at zero although the score points away from it.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        stats : object
            The expected statistics, from the E-step.

        Returns
        -------
        dict or None
            A start that is off zero, or None if none is stuck.
        """
        table = released_table(self.simplex, self.table(params), stats)
        return None if table is None else self.untable(table)

    def step_metric(self, params: Params, importance: Array) -> Metric:
        scale = self.parameters["probabilities"].scale(params["probabilities"])
        return {"probabilities": (importance.reshape(-1, *[1] * (scale.ndim - 1)) / scale).__mul__}


class Categorical(Proportions):
    """Unordered categories under any coding.

    `probabilities` is components x columns x levels, with zeros past the last level of a column.

    Parameters
    ----------
    pseudocount : float
        What a Dirichlet prior adds to every count. 0 is maximum likelihood.
    levels : sequence, optional
        The categories of every column. By default they are those in the data, sorted.
    """

    name = "categorical"
    categorical = True

    def __init__(self, pseudocount: float = 0.0, levels: Sequence[Any] | None = None) -> None:
        super().__init__(pseudocount)
        self.levels: Any = levels.tolist() if supports(levels, _ArrayLike) else levels
        listed = self.levels if isinstance(self.levels, list | tuple | range) else None
        if levels is not None and (listed is None or len(set(map(str, listed))) < len(listed)):
            raise InputError(f"levels must be a list of different values, but is {levels!r}.")

    @cached_property
    def _exists(self) -> Array:
        sizes = np.array([len(column.levels) for column in self.columns])
        return np.arange(sizes.max()) < sizes[:, None]

    def constraints(self) -> dict[str, Constraint]:
        simplex = Simplex((self.n_components, *self._exists.shape))
        padding = np.broadcast_to(np.where(self._exists, np.nan, 0), simplex.shape)
        return {"probabilities": simplex if self._exists.all() else simplex.holding(padding)}

    @property
    def work_per_row(self) -> float:
        return (self.n_components + 7) // 8 * (400 + 40 * len(self.columns))

    def _lines(self, rows: Rows) -> Array:
        """Each cell's line in a table with a block for each column. A gap gets a spare line, which is zero."""
        n_levels = self._exists.shape[1]
        codes = np.nan_to_num(rows.numbers, nan=n_levels) if rows.gaps else rows.values
        return codes.astype(lookup.LINE, order="C") + (n_levels + 1) * np.arange(len(self.columns), dtype=lookup.LINE)

    def _log_table(self, params: Params) -> Array:
        k, d, n_levels = self.simplex.shape
        logs = np.zeros((k, d, n_levels + 1))
        logs[:, :, :-1] = safe_log(self.table(params))
        return in_lanes(logs.reshape(k, -1))

    def _kept_lines(self, rows: Rows) -> Array:
        return rows.derived(("lines", self._exists.shape), self._lines)

    def log_density(self, params: Params, rows: Rows) -> Array:
        return lookup.look_up(self._kept_lines(rows), self.prepared(params, self._log_table), self.n_components)

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Array:
        k, d, n_levels = self.simplex.shape
        return lookup.tally(self._kept_lines(rows), responsibilities, d * (n_levels + 1)).reshape(k, d, -1)[:, :, :-1]

    def expansion(self, params: Params) -> Categories:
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
        return Categories(self, params)

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        codes = rng.random((len(self.columns), counts.sum()))
        cumulative = self.table(params).cumsum(axis=-1)
        for own, blocks in zip(np.split(codes, counts.cumsum()[:-1], axis=1), cumulative, strict=True):
            for lots, limits in zip(own, blocks, strict=True):
                lots[:] = np.searchsorted(limits, lots * limits[-1], side="right")
        return codes.T

    def features(self, rows: Rows) -> Array:
        return indicators(self.columns, rows)

    def location(self, params: Params) -> Array:
        return np.round(self.table(params) @ np.arange(self._exists.shape[1]), 6)

    def entry_label(self, name: str, index: tuple[int, ...], components: Sequence[str]) -> str | None:
        column = self.columns[index[1]]
        level = index[2] if len(index) > 2 else -1
        return f"{components[index[0]]}, {column.name}={column.levels[level]}" if level < len(column.levels) else None

    def profile(self, params: Params) -> Profile:
        for j, column in enumerate(self.columns):
            for position, level in enumerate(column.levels):
                yield column.name, level, self.table(params)[:, j, position]

    def impute(self, params: Params, rows: Rows, responsibilities: Array, rng: np.random.Generator | None) -> Array:
        # Categories have no mean: a gap gets its most probable level, or a draw.
        filled = rows.numbers.copy()
        for j, column in enumerate(filled.T):
            gaps = np.flatnonzero(np.isnan(column))
            chances = responsibilities[:, gaps].T @ self.table(params)[:, j]
            column[gaps] = chosen(chances, rng, axis=1)
        return filled


class Bernoulli(Categorical):
    """`probabilities` (components x columns) is that of each column's second level: 1, True or "yes".

    Parameters
    ----------
    pseudocount : float
        What a Dirichlet prior adds to every count. 0 is maximum likelihood.
    levels : sequence, optional
        The two values of every column. By default they are those in the data, sorted.
    """

    name = "bernoulli"
    support = "two different values in each column"

    @cached_property
    def _exists(self) -> Array:
        return np.ones((len(self.columns), 2), bool)

    def constraints(self) -> dict[str, Constraint]:
        return {"probabilities": Probability((self.n_components, len(self.columns)))}

    @property
    def simplex(self) -> Simplex:
        own = self.parameters["probabilities"]
        simplex = Simplex((*own.shape, 2))
        return simplex if own.fixed is None else simplex.holding(self.table({"probabilities": own.fixed}))

    def table(self, params: Params) -> Array:
        return np.stack([1 - params["probabilities"], params["probabilities"]], axis=-1)

    def untable(self, table: Array) -> Params:
        return {"probabilities": table[..., 1].copy()}

    def untable_gradient(self, table: Array) -> Params:
        return {"probabilities": table[..., 1] - table[..., 0]}


class Multinomial(Proportions):
    """Each row is one draw: its columns count the categories, and its total is taken as given.

    A row with gaps is taken as a draw from the categories that it does have.

    Parameters
    ----------
    pseudocount : float
        What a Dirichlet prior adds to every count. 0 is maximum likelihood.
    total : float
        The total of a row that is sampled. A fit sets it to the median.
    """

    name = "multinomial"
    support = "whole numbers from 0 up"

    def allows(self, values: Array) -> Array:
        return are_counts(values)

    def __init__(self, pseudocount: float = 0.0, total: float = 1.0) -> None:
        super().__init__(pseudocount)
        self.total = total

    def adapted(self, rows: Rows, columns: Sequence[Column], n_components: int, prior: Any) -> Family:
        total = float(np.round(np.median(np.nansum(rows.spaced(1000).numbers, axis=1))))
        return Multinomial(self.pseudocount or (prior is not None) / n_components, total)

    def constraints(self) -> dict[str, Constraint]:
        return {"probabilities": Simplex((self.n_components, len(self.columns)))}

    @staticmethod
    def _counts(rows: Rows) -> tuple[Array, Array, Array]:
        counts = np.nan_to_num(rows.numbers)
        totals = counts.sum(axis=1)
        return counts, totals, log_factorial(totals) - log_factorial(counts).sum(axis=1)

    def _seen(self, params: Params, rows: Rows) -> Array:
        """Components x rows: the probability of the categories that each row has."""
        return np.maximum(params["probabilities"] @ ~np.isnan(rows.numbers).T, 1e-300)

    def log_density(self, params: Params, rows: Rows) -> Array:
        counts, totals, log_ways = rows.derived(self.name, self._counts)
        densities = safe_log(params["probabilities"]) @ counts.T + log_ways
        return densities - totals * np.log(self._seen(params, rows)) if rows.gaps else densities

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Array:
        counts, totals, _ = rows.derived(self.name, self._counts)
        if not rows.gaps:
            return responsibilities @ counts
        unseen = responsibilities * totals / self._seen(params, rows) @ np.isnan(rows.numbers)
        return responsibilities @ counts + params["probabilities"] * unseen

    def hides_more(self, rows: Rows) -> bool:
        return rows.gaps

    def expansion(self, params: Params) -> Categories:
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
        return CountedCategories(self, params)

    def features(self, rows: Rows) -> Array:
        counts = np.nan_to_num(rows.numbers)
        return np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        totals = np.asarray(self.total if like is None else self._counts(like)[1]).astype(np.int64)
        return rng.multinomial(totals, params["probabilities"].repeat(counts, axis=0)).astype(float)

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
        totals = self._counts(rows)[1]
        sizes = (totals if rng is None else rng.gamma(totals)) / self._seen(params, rows)[component]
        rates = np.outer(sizes, params["probabilities"][component])
        return np.where(np.isnan(rows.numbers), rates if rng is None else rng.poisson(rates), rows.numbers)

    def profile(self, params: Params) -> Profile:
        return self.by_column({"probability": params["probabilities"]})

    def measures(self) -> list[str]:
        return [f"the mass of {column}, given the row's total" for column in self.columns]
