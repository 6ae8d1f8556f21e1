"""What goes into the report of a fit. It is imported only when one is written."""

import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import emkit
from emkit.estimators import plotting
from emkit.presentation.plots.canvas import Canvas
from emkit.presentation.report import Grid, Picture, Report

_MOST_COLUMNS, _MOST_CANDIDATES, _MOST_SHOWN_VALUES = 100, 10, 200


def write(
    estimator: Any, path: str | os.PathLike[str], X: Any, given: dict[str, Any], command: str | None = None
) -> None:
    record, summary = estimator._record, estimator.summary()

    def picture(kind: str) -> Picture:
        return Picture(
            plotting.draw(Canvas(hidden=True), estimator, X, kind, None, dict(given)), plotting.CAPTIONS[kind]
        )

    observed = (
        record.observed
        if X is None or hasattr(estimator, "top_words")
        else plotting._observed(estimator, X, dict(given), True)
    )
    kind, selection = plotting.kinds_of(estimator)[0], record.selection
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
        call=command or _call(estimator, observed, selection),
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
    rows, source = observed.rows, f" from {record.source}" if record.source else ""
    weighted = "" if rows.weights is None else f", with weights that add up to {rows.n * observed.weight_unit:,.10g}"
    grouped = (
        ""
        if rows.restarts is None
        else f", in {rows.restarts.sum():,} {'sequence' if hasattr(estimator, 'filter') else 'group'}(s)"
    )
    labelled = "" if rows.labels is None else f" The component of {np.count_nonzero(rows.labels >= 0):,} was given."
    return f"{len(rows):,} rows{source}{weighted}{grouped}.{labelled}"


def _columns(estimator: Any, observed: Any) -> Grid | None:
    if observed is None:
        return None
    table, fitted = observed.table, estimator._fitted
    left_out, families = estimator._record.unused | getattr(fitted, "left_out", {}), getattr(estimator, "family_", {})
    design = getattr(getattr(fitted, "layout", None), "design", None)

    def lines() -> Iterator[list[str]]:
        for j, name in enumerate(table.keys[:_MOST_COLUMNS]):
            if name in left_out:
                continue
            values = np.asarray(table.values[:, j], float)
            known, n_intervals = (
                values[np.isfinite(values)],
                0 if table.upper is None else np.sum(table.upper[:, j] > values),
            )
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


def _written(value: Any) -> str:
    """As Python."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, emkit.Family):
        return f"em.families.{value!r}".replace("family=", "family=em.families.")
    if hasattr(value, "__array__") or isinstance(value, list):
        cells = value if isinstance(value, list) else np.asarray(value).tolist()
        if not isinstance(cells, list):
            return _written(cells)
        return "..." if len(cells) > _MOST_SHOWN_VALUES else f"[{', '.join(map(_written, cells))}]"
    if isinstance(value, np.random.Generator | np.random.RandomState) or callable(value):
        return "..."
    return f'float("{value}")' if isinstance(value, float) and not np.isfinite(value) else repr(value)


def _keywords(settings: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_written(value)}" for name, value in settings.items()]


def _call(estimator: Any, observed: Any, selection: Any) -> str:
    if not hasattr(estimator, "_fitted"):
        return (
            f"import emkit as em\n\nfit = em.fit({type(estimator.model).__name__}(), data, "
            f"start={_written(estimator.params)})"
        )
    kind, fitted = type(estimator), estimator._fitted
    defaults, grid = inspect.signature(kind).parameters, selection._asked if selection else {}
    changed = {
        name: value
        for name, value in fitted.settings.items()
        if name not in grid and _written(value) != _written(defaults[name].default)
    }
    arguments = ["data"]
    if hasattr(estimator, "predict_experts") and not fitted.settings["formula"]:
        arguments = ["X", "y"]
    elif fitted.names and len(fitted.names) <= _MOST_COLUMNS and not getattr(estimator, "formula", None):
        arguments = [
            f"data[{fitted.names + [getattr(fitted, 'group', None)] * bool(getattr(fitted, 'group', None))!r}]"
        ]
    if observed is not None:
        rows = observed.rows
        arguments += ["sample_weight=weights"] * (rows.weights is not None) + ["labels=labels"] * (
            rows.labels is not None
        )
        if rows.restarts is not None and rows.restarts.sum() > 1:
            arguments.append(f"groups={fitted.group!r}" if fitted.group else "groups=groups")
    made = f"em.{kind.__name__}({', '.join(_keywords(changed))})"
    if selection is None:
        return f"import emkit as em\n\nmodel = {made}.fit({', '.join(arguments)})"
    return f"import emkit as em\n\nmodel = em.select({', '.join([made, *arguments, *_keywords(grid)])}).best_estimator_"
