"""The default way to find the groups in a table: its columns' families, and the candidates that suit its shape."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from emkit.data import Table
from emkit.data.cells.reading import Declared
from emkit.data.cells.suspects import repeated
from emkit.data.out_of_core import is_elsewhere
from emkit.encoding import Observations
from emkit.encoding.guessing import guess_families
from emkit.encoding.survey import SurveyDesign
from emkit.estimator import Estimator
from emkit.families.gaussian import STRUCTURES
from emkit.models.components import estimation
from emkit.models.components.selection import STRAY_SHARE, ComponentSelection
from emkit.selection import Selection
from emkit.selection.model_selection import Candidate, Progress
from emkit.selection.results import combinations, concluded
lazy from emkit.data.files.spelling import BOOLEAN

_USUAL_SIZES = range(1, 10)
_MOST_COMPONENTS = 100
_WIDE = 20  # Columns. With more, the structures whose M-step iterates are slow, and seldom win.
_ROWS_PER_COLUMN = 10  # For whole covariances of wide data.
_NUMBERS_OF_FACTORS = (1, 2, 4, 8, 16)
_MOST_NAMED = 6


class _Columns(NamedTuple):
    families: dict[str | int, str]
    left_out: dict[str | int, str]
    kept: list[Any]
    """Those with a family, and constant ones, which a Gaussian mixture watches in new rows."""

    @property
    def gaussian(self) -> list[str | int]:
        return [name for name, family in self.families.items() if family == "gaussian"]


def cluster(
    X: Any,
    kinds: Callable[[str], type[Estimator]],
    known: Mapping[str, Any],
    sample_weight: Any,
    sizes: Sequence[int] | int | None,
    criterion: str,
    progress: Progress | None,
    named: bool = False,
) -> Selection:
    """As `emkit.cluster`. `kinds` gives an estimator's class by its name, and `known` has settings for it.

    If the user has `named` the columns, none is taken for identifiers or dates.
    """
    given = {"sample_weight": sample_weight}
    mixture = kinds("Mixture")()._with(family="auto", **known)
    observed = mixture._observe(X, given)
    table = observed.table
    columns = _columns(observed, named or len(table.keys) == 1)
    whole = len(columns.kept) == len(table.keys)
    plain = len(columns.gaussian) == len(columns.families) and (whole or (table.names and not is_elsewhere(X)))
    if plain:
        estimator = kinds("GaussianMixture")()._with(**known)
        if isinstance(sample_weight, SurveyDesign) and not whole:
            given = {"sample_weight": sample_weight._read_from(X)}
        X = X if whole else table.of_columns(columns.kept)
    else:
        estimator = mixture._with(family=columns.families)
    counts = combinations({"n_components": _USUAL_SIZES if sizes is None else sizes})

    def compared(estimator: Estimator, lines: list[dict[str, Any]]) -> _Clustering:
        grid = [{"n_components": estimation.size(own["n_components"]), **line} for own in counts for line in lines]
        candidates = [Candidate(changes, estimator._with(**changes)) for changes in grid]
        comparison = _Clustering(estimator, candidates, criterion, 5, progress)
        comparison.open_ended = sizes is None
        comparison.run(X, given)
        return comparison

    comparison = compared(estimator, _lines(observed, columns.gaussian, factors=bool(plain)))
    changes = comparison.best.changes
    if changes["n_components"] > 1 and (wider := _overdispersed(observed, columns.families)):
        # Several Poisson components may be standing in for one group whose counts vary more.
        line = {name: changes[name] for name in changes.keys() & {"covariance_type"}}
        rival = compared(mixture._with(family=columns.families | wider), [line])
        comparison = min(comparison, rival, key=lambda own: own.best.figures[own.criterion])
    best = comparison.best.estimator
    fitted = best._fitted
    families = {} if plain else best.family
    left_out = {name: why for name, why in columns.left_out.items() if not (plain and name in columns.kept)}
    encoding = replace(fitted.encoding, left_out={**left_out, **fitted.encoding.left_out}, chosen=families)
    text = [name for name in table.names or () if left_out.get(name) == "is text"]
    aside = table.of_columns(text) if text else None
    best._state = replace(fitted, encoding=encoding, observed=replace(fitted.observed, aside=aside))
    asked = {"n_components": sizes} if sizes is not None else {}
    return concluded(comparison, asked, "cluster", [*_about_left_out(left_out), *_about_columns(families)])


def _columns(observed: Observations, named: bool) -> _Columns:
    """Text is left out if there are measurements: beside those it is usually a name, or the class to be found."""
    table = observed.table
    families, left_out = guess_families(table, observed.n_rows, named, observed.frequencies)
    text = [table.keys[j] for j in table.levels if table.keys[j] in families and _is_text(table, j)]
    if len(text) < len(families):
        left_out |= dict.fromkeys(text, "is text")
        families = {name: family for name, family in families.items() if name not in text}
    kept = [name for j, name in enumerate(table.keys) if name in families or _is_constant(table, j)]
    return _Columns(families, left_out, kept)


def _is_text(table: Table, j: int) -> bool:
    """Answers on an ordered scale, such as a survey's labelled codes, are not text, nor are true and false."""
    levels = table.levels[j]
    if (isinstance(levels, Declared) and levels.ordered) or all(BOOLEAN.fullmatch(str(level)) for level in levels):
        return False
    return any(isinstance(level, str) for level in levels) and not table.reads_as_numbers(j)


def _is_constant(table: Table, j: int) -> bool:
    return j not in table.levels and bool(np.fmin.reduce(table.values[:, j]) == np.fmax.reduce(table.values[:, j]))


def _overdispersed(observed: Observations, families: Mapping[str | int, str]) -> dict[str | int, str]:
    """The negative binomial, for each Poisson column whose variance is well above its mean."""
    table = observed.table
    keys: Sequence[str | int] = table.keys
    counts = {name: table.cells(j) for j, name in enumerate(keys) if families.get(name) == "poisson"}
    numbers = {name: repeated(np.array(cells, float), observed.frequencies) for name, cells in counts.items()}
    return {name: "negative_binomial" for name, own in numbers.items() if np.nanvar(own) > 1.5 * np.nanmean(own)}


def structures(n_columns: int, censored: bool) -> Sequence[str]:
    """All that differ for these columns. Intervals rule out correlations."""
    if n_columns == 1:
        return ["E", "V"]
    return [code for code in STRUCTURES if code[2] == "I" or not censored]


def _lines(observed: Observations, gaussian: list[str | int], factors: bool) -> list[dict[str, Any]]:
    """The settings, other than the number of components, to choose among."""
    d = len(gaussian)
    if d == 0:
        return [{}]
    censored = observed.table.upper is not None
    codes = structures(d, censored)
    if d > _WIDE:
        correlated = ("EEE", "VVV") if observed.n >= _ROWS_PER_COLUMN * d else ()
        codes = [code for code in codes if code in ("EII", "VII", "EEI", "VVI", *correlated)]
    lines: list[dict[str, Any]] = [{"covariance_type": code} for code in codes]
    if not factors or censored or (d <= _WIDE and observed.n >= 2 * d):
        return lines
    sizes = [q for q in _NUMBERS_OF_FACTORS if q < min(2 * _n_strong_axes(observed), d / 2)]
    of_factors = [{"covariance_type": "factor_tied", "n_factors": q} for q in sizes]
    return [*(line | {"n_factors": None} for line in lines), *of_factors] if of_factors else lines


def _n_strong_axes(observed: Observations) -> int:
    """The principal axes with more variance than chance gives uncorrelated columns, by the Marchenko-Pastur law."""
    points = observed.rows.spaced(2000).numbers
    points = points[:, np.isfinite(points).any(axis=0)]
    points = np.nan_to_num((points - np.nanmean(points, axis=0)) / (np.nanstd(points, axis=0) + 1e-300))
    n, d = points.shape
    variances = np.linalg.eigvalsh(points.T @ points if d < n else points @ points.T) / n
    return int(np.count_nonzero(variances > (1 + np.sqrt(d / n)) ** 2))


def _about_left_out(left_out: Mapping[str | int, str]) -> list[str]:
    told = [f"{name!r} {why}" for name, why in left_out.items()]
    more = f"; and {len(told) - _MOST_NAMED:,} more" if len(told) > _MOST_NAMED else ""
    return [f"Some columns are left out: {'; '.join(told[:_MOST_NAMED])}{more}."] if told else []


def _about_columns(families: Mapping[str | int, str]) -> list[str]:
    by_family: dict[str, list[str]] = {}
    for name, family in families.items():
        by_family.setdefault(family, []).append(repr(name))
    if by_family.keys() <= {"gaussian"}:
        return []
    told = []
    for family, names in by_family.items():
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        told.append(f"{family} for {', '.join(names[:_MOST_NAMED])}{more}")
    return [f"Each column has the family that suits its values: {'; '.join(told)}."]


class _Clustering(ComponentSelection):
    most_noise = STRAY_SHARE
    open_ended = False
    _n_clusters = 0

    def _is_large(self) -> bool:
        return True

    def _further_candidates(self) -> list[Candidate]:
        return super()._further_candidates() or self._larger()

    def _larger(self) -> list[Candidate]:
        """If the best is about the largest, half as many again, until more components bring no more clusters."""
        largest = max(candidate.changes["n_components"] for candidate in self.candidates)
        ranked = self.ranked()
        if not (self.open_ended and ranked and ranked[0].changes["n_components"] >= largest - 1):
            return []
        before = self._n_clusters
        self._n_clusters = len(set(ranked[0].estimator.clusters_))
        sizes = range(largest + 1, min(largest + largest // 2, _MOST_COMPONENTS) + 1)
        last = [c for c in self.candidates if c.changes["n_components"] == largest and self._n_clusters > before]
        return [c.varied(n_components=k) for k in sizes for c in last]
