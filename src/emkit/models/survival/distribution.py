"""The distribution function of a mixture of one column, and its inverse, for any family."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from emkit import limits
from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.data.table import LARGEST
from emkit.errors import InputError
from emkit.models.mixture.model import Mixture

Band = Callable[[Callable[[Params], Array]], tuple[Array, Array]]
"""From a function of the parameters to the ends of its confidence interval."""

CERTAIN = 700.0  # Log-odds. They are kept finite, so that they have differences.
MOST_POINTS = 10_000_000


class Distribution(ABC):
    """Given each of some `rows`, which have covariates or trials. Its arrays are rows x points."""

    def __init__(self, model: Mixture, rows: Rows) -> None:
        self.model = model
        self.rows = rows
        self.column = model.family.columns[0]

    @staticmethod
    def of(model: Mixture, rows: Rows) -> Distribution:
        family = model.family
        if len(family.columns) != 1:
            raise InputError(f"This is for a model of one column, and this one has {len(family.columns)}.")
        own = family.family_of(0)
        if own.continuous and not own.censorable:
            raise InputError(f"The {own.name} family has no distribution function. Give it a log_cdf.")
        if not all(isinstance(level, int | float) for level in family.columns[0].levels):
            raise InputError("Categories have no order, and so no distribution function or quantiles.")
        return (Continuous if own.continuous else Discrete)(model, rows)

    @abstractmethod
    def log_odds(self, params: Params, x: Array) -> Array:
        """Of a value up to x."""

    @abstractmethod
    def quantiles(self, params: Params, log_odds: Array) -> Array:
        """The least values at which those are reached."""

    @abstractmethod
    def quantile_interval(self, params: Params, log_odds: Array, band: Band) -> tuple[Array, Array]:
        """Where the confidence band of the distribution function reaches them."""

    def _log_probabilities(self, params: Params, lower: Array, upper: Array | None = None) -> Array:
        """Of intervals, or of exact values. Under truncation they are all too large by the same amount."""
        limits.require_cells("The number of rows times points", lower.size, MOST_POINTS)
        rows = self.rows[np.repeat(np.arange(len(self.rows)), lower.shape[1])]
        rows = rows.with_cells(lower.reshape(-1, 1), None if upper is None else upper.reshape(-1, 1), gaps=False)
        if not self.model.independent:
            rows = replace(rows, sequence_starts=np.ones(len(rows), bool))
        logs = np.full(len(rows), -np.inf)
        if len(at := np.flatnonzero(~self.model.family.outside_support(rows)[:, 0])):
            with np.errstate(all="ignore"):
                logs[at] = np.logaddexp.reduce(self.model.log_joint(params, rows[at]), axis=1)
        return np.fmax(logs, -1e30).reshape(lower.shape)


class Continuous(Distribution):
    def log_odds(self, params: Params, x: Array) -> Array:
        """Each tail is computed in its own right, and so keeps its digits."""
        x = np.clip(x, -LARGEST, LARGEST)
        below = self._log_probabilities(params, np.full(x.shape, -np.inf), x)
        above = self._log_probabilities(params, x, np.full(x.shape, np.inf))
        return np.clip(below - above, -CERTAIN, CERTAIN)

    def quantiles(self, params: Params, log_odds: Array) -> Array:
        """By bisection among the floats themselves, whose bits are in their order. Past a cure's plateau, infinite."""

        def as_floats(ranks: Array) -> Array:
            return np.sign(ranks) * np.abs(ranks).view(np.float64)

        high = np.full(log_odds.shape, LARGEST).view(np.int64)
        low = -high
        while (high > low + 1).any():
            middle = low // 2 + high // 2 + (low & high & 1)
            is_short = self.log_odds(params, as_floats(middle)) < log_odds
            low = np.where(is_short, middle, low)
            high = np.where(is_short, high, middle)
        return np.where(as_floats(high) < LARGEST, as_floats(high), np.inf)

    def quantile_interval(self, params: Params, log_odds: Array, band: Band) -> tuple[Array, Array]:
        """As Woodruff has it, the band's width is taken at the estimate."""
        x = self.quantiles(params, log_odds)
        reached = self.log_odds(params, x)
        lower, upper = band(lambda own: self.log_odds(own, x))
        return self.quantiles(params, log_odds + reached - upper), self.quantiles(params, log_odds + reached - lower)


class Discrete(Distribution):
    def _values(self, most: float) -> Array:
        """Those that the column can take, at least up to `most`, in order."""
        return np.sort(np.array(self.column.levels, float)) if self.column.levels else np.arange(max(most, 0) // 1 + 1)

    def _table(self, params: Params, values: Array) -> Array:
        """The log-odds at each of the `_values`."""
        cells = np.argsort(self.column.levels) * 1.0 if self.column.levels else values
        below = np.exp(self._log_probabilities(params, np.tile(cells, (len(self.rows), 1)))).cumsum(axis=1)
        return np.clip(special.logit(np.where(below > 1 - 1e-14, 1, below)), -CERTAIN, CERTAIN)

    def _values_until(self, params: Params, log_odds: float, most: float = np.inf) -> Array:
        """Enough of them to reach these log-odds in every row, or else the value `most`."""
        top = 16.0
        while not self.column.levels and top < most and self._table(params, self._values(top))[:, -1].min() < log_odds:
            top *= 4
        return self._values(min(top, most))

    def log_odds(self, params: Params, x: Array) -> Array:
        values = self._values_until(params, 27, x.max())
        table = np.c_[np.full(len(self.rows), -CERTAIN), self._table(params, values)]
        return np.take_along_axis(table, np.searchsorted(values, x, side="right"), axis=1)

    @staticmethod
    def _first(values: Array, table: Array, log_odds: Array) -> Array:
        reached = table[:, None] >= log_odds[..., None] - 1e-12
        return np.where(reached.any(axis=2), values[reached.argmax(axis=2)], np.inf)

    def quantiles(self, params: Params, log_odds: Array) -> Array:
        values = self._values_until(params, min(log_odds.max(), 27))
        return self._first(values, self._table(params, values), log_odds)

    def quantile_interval(self, params: Params, log_odds: Array, band: Band) -> tuple[Array, Array]:
        values = self._values_until(params, min(log_odds.max() + 12, 27))
        lower, upper = band(lambda own: self._table(own, values))
        return self._first(values, upper, log_odds), self._first(values, lower, log_odds)
