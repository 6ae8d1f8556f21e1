"""What goes into the report of a fit. It is imported only when one is written."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from emkit import __version__
from emkit.arrays import FilePath
from emkit.data import Table
from emkit.data.matrices.sparse import SparseCells
from emkit.encoding import Observations
from emkit.estimator import plotting
from emkit.estimator.reproducing import call_of
from emkit.estimator.view import View
from emkit.presentation import words
from emkit.presentation.grid import Grid
from emkit.presentation.plots.canvas import Canvas
from emkit.presentation.report import Picture, Report
from emkit.wording import counted

_MOST_COLUMNS = 100
_MOST_CANDIDATES = 12
_COMPARED = "The candidates that were fitted."
_UNSEEDED = "The fit had no seed, so another run may search differently. Set random_state to repeat it exactly."


class Origin(NamedTuple):
    """What the command knows of a fit."""

    command: str = ""
    file: str = ""
    unused: Mapping[str, str] = {}
    """The file's other columns, each with the reason."""


def write(view: View, path: FilePath, X: Any, given: dict[str, Any], origin: Origin | None = None) -> None:
    def drawn(plot: plotting.Plot, narrow: bool) -> Any:
        plot.draw(plotting.Request(canvas := Canvas(hidden=True, narrow=narrow), view, X, None, given))
        return canvas.finished()

    def picture(plot: plotting.Plot) -> Picture:
        return Picture(drawn(plot, narrow=True), plot.caption, drawn(plot, narrow=False))

    origin = origin or Origin()
    summary = view.summary(0.95)
    observed = view.observed(X, given)
    is_sparse = observed is not None and isinstance(observed.table.values, SparseCells)
    usual = [] if is_sparse else sorted(view.plots(None).values(), key=lambda plot: not plot.telling)[:1]
    selection = view.fitted.selection
    seeded = origin.command or isinstance(view.fitted.settings.get("random_state", 0), int | np.integer)
    Report(
        summary=summary,
        diagnosis=view.diagnosis(),
        cautions=view.result.cautions(),
        data=_data(view, observed, origin.file),
        columns=_columns(view, observed.table, {**origin.unused, **view.encoding.left_out}) if observed else None,
        choice=_choice(selection),
        candidates=selection and _candidates(selection),
        comparison=selection and Picture(selection._draw(Canvas(hidden=True, narrow=True)), _COMPARED),
        pictures=[picture(plot) for plot in usual if plot.possible and (observed or not plot.needs_data)],
        trace=Picture(drawn(view.trace(), narrow=True), view.trace().caption),
        call=origin.command or call_of(view, observed),
        call_note="" if seeded else _UNSEEDED,
        version=__version__,
    ).write(path)


def _data(view: View, observed: Observations | None, file: str) -> str:
    if observed is None:
        return f"From {file}: {view.data_sentence()}" if file else view.data_sentence()
    rows = observed.rows
    n_given = observed.arrangement.n_given if observed.arrangement and not observed.out_of_core else observed.n_rows
    text = f"{n_given:,} rows from {file}" if file else f"{n_given:,} rows"
    if rows.weights is not None:
        text += f", with weights that add up to {observed.n * observed.weight_unit:,.10g}"
    if len(rows) < observed.n_rows:
        return f"{text}. The table and the plots below are of a sample of {len(rows):,} of them."
    if rows.sequence_starts is not None:
        noun = "sequence" if view.estimator.spec.unit == "sequence" else "group"
        text += f", in {counted(int(rows.sequence_starts.sum()), noun)}"
    if rows.labels is not None:
        text += f". The component of {np.count_nonzero(rows.labels >= 0):,} was given"
    return f"{text}."


def _columns(view: View, table: Table, left_out: Mapping[Any, str]) -> Grid:
    shown: list[tuple[int, Any]] = [
        (j, name) for j, name in enumerate(table.keys[:_MOST_COLUMNS]) if name not in left_out
    ]
    lines = [[str(name), view.role(name), *_contents(table, j)] for j, name in shown]
    lines += [[str(name), f"left out: {reason}", "", ""] for name, reason in list(left_out.items())[:_MOST_COLUMNS]]
    more = len(table.keys) - _MOST_COLUMNS
    note = f"{more:,} more columns are not listed." if more > 0 else ""
    return Grid(["column", "used as", "values", "missing"], lines, 3, note)


def _contents(table: Table, j: int) -> tuple[str, str]:
    values = np.asarray(table.values[:, [j]], float)[:, 0]
    known = values[np.isfinite(values)]
    held = f"{known.min():.6g} to {known.max():.6g}" if len(known) else ""
    if j in table.levels:
        held = f"{len(table.levels[j]):,} levels"
    if table.upper is not None and (n_intervals := np.sum(table.upper[:, j] > values)):
        held += f"; {n_intervals:,} censored"
    return held, f"{np.isnan(values).sum():,}"


def _choice(selection: Any) -> str:
    if selection is None:
        return "The model and its size were given, and were not compared with others."
    chosen = selection._described(selection.rows_[0])
    ranking = f"They were ranked by {', which '.join(words.CRITERIA[selection.criterion])}. Smaller is better."
    return f"Of {counted(len(selection.rows_), 'candidate')}, the best is {chosen}. {ranking}"


def _candidates(selection: Any) -> Grid:
    reasons = [row["left_out"].rstrip(".") for row in selection.rows_ if row["left_out"]]
    note = f"Left out: {counted(len(reasons), 'candidate')}. One of the reasons is: {reasons[0]}." if reasons else ""
    table = selection.summary(_MOST_CANDIDATES)
    return replace(table, note=f"{table.note} {note}".strip())
