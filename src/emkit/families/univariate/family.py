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
from emkit.families.abilities import Collapse, RowCounts
from emkit.families.defaults import Profile
from emkit.families.family import Family
from emkit.families.gaussian import Structure, degeneracy
from emkit.families.univariate.newton import Local, Scales
from emkit.families.univariate.tallied import Tallied
from emkit.parameters import Metric

IMPOSSIBLE = -1e30
"""The log-density of what cannot happen: finite, so that a responsibility of zero cancels it."""

# Tanh-sinh quadrature over (0, 1), which copes with a quantile function's infinite ends.
_T = np.linspace(-3, 3, 25)
_LEVELS = 1 / (1 + np.exp(-np.pi * np.sinh(_T)))
_LEVEL_WEIGHTS = np.cosh(_T) * _LEVELS * (1 - _LEVELS)


class Univariate(Family):
    """Every parameter is components x columns."""

    takes_newton_steps = True
    limits: tuple[float, float] = (-np.inf, np.inf)
    log_cdf: Callable[..., Array]

    @abstractmethod
    def log_pdf(self, x: Array, *args: Any, **params: Any) -> Array: ...

    def log_sf(self, x: Array, *args: Any, **params: Any) -> Array:
        return tails.log_one_minus_exp(self.log_cdf(x, **params))

    def draw(self, rng: np.random.Generator, *args: Any, **params: Any) -> Array:
        """One value for each entry of the parameters."""
        if not self.censorable:
            raise InputError(f"The {self.name} family cannot draw values: it needs a way to sample, or a CDF.")
        shape = np.shape(next(iter(params.values())))
        return self._quantiles(params, np.full(shape, -np.inf), np.full(shape, np.inf), rng.random(shape))

    def moments(self, *args: Any, **params: Any) -> tuple[Array, Array] | None:
        """The mean and the variance, if there are formulas for them."""
        return None

    def units(self, params: Params) -> Params:
        """A large change on the unconstrained scale. Each Real parameter needs one; for the others it may be 1."""
        return {}

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_components, len(self.columns)

    def filled(self, value: Any) -> Array:
        return np.broadcast_to(np.asarray(value, float), self.shape).copy()

    @property
    def typical(self) -> tuple[Array, Array]:
        """The columns' centres and spreads, repeated for each component."""
        return self.filled([c.centre for c in self.columns]), self.filled([c.spread or 1.0 for c in self.columns])

    @property
    def work_per_row(self) -> float:
        return self.n_components * len(self.columns) * 300 * (1 + len(self.parameters) ** 2)

    def outside_support(self, rows: Rows) -> Array:
        outside = super().outside_support(rows)
        if rows.upper is None:
            return outside
        return np.where(
            rows.upper > rows.values, (rows.upper <= self.limits[0]) | (rows.values >= self.limits[1]), outside
        )

    def own(self, params: Params, index: Any = ()) -> Params:
        return {name: params[name][index] for name in self.parameters}

    def log_between(self, params: Params, lower: Array, upper: Array) -> Array:
        def inside(function: Callable[..., Array], at_start: float, at_end: float) -> Callable[[Array], Array]:
            start, end = self.limits
            return lambda x: np.where(
                x <= start, at_start, np.where(x >= end, at_end, function(np.clip(x, start, end), **params))
            )

        log_cdf = inside(self.log_cdf, -np.inf, 0)
        log_sf = inside(self.log_sf, 0, -np.inf)
        return tails.log_between(lower, upper, log_cdf, log_sf, partial(self.log_pdf, **params))

    def cell_densities(self, params: Params, rows: Rows) -> Array:
        """Components x columns x rows."""
        x, known = rows.derived("transposed", _transposed)
        with np.errstate(all="ignore"):
            densities = np.fmax(self.log_pdf(x, **self.own(params, np.s_[:, :, None])), IMPOSSIBLE)
        if known is not None:
            densities = np.where(known, densities, 0)
        if rows.upper is not None:
            cells = IntervalCells.of(rows)
            of_kinds = self.log_between(self.own(params, np.s_[:, cells.column_of_kind]), cells.lower, cells.upper)
            densities[:, cells.columns, cells.rows] = np.fmax(of_kinds, IMPOSSIBLE)[:, cells.kinds]
        return densities

    def _tallied(self, rows: Rows) -> Tallied | None:
        return None if self.continuous else rows.derived("tallied", Tallied.of)

    def log_density(self, params: Params, rows: Rows) -> Array:
        if tallied := self._tallied(rows):
            return tallied.summed(self.cell_densities(params, tallied.values))
        return self.cell_densities(params, rows).sum(axis=1)

    def scales(self, params: Params) -> Scales:
        return Scales(self.parameters, self.units(params))

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Any:
        tallied = self._tallied(rows)
        origin = self.own(params)
        weights = (
            tallied.responsibilities(responsibilities) if tallied else np.ascontiguousarray(responsibilities)[:, None]
        )
        cells = partial(self.cell_densities, rows=tallied.values if tallied else rows)
        at_origin = cells(params)

        def rise(at: Params) -> Array:  # Differences before sums, which keeps the digits.
            return np.zeros(self.shape) if at is origin else np.vecdot(cells(at) - at_origin, weights)

        return Local.measured(rise, origin, self.scales(params))._replace(height=np.vecdot(at_origin, weights))

    def maximize(self, params: Params, stats: Any) -> Params:
        return stats.stepped()

    def gradient(self, params: Params, stats: Any) -> Params:
        return stats.gradient(params)

    def shorten(self, previous: Params, params: Params) -> Params:
        return self.scales(previous).halved(previous, params) if self.takes_newton_steps else params

    def step_metric(self, params: Params, importance: Array) -> Metric:
        return {name: (1 / self.scales(params).per_step(name, params[name])).__mul__ for name in self.units(params)}

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        return np.asarray(self.draw(rng, **self.own(params, np.repeat(np.arange(len(counts)), counts))), float)

    def location(self, params: Params) -> Array:
        moments = self.moments(**self.own(params))
        return super().location(params) if moments is None else moments[0]

    def profile(self, params: Params) -> Profile:
        if (moments := self.moments(**self.own(params))) is None:
            yield from super().profile(params)
            return
        for j, column in enumerate(self.columns):
            yield column.name, "mean", moments[0][:, j]
            yield column.name, "sd", np.sqrt(moments[1][:, j])

    def widths(self, params: Params, stats: Any, counts: Array) -> Array:
        """The variances by which collapse is judged: failing a formula, those of Gaussians that are as peaked."""
        if (moments := self.moments(**self.own(params))) is not None:
            return moments[1]
        return np.exp(np.clip(-2 * stats.height / np.maximum(counts, 1e-300)[:, None], -600, 600)) / (
            2 * np.pi * np.exp(1)
        )

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        if not self.continuous:
            return None
        variances = np.clip(self.widths(params, stats, counts), 1e-300, 1e300)
        judged = np.array([self.estimates(c) for c in range(self.n_components)])
        means = (self.moments(**self.own(params)) or self.typical)[0]
        return degeneracy.collapse(means, variances, Structure(*"VVI"), self.columns, counts, count_rows, judged)

    def _quantiles(self, params: Params, lower: Array, upper: Array, levels: Array) -> Array:
        lower = np.maximum(lower, self.limits[0])
        upper = np.minimum(upper, self.limits[1])
        unit = 1e-3 * min(column.spread or 1.0 for column in self.columns)
        return tails.quantiles_between(lower, upper, levels, partial(self.log_between, params), unit)

    def completed(self, params: Params, rows: Rows, component: int, rng: np.random.Generator | None) -> Array:
        filled = rows.numbers.copy()
        counts = len(rows) * (np.arange(self.n_components) == component)
        if (gaps := np.isnan(filled)).any():
            filled[gaps] = (
                self.expected(params, rows, component) if rng is None else self.sample(params, counts, rng, rows)
            )[gaps]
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
        """The mean of every cell."""
        if (moments := self.moments(**self.own(params, component))) is not None:
            return np.broadcast_to(moments[0], rows.values.shape)
        counts = 100_000 * (np.arange(self.n_components) == component)
        return np.broadcast_to(self.sample(params, counts, np.random.default_rng(0)).mean(axis=0), rows.values.shape)


def _transposed(rows: Rows) -> tuple[Array, Array | None]:
    x = np.ascontiguousarray(rows.numbers.T)
    return x, None if rows.complete else ~np.isnan(x) if rows.upper is None else x == rows.upper.T
