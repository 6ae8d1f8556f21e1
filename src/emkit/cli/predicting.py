"""The work of `emkit predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from emkit.arrays import Array
from emkit.cli import outputs, streaming, text
from emkit.cli.reading import read, read_groups
from emkit.cli.terminal import Terminal
from emkit.data.files import TableFile
from emkit.data.table import Table
from emkit.errors import InputError
from emkit.estimators import persistence, predictions
from emkit.estimators.hmm import HMM
from emkit.estimators.kmeans import KMeans


def run(
    path: Path,
    file: Path,
    layout: dict[str, Any],
    output: Path | None,
    group: str | None,
    column: str | None,
    stream: bool | None,
    terminal: Terminal,
) -> None:
    outputs.check_targets([path, *streaming.paths_of(file)], [output])
    model = persistence.load(path)
    if hasattr(model, "top_words"):
        if model._fitted.vocabulary is None:
            raise InputError(f"{path} has no vocabulary. Fit it with vocabulary=, so that it can count words.")
        if group is not None:
            raise InputError("--group is not for a topic model.")
        source, texts, _ = text.read_texts(file, layout, column, terminal, model._fitted.text_column)
        added = predictions.columns(model, text.counted(texts, model._fitted.vocabulary)[0], None)
    elif column is not None:
        raise InputError("--columns is for a topic model. Other models know their columns.")
    else:
        obstacle = "A model without column names" if model._fitted.names is None else None
        if isinstance(model, HMM) and not (group or model._fitted.group):
            obstacle = "An HMM without --group"
        source = (files := streaming.Files(file, layout, stream, obstacle)).source
        table = matching_columns(model, source, group, terminal)
        if files.streamed:
            marked = None if groups(model, source, table, group, terminal) is None else group or model._fitted.group
            terminal.close()
            predictions.write(model, files.scan(table, [marked]), output, marked)
            return
        added = predictions.columns(model, table, groups(model, source, table, group, terminal))
    terminal.close()
    source.write_with(output, added)


def matching_columns(model: Any, source: TableFile, group: str | None, terminal: Terminal) -> Table:
    """By name, or in the file's order for a model that was fitted to an array."""
    if hasattr(model, "feature_names_in_"):
        names = model.feature_names_in_.tolist()
        design = getattr(getattr(model._fitted, "layout", None), "design", None)
        levels = getattr(model, "levels_", {}) | (design.levels if design else {})
        as_text = set(levels)
        known_text = {name for name, own in levels.items() if all(isinstance(level, str) for level in own)}
        if design is not None:
            if all(source.has(name) for name in model._fitted.names):  # An expert's response, if it is there.
                names = model._fitted.names
            formulas = design.formulas  # They may compare text, or compute with true and false.
            read_by_them = formulas.inputs + formulas.response_columns * formulas.computed_response
            as_text |= source.text_among([name for name in read_by_them if name in names])
        return read(source, names, as_text, known_text)
    used = [name for name in source.measurements()[0] if name not in source.resolve([group] if group else [])]
    if len(used) != model.n_features_in_ and not getattr(model, "_numbers_columns", False):
        raise InputError(
            f"The model has {model.n_features_in_} columns without names, but {source.path} has {len(used)}: {used}."
        )
    terminal.say(f"The model's columns have no names. Using, in this order: {', '.join(used)}")
    return replace(source.table(used), names=None)


def groups(model: Any, source: TableFile, table: Table, group: str | None, terminal: Terminal) -> Array | None:
    """By the column that is named, or else by the one that the fit used, if the file has it."""
    if isinstance(model, KMeans) or not (isinstance(model, HMM) or model._fitted.layout.grouped):
        if group is not None:
            raise InputError("--group is for a hidden Markov model, or one that was fitted to groups. This is neither.")
        return None
    remembered = model._fitted.group
    if group is not None or (remembered and source.has(remembered)):
        return read_groups(source, group or remembered)
    if not isinstance(model, HMM) and table.names == model._fitted.names:
        raise InputError(f"The model was fitted to groups of rows. Name their column in {source.path} with --group.")
    if remembered and isinstance(model, HMM):
        terminal.say(f"{source.path} has no column {remembered!r}, so its rows are taken as one sequence.")
    return None
