"""All the linear predictors of a model, as they meet any table."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import fields
from emkit.data.containers import from_columns
from emkit.data.formulas import expressions
from emkit.data.formulas.parsing import Formulas
from emkit.data.formulas.predictors import Predictors
from emkit.data.formulas.terms import Terms, require_finite, with_truths
from emkit.data.intervals import Intervals
from emkit.data.table import Table, positions
from emkit.errors import InputError


@dataclass(frozen=True)
class Design:
    formulas: Formulas
    terms: dict[str, Terms]
    predictors: dict[str, Predictors]
    """By role, as the formulas' sides are. Roles with the same predictors share their covariates."""

    @property
    def levels(self) -> dict[str, tuple[Any, ...]]:
        """Of each input that is a category."""
        return {name: own for terms in self.terms.values() for name, own in terms.levels.items() if own}

    @classmethod
    def learned(cls, formulas: Formulas, table: Table, weights: Array | None) -> tuple[Design, Array]:
        """With the table's covariates."""
        formulas.require_unambiguous()
        if (at := _rows_that_count(formulas, table)) is not None:
            design, covariates = cls.learned(formulas, _some_rows(table, at), None if weights is None else weights[at])
            return design, _spread(covariates, at, len(table.values))
        terms = {role: Terms.for_table(side, table) for role, side in formulas.sides.items()}
        for own in terms.values():
            own.learn_from_counts(table, weights)
        matrices = {role: own.matrix(table) for role, own in terms.items()}
        offsets = {role: own.offset(table) for role, own in terms.items()}
        predictors: dict[str, Predictors] = {}
        width = 0
        for role, own in terms.items():
            found = next((other for other in predictors.values() if other.names == own.names), None)
            if found is None:
                found = Predictors.measured(
                    matrices[role], own.names, own.labels, own.side.intercept, weights, own.levels
                )
                found = replace(found, first=width)
                width += len(found)
            found = replace(found, offset_at=None, typical_offset=0.0)
            if (offset := offsets[role]) is not None:
                found = replace(found, offset_at=width, typical_offset=float(np.average(offset, weights=weights)))
                width += 1
            predictors[role] = found
        design = cls(formulas, terms, predictors)
        return design, design._assembled(len(table.values), matrices.__getitem__, offsets.__getitem__)

    def covariates(self, table: Table) -> Array:
        """Rows x columns, in standard form."""
        if (at := _rows_that_count(self.formulas, table)) is not None:
            shape = len(table.values), self._width
            return _spread(self.covariates(_some_rows(table, at)), at, shape[0]) if len(at) else np.zeros(shape)
        terms = self.terms
        return self._assembled(len(table.values), lambda r: terms[r].matrix(table), lambda r: terms[r].offset(table))

    @property
    def _width(self) -> int:
        return max(max(own.first + len(own), 1 + (own.offset_at or 0)) for own in self.predictors.values())

    def _assembled(self, n_rows: int, matrix_of: Any, offset_of: Any) -> Array:
        covariates = np.empty((self._width, n_rows))
        done = set()
        for role, own in self.predictors.items():
            if own.first not in done:
                own.standardise(matrix_of(role), covariates[own.first : own.first + len(own)])
                done.add(own.first)
            if own.offset_at is not None:
                covariates[own.offset_at] = offset_of(role)
        return covariates.T

    def described(self) -> dict[str, Any]:
        """In numbers and names. The formulas themselves are among the model's settings."""
        saved = {
            role: {"levels": list(own.levels.items()), "learned": own.learned} | asdict(self.predictors[role])
            for role, own in self.terms.items()
        }
        if self.formulas.censored_code:
            saved["experts"]["censored_code"] = self.formulas.censored_code
        return saved

    @classmethod
    def restored(cls, formulas: Formulas, saved: Mapping[str, Any]) -> Design:
        terms = {}
        predictors = {}
        for role, side in formulas.sides.items():
            own = saved[role]
            levels = {name: tuple(fields.listed(cells, "levels")) for name, cells in own["levels"]}
            names = list(map(str, own["names"]))
            labels = list(map(str, own["labels"]))
            p = len(own["names"])
            centres, root, spreads = (np.array(own[name], float) for name in ("centres", "root", "spreads"))
            aliases = [[range(p)[j] for j in alias] for alias in own["aliases"] if alias]
            width = sum(len(other["names"]) + 1 for other in saved.values())
            first, offset_at = [
                None if own[at] is None else fields.whole(own[at], at, width) for at in ("first", "offset_at")
            ]
            if first is None or (offset_at is None) == bool(side.offsets):
                raise ValueError("the formula and its offset differ")
            if list(levels) != list(side.uses.columns) or (len(labels), *centres.shape, *spreads.shape) != (p,) * 3:
                raise ValueError("the formula and its predictors differ")
            if root.shape != (p, p) or not (np.isfinite(root + centres + spreads).all() and root.diagonal().all()):
                raise ValueError("the predictors' standard form is not valid")
            terms[role] = Terms(side, levels, names, labels, _learned(own["learned"]))
            predictors[role] = Predictors(
                names, labels, side.intercept, centres, np.triu(root), spreads, aliases, first, offset_at,
                float(own["typical_offset"]),
            )  # fmt: skip
        censored_code = fields.whole(saved.get("experts", {}).get("censored_code", 0), "censored_code", 2)
        return cls(replace(formulas, censored_code=censored_code), terms, predictors)


def _rows_that_count(formulas: Formulas, table: Table) -> Array | None:
    """All but the steps that lack both the response and a covariate, or None if there are no such steps."""
    if not (formulas.of_steps and formulas.inputs and formulas.response in table.keys):
        return None
    gaps = np.isnan(table.of_columns([str(formulas.response), *formulas.inputs]).values)
    is_unobserved = gaps[:, 0] & gaps[:, 1:].any(axis=1)
    return np.flatnonzero(~is_unobserved) if is_unobserved.any() else None


def _some_rows(table: Table, at: Array) -> Table:
    upper = None if table.upper is None else table.upper[at]
    return replace(table, values=table.values[at], upper=upper, place=lambda row: table.place(int(at[row])))


def _spread(covariates: Array, at: Array, n_rows: int) -> Array:
    """The other rows get zeros, which no likelihood depends on."""
    spread = np.zeros((n_rows, covariates.shape[1]), order="F")
    spread[at] = covariates
    return spread


def _learned(saved: Mapping[str, Any]) -> dict[str, Any]:
    for categories in saved.get("codings", {}).values():
        fields.listed(categories, "a coding")
    if not all(isinstance(state, dict) for state in saved.get("transforms", {}).values()):
        raise ValueError("what a transform learned is not valid")
    return _from_json(saved)


def _from_json(value: Any) -> Any:
    """JSON has made text of the degrees by which a polynomial keeps its constants, and lists of a spline's matrices."""
    if isinstance(value, list) and value and isinstance(value[0], list):
        return np.array(value, float)
    if not isinstance(value, dict):
        return value
    return {int(key) if key.isdecimal() else key: _from_json(item) for key, item in value.items()}


def _response_columns(formulas: Formulas, table: Table) -> tuple[dict[str, Array], Array]:
    """By name, and which rows have a gap in any."""
    names = formulas.response_columns
    own = with_truths(table.of_columns(names))
    own = own.numeric([j for j in own.levels if names[j] in formulas.compared and not own.reads_as_numbers(j)])
    if own.upper is not None:
        raise InputError(f"{formulas.response} cannot be computed from intervals. Make the response a column of them.")
    columns = {name: own.cells(j) if j in own.levels else own.cells(j).astype(float) for j, name in enumerate(names)}
    return columns, np.asarray(np.isnan(own.values).any(axis=1))


def _survival_columns(formulas: Formulas, table: Table) -> tuple[Any, Array, Array]:
    columns = _response_columns(formulas, table)[0] | {"Surv": expressions.survival_columns}
    return expressions.evaluate(str(formulas.response), columns)


def entry_times(formulas: Formulas, table: Table) -> Array | None:
    """Those of Surv(entry, time, event)."""
    if not formulas.response_uses.has_entry:
        return None
    if formulas.of_steps or not str(formulas.response).startswith("Surv("):
        raise InputError("Surv(entry, time, event) must be the whole response, and is not for a model of sequences.")
    entry, times, _ = (
        np.broadcast_to(np.asarray(own, float), len(table.values)) for own in _survival_columns(formulas, table)
    )
    if (wrong := entry > times).any():
        row = int(wrong.argmax())
        raise InputError(
            f"In {formulas.response}, {table.place(row)} enters at {entry[row]:g}, after its time of {times[row]:g}."
        )
    return np.where(np.isnan(entry + times), -np.inf, entry)


def with_status_coding(formulas: Formulas, table: Table) -> Formulas:
    """As in R, a status whose greatest value is 2 has 1 for a censored time."""
    if formulas.response is None or not formulas.response.startswith("Surv("):
        return formulas

    events = np.asarray(_survival_columns(formulas, table)[2], float)
    return replace(formulas, censored_code=int(np.any(events == 2) and not np.any(events == 0)))


def _successes_and_trials(counts: Array, name: str, table: Table) -> tuple[Array, Array]:
    if (wrong := (counts < 0) | (counts > np.floor(counts))).any():
        row = int(wrong.any(axis=0).argmax())
        found = " and ".join(f"{count:g}" for count in counts[:, row])
        raise InputError(f"{name} must count successes and failures, but has {found} in {table.place(row)}.")
    return counts[0], counts.sum(axis=0)


def with_response(formulas: Formulas, table: Table) -> Table:
    """The table, and a last column for the response if that has to be computed."""
    if formulas.response is None or not formulas.computed_response:
        return table
    names = formulas.response_columns
    columns, gaps = _response_columns(formulas, table)
    survival = {"Surv": partial(expressions.survival, censored_code=1)} if formulas.censored_code else {}
    response = expressions.evaluate(formulas.response, survival | columns)
    if formulas.trials is not None:
        response, trials = _successes_and_trials(response, formulas.response, table)
    # A comparison would take a gap for False. Only as the end of an interval does a gap say something: that it is open.
    gaps = gaps & (not formulas.response.startswith("Intervals("))
    if isinstance(response, Intervals):
        response = Intervals(*(np.where(gaps, np.nan, end) for end in (response.lower, response.upper)))
    else:
        require_finite(np.where(gaps, 0, response := np.asarray(response, float)), formulas.response, table)
        response = np.where(gaps, np.nan, response)
    table = table.beside(from_columns([response], [formulas.response]))
    for j in positions(table.keys, [name for name in names if name not in formulas.inputs]):
        # An open end has served by now, and would be refused as an infinite value.
        for cells in (table.values, table.values if table.upper is None else table.upper):
            cells[np.isinf(cells[:, j]), j] = np.nan
    if formulas.trials is None:
        return table
    (at,) = positions(table.keys, [formulas.trials])
    for cells in (table.values, table.values if table.upper is None else table.upper):
        cells[:, at] = np.where(gaps, 1, trials)
    return replace(table, levels={j: own for j, own in table.levels.items() if j != at})
