"""The work of `emkit predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from emkit import persistence
from emkit.cli import outputs, streaming, text
from emkit.cli.order import Order
from emkit.cli.reading import labels_of_groups, read, read_groups
from emkit.cli.terminal import Terminal
from emkit.data import Table
from emkit.data.files import TableFile
from emkit.encoding import Encoding
from emkit.errors import InputError
from emkit.estimator import Estimator
from emkit.estimator.out_of_core import write_predictions


def run(
    path: Path,
    file: Path,
    layout: dict[str, Any],
    output: Path | None,
    group: str | None,
    time: str | None,
    column: str | None,
    stream: bool | None,
    terminal: Terminal,
) -> None:
    outputs.check_targets(file, [path], labels=output)
    outputs.prepare_rows(output)
    model = persistence.load(path)
    if layout["missing_values"] is not None:
        model._state = replace(
            model._fitted, settings={**model._fitted.settings, "missing_values": layout["missing_values"]}
        )
    layout = layout | {"missing_values": model._fitted.settings.get("missing_values")}
    encoding = model._fitted.encoding
    if time is not None and not model.spec.takes_flag("time"):
        raise InputError("--time is for a model of sequences, such as a hidden Markov model. This is not one.")
    if model.spec.unit == "document":
        if encoding.vocabulary is None:
            raise InputError(f"{path} has no vocabulary. Fit it with vocabulary=, so that it can count words.")
        if group is not None:
            raise InputError("--group is not for a topic model.")
        source, texts, _ = text.read_texts(file, layout, column, terminal, encoding.text_column)
        added = model._view.prediction_columns(texts, None)
    elif column is not None:
        raise InputError("--columns is for a topic model. Other models know their columns.")
    else:
        obstacle = "A model without column names" if encoding.names is None else None
        if model.spec.unit == "sequence" and not (group or encoding.group):
            obstacle = "A model of sequences without --group"
        if encoding.timing.continuous:
            obstacle = "A model in continuous time"
        if len(marks := encoding.group_columns()) > 1:
            obstacle = "A model with several grouping columns"
        files = streaming.Files(file, layout, stream, obstacle)
        order = Order(files, time, group or encoding.group, encoding.timing) if model.spec.unit == "sequence" else None
        times = order.columns if order else []
        source = files.source
        table = (
            by_name(encoding, source)
            if encoding.names and encoding.named
            else _in_order(model, source, [group, *times], terminal)
        )
        marked = _group_column(model, source, table, group, terminal) if len(marks) < 2 else None
        if files.streamed:
            terminal.close()
            write_predictions(model, files.scan(table, [marked, *times]), output, marked, order and order.argument())
            return
        given: dict[str, Any] = {"groups": read_groups(source, marked), "time": order and order.argument()}
        if len(marks) > 1 and table.names == encoding.names:
            given["groups"] = labels_of_groups(source, marks)
        added = model._view.predictions(table, given)
    terminal.close()
    source.write_with(output, added)


def by_name(encoding: Encoding, source: TableFile) -> Table:
    """An expert's response is read too, if it is there."""
    names = (encoding.names if all(map(source.has, encoding.names or ())) else encoding.input_names()) or []
    levels = encoding.text_columns()
    known_text = {name for name, own in levels.items() if all(isinstance(level, str) for level in own)}
    computed_with = source.text_among([name for name in encoding.formula_columns() if name in names])
    return read(source, names, set(levels) | computed_with, known_text)


def _in_order(model: Estimator, source: TableFile, marks: list[str | None], terminal: Terminal) -> Table:
    """For a model that was fitted to an array."""
    used = [name for name in source.measurements()[0] if name not in source.resolve(filter(None, marks))]
    if len(used) != model.n_features_in_ and not model._fitted.encoding.numbers_columns:
        raise InputError(
            f"The model has {model.n_features_in_} columns without names, but {source.path} has {len(used)}: {used}."
        )
    terminal.say(f"The model's columns have no names. Using, in this order: {', '.join(used)}")
    return replace(source.table(used), names=None)


def _group_column(
    model: Estimator, source: TableFile, table: Table, group: str | None, terminal: Terminal
) -> str | None:
    """The one that is named, or else the one that the fit used, if the file has it."""
    encoding = model._fitted.encoding
    in_sequences = model.spec.unit == "sequence"
    if not (in_sequences or encoding.grouped):
        if group is not None:
            raise InputError("--group is for a hidden Markov model, or one that was fitted to groups. This is neither.")
        return None
    if group is not None or (encoding.group and source.has(encoding.group)):
        return group or encoding.group
    if not in_sequences and table.names == encoding.names:
        raise InputError(f"The model was fitted to groups of rows. Name their column in {source.path} with --group.")
    if encoding.group and in_sequences:
        terminal.say(f"{source.path} has no column {encoding.group!r}, so its rows are taken as one sequence.")
    return None
