"""From a table of visits to subjects, in the same way for the fit and for new data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from emkit.arrays import Array
from emkit.data import Column, Rows, Table, as_table, fields
from emkit.data.formulas import Design
from emkit.data.formulas.design import with_response
from emkit.data.formulas.random_terms import MixedFormulas
from emkit.data.formulas.terms import with_truths
from emkit.data.schema import Schema, Source, levels_in
from emkit.data.table import positions
from emkit.encoding import Encoding, Observations, covariates
from emkit.encoding.arrangement import emptied
from emkit.engine import Model
from emkit.errors import InputError
from emkit.families import Binomial, Family
from emkit.families.counts import are_counts
from emkit.inference.verdict import Diagnosis
from emkit.models.mixed.likelihoods.crossed import CrossedMixed
from emkit.models.mixed.likelihoods.family import MixedDesign, RandomEffects
from emkit.models.mixed.likelihoods.generalised import GeneralisedMixed
from emkit.models.mixed.likelihoods.linear import LinearMixed
from emkit.models.mixed.likelihoods.responses import RESPONSES, Counts, Response
from emkit.models.mixed.likelihoods.subjects import Subjects, Visits, visits_of
from emkit.models.mixed.likelihoods.variances import Factor
from emkit.models.mixed.model import RestrictedLikelihood


def response_for(family: Any) -> Response:
    name = family.name if isinstance(family, Family) else family
    if not isinstance(name, str) or name.lower() not in RESPONSES:
        raise InputError(f"family must be one of {list(RESPONSES)}, or a Binomial with its trials, but is {family!r}.")
    return RESPONSES[name.lower()]


def trials_for(family: Any, parsed: MixedFormulas) -> int | str:
    """A number, or the column that has them once the response is computed."""
    own = family.trials if isinstance(family, Binomial) else None
    if isinstance(family, Binomial) and family.trials_at is not None:
        raise InputError("With a formula, give the column of trials by its name, as in Binomial('n').")
    if (counted := parsed.formulas.trials) is not None and (own is not None or response_for(family).name != "binomial"):
        raise InputError(f"{parsed.formulas.response} counts successes and failures, so it needs family='binomial'.")
    return counted or own or 1


@dataclass(frozen=True, kw_only=True)
class MixedEncoding(Encoding):
    """Its `names` are the inputs, and then the columns that only the response needs. The groups' are not among them."""

    parsed: MixedFormulas
    design: Design
    response: Response
    trials: int | str
    outcomes: tuple[Any, ...]
    """For a binary response that came as text: the failure and the success."""
    unit: float = 1.0
    centre: Array
    mean_size: float = 1.0
    """The last three are as in `MixedDesign`."""
    label_names: list[Any] | None = None

    @classmethod
    def learned(cls, observed: Observations, parsed: MixedFormulas, family: Any) -> tuple[Self, Subjects]:
        formulas = replace(parsed.formulas, of_steps=True)
        response = response_for(family)
        table = with_response(formulas, observed.table)
        (position,) = positions(table.keys, [str(formulas.response)])
        outcomes = _outcomes(with_truths(table), position) if response.name == "binomial" else ()
        table = table.numeric(set(table.levels) - (set() if outcomes else {position}))
        if (is_missing := np.isnan(table.values[:, position])).all():
            raise InputError(f"The response {formulas.response!r} is missing in every row.")
        design, covariates = Design.learned(formulas, _without(table, is_missing), observed.rows.weights)
        columns = parsed.group_columns
        encoding = cls(
            names=observed.table.names,
            n_features=len(observed.table.keys),
            grouped=len(parsed.groupings) == 1,
            group=observed.group or (columns[0] if len(columns) == 1 else None),
            parsed=parsed,
            design=design,
            response=response,
            trials=trials_for(family, parsed),
            outcomes=outcomes,
            centre=np.zeros(len(design.predictors["experts"])),
            label_names=observed.label_names,
        )
        visits, covariates = encoding.visits(observed.table, observed.rows, None if is_missing.any() else covariates)
        encoding = encoding._scaled_to(visits, observed.rows.weights)
        return encoding, encoding._subjects(visits, covariates, observed.table, observed.rows)

    def _scaled_to(self, visits: Visits, weights: Array | None) -> Self:
        """By least squares, without the random effects."""
        X = visits.known(visits.X)
        linked = self.mixed_design.residuals(visits)
        weighted = X if weights is None else X * weights
        centre = np.linalg.lstsq(weighted @ X.T, weighted @ linked, rcond=1e-10)[0]
        unit = 1.0
        if not isinstance(self.response, Counts):
            unit = float(np.sqrt(np.average((linked - centre @ X) ** 2, weights=weights) / visits.observed.mean()))
            if not unit > 1e-14 * np.abs(linked).max():
                raise InputError(
                    f"The response {self.parsed.formulas.response!r} is constant, or follows exactly from the "
                    "predictors, and so leaves no variance to model."
                )
        return replace(self, unit=unit, centre=centre / unit, mean_size=float(visits.sizes.mean()))

    @cached_property
    def _factors_and_maps(self) -> list[tuple[Factor, Array]]:
        """Each with the matrix that takes the covariates to the predictors of its effects."""
        width = max(own.first + len(own) for own in self.design.predictors.values())
        found = []
        for columns in self.parsed.groupings:
            terms = [term for term in self.parsed.terms if term.columns == columns and term.role]
            all_predictors = [self.design.predictors[str(term.role)] for term in terms]
            effects = [name for own in all_predictors for name in own.names]
            blocks: list[slice] = []
            to_standard = np.zeros((len(effects), len(effects)))
            to_predictors = np.zeros((len(effects), width))
            for term, predictors in zip(terms, all_predictors, strict=True):
                first = blocks[-1].stop if blocks else 0
                span = slice(first, first + len(predictors))
                own = predictors.to_standard
                blocks += [slice(j, j + 1) for j in range(first, span.stop)] if term.independent else [span]
                to_standard[span, span] = np.diag(np.linalg.norm(own, axis=0)) if term.independent else own
                read = slice(predictors.first, predictors.first + len(predictors))
                to_predictors[span, read] = np.linalg.solve(to_standard[span, span].T, own.T)
            found.append((Factor(":".join(columns), effects, blocks, to_standard), to_predictors))
        return found

    @cached_property
    def mixed_design(self) -> MixedDesign:
        factors = [factor for factor, _ in self._factors_and_maps]
        return MixedDesign(
            self.response, self.design.predictors["experts"], factors, self.unit, self.centre, self.mean_size
        )

    def likelihood(self, shared: Sequence[str] = (), free: Sequence[str] = (), n_nodes: int = 1) -> RandomEffects:
        if isinstance(self.response, Counts):
            return GeneralisedMixed(self.mixed_design, shared, free, n_nodes)
        return (LinearMixed if self.grouped else CrossedMixed)(self.mixed_design, shared, free)

    @property
    def modelled_positions(self) -> Sequence[int]:
        return self.schema.positions.tolist()

    @property
    def column(self) -> Column:
        return Column(str(self.parsed.formulas.response))

    @property
    def computed_response(self) -> bool:
        return self.parsed.formulas.computed_response

    @cached_property
    def schema(self) -> Schema:
        """Of the response, in the table once that is computed."""
        names = [*(self.names or ()), *([str(self.column.name)] if self.computed_response else [])]
        (position,) = positions(names, [str(self.column.name)])
        trials_at = positions(names, [self.trials])[0] if isinstance(self.trials, str) else None
        return Schema([Source(position, self.outcomes, trials_at)])

    def _responses(self, table: Table) -> tuple[Array, Array]:
        """And the trials."""
        rows = self.schema.encode(with_truths(table) if self.outcomes else table)
        name = self.column.name
        if rows.upper is not None:
            raise InputError(f"A mixed model needs exact responses, and {name!r} has intervals or censored values.")
        y = rows.numbers[:, 0]
        trials = np.broadcast_to(float(self.trials), len(y)) if rows.trials is None else rows.trials[:, 0]
        if self.parsed.formulas.trials is not None:
            trials = np.where(np.isnan(y), np.nan, trials)
        if isinstance(self.response, Counts):
            is_binomial = self.response.name == "binomial"
            is_possible = are_counts(y) & ((y <= trials) & are_counts(trials) if is_binomial else True)
            if (wrong := ~(is_possible | np.isnan(y))).any():
                row = int(wrong.argmax())
                rule = f"from 0 to its trials, here {trials[row]:g}" if is_binomial else "from 0 up"
                advice = " For several trials, write cbind(successes, failures)." if is_binomial else ""
                raise InputError(
                    f"{name} must be a whole number {rule}, but is {y[row]:g} in {table.place(row)}.{advice}"
                )
        return y, trials

    def visits(
        self, table: Table, annotated: Rows, known: Array | None = None, *, for_prediction: bool = False
    ) -> tuple[Visits, Array]:
        """And their covariates, unless those are `known`. Rows that are in no groups are a subject each."""
        table = with_response(self.design.formulas, as_table(table, self.names))
        y, trials = self._responses(table)
        sizes = np.ones(len(y), int)
        levels = np.empty((0, len(y)), int)
        if annotated.sequence_starts is not None:
            sizes = np.diff(np.flatnonzero(annotated.sequence_starts), append=len(y))
        elif annotated.covariates is not None:
            sizes = np.array([len(y)])
            levels = annotated.covariates.T
        if known is None:
            # A row without a response need not be readable, unless its subject has nothing else for the gate.
            is_missing = np.isnan(y)
            has_none = np.logical_and.reduceat(is_missing, np.cumsum(sizes) - sizes).repeat(sizes)
            is_needed = for_prediction | (has_none & ("gate" in self.design.predictors))
            known = self.design.covariates(_without(table, is_missing & ~is_needed))
        rows = Rows(y[:, None], covariates=known)
        experts = self.design.predictors["experts"]
        to_predictors = np.vstack([own for _, own in self._factors_and_maps])
        Z = to_predictors @ known.T[: to_predictors.shape[1]]
        offsets = np.broadcast_to(experts.offsets(rows), len(y))
        return Visits(experts.of(rows).T, Z, y, trials, offsets, levels, sizes), known

    def rows(self, model: Model | None, table: Table, annotated: Rows | None = None) -> Subjects:
        assert annotated is not None
        return self._subjects(*self.visits(table, annotated), table, annotated)

    def _subjects(self, visits: Visits, covariates: Array, table: Table, annotated: Rows) -> Subjects:
        labels = None if annotated.labels is None else labels_of_subjects(annotated.labels, visits, table)
        return Subjects(
            self.likelihood().summary(visits),
            None if annotated.weights is None else annotated.weights[visits.firsts],
            labels,
            annotated.frequencies,
            covariates=self._for_gate(visits, covariates, table) if "gate" in self.design.predictors else None,
            visits=visits,
        )

    def _for_gate(self, visits: Visits, covariates: Array, table: Table) -> Array:
        """Those of each subject's first visit with a response."""
        each = np.arange(len(visits.y))
        heads = np.minimum.reduceat(np.where(visits.observed, each, len(each)), visits.firsts)
        heads = np.where(heads < len(each), heads, visits.firsts)
        gate = self.design.predictors["gate"]
        inputs = gate.of(Rows(covariates, covariates=covariates))
        changes = np.abs(inputs - inputs[visits.repeated(heads)]) > 1e-9 * (1 + np.abs(inputs))
        if (changes := changes & visits.observed[:, None]).any():
            row, j = np.argwhere(changes)[0]
            raise InputError(
                f"The gate chooses once for each subject, but its predictor {gate.names[j]!r} changes within one, "
                f"at {table.place(row)}."
            )
        return np.asfortranarray(covariates[heads])

    def as_responses(self, y: Array) -> Table:
        return Table(y[:, None], [str(self.column.name)], levels={0: list(self.outcomes)} if self.outcomes else {})

    def table_of(self, drawn: Rows) -> Table:
        return self.as_responses(visits_of(drawn).y)

    def input_names(self) -> list[str]:
        return self.parsed.formulas.inputs

    def group_columns(self) -> list[str]:
        return [self.group] if self.group else self.parsed.group_columns

    def text_columns(self) -> Mapping[Any, Sequence[Any]]:
        return self.design.levels | ({self.column.name: self.outcomes} if self.outcomes else {})

    def formula_columns(self) -> list[str]:
        formulas = self.parsed.formulas
        return formulas.inputs + (formulas.response_columns if self.computed_response else [])

    def measures(self, model: Model) -> set[str]:
        measure = f"the {'mass' if isinstance(self.response, Counts) else 'density'} of {self.column.name}"
        if not isinstance(model, RestrictedLikelihood):
            return {measure}
        removed = self.design.predictors["experts"].names
        return {measure, *(f"whether REML removes {name} (to compare fixed effects, use ML)" for name in removed)}

    def notes(self) -> list[str]:
        return covariates.constant_predictors(self.design)

    def fault(self, known: Mapping[str, Any]) -> Diagnosis | None:
        found = covariates.collinearity(self.design)
        return found and replace(found, advice="Predictions are usable. For standard errors, drop it.")

    def described(self) -> dict[str, Any]:
        scale = {"unit": self.unit, "centre": self.centre, "mean_size": self.mean_size}
        own = {"design": self.design.described(), "outcomes": list(self.outcomes), "label_names": self.label_names}
        return super().described() | own | scale

    @classmethod
    def restored_for(cls, saved: Mapping[str, Any], parsed: MixedFormulas, family: Any) -> Self:
        design = Design.restored(replace(parsed.formulas, of_steps=True), saved["design"])
        centre = np.array(saved["centre"], float).reshape(len(design.predictors["experts"]))
        unit = float(saved["unit"])
        mean_size = float(saved["mean_size"])
        if not (np.isfinite(centre).all() and 1e-150 < unit < 1e150 and 1 <= mean_size < 1e18):
            raise ValueError("the scale of the response is not valid")
        positions(
            fields.listed(saved["names"], "names", str), parsed.formulas.inputs + parsed.formulas.response_columns
        )
        names = saved["label_names"]
        return cls(
            **vars(replace(Encoding.restored(saved), grouped=len(parsed.groupings) == 1)),
            parsed=parsed,
            design=design,
            response=response_for(family),
            trials=trials_for(family, parsed),
            outcomes=tuple(fields.listed(saved["outcomes"], "outcomes")),
            unit=unit,
            centre=centre,
            mean_size=mean_size,
            label_names=None if names is None else fields.listed(names, "label_names"),
        )


def _without(table: Table, rows: Array) -> Table:
    return emptied(table, rows) if rows.any() else table


def _outcomes(table: Table, position: int) -> tuple[Any, ...]:
    if position not in table.levels or table.reads_as_numbers(position):
        return ()
    if len(levels := levels_in(table, position)) != 2:
        raise InputError(f"A binary response has two levels, but {table.keys[position]!r} has {levels[:10]}.")
    return tuple(levels)


def labels_of_subjects(labels: Array, visits: Visits, table: Table) -> Array:
    """From those of their visits, of which any may be -1."""
    known = np.maximum.reduceat(labels, visits.firsts)
    if (differs := (labels >= 0) & (labels != visits.repeated(known))).any():
        raise InputError(f"A subject has one component, but its labels differ at {table.place(int(differs.argmax()))}.")
    return known
