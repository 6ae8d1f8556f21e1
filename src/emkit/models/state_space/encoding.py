"""From a table to series with gaps, and their regressors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows, Table, as_table
from emkit.data.containers import like
from emkit.data.formulas import Design, Formulas, Predictors
from emkit.data.formulas.design import with_response
from emkit.data.table import positions
from emkit.encoding import Encoding, Observations, Sequenced, covariates
from emkit.encoding.base import annotated_like
from emkit.engine import Model
from emkit.errors import CannotFitError, InputError
from emkit.inference.verdict import Diagnosis
from emkit.models.components.sequences import numbers, starts_of
from emkit.wording import counted

WIDEST_RANGE = 1e60
"""Of a series. The information on a variance goes with the fourth power of its units."""

_CENTRED = 1e-3  # A mean, in standard errors. By chance it is as small in one series of a thousand.
_MOST_MEASURED = 20_000


def formulas_of(formula: Any, names: Sequence[str]) -> Formulas | None:
    if formula is None:
        return None
    formulas = replace(Formulas.parse(formula, None, names), of_steps=True)
    if len(formulas.sides) > 1 or formulas.sides["experts"].offsets:
        raise InputError(
            f"formula takes a response and terms, as in 'y ~ x', with no '|' or offset, but is {formula!r}."
        )
    return formulas


@dataclass(frozen=True, kw_only=True)
class SeriesEncoding(Encoding):
    design: Design | None
    centres: Array
    spreads: Array
    """Each series' mean, and the standard deviation of its changes."""
    is_centred: bool
    """Whether the means have been taken out already, with no regressors to put them back."""
    is_panel: bool
    """Whether there are several sequences."""
    centres_covariates: bool

    @classmethod
    def learned(cls, observed: Observations, formulas: Formulas | None, centres_covariates: bool) -> tuple[Self, Rows]:
        table = observed.table
        values = _values(table, formulas)
        names = _series_names(table.names, table.values.shape[1], formulas)
        design = None
        if formulas is not None and formulas.inputs:
            at = _rows_with_covariates(table, formulas, values)
            weights = observed.rows.weights
            design, _ = Design.learned(formulas, _some_rows(table, at), None if weights is None else weights[at])
        elif formulas is not None:
            design, _ = Design.learned(formulas, table, None)
        rows = annotated_like(Rows(values, gaps=True), observed.rows)
        sequences = numbers(rows)
        measures = [_measured(rows, sequences, j, name) for j, name in enumerate(names)]
        centres, spreads, distances = np.transpose(measures)
        encoding = cls(
            **vars(Encoding.of(observed)),
            design=design,
            centres=centres,
            spreads=spreads,
            is_centred=bool((distances < _CENTRED).all()) and not (formulas and formulas.inputs),
            is_panel=bool(np.count_nonzero(starts_of(rows)) > 1),
            centres_covariates=centres_covariates,
        )
        return encoding, encoding._with_covariates(rows, table)

    @property
    def formulas(self) -> Formulas | None:
        return self.design.formulas if self.design else None

    @property
    def series(self) -> list[Any]:
        """The columns, by name or position, or else the response that is computed from them."""
        return _series(self.names or list(range(self.n_features)), self.formulas)

    @property
    def series_names(self) -> list[str]:
        return _series_names(self.names, self.n_features, self.formulas)

    @property
    def computed_response(self) -> bool:
        return bool(self.formulas and self.formulas.computed_response)

    @property
    def positions(self) -> Sequence[int]:
        if self.computed_response:
            raise InputError("The response is computed from other columns, and so there is no column to fill in.")
        return positions(self.names or range(self.n_features), self.series)

    @property
    def _predictors(self) -> Predictors:
        assert self.design is not None
        return self.design.predictors["experts"]

    @property
    def covariate_names(self) -> list[str]:
        """Without the formula's intercept, whose place is taken by the offsets or the level."""
        return [] if self.design is None else self._predictors.names[self._predictors.intercept :]

    @property
    def aliased(self) -> Array:
        """The covariates that add nothing to those before them."""
        return np.array([own[0] for own in self._predictors.aliases], int) - self._predictors.intercept

    @property
    def covariate_centres(self) -> Array:
        """What has been subtracted from each."""
        if not self.covariate_names:
            return np.empty(0)
        return self._predictors.centres[self._predictors.intercept :] * self.centres_covariates

    def rows(self, model: Model | None, table: Table, annotated: Rows | None = None) -> Rows:
        table = replace(as_table(table, self.names), names=self.names)
        return self._with_covariates(annotated_like(Rows(_values(table, self.formulas), gaps=True), annotated), table)

    def _with_covariates(self, rows: Rows, table: Table) -> Rows:
        if not self.covariate_names:
            return rows
        assert self.formulas is not None
        found = np.full((len(rows), len(self.covariate_names)), np.nan)
        if len(at := _rows_with_covariates(table, self.formulas, rows.values)):
            found[at] = self.covariates(_some_rows(table, at))
        return replace(rows, covariates=found)

    def covariates(self, table: Table) -> Array:
        assert self.design is not None
        own = self._predictors
        to_raw = own.root if self.centres_covariates else own.to_standard
        return (self.design.covariates(table) @ to_raw)[:, own.intercept :]

    def conditioned_on(self, X: Any) -> Table:
        return as_table(X, self.formulas.inputs if self.formulas else None)

    def blank(self, n_rows: int, given: Table | None = None) -> Rows:
        """Steps that are not observed, with the covariates that are `given`."""
        unknown = np.full((n_rows, len(self.covariate_names)), np.nan) if self.covariate_names else None
        values = np.full((n_rows, len(self.spreads)), np.nan)
        return Rows(values, gaps=True, covariates=unknown if given is None else self.covariates(given))

    def table_of(self, rows: Rows) -> Table:
        """The reverse of `rows`, with the other columns empty."""
        values = np.full((len(rows), self.n_features), np.nan)
        values[:, self.positions] = rows.values
        return Table(values, self.names)

    def filled(self, X: Any, table: Table, values: Array) -> Any:
        """A copy of X, whose `table` this is, with the gaps of its series taken from `values`."""
        at = self.positions
        given = _values(replace(table, names=self.names), self.formulas)
        cells = [table.cells(j) for j in range(self.n_features)]
        changed = np.flatnonzero(np.isnan(given).any(axis=0)).tolist()
        for j in changed:
            cells[at[j]] = np.where(np.isnan(given[:, j]), values[:, j], given[:, j])
        return like(X, table.keys, cells, [at[j] for j in changed])

    def text_columns(self) -> Mapping[Any, Sequence[Any]]:
        return self.design.levels if self.design else {}

    def formula_columns(self) -> list[str]:
        own = self.formulas
        return [] if own is None else own.inputs + (own.response_columns if own.computed_response else [])

    def measures(self, model: Any) -> set[str]:
        """Each diffuse state spends a value."""
        spent = {f"having {counted(len(model.first.diffuse), 'diffuse state')}"}
        return spent | {f"the density of {name}" for name in self.series}

    def notes(self) -> list[str]:
        return covariates.constant_predictors(self.design) if self.design else []

    def fault(self, known: Mapping[str, Any]) -> Diagnosis | None:
        found = covariates.collinearity(self.design) if self.design else None
        return found and replace(found, advice="Forecasts are usable. For standard errors, drop it.")

    def described(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("centres", "spreads", "is_centred", "is_panel")}
        return super().described() | facts | {"design": self.design and self.design.described()}

    @classmethod
    def restored(
        cls, saved: Mapping[str, Any], formulas: Formulas | None = None, centres_covariates: bool = False
    ) -> Self:
        base = Encoding.restored(saved)
        if formulas and not {*formulas.inputs, *formulas.response_columns} <= set(base.names or ()):
            raise InputError("the formula has columns that the model does not")
        centres, spreads = (np.array(saved[name], float) for name in ("centres", "spreads"))
        n_series = len(_series(base.names or range(base.n_features), formulas))
        if (centres.shape, spreads.shape) != ((n_series,),) * 2 or not (
            np.isfinite(centres + spreads) & (spreads > 0)
        ).all():
            raise InputError("the centres and spreads of the series are not valid")
        return cls(
            **vars(base),
            design=Design.restored(formulas, saved["design"]) if formulas else None,
            centres=centres,
            spreads=spreads,
            is_centred=bool(saved["is_centred"]),
            is_panel=bool(saved["is_panel"]),
            centres_covariates=centres_covariates,
        )


def _series(keys: Sequence[Any], formulas: Formulas | None) -> Any:
    if formulas is None:
        return keys
    return [formulas.response] if formulas.response else [name for name in keys if name not in formulas.inputs]


def _series_names(names: list[str] | None, n_columns: int, formulas: Formulas | None) -> list[str]:
    return _series(names or [f"column {j}" for j in range(n_columns)], formulas)


def _values(table: Table, formulas: Formulas | None) -> Array:
    if formulas is not None:
        if not (series := _series(table.keys, formulas)):
            raise InputError("Every column is a predictor in the formula, so there is no series to model.")
        table = with_response(formulas, table).of_columns(series)
    table = table.numeric()
    if table.upper is not None:
        row, column = np.argwhere(table.upper > table.values)[0]
        raise InputError(f"A state-space model takes no intervals, but there is one in {table.cell(row, column)}.")
    table.check_values()
    return np.ascontiguousarray(table.values, float)


def _rows_with_covariates(table: Table, formulas: Formulas, values: Array) -> Array:
    """All but the steps that lack a covariate and have no values, as a skipped one does."""
    lacking = np.isnan(table.of_columns(formulas.inputs).values).any(axis=1)
    return np.flatnonzero(~(lacking & np.isnan(values).all(axis=1)))


def _some_rows(table: Table, at: Array) -> Table:
    return table if len(at) == len(table.values) else Sequenced(table).taken(at).table


def _measured(rows: Rows, sequences: Array, j: int, name: str) -> tuple[float, float, float]:
    """A series' mean, the spread of its changes, and how many standard errors the mean is from zero."""
    column = rows.values[:, j].copy()
    observed = ~np.isnan(column) if rows.weights is None else ~np.isnan(column) & (rows.weights > 0)
    at = np.flatnonzero(observed)
    values = column.take(at)
    if not len(values):
        raise InputError(f"Series {name!r} has no value in any row.")
    centre = float(values.mean())
    if (span := np.ptp(values)) <= 4 * np.spacing(abs(centre)):
        raise CannotFitError(f"Series {name!r} has only one value, {centre:g}, and so no variance to explain.")
    if not 1 / WIDEST_RANGE < span < WIDEST_RANGE:
        raise InputError(f"The values of {name!r} span {span:.1g}, which is outside 1e-60 to 1e60. Rescale it.")
    own = sequences[at[:_MOST_MEASURED]]
    changes = np.diff(values[:_MOST_MEASURED])[own[1:] == own[:-1]]
    spread = changes.std() if len(changes) else 0.0
    spread = spread if spread > 1e-9 * span else span / len(values)
    return centre, spread, abs(centre) * len(values) / np.linalg.norm(values - centre)
