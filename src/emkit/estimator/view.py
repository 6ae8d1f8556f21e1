"""A fit as users see it: the shapes and labels of its parameters, its summary, and what its report says."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import Rows
from emkit.encoding import Observations
from emkit.engine import StopReason
from emkit.errors import InputError
from emkit.estimator import crossing
from emkit.estimator.plotting import TRACE, Plot
from emkit.fitting import FitResult, Fitted
from emkit.inference import criteria
from emkit.inference.analysis import wald_quantile
from emkit.inference.verdict import Diagnosis
from emkit.presentation import words
from emkit.presentation.groups import Groups
from emkit.presentation.lines import Line
from emkit.presentation.summary import Entry, Summary
from emkit.wording import counted

_MOST_GAPPY_COLUMNS = 100
_MOST_ENTRIES = 200
_MOST_FIRST_ENTRIES = 5000  # The first parameter is shown at greater length.
_MOST_NAMED_COLUMNS = 100
_PLACES = ("mean", "means", "locations", "directions")  # Where their zero lies is a matter of the data's units.
_NUMBERED_ENTRY = re.compile(r"([\w.]+)\[(\d+(?:, \d+)*)\]")


class HasFit(Protocol):
    """An estimator, or what `emkit.fit` returns."""

    @property
    def _fitted(self) -> Fitted[Any, Any]: ...

    @property
    def _result(self) -> FitResult: ...

    @property
    def _view(self) -> View: ...


class View:
    """The defaults show the parameters as the model has them. A kind of model overrides what it does otherwise."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        self.fitted: Fitted[Any, Any] = estimator._fitted
        self.model = self.fitted.model
        self.encoding = self.fitted.encoding
        self.params = self.fitted.params

    @property
    def result(self) -> FitResult:
        return self.estimator._result

    def title(self) -> str:
        return str(self.estimator.spec.name)

    def n_parameters(self) -> int:
        return self.fitted.space.size

    def public(self, params: Params) -> Params:
        """The parameters as users see them."""
        return self.shaped(params)

    def shaped(self, values: Params) -> Params:
        """A number for each entry, laid out like the public parameters."""
        return {name: value.copy() for name, value in values.items()}

    def entry_label(self, name: str, index: tuple[int, ...]) -> str | None:
        """What stands in brackets after a parameter's name, or None to leave the entry out."""
        return ", ".join(map(str, index))

    def tests_zero(self, name: str, label: str) -> bool:
        """Whether zero would mean something, for an entry that may have either sign."""
        return not name.endswith(_PLACES) and "Intercept" not in label

    def groups(self) -> Groups | None:
        """What the summary leads with. Without it, the estimates take its place."""
        return None

    def found(self) -> list[str]:
        """Sentences that say what was found, beyond the title."""
        return []

    def in_words(self, changes: Mapping[str, Any]) -> str:
        """How a candidate of a selection differs from the others, but for its number of components."""
        return ", ".join(f"{name}={value}" for name, value in changes.items() if name != "n_components")

    def plots(self, columns: Any) -> dict[str, Plot]:
        """By kind, with the default first. Every fit also has its trace."""
        return {}

    def trace(self) -> Plot:
        return TRACE

    def prediction_columns(self, table: Any, groups: Array | None) -> dict[str, Array]:
        """What the model says of each row, as columns to write beside it."""
        raise InputError(f"{self.title()} has no result for each row.")

    def predictions(self, table: Any, given: Mapping[str, Any]) -> dict[str, Array]:
        """The same, from all that goes with the table. A model of sequences needs its `time` too."""
        return self.prediction_columns(table, given.get("groups"))

    def details(self) -> dict[str, Any]:
        """What the command's JSON has beyond that of every model."""
        return {}

    def role(self, column: str | int) -> str:
        return "measurement"

    def observed(self, X: Any, given: dict[str, Any]) -> Observations | None:
        """The data to show: X, or else those of the fit if they are still held."""
        return self.fitted.observed if X is None else self.estimator._read_again(X, given)

    def data_arguments(self) -> list[str]:
        """How the data are passed to `fit`, as Python."""
        names = self.encoding.names
        if not names or len(names) > _MOST_NAMED_COLUMNS or self.fitted.settings.get("formula"):
            return ["data"]
        marks = filter(None, [self.encoding.group, self.encoding.timing.column])
        return [f"data[{list(dict.fromkeys([*names, *marks]))!r}]"]

    def data_sentence(self) -> str:
        """For when the data are not held."""
        size = f" It had {self.result.n:,.10g} observations." if self.result.n else ""
        return f"The data are not kept with this fit.{size}"

    def labelled(self, message: str) -> str:
        """With each entry, such as probabilities[0, 0, 2], called as in the summary."""

        def label(found: re.Match[str]) -> str:
            constraint = self.fitted.space.constraints.get(found[1])
            index = tuple(map(int, found[2].split(",")))
            where = constraint and len(index) == len(constraint.shape) and self.entry_label(found[1], index)
            return f"{found[1]}[{where}]" if where else found[0]

        return _NUMBERED_ENTRY.sub(label, message)

    def diagnosis(self) -> Diagnosis | None:
        """As far as it is known."""
        known = self.result.known_diagnosis
        return known and replace(known, reason=self.labelled(known.reason))

    def crossed(self, assign: Callable[[Rows], Array], n_groups: int) -> Iterator[Line]:
        """Lines for the sequences and for the text that is not in the fit, from the groups that `assign` gives rows."""
        observed = self.fitted.observed
        if observed and not observed.out_of_core and n_groups > 1:
            yield from crossing.crossed(
                observed, lambda: assign(self.fitted.rows(observed.table, observed.rows)), n_groups, self.encoding.group
            )

    def notes_on_trust(self) -> list[str]:
        refusal = self.result.infer_if_cheap()
        notes = []
        if own := self.diagnosis():
            notes.append(f"Verdict: {own.verdict}. {words.VERDICTS[own.verdict]} {own.reason} {own.advice}".rstrip())
        notes += [f"Caution: {caution}" for caution in self.result.cautions()]
        if refusal and not (own and str(self.result.known_diagnosis) in refusal):
            notes.append(refusal)
        return notes

    def summary(self, level: float) -> Summary:
        notes = [*self.notes_on_trust(), *self.notes_on_gaps(), *self.notes_on_rows()]
        entries: list[Entry] = []
        n_entries = 0
        for name, constraint in self.fitted.space.constraints.items():
            n_entries += (n_own := int(constraint.distinct.sum()))
            if n_entries > (_MOST_ENTRIES if entries else _MOST_FIRST_ENTRIES):
                notes.append(f"The {n_own:,} entries of {name} are too many to show.")
            else:
                entries += self._entries(name, level)
        notes += self.result.notes
        groups = self.groups()
        found = [*self.found(), *(groups.remarks(besides=self.encoding.group) if groups else ())]
        facts = list(self.facts())
        return Summary(self.title(), facts, entries, notes, level, "estimate", self.result.design_dof, found, groups)

    def notes_on_gaps(self) -> list[str]:
        gaps = [f"{name} ({n:,})" for name, n in self.result.gaps.items()]
        more = f", and {len(gaps) - _MOST_GAPPY_COLUMNS:,} more" if len(gaps) > _MOST_GAPPY_COLUMNS else ""
        return [f"Missing cells, by column: {', '.join(gaps[:_MOST_GAPPY_COLUMNS])}{more}."] if gaps else []

    def notes_on_rows(self) -> list[str]:
        """Those that were dropped, and the times that put them in order."""
        notes = []
        if n_dropped := self.encoding.n_dropped:
            notes.append(f"Dropped for a missing covariate or response: {counted(n_dropped, 'row')}.")
        timing = self.encoding.timing
        if timing.calendar is not None:
            by = f"In order of {timing.column!r}" if timing.column else "In order of time"
            observed = self.fitted.observed
            span = observed.arrangement.span() if observed and observed.arrangement else ""
            notes.append(f"{by}{span}. The steps are {timing.calendar}.")
        return notes

    def facts(self) -> Iterator[tuple[str, str]]:
        result = self.result
        size = self.n_parameters()
        if result.n is not None:
            yield "Observations" if result.weight_type == "frequency" else "Sum of weights", f"{result.n:,.10g}"
        if result.design_dof is not None:
            yield "Design's degrees of freedom", f"{result.design_dof:,}"
        yield "Parameters", f"{size:,}"
        yield "Converged", "yes" if result.stop_reason is StopReason.CONVERGED else "no"
        yield "Iterations", f"{len(result.history) - 1:,}"
        if result.variational:
            yield "Lower bound", f"{result.history[-1]:.4f}"
        if np.isfinite(result.log_likelihood):
            yield "Log-likelihood", f"{result.log_likelihood:.4f}"
            if result.n is not None and result.weight_type == "frequency":
                yield "AIC", f"{criteria.aic(result.log_likelihood, size):.3f}"
                yield "BIC", f"{criteria.bic(result.log_likelihood, size, result.n_of_bic):.3f}"
                if result.n_informative is not None:
                    yield "n in BIC", f"{result.n_informative:,.10g}"
        if result.n_starts > 1:
            yield "Best reached by", f"{result.n_best} of {result.n_starts} runs"

    def _entries(self, name: str, level: float) -> Iterator[Entry]:
        errors = self.result.inference.errors
        constraint = self.fitted.space.constraints[name]
        value = np.asarray(self.params[name])
        error = np.asarray(errors.values[name]) if errors else np.full(constraint.shape, np.nan)
        on_boundary = np.asarray(errors.on_boundary[name]) if errors else np.zeros(constraint.shape, bool)
        quantile = wald_quantile(level, self.result.design_dof)
        lower, upper = map(np.asarray, constraint.interval(value, quantile * error))
        signed = constraint.signed
        free = constraint.free
        for label, index in self.labelled_entries(name):
            mark = "fixed" if not free[index] else "boundary" if on_boundary[index] else ""
            numbers = float(value[index]), float(error[index]), float(lower[index]), float(upper[index])
            yield Entry(label, *numbers, bool(signed[index]) and self.tests_zero(name, label), mark)

    def labelled_entries(self, name: str) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The label and the index of each entry of a parameter that a summary shows."""
        for index in map(tuple, np.argwhere(self.fitted.space.constraints[name].distinct).tolist()):
            if (where := self.entry_label(name, index)) is not None:
                yield f"{name}[{where}]" if where else name, index


def numbered(prefix: str, values: Array, names: Any = ()) -> dict[str, Array]:
    """A prediction column for each column of the values."""
    return {f"{prefix}_{name}": own for name, own in zip(names or range(values.shape[1]), values.T, strict=False)}
