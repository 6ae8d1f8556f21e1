"""The comparison of candidates, for any kind of model.

Every candidate first gets a short search. Those that come near the best then get the full one. So effort goes where it
can change the choice. By default, a large selection does not fit the candidates that promise nothing.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from emkit import settings
from emkit.arrays import Array
from emkit.engine import Iteration, SearchBudget
from emkit.engine.search.race import Slack
from emkit.errors import CannotFitError, FitError, InputError
from emkit.estimator import AnyFitted, Estimator
from emkit.fitting import Classifying, require_declared
from emkit.inference import criteria
from emkit.progress import task
from emkit.selection.class_tests import class_figures
from emkit.selection.folds import held_out_deviance
from emkit.selection.sweep import Sweep

Progress = Callable[[int, int], object]

CRITERIA = ("auto", "bic", "aic", "icl", "cv", "bound")
_SHORT_SEARCH = 0.35
_CONTENDING = 12.0  # On the scale of -2 log-likelihood.
_MOST_CONTENDERS = 8
_LONG_RUN = 300  # Iterations.

# In a sweep:
_SCOUTING = 0.05  # Of the usual search, for every few candidates of a size. The others start from their partitions.
_SCOUT_EVERY = 4
_SECOND_LOOK = 0.15
_FINALS = (0.5, 0.25, 0.25)  # Of the usual search, by rank. The finalists have had the others' partitions already.
NOT_FITTED = "not fitted: those like it were far behind"


@dataclass
class Candidate:
    changes: dict[str, Any]
    estimator: Any
    observed: Any = None
    figures: dict[str, Any] = field(default_factory=dict)
    left_out: str = ""
    searched: float = 0.0
    """The share of the usual search that it has had as a contender."""
    from_ties: float = 0.0
    """The log-likelihood that it owes to spikes on rounded values. That counts in no comparison."""

    @property
    def fitted(self) -> Any:
        return self.estimator._state

    def fair(self, criterion: str) -> float:
        """Its figure, without what it owes to ties."""
        return self.figures[criterion] + 2 * self.from_ties

    def varied(self, **changes: Any) -> Candidate:
        return Candidate(self.changes | changes, self.estimator._with(**changes), self.observed)


def criterion_for(criterion: str, variational: bool) -> str:
    allowed = ["bound", "cv"] if variational else ["bic", "aic", "icl", "cv"]
    if criterion not in ("auto", *allowed):
        objective = "a lower bound" if variational else "a likelihood"
        raise InputError(f"With {objective}, criterion must be one of {allowed}, not {criterion!r}.")
    return allowed[0] if criterion == "auto" else criterion


class ModelSelection:
    def __init__(
        self, estimator: Estimator, candidates: list[Candidate], criterion: str, cv: int, progress: Progress | None
    ) -> None:
        self.estimator = estimator
        self.candidates = candidates
        self.criterion = settings.choice("criterion", criterion, CRITERIA)
        self.by_default = criterion == "auto"
        self.cv = cv
        self._listener = progress
        self.sweeps = False
        self.thorough = False
        """Whether every candidate gets the full search, and not only those that may win."""

    def run(self, X: Any, given: dict[str, Any]) -> None:
        """Fit the candidates, and give each its figures or the reason for leaving it out."""
        with task("Comparing models", len(self.candidates)) as self._task:
            self._compare(X, given)

    def progress(self, n_done: int, total: int) -> None:
        self._task.reach(n_done, total)
        if self._listener is not None:
            self._listener(n_done, total)

    def _compare(self, X: Any, given: dict[str, Any]) -> None:
        self.criterion = self._criterion()
        self._observe(X, given)
        self.observed = observed = self.candidates[0].observed
        require_declared(observed.weight_type)
        if self.criterion == "cv":
            observed.require_held("Cross-validation")
            self.estimator.spec.accepted({"sample_weight": 1})  # A fold is a set of weights.
        self.cv = settings.whole("cv", self.cv, 2, round(observed.rows.n) if self.criterion == "cv" else math.inf)
        self._fold_seed = int(settings.generator(self.estimator.random_state).integers(2**63))
        self.sweeps = self.by_default and not self.thorough and self._is_large()
        entering = self.candidates
        self.candidates = []
        while entering:
            self.candidates += entering
            self._sweep() if self.sweeps else self._enter(entering)
            entering = self._further_candidates() or self._decide()
        for candidate in [c for c in self.candidates if self.thorough and c.searched < 1]:
            candidate.searched = 1.0
            self._fit(candidate, 1.0, to_the_end=True)
        best, *others = self.ranked()
        for other in others:
            if other.figures[self.criterion] < best.figures[self.criterion]:
                other.left_out = f"It is ahead only by spikes on tied values, which earn it {other.from_ties:.0f}."

    def ranked(self) -> list[Candidate]:
        """Those that can be used, best first."""
        return sorted((c for c in self.candidates if self._score(c) < math.inf), key=self._score)

    @property
    def best(self) -> Candidate:
        return self.ranked()[0]

    # What a kind of model may do in its own way.

    def _criterion(self) -> str:
        return criterion_for(self.criterion, variational=self.estimator.spec.objective == "bound")

    def _is_large(self) -> bool:
        """Whether it pays to leave out candidates. If so, they all have a whole number as `n_components`."""
        return False

    def _is_scout(self, candidate: Candidate) -> bool:
        """In a sweep, whether its like are tried at every size that promises, or only near the best."""
        return True

    def _observe(self, X: Any, given: Mapping[str, Any]) -> None:
        """Give each candidate its data."""
        common = self.estimator._observe(X, given)
        for candidate in self.candidates:
            candidate.observed = common

    def _hints(self, candidate: Candidate) -> Sequence[Callable[[Any], Array]]:
        """What the other fits suggest as starts."""
        return ()

    def _further_candidates(self) -> list[Candidate]:
        """Those that the rounds so far show to be needed."""
        return []

    def _require_comparable(self, fitted: AnyFitted, other: AnyFitted) -> None:
        fitted.require_comparable(other)

    def _reviewed(self, candidate: Candidate) -> None:
        """Take any further step that a new fit calls for."""

    def _score(self, candidate: Candidate) -> float:
        if candidate.left_out or not candidate.figures:
            return math.inf
        return candidate.fair(self.criterion)

    def _enter(self, candidates: list[Candidate]) -> None:
        for n_done, candidate in enumerate(candidates, 1):
            self._fit(candidate, _SHORT_SEARCH)
            self.progress(n_done, len(candidates))

    def _sweep(self) -> None:
        lines: dict[tuple[int, ...], dict[int, Candidate]] = {}
        for candidate in self.candidates:
            others = tuple(id(value) for name, value in candidate.changes.items() if name != "n_components")
            lines.setdefault(others, {})[candidate.changes["n_components"]] = candidate
            if not candidate.fitted:
                candidate.left_out = candidate.left_out or NOT_FITTED
        total = len(self.candidates)
        entries = Sweep(list(lines.values()), self._score, _CONTENDING, self._is_scout).entries()
        for n_done, (candidate, n_before) in enumerate(entries, 1):
            if n_before is None:
                self._fit(candidate, _SECOND_LOOK)
            elif candidate.left_out == NOT_FITTED:
                self._fit(candidate, 0.0 if n_before % _SCOUT_EVERY else _SCOUTING)
            self.progress(min(n_done, total - 1), total)
        self.progress(total, total)

    def _decide(self) -> list[Candidate]:
        """Search thoroughly for each contender, until the best is one that has been, or further ones are called for."""
        self._task.description = "Searching among the best"
        self._task.total = None
        shares = _FINALS if self.sweeps else (1.0,) * _MOST_CONTENDERS
        again = self.ranked()[: 2 * len(shares)] if self.sweeps else self.candidates
        for candidate in reversed(again):  # The earliest have not yet had the others' hints.
            if candidate.fitted and self.observed.n_rows < 20_000:
                self._fit(candidate, 0.0)
        while ranked := self.ranked():
            near = [c for c in ranked if self._score(c) <= self._score(ranked[0]) + _CONTENDING]
            waiting = [(c, share) for c, share in zip(near, shares, strict=False) if c.searched < share]
            if not waiting:
                return []
            candidate, share = waiting[0]
            candidate.searched = share
            self._fit(candidate, share, to_the_end=True)
            if candidate.left_out and (further := self._further_candidates()):
                return further
        if not any(c.fitted for c in self.candidates):
            raise InputError(f"No candidate can be fitted. For the first: {self.candidates[0].left_out}")
        raise FitError(f"Every candidate is left out. For the first: {self.candidates[0].left_out}")

    def _shortfall(self, best: Candidate) -> Callable[[int, float], float]:
        """From a fit's number of parameters and its log-likelihood to how far it is from contending."""
        rival = self._score(best) + _CONTENDING
        n = best.fitted.result.n_of_bic / self.observed.weight_unit
        per_parameter = 2 if self.criterion == "aic" else math.log(n)
        return lambda n_parameters, log_likelihood: per_parameter * n_parameters - 2 * log_likelihood - rival

    def _settled(self) -> float:
        """A gain that cannot change the course of a sweep."""
        return 0.1 + 2e-5 * self.observed.n

    def _slack(self) -> Slack | None:
        """In a sweep, the further a fit is behind, the more roughly it may be known."""
        if not (self.sweeps and (ranked := self.ranked())):
            return None
        shortfall = self._shortfall(ranked[0])
        settled = self._settled() / 3
        return lambda problem, objective: max(settled, shortfall(problem.space.size, objective) / 200)

    def _hopeless(self, candidate: Candidate) -> Callable[[Iteration], bool] | None:
        """Most of the time would go to polishing fits that are far behind. On small data, only long runs are cut."""
        if not (ranked := self.ranked()) or self.criterion == "cv":
            return None
        history = []
        small = self.observed.n_rows < 5000
        settled = self._settled() if self.sweeps else 0.0
        shortfall = self._shortfall(ranked[0])
        specified = cache(partial(candidate.estimator._specify, candidate.observed))  # Most small fits never ask.

        def stop(iteration: Iteration) -> bool:
            history.append(iteration.log_likelihood)
            if len(history) > 3 and abs(history[-1] - history[-4]) < settled:
                return True
            if small and len(history) % (_LONG_RUN // 10 if self.sweeps else _LONG_RUN):
                return False
            fitted, rows = specified()
            if small and fitted.model.spurious(iteration.params, iteration.stats, rows):
                return True
            behind = shortfall(fitted.space.size, history[-1])
            return len(history) > 5 and behind > 0 and history[-1] - history[-6] < behind / 100

        return stop

    def _fit(self, candidate: Candidate, share: float, to_the_end: bool = False) -> None:
        earlier = candidate.fitted
        estimator = candidate.estimator
        hints = self._hints(candidate)
        share = share or (0.0 if hints or earlier else _SCOUTING)
        slack = None if to_the_end else self._slack()
        budget = SearchBudget(share=share, hints=hints, earlier=earlier and earlier.params, slack=slack)
        try:
            estimator._fit(candidate.observed, budget, None if to_the_end else self._hopeless(candidate))
        except (CannotFitError, FitError) as problem:
            candidate.left_out = str(problem)
            return
        self._require_comparable(candidate.fitted, next(c.fitted for c in self.candidates if c.fitted))
        result = candidate.fitted.result
        if earlier is not None:
            before = earlier.result.history
            went_on = abs(result.history[0] - before[-1]) < 1e-6
            history = np.r_[before[:-1], result.history] if went_on else result.history
            result = replace(result, history=history, n_passes=result.n_passes + earlier.result.n_passes)
            estimator._state = replace(candidate.fitted, result=result)
        if result.has_data:
            state = result.attached().state
            gain = candidate.fitted.model.gain_from_ties(state.params, state.stats)
            candidate.from_ties = candidate.observed.weight_unit * gain
        candidate.left_out = f"degenerate: {result.finding.reason}" if result.degenerate else ""
        if earlier is None or abs(earlier.result.history[-1] - result.history[-1]) > 1e-6 or not candidate.figures:
            candidate.figures = self._figures(candidate)
        self._reviewed(candidate)
        if self.criterion == "cv" and not result.degenerate and "cv" not in candidate.figures:
            try:
                candidate.figures["cv"] = held_out_deviance(estimator, candidate.observed, self.cv, self._fold_seed)
            except (CannotFitError, FitError) as problem:
                candidate.left_out = f"In a fold: {problem}"

    def _figures(self, candidate: Candidate) -> dict[str, float]:
        estimator = candidate.estimator
        model = candidate.fitted.model
        if model.variational:
            bound = float(estimator.history_[-1])
            return {"lower_bound": bound, "bound": -2 * bound}
        if isinstance(model, Classifying):
            return class_figures(estimator)
        log_likelihood, n = estimator._totals(None, {})
        size = estimator._size_in_criteria(None, {})
        bic = criteria.bic(log_likelihood, size, n)
        figures = {"log_likelihood": log_likelihood, "n_parameters": estimator.n_parameters_, "bic": bic}
        figures["aic"] = criteria.aic(log_likelihood, size)
        if self.criterion == "icl":
            raise InputError(f"ICL is for models with classes, and {estimator.spec.name} has none.")
        return figures
