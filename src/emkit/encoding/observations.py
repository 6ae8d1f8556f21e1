"""The arguments of `fit`, read: a table, and its rows' weights, labels and sequences."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from emkit import settings
from emkit.arrays import Array
from emkit.data import Rows, Table
from emkit.data.annotations import read_labels, read_weights
from emkit.data.cells.missing import missing_in
from emkit.data.cells.reading import cells_of
from emkit.encoding import covariates
from emkit.encoding.arrangement import Sequenced
from emkit.encoding.survey import SurveyDesign, sampling_of
from emkit.errors import InputError
from emkit.inference.sampling import Sampling

WEIGHT_TYPES = ("auto", "frequency", "sampling")
_COPIED_CELLS = 200_000


def resolved_weight_type(declared: str, weights: Array | None) -> str:
    """Whole numbers count rows, unless they are declared not to. Of any others, nothing is guessed."""
    return "frequency" if weights is None or (declared == "auto" and (weights == np.floor(weights)).all()) else declared


class OutOfCore(Protocol):
    """Rows in files, on a cluster or on a device, before there is a model for them."""

    @property
    def n(self) -> float: ...

    @property
    def n_rows(self) -> int: ...

    def passes(self, encoding: Any, model: Any) -> Any:
        """The model's passes over them, as the engine's `FullData`."""


@dataclass(frozen=True)
class Observations:
    table: Table
    rows: Rows
    """The table's values as they came, with the weights and labels."""
    weight_type: str = "frequency"
    """As declared, but "frequency" if all weights are whole numbers and nothing was declared."""
    weight_unit: float = 1.0
    """What the weights were divided by. Unless they count rows, their mean is made 1, as tolerances assume."""
    label_names: list[Any] | None = None
    arrangement: Sequenced | None = None
    """How the rows came from the user's: their order, their times, and any that were added or dropped."""
    group: str | None = None
    """The column that marked the sequences."""
    named: bool = True
    """False if the columns' names were made up, for formulas to go by."""
    out_of_core: OutOfCore | None = None
    """All the rows, if these are only a sample of them."""
    streamed_gaps: Mapping[str | int, int] | None = None
    sampling: Sampling | None = None
    """The clusters and strata of a survey."""
    survey: str | None = None
    """Its design, as the user wrote it."""
    aside: Table | None = None
    """Columns of text that are not in the fit, in the user's order of rows. Summaries count them in each group."""

    @cached_property
    def gaps(self) -> Mapping[str | int, int]:
        """The number of missing cells in each column that has any."""
        return self.table.by_key(self.table.count_gaps()) if self.streamed_gaps is None else self.streamed_gaps

    @property
    def n_rows(self) -> int:
        return self.out_of_core.n_rows if self.out_of_core else len(self.rows)

    @property
    def n(self) -> float:
        return (self.out_of_core or self.rows).n

    @property
    def frequencies(self) -> Array | None:
        """How often each row of the table occurs, if the weights say that."""
        return self.rows.weights if self.weight_type == "frequency" and len(self.rows) == self.n_rows else None

    @property
    def n_cells(self) -> int:
        return self.rows.values.size

    @property
    def identity(self) -> dict[str, Any]:
        """Some facts that tell these data from others."""
        return {"rows": self.n_rows, "columns": self.table.keys}

    def require_held(self, purpose: str) -> None:
        if self.out_of_core:
            raise InputError(f"{purpose} needs all the rows in memory, and these are streamed or on a device.")

    @classmethod
    def read(cls, sequenced: Sequenced, given: Mapping[str, Any], known: Mapping[str, Any]) -> Self:
        """`given` has any of sample_weight, labels and groups. `known` are the estimator's settings."""
        table = missing_in(known).applied(sequenced.table)
        design = given.get("sample_weight")
        if isinstance(design, SurveyDesign):
            of_rows = {"sample_weight": 1.0 if design.weights is None else design.weights}
            observed = cls.read(sequenced, {**given, **of_rows}, {**known, "weight_type": "sampling"})
            return replace(observed, sampling=sampling_of(design, sequenced, observed.rows.weight_of_each))
        weights = read_weights(sequenced.weights(given.get("sample_weight")), table)
        kind = settings.choice("weight_type", known.get("weight_type", "frequency"), WEIGHT_TYPES)
        kind = resolved_weight_type(kind, weights)
        unit = 1.0
        if weights is not None:
            penalised = settings.is_given(known.get("prior")) or covariates.ridge(known)
            unit = 1.0 if kind == "frequency" or penalised else float(weights.sum() / np.count_nonzero(weights))
            weights = weights / unit
        labels = label_names = None
        if given.get("labels") is not None:
            k = math.prod(settings.branching(known["n_components"]))
            labels, label_names = read_labels(sequenced.arranged(given["labels"], "labels"), table, k, "labels")
            labels = labels if sequenced.skipped is None else np.where(sequenced.skipped, -1, labels)
        # Inference comes later, when the caller may have reused their array. Large data are only checked then.
        if table.values.size <= _COPIED_CELLS:
            table = replace(table, values=table.values.copy(order="K"))
        steps: dict[str, Any] = {"sequence_starts": sequenced.sequence_starts, "elapsed": sequenced.elapsed()}
        rows = Rows(table.values, weights, labels, kind == "frequency", **steps)
        group = given["groups"] if isinstance(given.get("groups"), str) else None
        return cls(table, rows, kind, unit, label_names, sequenced._replace(table=table), group)

    def start_labels(self, start: Any, k: int) -> Array:
        """From the setting `start`, as a label for each row."""
        self.require_held("A start from labels")
        cells = cells_of(self.arrangement.arranged(start, "start, as labels,") if self.arrangement else start)
        if cells.dtype.kind in "fiu" and cells.min(initial=k) >= 1 and len(codes := np.unique(cells)) == k:
            cells = np.searchsorted(codes, cells)  # Such as R's 1 to k.
        labels, _ = read_labels(cells, self.table, k, "start, as labels,")
        if absent := sorted(set(range(k)) - set(np.unique(labels).tolist())):
            raise InputError(f"start, as labels, puts no row in component {absent[0]}.")
        return labels
