"""What each column of a table is, for imputation: its model, its support, and its form as a predictor."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Array
from emkit.data import Table
from emkit.data.cells.reading import Declared
from emkit.data.schema import Schema, Source, levels_in, read_limits
from emkit.encoding.guessing import is_rating, reason_to_leave_out
from emkit.encoding.planning import position_of
from emkit.errors import InputError
from emkit.imputation.conditionals import Conditional, MultinomialLogit, OrdinalProbit, TwoPart

CONDITIONALS: dict[str, type[Conditional]] = {
    "ordinal": OrdinalProbit,
    "two_part": TwoPart,
    "categorical": MultinomialLogit,
}
FAMILIES = ("auto", "gaussian", *CONDITIONALS)
MOST_LEVELS = 100
_FEW_VALUES = 12


@dataclass(frozen=True)
class Variable:
    position: int
    """In the table."""
    family: str
    values: Array
    """With NaN in the gaps. If there are `levels`, positions among them."""
    levels: tuple[Any, ...]
    bounds: tuple[float, float]
    examples: Array | None = None
    """For each level, a row that has it in its usual spelling."""

    @cached_property
    def gaps(self) -> Array:
        return np.flatnonzero(np.isnan(self.values))

    @cached_property
    def known(self) -> Array:
        """The rows that have a value, in the order of those."""
        return np.argsort(self.values, kind="stable")[: len(self.values) - len(self.gaps)]

    @cached_property
    def is_whole(self) -> bool:
        return not np.any(self.values > np.floor(self.values))

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        coded = self._coded(self.values[~np.isnan(self.values)])
        return coded.mean(axis=0), coded.std(axis=0)

    def _coded(self, values: Array) -> Array:
        column = values[:, None]
        if self.family != "categorical":
            return column
        return np.where(np.isnan(column), np.nan, column == np.arange(1, len(self.levels)))

    def standardised(self, values: Array) -> Array:
        """Rows x predictors. A categorical variable has one for each level but the first."""
        means, sds = self._moments
        return (self._coded(values) - means) / sds

    def unstandardised(self, predictor: Array) -> Array:
        means, sds = self._moments
        return means[0] + sds[0] * predictor

    def filled(self, drawn: Mapping[int, Array]) -> Array:
        """The values, with the gaps that one chain has drawn."""
        values = self.values.copy()
        values[self.gaps] = drawn[self.position]
        return values

    def donors(self, drawn: Mapping[int, Array]) -> Array | None:
        """If there are levels: for each row, one that has its cell. A known cell so keeps its spelling."""
        if self.examples is None:
            return None
        rows = np.arange(len(self.values))
        rows[self.gaps] = self.examples[drawn[self.position].astype(int)]
        return rows

    def in_support(self, values: Array) -> Array:
        if not self.is_whole:
            return np.clip(values, *self.bounds)
        return np.clip(np.round(values), np.ceil(self.bounds[0]), np.floor(self.bounds[1])) + 0.0


def variables_of(table: Table, family: Any, bounds: Any) -> tuple[list[Variable], dict[int, str]]:
    """With the reason for leaving out each other column. One that the settings name is kept, unless it cannot be."""
    families = _by_position("family", family, table)
    limits = _by_position("bounds", bounds, table)
    text = [j for j in table.levels if families.get(j) == "categorical" or not table.reads_as_numbers(j)]
    table = table.numeric(spared=[j for j in text if families.get(j) != "gaussian"])
    if table.upper is not None:
        cell = table.cell(*np.argwhere(table.upper > table.values)[0].tolist())
        raise InputError(f"There is an interval in {cell}. To draw values for intervals, use Mixture.impute.")
    table.check_values()
    variables = []
    left_out = {}
    for j in range(len(table.keys)):
        reason = _reason_to_pass_through(table, j)
        if reason is None or (j in families | limits and reason not in ("is constant", "holds dates or times")):
            variables.append(_variable(table, j, families.get(j), limits.get(j)))
        else:
            left_out[j] = reason
    return variables, left_out


def _reason_to_pass_through(table: Table, j: int) -> str | None:
    """Years and the order of the rows are no basis for clusters, but many an analysis has a trend in them."""
    values = table.values[:, j]
    reason = reason_to_leave_out(table, j, len(values))
    is_year = reason == "holds dates" and np.nanmax(values) < 10_000
    if is_year or (reason == "holds row numbers" and not np.isnan(values).any()):
        return None
    return reason or (f"has over {MOST_LEVELS} levels" if len(table.levels.get(j, ())) > MOST_LEVELS else None)


def _by_position(setting: str, given: Any, table: Table) -> dict[int, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{setting} must be a dict by column, but is {given!r:.60}.")
    return {position_of(key, table, setting): value for key, value in (given or {}).items()}


def _variable(table: Table, j: int, family: str | None, bounds: Any) -> Variable:
    name = table.keys[j]
    if family is not None and settings.choice(f"The family of column {name!r}", family, FAMILIES) == "auto":
        family = None
    if j not in table.levels and family != "categorical":
        values = table.values[:, j].astype(float)
        known = np.sort(values[~np.isnan(values)])
        support = _support(known) if bounds is None else _stated_bounds(table, j, bounds)
        if family == "two_part" and len(np.unique(known)) < 3:
            raise InputError(f"Column {name!r} has only two values, which is too few for the two_part family.")
        return Variable(j, family or _family_for(known, support), values, (), support)
    if bounds is not None:
        raise InputError(f"bounds names the column {name!r}, which holds categories.")
    levels = tuple(levels_in(table, j))
    own = table.levels.get(j)
    is_ordered = len(levels) <= 2 or (isinstance(own, Declared) and own.ordered)
    if family == "two_part":
        raise InputError(f"The two_part family is for amounts, but column {name!r} holds categories.")
    if family == "ordinal" and not is_ordered:
        raise InputError(f"The levels of column {name!r} have no order. Make it numbers, or an ordered categorical.")
    family = family or ("ordinal" if is_ordered else "categorical")
    if family == "categorical" and len(levels) > MOST_LEVELS:
        raise InputError(f"Column {name!r} has {len(levels):,} levels, and the limit for imputation is {MOST_LEVELS}.")
    alone = Table(table.values[:, [j]], levels={} if own is None else {0: own})
    codes = Schema([Source(0, levels)]).encode(alone).numbers[:, 0]
    cells = levels if own is None else [own.index(level) for level in levels]
    examples = np.array([np.argmax(table.values[:, j] == cell) for cell in cells])
    return Variable(j, family, codes, levels, (0, len(levels) - 1), examples)


def _stated_bounds(table: Table, j: int, bounds: Any) -> tuple[float, float]:
    lower, upper = read_limits(bounds, f"bounds[{table.keys[j]!r}]")
    if (outside := (table.values[:, j] < lower) | (table.values[:, j] > upper)).any():
        raise InputError(f"The value in {table.cell(int(outside.argmax()), j)} is outside its bounds, {bounds}.")
    return lower, upper


def _support(known: Array) -> tuple[float, float]:
    """From sorted values: a scale has its ends, a pile at an extreme is a limit, and a sign or a share stays one."""
    least = float(known[0])
    most = float(known[-1])
    is_scale = not np.any(known > np.floor(known)) and is_rating(known)
    pile = max(3, math.ceil(0.05 * len(known)))
    if is_scale or np.count_nonzero(np.diff(known)) == 1 or len(known) < pile:
        return least, most
    lower = least if known[pile - 1] == least else least / 2 if least >= 0 else -np.inf
    upper = most if known[-pile] == most else most / 2 if most <= 0 else np.inf
    if least >= 0 and (most <= 1 or most == 100):
        upper = min(upper, max(most, (1 + most) / 2))
    return lower, upper


def _family_for(known: Array, support: tuple[float, float]) -> str:
    """From sorted values. A normal suits them if they are many, with no spike, and far from their limits."""
    ties = np.diff(np.flatnonzero(np.diff(known, prepend=-np.inf, append=np.inf)))
    if len(ties) > _FEW_VALUES and ties[0] >= max(5, len(known) / 10, 2 * ties[1]):
        return "two_part"
    reach = 3 * known.std()
    is_inside = support[0] <= known.mean() - reach and known.mean() + reach <= support[1]
    is_smooth = ties.max() <= max(2, len(known) / 5) and len(ties) > min(_FEW_VALUES, len(known) / 2)
    return "gaussian" if is_inside and is_smooth else "ordinal"
