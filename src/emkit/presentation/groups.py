"""The groups of a fit side by side. Every kind of model feeds this one table with its own lines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.presentation.grid import Grid
from emkit.presentation.lines import LONGEST_CELL, Line, by_column, in_one_line
from emkit.presentation.text import WIDTH, aligned, clipped, joined, ruled, wrapped
from emkit.wording import counted

_MOST_TRAITS = 3
_DIVIDED = ("time", "level", "count")  # These have several lines for a column, and give them up in this order.
_MOST_GROUPS = 100
_MOST_LINES = 300
_FEWEST_LINES = 5
_MOST_ACROSS = 16
_WIDEST_TABLE = WIDTH + 20


@dataclass(frozen=True)
class Groups:
    noun: str
    names: Sequence[Any]
    lines: Sequence[Line]
    shares: Array | None = None
    """Their sizes, by which they count in comparisons. By default all count alike."""
    traits: Sequence[str] | None = None
    """What sets each apart, if the lines' contrasts are not to say."""

    @property
    def _weights(self) -> Array:
        return np.ones(len(self.names)) if self.shares is None else self.shares

    @cached_property
    def _scores(self) -> Array:
        """Lines x groups: how far a group lies from the others, in its line's unit. One in the middle scores zero."""
        scores = np.zeros((len(self.lines), len(self.names)))
        if not (contrasts := {i: line.contrast for i, line in enumerate(self.lines) if line.contrast}):
            return scores
        values = np.array([own.values for own in contrasts.values()])
        known = np.isfinite(values)
        values = np.where(known, values, np.nan)
        weights = known * self._weights
        parts = np.where(known, weights * values, 0)
        least, most = (extreme.reduce(values, axis=1, keepdims=True) for extreme in (np.fmin, np.fmax))
        with np.errstate(all="ignore"):
            others = (parts.sum(1, keepdims=True) - parts) / (weights.sum(1, keepdims=True) - weights)
            far = (values - others) / np.array([[own.unit] for own in contrasts.values()])
            place = (values - least) / (most - least)
        is_sayable = np.where(far > 0, place > 2 / 3, (place < 1 / 3) & [[bool(own.low)] for own in contrasts.values()])
        scores[list(contrasts)] = np.where(is_sayable & np.isfinite(far), far, 0)
        return scores

    def _traits_of(self, group: int) -> str:
        if self.traits is not None:
            return self.traits[group]
        scores = self._scores[:, group]
        if not self._scores.any():
            return ""
        strongest: dict[str, tuple[str, str]] = {}
        for i in np.argsort(-np.abs(scores), kind="stable")[: min(np.sum(np.abs(scores) >= 1), 50)]:
            line = self.lines[i]
            assert line.contrast is not None
            way = line.contrast.high if scores[i] > 0 else line.contrast.low
            strongest.setdefault(
                line.column + ("" if line.form == "level" else line.measure), (way, line.contrast.subject)
            )
        by_way: dict[str, list[str]] = {}
        for way, subject in list(strongest.values())[:_MOST_TRAITS]:
            by_way.setdefault(way, []).append(subject)
        return "; ".join(f"{way} {joined(own)}".rstrip() for way, own in by_way.items()) or "nothing stands out"

    def described(self) -> list[str]:
        """For each group, what sets it apart."""
        return [f"{self._caption(i)}: {own}" for i in self._largest(_MOST_GROUPS) if (own := self._traits_of(i))]

    def remarks(self, besides: str | None) -> list[str]:
        """On the sequences, and on the columns that are not in the fit."""
        return [*self._about_sequences(), *self._agreement(besides)]

    def _about_sequences(self) -> Iterator[str]:
        """Those that spend most time in the two rarest groups."""
        if not (lines := [line for line in self.lines if line.form == "time"]):
            return
        shares = np.array([line.values for line in lines])
        for group in sorted(np.argsort(shares.sum(axis=0), kind="stable")[:-1][:2]):
            ranked = [i for i in np.argsort(-shares[:, group], kind="stable")[:_MOST_TRAITS] if shares[i, group] > 0]
            told = [f"{clipped(lines[i].measure, LONGEST_CELL)} ({shares[i, group]:.0%})" for i in ranked]
            yield from [f"Most time in {self._caption(group)}: {joined(told)}."] if told else []

    def _caption(self, group: int) -> str:
        name = self.names[group]
        return name if isinstance(name, str) else f"{self.noun} {name}"

    def _agreement(self, besides: str | None) -> Iterator[str]:
        """How well the groups go with the column of counts that they match best."""
        if not (crossed := {name: own for name, own in self._crossed().items() if name != besides}):
            return
        column = max(crossed, key=lambda name: _gain(crossed[name]))
        within, overall = _guessed(crossed[column])
        if within - overall < 0.1 * (1 - overall):
            yield f"The {self.noun}s say little of {column!r}, which is not in the fit."
        else:
            yield (
                f"The {self.noun}s go with {column!r}, which is not in the fit: {within:.0%} of the rows have the "
                f"value that is commonest in their {self.noun}, and {overall:.0%} the one that is commonest of all."
            )

    def _crossed(self) -> dict[str, Array]:
        columns = [own for own in by_column(self.lines) if own[0].column and own[0].form == "count"]
        return {own[0].column: np.array([line.values for line in own]) for own in columns}

    def of(self, at: list[int]) -> Groups:
        """Some of the groups, each still described by how it differs from all the others."""
        lines = [line.of(at) for line in self.lines]
        traits = list(map(self._traits_of, at))
        return Groups(self.noun, [self.names[i] for i in at], lines, self._weights[at], traits)

    def _largest(self, count: int) -> list[int]:
        return sorted(np.argsort(-self._weights, kind="stable")[:count].tolist())

    def _fewer_lines(self, most: int) -> Groups:
        """First the levels of each column share one line, and then the lines that tell least are left out."""
        if len(self.lines) <= most:
            return self
        crossed = self._crossed()
        first = {"", max(crossed, key=lambda name: _gain(crossed[name]), default="")}
        telling = iter(np.abs(self._scores).max(axis=1).tolist())
        columns = [[(line, next(telling)) for line in own] for own in by_column(self.lines)]
        for form in _DIVIDED:
            at = [i for i, ((line, _), *_) in enumerate(columns) if line.column and line.form == form]
            # Items are shortened all together, so that they read alike, and the others the longest first.
            for batch in [at] if form == "level" else [[i] for i in sorted(at, key=lambda i: -len(columns[i]))]:
                for i in batch if sum(map(len, columns)) > most else ():
                    columns[i] = _shortened(columns[i])
        lines, scores = zip(*(pair for own in columns for pair in own), strict=True)
        ranked = sorted(range(len(lines)), key=lambda i: (lines[i].column not in first, -scores[i]))
        return replace(self, lines=[lines[i] for i in sorted(ranked[:most])], traits=[""] * len(self.names))

    def _cells(self) -> list[list[str]]:
        rows = [[self.noun, "", *map(str, self.names)]]
        for own in by_column(self.lines):
            for line in own:
                labels = [line.column if line is own[0] else "", line.label] if line.column else [line.label, ""]
                rows.append([*labels, *line.cells()])
        return rows

    def _left_out(self, shown: Groups) -> str:
        n_groups = len(self.names) - len(shown.names)
        kept = {(line.column, line.measure) for line in shown.lines}
        in_one = {line.column for line in shown.lines if line.form == "text"}
        n_lines = sum(
            (line.column, line.measure) not in kept and not (line.column in in_one and line.form in _DIVIDED)
            for line in self.lines
        )
        parts = [counted(n_groups, f"smaller {self.noun}")] if n_groups else []
        parts += [counted(n_lines, "more line")] if n_lines else []
        return f"Not shown: {' and '.join(parts)}." if parts else ""

    def grid(self) -> Grid:
        shown = self._fewer_lines(_MOST_LINES).of(self._largest(_MOST_GROUPS))
        header, *rows = shown._cells()
        numbers: list[list[Any]] = [["column", "measure", *shown.names]]
        for line in shown.lines:
            numbers.append([line.column, line.measure, *line.values.tolist()])
            if line.spreads is not None:
                spread = f"se of {line.measure}" if line.spread == "se" else line.spread
                numbers.append([line.column, spread, *line.spreads.tolist()])
        return Grid(header, rows, 2, self._left_out(shown), numbers)

    def _layouts(self, most: int) -> Iterator[tuple[Groups, bool]]:
        """What may be shown in so many rows, from the most to the least, and whether with a row for each group."""
        upright = self._fewer_lines(most)
        if len(self.names) <= _MOST_ACROSS:
            yield upright, False
        turned = self._fewer_lines(_MOST_ACROSS)
        if len(turned.lines) >= len(upright.lines):
            yield turned.of(self._largest(most - 1)), True
        bare = replace(upright, lines=[line.without_spreads() for line in upright.lines])
        for count in range(min(len(self.names), _MOST_ACROSS), 0, -1):
            yield bare.of(self._largest(count)), False

    def text(self, most: int = _MOST_LINES) -> list[str]:
        """The table and what sets each group apart, in about so many lines at most."""
        described = self.described() if len(self.names) <= min(most // 2 - 2, _MOST_GROUPS) else []
        described = ["", "What sets each apart:", *wrapped(described, "  ", "    ")] if described else []
        for shown, is_turned in self._layouts(max(most - len(described) - 3, _FEWEST_LINES)):
            cells = [[clipped(cell, LONGEST_CELL) for cell in row] for row in shown._cells()]
            table = aligned(list(zip(*cells, strict=True)), (0,)) if is_turned else aligned(cells, (0, 1))
            note = self._left_out(shown)
            if max(map(len, table)) <= _WIDEST_TABLE:
                break
        return [*table[:is_turned], *ruled(table[is_turned:]), *wrapped([note]), *described]


def _shortened(scored: list[tuple[Line, float]]) -> list[tuple[Line, float]]:
    return [(in_one_line([line for line, _ in scored]), max(score for _, score in scored))]


def _guessed(counts: Array) -> tuple[float, float]:
    """From levels x groups: the share of the rows that have their group's commonest level, and the commonest of all."""
    total = counts.sum() or 1
    return counts.max(axis=0).sum() / total, counts.sum(axis=1).max() / total


def _gain(counts: Array) -> float:
    within, overall = _guessed(counts)
    return within - overall
