"""The encoding of a model whose columns each have a family: between users' tables and the family's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array
from emkit.data import Column, Rows
from emkit.data.cells.reading import Declared
from emkit.data.containers import as_table, like
from emkit.data.formulas import Design, Formulas
from emkit.data.formulas.design import entry_times, with_response
from emkit.data.formulas.terms import known_values
from emkit.data.schema import Schema, Source
from emkit.data.table import LARGEST, Table
from emkit.encoding import covariates, sizes
from emkit.encoding.base import Encoding, annotated_like
from emkit.errors import InputError
from emkit.families import Family, registry
from emkit.families.counts import are_counts
from emkit.families.gaussian.redundancy import Redundancy
from emkit.inference.verdict import Diagnosis


class FamilyModel(Protocol):
    family: Family

    def require_suitable(self, rows: Rows, table: Table) -> None:
        """Refuse rows that the model cannot take, although its family can."""


@dataclass(frozen=True, kw_only=True)
class FamilyEncoding(Encoding):
    schema: Schema
    redundancy: Redundancy
    """Among the schema's columns. The family has those that are kept."""
    columns: list[Column]
    family: Family
    """Not yet bound, and as it would be without covariates."""
    design: Design | None = None
    noise: tuple[Array, Array] | None = None
    """The corners of the box of a uniform component."""
    label_names: list[Any] | None = None
    chosen: Mapping[str | int, str] = field(default_factory=dict)
    """The families that "auto" chose."""
    extras: Mapping[str, Any] = field(default_factory=dict)
    """Any other numbers that the model took from the data, such as its priors."""
    predicts_response: bool = False
    """If so, new data need only the inputs."""

    @classmethod
    def bare(cls, family: Family, d: int, names: list[str] | None = None) -> Self:
        """For a model that is made from parameters, and has seen no data."""
        return cls(
            names=names,
            n_features=d,
            schema=Schema([Source(j) for j in range(d)]),
            redundancy=Redundancy.none(d),
            columns=[Column(name) for name in names or range(d)],
            family=family,
        )

    def bound(self, k: int, known: Mapping[str, Any]) -> Family:
        """The family of k components, under the `known` settings."""
        sizes.require_family(self.family, k, self.columns)
        if self.design is None or "experts" not in self.design.predictors:
            return self.family.bound(k, self.columns)
        return covariates.regression(self.family, self.design, k, self.columns, known)

    def rows(self, model: Any, table: Table, annotated: Rows | None = None) -> Rows:
        table = as_table(table, self.names)
        if self.design is not None:
            table = with_response(self.design.formulas, replace(table, names=self.names))
        whole = self.schema.encode(table)
        rows = annotated_like(self.redundancy.kept_of(whole), annotated)
        if (penalties := self.redundancy.penalties(whole)) is not None:
            rows = replace(rows, penalties=penalties)
        if self.design is not None:
            rows = replace(
                rows, covariates=self.design.covariates(table), entry=entry_times(self.design.formulas, table)
            )
        self.require_suitable(model, rows, table)
        return rows

    def require_suitable(self, model: FamilyModel, rows: Rows, table: Table) -> None:
        self.require_censorable(model.family, rows, table)
        self.require_support(model.family, rows, table)
        model.require_suitable(rows, table)

    def require_censorable(self, family: Family, rows: Rows, table: Table) -> None:
        if rows.upper is None:
            return
        intervals = rows.upper > rows.values
        for j in np.flatnonzero(intervals.any(axis=0)).tolist():
            if not (own := family.family_of(j)).censorable:
                cell = self._cell(table, int(intervals[:, j].argmax()), j)
                raise InputError(f"The {own.name} family takes no intervals, but there is one in {cell}.")

    def require_support(self, family: Family, rows: Rows, table: Table) -> None:
        if family.restricted and (outside := family.outside_support(rows)).any():
            row, j = map(int, np.argwhere(outside)[0])
            own = family.family_of(j)
            found = f"{rows[row : row + 1].points[0, j]:g} in {self._cell(table, row, j)}"
            raise InputError(f"The {own.name} family takes {own.support}, but there is {found}.")

    def _cell(self, table: Table, row: int, j: int) -> str:
        return table.cell(row, self.positions[j])

    @property
    def positions(self) -> Sequence[int]:
        return self.schema.positions[self.redundancy.kept].tolist()

    @property
    def modelled_positions(self) -> Sequence[int]:
        return self.schema.positions.tolist()

    @property
    def _sources(self) -> list[Source]:
        return [self.schema.sources[j] for j in self.redundancy.kept]

    @property
    def computed_response(self) -> bool:
        """If so, the schema is for the table `with_response`."""
        return self.design is not None and self.design.formulas.computed_response

    def input_names(self) -> list[str] | None:
        if self.design is None or self.names is None or not self.predicts_response:
            return self.names
        formulas = self.design.formulas
        return [name for name in self.names if name in formulas.inputs or name not in formulas.response_columns]

    def levels(self) -> dict[str | int, list[Any]]:
        return {column.name: list(column.levels) for column in self.columns if column.levels}

    def text_columns(self) -> Mapping[Any, Sequence[Any]]:
        return {**self.levels(), **(self.design.levels if self.design else {})}

    def formula_columns(self) -> list[str]:
        if self.design is None:
            return []
        return self.design.formulas.inputs + (self.design.formulas.response_columns if self.computed_response else [])

    def measures(self, model: Any) -> set[str]:
        return set(model.family.measures())

    def notes(self) -> list[str]:
        return super().notes() + (covariates.constant_predictors(self.design) if self.design else [])

    def fault(self, known: Mapping[str, Any]) -> Diagnosis | None:
        return covariates.collinearity(self.design) if self.design and not known.get("ridge") else None

    @property
    def predicts_proportion(self) -> bool:
        """Whether the trials are part of the response, as in cbind(s, f). A prediction is then for one trial."""
        return self.design is not None and self.design.formulas.trials is not None

    def conditioned_on(self, X: Any) -> Table:
        """The columns of X that hold covariates or trials."""
        sources = () if self.predicts_proportion else self.schema.sources
        at = [source.trials_at for source in sources if source.trials_at is not None]
        wanted = [*(self.design.formulas.inputs if self.design else ()), *(self.names[j] for j in at if self.names)]
        return as_table(X, list(dict.fromkeys(wanted)) or None, dates_allowed=not wanted)

    def unobserved(self, inputs: Table) -> Rows:
        """Rows with the covariates and trials of the `inputs`, and no values."""
        shape = len(inputs.values), len(self.columns)
        names = self.names or []
        counted = {j: names[own.trials_at] for j, own in enumerate(self._sources) if own.trials_at is not None}
        trials = np.ones(shape if counted else 0)
        for j, name in () if self.predicts_proportion else counted.items():
            trials[:, j] = known_values(inputs, {name: ()})[name]
            if not (sound := are_counts(trials[:, j])).all():
                raise InputError(f"The trials in column {name!r} are no count in {inputs.place(int(sound.argmin()))}.")
        predictors = None if self.design is None else self.design.covariates(inputs)
        return Rows(
            np.broadcast_to(np.nan, shape), gaps=True, trials=trials if counted else None, covariates=predictors
        )

    def table_of(self, rows: Rows) -> Table:
        """The reverse of `rows`. Columns that the model does not use are empty."""
        values = np.full((len(rows), self.n_features + self.computed_response), np.nan)
        values[:, self.schema.positions] = self.redundancy.restore(rows.values)
        for j, source in enumerate(self._sources):
            if source.trials_at is not None:
                values[:, source.trials_at] = self.columns[j].trials if rows.trials is None else rows.trials[:, j]
        levels = {s.position: Declared(s.levels, list(s.levels), ordered=True) for s in self.schema.sources if s.levels}
        return Table(values, self.names, levels=levels)

    def as_data(self, rows: Rows) -> Any:
        """Rows that the model has made, as its methods take them: an array, or a frame if there are categories."""
        if self.design is None and not self.levels() and np.array_equal(self.schema.positions, range(self.n_features)):
            return self.redundancy.restore(rows.values)
        table = self.table_of(rows)
        if self.design is None and not (self.names and table.levels):
            return like(None, [], [table.cells(j) for j in range(self.n_features)], ())
        names = [*table.keys, self.design and self.design.formulas.response]
        shown = range(self.n_features) if self.design is None else sorted(self.schema.positions)
        return pd.DataFrame({names[j]: table.cells(j) for j in shown})

    def filled(self, X: Any, table: Table, values: Array) -> Any:
        """A copy of X, whose `table` this is, with its unknown cells taken from the model's rows of `values`."""
        if self.computed_response:
            raise InputError("The response is computed from other columns, and so there is no column to fill in.")
        at = self.schema.positions
        given = self.schema.encode(table)
        unknown = np.isnan(given.numbers) if given.upper is None else given.numbers != given.upper
        complete = self.table_of(Rows(values))
        complete.values[:, at] = np.where(unknown, complete.values[:, at], given.numbers)
        changed = set(at[unknown.any(axis=0)].tolist())
        cells = [(complete if j in changed else table).cells(j) for j in range(self.n_features)]
        return like(X, table.keys, cells, changed)

    def described(self) -> dict[str, Any]:
        return super().described() | {
            "schema": asdict(replace(self.schema, sources=list(map(_with_plain_levels, self.schema.sources)))),
            "redundancy": asdict(self.redundancy),
            "columns": [asdict(_with_plain_levels(column)) for column in self.columns],
            "family": registry.described(self.family),
            "noise": self.noise and {"lower": self.noise[0], "upper": self.noise[1]},
            "label_names": self.label_names,
            "left_out": list(self.left_out.items()),
            "chosen": list(self.chosen.items()),
            "design": self.design and self.design.described(),
            "extras": self.extras,
        }

    @classmethod
    def restored(cls, saved: Mapping[str, Any], own: Sequence[Family] = (), formulas: Formulas | None = None) -> Self:
        """`own` are the user's families, and the `formulas` are those of the saved settings."""
        base = Encoding.restored(saved)
        columns = [Column.restored(column) for column in saved["columns"]]
        design = None if formulas is None else Design.restored(formulas, saved["design"])
        if formulas and not {*formulas.inputs, *formulas.response_columns} <= set(base.names or ()):
            raise InputError("the formula has columns that the model does not")
        schema = Schema.restored(saved["schema"], base.n_features + bool(formulas and formulas.computed_response))
        redundancy = Redundancy.restored(saved["redundancy"], len(columns))
        # The kernels check no bounds, so everything that indexes must agree.
        levels = [schema.sources[j].levels for j in redundancy.kept]
        if len(schema.sources) != redundancy.n_columns or levels != [column.levels for column in columns]:
            raise InputError("names and columns differ in number")
        return cls(
            **dict[str, Any](vars(base), left_out=dict(saved["left_out"])),
            schema=schema,
            redundancy=redundancy,
            columns=columns,
            family=registry.restored(saved["family"], own),
            design=design,
            noise=None if saved["noise"] is None else _corners(saved["noise"], len(columns)),
            label_names=None if saved["label_names"] is None else list(saved["label_names"]),
            chosen=dict(saved["chosen"]),
            extras=saved.get("extras", {}),
        )

    def require_matching(self, model: Any) -> None:
        if any(model.family.family_of(j).categorical != bool(column.levels) for j, column in enumerate(self.columns)):
            raise InputError("a column's levels do not suit its family")


def _with_plain_levels(owner: Any) -> Any:
    return replace(owner, levels=[x if isinstance(x, str | int | float | None) else str(x) for x in owner.levels])


def _corners(saved: Mapping[str, Any], d: int) -> tuple[Array, Array]:
    lower, upper = (np.array(saved[end], float).reshape(d) for end in ("lower", "upper"))
    if not ((lower >= -2 * LARGEST) & (lower <= upper) & (upper <= 2 * LARGEST)).all():
        raise InputError("the box of the noise is not valid")
    return lower, upper
