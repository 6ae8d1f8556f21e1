"""Choosing among the settings of an estimator.

Every candidate first gets a short search, which starts from the partitions that the others have found.
Those that come near the best then get the full one. So effort goes where it can change the choice.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from emkit.arrays import Array
from emkit.data.rows import Rows
from emkit.engine.loop import Iteration
from emkit.engine.search import Effort
from emkit.errors import CannotFitError, FitError, InputError
from emkit.estimators import settings
from emkit.estimators.component_base import ComponentEstimator
from emkit.estimators.cross_validation import held_out_deviance
from emkit.estimators.observations import Observations
from emkit.estimators.record import require_declared
from emkit.estimators.sequences import given_structure
from emkit.inference import criteria
from emkit.presentation.text import aligned

CRITERIA = ("bic", "aic", "icl", "cv")
MOST_CANDIDATES = 5000
_SHORT_SEARCH = 0.35
_CONTENDING = 12.0  # On the scale of -2 log-likelihood.
_MOST_CONTENDERS, _MOST_HINTS = 8, 20
_STRAY_SHARE = 0.05


@dataclass
class _Candidate:
    changes: dict[str, Any]
    estimator: Any
    observed: Observations
    figures: dict[str, float] = field(default_factory=dict)
    left_out: str = ""
    thorough: bool = False
    tried: set[tuple[int, float]] = field(default_factory=set)

    @property
    def fitted(self) -> Any:
        return self.estimator._fitted if self.estimator.__sklearn_is_fitted__() else None


class Selection:
    """The result of `emkit.select`."""

    def __init__(self, candidates: list[_Candidate], criterion: str) -> None:
        ranked = sorted(candidates, key=lambda c: (bool(c.left_out), c.figures.get(criterion, math.inf)))
        self.criterion = criterion
        self.best_estimator_: Any = ranked[0].estimator
        self.best_params_: dict[str, Any] = ranked[0].changes
        self.best_score_: float = ranked[0].figures[criterion]
        self.rows_ = [
            {**c.changes, **{name: c.figures.get(name, math.nan) for name in ranked[0].figures}, "left_out": c.left_out}
            for c in ranked
        ]
        """The table, as a dict for each candidate."""

    @cached_property
    def table_(self) -> Any:
        """A pandas frame with a row for each candidate, best first. For every criterion, smaller is better."""
        import pandas as pd

        return pd.DataFrame(self.rows_)

    def __repr__(self) -> str:
        return self.to_text(10)

    def to_text(self, most: int) -> str:
        kept = [row for row in self.rows_ if not row["left_out"]]
        names = [*self.best_params_, "log_likelihood", "n_parameters", self.criterion, "entropy"]
        cells = [[f"{row[n]:.2f}" if isinstance(row[n], float) else str(row[n]) for n in names] for row in kept[:most]]
        n_out = len(self.rows_) - len(kept)
        head = f"The best of {len(self.rows_)} candidates by {self.criterion.upper()}" + f" ({n_out} left out)" * (
            n_out > 0
        )
        return "\n".join([f"{head}:", *aligned([names, *cells], ())])


def select(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    criterion: str = "bic",
    sample_weight: Any = None,
    labels: Any = None,
    lengths: Any = None,
    groups: Any = None,
    cv: int = 5,
    progress: Callable[[int, int], object] | None = None,
    **grid: Any,
) -> Selection:
    """Fit every combination of the settings in `grid`, such as `n_components=range(1, 10)`, and rank the fits.

    `criterion` is "bic", "aic", "icl", or "cv" for minus twice the log-likelihood of held-out rows in `cv` folds.
    A candidate that cannot be fitted, or is degenerate, is left out, and the table says why.
    `y`, `lengths` and `groups` are as in the estimator's `fit`.
    `progress` is called with the number of candidates done and their total.
    """
    if not isinstance(estimator, ComponentEstimator):
        raise InputError(
            f"select ranks emkit's models by their likelihood, and {type(estimator).__name__} has none to offer."
        )
    settings.choice("criterion", criterion, CRITERIA)
    estimators = [(changes, estimator._with(**changes)) for changes in _combinations(grid)]
    largest = max((own for _, own in estimators), key=lambda own: own._k)
    reader = estimator._with(n_components=largest.n_components)
    structure = given_structure(reader, y, lengths, groups)
    if grid.keys() & {"formula", "gate"} or (
        "family" in grid and (hasattr(reader, "offset") or getattr(reader, "formula", None))
    ):  # Each has its own columns.
        candidates = [_Candidate(*pair, pair[1]._observe(X, sample_weight, labels, **structure)) for pair in estimators]
    else:
        reader = reader._with(family="auto") if "family" in grid else reader
        common = reader._observe(X, sample_weight, labels, **structure)
        candidates = [_Candidate(*pair, common) for pair in estimators]
    observed = candidates[0].observed
    require_declared(observed.weight_type)
    n_folds = settings.whole("cv", cv, 2, round(observed.rows.n) if criterion == "cv" else math.inf)
    contest = _Contest(observed, criterion, n_folds, settings.generator(estimator.random_state))
    contest.enter(candidates, progress)
    if (
        "noise" not in grid
        and not getattr(estimator, "noise", True)
        and contest.spoilt_by_stray()
        and _takes_noise(candidates)
    ):
        for candidate in candidates:
            candidate.changes["noise"] = False
        contest.enter(
            [_Candidate(c.changes | {"noise": True}, c.estimator._with(noise=True), c.observed) for c in candidates],
            progress,
        )
    contest.decide()
    selection = Selection(contest.candidates, criterion)
    selection.best_estimator_._warn()
    return selection


def _takes_noise(candidates: list[_Candidate]) -> bool:
    layouts = [(c.fitted.layout, c.fitted.model.family) for c in candidates if c.fitted]
    return all(
        not (layout.schema.limits or layout.design or layout.grouped) and family.family_of(j).continuous
        for layout, family in layouts
        for j in range(len(family.columns))
    )


def _combinations(grid: Mapping[str, Any]) -> list[dict[str, Any]]:
    options: dict[str, Any] = {
        name: [values] if isinstance(values, str | Mapping) or not isinstance(values, Iterable) else values
        for name, values in grid.items()
    }
    options = {name: values if hasattr(values, "__len__") else list(values) for name, values in options.items()}
    if not 0 < (count := math.prod(map(len, options.values()))) <= MOST_CANDIDATES:
        raise InputError(
            f"The settings {list(grid)} make {count:,} candidates; select takes from 1 to {MOST_CANDIDATES:,}."
        )
    return [dict(zip(options, values, strict=True)) for values in product(*options.values())]


def _partition(fitted: Any, k: int, dropped: int | None, rows: Rows) -> Array:
    joint = fitted.model.log_joint(fitted.params, rows)
    best = (joint if dropped is None else np.delete(joint, dropped, axis=1)).argmax(axis=1)
    return np.where(best < k, best, -1)


class _Contest:
    def __init__(self, observed: Observations, criterion: str, n_folds: int, rng: np.random.Generator) -> None:
        self.observed, self.criterion, self.n_folds = observed, criterion, n_folds
        self.candidates: list[_Candidate] = []
        self._fold_seed = int(rng.integers(2**63))

    def _ranked(self) -> list[_Candidate]:
        return sorted(
            (c for c in self.candidates if c.figures and not c.left_out), key=lambda c: c.figures[self.criterion]
        )

    def enter(self, candidates: list[_Candidate], progress: Callable[[int, int], object] | None) -> None:
        self.candidates += candidates
        for n_done, candidate in enumerate(candidates, 1):
            self._fit(candidate, _SHORT_SEARCH)
            if progress is not None:
                progress(n_done, len(candidates))

    def spoilt_by_stray(self) -> bool:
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
            if candidate.fitted and len(self.observed.rows) < 20_000:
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

    def _hints(self, candidate: _Candidate) -> list[Callable[[Rows], Array]]:
        """Partitions from the other fits with as many components or one more, unless the candidate has tried them."""
        k = candidate.estimator._k
        hints: list[Callable[[Rows], Array]] = []
        for peer in self._ranked():
            key = (id(peer), round(peer.figures["log_likelihood"], 1))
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
        return hints[: _MOST_HINTS if len(self.observed.rows) < 2000 else 3]

    def _hopeless(self, candidate: _Candidate) -> Callable[[Iteration], bool] | None:
        """On large data, most of the time would go to polishing fits that are far behind."""
        ranked, history = self._ranked(), []
        if not ranked or self.criterion == "cv" or len(self.observed.rows) < 5000:
            return None
        rival = min(c.figures[self.criterion] for c in ranked)
        size = candidate.estimator._specify(candidate.observed)[0].model.space.size
        penalty = size * (2 if self.criterion == "aic" else math.log(self.observed.rows.n))

        def stop(iteration: Iteration) -> bool:
            history.append(iteration.log_likelihood)
            behind = penalty - 2 * history[-1] - rival - _CONTENDING
            return len(history) > 5 and behind > 0 and history[-1] - history[-6] < behind / 100

        return stop

    def _fit(self, candidate: _Candidate, share: float) -> None:
        earlier, estimator = candidate.fitted, candidate.estimator
        effort = Effort(share=share, hints=self._hints(candidate), earlier=earlier and earlier.params)
        try:
            estimator._require_comparable(
                candidate.observed, next((c.fitted for c in self.candidates if c.fitted), None)
            )
            estimator._fit(candidate.observed, effort, self._hopeless(candidate) if share < 1 else None)
        except (CannotFitError, FitError) as problem:
            candidate.left_out = str(problem)
            return
        record = estimator._record
        if earlier is not None:
            record.n_passes += earlier.record.n_passes
        degenerate = record.finding is not None and record.finding.verdict == "degenerate"
        candidate.left_out = f"degenerate: {record.finding.reason}" if degenerate else ""
        if (
            earlier is None
            or abs(earlier.record.log_likelihood - record.log_likelihood) > 1e-6
            or not candidate.figures
        ):
            candidate.figures = self._figures(estimator)
        if self.criterion == "cv" and not degenerate and "cv" not in candidate.figures:
            try:
                candidate.figures["cv"] = held_out_deviance(
                    estimator, candidate.observed, self.n_folds, self._fold_seed
                )
            except (CannotFitError, FitError) as problem:
                candidate.left_out = f"In a fold: {problem}"

    def _figures(self, estimator: Any) -> dict[str, float]:
        (log_likelihood, n), entropy = estimator._totals(None, None), estimator._entropy(None, None)
        size = estimator.n_parameters_
        bic = criteria.bic(log_likelihood, size, n)
        figures = {"log_likelihood": log_likelihood, "n_parameters": size, "bic": bic}
        return figures | {"aic": criteria.aic(log_likelihood, size), "icl": bic + 2 * entropy, "entropy": entropy}
