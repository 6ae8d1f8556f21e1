"""The rows of each group, counted by sequence and by the text that is not in the fit."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from emkit.arrays import Array
from emkit.encoding import Observations
from emkit.presentation.lines import Line, column_name

MOST_LEVELS = 12
MOST_COLUMNS = 10
_LONG_SEQUENCE = 10  # Steps, on average. Among many that are shorter, none stands out.


def crossed(observed: Observations, assign: Callable[[], Array], n_groups: int, group: str | None) -> Iterator[Line]:
    """`assign` gives the group of each row, or -1. The column `group` marks any sequences."""
    labels = cache(assign)
    names = observed.arrangement.names() if observed.arrangement else None
    if names and (len(names) <= MOST_LEVELS or len(observed.rows) >= _LONG_SEQUENCE * len(names)):
        yield from _by_sequence(observed, labels(), n_groups, group or "sequence", names)
    if (aside := observed.aside) is None:
        return
    few = [
        j for j, own in aside.levels.items() if 1 < len(own) <= MOST_LEVELS and not (names and aside.keys[j] == group)
    ]
    restored = observed.arrangement.restored if observed.arrangement else np.asarray
    for j in few[:MOST_COLUMNS]:
        weights = restored(observed.rows.weight_of_each * observed.weight_unit)
        counts = _counts(aside.values[:, j], len(aside.levels[j]), restored(labels()), n_groups, weights)
        for level, own in zip(aside.levels[j], counts, strict=True):
            yield Line(column_name(aside.keys[j]), str(level), own, "count")


def _counts(codes: Array, n_codes: int, labels: Array, n_groups: int, weights: Array) -> Array:
    """Codes x groups."""
    at = (codes >= 0) & (labels >= 0)
    cells = codes[at].astype(int) * n_groups + labels[at]
    return np.bincount(cells, weights[at], n_codes * n_groups).reshape(n_codes, n_groups)


def _by_sequence(observed: Observations, labels: Array, n_groups: int, column: str, names: list[str]) -> Iterator[Line]:
    """Of many, those that spend most of their time in each group."""
    assert observed.rows.sequence_starts is not None
    counts = _counts(np.cumsum(observed.rows.sequence_starts) - 1, len(names), labels, n_groups, np.ones(len(labels)))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ranks = np.argsort(-shares, axis=0, kind="stable")[:, np.argsort(counts.sum(axis=0))]
    shown = list(dict.fromkeys(ranks.ravel().tolist()))[:MOST_LEVELS]
    heading = column if len(shown) == len(names) else f"{column} ({len(shown)} of {len(names):,})"
    for sequence in sorted(shown):
        yield Line(heading, names[sequence], shares[sequence], "time")
