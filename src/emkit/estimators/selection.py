"""Choosing among the settings of an estimator."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from itertools import product
from typing import Any

from emkit.errors import InputError
from emkit.estimators import settings, topic_contest
from emkit.estimators.component_results import ComponentEstimator
from emkit.estimators.contest import Candidate, Contest, criterion_for
from emkit.estimators.elsewhere import observe
from emkit.estimators.kmeans import KMeans
from emkit.estimators.record import require_declared
from emkit.estimators.sequences import given_structure
from emkit.estimators.topics import TopicModel
from emkit.presentation.text import aligned

CRITERIA = ("auto", "bic", "aic", "icl", "cv", "bound")
MOST_CANDIDATES = 5000


class Selection:
    """The result of `emkit.select`."""

    def __init__(self, candidates: list[Candidate], criterion: str, asked: dict[str, Any]) -> None:
        self._asked = asked
        ranked = sorted(candidates, key=lambda c: (bool(c.left_out), c.figures.get(criterion, math.inf)))
        self.criterion = criterion
        self.best_estimator_: Any = ranked[0].estimator
        """The chosen fit."""
        self.best_params_: dict[str, Any] = ranked[0].changes
        """Its settings from the grid."""
        self.best_score_: float = ranked[0].figures[criterion]
        """Its criterion."""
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

    def _cells(self, most: int) -> list[list[str]]:
        kept = [row for row in self.rows_ if not row["left_out"]]
        shown = ("log_likelihood", "lower_bound", "n_parameters", self.criterion, "entropy")
        names = [*self.best_params_, *(name for name in shown if name in kept[0])]
        cells = [[f"{row[n]:.2f}" if isinstance(row[n], float) else str(row[n]) for n in names] for row in kept[:most]]
        return [names, *cells]

    def to_text(self, most: int) -> str:
        """The table of the `most` best candidates."""
        n_out = sum(bool(row["left_out"]) for row in self.rows_)
        head = f"The best of {len(self.rows_)} candidates by {self.criterion.upper()}" + f" ({n_out} left out)" * (
            n_out > 0
        )
        return "\n".join([f"{head}:", *aligned(self._cells(most), ())])

    def plot(self, ax: Any = None) -> Any:
        """The criterion against the number of components, with a line for each other setting. Returns the axes."""
        from emkit.presentation.plots.canvas import Canvas

        return self._draw(Canvas(ax))

    def _draw(self, canvas: Any) -> Any:
        from emkit.presentation.plots import progress

        progress.criterion(canvas, self.rows_, list(self.best_params_), self.criterion)
        return canvas.finished()

    def report(self, path: str | os.PathLike[str]) -> None:
        """That of the best estimator, which tells of the choice."""
        self.best_estimator_.report(path)


def select(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    criterion: str = "auto",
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
    Variational fits have "bound", which is minus twice their lower bound, and "cv". "auto" is BIC, or else the bound;
    for pLSA it is "cv".
    A candidate that cannot be fitted, or is degenerate, is left out, and the table says why.
    `y`, `lengths` and `groups` are as in the estimator's `fit`.
    `progress` is called with the number of candidates done and their total.
    """
    if not isinstance(estimator, ComponentEstimator | TopicModel):
        raise InputError(_why_not_ranked(estimator))
    settings.choice("criterion", criterion, CRITERIA)
    estimators: list[tuple[dict[str, Any], Any]] = [
        (changes, estimator._with(**changes)) for changes in _combinations(grid)
    ]
    asked = grid | ({} if criterion == "auto" else {"criterion": criterion}) | ({} if cv == 5 else {"cv": cv})
    if isinstance(estimator, TopicModel):
        if any(given is not None for given in (labels, lengths, groups)):
            raise InputError("A topic model takes no labels, lengths or groups.")
        return _chosen(
            *topic_contest.ranked(estimators, X, sample_weight, criterion, settings.whole("cv", cv, 2), progress), asked
        )
    criterion = criterion_for(criterion, variational=hasattr(estimator, "mean_precision_prior"))
    largest = max((own for _, own in estimators), key=lambda own: own._k)
    reader: Any = estimator._with(n_components=largest.n_components)
    structure = given_structure(reader, y, sample_weight, labels, lengths, groups)
    if grid.keys() & {"formula", "gate"} or (
        "family" in grid and (hasattr(reader, "offset") or getattr(reader, "formula", None))
    ):  # Each has its own columns.
        candidates = [Candidate(*pair, observe(pair[1], X, structure)) for pair in estimators]
    else:
        reader = reader._with(family="auto") if "family" in grid else reader
        common = observe(reader, X, structure)
        candidates = [Candidate(*pair, common) for pair in estimators]
    observed = candidates[0].observed
    require_declared(observed.weight_type)
    if criterion == "cv":
        observed.require_held("Cross-validation")
    n_folds = settings.whole("cv", cv, 2, round(observed.rows.n) if criterion == "cv" else math.inf)
    contest = Contest(observed, criterion, n_folds, settings.generator(estimator.random_state))
    contest.enter(candidates, progress)
    if "noise" not in grid and not getattr(estimator, "noise", True):
        contest.try_noise(progress)
    contest.decide()
    return _chosen(contest.candidates, criterion, asked)


def _why_not_ranked(estimator: Any) -> str:
    if isinstance(estimator, KMeans):
        return (
            "select ranks models by their likelihood, and KMeans has none to offer. "
            "Use GaussianMixture(covariance_type='EII'), which has the same round clusters."
        )
    return (
        f"select varies the settings of emkit's estimators, and a {type(estimator).__name__} is not one. "
        "Use emkit.fit on each model of your own, and compare their log_likelihood and n_parameters."
    )


def _chosen(candidates: list[Candidate], criterion: str, asked: dict[str, Any]) -> Selection:
    selection = Selection(candidates, criterion, asked)
    selection.best_estimator_._record.selection = selection
    selection.best_estimator_._warn()
    return selection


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
