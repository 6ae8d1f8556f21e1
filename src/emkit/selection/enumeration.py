"""The fits of a selection in order of their number of classes. Unlike the choice, this needs each at its optimum."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

lazy import pandas as pd

from emkit import settings
from emkit.data.out_of_core import is_elsewhere
from emkit.engine import SearchBudget
from emkit.errors import CannotFitError, FitError, InferenceError, InputError
from emkit.progress import task
from emkit.selection.class_tests import class_figures, tests_of
from emkit.selection.model_selection import Candidate, ModelSelection

_CRITERIA = ("aic", "bic", "sabic", "caic", "icl")
_COLUMNS = ("log_likelihood", "n_parameters", *_CRITERIA, "relative_entropy", "smallest_class", "lmr_p", "blrt_p")


def _alike(candidate: Candidate, candidates: list[Candidate]) -> dict[int, Candidate]:
    """Those that differ from it in the number of components alone, by that number."""
    others = [name for name in candidate.changes if name != "n_components"]
    line = [own for own in candidates if all(own.changes[name] is candidate.changes[name] for name in others)]
    return {math.prod(settings.branching(own.estimator.n_components)): own for own in line}


def run_with_tests(comparison: ModelSelection, X: Any, given: dict[str, Any], n_resamples: int) -> None:
    if "labels" not in comparison.estimator.spec.takes or comparison.estimator.spec.objective != "likelihood":
        raise InputError("tests=True is for the likelihood of a model with classes, such as a Mixture or an HMM.")
    if is_elsewhere(X) or given["labels"] is not None:
        raise InputError("tests=True needs all the rows in memory, and no labels.")
    comparison.thorough = True
    comparison.run(X, given)
    rng = settings.generator(comparison.estimator.random_state)
    usable = comparison.ranked()
    with task("Testing the number of classes", len(usable)) as testing:
        for candidate in usable:
            smaller = _alike(candidate, usable).get(candidate.fitted.model.n_components - 1)
            candidate.figures |= tests_of(smaller.estimator if smaller else None, candidate.estimator, n_resamples, rng)
            testing.n_done += 1


class Enumeration:
    """Of the candidates like the first, it keeps the settings, figures and parameters, but not the fits."""

    def __init__(self, ranked: list[Candidate]) -> None:
        best = ranked[0]
        self.columns = [name for name in _COLUMNS if name in best.figures]
        self.observed = best.observed
        line = _alike(best, ranked) if "relative_entropy" in best.figures else {}
        self.line = {k: replace(line[k], estimator=line[k].estimator._with(), observed=None) for k in sorted(line)}
        self.params = {k: own.fitted.params for k, own in line.items() if own.fitted}

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves the data behind."""
        return vars(self) | {"observed": None}

    def table(self) -> Any:
        if not self.line:
            raise InputError("An enumeration is for the likelihood of a model with classes. Use table_.")
        rows = {k: self._row(self._finished(k)) for k in self.line}
        table = pd.DataFrame.from_dict(rows, "index").rename_axis("n_components")
        return table if table.left_out.any() else table.drop(columns="left_out")

    def _row(self, candidate: Candidate) -> Mapping[str, Any]:
        figures = {} if candidate.left_out else candidate.figures
        return {name: figures.get(name, math.nan) for name in self.columns} | {"left_out": candidate.left_out}

    def _finished(self, k: int) -> Candidate:
        candidate = self.line[k]
        if candidate.searched >= 1:
            return candidate
        if self.observed is None:
            raise InferenceError("This needs the data, which a pickled selection does not hold.")
        try:
            fit = candidate.estimator._with()._fit(self.observed, SearchBudget(earlier=self.params.get(k)))
        except (CannotFitError, FitError) as problem:
            candidate.left_out = str(problem)
        else:
            candidate.left_out = f"degenerate: {fit._result.finding.reason}" if fit._result.degenerate else ""
            candidate.figures = class_figures(fit)
        candidate.searched = 1.0
        return candidate
