"""Columns that are constant, or an exact linear function of others.

With one of them every Gaussian is singular, and the likelihood is whatever a floor makes it. They tell
nothing about the components, so the model is fitted without them and they are derived again afterwards.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.batches import add_up
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.families.gaussian.moments import matrices
from emkit.kernels.gaussian.ldl import factorize

_MOST_COLUMNS = 1000  # Beyond this, only constant columns are looked for.


@dataclass(frozen=True)
class Redundancy:
    """Every column is `offsets + loadings @ (the kept columns)`."""

    kept: Array
    dropped: Array
    offsets: Array
    loadings: Array
    """Of the dropped columns alone: dropped x kept."""

    @classmethod
    def none(cls, d: int) -> "Redundancy":
        return cls(np.arange(d), np.arange(0), np.empty(0), np.empty((0, d)))

    @classmethod
    def restored(cls, saved: Mapping[str, Any], n_kept: int) -> "Redundancy":
        kept = np.array(saved["kept"], int).reshape(n_kept)
        dropped = np.array(saved["dropped"], int).ravel()
        if sorted([*kept, *dropped]) != list(range(n_kept + len(dropped))) or (np.diff(kept) < 0).any():
            raise ValueError("the kept and dropped columns do not add up")
        offsets, loadings = (np.array(saved[name], float) for name in ("offsets", "loadings"))
        return cls(kept, dropped, offsets.reshape(len(dropped)), loadings.reshape(len(dropped), n_kept))

    @property
    def n_columns(self) -> int:
        return len(self.kept) + len(self.dropped)

    def restore(self, values: Array) -> Array:
        """Rows, or means, with all their columns."""
        if not len(self.dropped):
            return values
        restored = np.empty((len(values), self.n_columns))
        restored[:, self.kept] = values
        restored[:, self.dropped] = self.offsets + values @ self.loadings.T
        return restored

    def restore_covariances(self, covariances: Array) -> Array:
        if not len(self.dropped):
            return matrices(covariances)
        mapping = np.empty((self.n_columns, len(self.kept)))
        mapping[self.kept] = np.eye(len(self.kept))
        mapping[self.dropped] = self.loadings
        return mapping @ matrices(covariances) @ mapping.T

    def placed(self, values: Array, fill: float) -> Array:
        """Anything with components first and columns on every other axis, with `fill` for the dropped columns."""
        placed = np.full((len(values), *[self.n_columns] * (values.ndim - 1)), fill)
        placed[np.ix_(np.arange(len(values)), *[self.kept] * (values.ndim - 1))] = values
        return placed

    def reduced(self, values: Array) -> Array:
        """The reverse of `placed`."""
        return values[np.ix_(np.arange(len(values)), *[self.kept] * (values.ndim - 1))]

    def reasons(self, names: Sequence[str | int]) -> dict[str | int, str]:
        reasons = {}
        for j, loadings in zip(self.dropped, self.loadings, strict=True):
            used = [repr(names[source]) for source in self.kept[loadings != 0]]
            shown = ", ".join(used[:6]) + (" and others" if len(used) > 6 else "")
            reasons[names[j]] = f"is a linear function of {shown}" if used else "is constant"
        return reasons


def find_redundancy(
    rows: Rows, columns: Sequence[Column], at_risk: Array, constant: Array, n_jobs: int | None
) -> Redundancy:
    """Drop the `constant` columns, and those `at_risk` that follow from others that are."""
    centres, spreads = np.array([(column.centre, column.spread) for column in columns]).T
    formulas = {int(j): (centres[j], np.zeros(len(columns))) for j in np.flatnonzero(constant)}
    varying = np.flatnonzero(at_risk & (spreads > 0) & [not column.censored for column in columns])
    if 1 < len(varying) <= _MOST_COLUMNS:
        for j, offset, loadings in _suspects(rows.spaced(200 + 2 * len(varying) + 2000 * rows.gaps), varying, spreads):
            if _holds_in_every_row(rows, j, offset, loadings, spreads, n_jobs):
                formulas[j] = offset, loadings
    dropped = np.array(sorted(formulas), int)
    kept = np.delete(np.arange(len(columns)), dropped)
    loadings = np.array([formulas[j][1][kept] for j in dropped]).reshape(len(dropped), len(kept))
    return Redundancy(kept, dropped, np.array([formulas[j][0] for j in dropped]), loadings)


def _suspects(sample: Rows, varying: Array, spreads: Array) -> list[tuple[int, float, Array]]:
    """The columns that those before them all but explain in a sample, each with its regression on them."""
    if sample.gaps:
        sample = sample[np.flatnonzero(~np.isnan(sample.numbers[:, varying]).any(axis=1))]
    if len(sample) <= len(varying):
        return []
    values = sample.numbers[:, varying]
    means = values.mean(axis=0)
    scaled = (values - means) / spreads[varying]
    products = np.einsum("ia,ib->ab", scaled, scaled) if len(varying) < 40 else scaled.T @ scaled
    residuals = factorize(products[None], np.full(len(varying), 1e-300))[1][0]
    explained = residuals < 1e-8 * products.diagonal()
    # So few rows would lie on a plane whatever the columns were.
    if not explained.any() or sample.count_distinct(len(varying) + 1) <= len(varying):
        return []
    suspects = []
    for a in np.flatnonzero(explained):
        sources = np.flatnonzero(~explained[:a])
        slopes = np.linalg.lstsq(scaled[:, sources], scaled[:, a], rcond=None)[0]
        sources = sources[np.abs(slopes) > 1e-6 * np.abs(slopes).max()]
        loadings = np.zeros(len(spreads))
        loadings[varying[sources]] = np.linalg.lstsq(scaled[:, sources], scaled[:, a], rcond=None)[0]
        loadings *= spreads[varying[a]] / np.where(spreads > 0, spreads, 1)
        suspects.append((int(varying[a]), means[a] - loadings[varying] @ means, loadings))
    return suspects


def _holds_in_every_row(rows: Rows, j: int, offset: float, loadings: Array, spreads: Array, n_jobs: int | None) -> bool:
    """To within the rounding of the numbers, or too nearly for a covariance matrix to tell the difference."""
    precision = 8 * np.finfo(rows.values.dtype if rows.values.dtype.kind == "f" else float).eps
    used = np.flatnonzero(loadings)

    def n_exceptions(batch: Rows, _: slice) -> int:
        values = batch.numbers[:, used]
        own = batch.numbers[:, j]
        slack = 1e-5 * spreads[j] + max(precision, 1e-13) * (np.abs(values) @ np.abs(loadings[used]) + np.abs(own))
        return int(np.sum((np.abs(offset + values @ loadings[used] - own) > slack) & (batch.weight_of_each > 0)))

    return add_up(n_exceptions, rows, 10 * len(loadings), n_jobs) == 0
