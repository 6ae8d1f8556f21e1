"""What a fit learns of its table, so that it can read later ones in the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from emkit import limits
from emkit.data import Rows, Table, as_table, fields
from emkit.data.schema import without_gaps
from emkit.encoding.observations import Observations
from emkit.encoding.time.finding import Timing
from emkit.engine import Model
from emkit.errors import InputError
from emkit.inference.verdict import Diagnosis


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """For a model that takes every column as complete numbers. Others subclass it."""

    names: list[str] | None
    n_features: int
    named: bool = True
    """False if `names` were made up."""
    grouped: bool = False
    """Whether the rows came in groups or sequences."""
    group: str | None = None
    """The column that marked those. New data that have it are split by it too."""
    left_out: Mapping[str | int, str] = field(default_factory=dict)
    """The columns that are not in the likelihood, each with the reason."""
    timing: Timing = field(default_factory=Timing)
    """For sequences: the column that put the rows in order, and what a step is."""
    n_dropped: int = 0
    """The rows of the fit that `missing="drop"` left out."""
    numbers_columns: bool = False
    """Whether a formula picks its columns from an array, which may then have any number of them."""

    advice_on_gaps = "Drop those rows."

    @classmethod
    def of(cls, observed: Observations) -> Self:
        grouped = observed.rows.sequence_starts is not None
        n_features = observed.table.values.shape[1]
        return cls(names=observed.table.names, n_features=n_features, grouped=grouped, group=observed.group)

    def rows(self, model: Model | None, table: Table, annotated: Rows | None = None) -> Rows:
        """The table as the model takes it, with the weights, labels and sequences of `annotated`."""
        values = without_gaps(as_table(table, self.names), self.advice_on_gaps).values
        return Rows(values) if annotated is None else annotated.with_cells(values)

    @property
    def positions(self) -> Sequence[int]:
        """Of the model's columns in the table."""
        return range(self.n_features)

    @property
    def modelled_positions(self) -> Sequence[int]:
        """The same, with any columns that follow from those."""
        return self.positions

    def input_names(self) -> list[str] | None:
        """The columns that new data need for a prediction."""
        return self.names

    def group_columns(self) -> list[str]:
        """Those that marked the groups. Only a mixed model may have several."""
        return [self.group] if self.group else []

    def text_columns(self) -> Mapping[Any, Sequence[Any]]:
        """The levels of each column that is read as categories."""
        return {}

    def formula_columns(self) -> list[str]:
        """Those that formulas compute with. They may compare text, or take true and false as numbers."""
        return []

    def measures(self, model: Model) -> set[str]:
        """What the likelihood is of. Only likelihoods of the same things can be compared."""
        return {f"the density of {name}" for name in self.names or range(self.n_features)}

    def require_like(self, earlier: Self) -> None:
        """Refuse to continue an earlier fit whose parameters were for other columns or categories."""
        if earlier.names and self.names not in (None, earlier.names):
            raise InputError(f"warm_start continues a fit to the columns {earlier.names}, but these are {self.names}.")
        before = earlier.text_columns()
        for name, levels in self.text_columns().items():
            if list(before.get(name, levels)) != list(levels):
                raise InputError(
                    f"warm_start continues a fit in which column {name!r} had the levels {list(before[name])}, but it "
                    f"now has {list(levels)}. Make it a pandas Categorical, with the same categories in every fit."
                )

    def notes(self) -> list[str]:
        return [f"Column {name!r} {why}, and is left out of the likelihood." for name, why in self.left_out.items()]

    def fault(self, known: Mapping[str, Any]) -> Diagnosis | None:
        """Anything that is wrong with every fit to these columns, under the `known` settings."""
        return None

    def described(self) -> dict[str, Any]:
        """For a model file."""
        saved = {"names": self.names, "n_features": self.n_features, "grouped": self.grouped, "group": self.group}
        timing = {} if self.timing == Timing() else {"timing": asdict(self.timing)}
        return saved | timing | ({"n_dropped": self.n_dropped} if self.n_dropped else {})

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        """The reverse of `described`, which checks all that it reads."""
        n_features = fields.whole(saved["n_features"], "n_features")
        limits.require_columns(n_features)
        group = None if saved["group"] is None else fields.text(saved["group"], "group")
        names = fields.names(saved["names"], n_features)
        return cls(
            names=names,
            n_features=n_features,
            grouped=bool(saved["grouped"]),
            group=group,
            timing=Timing.restored(saved.get("timing")),
            n_dropped=fields.whole(saved.get("n_dropped", 0), "n_dropped"),
        )

    def arranged_as(self, observed: Observations) -> Self:
        own = observed.arrangement
        return self if own is None else replace(self, timing=own.timing, n_dropped=own.n_dropped)

    def require_matching(self, model: Model) -> None:
        """Refuse a restored encoding that does not suit the model which was built from it."""


def annotated_like(rows: Rows, other: Rows | None) -> Rows:
    """With the weights, labels and sequences of the other rows."""
    if other is None:
        return rows
    annotations = ("weights", "labels", "frequencies", "sequence_starts", "elapsed")
    return replace(rows, **{name: vars(other)[name] for name in annotations})
