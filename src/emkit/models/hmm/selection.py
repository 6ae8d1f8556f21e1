"""Choosing among hidden Markov models, whose likelihoods must all be of the same cells."""

from collections.abc import Mapping
from typing import Any

from emkit.data import columns_of
from emkit.data.containers import without_columns
from emkit.encoding.sequences import is_list_of_sequences
from emkit.models.components.selection import ComponentSelection
from emkit.models.hmm import layout
from emkit.selection.model_selection import Candidate


class ChainSelection(ComponentSelection):
    def _observe(self, X: Any, given: Mapping[str, Any]) -> None:
        varied = self.candidates[0].changes.keys()
        if "ar_order" in varied and "hold_back" not in varied:
            self._hold_back_alike()
        if varied & {"transition_formula", "continuous_time", "ar_order"}:
            self._observe_apart(X, given)
        else:
            super()._observe(X, given)

    def _hold_back_alike(self) -> None:
        """Every order is conditioned on the rows that the highest is."""
        known = [candidate.estimator.get_params() for candidate in self.candidates]
        if any(list(map(layout.is_autoregressive, known))) and known[0]["hold_back"] is None:
            highest = int(max(own["ar_order"] for own in known))
            for candidate in self.candidates:
                candidate.estimator = candidate.estimator._with(hold_back=highest)

    def _observe_apart(self, X: Any, given: Mapping[str, Any]) -> None:
        """A column that is a covariate in one candidate is no measurement in another."""
        are_several = is_list_of_sequences(X)
        names = columns_of(X[0] if are_several else X)

        def inputs(candidate: Candidate) -> set[str]:
            formulas = candidate.estimator._formulas(names)
            return set(formulas.inputs if formulas else ())

        marks = {own for own in given.values() if isinstance(own, str)}
        covariates = set[str]().union(*map(inputs, self.candidates)).intersection(names) - marks
        for candidate in self.candidates:
            spare = covariates - inputs(candidate)
            parts = [without_columns(part, spare) if spare else part for part in (X if are_several else [X])]
            candidate.observed = candidate.estimator._observe(parts if are_several else parts[0], given)
