"""A family from a univariate log-density, for each of its columns independently.

A subclass writes the formulas, with the parameters as keywords. Everything else is here: missing cells,
intervals, Newton steps, imputation and the test for collapse.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.interval_cells import IntervalCells
from emkit.data.rows import Rows
from emkit.errors import InputError
from emkit.families import tails
from emkit.families.abilities import Collapse, Derivatives, RowCounts, ValueDerivatives
from emkit.families.defaults import Profile
from emkit.families.expansions.base import Expansion
from emkit.families.expansions.independent import Cells
from emkit.families.family import Family, stacked_if_unshared
from emkit.families.gaussian import Structure, degeneracy, rounding
from emkit.families.univariate.newton import Local, Scales
from emkit.families.univariate.tallied import Tallied
from emkit.parameters import Metric
from emkit.parameters.floors import AT_FLOOR
from emkit.protocols import supports

IMPOSSIBLE = -1e30
"""The log-density of what cannot happen: finite, so that a responsibility of zero cancels it."""

# Tanh-sinh quadrature over (0, 1), which copes with a quantile function's infinite ends.
_T = np.linspace(-3, 3, 25)
_LEVELS = 1 / (1 + np.exp(-np.pi * np.sinh(_T)))
_LEVEL_WEIGHTS = np.cosh(_T) * _LEVELS * (1 - _LEVELS)


class Univariate(Family):
    """A family of independent columns, from a formula for one value.

    Every parameter is components x columns. A subclass writes `name`, `constraints`, `initial`, `log_pdf`, and `units`
    for each `Real` parameter. To take intervals, it sets `censorable` and writes `log_cdf`, with the arguments of
    `log_pdf`.

    Newton steps use differences of `log_pdf`, unless it also writes `derivatives`, as `Weibull` does.

    Attributes
    ----------
    limits : tuple of float
        The ends of the support.
    """

    takes_newton_steps = True
    limits: tuple[float, float] = (-np.inf, np.inf)
    log_cdf: Callable[..., Array]

    @abstractmethod
    def log_pdf(self, x: Array, *args: Any, **params: Any) -> Array:
        """Evaluate the log-density, or for counts the log-probability.

        Parameters
        ----------
        x : ndarray
            Values of the variable.
        **params : ndarray
            Each parameter as a keyword. They broadcast against each other.

        Returns
        -------
        ndarray
            In the shape to which the arguments broadcast.
        """

    def log_sf(self, x: Array, *args: Any, **params: Any) -> Array:
        """Evaluate the log of the survival function, by default from `log_cdf`.

        Parameters
        ----------
        x : ndarray
            Values of the variable.
        **params : ndarray
            Each parameter as a keyword. They broadcast against each other.

        Returns
        -------
        ndarray
            The log-probability of a value above x.
        """
        return tails.log_one_minus_exp(self.log_cdf(x, **params))

    def draw(self, rng: np.random.Generator, *args: Any, **params: Any) -> Array:
        """Draw values, by default by inverting the CDF.

        Parameters
        ----------
        rng : Generator
            The source of random numbers.
        **params : ndarray
            Each parameter as a keyword. They broadcast against each other.

        Returns
        -------
        ndarray
            One for each entry of the parameters.
        """
        if not self.censorable:
            raise InputError(f"The {self.name} family cannot draw values: it needs a way to sample, or a CDF.")
        shape = np.shape(next(iter(params.values())))
        return self._quantiles(params, np.full(shape, -np.inf), np.full(shape, np.inf), rng.random(shape))

    def moments(self, *args: Any, **params: Any) -> tuple[Array, Array] | None:
        """Give the mean and the variance.

        Parameters
        ----------
        **params : ndarray
            Each parameter as a keyword. They broadcast against each other.

        Returns
        -------
        tuple of ndarray, or None
            None if there are no formulas for them.
        """
        return None

    def units(self, params: Params) -> Params:
        """Say what a large change is on the unconstrained scale.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        dict
            By parameter. Each `Real` one needs it; for the others it is 1 by default.
        """
        return {}

    def ceilings(self, params: Params) -> Params:
        """For any parameter that sharpens a density: the most that the rounding of the data supports."""
        return {}

    def on_floor(self, params: Params) -> Params:
        """Mark the entries that are at their ceilings."""
        at_ceilings = {name: AT_FLOOR * params[name] >= most for name, most in self.ceilings(params).items()}
        return {name: marked & self.parameters[name].free for name, marked in at_ceilings.items()}

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_components, len(self.columns)

    def filled(self, value: Any) -> Array:
        """Repeat a value in the shape of a parameter.

        Parameters
        ----------
        value : float or array
            One number, or one for each column.

        Returns
        -------
        ndarray
            Components x columns.
        """
        return np.broadcast_to(np.asarray(value, float), self.shape).copy()

    @property
    def typical(self) -> tuple[Array, Array]:
        """The columns' centres and spreads, repeated for each component."""
        return self.filled([c.centre for c in self.columns]), self.filled([c.spread or 1.0 for c in self.columns])

    @property
    def work_per_row(self) -> float:
        return self.n_components * len(self.columns) * 300 * (1 + len(self.parameters) ** 2)

    def stacked(self, n_runs: int) -> Family | None:
        return stacked_if_unshared(self, n_runs)

    def outside_support(self, rows: Rows) -> Array:
        outside = super().outside_support(rows)
        if rows.upper is None:
            return outside
        beyond = (rows.upper <= self.limits[0]) | (rows.values >= self.limits[1])
        return np.where(rows.upper > rows.values, beyond, outside)

    def own(self, params: Params, index: Any = ()) -> Params:
        """Pick this family's parameters out of a model's.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        index : index, optional
            What to take of each.

        Returns
        -------
        dict
            Each of them, indexed.
        """
        return {name: params[name][index] for name in self.parameters}

    def log_between(self, params: Params, lower: Array, upper: Array) -> Array:
        """Evaluate the probability of intervals, accurately even far in a tail.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        lower : ndarray
            The lower ends.
        upper : ndarray
            The upper ends.

        Returns
        -------
        ndarray
            The log-probabilities.
        """

        def inside(function: Callable[..., Array], at_start: float, at_end: float, x: Array) -> Array:
            start, end = self.limits
            return np.where(
                x <= start, at_start, np.where(x >= end, at_end, function(np.clip(x, start, end), **params))
            )

        log_cdf = partial(inside, self.log_cdf, -np.inf, 0)
        log_sf = partial(inside, self.log_sf, 0, -np.inf)
        return tails.log_between(lower, upper, log_cdf, log_sf, partial(self.log_pdf, **params))

    def cell_densities(self, params: Params, rows: Rows) -> Array:
        """Evaluate every component at every cell.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        ndarray
            Log-densities, components x columns x rows. A gap has 0, and an interval its log-probability.
        """
        x, known = rows.derived("transposed", _transposed)
        with np.errstate(all="ignore"):
            densities = np.fmax(self.log_pdf(x, **self.own(params, np.s_[:, :, None])), IMPOSSIBLE)
        if known is not None:
            densities = np.where(known, densities, 0)
        if rows.upper is not None:
            cells = IntervalCells.of(rows)
            densities[:, cells.columns, cells.rows] = self._of_intervals(params, cells)[:, cells.kinds]
        return densities

    def _tallied(self, rows: Rows) -> Tallied | None:
        return None if self.continuous else rows.derived("tallied", Tallied.of)

    def log_density(self, params: Params, rows: Rows) -> Array:
        if tallied := self._tallied(rows):
            return tallied.summed(self.cell_densities(params, tallied.values))
        return self.cell_densities(params, rows).sum(axis=1)

    def scales(self, params: Params) -> Scales:
        """Give the unconstrained scales on which Newton steps are taken.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        Scales
            With the `units` at these parameters.
        """
        return Scales(self.parameters, self.units(params))

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Any:
        return self.local(params, rows, responsibilities)

    def local(self, params: Params, rows: Rows, responsibilities: Array) -> Local:
        """Approximate Q to second order on the unconstrained scales, by `derivatives` or else by differences.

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
        Local
            The height, slope and curvature for each component and column.
        """
        tallied = self._tallied(rows)
        origin = self.own(params)
        scales = self.scales(params)
        weights = tallied.weights(responsibilities) if tallied else np.ascontiguousarray(responsibilities)[:, None]
        rows = tallied.values if tallied else rows
        if not supports(self, ValueDerivatives):
            return _differenced(partial(self.cell_densities, rows=rows), partial(np.vecdot, weights), origin, scales)
        densities = self.cell_densities(params, rows.exact())
        derivatives = self._of_exact_cells(params, rows, densities)
        local = Local.summed(derivatives, weights, origin, scales, np.vecdot(densities, weights))
        if rows.upper is None:
            return local
        cells = IntervalCells.of(rows)
        counts = cells.counts(responsibilities)
        of_kinds = partial(self._of_intervals, cells=cells)
        return local + _differenced(
            of_kinds, lambda own: cells.by_column(counts * own, len(self.columns)), origin, scales
        )

    def _of_intervals(self, params: Params, cells: IntervalCells) -> Array:
        """Components x different intervals: their log-probabilities."""
        own = self.own(params, np.s_[:, cells.column_of_kind])
        return np.fmax(self.log_between(own, cells.lower, cells.upper), IMPOSSIBLE)

    def _of_exact_cells(self, params: Params, rows: Rows, densities: Array) -> Derivatives:
        """They are zero at other cells, and at those that a component could not have made."""
        assert supports(self, ValueDerivatives)
        x, known = rows.derived("transposed", _transposed)
        with np.errstate(all="ignore"):
            slopes, bends = self.derivatives(x, **self.own(params, np.s_[:, :, None]))
        if (counted := (densities > IMPOSSIBLE) & (True if known is None else known)).all():
            return slopes, bends
        return [np.where(counted, own, 0) for own in slopes], [[np.where(counted, b, 0) for b in own] for own in bends]

    def cell_slopes(self, params: Params, rows: Rows) -> list[Array]:
        """Differentiate the log-density of every cell on the unconstrained scales.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        list of ndarray
            For each parameter, components x columns x rows.
        """
        if tallied := self._tallied(rows):
            tables = self.cell_slopes(params, tallied.values)
            return [table.reshape(len(table), -1).take(tallied.lines.T, axis=1) for table in tables]
        scales = self.scales(params)
        if supports(self, ValueDerivatives) and rows.upper is None:
            slopes = self._of_exact_cells(params, rows, self.cell_densities(params, rows))[0]
            units = (np.expand_dims(scales.units.get(name, 1.0), -1) for name in self.parameters)
            return list(map(np.multiply, slopes, units, strict=True))
        sides = [[scales.moved(params, {name: step}) for step in (1e-5, -1e-5)] for name in self.parameters]
        return [(self.cell_densities(ahead, rows) - self.cell_densities(back, rows)) / 2e-5 for ahead, back in sides]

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
        return Cells(self, params)

    def maximize(self, params: Params, stats: Any) -> Params:
        return stats.stepped(self.ceilings(params))

    def gradient(self, params: Params, stats: Any) -> Params:
        return stats.gradient(params)

    def shorten(self, previous: Params, params: Params) -> Params:
        """Halve a Newton step that has overshot.

        Parameters
        ----------
        previous : dict
            The parameters before the step.
        params : dict
            The parameters, by name.

        Returns
        -------
        dict
            Parameters half way between the two.
        """
        if not self.takes_newton_steps:
            return params
        halved = self.scales(previous).halved(previous, params)
        for name, most in self.ceilings(previous).items():
            halved[name] = np.where(self.parameters[name].free, np.minimum(halved[name], most), halved[name])
        return halved

    def step_metric(self, params: Params, importance: Array) -> Metric:
        return {name: (1 / self.scales(params).per_step(name, params[name])).__mul__ for name in self.units(params)}

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        return np.asarray(self.draw(rng, **self.own(params, np.repeat(np.arange(len(counts)), counts))), float)

    def location(self, params: Params) -> Array:
        moments = self.moments(**self.own(params))
        return super().location(params) if moments is None else moments[0]

    def profile(self, params: Params) -> Profile:
        if (moments := self.moments(**self.own(params))) is None:
            return super().profile(params)
        return self.by_column({"mean": moments[0], "sd": np.sqrt(moments[1])})

    def widths(self, params: Params, stats: Any, counts: Array) -> Array:
        """Give the variances by which collapse is judged: failing a formula, those of Gaussians as peaked.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        stats : object
            The expected statistics, from the E-step.
        counts : ndarray
            The weighted number of rows in each component.

        Returns
        -------
        ndarray
            Components x columns.
        """
        if (moments := self.moments(**self.own(params))) is not None:
            return moments[1]
        entropies = -stats.height / np.maximum(counts, 1e-300)[:, None]
        return np.exp(np.clip(2 * entropies, -600, 600)) / (2 * np.pi * np.exp(1))

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        """Look for a component whose density grows without bound.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        stats : object
            The expected statistics, from the E-step.
        counts : ndarray
            The weighted number of rows in each component.
        count_rows : function
            Gives the number of rows in each component, without their sampling weights.

        Returns
        -------
        tuple or None
            The first such component and what is wrong with it, or None.
        """
        if not self.continuous:
            return None
        variances, floored = self._variances(params, stats, counts)
        floor = rounding.floor(self.columns, self.n_components) if floored.any() else 0.0
        judged = np.array([self.estimates(c) for c in range(self.n_components)])
        means = (self.moments(**self.own(params)) or self.typical)[0]
        return degeneracy.collapse(means, variances, Structure(*"VVI"), self.columns, counts, count_rows, judged, floor)

    def gain_from_ties(self, params: Params, stats: Any, counts: Array) -> float:
        if not self.continuous:
            return 0.0
        variances = self._variances(params, stats, counts)[0]
        return rounding.gain_from_ties(variances, counts, rounding.rounding_variances(self.columns))

    def _variances(self, params: Params, stats: Any, counts: Array) -> tuple[Array, Array]:
        """With which of them are on the floor. A ceiling on a shape leaves a variance only near it."""
        variances = np.clip(self.widths(params, stats, counts), 1e-300, 1e300)
        floor = rounding.floor(self.columns, self.n_components)
        floored = np.isclose(variances, floor, rtol=1e-9, atol=0)
        for marked in self.on_floor(params).values():
            floored |= marked
        return np.where(floored, np.maximum(variances, floor), variances), floored

    def _quantiles(self, params: Params, lower: Array, upper: Array, levels: Array) -> Array:
        lower = np.maximum(lower, self.limits[0])
        upper = np.minimum(upper, self.limits[1])
        unit = 1e-3 * min(column.spread or 1.0 for column in self.columns)
        return tails.quantiles_between(lower, upper, levels, partial(self.log_between, params), unit)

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
        filled = rows.numbers.copy()
        counts = len(rows) * (np.arange(self.n_components) == component)
        if (gaps := np.isnan(filled)).any():
            values = self.expected(params, rows, component) if rng is None else self.sample(params, counts, rng, rows)
            filled[gaps] = values[gaps]
        if rows.upper is not None:
            cells = IntervalCells.of(rows)
            if rng is None:
                own = self.own(params, np.s_[component, cells.column_of_kind])
                quantiles = self._quantiles(own, cells.lower, cells.upper, _LEVELS[:, None])
                values = np.average(quantiles, axis=0, weights=_LEVEL_WEIGHTS)[cells.kinds]
            else:
                own = self.own(params, np.s_[component, cells.columns])
                ends = (cells.lower[cells.kinds], cells.upper[cells.kinds])
                values = self._quantiles(own, *ends, rng.random(len(cells.kinds)))
            filled[cells.rows, cells.columns] = values
        return filled

    def expected(self, params: Params, rows: Rows, component: int) -> Array:
        """Give the mean of every cell under one component.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        rows : Rows
            The observations. Missing cells are NaN.
        component : int
            The position of a component.

        Returns
        -------
        ndarray
            Rows x columns.
        """
        if (moments := self.moments(**self.own(params, component))) is not None:
            return np.broadcast_to(moments[0], rows.values.shape)
        counts = 100_000 * (np.arange(self.n_components) == component)
        return np.broadcast_to(self.sample(params, counts, np.random.default_rng(0)).mean(axis=0), rows.values.shape)


def _transposed(rows: Rows) -> tuple[Array, Array | None]:
    x = np.ascontiguousarray(rows.numbers.T)
    return x, None if rows.complete else ~np.isnan(x) if rows.upper is None else x == rows.upper.T


def _differenced(
    densities: Callable[[Params], Array], total: Callable[[Array], Array], origin: Params, scales: Scales
) -> Local:
    """`total` takes the weighted sum of some `densities` for each entry of the parameters."""
    at_origin = densities(origin)
    height = total(at_origin)

    def rise(at: Params) -> Array:  # Differences before sums, which keeps the digits.
        return 0 * height if at is origin else total(densities(at) - at_origin)

    return Local.measured(rise, origin, scales)._replace(height=height)
