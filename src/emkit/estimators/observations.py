"""From the arguments of `fit` to the rows that the engine sees."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.annotations import read_labels, read_weights
from emkit.data.rows import Rows
from emkit.data.table import Table
from emkit.errors import InputError
from emkit.estimators import settings

WEIGHT_TYPES = ("auto", "frequency", "sampling")
_COPIED_CELLS = 200_000


@dataclass(frozen=True)
class Observations:
    table: Table
    rows: Rows
    """The table's values as they came, with the weights and labels."""
    weight_type: str
    """As declared, but "frequency" if all weights are whole numbers and nothing was declared."""
    weight_unit: float
    """What the weights were divided by. Unless they count rows, their mean is made 1, as tolerances assume."""
    label_names: list[Any] | None
    order: Array | None = None
    """Where each row was in the user's data, if they were moved to bring sequences together."""
    group: str | None = None
    """The column that marked the sequences."""

    named: bool = True
    """False if the columns' names were made up, for formulas to go by."""

    whole: Any = None
    """If the rows are elsewhere, and these are only a sample of them."""

    @property
    def n_rows(self) -> int:
        return self.whole.n_rows if self.whole else len(self.rows)

    @property
    def n(self) -> float:
        return self.whole.n if self.whole else self.rows.n

    def require_held(self, purpose: str) -> None:
        if self.whole:
            raise InputError(f"{purpose} needs all the rows in memory, and these are streamed or on a device.")

    @classmethod
    def read(
        cls, table: Table, sample_weight: Any, labels: Any, k: int, weight_type: Any, *, rescale: bool = True
    ) -> "Observations":
        weights = read_weights(sample_weight, table)
        kind = settings.choice("weight_type", weight_type, WEIGHT_TYPES)
        if weights is None or (kind == "auto" and (weights == np.floor(weights)).all()):
            kind = "frequency"
        unit = 1.0
        if weights is not None and kind != "frequency" and rescale:
            unit = float(weights.sum() / np.count_nonzero(weights))
        numbers, names = (None, None) if labels is None else read_labels(labels, table, k, "labels")
        # Inference comes later, when the caller may have reused their array. Large data are only checked then.
        if table.values.size <= _COPIED_CELLS:
            table = replace(table, values=table.values.copy(order="K"))
        return cls(
            table,
            Rows(table.values, None if weights is None else weights / unit, numbers, kind == "frequency"),
            kind,
            unit,
            names,
        )


def start_labels(start: Any, table: Table, k: int) -> Array:
    cells = np.asarray(start)
    if cells.dtype.kind in "fiu" and cells.min(initial=k) >= 1 and len(codes := np.unique(cells)) == k:
        cells = np.searchsorted(codes, cells)  # Such as R's 1 to k.
    labels, _ = read_labels(cells, table, k, "start, as labels,")
    if absent := sorted(set(range(k)) - set(np.unique(labels).tolist())):
        raise InputError(f"start, as labels, puts no row in component {absent[0]}.")
    return labels
