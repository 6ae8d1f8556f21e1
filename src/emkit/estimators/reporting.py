"""What goes into the report of a fit. It is imported only when one is written."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

import emkit
from emkit.estimators import plotting
from emkit.estimators.reproducing import call_of
from emkit.presentation.plots.canvas import Canvas
from emkit.presentation.report import Grid, Picture, Report

_MOST_COLUMNS = 100
_MOST_CANDIDATES = 10


def write(
    estimator: Any, path: str | os.PathLike[str], X: Any, given: dict[str, Any], command: str | None = None
) -> None:
    record = estimator._record
    summary = estimator.summary()

    def picture(kind: str) -> Picture:
        return Picture(
            plotting.draw(Canvas(hidden=True), estimator, X, kind, None, dict(given)), plotting.CAPTIONS[kind]
        )

    observed = (
        record.observed
        if X is None or hasattr(estimator, "top_words")
        else plotting._observed(estimator, X, dict(given), True)
    )
    kind = plotting.kinds_of(estimator)[0]
    selection = record.selection
    drawable = (
        kind != "trace"
        and (observed is not None or kind not in ("band", "states"))
        and (kind != "band" or estimator._input_names)
    )
    seeded = command is not None or isinstance(getattr(estimator, "random_state", 0), int | np.integer)
    Report(
        summary=summary,
        diagnosis=estimator._inferred_if_cheap()[0],
        data=_data(estimator, observed),
        columns=_columns(estimator, observed),
        choice=_choice(selection),
        candidates=selection and _candidates(selection),
        comparison=selection and Picture(selection._draw(Canvas(hidden=True)), "The candidates that could be fitted."),
        pictures=[picture(kind)] if drawable else [],
        trace=picture("trace"),
        call=command or call_of(estimator, observed, selection),
        call_note=""
        if seeded
        else "The fit had no seed, so another run may search differently. Set random_state to repeat it exactly.",
        version=emkit.__version__,
    ).write(path)


def _data(estimator: Any, observed: Any) -> str:
    record = estimator._record
    if hasattr(estimator, "top_words"):
        return (
            f"{estimator._fitted.n_documents:,} documents with {record.n:,.10g} tokens of "
            f"{estimator.n_features_in_:,} terms."
        )
    if observed is None:
        return "The data are not kept with this fit." + (f" It had {record.n:,.10g} observations." if record.n else "")
    rows = observed.rows
    source = f" from {record.source}" if record.source else ""
    n_rows = observed.n_rows
    total = (observed.whole or rows).n * observed.weight_unit
    weighted = "" if rows.weights is None else f", with weights that add up to {total:,.10g}"
    if observed.whole:
        sampled = f" The table and the plots below are of a sample of {len(rows):,} of them." * (len(rows) < n_rows)
        return f"{n_rows:,} rows{source}{weighted}.{sampled}"
    grouped = (
        ""
        if rows.sequence_starts is None
        else f", in {rows.sequence_starts.sum():,} {'sequence' if hasattr(estimator, 'filter') else 'group'}(s)"
    )
    labelled = "" if rows.labels is None else f" The component of {np.count_nonzero(rows.labels >= 0):,} was given."
    return f"{len(rows):,} rows{source}{weighted}{grouped}.{labelled}"


def _columns(estimator: Any, observed: Any) -> Grid | None:
    if observed is None:
        return None
    table = observed.table
    fitted = estimator._fitted
    left_out = estimator._record.unused | getattr(fitted, "left_out", {})
    families = getattr(estimator, "family_", {})
    design = getattr(getattr(fitted, "layout", None), "design", None)

    def lines() -> Iterator[list[str]]:
        for j, name in enumerate(table.keys[:_MOST_COLUMNS]):
            if name in left_out:
                continue
            values = np.asarray(table.values[:, j], float)
            known = values[np.isfinite(values)]
            n_intervals = 0 if table.upper is None else np.sum(table.upper[:, j] > values)
            held = (
                f"{len(table.levels[j]):,} levels"
                if j in table.levels
                else f"{known.min():.6g} to {known.max():.6g}"
                if len(known)
                else ""
            )
            role = "predictor" if design and name in design.formulas.inputs else families.get(name, "measurement")
            yield [
                str(name),
                role,
                held + f"; {n_intervals:,} censored" * bool(n_intervals),
                f"{np.isnan(values).sum():,}",
            ]
        yield from (
            [str(name), f"left out: {reason}", "", ""] for name, reason in list(left_out.items())[:_MOST_COLUMNS]
        )

    more = len(table.keys) - _MOST_COLUMNS
    return Grid(
        ["column", "used as", "values", "missing"], list(lines()), f"{more:,} more columns are not listed." * (more > 0)
    )


def _choice(selection: Any) -> str:
    if selection is None:
        return "The model and its size were given, and were not compared with others."
    by = {"cv": "cross-validation", "bound": "the lower bound"}.get(selection.criterion, selection.criterion.upper())
    chosen = ", ".join(f"{name} = {value}" for name, value in selection.best_params_.items())
    return f"Of {len(selection.rows_):,} candidates, {chosen} is the best by {by}, for which smaller is better."


def _candidates(selection: Any) -> Grid:
    header, *rows = selection._cells(_MOST_CANDIDATES)
    reasons = [row["left_out"] for row in selection.rows_ if row["left_out"]]
    return Grid(header, rows, f"{len(reasons):,} could not be used. For example, {reasons[0]}" if reasons else "")
