"""Everything that a fit leaves with its estimator."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from emkit.arrays import Array, Params
from emkit.data import Rows, Table
from emkit.encoding import Encoding, Observations
from emkit.engine import Model, Problem
from emkit.errors import InputError
from emkit.fitting.online import Online
from emkit.fitting.result import FitResult
from emkit.parameters import Space


@dataclass(frozen=True)
class Fitted[ModelT: Model, EncodingT: Encoding]:
    """It is set in one assignment, so a failed fit changes nothing."""

    settings: dict[str, Any]
    """As they were at the fit."""
    encoding: EncodingT
    model: ModelT
    space: Space
    params: Params
    result: FitResult | None = None
    """None for a model that was made from parameters."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Any other numbers that this kind of model keeps of its fit. They are saved."""
    per_row: Array | None = None
    """A result for each row of the fit, such as its cluster. It is not saved."""
    ancestors: tuple[Params, ...] = ()
    """Some of the fits that led to this one by warm starts, the oldest first. They are not saved."""
    online: Online | None = None
    observed: Observations | None = None
    """The data as they came, for plots."""
    selection: Any = None
    """The one that chose this fit."""

    @property
    def measures(self) -> set[str]:
        return self.encoding.measures(self.model)

    def require_comparable(self, other: Self) -> None:
        if differing := self.measures ^ other.measures:
            raise InputError(
                "The candidates' likelihoods cannot be ranked, because they are not of the same things: "
                f"they differ in {', '.join(sorted(differing))}."
            )
        if self.encoding.n_dropped != other.encoding.n_dropped or self._rows_used() != other._rows_used():
            raise InputError(
                "The candidates' likelihoods cannot be ranked, because missing='drop' leaves each with other rows. "
                "First drop the rows that lack a covariate of any of them."
            )

    def _rows_used(self) -> list[int] | None:
        own = self.observed.arrangement if self.observed else None
        return None if own is None or not own.n_dropped or own.order is None else own.order.tolist()

    def rows(self, table: Table, annotated: Rows | None = None) -> Rows:
        return self.encoding.rows(self.model, table, annotated)

    def problem(self, data: Any, observed: Observations) -> Problem:
        full_data = observed.out_of_core.passes(self.encoding, self.model) if observed.out_of_core else None
        return Problem(self.model, data, self.space, full_data)

    def detached(self) -> Self:
        """Without the data."""
        online = self.online and replace(self.online, kept=None)
        return replace(
            self, result=self.result and self.result.detached(), online=online, observed=None, selection=None
        )

    def for_parts(self) -> Self:
        """All that a worker needs to predict."""
        return type(self)(
            self.settings, self.encoding, single_threaded(self.model), self.space, self.params, facts=self.facts
        )


def single_threaded(model: Any) -> Any:
    """A copy that leaves the threads to the parts of a stream."""
    model = copy.copy(model)
    model.n_jobs = 1
    return model
