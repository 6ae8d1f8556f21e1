"""Choosing among the settings of an estimator."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

lazy import pandas as pd

from emkit import limits, settings
from emkit.arrays import FilePath
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.presentation import words
from emkit.presentation.grid import Grid
from emkit.presentation.text import aligned
from emkit.selection.enumeration import Enumeration, run_with_tests
from emkit.selection.held_out import AcrossModels, of_several
from emkit.selection.model_selection import Candidate, ModelSelection, Progress
from emkit.wording import counted
lazy from emkit.presentation.plots import progress
lazy from emkit.presentation.plots.canvas import Canvas

MOST_CANDIDATES = 5000
_MOST_ACROSS = 7
_COHERENCE = "Coherence is how much a topic's top terms occur together, from -1 to 1. It has no part in the choice."
_FORMATS = {"n_parameters": ",.0f", "coherence": ".3f"}


def _size(row: Mapping[str, Any]) -> str:
    """Such as 3 or, for a tree of gates, 2x2."""
    size = row.get("n_components", "")
    return "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)


class Selection:
    """The result of `emkit.select`.

    Attributes
    ----------
    best_estimator_ : estimator
        The chosen fit.
    best_params_ : dict
        Its settings from the grid.
    best_score_ : float
        Its criterion.
    criterion : str
    rows_ : list of dict
        The table, as a dict for each candidate.
    """

    def __init__(self, candidates: list[Candidate], criterion: str, asked: dict[str, Any], call: str) -> None:
        self._asked = asked
        self._call = call
        ranked = sorted(candidates, key=lambda c: (bool(c.left_out), c.figures.get(criterion, math.inf)))
        self.criterion = criterion
        self.best_estimator_: Any = ranked[0].estimator
        self.best_params_: dict[str, Any] = ranked[0].changes
        self.best_score_: float = ranked[0].figures[criterion]
        self._enumeration = Enumeration(ranked)
        self.rows_ = [
            {**c.changes, **{name: c.figures.get(name, math.nan) for name in ranked[0].figures}, "left_out": c.left_out}
            for c in ranked
        ]

    @cached_property
    def table_(self) -> Any:
        """A pandas frame with a row for each candidate, best first. For every criterion, smaller is better."""
        return pd.DataFrame(self.rows_)

    def enumeration(self) -> Any:
        """Tabulate the numbers of classes in order, as papers report them, under the best candidate's other settings.

        Any that had only a short search is first given the full one.

        Returns
        -------
        pandas.DataFrame
            The log-likelihood, the criteria, the relative entropy, the smallest class's share, and any tests.
        """
        return self._enumeration.table()

    def __repr__(self) -> str:
        return self.to_text(10)

    @property
    def _measure(self) -> str:
        return words.CRITERIA[self.criterion][0]

    def _in_words(self, row: Mapping[str, Any]) -> str:
        """A candidate's settings, other than its number of components."""
        return row.get("model") or self.best_estimator_._view.in_words({name: row[name] for name in self.best_params_})

    def _described(self, row: Mapping[str, Any]) -> str:
        size = [f"k = {_size(row)}"] if "n_components" in row else []
        return " with ".join(filter(None, [*size, self._in_words(row)])) or "the only one"

    def _note(self) -> str:
        """With what the correction did, if there was one."""
        note = f"It was chosen among {counted(len(self.rows_), 'candidate')} by {self._measure}."
        if self.criterion != "auto":
            return note
        plain = min((row for row in self.rows_ if not row["left_out"]), key=lambda row: row["bic"])
        if plain["bic"] > self.rows_[0]["bic"] - 1e-6:
            return note
        return f"{note} Of those fitted, plain BIC (criterion 'bic') prefers {self._described(plain)}."

    def _shown(self, most: int, one_of_each_size: bool = False) -> list[dict[str, Any]]:
        """The best of each size and then the next best, in order of size. Settings that give one model count once."""
        distinct: dict[tuple[Any, ...], dict[str, Any]] = {}
        best_of_size: dict[str, dict[str, Any]] = {}
        for row in (row for row in self.rows_ if not row["left_out"]):
            distinct.setdefault((_size(row), row.get("n_parameters"), round(row[self.criterion], 2)), row)
            best_of_size.setdefault(_size(row), row)
        ranked = sorted(distinct.values(), key=lambda row: row is not best_of_size[_size(row)])
        most = min(most, len(best_of_size)) if one_of_each_size else most
        return sorted(
            ranked[:most], key=lambda row: math.prod(int(part) for part in _size(row).split("x") if part.isdigit())
        )

    def summary(self, most: int = 12) -> Grid:
        """Tabulate the leading candidates in order of their number of components, with each model once.

        Parameters
        ----------
        most : int
            How many to show. The best of each number of components come before any second best.

        Returns
        -------
        Grid
            Print it, or call its `to_frame`, `to_markdown` or `to_latex`.
        """
        rows = self._shown(settings.whole("most", most, 1))
        labels = {"k": list(map(_size, rows)), "model": list(map(self._in_words, rows))}
        labels["scored by"] = [row.get("cv_of", "") for row in rows]
        labels = {name: own for name, own in labels.items() if any(own)} or {"model": ["the only one"]}
        names = [name for name in (self.criterion, "coherence", "log_likelihood", "n_parameters") if name in rows[0]]
        header = [*labels, "above the best", *(words.FIGURES[name] for name in names)]
        numbers = []
        cells = []
        for row, *own in zip(rows, *labels.values(), strict=True):
            numbers.append([*own, row[self.criterion] - self.best_score_, *(row[name] for name in names)])
            cells.append([*own, self._gap(row), *(format(row[name], _FORMATS.get(name, ",.1f")) for name in names)])
        note = _COHERENCE if "coherence" in names else ""
        return Grid(header, cells, len(labels), note, [header, *numbers])

    def _gap(self, row: Mapping[str, Any]) -> str:
        return "chosen" if row is self.rows_[0] else f"{row[self.criterion] - self.best_score_:+,.1f}"

    def _by_size(self) -> str:
        """In two or three lines: how far behind the best of each size is."""
        rows = self._shown(_MOST_ACROSS, one_of_each_size=True)
        if len(rows) == 1:
            return self.to_text(3)
        table = [["k", *map(_size, rows)], [f"{words.FIGURES[self.criterion]}, above the best", *map(self._gap, rows)]]
        if "coherence" in rows[0]:
            table.append(["coherence", *(format(row["coherence"], _FORMATS["coherence"]) for row in rows)])
        said = [] if self.criterion == "auto" else [self._note()]  # The fit's own notes then have it.
        return "\n".join([*said, *aligned(table)])

    def to_text(self, most: int) -> str:
        """Write the table of `summary`, under a line that says how the choice was made.

        Parameters
        ----------
        most : int
            How many candidates to show.

        Returns
        -------
        str
        """
        n_out = sum(bool(row["left_out"]) for row in self.rows_)
        head = f"The best of {len(self.rows_)} candidates by {self._measure}"
        head += f" ({n_out} left out)" if n_out else ""
        return f"{head}:\n{self.summary(most)}"

    def plot(self, ax: Any = None) -> Any:
        """Draw the criterion against the number of components, with a line for each other setting.

        Parameters
        ----------
        ax : Matplotlib axes, optional

        Returns
        -------
        Matplotlib axes
        """
        return self._draw(Canvas(ax))

    def _draw(self, canvas: Any) -> Any:
        progress.criterion(canvas, self.rows_, list(self.best_params_), self.criterion)
        return canvas.finished()

    def report(self, path: FilePath) -> None:
        """Write the report of the best estimator, which tells of the choice.

        Parameters
        ----------
        path : str or path
        """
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
    time: Any = None,
    cv: int = 5,
    tests: bool = False,
    n_resamples: int = 99,
    progress: Progress | None = None,
    **grid: Any,
) -> Selection:
    """Fit every combination of some settings, and rank the fits.

    A candidate that cannot be fitted, or is degenerate, is left out, and the table says why.

    Parameters
    ----------
    estimator : estimator, or a list of them
        It has the settings that stay the same. A list, which may be of unlike kinds, is ranked by "cv". Each then takes
        those of the `grid`'s settings that it has, and the table's `cv_of` says which figures are bounds.
    X, y, sample_weight, labels, lengths, groups, time
        As in its `fit`.
    criterion : {"auto", "bic", "aic", "icl", "cv", "bound"}
        "cv" is minus twice the log-likelihood of held-out rows. Variational fits have that, and "bound", which is minus
        twice their lower bound. "auto" is BIC, with a correction for components that have few rows, or else the bound;
        for pLSA and networks it is "cv". With "auto", a large selection does not fit candidates that promise nothing.
    cv : int
        The number of folds.
    tests : bool
        Whether to search in full for every candidate, and test each number of components against one fewer. The table
        then has `lmr_p`, by Lo, Mendell and Rubin, and `blrt_p`, by the bootstrap.
    n_resamples : int
        For each bootstrap test. 0 leaves those out.
    progress : function, optional
        It is called with the number of candidates done and their total.
    **grid
        The values to try for each setting, such as `n_components=range(1, 10)`.

    Returns
    -------
    Selection
    """
    comparison = _comparison(estimator, combinations(grid), criterion, cv, progress)
    given = {"y": y, "sample_weight": sample_weight, "labels": labels, "lengths": lengths, "groups": groups}
    asked = grid | ({} if cv == 5 else {"cv": cv})
    if settings.switch("tests", tests):
        if isinstance(comparison, AcrossModels):
            raise InputError("tests=True compares numbers of classes, and so takes one estimator, not a list.")
        asked |= {"tests": True, "n_resamples": settings.whole("n_resamples", n_resamples, 0, limits.MOST_RESAMPLES)}
        run_with_tests(comparison, X, given | {"time": time}, n_resamples)
    else:
        comparison.run(X, given | {"time": time})
    foreign = grid.keys() - comparison.best.estimator.get_params().keys()  # Those of other estimators in a list.
    return concluded(comparison, {name: own for name, own in asked.items() if name not in foreign}, "select")


def _comparison(
    estimator: Any, changes: list[dict[str, Any]], criterion: str, cv: int, progress: Progress | None
) -> ModelSelection:
    is_list = isinstance(estimator, list | tuple) and len(estimator) > 0
    for own in estimator if is_list else [estimator]:
        if not isinstance(own, Estimator):
            raise InputError(
                f"select varies the settings of emkit's estimators, and a {type(own).__name__} is not one. "
                "Use emkit.fit on each model of your own, and compare their log_likelihood and n_parameters."
            )
        if "select" in own.spec.refusals:
            raise InputError(own.spec.refusals["select"])
    if is_list:
        return AcrossModels(estimator[0], of_several(estimator, changes), criterion, cv, progress)
    candidates = [Candidate(own, estimator._with(**own)) for own in changes]
    return (estimator.spec.selection or ModelSelection)(estimator, candidates, criterion, cv, progress)


def concluded(comparison: ModelSelection, asked: dict[str, Any], call: str, notes: Sequence[str] = ()) -> Selection:
    """The selection, which its best fit is told of. The `call` that made it was `asked` for these arguments."""
    asked = asked | ({} if comparison.by_default else {"criterion": comparison.criterion})
    selection = Selection(comparison.candidates, comparison.criterion, asked, call)
    best = selection.best_estimator_._warn()
    result = best._result
    notes = [*result.notes, *notes, *([selection._note()] if selection.criterion == "auto" else [])]
    best._state = replace(best._state, result=replace(result, notes=notes), selection=selection)
    return selection


def combinations(grid: Mapping[str, Any]) -> list[dict[str, Any]]:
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
