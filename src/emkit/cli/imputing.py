"""The work of `emkit impute`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from emkit.cli import outputs
from emkit.cli.choices import by_column, pair
from emkit.cli.reading import listed, named, read, require_declared_columns
from emkit.cli.streaming import Files
from emkit.cli.terminal import Terminal
from emkit.data.files import TableFile
from emkit.data.files.output import Filling, write_copies
from emkit.errors import InputError
from emkit.imputation.multiple import declared, imputations


def run(
    file: Path,
    layout: dict[str, Any],
    output: Path | None,
    m: int,
    columns: str | None,
    family: str | None,
    bounds: Sequence[str],
    seed: int,
    jobs: int | None,
    terminal: Terminal,
) -> None:
    outputs.check_targets(file, labels=output)
    source = Files(file, layout, None, "emkit impute").source
    require_declared_columns(source)
    families = _resolved(source, by_column(family.split(",") if family else [], "--family", "a=ordinal,b=categorical"))
    families = dict.fromkeys(named(source, columns) if columns else [], "auto") | families
    limits = _resolved(source, by_column(bounds, "--bounds", "age=18,99"))
    ends = {name: [end or None for end in pair(text, "--bounds", "age=18,99")] for name, text in limits.items()}
    names = [name for name in source.names if name in families | limits or (not columns and _is_usable(source, name))]
    if not names:
        raise InputError(f"{source.path} has no column of measurements or categories. Name some with --columns.")
    table = declared(read(source, names, source.categories()), layout["missing_values"])
    found = imputations(table, m, {name: own.lower() for name, own in families.items()}, ends, seed, jobs)
    reasons = {name: "not in --columns" if columns else source.reasons[name] for name in source.names}
    left_out = {name: reasons[name] for name in source.names if name not in names}
    left_out |= {names[j]: reason for j, reason in found.left_out.items()}
    if left_out:
        terminal.say(f"Copied as they are: {listed([f'{name} ({reason})' for name, reason in left_out.items()])}")
    filled = [own for own in found.variables if len(own.gaps)]
    counts = [f"{names[own.position]} ({len(own.gaps):,}, {own.family})" for own in filled]
    terminal.say(f"Gaps filled: {listed(counts) or 'none'}")
    terminal.close()
    outputs.prepare_rows(output)
    copies = (
        {names[own.position]: Filling(own.filled(drawn), own.gaps, own.donors(drawn)) for own in filled}
        for drawn in found.draws
    )
    write_copies(source, copies, output)


def _resolved(source: TableFile, given: dict[str, str]) -> dict[str, str]:
    return dict(zip(source.resolve(given), given.values(), strict=True))


def _is_usable(source: TableFile, name: str) -> bool:
    """Years and row numbers are, although a fit leaves them out."""
    return (
        source.reasons[name] in (None, "row numbers") or name in source.categories() or name.strip().lower() == "year"
    )
