"""What a fit says of subjects: their classes and effects given their responses, and what they will respond."""

from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from emkit.arrays import Array
from emkit.data import Rows, Table, add_up, columns_of
from emkit.data.cells.missing import missing_in
from emkit.data.formulas.terms import with_truths
from emkit.encoding import responses
from emkit.errors import InputError
from emkit.models.mixed.assembly import FittedMixed
from emkit.models.mixed.groups import Grouped, GroupedObservations, Identifiers, groupings_of, identifiers_in
from emkit.models.mixed.likelihoods.family import Posterior
from emkit.models.mixed.likelihoods.generalised import Asked, GeneralisedMixed
from emkit.models.mixed.likelihoods.subjects import visits_of


class History(NamedTuple):
    """What some subjects' responses tell of them."""

    levels: list[pd.Index]
    """For each factor, the labels of its groups."""
    probabilities: Array
    """Classes x subjects."""
    posteriors: list[Posterior]
    subjects: Rows

    @classmethod
    def of(cls, fitted: FittedMixed, observed: GroupedObservations) -> History:
        model = fitted.model
        subjects = fitted.rows(observed.table, observed.rows)

        def of_batch(batch: Rows, _: slice) -> list[list[Posterior]]:
            return [model.family.integrals(fitted.params, batch).posteriors()]

        by_factor = zip(*add_up(of_batch, subjects, model.work_per_row, model.n_jobs), strict=True)
        posteriors = [
            Posterior(*(np.concatenate(own, axis=-1) for own in zip(*parts, strict=True))) for parts in by_factor
        ]
        return cls(observed.levels, model.posterior(fitted.params, subjects).T, posteriors, subjects)

    def effects(self, fitted: FittedMixed, position: int) -> pd.DataFrame:
        """One factor's, in the user's units. In a mixture they are departures from the subject's own class."""
        design = fitted.model.family.design
        factor = design.factors[position]
        to_units = design.unit * np.linalg.inv(factor.to_standard)
        posterior = self.posteriors[position]
        means = to_units @ posterior.means
        variances = np.einsum("ab,kbcn,ac->kan", to_units, posterior.covariances, to_units)
        mean, variance = _mixed(self.probabilities[:, None], means, variances)
        columns = pd.MultiIndex.from_product([["mean", "sd"], factor.effects])
        return pd.DataFrame(np.r_[mean, np.sqrt(variance)].T, self.levels[position], columns)


def _mixed(probabilities: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """The mean and the variance over the classes."""
    mean = np.sum(probabilities * means, axis=0)
    return mean, np.sum(probabilities * (variances.clip(0) + (means - mean) ** 2), axis=0)


class Prediction:
    """By class and row: the class's probability, and the law of the linear predictor. At first, a new subject's."""

    def __init__(self, fitted: FittedMixed, X: Any) -> None:
        self.fitted = fitted
        self.X = X
        self.table = table = _with_blank_responses(fitted, X)
        self.family = family = fitted.model.family
        self.visits, covariates = fitted.encoding.visits(table, Rows(table.values), for_prediction=True)
        inputs = with_truths(table.of_columns(fitted.encoding.input_names()))
        numbers = inputs.numeric([j for j in inputs.levels if not inputs.reads_as_numbers(j)]).values
        self.is_unknown = np.isnan(numbers).any(axis=1)
        self.probabilities = fitted.model.prior_probabilities(fitted.params, Rows(covariates, covariates=covariates))
        self.means = family.linear.standard(fitted.params["coefficients"]) @ self.visits.X
        self.summed: tuple[Array, Array] | None = None
        """The rows whose linear predictor is not normal, and their moments."""
        G = family.variances.covariances(family.components(fitted.params))
        self.spans = [family.variances.spans[name] for name in family.variances.factors]
        Z = self.visits.Z
        self.variances = [np.sum(G[:, span, span] @ Z[span] * Z[span], axis=1) for span in self.spans]

    def _identifiers(self, groups: Any) -> Identifiers:
        encoding = self.fitted.encoding
        groups = encoding.group if groups is None and encoding.group in columns_of(self.X) else groups
        return identifiers_in(self.X, groups, encoding.parsed.group_columns)

    def given(self, history: History, marks: Any) -> Prediction:
        """Groups that the history lacks stay new. `marks` is the argument `groups`."""
        groupings = groupings_of(self.fitted.encoding.parsed, self._identifiers(marks), self.table)
        for position, (grouping, levels) in enumerate(zip(groupings, history.levels, strict=True)):
            groups = grouping.among(levels)
            rows = np.flatnonzero(groups >= 0)
            groups = groups[rows]
            if len(groupings) == 1:
                self.probabilities[:, rows] = history.probabilities[:, groups]
            if self.spans:
                Z = self.visits.Z[self.spans[position]][:, rows]
                means, covariances = history.posteriors[position]
                self.variances[position][:, rows] = np.einsum("an,kabn,bn->kn", Z, covariances[..., groups], Z).clip(0)
                if isinstance(self.family, GeneralisedMixed):
                    self.summed = self._over_nodes(self.family, history.subjects, rows, groups)
                self.means[:, rows] += np.sum(means[..., groups] * Z, axis=1)
        return self

    def _over_nodes(self, family: GeneralisedMixed, subjects: Rows, rows: Array, groups: Array) -> tuple[Array, Array]:
        """A subject without a response still has normal effects, and needs no nodes."""
        fixed_part = self.means + self.visits.offsets
        n_nodes = family.nodes_to_predict(np.nan_to_num(self.variances[0][:, rows].max(axis=0)))
        is_summed = (n_nodes > 1) & (visits_of(subjects).n_observed[groups] > 0) & ~self.is_unknown[rows]
        moments = np.empty((2, len(fixed_part), len(rows)))
        for size in np.unique(n_nodes[is_summed]).tolist():
            at = is_summed & (n_nodes == size)
            asked = Asked(groups[at], fixed_part[:, rows[at]], self.visits.Z[:, rows[at]])
            moments[..., at] = family.predicted(self.fitted.params, subjects, asked, size)
        return rows[is_summed], moments[..., is_summed]

    def by_class(self) -> tuple[Array, Array]:
        """The mean and the variance of a response."""
        unit = self.family.design.unit
        means = np.where(self.is_unknown, np.nan, unit * self.means + self.visits.offsets)
        variances = unit**2 * sum(self.variances, np.zeros(means.shape))
        residual = self.family.residual_of(self.fitted.params)[:, None]
        response = self.family.design.response
        if self.summed is None:
            return response.moments(means, variances, residual)
        rows, summed = self.summed
        others = np.delete(np.arange(means.shape[1]), rows)
        moments = np.empty((2, *means.shape))
        moments[..., rows] = summed
        moments[..., others] = response.moments(means[:, others], variances[:, others], residual)
        return moments[0], moments[1]

    def overall(self) -> tuple[Array, Array]:
        return _mixed(self.probabilities, *self.by_class())

    def drawn(self, marks: Any, rng: np.random.Generator) -> tuple[Array, Array]:
        """New responses, and their classes."""
        fitted = self.fitted
        encoding = fitted.encoding
        observed = Grouped.of(encoding.parsed, self._identifiers(marks), self.table).observations({}, {})
        visits, covariates = encoding.visits(observed.table, observed.rows, for_prediction=True)
        if np.isnan(visits.trials).all():
            raise InputError(f"To draw {encoding.column.name}, X needs the columns that give the numbers of trials.")
        heads = covariates[visits.firsts]
        classes = fitted.model._drawn_labels(fitted.params, Rows(heads, covariates=heads), rng)
        assert observed.arrangement is not None
        y = observed.arrangement.restored(self.family.drawn(fitted.params, visits, classes, rng).y)
        y = encoding.as_responses(np.where(self.is_unknown, np.nan, y)).cells(0)
        return y, for_each_row(observed, visits.sizes, classes)


def _with_blank_responses(fitted: FittedMixed, X: Any) -> Table:
    """The model's columns. Beside the inputs, only those that give the trials are read, and only if X has them."""
    encoding = fitted.encoding
    formulas = encoding.parsed.formulas
    for_trials = formulas.response_columns if formulas.trials else [encoding.trials]
    wanted = [*formulas.inputs, *(for_trials if set(for_trials) <= set(columns_of(X)) else ())]
    table = responses.picked(X, [name for name in encoding.names or () if name in wanted])
    table = missing_in(fitted.settings).applied(table)
    if absent := [name for name in encoding.names or () if name not in wanted]:
        blank = Table(np.full((len(table.values), len(absent)), np.nan), absent)
        table = table.beside(blank) if table.names else blank
    return table.of_columns(encoding.names or [])


def for_each_row(observed: Any, sizes: Array, of_subjects: Array) -> Array:
    """In the user's order. The subjects are the first axis."""
    return observed.arrangement.restored(np.repeat(of_subjects, sizes, axis=0))
