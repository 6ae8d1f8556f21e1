"""A fitted hidden Markov model as users see it."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.encoding.time.frames import ticks
from emkit.engine import Problem
from emkit.estimator import Plot, Request, numbered, positions
from emkit.models.components.sequences import numbers
from emkit.models.components.view import ComponentView
from emkit.models.hmm.encoding import ChainEncoding
from emkit.models.hmm.first_states import initial_on
from emkit.models.hmm.forecasts.distributions import has_cdf
from emkit.models.hmm.forecasts.residuals import pseudo_residuals
from emkit.models.hmm.recursions.after_gaps import given_every_row
from emkit.presentation.lines import Line, column_name, estimated
from emkit.wording import counted
lazy from emkit.models.components.plots import plots
lazy from emkit.presentation.plots import states

_MOST_MOVING = 30  # States. With more, the moves are left to the estimates.
_MOST_SEQUENCES = 60  # Side by side, more are a blur.
_OF_RESIDUALS = (
    "Pseudo-residuals: where each value lies in its forecast from the rows before it. If the model is right, they are "
    "independent and standard normal, and mostly keep within the grey bands."
)


class ChainView(ComponentView):
    noun = "state"

    encoding: ChainEncoding

    def title(self) -> str:
        parts = [counted(self.model.n_components, "state"), self.family_names()]
        if (lags := self.encoding.lags) is not None:
            parts[1] += f" autoregression of order {lags.order}" + (", mean form" if lags.about_means else "")
        return f"Hidden Markov model: {'; '.join(filter(None, [*parts, self.model.transitions.description]))}"

    def public(self, params: Params) -> Params:
        return {"initial": self.model.transitions.initial(params).copy()} | super().public(params)

    def shaped(self, values: Params) -> Params:
        return {"initial": np.full(self.model.n_components, np.nan)} | super().shaped(values)

    def entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        names = list(map(str, self.component_names()))
        if name in self.model.transitions.parameters:
            return self.model.transitions.entry_label(name, index, names)
        if (recordings := self.model.recordings) is not None:
            state, _, record = index
            is_uncertain = recordings[state, record] and recordings[state].sum() > 1
            return f"{names[state]} recorded as {names[record]}" if is_uncertain else None
        silent = self.model.silent
        is_unused = silent.any() and len(self.params[name]) == len(silent) and silent[index[0]]
        return None if is_unused and not self.model.parameters[name].free[index] else super().entry_label(name, index)

    def profile_heading(self) -> list[tuple[str, Array]]:
        return self.model.transitions.profile(self.params)

    def tests_zero(self, name: str, label: str) -> bool:
        return name != "intercepts" and super().tests_zero(name, label)

    def lines_of_columns(self) -> list[Line]:
        return [*self._lines_of_emissions(), *self._lines_of_moves()]

    def _lines_of_moves(self) -> Iterator[Line]:
        """From the state of each column. Chances are given as shares, and rates and coefficients with their errors."""
        errors = self.result.inference.errors
        k = self.model.n_components
        for name in self.model.transitions.parameters:
            value = self.params[name]
            for rest in np.ndindex(value.shape[1:]) if value.ndim > 1 and 1 < k <= _MOST_MOVING else ():
                labels = [self.entry_label(name, (state, *rest)) for state in range(k)]
                if (first := next((state for state in range(k) if labels[state]), None)) is None:
                    continue
                target = str(labels[first]).removeprefix(f"{self.component_names()[first]} to ")
                values = np.where([own is None for own in labels], np.nan, value[:, *rest])
                if name == "transition":
                    yield Line("goes next to", target, values, "share")
                else:
                    column = "rate of a move to" if value.ndim == 2 else "coefficient of a move to"
                    own = errors.values[name][:, *rest] if errors else None
                    yield estimated(column, target, values, own, "", "")._replace(contrast=None)

    def _lines_of_emissions(self) -> list[Line]:
        if self.encoding.lags is None:
            silent = self.model.silent
            own = super().lines_of_columns()
            return [_without(line, silent) for line in own] if silent.any() else own
        errors = self.result.inference.errors
        error_of = {line[:2]: line[2] for line in (self._profile_of(errors.values) if errors else ())}
        lines = []
        for name, measure, values in self._profile_of(self.params):
            subject = measure if len(self.encoding.columns) == 1 else f"{measure} of {column_name(name)}"
            ends = f"higher {subject}", f"lower {subject}"
            lines.append(estimated(column_name(name), measure, values, error_of.get((name, measure)), *ends))
        return lines

    def profile(self) -> Any:
        table = super().profile()
        table.iloc[len(self.profile_heading()) :, self.model.silent] = np.nan
        return table

    def notes_on_rows(self) -> list[str]:
        notes = super().notes_on_rows()
        if (lags := self.encoding.lags) is not None and lags.hold_back:
            notes.append(f"The likelihood is conditional on {counted(lags.hold_back, 'row')} at each sequence's start.")
            notes += ["So it is on each row with a gap, and on as many after it."] if self.result.gaps else []
        if self.encoding.interval is not None:
            column = self.encoding.timing.column
            notes.append(f"Rates are per unit of {repr(column) if column else 'time'}, or for dates per day.")
        if self.encoding.transition_predictors is not None:
            meaning = "log-odds of a move against staying" if self.encoding.interval is None else "logs of the rates"
            notes.append(
                f"The transition coefficients give the {meaning}, at the covariates of the row entered. The long-run "
                "shares and expected stays are at the covariates' means."
            )
        return notes

    def predictions(self, table: Any, given: Mapping[str, Any]) -> dict[str, Array]:
        marks = {role: given.get(role) for role in ("groups", "time")}
        probabilities = numbered("probability", self.estimator.predict_proba(table, **marks))
        return {self.noun: self.estimator.predict(table, **marks)} | probabilities

    def plots(self, columns: Any) -> dict[str, Plot]:
        residuals = Plot(self._draw_residuals, _OF_RESIDUALS, needs_data=True, possible=has_cdf(self.model.family))
        has_marginals = not (self.encoding.is_regression or self.encoding.lags)
        observed = self.fitted.observed
        starts = observed.rows.sequence_starts if observed else None
        is_blur = has_marginals and starts is not None and starts.sum() > _MOST_SEQUENCES
        path = plots(["states"])["states"]._replace(telling=not is_blur)
        return {"states": path} | (super().plots(columns) if has_marginals else {}) | {"residuals": residuals}

    def _draw_residuals(self, request: Request) -> None:
        observed = request.observed(needed=True)
        rows = self.fitted.rows(observed.table, observed.rows)
        initial = initial_on(self.fitted, "auto", Problem(self.model, rows, self.fitted.space))
        recursions = self.model.recursions(self.params, rows, initial)
        residuals = pseudo_residuals(self.model, self.params, recursions, np.random.default_rng(0))
        names = [column.name for column in self.encoding.columns]
        chosen = {names[j]: residuals[:, j] for j in positions(names, request.columns)}
        has_times = observed.arrangement and observed.arrangement.times and not numbers(rows)[-1]
        states.residuals(
            request.canvas, chosen, numbers(rows), partial(ticks, observed.arrangement) if has_times else None
        )

    def drawn(self, rows: Rows | None) -> dict[str, Any]:
        if rows is None:
            return {"weights": self.estimator.stationary_distribution_, "assign": np.asarray}
        path = given_every_row(self.model, self.params, self.model.recursions(self.params, rows)).path()
        return {"weights": np.bincount(path, minlength=self.model.n_components) / len(path), "assign": path.__getitem__}


def _without(line: Line, silent: Array) -> Line:
    return Line(line.column, line.measure, np.where(silent, "", line.cells()), "text")
