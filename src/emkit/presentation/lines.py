"""The lines of the side-by-side table: one measure for all the groups, and what a high or a low value says of one."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.presentation.text import clipped, percent, rounded

Profile = Iterable[tuple[Any, Any, Array]]

_SPREADS = {"mean": "sd", "centre": "scale", "median": "sd of log"}
_NOTABLE_SDS = 0.5
_NOTABLE_ERRORS = 3.0
_NOTABLE_RATIO = 1.5  # Of spreads.
_LEAST_NOTABLE_SHARE = 0.1
_MOST_IN_ONE_CELL = 6
LONGEST_CELL = 32
_FORMS: dict[str, Callable[[Any], str]] = {
    "share": percent,
    "level": percent,
    "time": percent,
    "count": "{:,.0f}".format,
    "text": str,
}


class Contrast(NamedTuple):
    values: Array
    unit: float
    """The least difference from the other groups that is worth a word."""
    subject: str
    high: str = "high"
    low: str = "low"
    """What comes before the subject, for a group at either end. Nothing is said if it is empty."""


class Line(NamedTuple):
    column: str
    """Empty for what is said of the groups as wholes, such as their sizes."""
    measure: str
    values: Array
    form: Literal["number", "share", "level", "time", "count", "text"] = "number"
    """The levels of a column have shares that add up to 1 in each group. Counts are of rows, at each level. The
    shares of a sequence's time add up to 1 over the groups."""
    spread: str = ""
    spreads: Array | None = None
    contrast: Contrast | None = None
    scale: float = 0.0
    """Numbers are rounded to its second digit. By default it comes from the spreads, or else from the values."""

    @property
    def label(self) -> str:
        unit = {"count": "rows", "time": "of its time"}.get(self.form, self.spread) if self.column else self.spread
        return f"{self.measure} ({unit})" if unit else self.measure

    def of(self, groups: list[int]) -> Line:
        spreads = None if self.spreads is None else self.spreads[groups]
        return self._replace(values=self.values[groups], spreads=spreads, contrast=None)

    def without_spreads(self) -> Line:
        return (
            self if self.spreads is None else self._replace(spread="", spreads=None, scale=self.scale or self._scale())
        )

    def cells(self) -> list[str]:
        values = self.values.tolist()
        if self.form != "number":
            return list(map(_FORMS[self.form], values))
        scale = self._scale()
        cells = [rounded(value, self.scale or scale) for value in values]
        if self.spreads is None:
            return cells
        beside = [rounded(spread, scale) for spread in self.spreads.tolist()]
        return [f"{cell} ({spread})" if spread else cell for cell, spread in zip(cells, beside, strict=True)]

    def _scale(self) -> float:
        if self.spreads is not None and len(spreads := self.spreads[(self.spreads > 0) & (self.spreads < np.inf)]):
            return float(max(spreads.min(), np.median(spreads) / 100))
        if not len(values := self.values[np.isfinite(self.values)]):
            return 0.0
        largest = np.abs(values).max()
        return float(np.ptp(values) if 1e-7 * largest < np.ptp(values) < largest / 30 else largest / 10)


def located(column: str, measure: str, values: Array, spread: str, spreads: Array) -> Line:
    """Groups that lie at about the same place may still differ in their spread."""
    with np.errstate(all="ignore"):
        places = np.log(values) if spread == "sd of log" else values
        unit = _NOTABLE_SDS * _root_mean_square(spreads)
        contrast = Contrast(places, unit, column)
        if not np.fmax.reduce(places) - np.fmin.reduce(places) > 1.5 * unit:
            ratios = np.log(spreads)
            if np.fmax.reduce(ratios) - np.fmin.reduce(ratios) > (least := math.log(_NOTABLE_RATIO)):
                contrast = Contrast(ratios, least, column, "wide spread of", "narrow spread of")
    scale = float(np.fmin.reduce(values * spreads)) if spread == "sd of log" else 0.0
    return Line(column, measure, values, "number", spread, spreads, contrast, scale)


def estimated(column: str, measure: str, values: Array, errors: Array | None, high: str, low: str) -> Line:
    """A coefficient, with its standard error if it has one. `high` and `low` are whole phrases."""
    if errors is None or np.isnan(errors).all():
        return Line(column, measure, values)
    contrast = Contrast(values, _NOTABLE_ERRORS * _root_mean_square(errors), "", high, low)
    return Line(column, measure, values, "number", "se", errors, contrast)


def chance(column: str, measure: str, values: Array, subject: str, is_level: bool) -> Line:
    """Of several levels, one that is seldom seen is passed over, as another is then often seen."""
    overall = float(np.clip(np.nan_to_num(values).mean(), 0, 1))
    unit = max(_NOTABLE_SDS * math.sqrt(overall * (1 - overall)), _LEAST_NOTABLE_SHARE)
    contrast = Contrast(values, unit, subject, "more with", "" if is_level else "fewer with")
    return Line(column, measure, values, "level" if is_level else "share", contrast=contrast)


def _root_mean_square(values: Array) -> float:
    known = values[np.isfinite(values)]
    return math.hypot(*known.tolist()) / math.sqrt(len(known)) if len(known) else math.nan


def column_name(name: Any) -> str:
    return name if isinstance(name, str) else f"column {name}"


def of_profile(profile: Profile, levels: Mapping[Any, Sequence[Any]]) -> Iterator[Line]:
    """From a family's `profile`. A location and its spread share a line, and of two levels only the second has one."""
    for name, own in groupby(profile, lambda line: line[0]):
        column = column_name(name)
        measures: dict[Any, Array] = {}
        for _, measure, values in own:  # Components of unlike families each fill their part of a line.
            measures[measure] = np.fmax(measures[measure], values) if measure in measures else np.asarray(values, float)
        known = list(levels.get(name, ()))
        if len(known) == 2:
            measures.pop(known[0], None)
        pairs = {place: _SPREADS[place] for place in measures if _SPREADS.get(place) in measures and not known}
        for measure, values in measures.items():
            if measure in known:
                yield chance(column, str(measure), values, f"{column} = {measure}", len(known) > 2)
            elif measure in pairs:
                yield located(column, measure, values, pairs[measure], measures[pairs[measure]])
            elif measure in ("probability", "extra zeros"):
                yield chance(column, measure, values, column if measure == "probability" else f"{column} = 0", False)
            elif measure == "direction":
                yield Line(column, measure, values, contrast=Contrast(values, 0.05, column, "towards", ""), scale=0.1)
            elif measure not in pairs.values():
                yield Line(column, str(measure), values)


def of_regression(profile: Profile, errors: Profile | None) -> Iterator[Line]:
    """`errors` is the same profile, of the standard errors."""
    error_of = {measure: values for _, measure, values in errors or ()}
    for name, measure, values in profile:
        subject = {"Intercept": "intercept", "scales": "residual spread"}.get(measure, f"coefficient of {measure}")
        subject = measure if measure in ("df", "sizes", "shapes") else subject
        shown = "scale" if measure == "scales" else measure
        yield estimated(
            column_name(name), shown, values, error_of.get(measure), f"higher {subject}", f"lower {subject}"
        )


def by_column(lines: Iterable[Line]) -> list[list[Line]]:
    return [list(own) for _, own in groupby(lines, lambda line: line.column)]


def in_one_line(levels: list[Line]) -> Line:
    """In the place of a line for each level of a column: all their shares if there is room, or else the commonest."""
    cells = [line.cells() for line in levels]
    names = "/".join(line.measure for line in levels)
    if levels[0].form == "level" and len(names) <= LONGEST_CELL and len(levels) <= _MOST_IN_ONE_CELL:
        texts = [f"{'/'.join(cell.rstrip('%') for cell in own)}%" for own in zip(*cells, strict=True)]
        return Line(levels[0].column, names, np.array(texts), "text")
    best = np.array([line.values for line in levels]).argmax(axis=0).tolist()
    texts = [f"{clipped(levels[level].measure, 20)}: {cells[level][group]}" for group, level in enumerate(best)]
    return Line(levels[0].column, "most time" if levels[0].form == "time" else "commonest", np.array(texts), "text")
