"""The comparison of models that differ in their diffuse states.

Each diffuse state spends a value, so such likelihoods are densities of different numbers of values, and their order
would change with the data's units. They are compared on the other rows, given all the rows that any of them spends.

The first rows hardly determine a slow wave, and the next ones are then charged for it. So structural series count their
diffuse states as parameters instead, as a regression would.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows
from emkit.engine import Iteration
from emkit.errors import CannotFitError, InputError
from emkit.estimator import AnyFitted
from emkit.inference import criteria
from emkit.models.state_space.recursions.filtering import filtered
from emkit.models.state_space.recursions.passes import Series
from emkit.models.state_space.recursions.readout import Readout
from emkit.models.state_space.recursions.smoothing import profiled
from emkit.models.state_space.tracking import Tracker
from emkit.selection.model_selection import Candidate, ModelSelection

_SHARPEST = 10_000  # A typical change, over the deviation of a first state. More would cost digits.


class SeriesSelection(ModelSelection):
    def _observe(self, X: Any, given: Mapping[str, Any]) -> None:
        """Formulas may read different columns. If holidays are steps for one candidate, they are for all."""
        reader = max((candidate.estimator for candidate in self.candidates), key=lambda own: own._timing().seasonal)
        by_formula = {}
        for candidate in self.candidates:
            if (formula := repr(candidate.estimator.formula)) not in by_formula:
                by_formula[formula] = reader._with(formula=candidate.estimator.formula)._observe(X, given)
            candidate.observed = by_formula[formula]

    @cached_property
    def _differing(self) -> list[tuple[AnyFitted, Rows]]:
        """The candidates' models and rows, or none if all have as many diffuse states."""
        specified = []
        for candidate in self.candidates:
            with suppress(CannotFitError):
                specified.append(candidate.estimator._specify(candidate.observed))
        if len({len(fitted.model.first.diffuse) for fitted, _ in specified}) == 1:
            return []
        self.observed.require_held("A comparison of models with different diffuse states")
        if self.criterion == "cv":
            raise InputError("These candidates differ in their diffuse states. Compare them by 'bic' or 'aic'.")
        return specified

    @cached_property
    def _spent(self) -> Array:
        """Which rows any candidate spends."""
        spent = np.zeros(len(self.observed.rows), bool)
        for fitted, rows in self._differing:
            model = fitted.model
            system = model.system(model.initial(rows, np.random.default_rng(0)))
            spent |= filtered(system, model.first.diffuse, rows, Readout(system.loadings[:1])).spent
        return spent

    def _require_comparable(self, fitted: AnyFitted, other: AnyFitted) -> None:
        """The models themselves differ only in their diffuse states, for which `_figures` allows."""
        replace(fitted, model=other.model).require_comparable(other)

    def _hopeless(self, candidate: Candidate) -> Callable[[Iteration], bool] | None:
        return None

    def _figures(self, candidate: Candidate) -> dict[str, float]:
        figures = super()._figures(candidate)
        return figures | self._comparable(candidate) if self._differing else figures

    def _comparable(self, candidate: Candidate) -> dict[str, float]:
        fitted = candidate.fitted
        rows = fitted.result.attached().problem.data
        weights = candidate.observed.weight_unit * rows.weight_of_each * ~self._spent
        log_likelihood = float(weights @ Tracker(fitted, "fitted", rows).filtered(rows).log_densities)
        size = candidate.estimator._size_in_criteria(None, {})
        bic = criteria.bic(log_likelihood, size, float(weights @ rows.informative))
        return {"log_likelihood": log_likelihood, "bic": bic, "aic": criteria.aic(log_likelihood, size)}


class StructuralSelection(SeriesSelection):
    def _comparable(self, candidate: Candidate) -> dict[str, float]:
        """Each sequence begins at its best first state, which counts in the BIC by the values of that sequence."""
        fitted = candidate.fitted
        model = fitted.model
        rows = fitted.result.attached().problem.data
        series = Series.of(rows)
        n_values = np.add.reduceat(rows.informative, series.bounds[:-1], dtype=int).clip(1)
        system = model.system(fitted.params)
        # Without noise, a first value would be fitted exactly. So the level, which all have, keeps its own variance.
        others = model.first.diffuse[1:]
        covariance = system.first_covariance.copy()
        covariance[others, others] = (model.spreads[0] / min(n_values.max(), _SHARPEST)) ** 2
        peaks, n_states = profiled(system._replace(first_covariance=covariance), model.first.diffuse, series)
        weights = candidate.observed.weight_unit * series.weights
        log_likelihood = float(weights @ peaks)
        size = candidate.estimator._size_in_criteria(None, {})
        n_first = float(weights @ n_states)
        bic = criteria.bic(log_likelihood, size, float(weights @ n_values)) + weights @ (n_states * np.log(n_values))
        return {
            "log_likelihood": log_likelihood,
            "n_parameters": candidate.estimator.n_parameters_ + round(n_first),
            "bic": float(bic),
            "aic": criteria.aic(log_likelihood, size + n_first),
        }
