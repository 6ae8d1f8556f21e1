"""A contest among models with components.

Every candidate first gets a short search, which starts from the partitions that the others have found.
Those that come near the best then get the full one. So effort goes where it can change the choice.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.rows import Rows
from emkit.engine.loop import Iteration
from emkit.engine.search import SearchBudget
from emkit.errors import CannotFitError, FitError, InputError
from emkit.estimators.cross_validation import held_out_deviance
from emkit.estimators.observations import Observations
from emkit.inference import criteria

_SHORT_SEARCH = 0.35
_CONTENDING = 12.0  # On the scale of -2 log-likelihood.
_MOST_CONTENDERS = 8
_MOST_HINTS = 20
_STRAY_SHARE = 0.05
_LONG_RUN = 300  # Iterations.


@dataclass
class Candidate:
    changes: dict[str, Any]
    estimator: Any
    observed: Any
    figures: dict[str, float] = field(default_factory=dict)
    left_out: str = ""
    thorough: bool = False
    tried: set[tuple[int, float]] = field(default_factory=set)

    @property
    def fitted(self) -> Any:
        return self.estimator._fitted if self.estimator.__sklearn_is_fitted__() else None


def criterion_for(criterion: str, variational: bool) -> str:
    if criterion != "auto" and criterion not in (
        allowed := ("bound", "cv") if variational else ("bic", "aic", "icl", "cv")
    ):
        raise InputError(
            f"With {'a lower bound' if variational else 'a likelihood'}, "
            f"criterion must be one of {list(allowed)}, not {criterion!r}."
        )
    return criterion if criterion != "auto" else "bound" if variational else "bic"


def bound_figures(estimator: Any) -> dict[str, float]:
    return {"lower_bound": estimator.lower_bound_, "bound": -2 * estimator.lower_bound_}


def _partition(fitted: Any, k: int, dropped: int | None, rows: Rows) -> Array:
    joint = fitted.model.log_joint(fitted.params, rows)
    best = (joint if dropped is None else np.delete(joint, dropped, axis=1)).argmax(axis=1)
    return np.where(best < k, best, -1)


class Contest:
    def __init__(self, observed: Observations, criterion: str, n_folds: int, rng: np.random.Generator) -> None:
        self.observed = observed
        self.criterion = criterion
        self.n_folds = n_folds
        self.candidates: list[Candidate] = []
        self._fold_seed = int(rng.integers(2**63))

    def _ranked(self) -> list[Candidate]:
        return sorted(
            (c for c in self.candidates if c.figures and not c.left_out), key=lambda c: c.figures[self.criterion]
        )

    def enter(self, candidates: list[Candidate], progress: Callable[[int, int], object] | None) -> None:
        self.candidates += candidates
        for n_done, candidate in enumerate(candidates, 1):
            self._fit(candidate, _SHORT_SEARCH)
            if progress is not None:
                progress(n_done, len(candidates))

    def try_noise(self, progress: Callable[[int, int], object] | None) -> None:
        """If stray rows spoil the candidates, enter each again with a component for those."""
        if self._spoilt_by_stray() and _takes_noise(candidates := list(self.candidates)):
            for candidate in candidates:
                candidate.changes["noise"] = False
            self.enter(
                [Candidate(c.changes | {"noise": True}, c.estimator._with(noise=True), c.observed) for c in candidates],
                progress,
            )

    def _spoilt_by_stray(self) -> bool:
        """Whether even the smallest mixtures bend to one row, or collapse on a few, such as a repeated code."""
        fitted = [c for c in self.candidates if c.fitted]
        fewest = max(2, min((c.fitted.model.n_components for c in fitted), default=0))
        return any(
            c.fitted.stray or (c.left_out and c.estimator.weights_.min() < _STRAY_SHARE)
            for c in fitted
            if c.fitted.model.n_components <= fewest
        )

    def decide(self) -> None:
        """Search thoroughly for each contender, until the best is one that has been."""
        for candidate in reversed(self.candidates):  # The earliest have not yet seen the others' partitions.
            if candidate.fitted and self.observed.n_rows < 20_000:
                self._fit(candidate, 0.0)
        while ranked := self._ranked():
            limit = ranked[0].figures[self.criterion] + _CONTENDING
            waiting = [c for c in ranked[:_MOST_CONTENDERS] if c.figures[self.criterion] <= limit and not c.thorough]
            if not waiting:
                return
            self._fit(waiting[0], 1.0)
            waiting[0].thorough = True
        if not any(c.fitted for c in self.candidates):
            raise InputError(f"No candidate can be fitted. For the first: {self.candidates[0].left_out}")
        raise FitError(f"Every candidate is left out. For the first: {self.candidates[0].left_out}")

    def _hints(self, candidate: Candidate) -> list[Callable[[Rows], Array]]:
        """Partitions from the other fits with as many components or one more, unless the candidate has tried them."""
        k = candidate.estimator._k
        hints: list[Callable[[Rows], Array]] = []
        for peer in self._ranked():
            key = (id(peer), round(peer.fitted.record.history[-1], 1))
            n_spare = peer.fitted.model.n_components - k
            alike = all(
                peer.changes[name] is value for name, value in candidate.changes.items() if name != "n_components"
            )
            same_rows = (
                peer.observed is candidate.observed
                and getattr(peer.estimator, "family", None) is getattr(candidate.estimator, "family", None)
                and (len(peer.estimator._branching) > 1) == (len(candidate.estimator._branching) > 1)
            )
            if (
                peer is not candidate
                and same_rows
                and key not in candidate.tried
                and (n_spare == 0 or (n_spare == 1 and alike))
            ):
                candidate.tried.add(key)
                smallest = np.argsort(peer.fitted.record.analysis.state.stats.counts[: k + 1])[:4]
                hints += [partial(_partition, peer.fitted, k, dropped) for dropped in (smallest if n_spare else [None])]
        return hints[: _MOST_HINTS if self.observed.n_rows < 2000 else 3]

    def _hopeless(self, candidate: Candidate) -> Callable[[Iteration], bool] | None:
        """Most of the time would go to polishing fits that are far behind. On small data, only long runs are cut."""
        ranked = self._ranked()
        history = []
        if not ranked or self.criterion == "cv":
            return None
        rival = min(c.figures[self.criterion] for c in ranked)
        small = self.observed.n_rows < 5000
        per_parameter = 2 if self.criterion == "aic" else math.log(self.observed.n)
        specified = cache(partial(candidate.estimator._specify, candidate.observed))  # Most small fits never ask.

        def stop(iteration: Iteration) -> bool:
            history.append(iteration.log_likelihood)
            if small and len(history) % _LONG_RUN:
                return False
            fitted, rows = specified()
            if small and fitted.model.spurious(iteration.params, iteration.stats, rows):
                return True
            behind = per_parameter * fitted.model.space.size - 2 * history[-1] - rival - _CONTENDING
            return len(history) > 5 and behind > 0 and history[-1] - history[-6] < behind / 100

        return stop

    def _fit(self, candidate: Candidate, share: float) -> None:
        earlier = candidate.fitted
        estimator = candidate.estimator
        budget = SearchBudget(share=share, hints=self._hints(candidate), earlier=earlier and earlier.params)
        try:
            estimator._require_comparable(
                candidate.observed, next((c.fitted for c in self.candidates if c.fitted), None)
            )
            estimator._fit(candidate.observed, budget, self._hopeless(candidate) if share < 1 else None)
        except (CannotFitError, FitError) as problem:
            candidate.left_out = str(problem)
            return
        record = estimator._record
        if earlier is not None:
            record.n_passes += earlier.record.n_passes
            if abs(record.history[0] - earlier.record.history[-1]) < 1e-6:  # It only went on from there.
                record.history = np.r_[earlier.record.history[:-1], record.history]
        degenerate = record.finding is not None and record.finding.verdict == "degenerate"
        candidate.left_out = f"degenerate: {record.finding.reason}" if degenerate else ""
        if earlier is None or abs(earlier.record.history[-1] - record.history[-1]) > 1e-6 or not candidate.figures:
            candidate.figures = self._figures(estimator)
        if self.criterion == "cv" and not degenerate and "cv" not in candidate.figures:
            try:
                candidate.figures["cv"] = held_out_deviance(
                    estimator, candidate.observed, self.n_folds, self._fold_seed
                )
            except (CannotFitError, FitError) as problem:
                candidate.left_out = f"In a fold: {problem}"

    def _figures(self, estimator: Any) -> dict[str, float]:
        if estimator._record.variational:
            return bound_figures(estimator)
        log_likelihood, n = estimator._totals(None, None)
        entropy = estimator._entropy(None, None)
        size = estimator.n_parameters_
        bic = criteria.bic(log_likelihood, size, n)
        figures = {"log_likelihood": log_likelihood, "n_parameters": size, "bic": bic}
        return figures | {"aic": criteria.aic(log_likelihood, size), "icl": bic + 2 * entropy, "entropy": entropy}


def _takes_noise(candidates: list[Candidate]) -> bool:
    layouts = [(c.fitted.layout, c.fitted.model.family) for c in candidates if c.fitted]
    return all(
        not (layout.schema.limits or layout.design or layout.grouped) and family.family_of(j).continuous
        for layout, family in layouts
        for j in range(len(family.columns))
    )
