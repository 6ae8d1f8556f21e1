"""The work of `emkit three-step`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from emkit import persistence
from emkit.cli import choices, reading, weights
from emkit.cli.predicting import by_name
from emkit.cli.terminal import Terminal
from emkit.data import Table
from emkit.data.files import TableFile, read_table
from emkit.data.formulas import Formulas
from emkit.encoding.planning import binomials
from emkit.errors import InputError
from emkit.latent_classes import ThreeStep, three_step
from emkit.presentation.text import frame_text


def run(
    path: Path,
    file: Path,
    layout: dict[str, Any],
    outcomes: Sequence[str],
    options: dict[str, Any],
    weight_column: str | None,
    design: Mapping[str, str],
    as_json: bool,
    terminal: Terminal,
) -> None:
    """The `options` are further arguments of `three_step`."""
    model = persistence.load(path)
    encoding = model._fitted.encoding
    if not (encoding.names and encoding.named):
        raise InputError(f"{path} has no column names. Fit it with emkit fit, or to a data frame.")
    if not (outcomes or options["covariates"]):
        raise InputError("Give an --outcome, such as a column's name, or --covariates, such as '~ age + sex'.")
    if layout["missing_values"] is None:
        layout = layout | {"missing_values": model._fitted.settings.get("missing_values")}
    source = read_table(file, **layout)
    items = by_name(encoding, source)
    frequencies = source.numbers([weight_column])[:, 0] if weight_column else None
    given = {"sample_weight": weights.with_design(frequencies, design, source)}
    model.attach(items, groups=reading.read_groups(source, encoding.group), **given)
    options = options | {"family": choices.family(options["family"]), "missing_values": layout["missing_values"]}
    asked: Sequence[str | None] = outcomes or (None,)
    steps = {own: three_step(model, _columns(source, own, options), outcome=own, **options) for own in asked}
    if as_json:
        analyses = [{"outcome": outcome, **_details(step)} for outcome, step in steps.items()]
        terminal.result(json.dumps(persistence.plain({"analyses": analyses}), allow_nan=False))
    else:
        terminal.result("\n\n".join(map(_text, steps.values())))


def _columns(source: TableFile, outcome: str | None, options: Mapping[str, Any]) -> Table:
    is_column = outcome is not None and (source.has(outcome) or "~" not in outcome)
    parsed = Formulas.parse(None if is_column else outcome, options["covariates"], source.names)
    responses = [str(outcome)] if is_column else parsed.response_columns
    trials = [own.trials for own in binomials(options["family"]) if isinstance(own.trials, str)]
    names = list(dict.fromkeys(responses + parsed.inputs + trials))
    may_be_text = names if options["family"] == "auto" or parsed.computed_response else parsed.inputs
    as_text = source.text_among(may_be_text) | parsed.coded
    return reading.read(source, names, as_text | set(responses if reading.takes_categories(options["family"]) else ()))


def _text(step: ThreeStep) -> str:
    tables = [step.odds_ratios()] if step._log_odds() else []
    if len(pairs := step.tests().query("classes != 'all'")):
        tables.append(pairs.set_index(["of", "classes"]))
    return "\n\n".join([str(step.summary()), *map(frame_text, tables)])


def _details(step: ThreeStep) -> dict[str, Any]:
    odds = step.odds_ratios().reset_index(names=["class", "of"]).to_dict("records") if step._log_odds() else []
    return {
        "params": step.params_,
        "standard_errors": step.standard_errors(),
        "columns": step.columns_,
        "levels": step.levels_,
        "tests": step.tests().to_dict("records"),
        "odds_ratios": odds,
    }
