"""From the user's data to a table in its groups. The columns that mark those are identifiers, and never numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array
from emkit.data import Table, as_table, columns_of
from emkit.data.cells.missing import missing_in
from emkit.data.cells.reading import cells_of
from emkit.data.containers import column_of
from emkit.data.formulas.random_terms import MixedFormulas
from emkit.data.table import positions
from emkit.encoding import Observations, Sequenced, incomplete, responses
from emkit.encoding.sequences import group_values, grouped
from emkit.errors import InputError
from emkit.models.experts.tables import is_named

Identifiers = Mapping[str, Array]
"""By column, a cell for each of the user's rows."""


class Grouping(NamedTuple):
    numbers: Array
    """Each row's group, in the order in which they first appear. A row that lacks an identifier has -1."""
    labels: pd.Index

    @classmethod
    def of(cls, identifiers: Identifiers, columns: Sequence[str]) -> Grouping:
        try:
            parts = [pd.factorize(identifiers[name]) for name in columns]
        except TypeError:
            raise InputError(f"The groups of {':'.join(columns)} must be numbers, text or dates.") from None
        numbers = parts[0][0]
        if len(parts) == 1:
            return cls(numbers, pd.Index(parts[0][1], name=columns[0]))
        for own, levels in parts[1:]:
            combined = np.where((numbers < 0) | (own < 0), np.nan, numbers * len(levels) + own)
            numbers = pd.factorize(combined)[0]
        firsts = np.unique(numbers, return_index=True)[1][int(numbers.min() < 0) :]
        return cls(numbers, pd.MultiIndex.from_arrays([identifiers[name][firsts] for name in columns], names=columns))

    def among(self, known: pd.Index) -> Array:
        """Each row's position among other labels, or -1. The number 7 is the text "7", as it may be in another file."""
        return np.r_[_spelt(known).get_indexer(_spelt(self.labels)), -1][self.numbers]


def _spelt(labels: pd.Index) -> pd.Index:
    if labels.nlevels > 1:
        return pd.MultiIndex.from_arrays([_spelt(labels.get_level_values(j)) for j in range(labels.nlevels)])
    if labels.dtype.kind == "f" and (labels.to_numpy() % 1 == 0).all():
        labels = labels.astype(np.int64)
    texts = labels.astype(str)
    return texts if texts.nunique() == labels.nunique() else labels


def with_names(X: Any) -> Any:
    """The columns of an array are x0, x1 and so on."""
    return X if is_named(X) else responses.numbered(as_table(X))


def identifiers_in(X: Any, groups: Any, columns: Sequence[str]) -> Identifiers:
    """`groups` takes the place of the formula's column, or for several is a mapping from each to its cells."""
    if groups is not None and len(columns) == 1 and not isinstance(groups, Mapping):
        groups = {columns[0]: group_values(X, groups)}
    elif groups is not None and not (isinstance(groups, Mapping) and set(groups) >= set(columns)):
        raise InputError(f"The formula's groups are marked by {list(columns)}, so groups= must be a dict of those.")
    source = X if groups is None else groups
    positions(columns_of(source), columns)
    found = {name: column_of(source, name) for name in columns}
    return {name: cells_of(own, object if isinstance(own, list) else None).copy() for name, own in found.items()}


def groupings_of(parsed: MixedFormulas, identifiers: Identifiers, table: Table) -> list[Grouping]:
    for name, cells in identifiers.items():
        if cells.shape != (n_rows := len(table.values),):
            raise InputError(f"{name} must have a value for each of {n_rows} rows, but has shape {cells.shape}.")
    return [Grouping.of(identifiers, columns) for columns in parsed.groupings]


def _require_groups(parsed: MixedFormulas, groupings: Sequence[Grouping], table: Table, is_needed: Array) -> None:
    for columns, grouping in zip(parsed.groupings, groupings, strict=True):
        if (is_lacking := is_needed & (grouping.numbers < 0)).any():
            row = int(is_lacking.argmax())
            raise InputError(f"The group of {table.place(row)} is missing, in {':'.join(columns)!r}.")


def _in_groups(table: Table, groupings: Sequence[Grouping]) -> Sequenced:
    return grouped(table, groupings[0].numbers) if len(groupings) == 1 else Sequenced(table)


def _only(is_kept: Array, table: Table, groupings: Sequence[Grouping]) -> Sequenced:
    kept = np.flatnonzero(is_kept)
    if len(groupings) > 1:
        return Sequenced(table).taken(kept)
    owners = groupings[0].numbers
    order = kept[np.argsort(owners[kept], kind="stable")]
    starts = np.diff(owners[order], prepend=-1) != 0
    return Sequenced(table).taken(order)._replace(sequence_starts=starts, owners=owners)


class Grouped(NamedTuple):
    sequenced: Sequenced
    """With one grouping factor, each subject's rows are together."""
    groupings: list[Grouping]
    """For the user's rows."""

    @classmethod
    def of(cls, parsed: MixedFormulas, identifiers: Identifiers, table: Table) -> Grouped:
        """Every row must have its groups."""
        groupings = groupings_of(parsed, identifiers, table)
        _require_groups(parsed, groupings, table, np.ones(len(table.values), bool))
        return cls(_in_groups(table, groupings), groupings)

    @classmethod
    def usable(cls, parsed: MixedFormulas, identifiers: Identifiers, table: Table, known: Mapping[str, Any]) -> Grouped:
        """A row that lacks a group is left out if it has no response, or by the setting `missing`."""
        groupings = groupings_of(parsed, identifiers, table)
        drops = incomplete.drops(known)
        if (is_placed := np.all([own.numbers >= 0 for own in groupings], axis=0)).all():
            sequenced = _in_groups(table, groupings)
        else:
            has_response = ~incomplete.lacks_response(missing_in(known).applied(table), parsed.formulas)
            _require_groups(parsed, groupings, table, (has_response & (not drops)) | (not is_placed.any()))
            sequenced = _only(is_placed, table, groupings)._replace(n_dropped=int(np.sum(has_response & ~is_placed)))
        if drops:
            complete = incomplete.without_incomplete(sequenced._replace(n_dropped=0), parsed.formulas, known)
            sequenced = complete._replace(n_dropped=complete.n_dropped + sequenced.n_dropped)
        return cls(sequenced, groupings)

    def observations(self, given: Mapping[str, Any], known: Mapping[str, Any]) -> GroupedObservations:
        """The groups are numbered again, since dropped rows may have taken some with them."""
        if len(self.groupings) > 1 and given.get("sample_weight") is not None:
            raise InputError("sample_weight is for whole subjects, and so needs a single grouping factor.")
        observed = Observations.read(self.sequenced, given, known)
        order = slice(None) if self.sequenced.order is None else self.sequenced.order
        renumbered = [pd.factorize(own.numbers[order]) for own in self.groupings]
        labels = [own.labels[kept] for own, (_, kept) in zip(self.groupings, renumbered, strict=True)]
        if len(self.groupings) > 1:
            levels = np.array([numbers for numbers, _ in renumbered])
            observed = replace(observed, rows=replace(observed.rows, covariates=levels.T))
        return GroupedObservations(**{own.name: getattr(observed, own.name) for own in fields(observed)}, levels=labels)


@dataclass(frozen=True)
class GroupedObservations(Observations):
    """With several grouping factors, the rows' `covariates` have the number of their group in each."""

    levels: list[pd.Index] = field(kw_only=True)
    """For each factor, the labels of its groups."""
