"""Columns that are constant, or an exact linear function of others.

With one of them every Gaussian is singular, and the likelihood is whatever a floor makes it. They tell
nothing about the components, so the model is fitted without them and they are derived again afterwards. They do
tell what is missing from a row, and whether a new row is like those of the fit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.batches import add_up
from emkit.data.columns import Column
from emkit.data.rows import Rows
from emkit.families.gaussian.moments import matrices
from emkit.families.gaussian.totals import independent_columns, patterns
from emkit.kernels.gaussian.ldl import factorize

_MOST_COLUMNS = 1000  # Beyond this, only constant columns are looked for.
_TOLERANCE = 1e-3  # Of a column's spread, or for a constant of its size up to 1.
_TAIL = 1000.0  # Degrees of freedom: a penalty grows as a Gaussian's at first, but never drowns the rest of a density.


@dataclass(frozen=True)
class Redundancy:
    """Every column is `offsets + loadings @ (the kept columns)`."""

    kept: Array
    dropped: Array
    offsets: Array
    loadings: Array
    """Of the dropped columns alone: dropped x kept."""
    tolerances: Array | None = None
    """How far each dropped column may be from its formula. Without them, those columns are ignored."""

    @classmethod
    def none(cls, d: int) -> Redundancy:
        return cls(np.arange(d), np.arange(0), np.empty(0), np.empty((0, d)))

    @classmethod
    def restored(cls, saved: Mapping[str, Any], n_kept: int) -> Redundancy:
        kept = np.array(saved["kept"], int).reshape(n_kept)
        dropped = np.array(saved["dropped"], int).ravel()
        if sorted([*kept, *dropped]) != list(range(n_kept + len(dropped))) or (np.diff(kept) < 0).any():
            raise ValueError("the kept and dropped columns do not add up")
        offsets, loadings = (np.array(saved[name], float) for name in ("offsets", "loadings"))
        if (tolerances := saved.get("tolerances")) is not None:
            tolerances = np.array(tolerances, float).reshape(len(dropped))
            if not (tolerances > 0).all():
                raise ValueError("the tolerance of a dropped column is not positive")
        return cls(kept, dropped, offsets.reshape(len(dropped)), loadings.reshape(len(dropped), n_kept), tolerances)

    @property
    def n_columns(self) -> int:
        return len(self.kept) + len(self.dropped)

    def kept_of(self, rows: Rows) -> Rows:
        """The kept columns, with what the dropped ones tell of their gaps."""
        kept = rows.of_columns(self.kept)
        if self.tolerances is None or not (kept.gaps and self.loadings.any()):
            return kept
        values = kept.numbers.copy()
        known = rows.of_columns(self.dropped).exact().numbers - self.offsets
        if kept.upper is not None:
            known[(kept.upper > values) @ (self.loadings != 0).T] = np.nan
        totals = np.full(known.shape, np.nan)
        for at, gaps, given in list(patterns(values, known, self.loadings)):
            given = given[independent_columns(self.loadings[np.ix_(given, gaps)].T)]
            terms = self.loadings[np.ix_(given, gaps)]
            units = np.abs(terms).max(axis=0) + 1e-300
            inverse = np.linalg.pinv(terms / units) / units[:, None]
            solved = (inverse @ terms).diagonal() > 1 - 1e-9
            left = known[np.ix_(at, given)] - np.nan_to_num(values[at], posinf=0, neginf=0) @ self.loadings[given].T
            values[np.ix_(at, gaps[solved])] = left @ inverse[solved].T
            if not solved.all():
                given = given[independent_columns(terms[:, ~solved].T)]
                totals[np.ix_(at, given)] = known[np.ix_(at, given)]
        upper = None if kept.upper is None else np.where(np.isnan(kept.upper), values, kept.upper)
        kept = kept.with_cells(values, upper, gaps=bool(np.isnan(values).any()))
        return kept if np.isnan(totals).all() else replace(kept, totals=totals, total_loadings=self.loadings)

    def penalties(self, rows: Rows) -> Array | None:
        """The log-density that each row loses by breaking a constant or a relation, or None if none does."""
        if self.tolerances is None or not len(self.dropped):
            return None
        used = self.loadings.any(axis=0)
        loadings = self.loadings[:, used]
        terms = rows.of_columns(self.kept[used]).exact().numbers
        values = rows.of_columns(self.dropped).exact().numbers
        errors = np.abs(values - self.offsets - np.nan_to_num(terms) @ loadings.T)
        errors -= _precision(rows) * (np.abs(values) + np.abs(np.nan_to_num(terms)) @ np.abs(loadings.T))
        errors[np.isnan(terms) @ (loadings != 0).T] = 0
        if not (excess := np.fmax(errors / self.tolerances - 1, 0)).any():
            return None
        return _TAIL * np.log(np.hypot(1, excess / np.sqrt(_TAIL))).sum(axis=1)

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
    sizes = np.where(spreads > 0, spreads, np.where(centres, np.minimum(np.abs(centres), 1), 1))
    tolerances = _TOLERANCE * sizes[dropped] + _precision(rows) * np.abs(centres[dropped])
    return Redundancy(kept, dropped, np.array([formulas[j][0] for j in dropped]), loadings, tolerances)


def _precision(rows: Rows) -> float:
    """The relative error of a few operations on such numbers."""
    return max(8 * float(np.finfo(rows.values.dtype if rows.values.dtype.kind == "f" else float).eps), 1e-13)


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
    precision = _precision(rows)
    used = np.flatnonzero(loadings)

    def n_exceptions(batch: Rows, _: slice) -> int:
        values = batch.numbers[:, used]
        own = batch.numbers[:, j]
        slack = 1e-5 * spreads[j] + precision * (np.abs(values) @ np.abs(loadings[used]) + np.abs(own))
        return int(np.sum((np.abs(offset + values @ loadings[used] - own) > slack) & (batch.weight_of_each > 0)))

    return add_up(n_exceptions, rows, 10 * len(loadings), n_jobs) == 0
