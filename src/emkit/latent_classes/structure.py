"""The structural model: the classes given some covariates, an outcome given the class, or both. It is a mixture too."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Array, Params
from emkit.data import Rows, Table, as_table, columns_of
from emkit.data.formulas import Formulas
from emkit.encoding import Sequenced
from emkit.errors import InferenceError, InputError
from emkit.estimator import Estimator
from emkit.latent_classes.measurement import Measurement
from emkit.models.experts.estimator import MixtureOfExperts
from emkit.models.mixture import assembly
from emkit.models.mixture.estimator import Mixture as MixtureEstimator
from emkit.models.mixture.model import Mixture

_FEWEST_ROWS = 5
_NO_OUTCOME = "(no outcome)"  # A column of one level, which every class explains alike.


def specified(k: int, names: list[str], outcome: Any, known: Mapping[str, Any], needs_gate: bool) -> Estimator:
    """From the arguments of `three_step`. If it `needs_gate`, the classes depend on whatever the outcome does."""
    known = dict(known)
    if outcome is None and known["gate"] is None:
        raise InputError("three_step needs an outcome, such as outcome='age', or covariates, such as '~ age + sex'.")
    if not isinstance(outcome, str | None):
        raise InputError(f"outcome must be one column's name, or a formula such as 'y ~ age', but is {outcome!r}.")
    if not isinstance(known["gate"], str | None):
        raise InputError(f"covariates must be terms such as '~ age + sex', but is {known['gate']!r}.")
    if outcome is not None and outcome not in names and "~" in outcome:
        if needs_gate and known["gate"] is None and Formulas.parse(outcome, None, names).inputs:
            known["gate"] = True
        return MixtureOfExperts(k, outcome, **known)
    if known.pop("shared") is not None:
        raise InputError("shared is for an outcome that is a formula, such as 'y ~ age'.")
    family = known.pop("family")
    if outcome is None:
        return MixtureEstimator(k, {_NO_OUTCOME: "bernoulli"}, **known)
    if outcome not in names:
        raise InputError(f"The outcome {outcome!r} is not among the columns {names}.")
    return MixtureEstimator(k, family if settings.is_auto(family) else {outcome: family}, **known)


class Structure:
    """It has a row for each of the `kept` units: those with weight, an outcome and all their covariates."""

    def __init__(self, estimator: Estimator, X: Any, outcome: str | None, first: Measurement) -> None:
        self.estimator = estimator
        self.has_outcome = outcome is not None
        table, kept = _of_units(_columns(estimator, X, outcome), first)
        observed = estimator._observe(table, {})
        fitted, rows = estimator._specify(observed)
        assert observed.arrangement is not None
        if observed.arrangement.order is not None:
            kept = kept[observed.arrangement.order]
        if fault := fitted.encoding.fault({}):
            raise InferenceError(f"{fault.reason} Leave it out.")
        if rows.entry is not None:
            raise InputError("three_step takes no delayed entry, which would select among the classes.")
        if outcome is None and not fitted.encoding.design.formulas.inputs:
            raise InputError("covariates names no column. The classes' own sizes are in the model's summary.")
        known = np.flatnonzero(rows.informative)
        self.kept = kept[known]
        self.rows: Rows = rows[known].weighted(first.weights[self.kept], frequencies=first.rows.frequencies)
        self.n_left_out = int(np.count_nonzero(first.weights)) - len(self.kept)
        counted = self.rows if first.rows.frequencies else self.rows.unweighted()
        self.sizes = first.posterior[:, self.kept] @ counted.weight_of_each
        """How many of the rows are expected in each class."""
        if self.sizes.min() < _FEWEST_ROWS:
            raise InferenceError(
                f"Of the rows that have these columns, only about {self.sizes.min():.0f} are in class "
                f"{self.sizes.argmin()}. Standard errors need at least {_FEWEST_ROWS}."
            )
        self.fitted = replace(fitted, encoding=replace(fitted.encoding, label_names=first.label_names))
        self.k: int = fitted.model.n_components
        self.has_gate = fitted.model.gate is not None

    def model(self, fixed: Params | None = None, *, free_weights: bool = False) -> Mixture:
        fixed = dict(fixed or {})
        if not (self.has_gate or free_weights):
            fixed["weights"] = np.full(self.k, 1 / self.k)
        if not self.has_outcome:
            fixed["probabilities"] = np.full((self.k, 1), 0.5)
        known = self.fitted.settings
        return assembly.build(self.fitted.encoding, self.fitted.encoding.bound(self.k, known), fixed, known)

    def weighted(self, factors: Array) -> tuple[Rows, Array]:
        """Each row once for each class (first axis) in which it has a positive factor, and which class that is."""
        classes, units = np.nonzero(factors > 0)
        weights = self.rows.weight_of_each[units] * factors[classes, units]
        return self.rows[units].weighted(weights), classes

    def start(self, model: Mixture, posterior: Array) -> Params:
        """Weighted by the posterior, the classes look more alike than they are, and no parameter is at an extreme."""
        return model.from_partition(*self.weighted(posterior))


def _columns(estimator: Estimator, X: Any, outcome: str | None) -> Table:
    names = columns_of(X)
    if outcome in names:
        estimator = estimator._with(family={outcome: "gaussian"}) if settings.is_auto(estimator.family) else estimator
    table = as_table(X, [name for name in estimator._columns_wanted(names) or () if name != _NO_OUTCOME] or names[:1])
    if outcome is not None:
        return table
    return table.beside(Table(np.zeros((len(table.values), 1)), [_NO_OUTCOME]))


def _of_units(table: Table, first: Measurement) -> tuple[Table, Array]:
    """A row for each unit that has weight, and which units those are."""
    places = first.places()
    if (starts := first.observed.rows.sequence_starts) is not None:
        values = table.values[places]
        same = (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1])) | starts[1:, None]
        if not same.all():
            row, column = np.argwhere(~same)[0]
            cell = table.cell(int(places[row + 1]), column)
            raise InputError(f"A group has one outcome and one value of each covariate, but they change at {cell}.")
        places = places[starts]
    kept = np.flatnonzero(first.weights)
    return Sequenced(table).taken(places[kept]).table, kept
