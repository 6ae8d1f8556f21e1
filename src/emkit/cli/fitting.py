"""The work of `emkit fit`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

from emkit import progress, settings
from emkit.cli import choices, outputs, reading, streaming, text, weights
from emkit.cli.order import Order
from emkit.cli.request import Request
from emkit.cli.terminal import Terminal
from emkit.data import Table
from emkit.data.files import TableFile
from emkit.data.out_of_core import is_streamed
from emkit.encoding import Observations
from emkit.encoding.time.finding import Timing
from emkit.engine import Iteration
from emkit.errors import FitError, InputError
from emkit.estimator import Estimator, crossing, out_of_core
from emkit.families.gaussian import STRUCTURES
from emkit.fitting import require_declared
from emkit.models import clustering
from emkit.registry import estimator_class
from emkit.selection import CRITERIA, Selection, select
lazy from emkit.estimator import reporting

_GLANCE = 1000  # Rows.


class _Job(NamedTuple):
    source: TableFile
    estimator: Any
    grid: dict[str, Any]
    data: Any
    given: dict[str, Any]
    """Other arguments of the fit."""

    left_out: dict[str, str]
    remembered: dict[str, Any]
    """What the model keeps of the file, for `emkit predict`."""
    by_default: bool = False
    """Whether no flag says what the model is, so that `cluster` chooses it."""


def run(request: Request, terminal: Terminal) -> None:
    outputs.check_targets(
        request.file, save=request.save, labels=request.labels, report=request.report, checkpoint=request.checkpoint
    )
    settings.choice("--criterion", request.criterion, CRITERIA)
    kind, options = choices.checked(request.kind, request.options)
    with streaming.cluster(request.scheduler):
        _run(request, kind, options, terminal)


def _run(request: Request, kind: type[Estimator], options: dict[str, Any], terminal: Terminal) -> None:
    job = (_of_text if kind.spec.unit == "document" else _of_table)(request, kind, options, terminal)
    model, selection = _fitted(job, request)
    progress.describe("Writing")
    require_declared(model._result.weight_type)  # A stream's first rows may all have whole weights.
    fitted = model._state = replace(model._state, encoding=replace(model._state.encoding, **job.remembered))
    if fitted.observed and not is_streamed(job.data) and (request.report or not request.as_json):
        fitted = model._state = replace(fitted, observed=_with_text(fitted.observed, job))
    if (job.by_default or options.get("family") == "auto") and (chosen := fitted.encoding.chosen):
        terminal.say(f"Families: {reading.listed([f'{name}={own}' for name, own in chosen.items()])}")
    n_rows = sum(file.stored.n_rows for file in job.data.files) if is_streamed(job.data) else job.source.n_rows
    for note in model._view.notes_on_rows() if request.as_json else ():  # The summary has them too.
        terminal.say(note)
    enumeration = selection.enumeration() if selection and request.enumerates else None
    printed = (
        outputs.as_json(model, selection, n_rows, job.left_out, enumeration)
        if request.as_json
        else outputs.as_text(model, selection, enumeration, request.full)
    )
    usable = not fitted.result.degenerate
    writes: list[tuple[Path | None, Callable[[Path], None]]] = [
        (request.save if usable else None, model.save),
        (request.labels if usable else None, partial(_write_labels, job, model)),
        (request.report, partial(_write_report, request, job, model)),  # It is worth having of a failed fit too.
    ]
    failures = []
    try:
        for path, write in writes:
            try:
                if path is not None:
                    with outputs.writing(path):
                        write(path)
            except InputError as failure:  # It must not cost the fit, or the other outputs.
                failures.append(str(failure))
    finally:
        terminal.result(printed)
    if failures:
        raise InputError("\n".join(failures))
    if not usable:
        loss = ", so no model or labels were written" if request.save or request.labels else ""
        raise FitError(f"No usable fit was found{loss}.")


def _with_text(observed: Observations, job: _Job) -> Observations:
    """With what the summary shows of the file's other columns: the sequences' names, and any text."""
    arrangement = observed.arrangement
    if arrangement and arrangement.groups is not None:  # The fit was given numbers in their place.
        arrangement = arrangement._replace(groups=job.source.texts(job.remembered["group"]))
    return replace(observed, arrangement=arrangement, aside=_aside(job.source, job.left_out))


def _aside(source: TableFile, left_out: dict[str, str]) -> Table | None:
    """The columns of text that are not in the fit, and have few enough levels to be counted in each group."""
    names = [name for name in source.categories() if name in left_out] if left_out else []
    cells = zip(names, source.columns(source.stored.head(_GLANCE), names), strict=True)
    tables = []
    for name in [name for name, own in cells if len(own.unique()) <= 2 * crossing.MOST_LEVELS][: crossing.MOST_COLUMNS]:
        with suppress(InputError):  # A column that the fit does not use must not stop it.
            tables.append(source.table([name], [name], known_text=[name]))
    return reduce(Table.beside, tables) if tables else None


def _write_labels(job: _Job, model: Estimator, path: Path) -> None:
    if is_streamed(job.data):
        out_of_core.write_predictions(model, job.data, path, job.given.get("groups"), job.given.get("time"))
    else:
        job.source.write_with(path, model._view.predictions(job.data, job.given))


def _write_report(request: Request, job: _Job, model: Estimator, path: Path) -> None:
    file = request.file if len(streaming.paths_of(request.file)) > 1 else job.source.path
    reporting.write(model._view, path, None, {}, reporting.Origin(request.command, file.name, job.left_out))


def _of_text(request: Request, kind: type[Estimator], options: dict[str, Any], terminal: Terminal) -> _Job:
    if request.stream or request.scheduler:
        raise InputError("Topics are fitted in memory. For more text than fits there, use partial_fit in Python.")
    if request.design:
        raise InputError("Topics have no standard errors, and so take no --strata or --clusters.")
    grid = choices.candidates(request.components or kind.spec.usual_sizes, None, all_structures=False)
    source, texts, column = text.read_texts(request.file, request.layout, request.columns, terminal)
    stop_words = text.stop_words(options.get("stop-words"))
    given = {"sample_weight": source.numbers([request.weights])[:, 0] if request.weights else None}
    estimator = choices.estimator(kind, options, stop_words=stop_words, random_state=request.seed, n_jobs=request.jobs)
    estimator = weights.declared(estimator, request.weight_type, given["sample_weight"])
    return _Job(source, estimator, grid, texts, given, {}, {"text_column": column})


def _of_table(request: Request, kind: type[Estimator], options: dict[str, Any], terminal: Terminal) -> _Job:
    spec = kind.spec
    family = choices.family(options.get("family"))
    formulas = (options.get("formula"), options.get("gate"), options.get("cure"), options.get("transition-formula"))
    components = request.components or (str(len(family)) if isinstance(family, list) else spec.usual_sizes)
    if request.components and spec.usual_sizes is None:
        raise InputError(f"--model {request.kind} has no components, and so takes no -k.")
    plain = (request.kind, family) == ("mixture", "gaussian") and not any(formulas)
    grid = choices.candidates(components, choices.covariance(spec, options), plain)
    if spec.objective == "inertia" and len(grid["n_components"]) > 1:
        raise InputError(
            f"--model kmeans has no likelihood to choose among -k {components} by. Give -k one number, "
            "or let a mixture of round clusters choose: leave out --model and give --covariance EII."
        )
    by_default = plain and not any(request.options.values()) and len(grid["n_components"]) > 1
    by_default &= request.n_resamples is None
    obstacles = {
        "--interval": "interval" in options,
        "A survey's design": bool(request.design),
        "--continuous-time": "continuous-time" in options,
        "--tests": request.n_resamples is not None,
        "--criterion cv": request.criterion == "cv",
        "A formula with several grouping columns": len(reading.marks_in(formulas[0])) > 1,
        f"--model {request.kind}": "stream" in spec.refusals,
        "A model of sequences without --group": spec.unit == "sequence" and "group" not in options,
    }
    obstacle = next((name for name, applies in obstacles.items() if applies), None)
    files = streaming.Files(request.file, request.layout, bool(request.scheduler) or request.stream, obstacle)
    order = Order(files, options.get("time"), options.get("group"), Timing()) if spec.unit == "sequence" else None
    source = files.source
    reading.require_declared_columns(source)
    if request.columns is None:
        files.look_past_empty_heads()
    chosen = reading.choose(
        source,
        request.columns,
        request.weights,
        options.get("group"),
        options.get("interval", []),
        family,
        formulas,
        terminal,
        order.time if order else None,
        request.design,
        by_default,
    )
    table = chosen.table
    data: Any = table
    count = (
        f"Streaming the rows of {len(files.paths):,} file(s), with"
        if files.streamed
        else f"Using {source.n_rows:,} rows of"
    )
    terminal.say(f"{count}: {reading.listed(table.names or [])}")
    if grid.get("covariance_type") == STRUCTURES:
        grid["covariance_type"] = clustering.structures(len(table.keys), censored=table.upper is not None)
    given_weights = weights.with_design(chosen.frequencies, request.design, source)
    given: dict[str, Any] = {"sample_weight": given_weights}
    given |= {} if chosen.groups is None else {"groups": chosen.groups}
    if files.streamed:
        column = request.weights and source.resolve([request.weights])[0]
        given = {"sample_weight": column} | ({"groups": chosen.group} if chosen.group else {})
        others = [*given.values(), *(order.columns if order else ())]
        data = files.scan(table, others, chosen.as_text, on_cluster=bool(request.scheduler))
    given |= {"time": order.argument()} if order else {}
    if effects := options.get("direct-effect"):
        pairs = [source.resolve(choices.pair(text, "--direct-effect", "a,b")) for text in effects]
        options = options | {"direct-effect": pairs}
    estimator = choices.estimator(
        kind,
        options,
        family=chosen.family,
        missing_values=request.layout["missing_values"],
        random_state=request.seed,
        n_jobs=request.jobs,
    )
    estimator = weights.declared(estimator, request.weight_type, given_weights)
    return _Job(source, estimator, grid, data, given, chosen.left_out, {"group": chosen.group}, by_default)


def _fitted(job: _Job, request: Request) -> tuple[Any, Selection | None]:
    def iterating(iteration: Iteration) -> None:
        progress.describe(f"Iteration {iteration.iteration}, objective {iteration.objective:,.3f}")

    if all(len(values) == 1 for values in job.grid.values()):
        if request.enumerates:
            raise InputError("--enumerate and --tests compare numbers of classes. Give -k a range, such as 1-5.")
        model = job.estimator._with(**{name: values[0] for name, values in job.grid.items()})
        return model.fit(job.data, callback=iterating, checkpoint=request.checkpoint, **job.given), None
    if request.checkpoint is not None:
        raise InputError("--checkpoint keeps the progress of one fit. Give -k a single number, and one --covariance.")
    if job.by_default:
        passed = ("weight_type", "missing_values", "random_state", "n_jobs")
        known = {name: getattr(job.estimator, name) for name in passed}
        sizes = job.grid["n_components"] if request.components else None
        weights = job.given["sample_weight"]
        named = request.columns is not None
        selection = clustering.cluster(job.data, estimator_class, known, weights, sizes, request.criterion, None, named)
    else:
        asked = job.given | job.grid
        asked |= {} if request.n_resamples is None else {"tests": True, "n_resamples": request.n_resamples}
        selection = select(job.estimator, job.data, criterion=request.criterion, **asked)
    return selection.best_estimator_, selection
