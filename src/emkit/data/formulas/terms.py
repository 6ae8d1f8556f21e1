"""From a table's columns to the columns of a design matrix, in the same way for the fit and for new data."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
lazy import formulaic
lazy import pandas as pd
lazy from formulaic.errors import DataMismatchWarning, FormulaicError
lazy from formulaic.parser.types import Factor

from emkit.arrays import Array
from emkit.data.cells.levels import folded
from emkit.data.formulas import expressions
from emkit.data.formulas.parsing import MOST_PREDICTORS, Side
from emkit.data.schema import Schema, Source, levels_in
from emkit.data.table import LARGEST, Table
from emkit.errors import InputError

_MOST_REPEATS = 300_000


def with_truths(table: Table) -> Table:
    """A file gives True and False as words, with which no formula could compute."""
    levels = dict(table.levels)
    for j, own in table.levels.items():
        if own and all(folded(level) in ("false", "true") for level in own):
            levels[j] = [folded(level) == "true" for level in own]
    return replace(table, levels=levels)


def known_values(table: Table, levels: Mapping[str, tuple[Any, ...]]) -> dict[str, Array]:
    """These columns as numbers, or as positions among their levels."""
    if not levels:
        return {}
    table = with_truths(table.of_columns(list(levels)))
    rows = Schema([Source(j, own) for j, own in enumerate(levels.values())]).encode(table)
    if not rows.complete:
        unknown = np.isnan(rows.numbers) if rows.upper is None else rows.numbers != rows.upper
        row, column = np.argwhere(unknown)[0]
        count = int(unknown.any(axis=1).sum())
        raise InputError(
            f"Covariates must be known, but there is a missing value (NaN) or an interval in {count:,} "
            f"row{'s' if count > 1 else ''}, first in {table.cell(row, column)}. Fill them in, or drop the rows "
            "that have a gap with missing='drop' or --drop-incomplete."
        )
    return dict(zip(levels, rows.numbers.T, strict=True))


def require_finite(values: Array, name: str, table: Table) -> None:
    if not -LARGEST <= values.min() <= values.max() <= LARGEST:
        row = int((np.abs(values) <= LARGEST).argmin())
        raise InputError(f"{name} is {values[row]:g} in {table.place(row)}, where it must be a finite number.")


@dataclass
class Terms:
    side: Side
    levels: dict[str, tuple[Any, ...]]
    """Of each column that the terms read: none if it holds numbers."""
    names: list[str] = field(default_factory=list)
    """Of the matrix's columns."""
    labels: list[str] = field(default_factory=list)
    """The term that each belongs to."""
    learned: dict[str, Any] = field(default_factory=dict)
    """What the transforms and codings keep of the data of the fit."""

    @classmethod
    def for_table(cls, side: Side, table: Table) -> Terms:
        table = with_truths(table.of_columns(names := list(side.uses.columns))) if side.uses.columns else table
        levels = {}
        for j, name in enumerate(names if side.uses.columns else []):
            is_text = j in table.levels and not table.reads_as_numbers(j) and name not in side.uses.computed_with
            categorical = is_text or name not in side.uses.as_values
            levels[name] = tuple(levels_in(table, j)) if categorical else ()
        terms = cls(side, levels)
        terms._require_few()
        return terms

    def _require_few(self) -> None:
        sizes = {name: len(own) or 1 for name, own in self.levels.items()}

        def size(factor: Any) -> int:
            expressions.vet(factor.expr, expressions.LEARNED + expressions.CODINGS, uses := expressions.Uses())
            return max(sizes[name] for name in uses.columns)

        count = sum(sizes.values())
        if self.side.terms is not None:
            count = sum(
                math.prod(size(f) if f.eval_method.value == "python" else sizes.get(f.expr, 1) for f in term.factors)
                for term in self.side.terms
            )
        if count > MOST_PREDICTORS:
            widest = max(sizes, key=sizes.__getitem__)
            cause = f" Column {widest!r} has {sizes[widest]:,} levels." if sizes[widest] > 1 else ""
            raise InputError(f"There would be {count:,} predictors, and the limit is {MOST_PREDICTORS:,}.{cause}")

    def learn_from_counts(self, table: Table, weights: Array | None) -> None:
        """Put knots and centres where the rows would put them, were each repeated as often as its whole weight."""
        if weights is None or (weights % 1).any() or self.side.uses.called.isdisjoint(expressions.LEARNED):
            return
        # A row of weight zero must still be inside a spline's range.
        counts = np.maximum(np.round(weights * min(1, _MOST_REPEATS / weights.sum())), 1).astype(int)
        columns = {name: values.repeat(counts) for name, values in known_values(table, self.levels).items()}
        self._by_formulaic(columns, counts.sum())

    def matrix(self, table: Table) -> Array:
        """Predictors x rows, as a new array. The first call, on the data of the fit, learns what is not yet known."""
        columns = known_values(table, self.levels)
        if self.side.terms is None:
            names, labels, matrix = self._main_effects(columns, len(table.values))
        else:
            names, labels, matrix = self._by_formulaic(columns, len(table.values))
            for name, values in zip(names, matrix, strict=True):
                require_finite(values, name, table)
        if self.names not in ([], names):
            raise InputError(f"The data give the predictors {names}, but the model has {self.names}.")
        if not 0 < len(names) <= MOST_PREDICTORS:
            raise InputError(f"There are {len(names):,} predictors; a model may have from 1 to {MOST_PREDICTORS:,}.")
        self.names = names
        self.labels = labels
        return matrix

    def _main_effects(self, columns: dict[str, Array], n_rows: int) -> tuple[list[str], list[str], Array]:
        lines: list[tuple[str, str, Any]] = [("Intercept", "Intercept", 1.0)] if self.side.intercept else []
        for name, values in columns.items():
            coded = [(f"{name}[T.{level}]", name, values == code) for code, level in enumerate(self.levels[name])]
            lines += coded[1:] if coded else [(name, name, values)]
        matrix = np.empty((len(lines), n_rows))
        for line, (_, _, values) in zip(matrix, lines, strict=True):
            line[:] = values
        return [line[0] for line in lines], [line[1] for line in lines], matrix

    def _by_formulaic(self, columns: dict[str, Array], n_rows: int) -> tuple[list[str], list[str], Array]:
        cells = {
            name: pd.Categorical.from_codes(values.astype(int), self.levels[name]) if self.levels[name] else values
            for name, values in columns.items()
        }
        codings = self.learned.get("codings", {})
        spec = formulaic.ModelSpec(
            formula=formulaic.Formula(self.side.terms),
            output="numpy",
            na_action="ignore",
            transform_state=self.learned.get("transforms", {}),
            encoder_state={name: (Factor.Kind.CATEGORICAL, {"categories": own}) for name, own in codings.items()},
        )
        try:
            with warnings.catch_warnings(action="error", category=DataMismatchWarning), np.errstate(all="ignore"):
                matrix: Any = spec.get_model_matrix(pd.DataFrame(cells, range(n_rows)), context=expressions.FUNCTIONS)
        except (FormulaicError, DataMismatchWarning, TypeError, ValueError, LookupError, ArithmeticError) as problem:
            reason = str(problem).partition(" They are being")[0]
            raise InputError(f"The formula cannot be computed on these data. {reason}") from None
        spec = matrix.model_spec
        self.learned = self.learned or {
            "transforms": spec.transform_state,
            "codings": {
                name: own["categories"] for name, (_, own) in spec.encoder_state.items() if "categories" in own
            },
        }
        labels = [str(term) for term, own in spec.term_indices.items() for _ in own]
        labels = ["Intercept" if label == "1" else label for label in labels]
        return list(spec.column_names), labels, np.array(np.asarray(matrix).T, float, order="C")

    def offset(self, table: Table) -> Array | None:
        if not self.side.offsets:
            return None
        columns = known_values(table, dict.fromkeys(self.side.offset_uses.columns, ()))
        total = np.zeros(())
        for offset in self.side.offsets:
            values = np.asarray(columns[offset] if offset in columns else expressions.evaluate(offset, columns), float)
            require_finite(values, offset, table)
            total = total + values
        return total
