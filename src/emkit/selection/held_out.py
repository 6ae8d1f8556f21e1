"""Comparing fits that are dear, or of unlike kinds, on rows that they have not seen."""

from collections.abc import Mapping, Sequence
from typing import Any

from emkit import settings
from emkit.engine import SearchBudget
from emkit.errors import CannotFitError, FitError, InputError
from emkit.estimator import Estimator
from emkit.fitting import require_declared
from emkit.selection.folds import held_out_deviance
from emkit.selection.model_selection import Candidate, ModelSelection, criterion_for


class HeldOutSelection(ModelSelection):
    """The candidates learn nothing from one another, so each is fitted once. The table says what each `cv` is of."""

    def _criterion(self) -> str:
        """A network's bound on its own rows flatters it."""
        return "cv" if self.by_default else criterion_for(self.criterion, variational=True)

    def _compare(self, X: Any, given: dict[str, Any]) -> None:
        self.criterion = self._criterion()
        self._fold_seed = int(settings.generator(self.estimator.random_state).integers(2**63))
        for candidate in self.candidates:
            self.observed = candidate.observed = candidate.estimator._observe(X, given)
            self.observed.require_held("Cross-validation")
            require_declared(self.observed.weight_type)
        self.cv = settings.whole("cv", self.cv, 2, round(self.observed.rows.n))
        for n_done, candidate in enumerate(self.candidates, 1):
            try:
                self._fit_once(candidate)
            except (CannotFitError, FitError) as problem:
                candidate.left_out = f"In a fold: {problem}" if candidate.fitted else str(problem)
            self.progress(n_done, len(self.candidates))
        if not self.ranked():
            self._decide()  # It says why.

    def _fit_once(self, candidate: Candidate) -> None:
        estimator = candidate.estimator._fit(candidate.observed, SearchBudget())
        candidate.fitted.require_comparable(next(c.fitted for c in self.candidates if c.fitted))
        candidate.figures = self._figures(candidate)
        if candidate.fitted.result.degenerate:
            candidate.left_out = f"degenerate: {candidate.fitted.result.finding.reason}"
        elif self.criterion == "cv":
            deviance = held_out_deviance(estimator, candidate.observed, self.cv, self._fold_seed)
            candidate.figures |= {"cv": deviance, "cv_of": estimator.spec.scores}


class AcrossModels(HeldOutSelection):
    def _criterion(self) -> str:
        if self.criterion not in ("auto", "cv"):
            raise InputError(f"A list of estimators is ranked by criterion='cv', not by {self.criterion!r}.")
        return "cv"

    def _figures(self, candidate: Candidate) -> dict[str, float]:
        return {}


def of_several(estimators: Sequence[Estimator], settings: Sequence[Mapping[str, Any]]) -> list[Candidate]:
    """Each estimator under those of the settings that it has. A candidate is known by how it prints."""
    if unknown := set(settings[0]).difference(*(own.get_params() for own in estimators)):
        raise InputError(f"None of the estimators has the setting {min(unknown)!r}.")
    candidates = []
    for estimator in estimators:
        if estimator.spec.unit != "row":
            raise InputError(f"A list is for models of independent rows, and {estimator.spec.name} is not one.")
        known = estimator.get_params()
        seen = set()
        for changes in settings:
            own = {name: value for name, value in changes.items() if name in known}
            if (key := tuple(map(id, own.values()))) not in seen:
                seen.add(key)
                varied = estimator._with(**own)
                candidates.append(Candidate({"model": " ".join(repr(varied).split())}, varied))
    return candidates
