"""From a plan and the data of a fit to a family that is bound to them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emkit.data.columns import Column, describe_columns
from emkit.data.formulas import Design
from emkit.data.formulas.terms import known_values
from emkit.data.rows import Rows
from emkit.data.schema import Schema, Source
from emkit.data.table import Table
from emkit.errors import CannotFitError, InputError
from emkit.estimators.observations import Observations
from emkit.estimators.planning import binomials
from emkit.families.columns import Columns
from emkit.families.counts import are_counts
from emkit.families.family import Family
from emkit.families.gaussian.redundancy import Redundancy, find_redundancy


@dataclass(frozen=True)
class Layout:
    """How a model meets data."""

    schema: Schema
    redundancy: Redundancy
    """Among the schema's columns. The family has those that are kept."""
    columns: list[Column]
    family: Family
    """Not yet bound, and as it would be without covariates."""

    design: Design | None = None
    grouped: bool = False
    """Whether the rows of a mixture come in groups."""

    extras: dict[str, Any] = field(default_factory=dict)
    """Any other numbers that the model took from the data, such as its priors."""

    def rows(self, table: Table, annotated: Rows | None = None) -> Rows:
        """With the weights and labels of `annotated`."""
        rows = _annotated(self.schema.encode(table).of_columns(self.redundancy.kept), annotated)
        return rows if self.design is None else replace(rows, covariates=self.design.covariates(table))

    def unobserved(self, inputs: Table, names: list[str]) -> Rows:
        """Rows with only what the model conditions on: the covariates and any trials."""
        n_rows = len(inputs.values)
        sources = [self.schema.sources[j] for j in self.redundancy.kept]
        trials = None
        if any(source.trials_at is not None for source in sources):
            trials = np.ones((n_rows, len(sources)))
            for j, name in ((j, names[s.trials_at]) for j, s in enumerate(sources) if s.trials_at is not None):
                trials[:, j] = known_values(inputs, {name: ()})[name]
                if not (counts := are_counts(trials[:, j])).all():
                    raise InputError(
                        f"The trials in column {name!r} are no count in {inputs.place(int(counts.argmin()))}."
                    )
        covariates = None if self.design is None else self.design.covariates(inputs)
        return Rows(np.broadcast_to(np.nan, (n_rows, len(sources))), gaps=True, trials=trials, covariates=covariates)

    @property
    def computed_response(self) -> bool:
        """If so, the schema is for the table `with_response`."""
        return self.design is not None and self.design.formulas.computed_response

    def table_of(self, rows: Rows, names: list[str] | None, n_features: int) -> Table:
        """The reverse of `rows`. Columns that the model does not use are empty."""
        values = np.full((len(rows), n_features + self.computed_response), np.nan)
        values[:, self.schema.positions] = self.redundancy.restore(rows.values)
        for j, source in enumerate(self.schema.sources[j] for j in self.redundancy.kept):
            if source.trials_at is not None:
                values[:, source.trials_at] = self.columns[j].trials if rows.trials is None else rows.trials[:, j]
        return Table(values, names, levels={s.position: list(s.levels) for s in self.schema.sources if s.levels})

    def require_censorable(self, family: Family, rows: Rows, table: Table) -> None:
        if rows.upper is not None:
            for j in np.flatnonzero((rows.upper > rows.values).any(axis=0)).tolist():
                if not family.family_of(j).censorable:
                    row = int((rows.upper[:, j] > rows.values[:, j]).argmax())
                    raise InputError(
                        f"The {family.family_of(j).name} family takes no intervals, "
                        f"but there is one in {self._cell(table, row, j)}."
                    )

    def require_support(self, family: Family, rows: Rows, table: Table) -> None:
        self.require_censorable(family, rows, table)
        if family.restricted and (outside := family.outside_support(rows)).any():
            row, j = map(int, np.argwhere(outside)[0])
            own = family.family_of(j)
            value = rows.points[row, j]
            raise InputError(
                f"The {own.name} family takes {own.support}, but there is {value:g} in {self._cell(table, row, j)}."
            )

    def _cell(self, table: Table, row: int, j: int) -> str:
        return table.cell(row, int(self.schema.positions[self.redundancy.kept[j]]))


def _annotated(rows: Rows, annotated: Rows | None) -> Rows:
    if annotated is None:
        return rows
    return replace(
        rows,
        weights=annotated.weights,
        labels=annotated.labels,
        frequencies=annotated.frequencies,
        sequence_starts=annotated.sequence_starts,
    )


def lay_out(
    blocks: list[tuple[Family, list[Source]]],
    observed: Observations,
    limits: tuple[float, float] | None,
    n_jobs: int | None,
    evaluating: bool,
) -> tuple[Layout, Rows]:
    """The layout, and the rows of the fit under it. If a start is only being evaluated, no column is redundant."""
    table = observed.table
    schema = Schema([source for _, sources in blocks for source in sources], limits)
    families = [family for family, sources in blocks for _ in sources]
    if limits is not None and not (len(families) == 1 and families[0].censorable):
        raise InputError("truncation is for one column of a continuous family.")
    rows = _annotated(schema.encode(table), observed.rows)
    columns = describe_columns(rows, [table.keys[j] for j in schema.positions])
    counted = [own for family, sources in blocks for own in [binomials(family)] * len(sources)]
    columns = [_detailed(column, schema.sources[j], counted[j], rows, j, limits) for j, column in enumerate(columns)]

    # Only a family with a location and a covariance is made singular by a column that follows from others.
    at_risk = [family.name in ("gaussian", "t") and not getattr(family, "ridge", 0) for family in families]
    constant = [
        f.continuous and not getattr(f, "ridge", 0) and c.spread == 0 and f.name != "exponential"
        for f, c in zip(families, columns, strict=True)
    ]
    redundancy = find_redundancy(
        rows, columns, np.array(at_risk) & (not evaluating), np.array(constant) & (not evaluating), n_jobs
    )
    if not len(redundancy.kept):
        raise CannotFitError(
            f"Every column is constant over the data's {len(rows)} sample(s), so there is nothing to fit."
        )
    owners = np.repeat(np.arange(len(blocks)), [len(sources) for _, sources in blocks])[redundancy.kept]
    kept = {int(block): np.flatnonzero(owners == block).tolist() for block in np.unique(owners)}
    whole = (
        Columns([blocks[block][0] for block in kept], list(kept.values())) if len(kept) > 1 else blocks[owners[0]][0]
    )
    return Layout(schema, redundancy, [columns[j] for j in redundancy.kept], whole), rows.of_columns(redundancy.kept)


def _detailed(column: Column, source: Source, its_binomials: list[Any], rows: Rows, j: int, limits: Any) -> Column:
    trials = 1.0
    if source.trials_at is not None and rows.trials is not None:
        trials = float(np.nanmedian(rows.trials[:, j]))
    elif its_binomials:
        trials = float(its_binomials[0].trials or 1)
    if (source.levels, trials, limits) == ((), 1.0, None):
        return column
    return replace(
        column, levels=source.levels, trials=float(np.round(trials)), censored=column.censored or limits is not None
    )
