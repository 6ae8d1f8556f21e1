"""The first step: the fitted classes, and how their sampling error reaches whatever is computed from the posterior."""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows, as_table, columns_of
from emkit.data.cells.missing import missing_in
from emkit.data.out_of_core import is_elsewhere
from emkit.encoding import Observations
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.inference.observed_information import Stencil, rows_in_a_block, unit_scores
from emkit.inference.sampling import variance_of_total
from emkit.models.mixture.information import MixtureForms
from emkit.models.mixture.model import Mixture


class Measurement:
    """A unit is a row, or a group of rows that share a class. Arrays have the units along their last axis."""

    def __init__(self, estimator: Estimator, X: Any, given: dict[str, Any]) -> None:
        _require_classes(estimator)
        if is_elsewhere(X):
            raise InputError("three_step needs all the rows in memory, and these are streamed or on a device.")
        if any(own is not None for own in given.values()) or not _holds(estimator, X):
            estimator = _attached(estimator, X, given)
        fitted = estimator._fitted
        assert fitted.observed is not None
        self.result = estimator._result
        self.result.require_likelihood()
        self.result.diagnose().require_errors()
        self.observed: Observations = fitted.observed
        self.model: Mixture = fitted.model
        self.params = fitted.params
        self.label_names = fitted.encoding.label_names
        self.rows = fitted.rows(self.observed.table, self.observed.rows)
        self.units = self.model.units(self.rows)
        self.weights = self.rows.weight_of_each[self.units]
        self.posterior = self.model.posterior(self.params, self.rows)[self.units].T

    def places(self) -> Array:
        """Which of the user's rows each of the observed ones is."""
        order = self.observed.arrangement and self.observed.arrangement.order
        return np.arange(len(self.observed.rows)) if order is None else order

    def influence(self, sensitivity: Array) -> Array:
        """Each unit's part in a weighted total that depends on the posterior, both directly and through the fit.

        `sensitivity` is classes x quantities x units: the total's derivative in each log-posterior, without the weight.
        """
        direct = sensitivity.sum(axis=0)
        # The log-posterior's gradient is the complete-data score less its posterior mean.
        factors = (sensitivity - self.posterior[:, None] * direct) * self.weights
        likelihood = self.result.attached().likelihood
        if not likelihood.size:
            return direct
        slopes = np.zeros((likelihood.size, len(direct)))
        first = 0
        for block, weights in self.model.blocks(self.rows, rows_in_a_block(likelihood)):
            slopes += self._score_sums(block[:], factors[..., first : first + len(weights)])
            first += len(weights)
        root = self.result.attached().covariance_root("auto")
        per_score = slopes.T @ root @ root.T
        return direct + np.concatenate([per_score @ scores for scores, _ in unit_scores(likelihood, self.rows)], axis=1)

    def _score_sums(self, block: Rows, factors: Array) -> Array:
        if isinstance(forms := self.result.attached().likelihood.closed_forms, MixtureForms):
            return forms.score_sums(block, factors)
        units = self.model.units(block)
        scores = self._stencil.differentiate(lambda p: np.maximum(self.model.log_joint(p, block)[units].T, -1e300))
        return np.tensordot(scores, factors, ([1, 2], [0, 2]))

    @cached_property
    def _stencil(self) -> Stencil:
        return Stencil(self.result.attached().likelihood)

    def covariance_root(self, influence: Array) -> Array:
        """Of the weighted sum of the units' influence, under the way in which they were sampled."""
        variance = variance_of_total(influence, self.weights, self.rows.frequencies, self.observed.sampling)
        values, axes = np.linalg.eigh(variance)
        return axes * np.sqrt(np.maximum(values, 0))


def _require_classes(estimator: Any) -> None:
    if not (isinstance(estimator, Estimator) and isinstance(estimator._fitted.model, Mixture)):
        raise InputError(
            f"three_step needs a fitted mixture, such as a selection's best_estimator_, not {type(estimator).__name__}."
        )
    model = estimator._fitted.model
    if model.n_components < 2:
        raise InputError("three_step compares classes, and this model has only one.")
    if model.gate is not None:
        raise InputError("This model's classes already depend on covariates. For three_step, fit it without a gate.")
    if model.noisy:
        raise InputError("Noise is no class that an outcome could describe. For three_step, fit with noise=False.")


def _holds(estimator: Estimator, X: Any) -> bool:
    """Whether the model has its data, and X has the same rows in the same order as far as its columns can tell."""
    observed = estimator._fitted.observed
    if observed is None or observed.arrangement is None or observed.out_of_core:
        return False
    names = columns_of(X)
    order = observed.arrangement.order
    common = [name for name in observed.table.names or () if name in names]
    table = as_table(X, common or names[:1], dates_allowed=True)
    if len(table.values) != (n := observed.arrangement.n_given):
        raise InputError(
            f"X must have the {n:,} rows of the fit, but has {len(table.values):,}. "
            "To leave some out, make their outcome or covariate missing."
        )
    if not common:
        return True
    table = missing_in(estimator._fitted.settings).applied(table)
    held = observed.table.of_columns(common).values
    return bool(((held == (table.values if order is None else table.values[order])) | np.isnan(held)).all())


def _attached(estimator: Estimator, X: Any, given: dict[str, Any]) -> Estimator:
    """The caller's model stays as it is."""
    twin = estimator._with()
    twin._state = copy.copy(estimator._state)
    group = estimator._fitted.encoding.group
    groups = group if given["groups"] is None and group in columns_of(X) else given["groups"]
    return twin.attach(X, given["sample_weight"], groups=groups)
