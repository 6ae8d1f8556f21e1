"""The work of `emkit fit`."""

import re
from typing import Any

from emkit.arrays import Array
from emkit.cli.terminal import Terminal
from emkit.data.files import TableFile
from emkit.data.table import Table
from emkit.engine.loop import Iteration
from emkit.errors import InputError
from emkit.estimators import settings
from emkit.estimators.gaussian_mixture import GaussianMixture
from emkit.estimators.selection import CRITERIA, Selection, select
from emkit.families.gaussian import STRUCTURES, Structure


def candidates(components: str | None, covariance: str | None) -> dict[str, Any]:
    span = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", components or "1-9")
    if span is None or not 1 <= int(span[1]) <= int(span[2] or span[1]):
        raise InputError(f"-k takes a number such as 3, or a range such as 1-9, not {components!r}.")
    covariance = covariance or ("all" if span[2] else "full")
    names = STRUCTURES if covariance.lower() == "all" else [name.strip() for name in covariance.split(",")]
    for name in names:
        Structure.named(name, "--covariance")
    return {"n_components": range(int(span[1]), int(span[2] or span[1]) + 1), "covariance_type": names}


def choose_columns(
    source: TableFile, columns: str | None, weights: str | None, terminal: Terminal
) -> tuple[Table, dict[str, str], Array | None]:
    """The measurements, the reason for leaving out each other column, and the weights."""
    weight_columns = source.resolve([weights] if weights else [])
    if columns is None:
        used, left_out = source.measurements()
    else:
        used = list(dict.fromkeys(source.resolve([columns] if columns in source.names else columns.split(","))))
        left_out = {name: "not in --columns" for name in source.names if name not in used}
    used = [name for name in used if name not in weight_columns]
    left_out |= dict.fromkeys(weight_columns, "the weights")
    if left_out:
        terminal.say(f"Left out: {_listed([f'{name} ({reason})' for name, reason in left_out.items()])}")
    if not used:
        raise InputError(f"{source.path} has no column of measurements. Name the ones to use with --columns.")
    terminal.say(f"Using {source.n_rows:,} rows of: {_listed(used)}")
    frequencies = source.numbers(weight_columns)[:, 0] if weights else None
    return Table(source.numbers(used), used, source.place), left_out, frequencies


def _listed(names: list[str], most: int = 30) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def fit(
    table: Table,
    frequencies: Array | None,
    grid: dict[str, Any],
    options: dict[str, Any],
    criterion: str,
    terminal: Terminal,
) -> tuple[GaussianMixture, Selection | None]:
    def iterating(iteration: Iteration) -> None:
        terminal.progress(f"Iteration {iteration.iteration}, log-likelihood {iteration.log_likelihood:,.3f}")

    def comparing(n_done: int, total: int) -> None:
        terminal.progress(
            f"Candidate {n_done} of {total}" if n_done < total else "Refining the best", n_done, total + 1
        )

    settings.choice("--criterion", criterion, CRITERIA)
    terminal.progress("Searching")
    if len(table.keys) == 1 and grid["covariance_type"] == STRUCTURES:
        grid = grid | {"covariance_type": ["E", "V"]}
    model = GaussianMixture(weight_type="frequency", **options)
    if all(len(values) == 1 for values in grid.values()):
        model = model._with(**{name: values[0] for name, values in grid.items()})
        return model.fit(table, sample_weight=frequencies, callback=iterating), None
    selection = select(model, table, criterion=criterion, sample_weight=frequencies, progress=comparing, **grid)
    return selection.best_estimator_, selection


def is_usable(model: GaussianMixture) -> bool:
    finding = model._record.finding
    return finding is None or finding.verdict != "degenerate"
