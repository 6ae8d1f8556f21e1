"""Choosing among models with components: each search starts from the partitions that the others have found."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Array
from emkit.data import Rows
from emkit.models.components import few_rows
from emkit.models.components.estimation import FittedComponents
from emkit.models.mixture.assembly import why_no_noise
from emkit.models.mixture.findings.strays import find_stray
from emkit.selection.model_selection import Candidate, ModelSelection

_MOST_HINTS = 20
STRAY_SHARE = 0.05
_HANDFUL = 5  # Rows.
# Each lies between EII, VVI, EEE and VVV, whose steps are quicker and whose partitions it can start from.
_BETWEEN = ("VII", "EEI", "VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV")
_MANY_CANDIDATES = 40
_MANY_CELLS = 50_000


def _branching(candidate: Candidate) -> tuple[int, ...]:
    return settings.branching(candidate.estimator.n_components)


def _counts(fitted: FittedComponents) -> Array:
    """The rows in each component, and last in any noise."""
    assert fitted.result is not None
    return fitted.result.attached().state.stats.counts


def _partition(fitted: FittedComponents, k: int, dropped: int | None, rows: Rows) -> Array:
    joint = fitted.model.log_joint(fitted.params, rows)
    best = (joint if dropped is None else np.delete(joint, dropped, axis=1)).argmax(axis=1)
    return np.where(best < k, best, -1)


class ComponentSelection(ModelSelection):
    most_noise = 1.0
    """The share of the rows that noise may take, if it was not asked for."""
    _added_noise = False

    @cached_property
    def _tried(self) -> set[tuple[int, int, float]]:
        """Each candidate, with the fits whose partitions it has been given."""
        return set()

    @cached_property
    def _singles(self) -> dict[int, tuple[Candidate, float, float]]:
        """Each fit of one component, with its corrected BIC, and its BIC if factors stood for its correlations."""
        return {}

    def _criterion(self) -> str:
        plain = super()._criterion()
        return "auto" if (self.criterion, plain) == ("auto", "bic") else plain

    def _is_large(self) -> bool:
        sized = all(isinstance(c.changes.get("n_components"), int | np.integer) for c in self.candidates)
        return sized and (len(self.candidates) > _MANY_CANDIDATES or self.observed.n_cells > _MANY_CELLS)

    def _is_scout(self, candidate: Candidate) -> bool:
        return candidate.changes.get("covariance_type") not in _BETWEEN

    def _figures(self, candidate: Candidate) -> dict[str, float]:
        figures = super()._figures(candidate)
        if self.criterion != "auto":
            return figures
        fitted = candidate.fitted
        family = fitted.model.family
        n = candidate.estimator._totals(None, {})[1]
        figures["auto"] = figures["bic"] + few_rows.correction(family, _counts(fitted)[: family.n_components], n)
        if family.n_components == 1:
            saving = few_rows.saving_by_factors(family, fitted.params, n)
            self._singles[id(candidate)] = candidate, figures["auto"], figures["bic"] - saving if saving else math.inf
        return figures

    def _reviewed(self, candidate: Candidate) -> None:
        if self._added_noise and candidate.changes["noise"] and not candidate.left_out:
            counts = _counts(candidate.fitted)
            if counts[-1] > max(self.most_noise * counts.sum(), 2.5):
                candidate.left_out = f"Noise is for a few stray rows, and would take {counts[-1] / counts.sum():.0%}."
        singles = [single for single in self._singles.values() if not single[0].left_out]
        if singles and id(candidate) in self._singles:  # All get the same credit, and so keep their order.
            _, corrected, by_factors = zip(*singles, strict=True)
            for single, own, _ in singles:
                single.figures["auto"] = own - max(min(corrected) - min(by_factors), 0.0)

    def _observe(self, X: Any, given: Mapping[str, Any]) -> None:
        varied = self.candidates[0].changes.keys()
        regression = "y" in self.estimator.spec.takes or self.estimator.get_params().get("formula")
        if varied & {"formula", "gate"} or ("family" in varied and regression):  # Each has its own columns.
            for candidate in self.candidates:
                candidate.observed = candidate.estimator._observe(X, given)
            return
        largest = max(self.candidates, key=lambda candidate: math.prod(_branching(candidate)))
        reader = self.estimator._with(n_components=largest.estimator.n_components)
        common = (reader._with(family="auto") if "family" in varied else reader)._observe(X, given)
        for candidate in self.candidates:
            candidate.observed = common

    def _hints(self, candidate: Candidate) -> list[Callable[[Rows], Array]]:
        """Partitions from the other fits with as many components or one more, unless the candidate has tried them."""
        k = math.prod(_branching(candidate))
        others = {name: value for name, value in candidate.changes.items() if name != "n_components"}
        hints: list[Callable[[Rows], Array]] = []
        for peer in self.ranked():
            n_spare = peer.fitted.model.n_components - k
            near = n_spare == 0 or (n_spare == 1 and all(peer.changes[name] is own for name, own in others.items()))
            key = id(candidate), id(peer), round(peer.fitted.result.history[-1], 1)
            if near and peer is not candidate and key not in self._tried and _of_one_sort(peer, candidate):
                self._tried.add(key)
                smallest = np.argsort(_counts(peer.fitted)[: k + 1])[:4]
                hints += [partial(_partition, peer.fitted, k, dropped) for dropped in (smallest if n_spare else [None])]
        return hints[: 2 if self.sweeps else _MOST_HINTS if self.observed.n_rows < 2000 else 3]

    def _further_candidates(self) -> list[Candidate]:
        """If stray rows spoil the candidates, each is entered again with a component for those."""
        if "noise" in self.candidates[0].changes or self.estimator.get_params().get("noise", True):
            return []
        fitted = [c for c in self.candidates if c.fitted]
        if any(why_no_noise(c.fitted.encoding, c.fitted.model.family) for c in fitted):
            return []
        fewest = max(2, min((c.fitted.model.n_components for c in fitted), default=0))
        spoilt = any(_is_spoilt(c) for c in fitted if c.fitted.model.n_components <= fewest)
        spoilt = spoilt or any(_has_strays(c) for c in fitted if c.searched and c.left_out)
        ranked = self.ranked() if self.criterion == "auto" else []
        leaders = [ranked[0], min(ranked, key=lambda c: c.fair("bic"))] if ranked else []
        if not (spoilt or any(map(_spends_on_strays, leaders))):
            return []
        self._added_noise = True
        for candidate in self.candidates:
            candidate.changes["noise"] = False
        return [candidate.varied(noise=True) for candidate in self.candidates]


def _of_one_sort(first: Candidate, second: Candidate) -> bool:
    same_rows = first.observed is second.observed and first.estimator.family is second.estimator.family
    return same_rows and (len(_branching(first)) > 1) == (len(_branching(second)) > 1)


def _is_spoilt(candidate: Candidate) -> bool:
    """Whether it bends to one row, or collapses on a few, such as a repeated code."""
    return bool(candidate.left_out and candidate.estimator.weights_.min() < STRAY_SHARE) or _has_strays(candidate)


def _has_strays(candidate: Candidate) -> bool:
    result = candidate.fitted.result
    if result.finding is None or result.finding.verdict not in ("degenerate", "boundary"):
        return False
    return find_stray(candidate.fitted.model, result.attached().problem, result.attached().state) is not None


def _spends_on_strays(candidate: Candidate) -> bool:
    counts = _counts(candidate.fitted)
    return bool(counts.min() < min(_HANDFUL + 0.5, STRAY_SHARE * counts.sum()))
