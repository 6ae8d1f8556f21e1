"""The comparison of models that differ in their diffuse states.

Each diffuse state spends a value, so such likelihoods are densities of different numbers of values, and their order
would change with the data's units. They are compared on the other rows, given all the rows that any of them spends.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.engine import Iteration
from emkit.errors import CannotFitError, InputError
from emkit.estimator import AnyFitted
from emkit.inference import criteria
from emkit.models.state_space.recursions.filtering import filtered
from emkit.models.state_space.recursions.readout import Readout
from emkit.models.state_space.tracking import Tracker
from emkit.selection.model_selection import Candidate, ModelSelection


class SeriesSelection(ModelSelection):
    def _observe(self, X: Any, given: Mapping[str, Any]) -> None:
        """Formulas may read different columns."""
        by_formula = {}
        for candidate in self.candidates:
            if (formula := repr(candidate.estimator.formula)) not in by_formula:
                by_formula[formula] = candidate.estimator._observe(X, given)
            candidate.observed = by_formula[formula]

    @cached_property
    def _spent(self) -> Array | None:
        """Which rows any candidate spends, or None if all have as many diffuse states."""
        specified = []
        for candidate in self.candidates:
            with suppress(CannotFitError):
                specified.append(candidate.estimator._specify(candidate.observed))
        if len({len(fitted.model.first.diffuse) for fitted, _ in specified}) == 1:
            return None
        self.observed.require_held("A comparison of models with different diffuse states")
        if self.criterion == "cv":
            raise InputError("These candidates differ in their diffuse states. Compare them by 'bic' or 'aic'.")
        spent = np.zeros(len(self.observed.rows), bool)
        for fitted, rows in specified:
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
        if self._spent is None:
            return figures
        fitted = candidate.fitted
        rows = fitted.result.attached().problem.data
        weights = candidate.observed.weight_unit * rows.weight_of_each * ~self._spent
        log_likelihood = float(weights @ Tracker(fitted, "fitted", rows).filtered(rows).log_densities)
        size = candidate.estimator._size_in_criteria(None, {})
        bic = criteria.bic(log_likelihood, size, float(weights @ rows.informative))
        return figures | {"log_likelihood": log_likelihood, "bic": bic, "aic": criteria.aic(log_likelihood, size)}
